"""Finding the channel and spatial axes of an input, and lining tensors up with them."""

from __future__ import annotations

from dy2st.nn._checks import sizes_differ
from dy2st.tensor import Tensor
from dy2st.tensor.functions.arguments import check_choice, shown
from dy2st_core.ir.dtypes import is_float

_CHANNELS_FIRST = ("NC", "NCL", "NCW", "NCHW", "NCDHW")
_CHANNELS_LAST = ("NLC", "NWC", "NHWC", "NDHWC")
_FORMATS = {
    1: ("NCL", "NLC", "NCW", "NWC"),
    2: ("NCHW", "NHWC"),
    3: ("NCDHW", "NDHWC"),
}


def check_float(owner: str, x: Tensor) -> None:
    """Raise unless `x` is a floating-point tensor."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{owner} needs a Tensor, not {type(x).__name__}. Use dy2st.to_tensor.")
    if not is_float(x.dtype):
        raise TypeError(f"{owner} needs a floating-point tensor, not {x.dtype} {shown(x)}.")


def channel_axis(data_format: str, x: Tensor) -> int:
    """The channel axis of `x`, for a function that takes any number of spatial axes."""
    check_choice("data_format", data_format, _CHANNELS_FIRST + _CHANNELS_LAST)
    if x.ndim < 2:
        raise ValueError(f"The input needs batch and channel axes, but has the shape {shown(x)}.")
    return x.ndim - 1 if data_format in _CHANNELS_LAST else 1


def first_spatial_axis(owner: str, x: Tensor, axes: int, data_format: str | None) -> int:
    """Where the `axes` spatial axes of `x` start: at 2, or at 1 if its channels come last."""
    if axes not in _FORMATS or x.ndim != axes + 2:
        wanted = axes + 2 if axes in _FORMATS else "3 to 5"
        raise ValueError(f"{owner} needs an input with {wanted} axes, not the shape {shown(x)}.")
    if data_format is None:
        return 2
    return 1 if check_choice("data_format", data_format, _FORMATS[axes]) in _CHANNELS_LAST else 2


def channels_last(x: Tensor, first_spatial: int) -> Tensor:
    """`x` as `[batch, *space, channels]`."""
    return x if first_spatial == 1 else x.transpose([0, *range(2, x.ndim), 1])


def channels_back(x: Tensor, first_spatial: int) -> Tensor:
    """Undo `channels_last`."""
    return x if first_spatial == 1 else x.transpose([0, x.ndim - 1, *range(1, x.ndim - 1)])


def along(vector: Tensor, x: Tensor, axis: int) -> Tensor:
    """`vector`, which has an element for each position on `axis`, shaped to broadcast with `x`."""
    if sizes_differ(vector.shape, [x.shape[axis]]):
        raise ValueError(
            f"A tensor of shape {shown(vector)} does not match axis {axis} of the input, "
            f"whose shape is {shown(x)}."
        )
    after = x.ndim - 1 - axis % x.ndim
    return vector.reshape([vector.shape[0]] + [1] * after) if after else vector
