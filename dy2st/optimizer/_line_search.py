"""A search along a line for a step that meets the strong Wolfe conditions.

These are algorithms 3.5 and 3.6 of Nocedal and Wright, Numerical Optimization (2006), as one loop.
So a compiled search holds the user's function once.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from dy2st.tensor import Tensor

_DECREASE, _FLATTENING = 1e-4, 0.9  # the book's c1 and c2
_MOST_TRIALS = 26


class Point(NamedTuple):
    step: float
    loss: float
    slope: float


def strong_wolfe(
    evaluate: Callable[[float], tuple[Point, Tensor]],
    start: Point,
    grad: Tensor,
    step: float,
    resolution: float,
) -> tuple[Point, Tensor, int]:
    """The best point found, its gradient, and the number of trials.

    `step` is tried first. Steps less than `resolution` apart count as one.
    """
    # `low` is the lowest point with enough decrease. Once bracketed, the goal lies towards `high`.
    low = high = start
    bracketed, crowded, trials = False, False, 0
    searching = start.slope < 0
    while searching:
        point, its_grad = evaluate(step)
        trials += 1
        decreased = point.loss <= start.loss + _DECREASE * step * start.slope
        if not (decreased and point.loss < low.loss and math.isfinite(point.slope)):
            high, bracketed = point, True
        else:
            searching = abs(point.slope) > -_FLATTENING * start.slope
            if point.slope * (high.step - low.step if bracketed else 1.0) >= 0:
                high, bracketed = low, True
            elif not bracketed:
                high = low
            low, grad = point, its_grad
        if bracketed:
            step, crowded = _between(low, high, crowded)
            searching = searching and abs(high.step - low.step) > resolution
        else:
            step = _lowest(high, low, step + 0.01 * (step - high.step), 10 * step)
        searching = searching and trials < _MOST_TRIALS
    return low, grad, trials


def _between(a: Point, b: Point, crowded: bool) -> tuple[float, bool]:
    """The next step, and whether it crowds an end. Two in a row may not, or the search stalls."""
    least, most = min(a.step, b.step), max(a.step, b.step)
    step, margin = _lowest(a, b, least, most), 0.1 * (most - least)
    clear = min(max(step, least + margin), most - margin)
    if crowded or not least < step < most:
        return clear, False
    return step, step != clear


def _lowest(a: Point, b: Point, least: float, most: float) -> float:
    """Where, within bounds, the cubic through two points has its minimum; or else the middle."""
    step, width = math.nan, b.step - a.step
    if width != 0:
        bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width
        square = bend * bend - a.slope * b.slope
        if square >= 0:
            root = math.sqrt(square) if width > 0 else -math.sqrt(square)
            if (divisor := b.slope - a.slope + 2 * root) != 0:
                step = b.step - width * (b.slope + root - bend) / divisor
    return (least + most) / 2 if math.isnan(step) else min(max(step, least), most)
