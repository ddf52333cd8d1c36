"""Ops that make values or move elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2st.onnx import _tensors as t
from dy2st.onnx._graph import Graph, Size, Wire
from dy2st.onnx._lists import empty
from dy2st.onnx._rules import rule
from dy2st_core.ir import ListType, Shape, Type
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ops.shapes import Bounds

rule("constant")(lambda g, value: g.constant(value))
rule("barrier")(lambda g, x: x)
rule("size_of")(lambda g, x, axis: g.scalar(t.size(x, axis)))
rule("transpose")(lambda g, x, perm: t.transposed(x, perm))
rule("flip")(lambda g, x, axes: t.flipped(x, *axes))
rule("reshape")(lambda g, x, *sizes, shape: t.reshaped(x, _filled(shape, sizes)))
rule("expand")(lambda g, x, *sizes, shape: t.expanded(x, _filled(shape, sizes)))
rule("concat")(lambda g, *parts, axis: t.joined(axis, *parts))


def _filled(shape: Shape, sizes: Sequence[Wire]) -> list[Size]:
    remaining = iter(sizes)
    return [next(remaining) if size is None else size for size in shape]


@rule("undefined")
def _undefined(g: Graph, type: Type) -> Wire:
    if isinstance(type, ListType):
        return empty(g, type.dtype)
    return t.full(g, [n if isinstance(n, int) else 0 for n in type.shape], 0, type.dtype)


@rule("iota")
def _iota(g: Graph, *sizes: Wire, shape: Shape, axis: int | None) -> Wire:
    whole = _filled(shape, sizes)
    if len(whole) == 1:
        return t.arange(g, whole[0])
    if axis is None:
        return t.reshaped(t.arange(g, t.product(whole)), whole)
    return t.expanded(t.arange(g, whole[axis], axis, len(whole)), whole)


@rule("sum_like")
def _sum_like(g: Graph, x: Wire, like: Wire) -> Wire:
    added = x.ndim - like.ndim
    wanted = g.vector([*[1] * added, *t.sizes(like)])
    axes = t.reshaped(g.op("NonZero", wanted.equals(1)), [-1])
    return t.reshaped(g.op("ReduceSum", x, axes, noop_with_empty_axes=1), t.sizes(like))


@rule("slice")
def _slice(g: Graph, x: Wire, bounds: Bounds) -> Wire:
    cuts = [(bound[0], bound[1], axis, bound[2]) for axis, bound in enumerate(bounds) if bound]
    return g.op("Slice", x, *zip(*cuts, strict=True)) if cuts else x


@rule("update_slice")
def _update_slice(g: Graph, x: Wire, update: Wire, bounds: Bounds) -> Wire:
    """One axis at a time. Pad would not do for zeros: ONNX Runtime merges it into a MaxPool."""
    axis = next((axis for axis, bound in enumerate(bounds) if bound), None)
    if axis is None:
        return update
    bound: Any = bounds[axis]
    start, stop, step = bound
    band = g.op("Slice", x, [start], [stop], [axis], [step])
    band = _update_slice(g, band.shaped(x.shape), update, (None,) * (axis + 1) + bounds[axis + 1 :])
    length: Any = x.shape[axis]
    if step == 1:
        before = [t.sliced(x, axis, 0, start)] if start else []
        after = [t.sliced(x, axis, stop)] if stop < length else []
        return t.joined(axis, *before, band, *after)
    order = np.arange(length)
    order[start:stop:step] = length + np.arange(len(range(start, stop, step)))
    return g.op("Gather", t.joined(axis, x, band), g.constant(order, INT64), axis=axis)


@rule("windows")
def _windows(g: Graph, x: Wire, **sweep: tuple[int, ...]) -> Wire:
    axes, result = x.ndim - 2, x
    for axis in reversed(range(axes)):
        taps, step, gap = (sweep[name][axis] for name in ("kernel", "strides", "dilations"))
        starts = g.op("Range", 0, t.size(x, 1 + axis) - (taps - 1) * gap, step)
        table = t.unsqueezed(starts, [1]) + list(range(0, taps * gap, gap))
        result = g.op("Gather", result, table, axis=1 + axis)
    last = 2 * axes + 1
    return t.transposed(result, [0, *range(1, last, 2), *range(2, last, 2), last])
