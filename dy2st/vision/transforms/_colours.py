"""Transforms of each pixel's value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import dy2st.tensor as ops
from dy2st.tensor import Tensor
from dy2st.tensor.engine.autocast import uncast
from dy2st.tensor.functions.arguments import check_choice, require, shown
from dy2st.vision.image import pillow
from dy2st.vision.transforms._pictures import Picture, channels_of, is_pil, on_floats
from dy2st_core.ir.dtypes import is_float

_ARRAY_GRAY = 74  # what Paddle's contrast of an array turns about, whatever the image


def to_tensor(pic: Picture, data_format: str = "CHW") -> Tensor:
    """Return a tensor with a channel axis, in which bytes are scaled to [0, 1].

    A tensor is taken to be "CHW" already, and is not scaled.
    """
    check_choice("data_format", data_format, ("CHW", "HWC"))
    is_image = is_pil(pic)
    if isinstance(pic, Tensor):
        return pic if data_format == "CHW" else pic.moveaxis(-3, -1)
    array = np.atleast_3d(np.asarray(pic.convert("L") if is_image and pic.mode == "1" else pic))
    if array.dtype == np.uint8:
        array = array.astype(np.float32) / 255
    elif array.dtype.name == "uint16":
        array = array.astype(np.int32)
    return ops.to_tensor(array.transpose(2, 0, 1) if data_format == "CHW" else array)


def normalize(
    img: Picture,
    mean: Sequence[float],
    std: Sequence[float],
    data_format: str = "CHW",
    to_rgb: bool = False,
) -> Picture:
    """Return `(img - mean) / std`, by channel. A PIL image becomes an array, which is "HWC".

    `to_rgb` first reverses an array's channels.
    """
    axis = -3 if check_choice("data_format", data_format, ("CHW", "HWC")) == "CHW" else -1
    x = np.asarray(img, np.float32) if is_pil(img) else img
    shift, scale = (np.reshape(v, [-1] + [1] * (-axis - 1)) for v in (mean, std))
    if not scale.all():
        raise ValueError(f"normalize cannot divide by the std {std}.")
    channels = 1 if x.ndim == 2 else x.shape[axis]
    for count in {len(shift), len(scale)} - {1}:
        message = f"{count} means or stds do not suit a {data_format!r} image of shape {shown(x)}."
        require((channels == count) | (channels == 1), ValueError, message)
    if x.ndim == 2 and axis == -1 and max(len(shift), len(scale)) > 1:
        x = x[..., None]
    if isinstance(x, Tensor):
        x = x if is_float(x.dtype) else x.astype("float32")
        with uncast():
            return (x - ops.to_tensor(shift, x.dtype)) / ops.to_tensor(scale, x.dtype)
    x = np.flip(x, axis) if to_rgb and x.ndim == 3 else x
    return (x - shift.astype(np.float32)) / scale.astype(np.float32)


def _gray(planes: Tensor, red: float = 0.2989) -> Tensor:
    if planes.shape[1] == 1:
        return planes
    return red * planes[:, :1] + 0.587 * planes[:, 1:2] + 0.114 * planes[:, 2:3]


def _check_channels(owner: str, img: Picture) -> None:
    if (channels := channels_of(img)) not in (1, 3):
        layout = "[C, H, W]" if isinstance(img, Tensor) else "[H, W, C]"
        raise ValueError(f"{owner} needs 1 or 3 channels, as {layout}, and not {channels}.")


def to_grayscale(img: Picture, num_output_channels: int = 1) -> Picture:
    """Return the luma of an RGB image, in one channel or in three."""
    count = check_choice("num_output_channels", num_output_channels, (1, 3))
    if is_pil(img):
        return img.convert("L").convert("L" if count == 1 else "RGB")
    _check_channels("to_grayscale", img)
    red = 0.2989 if isinstance(img, Tensor) else 0.299
    return on_floats(img, lambda x: _gray(x, red).tile([1, count, 1, 1]))


def _enhanced(
    img: Picture, what: str, factor: float, plain: Callable[[Tensor], Tensor | float]
) -> Picture:
    """Go from `plain(img)` at the factor 0 to `img` at 1, and beyond."""
    require(factor >= 0, ValueError, f"The {what.lower()} factor must not be negative.")
    if is_pil(img):
        from PIL import ImageEnhance

        return getattr(ImageEnhance, what)(img).enhance(factor)
    # A tensor of floats ends at 1, as `to_tensor` leaves it. An array of them may hold bytes.
    most = 1 if isinstance(img, Tensor) and is_float(img.dtype) else None

    def blend(x: Tensor) -> Tensor:
        return (x * factor + plain(x) * (1 - factor)).clip(0, most)

    return on_floats(img, blend, rounds=False)


def adjust_brightness(img: Picture, brightness_factor: float) -> Picture:
    """Scale the brightness: 0 gives black, and 1 the image."""
    return _enhanced(img, "Brightness", brightness_factor, lambda x: 0.0)


def adjust_contrast(img: Picture, contrast_factor: float) -> Picture:
    """Scale the contrast: 0 gives plain gray, and 1 the image."""
    if isinstance(img, np.ndarray) and img.dtype == np.uint8:
        return _enhanced(img, "Contrast", contrast_factor, lambda x: _ARRAY_GRAY)
    if not is_pil(img):
        _check_channels("adjust_contrast", img)
    return _enhanced(img, "Contrast", contrast_factor, lambda x: _gray(x).mean([2, 3], True))


def adjust_saturation(img: Picture, saturation_factor: float) -> Picture:
    """Scale the saturation: 0 gives shades of gray, and 1 the image."""
    if not is_pil(img):
        _check_channels("adjust_saturation", img)
    return _enhanced(img, "Color", saturation_factor, _gray)


def _hue_turned(planes: Tensor, turn: float) -> Tensor:
    most = planes.max(1, keepdim=True)
    chroma = most - planes.min(1, keepdim=True)
    red, green, blue = (planes / ops.where(chroma == 0, 1.0, chroma)).split(3, 1)
    is_red, is_green = planes[:, :1] == most, planes[:, 1:2] == most
    hue = ops.where(is_red, green - blue, ops.where(is_green, blue - red + 2, red - green + 4))
    sixths = ops.concat([hue + 5, hue + 3, hue + 1], 1) + turn * 6
    sixths = sixths % 6
    return most - chroma * sixths.minimum(4 - sixths).clip(0, 1)


def adjust_hue(img: Picture, hue_factor: float) -> Picture:
    """Turn the hue by a fraction of the circle, from -0.5 to 0.5."""
    message = "hue_factor must lie in [-0.5, 0.5]."
    require(abs(hue_factor) <= 0.5, ValueError, message)
    if is_pil(img):
        if img.mode in ("1", "L", "LA", "I", "I;16", "F"):
            return img
        hue, *rest = img.convert("RGB").convert("HSV").split()
        hue = hue.point([(value + int(hue_factor * 255)) % 256 for value in range(256)])
        out: Any = pillow().merge("HSV", [hue, *rest]).convert("RGB")
        if img.mode == "RGBA":
            out.putalpha(img.getchannel("A"))
        return out.convert(img.mode)
    _check_channels("adjust_hue", img)
    return img if channels_of(img) == 1 else on_floats(img, lambda x: _hue_turned(x, hue_factor))
