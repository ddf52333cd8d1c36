"""Reading images and volumes at points between their pixels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import dy2st.tensor as ops
from dy2st.nn._checks import sizes_differ
from dy2st.nn.functional._arguments import takes_arrays
from dy2st.nn.functional._axes import channels_back, channels_last, check_float
from dy2st.nn.functional.resize import weighted_taps
from dy2st.tensor import Tensor
from dy2st.tensor.engine.halves import in_float32, in_float32_like_input
from dy2st.tensor.functions.arguments import as_size, check_choice, shown
from dy2st.tensor.tensor import apply
from dy2st_core.ops.indexing import gather

__all__ = ["affine_grid", "grid_sample"]


@takes_arrays
@in_float32
def affine_grid(
    theta: Tensor,
    out_shape: Sequence[int] | Tensor,
    align_corners: bool = True,
    name: str | None = None,
) -> Tensor:
    """The grid for `grid_sample` that maps each point `p` of an output to `theta @ [*p, 1]`.

    `theta` is `[batch, 2, 3]` for the `out_shape` of images, and `[batch, 3, 4]` for volumes.
    """
    check_float("affine_grid", theta)
    shape = [as_size(size) for size in out_shape]
    axes = len(shape) - 2
    if axes not in (2, 3) or sizes_differ(theta.shape, [shape[0], axes, axes + 1]):
        raise ValueError(f"affine_grid: theta of shape {shown(theta)} cannot make {shape}.")
    columns = theta.mT.reshape([theta.shape[0], *[1] * axes, axes + 1, axes])
    grid = columns[..., axes, :]
    for axis, size in enumerate(reversed(shape[2:])):  # a point is (x, y), its last axis first
        doubled = ops.arange(size).astype(theta.dtype) * 2
        line = (doubled / (size - 1 + (size == 1)) if align_corners else (doubled + 1) / size) - 1
        grid = grid + line.reshape([size, *[1] * (axis + 1)]) * columns[..., axis, :]
    return grid


def _in_pixels(point: Tensor, size: Any, padding_mode: str, align_corners: bool) -> Tensor:
    """Turn coordinates in which the image spans [-1, 1] into ones in which pixel `i` is at `i`."""
    if padding_mode == "reflection":
        point = 1 - ((point + 1) % 4 - 2).abs()
    pixel: Tensor = (point + 1) * (size - 1) / 2 if align_corners else ((point + 1) * size - 1) / 2
    # Further out all is zero, and a huge coordinate would not fit an integer.
    return pixel.clip(-2, size + 1) if padding_mode == "zeros" else pixel.clip(0, size - 1)


def _neighbours(pixel: Tensor, size: Any, mode: str) -> list[tuple[Tensor, Tensor]]:
    """Along one axis, the pixels that a point reads and their weights, which are 0 outside."""
    if mode == "nearest":
        taps = [(pixel.detach().round(), ops.ones_like(pixel))]
    else:
        taps = weighted_taps(mode, pixel)
    return [
        (at.nan_to_num().astype("int64").clip(0, size - 1), weight * ((at >= 0) & (at < size)))
        for at, weight in taps
    ]


@takes_arrays
@in_float32_like_input
def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    name: str | None = None,
) -> Tensor:
    """Read `x`, which is `[batch, channels, *space]`, at the points in `grid`.

    `grid` is `[batch, *out_space, 2]` with (x, y) on its last axis, or 3 with (x, y, z). The input
    spans -1 to 1: between the centres of its corner pixels if `align_corners`, else between its
    edges. Outside, it is "zeros", its "border", or its "reflection".
    """
    check_choice("mode", mode, ("bilinear", "nearest"))
    check_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    check_float("grid_sample", x)
    check_float("grid_sample", grid)
    if (
        x.ndim not in (4, 5)
        or grid.ndim != x.ndim
        or sizes_differ([grid.shape[0], grid.shape[-1]], [x.shape[0], x.ndim - 2])
    ):
        raise ValueError(f"grid_sample cannot read the shape {shown(x)} at a grid {shown(grid)}.")
    points = [
        _in_pixels(grid[..., -1 - axis], size, padding_mode, align_corners)
        for axis, size in enumerate(x.shape[2:])
    ]
    return channels_back(read_at(x, points, mode), 2)


def read_at(
    x: Tensor, points: Sequence[Tensor], mode: str = "bilinear", scale: Tensor | None = None
) -> Tensor:
    """`x` at `points`, in pixels along each axis, times `scale`: `[batch, *points, channels]`."""
    batch, channels, *space = x.shape
    pixels = channels_last(x, 2).reshape([batch, math.prod(space), channels])
    per_axis = [_neighbours(at, size, mode) for at, size in zip(points, space, strict=True)]
    terms = []
    for corner in itertools.product(*per_axis):
        position, weight = corner[0]
        for (at, share), size in zip(corner[1:], space[1:], strict=True):
            position, weight = position * size + at, weight * share
        weight = weight if scale is None else weight * scale
        terms.append(apply(gather, pixels, position, axis=1, batch=1) * weight.unsqueeze(-1))
    return ops.add_n(terms)
