"""Sorts, searches, scans and integer products run as C, and give exactly what NumPy gives."""

from __future__ import annotations

import itertools

import numpy as np
import pytest
from native_helpers import assert_same, check, matmul, op, stage

import dy2st
from dy2st.static import InputSpec

DTYPES = ["float32", "int64", "float64"] + [
    pytest.param(name, marks=pytest.mark.slow) for name in "bool uint8 int8 int16 int32".split()
]
RANDOM = np.random.default_rng(0)


def compiled(function, *specs):
    """`function` on arrays, after a check that it never calls NumPy."""
    static = dy2st.to_static(function, input_spec=[InputSpec(*spec) for spec in specs])

    def run(*arrays):
        return [x.numpy() for x in static(*map(dy2st.to_tensor, arrays))]

    examples = [dy2st.ones([n or 4 for n in shape], dtype) for shape, dtype in specs]
    assert static.explain(*examples).python_ops == []
    return run


def rows_of(n, dtype):
    """Any bits, few values, mostly masked, special values, ascending, descending and equal."""
    bits = RANDOM.integers(0, 256, n * np.dtype(dtype).itemsize, "uint8")
    anything = bits > 127 if dtype == "bool" else bits.view(dtype)
    special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45]
    if "int" in dtype:
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1]
    special = np.array(special, dtype)
    masked = np.where(RANDOM.random(n) < 0.9, special[3 if "float" in dtype else 0], anything)
    few = (RANDOM.integers(0, most, n).astype(dtype) for most in (5, 300, 70_000))
    ordered = np.sort(anything)
    rest = [masked, RANDOM.choice(special, n), ordered, ordered[::-1], np.ones(n, dtype)]
    return np.stack([anything, *few, *rest])


def stable_order(x, descending):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, kind="stable")


@pytest.mark.parametrize("dtype", DTYPES)
def test_sorts_and_selections_are_stable_at_every_length(dtype):
    def orders(x, k):
        whole = [x.argsort(descending=flag) for flag in (False, True)]
        return whole + [x.topk(k, largest=flag).indices for flag in (False, True)]

    run = compiled(orders, ([None, None], dtype), ([], "int64"))
    for n in (0, 1, 2, 8, 9, 33, 64, 65, 300, 2048, 20_000):
        x = rows_of(n, dtype)[: 5 if n > 10_000 else None]
        whole = [stable_order(x, flag) for flag in (False, True)]
        for k in {min(n, most) for most in ((50,) if n > 10_000 else (0, 1, 4, 50, 500))}:
            expected = whole + [order[:, :k] for order in whole]
            eager = [y.numpy() for y in orders(dy2st.to_tensor(x), k)]
            for actual, wanted in zip(run(x, np.int64(k)) + eager, 2 * expected, strict=True):
                assert_same(actual, wanted, note=f"{k} of {n}")


@pytest.mark.slow
def test_a_row_too_long_for_the_cache_is_sorted():
    x = RANDOM.standard_normal(1_100_000, "float32").round(3)
    assert_same(
        compiled(lambda x: [x.argsort()], ([None], "float32"))(x)[0], x.argsort(kind="stable")
    )


def test_top_k_needs_no_memory_for_a_whole_sort():
    x = RANDOM.standard_normal(50_257, "float32")
    program = stage(lambda x, like: op("top_k", x, like, axis=0, descending=True), x, x[:40])
    assert check(program, x, x[:40].copy()).arena_bytes < x.nbytes / 20


@pytest.mark.parametrize("dtype", DTYPES)
def test_searches_find_what_numpy_finds(dtype):
    def found(rows, values):
        each = [dy2st.searchsorted(rows, values, right=flag) for flag in (False, True)]
        return [*each, dy2st.searchsorted(rows[0], values), values.nonzero()]

    run = compiled(found, ([9, None], dtype), ([9, None], dtype))
    for n, count in itertools.product((0, 1, 2, 7, 100), (0, 1, 37, 3000)):
        rows, values = np.sort(rows_of(n, dtype)), rows_of(count, dtype)
        expected = [
            np.stack([np.searchsorted(*pair, side) for pair in zip(rows, values, strict=True)])
            for side in ("left", "right")
        ]
        expected += [np.searchsorted(rows[0], values), np.argwhere(values)]
        for actual, wanted in zip(run(rows, values), expected, strict=True):
            assert_same(actual, wanted)


@pytest.mark.parametrize("dtype", DTYPES)
def test_scans_along_any_axis_give_the_bits_that_eager_mode_gives(dtype):
    def scans(x):
        totals = [scan(x, axis) for scan in (dy2st.cumsum, dy2st.cumprod) for axis in range(3)]
        return [*totals, *x.cummax(1), *x.cummin(2)]

    run = compiled(scans, ([None] * 3, dtype))
    for shape in [*itertools.product((0, 1, 3), repeat=3), (9, 70, 300)]:
        x = (RANDOM.standard_normal(shape) * 2).astype("int64" if "int" in dtype else dtype)
        x = x.astype(dtype)
        if "float" in dtype:
            x[RANDOM.random(shape) < 0.01] = np.nan
        for actual, wanted in zip(run(x), scans(dy2st.to_tensor(x)), strict=True):
            assert_same(actual, wanted.numpy())


