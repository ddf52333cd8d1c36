"""Searches, scatters and statistics take open dims, and give eager mode's result or its error."""

from __future__ import annotations

import itertools

import numpy as np
import pytest

import dy2st
from dy2st.static import InputSpec


def whole(x):
    return (x * 2).abs().astype("int64")


def index(x, axis):
    return whole(x) % (x.shape[axis] + (x.shape[axis] == 0))


REDUCTIONS = ("assign", "add", "mul", "mean", "amax", "amin")
CASES = {
    "sort": lambda x: [x.sort(0), x.argsort(1, True), *x.topk(0), *x.topk(x.shape[0] // 2, 0)],
    "topk": lambda x: [*x.topk(1), *x.topk(2, 0, False)],
    "kthvalue": lambda x: x.kthvalue(1, 0),
    "mode": lambda x: x.round().mode(0),
    "search": lambda x: [
        dy2st.searchsorted(x, x + 1, sorter=x.argsort(1)),
        x.round().isin(x[:1].round()),
    ],
    "nonzero": lambda x: [x.round().nonzero(), x.sum().nonzero()],
    "unique": lambda x: [
        y for axis in (None, 0, 1) for y in x.sign().unique(True, True, True, axis)
    ],
    "consecutive": lambda x: x.sign().unique_consecutive(True, True, 1),
    "combinations": lambda x: [x.flatten()[:5].combinations(r, r == 2) for r in range(4)],
    "scatter_nd": lambda x: [
        dy2st.scatter_nd(dy2st.stack([index(x, 0), index(x, 1)], -1), x, x.shape),
        x.scatter_nd_add(dy2st.zeros([2, 0], "int64"), dy2st.stack([x, x])),
    ],
    "masked_scatter": lambda x: [x.masked_scatter(x > 0, x[1:] * 3)],
    "put_along_axis": lambda x: [
        x.put_along_axis(index(x, i % 2), x * 2, i % 2, how, i < 3)
        for i, how in enumerate(REDUCTIONS)
    ],
    "a single source": lambda x: [x.scatter_add(0, index(x, 0), x[:1, :1])],
    "a small source": lambda x: [x.scatter_add(0, index(x, 0), x[:4, :2].tile([1, 3])[:, 1:])],
    "quantile": lambda x: [x.quantile([0.1, 0.9], 0), x.nanmedian(1), *x.median(0, mode="min")],
    "bincount": lambda x: [whole(x).flatten().bincount(x.flatten(), x.shape[0])],
    "histogram": lambda x: [x.histogram(x.shape[0] + 1, -1, 1), x.histogram_bin_edges(3)],
    "scans": lambda x: [*x.cummax(0), x.logcumsumexp(1), x.cumprod(0)],
}


def outcome(function, data):
    x = dy2st.to_tensor(data, stop_gradient=False)
    try:
        return [y.numpy() for y in function(x)]
    except (ValueError, IndexError) as error:
        return type(error)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CASES)
def test_any_sizes_give_the_values_and_gradients_of_eager_mode(name):
    def function(x):
        results = CASES[name](x)
        loss = sum((y.sin().sum() for y in results if not y.stop_gradient), x.sum())
        return *results, *dy2st.grad(loss, x)

    static = dy2st.to_static(function, [InputSpec([None, None], stop_gradient=False)])
    random = np.random.default_rng(0)
    for shape in [(4, 5), *itertools.product((0, 1, 3), repeat=2)]:
        data = random.standard_normal(shape, "float32")
        actual, expected = outcome(static, data), outcome(function, data)
        if shape == (4, 5):
            assert isinstance(expected, list)
            assert static.explain(dy2st.to_tensor(data, stop_gradient=False)).python_ops == []
        if isinstance(expected, type):
            assert actual is expected, shape
            continue
        for got, wanted in zip(actual, expected, strict=True):
            np.testing.assert_allclose(got, wanted, 1e-4, 1e-5, err_msg=str(shape), strict=True)


def test_the_counts_that_bincount_is_sure_to_give_can_split_a_tensor():
    @dy2st.to_static
    def sums(groups, x):
        counts = dy2st.bincount(groups, minlength=3)
        pieces = dy2st.split(x, counts[:3].tolist())
        return dy2st.stack([piece.sum() for piece in pieces]), counts.cumsum()[1:3:2], counts[:4]

    for groups, expected in [
        ([0, 0, 1, 2], [[1, 2, 3], [3], [2, 1, 1]]),
        ([0, 0, 0, 0], [[6, 0, 0], [4], [4, 0, 0]]),
    ]:
        assert [y.tolist() for y in sums(dy2st.to_tensor(groups), dy2st.arange(4.0))] == expected
