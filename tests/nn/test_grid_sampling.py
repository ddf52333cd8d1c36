"""`grid_sample` and `affine_grid`, against NumPy and finite differences."""

import math

import numpy as np
import pytest
from nn_checks import check, normal

import dy2st
import dy2st.nn.functional as F


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


@pytest.mark.parametrize("align", [True, False])
@pytest.mark.parametrize(
    ("padding", "numpy_mode"), [("zeros", "constant"), ("border", "edge"), ("reflection", None)]
)
def test_grid_sample_interpolates_the_padded_image(padding, numpy_mode, align):
    x, grid = normal(2, 2, 3, 4), normal(2, 2, 3, 2, seed=1) * 1.5
    numpy_mode = numpy_mode or ("reflect" if align else "symmetric")
    padded = np.pad(x, [(0, 0), (0, 0), (20, 20), (20, 20)], numpy_mode)
    sizes = np.array([4, 3])
    pixels = 20 + ((grid + 1) * (sizes - 1) / 2 if align else ((grid + 1) * sizes - 1) / 2)

    def tent(axis):
        return np.maximum(0, 1 - abs(pixels[..., axis, None] - np.arange(sizes[axis] + 40)))

    def sampled(mode):
        return lambda x, grid: F.grid_sample(x, grid, mode, padding, align)

    form = "nchw,nijw,nijh->ncij"
    check(sampled("bilinear"), np.einsum(form, padded, tent(0), tent(1)), x, grid)
    check(sampled("nearest"), np.einsum(form, padded, tent(0) > 0.5, tent(1) > 0.5), x, grid)


@pytest.mark.parametrize("align", [True, False])
@pytest.mark.parametrize("shape", [(1, 2, 3, 4), (1, 2, 1, 3, 4)])
def test_an_affine_grid_that_negates_x_mirrors_the_input(shape, align):
    axes = len(shape) - 2
    theta = np.eye(axes, axes + 1)[None] * [-1, *[1] * axes]

    def warp(x):
        return F.grid_sample(x, F.affine_grid(theta, x.shape, align), align_corners=align)

    check(warp, normal(*shape)[..., ::-1], normal(*shape))


def test_affine_grid_maps_each_point():
    theta = normal(2, 2, 3)
    points = np.array([[[x, y, 1] for x in (-1, 0, 1)] for y in (-1, 1)])

    check(
        lambda t: F.affine_grid(t, [2, 1, 2, 3]), np.einsum("nij,hwj->nhwi", theta, points), theta
    )


def test_wild_grid_points_stay_inside_the_buffer():
    grid = dy2st.to_tensor([[[[1e30, 0], [-math.inf, 0], [math.nan, 0]]]])

    out = F.grid_sample(dy2st.ones([1, 1, 2, 2]), grid)

    np.testing.assert_array_equal(out.flatten(), [0, 0, math.nan])
