"""Pooling. Averages go one axis at a time; a maximum is taken over a gathered window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import dy2st.tensor as ops
from dy2st.nn._checks import Sizes, per_axis, spelt_out
from dy2st.nn.functional._arguments import spatial, takes_arrays
from dy2st.nn.functional._axes import channels_back, channels_last, check_float, first_spatial_axis
from dy2st.nn.functional._primitives import take
from dy2st.nn.functional._windows import (
    Padding,
    Sweep,
    flat_positions,
    gathered,
    settings_of,
    sweeps,
)
from dy2st.nn.functional.padding import padded
from dy2st.tensor import Tensor
from dy2st.tensor.engine.halves import widened
from dy2st.tensor.engine.promotion import as_tensor, unaliased
from dy2st.tensor.engine.standard import is_marking, ops_so_far, standard
from dy2st.tensor.functions.arguments import api, both, larger, require, smaller, surely

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "max_pool1d", "max_pool2d", "max_pool3d",
]  # fmt: skip

# A tensor; with `return_mask`, that and the flat spatial position of each maximum.
Pooled = Any


def _pool_sweeps(
    owner: str,
    x: Tensor,
    first_spatial: int,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Padding,
    ceil_mode: bool,
) -> list[Sweep]:
    sizes = x.shape[first_spatial : first_spatial + x.ndim - 2]
    step = kernel if stride is None else stride
    moves = sweeps(owner, sizes, first_spatial, kernel, step, padding, 1, ceil_mode)
    if not isinstance(padding, str):
        require(
            both(*[larger(move.before, move.after) < move.kernel for move in moves]),
            ValueError,
            lambda: f"{owner}: the padding {padding} must be less than the window {kernel}.",
        )
    return moves


def _settings(moves: Sequence[Sweep], first_spatial: int, ceil_mode: bool) -> dict[str, Any]:
    """Runtimes differ on `ceil_mode`, so it becomes the padding that gives the same windows."""
    settings = settings_of(moves, first_spatial) | {"kernel": [move.kernel for move in moves]}
    if ceil_mode:
        settings["pads"][1::2] = [smaller(m.after + m.stride, m.kernel) - 1 for m in moves]
    return settings


def _marked_bins(kind: str, out: Tensor, x: Tensor, first_spatial: int, **attrs: Any) -> Tensor:
    """Adaptive pooling is plain pooling if all bins are known to be alike."""
    if not is_marking():
        return out
    moves = []
    for axis in range(first_spatial, first_spatial + x.ndim - 2):
        size, count = x.shape[axis], out.shape[axis]
        if not (isinstance(size, int) and isinstance(count, int) and size) or size % count:
            return out
        moves.append(Sweep(size, size // count, size // count, 1, 0, 0, count))
    return standard(kind, out, x, **_settings(moves, first_spatial, False), **attrs)


def _maxima(x: Tensor, first_spatial: int, tables: Sequence[Tensor], return_mask: bool) -> Pooled:
    image = channels_last(x, first_spatial)
    positions = flat_positions(tables, image.shape[1:-1])
    candidates = gathered(image, positions)
    if candidates.stop_gradient and not return_mask:
        return channels_back(candidates.amax(-2), first_spatial)
    # Choosing one, unlike `max`, gives the whole gradient to the first of a tie.
    best = candidates.argmax(-2, keepdim=True)
    is_best = ops.arange(positions.shape[-1]).unsqueeze(1) == best
    out = channels_back(ops.where(is_best, candidates, 0).sum(-2).astype(x.dtype), first_spatial)
    if not return_mask:
        return out
    mask = ops.where(is_best, positions.unsqueeze(-1), 0).sum(-2).astype("int32")
    return out, channels_back(mask, first_spatial)


def _max_pool(
    axes: int,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Pooled:
    """The maximum of each window of {inputs}. `stride` is the window's size by default."""
    owner, since = f"max_pool{axes}d", ops_so_far()
    first_spatial = first_spatial_axis(owner, x, axes, data_format)
    if return_mask and isinstance(padding, str) and padding.upper() == "SAME":
        padding = 0  # as in Paddle, whose weights for the next layer expect these sizes
    moves = _pool_sweeps(owner, x, first_spatial, kernel_size, stride, padding, ceil_mode)
    # A position in the padding repeats the edge, which is in the same window, so it never wins.
    tables = [(move.positions() - move.before).clip(0, move.size - 1) for move in moves]
    out = _maxima(x, first_spatial, tables, return_mask)
    if return_mask or not is_marking():
        return out
    settings = _settings(moves, first_spatial, ceil_mode)
    settings["since"] = since
    if not all(isinstance(pad, int) for pad in settings["pads"]):
        margins = zip(settings["pads"][::2], settings["pads"][1::2], strict=True)
        x = padded(x, dict(enumerate(margins, first_spatial)), "replicate")
        settings |= {"pads": [0, 0] * axes, "since": None}
    return standard("max_pool", out, x, **settings)


def _averaged(x: Tensor, axis: int, positions: Tensor, included: Tensor, counted: Tensor) -> Tensor:
    """Along `axis`, sum the `included` ones of each row of `positions`, over the `counted` ones."""
    terms = ops.where(_before(included, x, axis), take(x, positions, axis), 0.0)
    counts = _before(counted.astype(terms.dtype).sum(1), x, axis)
    return terms.sum(axis + 1) / counts


def _before(table: Tensor, x: Tensor, axis: int) -> Tensor:
    """`table`, shaped to stand before the axes of `x` that follow `axis`."""
    return table.reshape([*table.shape] + [1] * (x.ndim - 1 - axis))


