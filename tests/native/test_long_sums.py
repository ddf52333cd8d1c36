"""Long float32 sums and scans stay within a few roundings of float64, in any memory order."""

import numpy as np
import pytest

import dy2st
import dy2st.nn.functional as F

EPSILON = np.finfo("float32").eps
MODES = pytest.mark.parametrize("mode", [lambda f: f, dy2st.to_static], ids=["eager", "compiled"])


def pages(*shape):
    """Mostly one value, so that rounding errors add up rather than cancel."""
    random = np.random.default_rng(0)
    return np.where(random.random(shape) < 0.1, random.random(shape), 0.7).astype("float32")


def assert_near_float64(mode, function, *arrays, roundings=4):
    def run(function, dtype):
        return function(*(dy2st.to_tensor(array, dtype, stop_gradient=False) for array in arrays))

    pairs = zip(run(mode(function), "float32"), run(function, "float64"), strict=True)
    for index, (found, exact) in enumerate(pairs):
        assert found.dtype == "float32"
        error = np.abs(found.numpy() - exact.numpy()).max() / np.abs(exact.numpy()).max()
        assert error <= roundings * EPSILON, f"result {index}"


SUMS = [
    ((300_001,), 0),
    ((100_003, 3), 0),
    ((4099, 50), 0),
    ((70, 50), 0),
    ((20, 1500), 1),
    ((20, 16_001), 1),
    ((3, 2001, 33), 1),
    ((5003, 3, 7), (0, 2)),
    ((61, 3, 47, 19), (0, 2)),
    ((8, 4, 60, 61), (0, 2, 3)),
]


@MODES
def test_sums_over_any_axes(mode):
    def function(*tensors):
        return [x.sum(axes) for x, (_, axes) in zip(tensors, SUMS, strict=True)]

    assert_near_float64(mode, function, *(pages(*shape) for shape, _ in SUMS))


@MODES
def test_sums_of_views_and_broadcasts(mode):
    def function(x):
        views = [x.T.sum(1), x[::2, ::3].sum(), x[:, :5].sum(), x[:, 3].sum(), x.flip(0).sum(0)]
        return [*views, x[:1].expand([3000, 40]).sum(0), x[:9, :1].expand([9, 9000]).sum(1)]

    assert_near_float64(mode, function, pages(9001, 40))


@MODES
def test_sums_by_rows_and_by_columns_in_one_kernel_of_a_loop(mode):
    def function(x):
        rows, columns, whole = x[:, 0], x[0], x[0, 0]
        for _ in range(dy2st.full([], 2, "int64")):
            x = x + 1
            rows, columns, whole = x.sum(1), x.sum(0), x.sum()
        return rows, columns, whole

    assert_near_float64(mode, function, pages(1001, 700))


def test_the_accurate_sums_take_every_term_once():
    for shape, axes in SUMS:
        x = np.random.default_rng(0).integers(-9, 10, shape)
        assert dy2st.to_tensor(x, "float32").sum(axes).tolist() == x.sum(axes).tolist()


@pytest.mark.parametrize("shape", [(30_001,), (9001, 5), (5, 9001), (3, 70, 101)])
def test_running_sums_and_products(shape):
    x = pages(*shape) / 10_000 + 1
    for axis in range(len(shape)):
        for name in ("cumsum", "cumprod"):
            exact = getattr(x, name)(axis, "float64").astype("float32")
            np.testing.assert_array_equal(getattr(dy2st.to_tensor(x), name)(axis).numpy(), exact)


def open_rows(function):
    specs = [dy2st.static.InputSpec([None, None]), dy2st.static.InputSpec([None, None])]
    return dy2st.to_static(function, input_spec=specs)


@pytest.mark.parametrize("mode", [lambda f: f, dy2st.to_static, open_rows])
def test_gradient_of_a_broadcast(mode):
    def function(x, bias):
        return dy2st.grad(((x + bias) * x).sum(), [bias])

    assert_near_float64(mode, function, pages(20_000, 24), pages(1, 24))


@MODES
def test_norms_with_the_channels_last_in_memory(mode):
    def function(x):
        x = x.transpose([0, 3, 1, 2])
        batch = F.batch_norm(
            x, dy2st.zeros([12], x.dtype), dy2st.ones([12], x.dtype), training=True
        )
        return batch, F.instance_norm(x), F.group_norm(x, 3), x.var([0, 2, 3])

    assert_near_float64(mode, function, pages(2, 128, 128, 12), roundings=8)


HALVES = {
    "norm": lambda x: x[:1000].norm(),
    "std": lambda x: (x * 10).std(0),
    "nanmean": lambda x: x.nanmean(0),
    "logsumexp": lambda x: (x / 4096).logsumexp(0),
    "softmax": lambda x: F.softmax(x / 4096, 0),
    "log_softmax": lambda x: F.log_softmax(x / 4096, 0),
    "layer_norm": lambda x: F.layer_norm(x.T, x.shape[0]),
    "rms_norm": lambda x: F.rms_norm(x, [2])[0],
    "cosine_similarity": lambda x: F.cosine_similarity(x, x.flip(1)),
    "avg_pool": lambda x: F.avg_pool1d(x.T[None], 1000),
    "cross_entropy": lambda x: F.cross_entropy(x / 64, dy2st.zeros(x.shape[:1], "int64")),
}


@pytest.mark.parametrize("name", HALVES)
def test_float16_does_not_overflow_on_the_way_to_a_result_that_fits(name):
    x = dy2st.to_tensor(pages(70_000, 2) * 1000, "float16")
    found, exact = HALVES[name](x), HALVES[name](x.astype("float64")).numpy()
    assert found.dtype == "float16"
    np.testing.assert_allclose(found.numpy(), exact, 2e-3, 5e-3 * np.abs(exact).max())
