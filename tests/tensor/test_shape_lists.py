"""A tensor's shape compares and joins as Paddle's does, eagerly and while staging."""

import copy
import pickle

import pytest

import dy2st
from dy2st.static import InputSpec

KEPT = (3, 2)


def comparisons(x):
    shape = x.shape
    equal = [shape == (3, 2), KEPT == shape, shape == [3, 2], shape[:1] == (3,), shape in [KEPT]]
    equal += [shape == x.shape, shape + (1,) == (3, 2, 1), (1,) + shape[1:] == (1, 2)]
    equal += [shape.numel() == 6, shape < [4, 2], shape != (2, 3), shape != (3,)]
    return equal, [shape != (3, 2), shape != [3, 2], shape == (3,), shape == (4, 2), shape == 3]


def edits(x):
    sizes = alias = [1]
    sizes += x.shape
    shape = x.shape
    shape += [1]
    shape[0] *= 2
    return alias, shape, x.shape * 2, dy2st.zeros(x.shape[:1] + (4,)).shape


def merged(x):
    shape = x.shape if x.sum() > 0 else [2, 3]
    other = x.shape if x.sum() > 0 else x.T.shape
    grown = x.shape
    for _ in range(x.sum().astype("int64")):
        grown.append(1)
    return shape, other == (3, 2), grown, x.shape[x.sum().astype("int64") // 6 :]


def with_open_rows(function):
    return dy2st.to_static(function, input_spec=[InputSpec([None, 2])])


MODES = pytest.mark.parametrize("mode", [lambda f: f, dy2st.to_static, with_open_rows])


@MODES
def test_a_shape_equals_a_tuple_of_its_sizes(mode):
    true, false = mode(comparisons)(dy2st.ones([3, 2]))
    assert true == [True] * 12
    assert false == [False] * 5


@MODES
def test_a_shape_is_still_a_list(mode):
    assert mode(edits)(dy2st.ones([3, 2])) == ([1, 3, 2], [6, 2, 1], [3, 2, 3, 2], (3, 4))


@MODES
def test_a_shape_passes_through_branches_and_loops(mode):
    function = mode(merged)
    assert function(dy2st.ones([3, 2])) == ([3, 2], True, [3, 2, *[1] * 6], [2])
    assert function(dy2st.zeros([3, 2])) == ([2, 3], False, [3, 2], [3, 2])


def test_a_shape_may_be_an_argument_or_outside_state():
    x = dy2st.ones([3, 2])
    kept = x.shape
    function = dy2st.to_static(lambda x, shape: (x.reshape(shape).shape == kept, shape == (2, 3)))
    assert function(x, x.shape) == (True, False)
    kept.reverse()
    assert function(x, x.shape) == (False, False)
    assert function(x, x.T.shape) == (True, True)


def test_a_shape_prints_as_a_list_and_survives_copying():
    shape = dy2st.ones([3, 2]).shape
    assert str(shape) == "[3, 2]"
    assert copy.deepcopy(shape) == pickle.loads(pickle.dumps(shape)) == (3, 2)
