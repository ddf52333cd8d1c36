"""Transforms that keep rows and columns: resizing, cropping, padding, flipping and erasing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dy2st.tensor as ops
from dy2st.nn import functional as F
from dy2st.nn._checks import Sizes, per_axis
from dy2st.nn.functional._primitives import take
from dy2st.tensor import Tensor
from dy2st.tensor.functions.arguments import both, check_choice, larger, require, smaller
from dy2st.vision.image import pillow
from dy2st.vision.transforms._pictures import (
    Picture,
    channels_of,
    colour,
    is_pil,
    on_floats,
    pil_colour,
    size_of,
)
from dy2st_core.ir.dtypes import highest, is_int, lowest

PIL_FILTERS = ("nearest", "bilinear", "bicubic", "box", "lanczos", "hamming")
ARRAY_FILTERS = ("nearest", "bilinear", "bicubic", "area", "lanczos")
PADDINGS = ("constant", "edge", "reflect", "symmetric")


def _taps(size: int, count: int, kind: str, shrinks: bool) -> tuple[NDArray[Any], NDArray[Any]]:
    """OpenCV's filters along one axis: `[taps, count]` pixels, and their weights."""
    step, target = size / count, np.arange(count)
    if kind == "area":
        pixels = np.floor(target * step) + np.arange(int(step) + 2 if shrinks else 2)[:, None]
        weights = np.minimum(pixels + 1, (target + 1) * step) - np.maximum(pixels, target * step)
        weights = weights.clip(0)
        if not shrinks:
            weights[1] = step - weights[0]
    else:
        source = (target + 0.5) * step - 0.5
        reach = {"bilinear": 1, "bicubic": 2, "lanczos": 4}[kind]
        pixels = np.floor(source) + np.arange(1 - reach, reach + 1)[:, None]
        d = abs(pixels - source)
        if kind == "bicubic":  # Keys's kernel, with a = -0.75
            weights = np.where(d < 1, (1.25 * d - 2.25) * d * d + 1, 0.75 * (1 - d) * (d - 2) ** 2)
        else:
            weights = 1 - d if kind == "bilinear" else np.sinc(d) * np.sinc(d / 4)
    return pixels.clip(0, size - 1).astype(int), weights / weights.sum(0)


def _resized_array(img: NDArray[Any], size: Sequence[int], kind: str) -> NDArray[Any]:
    out, shrinks = img, all(new <= old for new, old in zip(size, img.shape, strict=False))
    dtype = np.result_type(img.dtype, np.float32)
    for axis, count in enumerate(size):
        if kind == "nearest":
            out = out.take((np.arange(count) / (count / img.shape[axis])).astype(int), axis)
            continue
        pixels, weights = _taps(img.shape[axis], count, kind, shrinks)
        weights = weights.astype(dtype).reshape(len(pixels), count, *[1] * (img.ndim - 1 - axis))
        out = np.asarray(sum(out.take(at, axis) * w for at, w in zip(pixels, weights, strict=True)))
    if is_int(img.dtype) and out.dtype != img.dtype:
        out = np.floor(out + 0.5).clip(lowest(img.dtype), highest(img.dtype))
    return out.astype(img.dtype, copy=False)


