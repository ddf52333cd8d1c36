"""The three kinds of image, and tensors as the form in which arrays are worked on."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from dy2st.tensor import CPUPlace, Tensor, to_tensor
from dy2st.tensor.engine.autocast import uncast
from dy2st.tensor.functions.arguments import shown
from dy2st_core.ir.dtypes import (
    FLOAT32,
    computed_in,
    highest,
    is_float,
    is_int,
    is_supported,
    lowest,
)

Picture: TypeAlias = Any  # a PIL image, an array `[H, W]` or `[H, W, C]`, or a tensor `[..., H, W]`


def is_pil_image(img: object) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(img, module.Image)


def is_array(img: object) -> bool:
    return isinstance(img, np.ndarray) and img.ndim in (2, 3)


def is_pil(img: Picture) -> bool:
    """Whether it is Pillow's. It raises if it is no image at all."""
    if is_pil_image(img):
        return True
    if not isinstance(img, (np.ndarray, Tensor)):
        raise TypeError(f"An image is a PIL image, an array or a Tensor, not {type(img).__name__}.")
    if img.ndim not in ((2, 3, 4) if isinstance(img, Tensor) else (2, 3)):
        raise ValueError(f"An image has two or three axes, not the shape {shown(img)}.")
    return False


def size_of(img: Picture) -> tuple[int, int]:
    """Its height and width."""
    if is_pil(img):
        return img.height, img.width
    height, width = img.shape[-2:] if isinstance(img, Tensor) else img.shape[:2]
    return height, width


def channels_of(img: Picture) -> int:
    if is_pil(img):
        return len(img.getbands())
    return 1 if img.ndim == 2 else int(img.shape[-3 if isinstance(img, Tensor) else 2])


def pair(name: str, value: Any) -> tuple[Any, Any]:
    """An argument that is one number for both axes, or one for each."""
    if not isinstance(value, (list, tuple, np.ndarray)):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{name} must be one number or two, not {value!r}.")
    return value[0], value[1]


def on_floats(img: Picture, change: Callable[[Tensor], Tensor], rounds: bool = True) -> Picture:
    """`change` an array or a tensor as floats `[images, C, H, W]`. It keeps its kind and dtype."""
    x = img
    if is_array(img):  # Loaders' workers must not touch a GPU.
        planes = np.atleast_3d(img).transpose(2, 0, 1)
        x = to_tensor(planes if is_supported(img.dtype) else planes.astype(float), place=CPUPlace())
    wide = x.astype(computed_in(x.dtype) if is_float(x.dtype) else FLOAT32)
    with uncast():
        out = change(wide[(None,) * (4 - x.ndim)])
    if is_int(img.dtype):
        out = (out.round() if rounds else out).clip(int(lowest(img.dtype)), int(highest(img.dtype)))
    if img.ndim < 4:
        out = out[0, 0] if img.ndim == 2 and out.shape[1] == 1 else out[0]
    if isinstance(img, Tensor):
        return out.astype(img.dtype)
    array = out.numpy()
    return (array if array.ndim == 2 else array.transpose(1, 2, 0)).astype(img.dtype, "C")


def colour(fill: Any, channels: int) -> tuple[Any, ...]:
    """A value for each channel."""
    values = tuple(np.ravel(0 if fill is None else fill).tolist())
    if len(values) not in (1, channels):
        raise ValueError(f"The fill {fill!r} does not suit an image of {channels} channels.")
    return values * (channels // len(values))


def pil_colour(fill: Any, img: Picture) -> Any:
    if isinstance(fill, str) or (img.mode == "P" and np.size(fill) == 3):
        return fill if isinstance(fill, str) else tuple(fill)
    values = tuple(map(float if img.mode == "F" else int, colour(fill, channels_of(img))))
    return values if len(values) > 1 else values[0]
