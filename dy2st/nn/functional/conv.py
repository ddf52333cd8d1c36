"""Convolution, as a product of the windows and the filters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import dy2st.tensor as ops
from dy2st.nn._checks import (
    Sizes,
    per_axis,
    positive,
    spelt_out,
)
from dy2st.nn.functional._arguments import spatial, takes_arrays
from dy2st.nn.functional._axes import (
    along,
    channels_back,
    channels_last,
    check_float,
    first_spatial_axis,
)
from dy2st.nn.functional._primitives import add_at
from dy2st.nn.functional._windows import (
    Padding,
    Sweep,
    dilations_under,
    flat_positions,
    gathered,
    paddings,
    settings_of,
    span,
    sweeps,
)
from dy2st.nn.functional.padding import padded
from dy2st.tensor import Tensor
from dy2st.tensor.engine.named_calls import named_call
from dy2st.tensor.engine.promotion import apply_many, promoted
from dy2st.tensor.engine.standard import is_marking, ops_so_far, standard
from dy2st.tensor.functions.arguments import api, both, larger, require, shown, surely
from dy2st.tensor.functions.shape_helpers import reshaped
from dy2st.tensor.tensor import apply
from dy2st_core.ir.dtypes import is_float
from dy2st_core.ops.convolution import conv3x3, windows
from dy2st_core.ops.fused import may_fuse

__all__ = [
    "conv1d", "conv1d_transpose", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose",
    "fold", "unfold",
]  # fmt: skip

_FEWEST_TILES, _FEWEST_CHANNELS = 16, 16  # for Winograd's method


def _windows(x: Tensor, moves: Sequence[Sweep], mode: str = "constant") -> Tensor:
    """`[batch, *counts, *kernel, channels]` of an input whose channels come last."""
    x = padded(x, {axis: (move.before, move.after) for axis, move in enumerate(moves, 1)}, mode)
    kernel, strides, dilations = zip(
        *((m.kernel, m.stride, m.dilation) for m in moves), strict=True
    )
    if not all(isinstance(size, int) for size in (*kernel, *strides, *dilations)):
        counts = (move.count for move in moves)
        return reshaped(gathered(x, _table(moves)), [x.shape[0], *counts, *kernel, x.shape[-1]])
    if {*kernel, *strides} == {1}:
        return reshaped(x, [*x.shape[:-1], *kernel, x.shape[-1]])
    return apply(windows, x, kernel=kernel, strides=strides, dilations=dilations)


def _columns(taps: Tensor) -> Tensor:
    """From `_windows` to `[batch, windows, kernel, channels]`."""
    (batch, *sizes, channels), axes = taps.shape, taps.ndim // 2 - 1
    return reshaped(taps, [batch, math.prod(sizes[:axes]), math.prod(sizes[axes:]), channels])


def _suits_winograd(image: Tensor, weight: Tensor, moves: Sequence[Sweep]) -> bool:
    """Whether the products that it saves repay its transforms. A size of the run is likely to."""
    plain = [(m.kernel, m.stride, m.dilation) for m in moves]
    margins = [margin for move in moves for margin in (move.before, move.after)]
    numbers = [*weight.shape, *margins, *(number for each in plain for number in each)]
    if not all(isinstance(number, int) for number in numbers) or plain != [(3, 1, 1)] * 2:
        return False
    batch, height, width = (
        size if isinstance(size, int) else _FEWEST_TILES
        for size in (image.shape[0], moves[0].count, moves[1].count)
    )
    tiles = -(-height // 2) * -(-width // 2)
    saves = 16 * tiles <= 6 * height * width and batch * tiles >= _FEWEST_TILES
    is_wide = min(weight.shape[:2]) >= _FEWEST_CHANNELS
    return saves and is_wide and max(margins) <= 2 and is_float(image.dtype)


def _correlated(taps: Tensor, weight: Tensor, groups: int) -> Tensor:
    """`[batch, *counts, outputs]`, from `_windows`."""
    (outputs, inputs, *kernel), places = weight.shape, taps.shape[: weight.ndim - 1]
    if surely(inputs == 1) and not surely(groups == 1):
        # Each group's product would be a few numbers; this runs along the channels.
        if surely(outputs == groups):
            terms = taps * reshaped(weight, [outputs, *kernel]).moveaxis(0, -1)
        else:
            filters = weight.reshape([groups, outputs // groups, *kernel])
            terms = taps.unsqueeze(-1) * filters.transpose([*range(2, weight.ndim), 0, 1])
        out = terms.sum(list(range(len(places), taps.ndim - 1)))
        return reshaped(out, [*places, outputs])
    columns = _columns(taps)
    batch, count, size, _ = columns.shape
    if surely(groups == 1):
        out = ops.matmul(columns.flatten(2), channels_last(weight, 2).flatten(1), transpose_y=True)
    else:
        columns = columns.reshape([batch, count, size, groups, inputs]).transpose([0, 3, 1, 2, 4])
        filters = channels_last(weight, 2).reshape([groups, outputs // groups, size * inputs])
        out = ops.matmul(columns.flatten(3), filters, transpose_y=True).transpose([0, 2, 1, 3])
    return reshaped(out, [*places, outputs])


def _table(moves: Sequence[Sweep]) -> Tensor:
    tables = [move.positions() for move in moves]
    return flat_positions(tables, [move.padded for move in moves]).flatten(0, -2)


def _overlaid(columns: Tensor, moves: Sequence[Sweep]) -> Tensor:
    """The transpose of `_columns`: add each window into its place, and cut off the padding."""
    batch, channels = columns.shape[0], columns.shape[-1]
    space = [move.padded for move in moves]
    canvas = ops.zeros([batch, math.prod(space), channels], columns.dtype)
    whole = add_at(canvas, _table(moves), columns, 1).reshape([batch, *space, channels])
    return whole[(slice(None), *(slice(move.before, move.before + move.size) for move in moves))]


def _check_weight(owner: str, x: Tensor, weight: Tensor, groups: int, fits: Any) -> None:
    require(
        fits,
        ValueError,
        lambda: (
            f"{owner}: an input of shape {shown(x)} does not fit a weight of shape {shown(weight)} "
            f"with groups={groups}."
        ),
    )


@named_call("conv")
@takes_arrays
def convolve(
    axes: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    groups: int,
    data_format: str | None,
    padding_mode: str = "zeros",
) -> Tensor:
    """A convolution over `axes` spatial axes."""
    owner, since = f"conv{axes}d", ops_so_far()
    check_float(owner, x)
    groups = positive("groups", groups)
    first_spatial = first_spatial_axis(owner, x, axes, data_format)
    image = channels_last(x, first_spatial)
    _check_weight(owner, x, weight, groups, weight.ndim == x.ndim)
    outputs, inputs, *kernel = weight.shape
    fits = both(outputs % groups == 0, image.shape[-1] == inputs * groups)
    _check_weight(owner, x, weight, groups, fits)
    moves = sweeps(owner, image.shape[1:-1], first_spatial, kernel, stride, padding, dilation)
    if (
        may_fuse()
        and padding_mode == "zeros"
        and surely(groups == 1)
        and _suits_winograd(image, weight, moves)
    ):
        margins = tuple(margin for move in moves for margin in (move.before, move.after))
        operands = promoted(image, weight.transpose([2, 3, 1, 0]))
        (out,) = apply_many(conv3x3, *operands, padding=margins)
    else:
        taps = _windows(image, moves, "constant" if padding_mode == "zeros" else padding_mode)
        out = _correlated(taps, weight, groups)
    out = channels_back(out if bias is None else out + along(bias, out, -1), first_spatial)
    if not is_marking():
        return out
    settings = settings_of(moves, first_spatial)
    settings |= {"dilations": [move.dilation for move in moves], "since": since}
    if padding_mode != "zeros" or not all(isinstance(pad, int) for pad in settings["pads"]):
        margins_at = {axis: (m.before, m.after) for axis, m in enumerate(moves, first_spatial)}
        x = padded(x, margins_at, "constant" if padding_mode == "zeros" else padding_mode)
        settings |= {"pads": [0, 0] * axes, "since": None}
    return standard("conv", out, x, weight, bias, groups=groups, **settings)


# Where a transposed convolution puts each input: stride, padding, output_padding, dilation and
# output_size.
Spread = tuple[Sizes, Padding, Sizes, Sizes, Sizes | None]


def _transposed_sweeps(
    counts: Sequence[int], first_spatial: int, kernel: Sequence[int], spread: Spread
) -> list[Sweep]:
    """The sweeps of the convolution whose output has the sizes `counts`."""
    stride, padding, output_padding, dilation, output_size = spread
    axes = len(counts)
    strides, dilations = per_axis("stride", stride, axes), dilations_under(padding, dilation, axes)
    extras = per_axis("output_padding", output_padding, axes, minimum=0)
    if output_size is not None:
        require(sum(extras) == 0, ValueError, "Give output_size or output_padding, not both.")
    spans = list(map(span, kernel, dilations))
    moves = []
    for axis, (before, after) in enumerate(
        paddings(padding, first_spatial, counts, spans, strides)
    ):
        step, extra = strides[axis], extras[axis]
        least = (counts[axis] - 1) * step + spans[axis] - before - after
        if output_size is not None:
            extra = per_axis("output_size", output_size, axes)[axis] - least
        require(
            both(extra >= 0, extra < larger(step, dilations[axis]), least + extra >= 1),
            ValueError,
            f"With stride {step}, spatial axis {axis} of the output cannot have the size "
            f"{least + extra}: the least is {least}.",
        )
        moves.append(
            Sweep(least + extra, kernel[axis], step, dilations[axis], before, after, counts[axis])
        )
    return moves


@named_call("conv_transpose")
@takes_arrays
def convolve_transposed(
    axes: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    spread: Spread,
    groups: int,
    data_format: str | None,
) -> Tensor:
    """A transposed convolution over `axes` spatial axes."""
    owner, since = f"conv{axes}d_transpose", ops_so_far()
    check_float(owner, x)
    groups = positive("groups", groups)
    first_spatial = first_spatial_axis(owner, x, axes, data_format)
    image = channels_last(x, first_spatial)
    _check_weight(owner, x, weight, groups, weight.ndim == x.ndim)
    inputs, outputs, *kernel = weight.shape
    _check_weight(owner, x, weight, groups, both(inputs % groups == 0, image.shape[-1] == inputs))
    moves = _transposed_sweeps(image.shape[1:-1], first_spatial, kernel, spread)
    rows, taps = image.flatten(1, -2), math.prod(kernel)
    batch, count, _ = rows.shape
    rows = rows.reshape([batch, count, groups, inputs // groups]).transpose([0, 2, 1, 3])
    filters = reshaped(channels_last(weight, 2), [groups, inputs // groups, taps * outputs])
    columns = ops.matmul(rows, filters).reshape([batch, groups, count, taps, outputs])
    out = _overlaid(columns.transpose([0, 2, 3, 1, 4]).flatten(3), moves)
    out = channels_back(out if bias is None else out + along(bias, out, -1), first_spatial)
    if not is_marking():
        return out
    _, _, output_padding, _, output_size = spread
    extras = list(per_axis("output_padding", output_padding, axes, minimum=0))
    if output_size is not None:
        extras = [m.padded - (m.count - 1) * m.stride - span(m.kernel, m.dilation) for m in moves]
    settings = settings_of(moves, first_spatial)
    settings |= {"dilations": [move.dilation for move in moves], "since": since}
    return standard(
        "conv_transpose", out, x, weight, bias, groups=groups, extras=extras, **settings
    )


def _conv(
    axes: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """Correlate `x` with filters of shape `[out, in / groups, {sizes}]`."""
    return convolve(axes, x, weight, bias, stride, padding, dilation, groups, data_format)


conv1d = spatial(_conv, 1, "conv1d", api)
conv2d = spatial(_conv, 2, "conv2d", api)
conv3d = spatial(_conv, 3, "conv3d", api)


def _conv_transpose(
    axes: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    output_size: Sizes | None = None,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv{n}d`, with filters of shape `[in, out / groups, *kernel]`."""
    spread = stride, padding, output_padding, dilation, output_size
    return convolve_transposed(axes, x, weight, bias, spread, groups, data_format)


