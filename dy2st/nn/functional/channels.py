"""Functions that mix the channels of each position."""

from __future__ import annotations

import math

import dy2st.tensor as ops
from dy2st.nn._checks import Sizes, positive
from dy2st.nn.functional._arguments import takes_arrays
from dy2st.nn.functional._axes import channel_axis, check_float
from dy2st.nn.functional._primitives import take
from dy2st.nn.functional.norm import _last_axes, _over_last_axes
from dy2st.tensor import Tensor
from dy2st.tensor.engine.halves import in_float32, in_float32_like_input
from dy2st.tensor.engine.standard import is_marking, standard
from dy2st.tensor.functions.arguments import check_choice, require, shown

__all__ = ["local_response_norm", "maxout", "rms_norm", "temporal_shift"]


@takes_arrays
@in_float32_like_input
def rms_norm(
    input: Tensor,
    normalized_shape: Sizes,
    weight: Tensor | None = None,
    eps: float = 1e-05,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Divide by the root mean square over the last axes, and scale by `weight`.

    As in Paddle, the result is a pair, whose second part is the reciprocal of each root.
    """
    axes = _last_axes("rms_norm", input, normalized_shape)
    inverse = (input.square().mean(axes, keepdim=True) + eps).rsqrt()
    out = input * inverse
    if weight is not None:
        out = out * (weight := _over_last_axes("rms_norm", weight, input, len(axes)))
    if is_marking():
        gain = ops.ones(input.shape[axes[0] :], input.dtype) if weight is None else weight
        out = standard("rms_norm", out, input, eps, gain, axis=axes[0])
    return out, inverse.squeeze(axes)


@takes_arrays
@in_float32
def local_response_norm(
    x: Tensor,
    size: int,
    alpha: float = 0.0001,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """`x / (k + alpha * m) ** beta`, where `m` is the mean square of `size` channels about each."""
    check_float("local_response_norm", x)
    size = positive("size", size)
    axis = channel_axis(data_format, x)
    squares = x.square().moveaxis(axis, 0)
    margin = ops.zeros([size // 2, *squares.shape[1:]], x.dtype)
    padded = ops.concat([margin, squares, margin])
    if isinstance(size, int):
        total = ops.add_n([padded[start : start + x.shape[axis]] for start in range(size)])
    else:
        total = take(padded, ops.arange(size).unsqueeze(1) + ops.arange(x.shape[axis]), 0).sum(0)
    scaled: Tensor = alpha / size * total.moveaxis(0, axis)
    return x / (k + scaled) ** beta


def maxout(x: Tensor, groups: int, axis: int = 1, name: str | None = None) -> Tensor:
    """The largest of each `groups` adjacent channels of images."""
    groups = positive("groups", groups)
    axis = check_choice("axis", axis, (1, -1, 3)) % 4
    require(
        x.ndim == 4 and x.shape[axis] % groups == 0,
        ValueError,
        lambda: f"maxout cannot split axis {axis} of {shown(x)} into runs of {groups}.",
    )
    runs = x.unflatten(axis, [x.shape[axis] // groups, groups])
    # Choosing one, unlike `max`, gives the whole gradient to the first of a tie.
    return runs.take_along_axis(runs.argmax(axis + 1, keepdim=True), axis + 1).squeeze(axis + 1)


def temporal_shift(
    x: Tensor,
    seg_num: int,
    shift_ratio: float = 0.25,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """In each clip of `seg_num` frames, delay `shift_ratio` of the channels and advance as many."""
    seg_num = positive("seg_num", seg_num)
    axis = channel_axis(check_choice("data_format", data_format, ("NCHW", "NHWC")), x)
    if x.ndim != 4 or not 0 <= shift_ratio <= 0.5:
        raise ValueError(f"temporal_shift cannot shift {shift_ratio} of the shape {shown(x)}.")
    channels = x.shape[axis]
    first, second = math.floor(channels * shift_ratio), math.floor(channels * 2 * shift_ratio)
    clips = x.moveaxis(axis, 1).unflatten(0, [-1, seg_num])
    dark = ops.zeros_like(clips[:, :1])
    padded = ops.concat([dark, clips, dark], 1)
    parts = [padded[:, :-2, :first], padded[:, 2:, first:second], clips[:, :, second:]]
    return ops.concat(parts, 2).flatten(0, 1).moveaxis(1, axis)
