"""Sorting and searching. TopK breaks ties as we do, but says nothing of NaN."""

from __future__ import annotations

import math

from dy2st.onnx import _tensors as t
from dy2st.onnx._graph import Graph, Size, Wire
from dy2st.onnx._rules import rule
from dy2st_core.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, is_float

_PAST_FLOAT32 = 1e300


def _top(keys: Wire, count: Size, axis: int, descending: bool) -> Wire:
    g = keys.graph
    attrs = {"axis": axis, "largest": int(descending)}
    return g.node("TopK", [keys.name, g.vector([count]).name], [keys.dtype, INT64], attrs)[1]


def _order(x: Wire, count: Size, axis: int, descending: bool) -> Wire:
    """The first `count` of the stable order, in which NaN is the largest."""
    g = x.graph
    if isinstance(count, int) and not count:  # which ONNX's checker refuses
        return t.sliced(x, axis, 0, 0).astype(INT64)
    if not is_float(x.dtype):
        return _top(x, count, axis, descending)
    nans = t.is_nan(x)
    if x.dtype == FLOAT32:
        keys = t.where(nans, math.inf, g.op("Min", x.astype(FLOAT64), _PAST_FLOAT32))
        return _top(keys, count, axis, descending)
    # No float is left for NaN, so a second sort parts it from infinity.
    order = _top(t.where(nans, math.inf, x), t.size(x, axis), axis, descending)
    in_order = g.op("GatherElements", t.widened(nans), order, axis=axis)
    return g.op("GatherElements", order, _top(in_order, count, axis, descending), axis=axis)


rule("argsort")(lambda g, x, axis, descending: _order(x, t.size(x, axis), axis, descending))


@rule("top_k")
def _top_k(g: Graph, x: Wire, like: Wire, axis: int, descending: bool) -> Wire:
    wanted, sizes = t.size(like, 0), t.sizes(x)
    count = t.smaller(g, wanted, sizes[axis])
    order = _order(x, count, axis, descending)
    sizes[axis] = missing = wanted - count
    if isinstance(missing, int) and not missing:
        return order
    return t.joined(axis, order, t.full(g, sizes, 0, INT64))


@rule("lexsort")
def _lexsort(g: Graph, rows: Wire) -> Wire:
    count, width = t.sizes(rows)

    def by_column(trip: Wire, order: Wire) -> list[Wire]:
        column = g.op("Gather", g.op("Gather", rows, -1 - trip, axis=1), order)
        return [
            g.op("Gather", order, _order(column.shaped(rows.shape[:1]), count, 0, descending=False))
        ]

    return g.repeat(width, [t.arange(g, count)], by_column)[0]


@rule("searchsorted")
def _searchsorted(g: Graph, rows: Wire, values: Wire, right: bool) -> Wire:
    axis, length = rows.ndim - 1, g.scalar(t.size(rows, rows.ndim - 1))
    sought = values if axis else t.reshaped(values, [t.product(t.sizes(values))])
    for other in range(axis):
        holds = g.scalar(t.size(rows, other)).equals(t.size(values, other))
        g.require(holds, "ValueError: the rows and the values to search for do not match")

    def precedes(a: Wire, b: Wire) -> Wire:
        return (a < b) | (t.is_nan(b) & ~t.is_nan(a)) if is_float(a.dtype) else a < b

    def halve(left: Wire, low: Wire, high: Wire) -> list[Wire]:
        middle = (low + high) / 2
        probe = g.op("GatherElements", rows, g.op("Min", middle, length - 1), axis=axis)
        is_after = (~precedes(sought, probe) if right else precedes(probe, sought)) & (low < high)
        bounds = t.where(is_after, middle + 1, low), t.where(is_after, high, middle)
        return [left > 1, left / 2, *bounds]

    zeros = t.full(g, t.sizes(sought), 0, INT64)
    found = g.loop(length > 0, [length, zeros, zeros + length], halve)[1]
    return t.reshaped(found, t.sizes(values))


@rule("nonzero")
def _nonzero(g: Graph, x: Wire) -> Wire:
    mask = x if x.dtype == BOOL else ~t.widened(x).equals(0)
    flat = mask if x.ndim == 1 else t.reshaped(mask, [t.product(t.sizes(x))])
    return g.op("Squeeze", g.op("NonZero", flat), [0])