def resize(img: Picture, size: Sizes, interpolation: str = "bilinear") -> Picture:
    """Resize to (height, width), or so that the shorter side is `size`.

    `interpolation` is "nearest", "bilinear" or "bicubic"; for PIL images also "box", "hamming" or
    "lanczos"; for arrays "area" or "lanczos"; for tensors "area". Only Pillow smooths to shrink.
    """
    (height, width), wanted = size_of(img), per_axis("size", size, 2)
    require(both(height > 0, width > 0), ValueError, "An empty image cannot be resized.")
    if not isinstance(size, (list, tuple, np.ndarray)):
        shorter = smaller(height, width)
        wanted = tuple(side * wanted[0] // shorter for side in (height, width))
    if is_pil(img):
        kind = check_choice("interpolation", interpolation, PIL_FILTERS)
        return img.resize(wanted[::-1], pillow().Resampling[kind.upper()])
    kind = check_choice("interpolation", interpolation, ARRAY_FILTERS)
    if not isinstance(img, Tensor):
        return _resized_array(img, wanted, kind)
    if kind == "nearest":  # which keeps labels exact
        out = F.interpolate(img[(None,) * (4 - img.ndim)], wanted)
        return out[(0,) * (4 - img.ndim)]
    return on_floats(img, lambda x: F.interpolate(x, wanted, mode=kind))


def _window(img: Picture, top: int, left: int, height: int, width: int) -> tuple[Any, ...]:
    require(both(height >= 0, width >= 0), ValueError, "A height or a width is negative.")
    require(both(top >= 0, left >= 0), ValueError, "The window starts outside the image.")
    rows, columns = slice(top, top + height), slice(left, left + width)
    return (..., rows, columns) if isinstance(img, Tensor) else (rows, columns)


def crop(img: Picture, top: int, left: int, height: int, width: int) -> Picture:
    """Cut out a window. Past its edges a PIL image is black, and an array or a tensor just ends."""
    if is_pil(img):
        return img.crop((left, top, left + width, top + height))
    return img[_window(img, top, left, height, width)]


def _half(gap: int) -> int:
    """`round(gap / 2)`, also of a size that only the run knows."""
    return (gap + gap // 2 % 2) // 2


def center_crop(img: Picture, output_size: Sizes) -> Picture:
    """Cut out the middle (height, width), or a square. Only a PIL image may be smaller than it."""
    (height, width), (rows, columns) = size_of(img), per_axis("output_size", output_size, 2)
    fits = is_pil(img) or both(rows <= height, columns <= width)
    require(fits, ValueError, "center_crop: the image is smaller than the crop. Pad or resize it.")
    return crop(img, _half(height - rows), _half(width - columns), rows, columns)


def hflip(img: Picture) -> Picture:
    """Mirror left and right."""
    if is_pil(img):
        return img.transpose(pillow().Transpose.FLIP_LEFT_RIGHT)
    return img.flip(-1) if isinstance(img, Tensor) else img[:, ::-1].copy()


def vflip(img: Picture) -> Picture:
    """Mirror top and bottom."""
    if is_pil(img):
        return img.transpose(pillow().Transpose.FLIP_TOP_BOTTOM)
    return img.flip(-2) if isinstance(img, Tensor) else img[::-1].copy()


def margins(padding: Sizes) -> tuple[int, ...]:
    """Left, top, right and bottom."""
    if isinstance(padding, (list, tuple)) and len(padding) == 4:
        return per_axis("padding", padding, 4, minimum=0)
    return per_axis("padding", padding, 2, minimum=0) * 2


def _sources(places: Any, size: int, mode: str) -> Any:
    """The pixel that each of `places`, which may be outside, repeats."""
    if mode == "reflect":
        return size - 1 - abs(size - 1 - places % larger(2 * size - 2, 1))
    if mode == "symmetric":
        return size - 1 - abs(2 * (places % (2 * size)) + 1 - 2 * size) // 2
    return places.clip(0, size - 1)


def pad(img: Picture, padding: Sizes, fill: Any = 0, padding_mode: str = "constant") -> Picture:
    """Pad by one number, by (sides, top and bottom), or by (left, top, right, bottom).

    `padding_mode` is "constant", with a `fill` for all channels or for each; "edge"; "reflect"; or
    "symmetric", which repeats the last pixel.
    """
    check_choice("padding_mode", padding_mode, PADDINGS)
    (left, top, right, bottom), (height, width) = margins(padding), size_of(img)
    rows, columns = top + height + bottom, left + width + right
    if is_pil(img) and padding_mode == "constant":
        from PIL.ImageOps import expand

        return expand(img, (left, top, right, bottom), pil_colour(fill, img))
    if isinstance(img, Tensor):
        y, x = ops.arange(rows) - top, ops.arange(columns) - left
        out = take(img, _sources(y, height, padding_mode), img.ndim - 2)
        out = take(out, _sources(x, width, padding_mode), img.ndim - 1)
        if padding_mode != "constant":
            return out
        value = ops.to_tensor(colour(fill, channels_of(img))).astype(img.dtype)
        is_inside = ((y >= 0) & (y < height)).unsqueeze(1) & (x >= 0) & (x < width)
        return ops.where(is_inside, out, value.reshape([-1, 1, 1][-img.ndim :]))
    array = np.asarray(img)
    if padding_mode == "constant":
        framed = np.full(
            (rows, columns, *array.shape[2:]), colour(fill, channels_of(img)), img.dtype
        )
        framed[top : top + height, left : left + width] = array
        return framed
    framed = array.take(_sources(np.arange(rows) - top, height, padding_mode), 0)
    framed = framed.take(_sources(np.arange(columns) - left, width, padding_mode), 1)
    return _like(img, framed) if is_pil(img) else framed


def _like(img: Picture, array: NDArray[Any]) -> Picture:
    """A PIL image of `array`, with the mode and the palette of `img`."""
    out = img.crop((0, 0, array.shape[1], array.shape[0]))
    out.frombytes((np.packbits(array, 1) if img.mode == "1" else array).tobytes())
    return out


def erase(img: Picture, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Picture:
    """Set the `h` rows from `i` and `w` columns from `j` to `v`. A PIL image is always copied."""
    if is_pil(img):
        return _like(img, erase(np.array(img), i, j, h, w, v, inplace=True))
    out = img if inplace else img.clone() if isinstance(img, Tensor) else img.copy()
    out[_window(img, i, j, h, w)] = v
    return out