def test_the_running_extreme_is_where_it_last_occurred():
    x = np.float32([2, 1, 2, 3, np.nan, 9, np.nan, 0])
    run = compiled(lambda x: [x.cummax(0)[1], x.cummin(0)[1]], ([None], "float32"))
    assert [y.tolist() for y in run(x)] == [[0, 0, 2, 3, 4, 4, 6, 6], [0, 1, 1, 1, 4, 4, 6, 6]]


def test_logcumsumexp_and_its_gradient_neither_overflow_nor_give_nan_at_a_mask():
    def with_slope(x):
        y = x.logcumsumexp(0)
        return y, dy2st.grad(y[2:].sum(), x)[0]

    x = dy2st.to_tensor([-np.inf, -np.inf, -2000, -2000, 2000, -np.inf], stop_gradient=False)
    for function in (
        with_slope,
        dy2st.to_static(with_slope, [InputSpec([None], stop_gradient=False)]),
    ):
        y, slope = function(x)
        np.testing.assert_allclose(
            y, [-np.inf, -np.inf, -2000, -2000 + np.log(2), 2000, 2000], 1e-6
        )
        np.testing.assert_allclose(slope, [0, 0, 1.5, 0.5, 2, 0], 1e-3)


@pytest.mark.parametrize("dtype", ["int64", "int8"])
def test_integer_products_are_exact_and_wrap(dtype):
    shapes = [((33, 70), (70, 41)), ((50, 90), (90, 2)), ((3, 1, 4, 5), (1, 2, 5, 6))]
    arrays = [RANDOM.integers(-(2**62), 2**62, s).astype(dtype) for pair in shapes for s in pair]

    def products(a, b, c, d, e, f):
        flipped = matmul(b, a, True, True), matmul(c, c, False, True)
        return [matmul(a, b), matmul(c, d), *flipped, matmul(e, f), matmul(e, f, sum_batch=True)]

    check(stage(products, *arrays), *arrays)
    run = compiled(lambda x, y: [x @ y], ([None, None], dtype), ([None, None], dtype))
    for m, k, n in itertools.product((0, 1, 19), repeat=3):
        x, y = arrays[0][:m, :k], arrays[1][:k, :n]
        assert_same(run(x, y)[0], x @ y)


def test_routines_join_the_kernels_of_their_rows_and_share_them_among_threads(monkeypatch):
    monkeypatch.setenv("DY2ST_NUM_THREADS", "2")
    x = RANDOM.integers(-99, 99, (600, 200)).astype("float32")

    def function(x):
        order = op("argsort", x * x, axis=1, descending=True)
        return op("cumsum", op("gather", x, order, axis=1, batch=1), axis=1) + 1

    assert check(stage(function, x), x).kernel_count == 1


@pytest.mark.parametrize(
    ("how", "include_self", "values", "own_slopes", "slopes"),
    [
        ("amax", True, [3, 5, 7], [1 / 3, 1, 1], [1 / 3, 1 / 3, 0, 0, 0]),
        ("amax", False, [3, 4, 7], [0, 0, 1], [0.5, 0.5, 0, 0, 1]),
        ("amin", True, [2, 0, 7], [0, 0, 1], [0, 0, 1, 1, 0]),
        ("prod", True, [54, 0, 7], [18, 0, 1], [18, 18, 27, 20, 0]),
        ("prod", False, [18, 0, 7], [0, 0, 1], [6, 6, 9, 4, 0]),
        ("mean", False, [8 / 3, 2, 7], [0, 0, 1], [1 / 3, 1 / 3, 1 / 3, 0.5, 0.5]),
    ],
)
def test_scatter_reduce_shares_ties_and_differentiates_at_zeros(
    how, include_self, values, own_slopes, slopes
):
    def function(x, index, updates):
        y = x.scatter_reduce(0, index, updates, how, include_self=include_self)
        return y, *dy2st.grad(y.sum(), [x, updates])

    x, updates = (dy2st.to_tensor(v, stop_gradient=False) for v in ([3.0, 5, 7], [3.0, 3, 2, 0, 4]))
    given, static = (x, dy2st.to_tensor([0, 0, 0, 1, 1]), updates), dy2st.to_static(function)
    for results in (function(*given), static(*given)):
        for actual, wanted in zip(results, (values, own_slopes, slopes), strict=True):
            np.testing.assert_allclose(actual, wanted, 1e-6)
    assert static.explain(*given).python_ops == []


def test_the_routines_can_be_saved(tmp_path):
    def function(x):
        peaks = x.scatter_reduce(1, x.argsort() // 2, x, "amax")
        return *x.topk(2), *x.cummin(1), x.logcumsumexp(0), x.sign().unique(axis=0), peaks

    dy2st.jit.save(function, str(tmp_path / "f"), [InputSpec([None, None])])
    x = dy2st.to_tensor(RANDOM.standard_normal((6, 3), "float32"))
    for actual, wanted in zip(dy2st.jit.load(str(tmp_path / "f"))(x), function(x), strict=True):
        assert_same(actual.numpy(), wanted.numpy(), 1e-6)
