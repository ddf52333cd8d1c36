"""Run-time lists, as sequences.

A hole in the gradient of a list is a tensor with no elements; or zero, among scalars.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dy2st.onnx import _tensors as t
from dy2st.onnx._graph import Graph, Size, Wire
from dy2st.onnx._rules import Rule, rule
from dy2st_core.ir import Primitive
from dy2st_core.ir.dtypes import DType, real_of
from dy2st_core.ops.lists import list_new, list_pop, list_push
from dy2st_core.ops.markers import undefined


def empty(g: Graph, dtype: DType) -> Wire:
    items = g.wire(dtype, is_list=True)
    g.add("SequenceEmpty", [], [items], {"dtype": dtype})
    return items


def _length(items: Wire) -> Wire:
    return items.graph.op("SequenceLength", items)


def _at(items: Wire, index: Size) -> Wire:
    return items.graph.op("SequenceAt", items, items.graph.scalar(index))


def _built(g: Graph, length: Wire, dtype: DType, element: Callable[[Wire], Wire]) -> Wire:
    def push(index: Wire, items: Wire) -> list[Wire]:
        return [g.op("SequenceInsert", items, element(index))]

    return g.repeat(length, [empty(g, dtype)], push)[0]


rule("list_new")(lambda g, element: empty(g, element.dtype))
rule("list_full")(lambda g, length, x: _built(g, length, x.dtype, lambda index: x))
rule("list_len")(lambda g, items: _length(items))
rule("list_push")(lambda g, items, x: g.op("SequenceInsert", items, x))
rule("list_pop")(lambda g, items: [g.op("SequenceErase", items), _at(items, -1)])
rule("list_drop")(lambda g, items: _without(items, 0))


def _without(items: Wire, index: int) -> Wire:
    g = items.graph
    return g.choose(
        _length(items) > 0, lambda: g.op("SequenceErase", items, g.scalar(index)), lambda: items
    )


@rule("list_get")
def _get(g: Graph, items: Wire, index: Wire) -> Wire:
    holds = (index >= -_length(items)) & (index < _length(items))
    return _at(items, index + g.require(holds, "IndexError: list index out of range"))


@rule("list_join")
def _join(g: Graph, items: Wire, axis: int, stack: bool) -> Wire:
    g.require(_length(items) > 0, "ValueError: cannot join an empty list of tensors")
    return g.op("ConcatFromSequence", items, axis=axis, new_axis=int(stack))


# ---- Lists that may be short and have holes, and are lined up from the top ----


def _hole(like: Wire) -> Wire:
    return t.full(like.graph, [0] * like.ndim, 0, like.dtype)


def _is_hole(x: Wire) -> Wire:
    return x.graph.op("Size", x).equals(0)


def _has(items: Wire, depth: Wire) -> Wire:
    return (depth >= 0) & (depth < _length(items))


def _at_depth(items: Wire, depth: Wire) -> Wire:
    return items.graph.choose(
        _has(items, depth), lambda: _at(items, -1 - depth), lambda: _hole(items)
    )


@rule("list_get_like")
def _get_like(g: Graph, items: Wire, depth: Wire, like: Wire) -> Wire:
    x = _at_depth(items, g.op("Max", depth, 0))
    return g.choose(_is_hole(x), lambda: t.full(g, t.sizes(like), 0, x.dtype), lambda: x)


@rule("list_pop_like")
def _pop_like(g: Graph, items: Wire, like: Wire) -> list[Wire]:
    return [_without(items, -1), _get_like(g, items, g.scalar(0), like)]


@rule("list_single")
def _single(g: Graph, x: Wire, depth: Wire) -> Wire:
    return g.op("SequenceInsert", _built(g, depth, x.dtype, lambda _: _hole(x)), x, g.scalar(0))


@rule("list_erase")
def _erase(g: Graph, items: Wire, depth: Wire) -> Wire:
    def erased() -> Wire:
        index = _length(items) - 1 - depth
        return g.op("SequenceInsert", g.op("SequenceErase", items, index), _hole(items), index)

    return g.choose(_has(items, depth), erased, lambda: items)


@rule("list_add")
def _add(g: Graph, first: Wire, second: Wire) -> Wire:
    length = g.op("Max", _length(first), _length(second))

    def total(index: Wire) -> Wire:
        a, b = (_at_depth(items, length - 1 - index) for items in (first, second))

        def unless_hole() -> Wire:
            return g.choose(
                _is_hole(b), lambda: a, lambda: (t.widened(a) + t.widened(b)).astype(a.dtype)
            )

        # Of a hole and an element that really is empty, the element has a size that is not 0.
        is_less = g.op("ReduceSum", g.op("Shape", a), keepdims=0).equals(0) & _is_hole(a)
        return g.choose(is_less, lambda: b, unless_hole)

    return _built(g, length, first.dtype, total)


@rule("list_split_like")
def _split_like(g: Graph, whole: Wire, like: Wire, axis: int, stack: bool) -> Wire:
    if stack:
        return _built(g, _length(like), whole.dtype, lambda i: g.op("Gather", whole, i, axis=axis))

    def cut(index: Wire, items: Wire, start: Wire) -> list[Wire]:
        stop = start + t.size(_at(like, index), axis)
        return [g.op("SequenceInsert", items, t.sliced(whole, axis, start, stop)), stop]

    return g.repeat(_length(like), [empty(g, whole.dtype), g.scalar(0)], cut)[0]


@rule("list_join_like")
def _join_like(g: Graph, items: Wire, like: Wire, **how: Any) -> Wire:
    def filled(index: Wire) -> Wire:
        model = _at(like, index).shaped(like.shape)
        return _get_like(g, items, _length(like) - 1 - index, model)

    return _join(g, _built(g, _length(like), items.dtype, filled), **how)


# ---- Lists of lists, on which nested loops keep what their gradient needs ----
# ONNX has none. So each inner list is laid out in line, and followed by a tensor of the shape
# [its length, 0].


def _push_list(g: Graph, lists: Wire, items: Wire) -> list[Wire]:
    def push(index: Wire, longer: Wire) -> list[Wire]:
        return [g.op("SequenceInsert", longer, _at(items, index))]

    (longer,) = g.repeat(_length(items), [lists], push)
    return [g.op("SequenceInsert", longer, t.full(g, [_length(items), 0], 0, items.dtype))]


def _pop_list(g: Graph, lists: Wire) -> list[Wire]:
    length = g.scalar(t.size(_at(lists, -1), 0))
    (rest,) = g.repeat(length + 1, [lists], lambda _, longer: [g.op("SequenceErase", longer)])
    return [rest, _built(g, length, lists.dtype, lambda index: _at(lists, index - length - 1))]


ON_LISTS_OF_LISTS: dict[Primitive, Rule] = {
    list_new: lambda g, element: [empty(g, real_of(element.dtype))],
    undefined: lambda g, type: [empty(g, real_of(type.dtype))],
    list_push: _push_list,
    list_pop: _pop_list,
}
