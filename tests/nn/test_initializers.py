"""Initializers, `nn.init` and `LazyGuard`."""

import tracemalloc

import numpy as np
import pytest
from nn_checks import assorted, weights

import dy2st
import dy2st.nn.functional as F
from dy2st import nn


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


def test_lazy_parameters_get_the_values_that_they_would_have_had():
    dy2st.seed(3)
    expected, drawn_after = weights(assorted()), dy2st.rand([2]).tolist()
    dy2st.seed(3)
    with dy2st.LazyGuard():
        lazy = assorted()

    assert dy2st.rand([2]).tolist() == drawn_after
    assert weights(lazy) == expected


def test_lazy_parameters_and_their_optimizer_state_take_no_memory():
    tracemalloc.start()
    with dy2st.LazyGuard():
        model = nn.Sequential(nn.Embedding(4000, 4000, padding_idx=0), nn.Linear(4000, 4000))
    state = dy2st.optimizer.AdamW(parameters=model.double().parameters()).state_dict()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert state["param_0.moment1"].shape == [4000, 4000]
    assert peak < 4000 * 4000 // 4


def test_initializers_keep_their_bounds_and_the_global_one_yields_to_an_attribute():
    init = nn.initializer
    bounded = nn.Linear(40, 50, init.TruncatedNormal(1.0, 2.0, a=0.5, b=3.0)).weight.numpy()
    square = nn.Linear(3, 5, init.Orthogonal(gain=2.0)).weight.numpy()
    init.set_global_initializer(init.Constant(7.0), init.Constant(8.0))
    try:
        overridden = nn.Linear(1, 1, bias_attr=init.Constant(9.0))
    finally:
        init.set_global_initializer(None)

    assert (bounded.min(), bounded.max()) == pytest.approx((0.5, 3.0), abs=0.02)
    np.testing.assert_allclose(square @ square.T, 4 * np.eye(3), atol=1e-5)
    assert weights(overridden) == {"weight": [[7]], "bias": [9]}


def test_dirac_filters_copy_and_bilinear_ones_interpolate():
    x = dy2st.randn([1, 4, 5])
    copying = nn.Conv1D(4, 4, 3, padding=1, groups=2, weight_attr=nn.initializer.Dirac(2))
    doubling = nn.Conv2DTranspose(1, 1, 4, 2, 1, weight_attr=nn.initializer.Bilinear())
    smooth = F.interpolate(x[None], scale_factor=2, mode="bilinear")

    np.testing.assert_array_equal(copying(x), x)
    np.testing.assert_allclose(
        doubling(x[None])[0, 0, 1:-1, 1:-1], smooth[0, 0, 1:-1, 1:-1], atol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "arguments", "mean", "std"),
    [
        ("constant_", [3], 3, 0),
        ("zeros_", [], 0, 0),
        ("ones_", [], 1, 0),
        ("eye_", [], 1 / 200, 199**0.5 / 200),
        ("normal_", [1, 2], 1, 2),
        ("trunc_normal_", [0, 1, 0, 9], 0.798, 0.603),
        ("uniform_", [], 0.5, 12**-0.5),
        ("xavier_normal_", [2], 0, 2 * (2 / 250) ** 0.5),
        ("xavier_uniform_", [], 0, (2 / 250) ** 0.5),
        ("kaiming_normal_", [], 0, 0.2),
        ("kaiming_uniform_", [1, "fan_out"], 0, 200**-0.5),
        ("orthogonal_", [], 0, 200**-0.5),
    ],
)
def test_init_fills_a_parameter_in_place(name, arguments, mean, std):
    dy2st.seed(0)
    weight = nn.Linear(50, 200).weight

    assert getattr(nn.init, name)(weight, *arguments) is weight and not weight.stop_gradient
    assert weight.numpy().mean() == pytest.approx(mean, abs=0.04 * std)
    assert weight.numpy().std() == pytest.approx(std, rel=0.03)
