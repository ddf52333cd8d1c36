"""Indexing and assignment act as in NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import dy2st

seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def counting(*shape):
    return np.arange(np.prod(shape, dtype=int), dtype="float64").reshape(shape)


def assert_indexes_as_numpy(array, key):
    x = dy2st.to_tensor(array, stop_gradient=False)
    np.testing.assert_array_equal(x[key].numpy(), np.asarray(array[key]), strict=True)
    x[key].backward()
    reads = np.bincount(np.ravel(array[key]).astype(int), minlength=array.size)
    np.testing.assert_array_equal(x.grad.numpy().ravel(), reads)
    for value in (-1.0, -1 - np.asarray(array[key])):
        written, expected = dy2st.to_tensor(array), array.copy()
        written[key] = expected[key] = value
        np.testing.assert_array_equal(written.numpy(), expected, strict=True)


@seeded
@given(st.data(), arrays.array_shapes(min_dims=0, min_side=0, max_dims=4, max_side=4))
def test_basic_keys_act_as_in_numpy(data, shape):
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    assert_indexes_as_numpy(counting(*shape), key)
    x, expected = dy2st.to_tensor(counting(*shape)), counting(*shape)
    x[key].add_(100)
    expected[key] += 100
    np.testing.assert_array_equal(x.numpy(), expected)


@seeded
@given(st.data(), arrays.array_shapes(min_dims=1, max_dims=4, max_side=4))
def test_index_arrays_and_masks_act_as_in_numpy(data, shape):
    key = []
    for size in shape:
        shapes = st.sampled_from([(1,), (2,), (3, 1)])
        index = arrays.arrays("int64", shapes, elements=st.integers(-size, size - 1))
        key += [None] * data.draw(st.integers(0, 1)) + [data.draw(index | st.slices(size))]
    assert_indexes_as_numpy(counting(*shape), tuple(key))
    start = data.draw(st.integers(0, len(shape) - 1))
    mask = data.draw(
        arrays.arrays("bool", shape[start : data.draw(st.integers(start, len(shape)))])
    )
    assert_indexes_as_numpy(counting(*shape), (*[slice(None)] * start, mask))


def window(x, start, stop, step):
    y = x * 1
    y[start:stop:step] = y[start:stop:step] * 10
    return x[start:stop:step], y


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slice_bounds_that_only_the_run_knows_clamp_as_pythons_do(step, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    compiled = dy2st.to_static(window)
    for start in range(-7, 8):
        for stop in (-7, -5, -2, 0, 3, 5, 9):
            found = compiled(*map(dy2st.to_tensor, (counting(5), start, stop)), step)
            expected = window(counting(5), start, stop, step)
            assert [x.tolist() for x in found] == [array.tolist() for array in expected]