def _avg_pool(
    axes: int,
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The mean of each window of {inputs}. If `exclusive`, the padding is not counted."""
    owner, divisor = f"avg_pool{axes}d", divisor_override
    check_float(owner, x)
    if divisor is not None:
        require(divisor > 0, ValueError, f"divisor_override must be positive, not {divisor}.")
    first_spatial = first_spatial_axis(owner, x, axes, data_format)
    since = ops_so_far()
    moves = _pool_sweeps(owner, x, first_spatial, kernel_size, stride, padding, ceil_mode)
    given, x = x, widened(x)
    for axis, move in enumerate(moves, first_spatial):
        positions = move.positions()
        inside = (positions >= move.before) & (positions < move.before + move.size)
        # Paddle counts as much padding after the input as there is before it.
        counted = inside if exclusive else positions < move.size + 2 * move.before
        x = _averaged(x, axis, positions - move.before, inside, counted)
    if is_marking():
        settings = _settings(moves, first_spatial, ceil_mode)
        before, after = settings["pads"][::2], settings["pads"][1::2]
        counts_pads = not exclusive and not all(surely(pad == 0) for pad in before)
        if not counts_pads or all(surely(a <= b) for a, b in zip(after, before, strict=True)):
            x = standard("avg_pool", x, given, since=since, counts_pads=counts_pads, **settings)
    # It rescales the mean, so a window that is cut short is divided by less than `divisor`.
    x = x if divisor is None else x * (math.prod(move.kernel for move in moves) / divisor)
    return as_tensor(x, given.dtype)


def _bins(x: Tensor, axis: int, count: int) -> tuple[Tensor, Tensor]:
    """For `count` bins that cover an axis: positions from each one's start, and its end."""
    size = x.shape[axis]
    if isinstance(size, int) and isinstance(count, int):
        widest = max(-(-(i + 1) * size // count) - i * size // count for i in range(count))
    else:  # at most one too many, and what lies past a bin's end is left out
        widest = (size + count - 1) // count + smaller(size % count, 1)
    index = ops.arange(count).unsqueeze(1)
    return index * size // count + ops.arange(widest), ((index + 1) * size + count - 1) // count


def _output_sizes(x: Tensor, output_size: Any) -> list[int | None]:
    """None keeps the size of an axis."""
    given = spelt_out("output_size", output_size, x.ndim - 2)
    sizes = per_axis("output_size", [1 if size is None else size for size in given], x.ndim - 2)
    return [None if item is None else size for item, size in zip(given, sizes, strict=True)]


def adaptive_average(
    axes: int, x: Tensor, output_size: Sizes, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Cut {inputs} into `output_size` bins, and take the mean of each."""
    owner = f"adaptive_avg_pool{axes}d"
    check_float(owner, x)
    first_spatial = first_spatial_axis(owner, x, axes, data_format)
    counts = list(enumerate(_output_sizes(x, output_size), first_spatial))
    given, x = x, widened(x)
    if whole := [axis for axis, count in counts if surely(count == 1)]:
        x = x.mean(whole, keepdim=True)
    for axis, count in counts:
        if count is not None and axis not in whole:
            positions, ends = _bins(x, axis, count)
            inside = positions < ends
            x = _averaged(x, axis, positions, inside, inside)
    if len(whole) == axes:
        x = standard("mean", x, given, axes=whole)
    else:
        x = _marked_bins("avg_pool", x, given, first_spatial, counts_pads=False)
    return unaliased(as_tensor(x, given.dtype))


def _adaptive_max_pool(
    axes: int, x: Tensor, output_size: Sizes, return_mask: bool = False, name: str | None = None
) -> Pooled:
    """Cut {inputs} into `output_size` bins, and take the maximum of each."""
    owner = f"adaptive_max_pool{axes}d"
    first_spatial = first_spatial_axis(owner, x, axes, None)
    tables = []
    for axis, count in enumerate(_output_sizes(x, output_size), first_spatial):
        if count is None or surely(count == 1):
            tables.append(ops.arange(x.shape[axis]).unsqueeze(0 if count else 1))
        else:
            positions, ends = _bins(x, axis, count)
            tables.append(ops.minimum(positions, ends - 1))
    out = _maxima(x, first_spatial, tables, return_mask)
    return out if return_mask else _marked_bins("max_pool", out, x, first_spatial)


def max_pool1d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Pooled:
    """The maximum of each window of signals. `stride` is the window's size by default."""
    return _max_pool(1, x, kernel_size, stride, padding, return_mask, ceil_mode, "NCL")


max_pool2d = spatial(_max_pool, 2, "max_pool2d")
max_pool3d = spatial(_max_pool, 3, "max_pool3d")


def avg_pool1d(
    x: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Tensor:
    """The mean of each window of signals. If `exclusive`, the padding is not counted."""
    return _avg_pool(1, x, kernel_size, stride, padding, ceil_mode, exclusive, None, "NCL")


avg_pool2d = spatial(_avg_pool, 2, "avg_pool2d")
avg_pool3d = spatial(_avg_pool, 3, "avg_pool3d")


@api
@takes_arrays
def adaptive_avg_pool1d(x: Tensor, output_size: Sizes, name: str | None = None) -> Tensor:
    """Cut signals into `output_size` bins, and take the mean of each."""
    return adaptive_average(1, x, output_size, "NCL")


adaptive_avg_pool2d = api(spatial(adaptive_average, 2, "adaptive_avg_pool2d"))
adaptive_avg_pool3d = api(spatial(adaptive_average, 3, "adaptive_avg_pool3d"))
adaptive_max_pool1d = api(spatial(_adaptive_max_pool, 1, "adaptive_max_pool1d"))
adaptive_max_pool2d = api(spatial(_adaptive_max_pool, 2, "adaptive_max_pool2d"))
adaptive_max_pool3d = api(spatial(_adaptive_max_pool, 3, "adaptive_max_pool3d"))
