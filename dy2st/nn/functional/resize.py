"""Resizing, and moving elements between channels and space."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import dy2st.tensor as ops
from dy2st.nn._checks import (
    DEFAULT_FORMAT,
    Sizes,
    positive,
    refuse,
    spelt_out,
)
from dy2st.nn.functional._axes import channels_back, channels_last, check_float, first_spatial_axis
from dy2st.nn.functional._primitives import take
from dy2st.nn.functional.pooling import adaptive_average
from dy2st.tensor import Tensor
from dy2st.tensor.engine.halves import widened
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.promotion import as_tensor
from dy2st.tensor.engine.standard import is_marking, standard
from dy2st.tensor.functions.arguments import both, check_choice, require, shown, surely

__all__ = ["channel_shuffle", "interpolate", "pixel_shuffle", "pixel_unshuffle", "upsample"]

# The number of spatial axes that each mode is for; None is any.
_MODES = {"nearest": None, "area": None, "linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_CUBIC = -0.75


def _for_each_axis(name: str, value: Any, axes: int) -> list[Any]:
    items = [
        each.item() if hasattr(each, "item") else each for each in spelt_out(name, value, axes)
    ]
    require(
        len(items) == axes and both(*[item > 0 for item in items]),
        ValueError,
        lambda: f"{name} must be one positive number or {axes}, not {value}.",
    )
    return items


def _scaled(size: Any, scale: Any) -> Any:
    is_whole = isinstance(scale, (int, float)) and scale == int(scale)
    return size * int(scale) if is_whole else math.floor(size * scale)


def _keeps_size(size: Any, count: Any, scale: Any) -> Any:
    if surely(scale < 1) or surely(scale >= 2):  # Only an empty axis does, and has nothing to copy.
        return False
    return surely(scale == 1) or count == size


def weighted_taps(mode: str, source: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The positions around each `source` coordinate, and their weights."""
    left = ops.floor(source.detach())
    t = source - left
    if mode != "bicubic":
        return [(left, 1 - t), (left + 1, t)]

    def near(d: Tensor) -> Tensor:
        return ((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1

    def far(d: Tensor) -> Tensor:
        return _CUBIC * (((d - 5) * d + 8) * d - 4)

    return [
        (left - 1, far(t + 1)),
        (left, near(t)),
        (left + 1, near(1 - t)),
        (left + 2, far(2 - t)),
    ]


def _resized(
    x: Tensor,
    axis: int,
    count: int,
    scale: float | None,
    mode: str,
    align_corners: bool,
    align_mode: int,
) -> Tensor:
    size, index = x.shape[axis], ops.arange(count)
    ratio = size / (count + (count == 0)) if scale is None else 1 / scale
    if mode == "nearest":  # In float32, whose rounding decides which pixel Paddle takes.
        return take(x, (index.astype("float32") * ratio).astype("int64"), axis)
    if mode in ("bilinear", "bicubic"):  # Paddle reads a lone row or column at the first edge.
        ratio = ratio * (count != 1)
    target = index.astype("float64")
    if align_corners:
        source = target * (size - 1) / (count - 1 + (count == 1))
    elif align_mode == 1 and mode != "bicubic":
        source = target * ratio
    else:
        source = (target + 0.5) * ratio - 0.5
    # `take` clamps, which extends the edges.
    first, *rest = (
        take(x, position.astype("int64"), axis) * _on_axis(weight.astype(x.dtype), x, axis)
        for position, weight in weighted_taps(mode, source)
    )
    return sum(rest, first)


def _on_axis(weights: Tensor, x: Tensor, axis: int) -> Tensor:
    return weights.reshape([weights.shape[0]] + [1] * (x.ndim - 1 - axis))


def _is_exact(mode: str, size: Any, count: Any, scale: Any) -> bool:
    """Whether a standard resize, by `count` or a power of two, surely reads the same pixels."""
    if mode == "bicubic" and not (surely(count > 1) or (scale and surely(scale >= 2))):
        return False
    if isinstance(scale, (int, float)) and math.frexp(scale)[0] == 0.5:
        return True
    is_known = isinstance(size, int) and isinstance(count, int)
    if scale is not None and not (is_known and surely(size * scale == count)):
        return False
    if mode != "nearest" or not is_known or not size:
        return mode != "nearest"
    # Paddle multiplies by a rounded ratio, and other runtimes divide by its rounded inverse.
    index = np.arange(count, dtype="float32")
    return np.array_equal(np.floor(index * (size / count)), np.floor(index / (count / size)))


def _marked(
    out: Tensor, x: Tensor, first_spatial: int, counts: Any, scales: Any, mode: str, grid: str
) -> Tensor:
    sizes = x.shape[first_spatial : first_spatial + len(counts)]
    if not all(_is_exact(mode, *each) for each in zip(sizes, counts, scales, strict=True)):
        return out
    if all(isinstance(scale, (int, float)) and math.frexp(scale)[0] == 0.5 for scale in scales):
        targets = scales
    elif all(
        s is None or surely(n * s == c) for n, c, s in zip(sizes, counts, scales, strict=True)
    ):
        targets = [as_tensor(count, "int64") for count in counts]
    else:
        return out
    mode = {"nearest": "nearest", "bicubic": "cubic"}.get(mode, "linear")
    channels = 1 if first_spatial == 2 else x.ndim - 1
    return standard("resize", out, x, *targets, channels=channels, mode=mode, grid=grid)


def interpolate(
    x: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resize the spatial axes to `size`, or by `scale_factor`.

    `mode` is "nearest", "area", "linear", "bilinear", "trilinear" or "bicubic". Pixel centres are
    matched, unless `align_corners` matches the corner pixels or `align_mode=1` the first one.
    """
    refuse("interpolate", antialias=antialias)
    mode = check_choice("mode", mode.lower(), list(_MODES))
    check_choice("align_mode", align_mode, (0, 1))
    if align_corners and mode in ("nearest", "area"):
        raise ValueError(f"align_corners has no meaning in the mode {mode!r}.")
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate needs either size or scale_factor.")
    axes = _MODES[mode] or x.ndim - 2
    first_spatial = first_spatial_axis(f"{mode} interpolation", x, axes, data_format)
    scales: list[Any] = [None] * axes
    if size is not None:
        counts = _for_each_axis("size", size, axes)
    else:
        scales = _for_each_axis("scale_factor", scale_factor, axes)
        sizes = x.shape[first_spatial : first_spatial + axes]
        counts = [*map(_scaled, sizes, scales)]
        # Paddle copies an input that keeps all its sizes, even if the factors are not quite 1.
        is_kept = recompute_scale_factor or both(*map(_keeps_size, sizes, counts, scales))
        if isinstance(is_kept, Number):
            scales = [scale * (1 - is_kept) + is_kept for scale in scales]
        elif is_kept:
            scales = [None] * axes
    if mode == "area":
        return adaptive_average(axes, x, counts, data_format or DEFAULT_FORMAT[axes])
    given = x
    if mode != "nearest":
        check_float("interpolate", x)
        x = widened(x)
    for axis, (count, scale) in enumerate(zip(counts, scales, strict=True), first_spatial):
        x = _resized(x, axis, count, scale, mode, align_corners, align_mode)
    out = as_tensor(x, given.dtype)
    if not is_marking():
        return out
    grid = "pytorch_half_pixel" if mode == "bilinear" else "half_pixel"
    if mode == "nearest" or (align_mode == 1 and mode != "bicubic"):
        grid = "asymmetric"
    grid = "align_corners" if align_corners else grid
    return _marked(out, given, first_spatial, counts, scales, mode, grid)


def upsample(
    x: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """The same as `interpolate`."""
    return interpolate(x, size, scale_factor, mode, align_corners, align_mode, data_format)


def _images(
    owner: str, x: Tensor, data_format: str, space: int, channels: int
) -> tuple[Tensor, int]:
    """`x` with its channels last, once its sizes are seen to be multiples of those given."""
    first_spatial = first_spatial_axis(owner, x, 2, data_format)
    image = channels_last(x, first_spatial)
    pairs = zip(image.shape[1:], (space, space, channels), strict=True)
    require(
        both(*[size % factor == 0 for size, factor in pairs if not surely(factor == 1)]),
        ValueError,
        lambda: f"{owner}: {space * channels} does not divide the shape {shown(x)}.",
    )
    return image, first_spatial


def pixel_shuffle(
    x: Tensor, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Turn each `upscale_factor ** 2` channels into a square of pixels."""
    r = positive("upscale_factor", upscale_factor)
    image, first_spatial = _images("pixel_shuffle", x, data_format, 1, r * r)
    n, h, w, c = image.shape
    blocks = image.reshape([n, h, w, c // (r * r), r, r]).transpose([0, 1, 4, 2, 5, 3])
    return channels_back(blocks.reshape([n, h * r, w * r, c // (r * r)]), first_spatial).clone()


def pixel_unshuffle(
    x: Tensor, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    r = positive("downscale_factor", downscale_factor)
    image, first_spatial = _images("pixel_unshuffle", x, data_format, r, 1)
    n, h, w, c = image.shape
    blocks = image.reshape([n, h // r, r, w // r, r, c]).transpose([0, 1, 3, 5, 2, 4])
    return channels_back(blocks.reshape([n, h // r, w // r, c * r * r]), first_spatial).clone()


def channel_shuffle(
    x: Tensor, groups: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Interleave the channels of `groups` groups."""
    groups = positive("groups", groups)
    image, first_spatial = _images("channel_shuffle", x, data_format, 1, groups)
    n, h, w, c = image.shape
    mixed = image.reshape([n, h, w, groups, c // groups]).transpose([0, 1, 2, 4, 3])
    return channels_back(mixed.reshape([n, h, w, c]), first_spatial).clone()
