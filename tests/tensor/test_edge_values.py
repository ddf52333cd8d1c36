"""Values and gradients at infinities, NaN, zeros and the ends of a function's range."""

import math

import pytest

import dy2st
from dy2st import to_tensor

INF, NAN = math.inf, math.nan


def test_logsumexp_of_infinities_is_infinite():
    assert to_tensor([[-INF, -INF], [INF, 0]]).logsumexp(1).tolist() == [-INF, INF]


def test_prod_has_a_finite_gradient_at_zeros():
    x = to_tensor([[2.0, 0, 3], [0, 0, 3]], stop_gradient=False)
    x.prod(1).backward()
    assert x.grad.tolist() == [[0, 6, 0], [0, 0, 0]]


def test_argmax_finds_a_nan():
    x = to_tensor([1, NAN, 5])
    assert [int(x.argmax()), int(x.argmin())] == [1, 1]


def test_the_mean_of_integers_and_booleans_is_a_float():
    means = [to_tensor([1, 2]).mean(), to_tensor([True, False]).mean()]
    assert [(x.dtype, x.item()) for x in means] == [("float32", 1.5), ("float32", 0.5)]


def test_the_default_norm_over_two_axes_is_frobenius():
    assert float(dy2st.linalg.norm(to_tensor([[3.0, 0], [0, 4]]), axis=[0, 1])) == 5


def test_matmul_differentiates_batches_of_unlike_ranks():
    a, b = (dy2st.ones(shape, requires_grad=True) for shape in ([2, 1, 2, 3], [3, 3, 2]))
    (a @ b).backward()
    assert (a.grad.unique().tolist(), b.grad.unique().tolist()) == ([6], [4])


def test_flatten_has_a_second_derivative():
    x = to_tensor([[1.0, 2.0]], stop_gradient=False)
    (slope,) = dy2st.grad(x.flatten() ** 3, x, create_graph=True)
    assert dy2st.grad(slope, x)[0].tolist() == [[6, 12]]


def test_logarithms_of_whole_powers_are_whole():
    assert (2 ** dy2st.arange(60)).log2().tolist() == list(range(60))
    assert (10 ** dy2st.arange(10)).log10().tolist() == list(range(10))


@pytest.mark.parametrize("name", ["asinh", "acosh", "atanh", "lgamma"])
def test_composite_functions_are_precise_over_their_range(name):
    points = {
        "acosh": [1, 1 + 1e-9, 1e200],
        "atanh": [1e-12, -0.999999],
        "lgamma": [1e-9, -7.5, 1e9],
    }
    values = points.get(name, [0, 1e-12, -3, -1e200])
    found = getattr(dy2st, name)(to_tensor(values, "float64")).tolist()
    assert found == pytest.approx([getattr(math, name)(x) for x in values], rel=1e-12, abs=0)


def test_sigmoid_is_flat_far_from_zero():
    x = to_tensor([-200.0, 200.0], stop_gradient=False)
    x.sigmoid().backward()
    assert (x.sigmoid().tolist(), x.grad.tolist()) == ([0, 1], [0, 0])
