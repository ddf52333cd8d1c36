"""Gathers and scatters. Ours clamp their indices, where ONNX's wrap around or fail."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from dy2st.onnx import _tensors as t
from dy2st.onnx._graph import Graph, Wire
from dy2st.onnx._rules import rule
from dy2st_core.ir.dtypes import BOOL, INT32, is_float
from dy2st_core.ops.elementwise import add, multiply, subtract
from dy2st_core.ops.indexing import check_index
from dy2st_core.ops.search import argsort, nonzero
from dy2st_core.ops.shapes import iota


@rule("check_index")
def _check_index(g: Graph, index: Wire, size: Wire, wrap: bool) -> Wire:
    if wrap and not (index.data is not None and np.all(index.data >= 0)):
        index = t.where(index < 0, index + size, index).shaped(index.shape)
    is_bad = (index < 0) | (index >= size)
    holds = ~(t.any_of(is_bad) if index.ndim else is_bad)
    return index + g.require(holds, "IndexError: an index is out of range")


def _is_checked(x: Wire, index: Wire, axis: int) -> bool:
    check = index.made_by(check_index)
    if check is None:
        return False
    size, checked = t.size(x, axis), check.operands[1]
    return size.name == checked.name if isinstance(size, Wire) else bool(checked.data == size)


def _clamped(x: Wire, index: Wire, axis: int) -> Wire:
    size = t.size(x, axis)
    if _is_checked(x, index, axis):
        return index
    if index.data is not None and isinstance(size, int):
        return x.graph.constant(np.clip(index.data, 0, size - 1))
    return x.graph.op("Clip", index, 0, size - 1).shaped(index.shape)


def _lists_positions(index: Wire, depth: int = 3) -> bool:
    """Whether it is a slice, an order or a mask's positions, and so is empty if its axis is."""
    if index.origin is None or not depth:
        return False
    primitive, operands, _ = index.origin
    if primitive in (add, subtract, multiply):
        return any(_lists_positions(operand, depth - 1) for operand in operands)
    return primitive in (iota, argsort, nonzero)


def _unless_empty(
    x: Wire, index: Wire, axis: int, usual: Callable[[], Wire], otherwise: Callable[[], Wire]
) -> Wire:
    """An axis with no element has no position to clamp to."""
    size = t.size(x, axis)
    if isinstance(size, int):
        return usual() if size else otherwise()
    if index.made_by(check_index) or _lists_positions(index):
        return usual()
    return x.graph.choose(size > 0, usual, otherwise)


def _along_axis(x: Wire, index: Wire, axis: int, batch: int) -> Wire:
    """An index for each selected element, with the index's own axes as one."""
    sizes, own = t.sizes(x), t.sizes(index)
    count, after = t.product(own[batch:]), x.ndim - axis - 1
    lined_up = t.reshaped(index, [*own[:batch], *[1] * (axis - batch), count, *[1] * after])
    return t.expanded(lined_up, [*sizes[:axis], count, *sizes[axis + 1 :]])


@rule("gather")
def _gather(g: Graph, x: Wire, index: Wire, axis: int, batch: int) -> Wire:
    sizes = t.sizes(x)
    shape = [*sizes[:axis], *t.sizes(index)[batch:], *sizes[axis + 1 :]]

    def usual() -> Wire:
        positions = _clamped(x, index, axis)
        if not batch:
            return g.op("Gather", x, positions, axis=axis)
        each = _along_axis(x, positions, axis, batch)
        return t.reshaped(g.op("GatherElements", x, each, axis=axis), shape)

    return _unless_empty(x, index, axis, usual, lambda: t.full(g, shape, 0, x.dtype))


@rule("scatter", as_stored=True)
def _scatter(
    g: Graph, x: Wire, index: Wire, updates: Wire, axis: int, batch: int, mode: str
) -> Wire:
    """Not by ScatterND, whose threads race in ONNX Runtime where an index repeats."""

    def usual() -> Wire:
        each = _along_axis(x, _clamped(x, index, axis), axis, batch)
        values = g.op("Reshape", updates, g.op("Shape", each), allowzero=1)
        if mode == "set":
            return g.op("ScatterElements", x, each, values, axis=axis)
        table, values = t.widened(x), t.widened(values)
        result = g.op("ScatterElements", table, each, values, axis=axis, reduction=mode)
        if mode in ("max", "min") and is_float(x.dtype):
            old, new = (t.is_nan(part).astype(INT32) for part in (table, values))
            nans = g.op("ScatterElements", old, each, new, axis=axis, reduction="max")
            result = t.where(nans.astype(BOOL), math.nan, result)
        return result.astype(x.dtype)

    return _unless_empty(x, index, axis, usual, lambda: x)