conv1d_transpose = spatial(_conv_transpose, 1, "conv1d_transpose")
conv3d_transpose = spatial(_conv_transpose, 3, "conv3d_transpose")


# Paddle puts `dilation` before `groups` for images alone.
def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    output_size: Sizes | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv2d`, with filters of shape `[in, out / groups, *kernel]`."""
    spread = stride, padding, output_padding, dilation, output_size
    return convolve_transposed(2, x, weight, bias, spread, groups, data_format)


def _patch_sweeps(
    owner: str, sizes: Sequence[int], kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> list[Sweep]:
    if len(margins := spelt_out("padding", padding, 2)) == 4:
        top, left, bottom, right = margins
        padding = [top, bottom, left, right]
    return sweeps(owner, sizes, 2, kernel, stride, padding, dilation)


def unfold(
    x: Tensor,
    kernel_sizes: Sizes,
    strides: Sizes = 1,
    paddings: Sizes = 0,
    dilations: Sizes = 1,
    name: str | None = None,
) -> Tensor:
    """The patches of images, as `[batch, channels * patch size, patches]`.

    Four `paddings` are top, left, bottom and right.
    """
    first_spatial_axis("unfold", x, 2, None)
    moves = _patch_sweeps("unfold", x.shape[2:], kernel_sizes, strides, paddings, dilations)
    return _columns(_windows(channels_last(x, 2), moves)).transpose([0, 3, 2, 1]).flatten(1, 2)


def fold(
    x: Tensor,
    output_sizes: Sizes,
    kernel_sizes: Sizes,
    strides: Sizes = 1,
    paddings: Sizes = 0,
    dilations: Sizes = 1,
    name: str | None = None,
) -> Tensor:
    """The transpose of `unfold`: add patches into images of `output_sizes`."""
    sizes = per_axis("output_sizes", output_sizes, 2)
    moves = _patch_sweeps("fold", sizes, kernel_sizes, strides, paddings, dilations)
    taps, count = moves[0].kernel * moves[1].kernel, moves[0].count * moves[1].count
    require(
        x.ndim == 3 and both(x.shape[2] == count, x.shape[1] % taps == 0),
        ValueError,
        lambda: f"fold needs [batch, channels * {taps}, {count}], not {shown(x)}.",
    )
    columns = x.reshape([x.shape[0], x.shape[1] // taps, taps, count]).transpose([0, 3, 2, 1])
    return channels_back(_overlaid(columns, moves), 2)
