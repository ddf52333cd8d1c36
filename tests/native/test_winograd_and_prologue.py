"""Winograd's convolution, and weights that are packed once and again whenever they change."""

import json
from collections import Counter

import numpy as np
import pytest

import dy2st
import dy2st.nn.functional as F
from dy2st import nn
from dy2st.static import InputSpec

RANDOM = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return dy2st.to_tensor(RANDOM.standard_normal(shape).astype(dtype))


def assert_near(actual, wanted, tolerance=2e-6):
    """Relative to the largest finite element."""
    wanted = wanted.numpy()
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    np.testing.assert_allclose(actual.numpy(), wanted, 0, tolerance * scale)


def with_gradients(x, w):
    x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
    y = F.conv2d(x, w, padding=[1, 2, 0, 1])
    return y.detach(), *dy2st.grad(y, [x, w], y.detach().sin())


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_winograd_is_as_accurate_as_the_plain_sum_at_every_size(dtype):
    specs = [InputSpec([None, 19, None, None], dtype), InputSpec([70, 19, 3, 3], dtype)]
    compiled, w = dy2st.to_static(with_gradients, input_spec=specs), normal(70, 19, 3, 3) / 13
    for batch, height, width in [(2, 9, 8), (1, 1, 2), (3, 30, 17), (1, 4, 5), (0, 3, 3)]:
        operands = [t.astype(dtype) for t in (normal(batch, 19, height, width), w)]
        exact = with_gradients(*(t.astype("float64") for t in operands))
        for actual, wanted in zip(compiled(*operands), exact, strict=True):
            assert_near(actual, wanted, 2e-6 if dtype == "float32" else 1e-14)
    assert "dy2st_winograd_f" in compiled.explain(*operands).stage("c")


def test_winograd_keeps_infinities_and_outliers_to_their_own_windows():
    def convolve(x, w):
        return F.conv2d(x, w, padding=1)

    compiled, w = dy2st.to_static(convolve), normal(16, 16, 3, 3)
    for outlier in (np.inf, -np.inf, np.nan, 1e30):
        x = normal(1, 16, 9, 9)
        x[0, 3, 4, 5] = outlier
        np.testing.assert_allclose(compiled(x, w), convolve(x, w), 1e-3, 1e-4)
    w[2, 1, 0, 0] = np.inf
    np.testing.assert_allclose(compiled(x, w), convolve(x, w), 1e-3, 1e-4)


def test_what_is_prepared_from_weights_follows_every_way_of_changing_them():
    model = nn.Sequential(
        nn.Conv2D(16, 16, 3, padding=1),
        nn.BatchNorm2D(16),
        nn.Conv2D(16, 16, 3, groups=16),
        nn.Conv2D(16, 24, 3, stride=2),
    ).eval()
    x, optimizer = normal(1, 16, 12, 12), dy2st.optimizer.SGD(0.01, model.parameters())
    infer = dy2st.to_static(dy2st.no_grad()(lambda x: model(x)))

    @dy2st.to_static
    def train(x):
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    def check():
        results = [infer(x), infer(x)]  # before an eager read, which would rebind the weights
        for result in results:
            assert_near(result, model(x))

    check()
    assert "is_prepared" in infer.explain(x).stage("c").partition("dy_main")[2]
    model[0].weight.set_value(normal(16, 16, 3, 3))
    check()
    model[1]._variance.add_(3)
    check()
    for _ in range(3):
        train(x), infer(x), train(x)
    check()
    for layer in (model[0], model[2], model[3]):
        shared = np.from_dlpack(layer.weight.detach())
        for _ in range(2):
            infer(x)
            shared *= -2
        check()


def test_weights_are_packed_in_the_first_call_alone(tmp_path):
    layer, x = nn.Conv2D(16, 16, 3), normal(1, 16, 12, 12)
    infer = dy2st.to_static(dy2st.no_grad()(lambda x: layer(x)))
    with dy2st.profiler.Profiler() as profiler:
        for _ in range(3):
            infer(x)
    profiler.export(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    kernels = Counter(word for event in events for word in event["name"].split())
    assert (kernels["winograd_filters_f32"], kernels["winograd_f32"]) == (1, 3)
