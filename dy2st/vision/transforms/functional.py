"""The transforms as functions. They are also in `vision.transforms`."""

from dy2st.vision.transforms._colours import (
    adjust_brightness,
    adjust_contrast,
    adjust_hue,
    adjust_saturation,
    normalize,
    to_grayscale,
    to_tensor,
)
from dy2st.vision.transforms._frames import center_crop, crop, erase, hflip, pad, resize, vflip
from dy2st.vision.transforms._warps import affine, perspective, rotate

__all__ = [
    "adjust_brightness", "adjust_contrast", "adjust_hue", "adjust_saturation", "affine",
    "center_crop", "crop", "erase", "hflip", "normalize", "pad", "perspective", "resize", "rotate",
    "to_grayscale", "to_tensor", "vflip",
]  # fmt: skip
