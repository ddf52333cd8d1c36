"""Losses and functions of images, against their formulas in NumPy and finite differences."""

import numpy as np
import pytest
from nn_checks import MODES, check, in_mode, normal, unit

import dy2st
import dy2st.nn.functional as F
from dy2st import nn


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


X, Y, Z, IDS = unit(3, 4), unit(3, 4, seed=1), unit(3, 4, seed=2), np.array([1, 0, 3])
HOT, OWN = np.eye(4)[IDS], X[np.arange(3), IDS, None]


def taxicab(a, b):
    return abs(a - b).sum(-1)


LOSSES = {
    "dice": (
        lambda x, y, z: F.dice_loss(x, IDS[:, None], 0),
        (1 - 2 * OWN[:, 0] / (X.sum(1) + 1)).mean(),
    ),
    "log": (
        lambda x, y, z: F.log_loss(x, y, 0.1),
        -Y * np.log(X + 0.1) - (1 - Y) * np.log(1.1 - X),
    ),
    "poisson": (lambda x, y, z: nn.PoissonNLLLoss()(x, y), (np.exp(X) - X * Y).mean()),
    "poisson_full": (
        lambda x, y, z: F.poisson_nll_loss(x, y + 1, False, True, 0.1, "none"),
        X - (Y + 1) * (np.log(X + 0.1) - np.log(Y + 1) + 1) + np.log(2 * np.pi * (Y + 1)) / 2,
    ),
    "gaussian": (
        lambda x, y, z: nn.GaussianNLLLoss(True, reduction="none")(x, y, z[:, 0]),
        (np.log(2 * np.pi * Z[:, :1]) + (X - Y) ** 2 / Z[:, :1]) / 2,
    ),
    "multi_label": (
        lambda x, y, z: nn.MultiLabelSoftMarginLoss(z, "none")(x, y),
        (Z * (np.log1p(np.exp(X)) - X * Y)).mean(1),
    ),
    "multi_margin": (
        lambda x, y, z: nn.MultiMarginLoss(2, 0.3, z[0], "none")(x, IDS),
        Z[0, IDS] * ((1 - HOT) * (0.3 - OWN + X).clip(0) ** 2).mean(1),
    ),
    "triplet": (
        lambda x, y, z: nn.TripletMarginWithDistanceLoss(taxicab, 0.2, True, "sum")(x, y, z),
        (taxicab(X, Y) - np.minimum(taxicab(X, Z), taxicab(Y, Z)) + 0.2).clip(0).sum(),
    ),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_follows_its_formula(name):
    check(*LOSSES[name], X, Y, Z)


IMAGES = normal(2, 4, 2, 4)
SQUARES = np.pad(IMAGES**2, [(0, 0), (1, 0), (0, 0), (0, 0)])
PAIRS = IMAGES.reshape(2, 4, 2, 2, 2)
SHIFTED = IMAGES.copy()
SHIFTED[:, 0], SHIFTED[:, 1] = [0 * IMAGES[0, 0], IMAGES[0, 0]], [IMAGES[1, 1], 0 * IMAGES[0, 0]]


def padded(mode, **options):
    return np.pad(IMAGES, [(0, 0), (0, 0), (0, 1), (1, 2)], mode, **options)


FUNCTIONS = {
    "rms_norm": (
        lambda x: F.rms_norm(x, [4], X[0], 0.1)[0],
        IMAGES * X[0] / np.sqrt((IMAGES**2).mean(-1, keepdims=True) + 0.1),
    ),
    "response": (
        nn.LocalResponseNorm(2, 0.5, 0.75, 2.0),
        IMAGES / (2 + 0.5 * (SQUARES[:, 1:] + SQUARES[:, :-1]) / 2) ** 0.75,
    ),
    "maxout": (nn.Maxout(2, -1), PAIRS.max(-1)),
    "temporal_shift": (lambda x: F.temporal_shift(x, 2), SHIFTED),
    "softmax2d": (nn.Softmax2D(), np.exp(IMAGES) / np.exp(IMAGES).sum(1, keepdims=True)),
    "rrelu": (nn.RReLU(0.1, 0.3).eval(), np.maximum(IMAGES, 0.2 * IMAGES)),
    "unpool": (
        lambda x: nn.MaxUnPool2D([1, 2])(*F.max_pool2d(x, [1, 2], return_mask=True)),
        (PAIRS * (PAIRS == PAIRS.max(-1, keepdims=True))).reshape(IMAGES.shape),
    ),
    "constant": (nn.ConstantPad2D([1, 2, 0, 1], 3.0), padded("constant", constant_values=3)),
    "reflection": (nn.ReflectionPad2D([1, 2, 0, 1]), padded("reflect")),
    "replication": (nn.ReplicationPad2D([1, 2, 0, 1]), padded("edge")),
    "circular": (nn.CircularPad2D([1, 2, 0, 1]), padded("wrap")),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_of_images_follows_its_formula(name):
    function, expected = FUNCTIONS[name]

    check(lambda x: function(x), expected, IMAGES)


@pytest.mark.parametrize("name", "elu hardtanh leaky_relu softmax tanh thresholded_relu".split())
def test_an_activation_in_place_changes_its_input(name):
    def changed(x):
        copy = x * 1
        getattr(F, f"{name}_")(copy)
        return copy

    check(changed, getattr(F, name)(IMAGES).numpy(), IMAGES)


@pytest.mark.parametrize("mode", MODES)
def test_the_relatives_of_dropout_keep_their_statistics(mode):
    layers = nn.LayerList([nn.AlphaDropout(0.3), nn.FeatureAlphaDropout(0.3), nn.RReLU(0.1, 0.3)])
    run = in_mode(mode, lambda x: [*(layer(x) for layer in layers), F.dropout1d(x)])
    x = normal(100, 100, 2)
    dy2st.seed(0)

    each, channels, leaky, dropped = (out.numpy() for out in run(dy2st.to_tensor(x)))

    for out in (each, channels):
        assert (out.mean(), out.var()) == pytest.approx((0, 1), abs=0.05)
    assert (channels[..., 0] == channels[..., 1]).mean() == pytest.approx(0.3, abs=0.02)
    assert np.percentile((leaky / x)[x < 0], [0, 100]) == pytest.approx([0.1, 0.3], abs=0.01)
    assert set(map(tuple, (dropped / x).reshape(-1, 2))) == {(0, 0), (2, 2)}
    layers.eval()
    np.testing.assert_array_equal(run(dy2st.to_tensor(x))[0], x)


ONE = np.array([1])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: F.grid_sample(x, x), ValueError, r"\[2, 4, 2, 4\]"),
        (lambda x: F.grid_sample(x, x[..., :2], "bicubic"), ValueError, "bicubic"),
        (lambda x: F.affine_grid(x[0], x.shape), ValueError, r"\[4, 2, 4\]"),
        (lambda x: F.ctc_loss(x[0, :, :1], ONE[None], 5 * ONE, ONE), ValueError, "input_lengths"),
        (lambda x: F.ctc_loss(x[0, :, :1], 4 * ONE[None], ONE, ONE), IndexError, "4"),
        (lambda x: F.max_unpool2d(x, dy2st.full(x.shape, 99, "int32"), 2), IndexError, "99"),
        (lambda x: F.gaussian_nll_loss(x, x, x), ValueError, "negative"),
        (lambda x: F.maxout(x, 3), ValueError, "runs of 3"),
    ],
)
def test_a_wrong_argument_raises(mode, call, error, message):
    with pytest.raises(error, match=message):
        in_mode(mode, call)(dy2st.to_tensor(IMAGES))
