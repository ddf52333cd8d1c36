"""The detection ops' loops. This module is converted, so each stays one loop in a Program."""

from __future__ import annotations

import math
from collections.abc import Callable

import dy2st.tensor as ops
from dy2st.tensor import Tensor
from dy2st.tensor.functions.arguments import Size

# Given one box of each row, as `[..., 1]` indices, how much it overlaps each box of that row.
Overlap = Callable[[Tensor], Tensor]
# Given its number, what one tap reads for every bin: the rows of a table, and their weights.
Tap = Callable[[int], tuple[Tensor, Tensor]]


def suppress(alive: Tensor, overlap: Overlap, threshold: Tensor, eta: float, limit: Size) -> Tensor:
    """Greedy suppression along each row of candidates, best first. Return which are kept.

    A trip keeps one box of every row, so the work is `kept * candidates`, with no square matrix.
    """
    place, kept = ops.arange(alive.shape[-1]), ops.zeros_like(alive)
    worst = ops.zeros(alive.shape, threshold.dtype)
    for _ in range(ops.full([], limit, "int64")):
        if not alive.any():
            break
        best = alive.astype("uint8").argmax(-1, keepdim=True)
        is_best = place == best
        kept = kept | (alive & is_best)
        if eta < 1:
            threshold = ops.where(threshold > 0.5, threshold * eta, threshold)
        worst = worst.maximum(overlap(best))
        alive = alive & ~is_best & (worst <= threshold)
    return kept


def least_decay(
    scores: Tensor, overlap: Overlap, decay: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """For each candidate, the least `decay(overlap with a better one, that one's own worst)`."""
    place = ops.arange(scores.shape[-1])
    least, worst = ops.ones_like(scores), ops.zeros_like(scores)
    for better in range(ops.full([], scores.shape[-1], "int64")):
        index = ops.full([*scores.shape[:-1], 1], better, "int64")
        found, is_after = overlap(index), place > better
        own = worst.take_along_axis(index, -1, broadcast=False)
        least = ops.where(is_after, least.fmin(decay(found, own)), least)
        worst = ops.where(is_after, worst.fmax(found), worst)
    return least


def weighted_sum(
    total: Tensor, count: Tensor, tap: Tap, read: Callable[[Tensor], Tensor]
) -> Tensor:
    """Add up `count` taps. One at a time, they need no more memory than the result."""
    for number in range(count):
        rows, weights = tap(number)
        total = total + read(rows) * weights.unsqueeze(-1)
    return total


def rows_of_peaks(
    rows: Tensor, table: Tensor, count: Tensor, tap: Tap, read: Callable[[Tensor], Tensor]
) -> Tensor:
    """For each bin and channel, the row of the first greatest tap; or else what `rows` has."""
    peak = ops.full(rows.shape, -math.inf, table.dtype)
    for number in range(count):
        at, weights = tap(number)
        value = read(at)
        wins = (value > peak) & (weights > 0).unsqueeze(-1)
        peak, rows = ops.where(wins, value, peak), ops.where(wins, at.unsqueeze(-1), rows)
    return rows
