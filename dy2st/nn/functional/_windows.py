"""The sliding windows of convolution and pooling, and tables of the positions that they cover."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dy2st.tensor as ops
from dy2st.nn._checks import per_axis, spelt_out
from dy2st.nn.functional._primitives import take
from dy2st.tensor import Tensor
from dy2st.tensor.functions.arguments import check_choice, larger, require, surely

# "SAME" or "VALID"; one size, or one for each spatial axis; a size before and after each spatial
# axis; or a pair for every axis of the input.
Padding = str | int | Sequence[int] | Sequence[Sequence[int]]


@dataclass(frozen=True)
class Sweep:
    """How a window moves along one axis. Any of these may be run-time numbers."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    @property
    def padded(self) -> int:
        return self.before + self.size + self.after

    def positions(self) -> Tensor:
        """`[count, kernel]`: what each window covers, counted from the start of the padding."""
        starts = ops.arange(self.count).unsqueeze(1) * self.stride
        return starts + ops.arange(self.kernel) * self.dilation


def span(kernel: int, dilation: int) -> int:
    """How many positions a window reaches across."""
    return (kernel - 1) * dilation + 1


def dilations_under(padding: Padding, dilation: Any, axes: int) -> tuple[int, ...]:
    """The dilation of each axis. Paddle drops it under "SAME", so its weights never saw one."""
    dilations = per_axis("dilation", dilation, axes)
    return (1,) * axes if isinstance(padding, str) and padding.upper() == "SAME" else dilations


def paddings(
    padding: Padding,
    first_spatial: int,
    sizes: Sequence[int],
    spans: Sequence[int],
    strides: Sequence[int],
) -> list[tuple[int, int]]:
    """The padding before and after each spatial axis."""
    axes = len(sizes)
    if isinstance(padding, str):
        if check_choice("padding", padding.upper(), ("SAME", "VALID")) == "VALID":
            return [(0, 0)] * axes
        # The last window starts this far before the end, whatever the size if the stride is 1.
        tails = [
            1 if surely(step == 1) else (n - 1) % step + 1
            for n, step in zip(sizes, strides, strict=True)
        ]
        totals: list[Any] = [larger(n - tail, 0) for n, tail in zip(spans, tails, strict=True)]
        return [(total // 2, total - total // 2) for total in totals]
    items = spelt_out("padding", padding, axes)
    if len(items) == axes + 2 and all(isinstance(item, (list, tuple)) for item in items):
        spatial = items[first_spatial : first_spatial + axes]
        if any(map(any, items[:first_spatial] + items[first_spatial + axes :])):
            raise ValueError(f"The batch and channel axes cannot be padded, as in {padding}.")
        items = [size for pair in spatial for size in pair]
    if len(items) == 2 * axes:
        flat = per_axis("padding", items, 2 * axes, minimum=0)
        return list(zip(flat[::2], flat[1::2], strict=True))
    return [(size, size) for size in per_axis("padding", items, axes, minimum=0)]


def sweeps(
    owner: str,
    sizes: Sequence[int],
    first_spatial: int,
    kernel: Any,
    stride: Any,
    padding: Padding,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> list[Sweep]:
    """The sweep along each of the spatial axes, whose sizes are `sizes`."""
    axes = len(sizes)
    kernels, strides = per_axis("kernel_size", kernel, axes), per_axis("stride", stride, axes)
    dilations = dilations_under(padding, dilation, axes)
    spans = list(map(span, kernels, dilations))
    margins = paddings(padding, first_spatial, sizes, spans, strides)

    def too_large() -> str:
        return (
            f"{owner}: a window of sizes {spans} does not fit in an input of spatial sizes "
            f"{list(sizes)} with the padding {margins}."
        )

    result = []
    for axis, (size, (before, after)) in enumerate(zip(sizes, margins, strict=True)):
        step, room = strides[axis], before + size + after - spans[axis]
        count = room // step + 1
        if ceil_mode:
            # One more window if it covers something new and starts within the input.
            count = count + (room % step > 0) * (count * step < before + size)
        require(count >= 1, ValueError, too_large)
        result.append(Sweep(size, kernels[axis], step, dilations[axis], before, after, count))
    return result


def settings_of(moves: Sequence[Sweep], first_spatial: int) -> dict[str, Any]:
    """The attributes that all standard ops on windows have."""
    return {
        "channels": 1 if first_spatial == 2 else len(moves) + 1,
        "strides": [move.stride for move in moves],
        "pads": [margin for move in moves for margin in (move.before, move.after)],
    }


def flat_positions(tables: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    """Combine a `[count, kernel]` table for each axis into `[*counts, all of the kernel]`."""
    axes, flat = len(tables), None
    for axis, (table, size) in enumerate(zip(tables, sizes, strict=True)):
        shape = [1] * (2 * axes)
        shape[axis], shape[axes + axis] = table.shape
        flat = table.reshape(shape) if flat is None else flat * size + table.reshape(shape)
    assert flat is not None
    return flat.flatten(axes)


def gathered(x: Tensor, positions: Tensor) -> Tensor:
    """Gather `[batch, *counts, kernel, channels]` from `[batch, *space, channels]`.

    With the channels last, each position moves one contiguous row, forwards and backwards.
    """
    return take(x.flatten(1, -2), positions, 1)
