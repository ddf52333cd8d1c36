"""Padding, with a constant or with the input's own elements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import dy2st.tensor as ops
from dy2st.nn.functional._arguments import takes_arrays
from dy2st.nn.functional._axes import first_spatial_axis
from dy2st.nn.functional._primitives import take
from dy2st.tensor import Tensor
from dy2st.tensor.engine.number import Number
from dy2st.tensor.functions.arguments import (
    api,
    both,
    check_choice,
    larger,
    require,
    shown,
)
from dy2st.tensor.tensor import apply
from dy2st_core.ops.shapes import update_slice

__all__ = ["pad", "zeropad2d"]


def _is_zero(size: object) -> bool:
    return isinstance(size, int) and size == 0


def _pad_with_constant(x: Tensor, axis: int, before: int, after: int, value: float) -> Tensor:
    def block(size: int) -> list[Tensor]:
        shape = [*x.shape[:axis], size, *x.shape[axis + 1 :]]
        return [] if _is_zero(size) else [ops.full(shape, value, x.dtype)]

    if isinstance(before, int) and before < 0:
        x, before = x[(*[slice(None)] * axis, slice(-before, None))], 0
    if isinstance(after, int) and after < 0:
        x, after = x[(*[slice(None)] * axis, slice(None, after))], 0
    return ops.concat([*block(before), x, *block(after)], axis)


def _framed(x: Tensor, margins: Mapping[int, tuple[int, int]], value: float) -> Tensor:
    """One copy of `x`, where padding axis by axis would make one for each."""
    sizes = [(margins.get(axis, (0, 0)), size) for axis, size in enumerate(x.shape)]
    bounds = tuple((pair[0], pair[0] + size, 1) if any(pair) else None for pair, size in sizes)
    frame = ops.full([size + sum(pair) for pair, size in sizes], value, x.dtype)
    return apply(update_slice, frame, x, bounds=bounds)


def _pad_from_itself(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    size = x.shape[axis]
    most = larger(before, after)
    require(
        both(size > 0, mode != "reflect" or most < size),
        ValueError,
        lambda: f"Axis {axis} of the shape {shown(x)} is too short to {mode} {most} elements.",
    )
    positions = ops.arange(before + size + after) - before
    if mode == "reflect":
        positions = size - 1 - abs(size - 1 - abs(positions))
    elif mode == "circular":
        positions = positions % size
    return take(x, positions, axis)  # which clamps, and so replicates


def padded(
    x: Tensor, margins: Mapping[int, tuple[int, int]], mode: str, value: float = 0
) -> Tensor:
    """Pad `x` by `margins[axis]` before and after each axis. A negative one crops the result.

    In the mode "constant", one that the run decides must not be negative.
    """
    sizes = [size for pair in margins.values() for size in pair]
    is_known = all(isinstance(size, int) and size >= 0 for size in (*sizes, *x.shape))
    if mode == "constant" and is_known and sum(map(any, margins.values())) > 1:
        return _framed(x, margins, value)
    for axis, (before, after) in margins.items():
        if _is_zero(before) and _is_zero(after):
            continue
        if mode == "constant":
            x = _pad_with_constant(x, axis, before, after, value)
        else:
            x = _pad_from_itself(x, axis, before, after, mode)
    return x


@api
@takes_arrays
def pad(
    x: Tensor,
    pad: Sequence[int] | Tensor,
    mode: str = "constant",
    value: float = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
    name: str | None = None,
) -> Tensor:
    """Pad by the `(before, after)` pairs in the flat list `pad`.

    With a pair for every axis, they start at the first axis (or the last, unless
    `pad_from_left_axis`). With a pair for each spatial axis, they start at the last spatial one.
    With another number, they start at the last axis. `mode` is "constant", or on spatial axes
    "reflect", "replicate" or "circular".
    """
    check_choice("mode", mode, ("constant", "reflect", "replicate", "circular"))
    sizes = [size.item() if hasattr(size, "item") else size for size in pad]
    count, odd = divmod(len(sizes), 2)
    spatial = count == x.ndim - 2 and 1 <= count <= 3
    if odd or count > x.ndim or (mode != "constant" and not spatial):
        raise ValueError(
            f"{len(sizes)} sizes cannot pad the shape {shown(x)} in the mode {mode!r}."
        )
    axes: Sequence[int]
    if spatial:
        start = first_spatial_axis("pad", x, count, data_format)
        axes = range(start, start + count)[::-1]
    elif count == x.ndim and pad_from_left_axis:
        axes = range(count)
    else:
        axes = range(x.ndim - count, x.ndim)[::-1]
    margins = {axis: (sizes[2 * i], sizes[2 * i + 1]) for i, axis in enumerate(axes)}
    out = x
    for axis, (before, after) in margins.items():
        if mode == "constant" and (isinstance(before, Number) or isinstance(after, Number)):
            kept = slice(larger(-before, 0), larger(x.shape[axis] + after, 0))
            out = out[(*[slice(None)] * axis, kept)]
            margins[axis] = larger(before, 0), larger(after, 0)
    out = padded(out, margins, mode, value)
    return out.clone() if out is x else out


def zeropad2d(
    x: Tensor, padding: Sequence[int], data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Pad images with zeros by `[left, right, top, bottom]`."""
    if x.ndim != 4 or len(padding) != 4:
        raise ValueError(f"zeropad2d needs 4 axes and 4 sizes, not {shown(x)} and {padding}.")
    return pad(x, padding, data_format=data_format)
