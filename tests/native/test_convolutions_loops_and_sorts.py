"""Layers whose generated code takes ways of its own: the same as eager, in little memory."""

from __future__ import annotations

import sys

import numpy as np
import pytest

import dy2st
import dy2st.nn.functional as F
from dy2st_core.codegen import tuning


@pytest.fixture(autouse=True)
def two_threads(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("DY2ST_NUM_THREADS", "2")


def compiled_like_eager(loss, *shapes):
    """Compare the loss and its gradients, and return the report on the compiled call."""

    def step(*leaves):
        value = loss(*leaves)
        return value, *dy2st.grad(value, leaves)

    rng = np.random.default_rng(0)
    leaves = [dy2st.to_tensor(rng.standard_normal(s, "float32") / 4) for s in shapes]
    for leaf in leaves:
        leaf.stop_gradient = False

    def whole(*given):
        return [result.detach() for result in step(*given)]

    compiled = dy2st.to_static(whole)
    for actual, wanted in zip(compiled(*leaves), whole(*leaves), strict=True):
        scale = float(wanted.abs().max())
        np.testing.assert_allclose(actual.numpy(), wanted.numpy(), 1e-4, 1e-5 * scale)
    return compiled.explain(*leaves)


def test_the_windows_of_a_large_convolution_are_never_whole_in_memory():
    batch, channels, size = 16, 8, 32
    report = compiled_like_eager(
        lambda x, w: F.conv2d(x, w, padding=2).tanh().sum(),
        (batch, channels, size, size),
        (4, channels, 5, 5),
    )
    assert report.peak_bytes < 0.5 * batch * size * size * 25 * channels * 4


QUICK = range(3)
SLOW = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 14)]
WIDE = [pytest.param(seed, marks=pytest.mark.wide) for seed in range(14, 30)]


@pytest.mark.parametrize("seed", [*QUICK, *SLOW, *WIDE])
def test_random_convolutions_in_small_tiles(seed, monkeypatch):
    small = {"MIN_REGATHERED_BYTES": 16, "MIN_PART_WORK": 5, "TILE_BYTES": 600}
    for name, value in (small | {"PRODUCT_TILE_ROWS": 6, "PRODUCT_TILE_DEPTH": 4}).items():
        monkeypatch.setattr(tuning, name, value)
    rng = np.random.default_rng(seed)
    batch, groups = int(rng.choice([1, 2, 3, 4, 17])), int(rng.choice([1, 1, 3]))
    inputs, outputs = (int(rng.choice([1, 2, 9])) for _ in range(2))
    kernel, stride, dilation, padding = (int(n) for n in rng.integers(1, [4, 3, 3, 3]))
    pool = [F.max_pool2d, F.avg_pool2d][seed % 2]

    def loss(x, w, u):
        y = F.conv2d(x, w, None, stride, padding - 1, dilation, groups).tanh()
        y = F.conv2d_transpose(pool(y, 3, 1, 1), u, stride=stride)
        return (y * y).sum() if y.sum() > -1e9 else F.conv2d(x, w, groups=groups).sum()

    shapes = [(batch, groups * inputs, 8, 7), (groups * outputs, inputs, kernel, kernel)]
    compiled_like_eager(loss, *shapes, (groups * outputs, 2, 3, 2))


@pytest.mark.parametrize("transposed", [False, True])
def test_a_recurrent_weight_gets_its_gradient_from_one_product(transposed):
    steps, width = 12, 64

    def loss(x, w):
        state = x[0]
        for step in range(steps):
            state = (dy2st.matmul(state, w, transpose_y=transposed) + x[step]).tanh()
        return state.sum() + (w * w).sum()

    report = compiled_like_eager(loss, (steps, 3, width), (width, width))
    assert report.stage("optimized").count("matmul") == 2 * steps + 1


def test_a_loop_that_indexes_a_sequence_adds_to_its_gradient_in_place():
    def loss(x):
        state, states = dy2st.zeros([64]), []
        for step in range((x.abs().sum() > 0).astype("int64") * 500):
            state = (state * x[step]).tanh() + x[step - 1]
            states.append(state)
        return dy2st.stack(states).sum()

    lines = compiled_like_eager(loss, (500, 64)).stage("optimized").splitlines()
    whole = [line.partition(" = ")[2] for line in lines if "float32[500, 64] = " in line]
    assert [op.startswith("scatter") for op in whole].count(True) == 2
    assert not any(op.startswith(("add", "where")) for op in whole)


def test_stacking_a_loops_outputs_never_calls_python():
    @dy2st.to_static
    def gradient(x, steps):
        state, states = x, []
        for _ in range(steps):
            state = state.tanh() * x
            states.append(state)
        return dy2st.grad(dy2st.stack(states).sum(), [x])

    def python_calls(steps):
        calls = []
        sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name))
        try:
            gradient(x, dy2st.to_tensor(steps))
        finally:
            sys.setprofile(None)
        return calls.count("_call_back")

    x = dy2st.to_tensor([0.5, 1.5], stop_gradient=False)
    gradient(x, dy2st.to_tensor(1))
    assert python_calls(3) == python_calls(30) == 0


@pytest.mark.parametrize("descending", [False, True])
def test_a_long_sort_is_stable_and_puts_nan_above_all(descending):
    levels = np.float32([-np.inf, -2, -1e-42, -0.0, 0.0, 1e-42, 3, np.inf, np.nan, -np.nan])
    x = np.random.default_rng(0).choice(levels, (1500, 2))

    order = dy2st.argsort(dy2st.to_tensor(x), 0, descending)

    wide = dy2st.argsort(dy2st.to_tensor(x.astype("float64")), 0, descending)
    np.testing.assert_array_equal(order.numpy(), wide.numpy())
