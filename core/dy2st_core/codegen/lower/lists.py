"""Lowers run-time lists to cons cells. A list is then the address of its top cell, or null."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from dy2st_core.codegen.loops.nests import Buffer, Home
from dy2st_core.codegen.loops.steps import ListStep
from dy2st_core.codegen.lower.nodes import Node, Scope, store
from dy2st_core.codegen.lower.tensors import guard
from dy2st_core.ir import SIZE, ListType, Op, Primitive, Type
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ops.elementwise import add, bitwise_and, less_equal, less_than, subtract, where
from dy2st_core.ops.lists import (
    list_get,
    list_get_like,
    list_len,
    list_new,
    list_pop,
    list_pop_like,
    list_push,
)


def element_buffer(type: Type, home: Home = Home.ARENA) -> Buffer:
    """A buffer for a tensor, or for a native list."""
    if isinstance(type, ListType):
        return Buffer(INT64, 1, home)
    return Buffer(type.dtype, math.prod(type.shape), home)  # type: ignore[arg-type]


def empty_list(scope: Scope, type: Type) -> Node:
    return Node(type, scope, Buffer(INT64, 1, Home.CONSTANT, data=np.zeros((), INT64)))


def is_uniform(op: Op) -> bool:
    """Whether the element that `op` gives, if any, has the type of the list's own."""
    gives_element = op.primitive in (list_pop, list_pop_like, list_get, list_get_like)
    return not gives_element or op.inputs[0].type == ListType(op.outputs[-1].type)


def _step(scope: Scope, action: str, result: Buffer, *operands: Buffer) -> Buffer:
    scope.steps.append(ListStep(set(operands), {result}, action, (result, *operands)))
    return result


def _element(scope: Scope, type: Type, items: Node, depth: Node) -> Node:
    """The element at `depth` below the top, in place; or zeros, if the list is too short."""
    element = element_buffer(type, Home.ELEMENT)
    zeros = Buffer(element.dtype, element.size, Home.CONSTANT)
    return Node(type, scope, _step(scope, "element", element, store(items), store(depth), zeros))


def _new(scope: Scope, op: Op) -> Sequence[Node]:
    return [empty_list(scope, op.outputs[0].type)]


def _push(scope: Scope, op: Op, items: Node, x: Node) -> Sequence[Node]:
    pushed = _step(scope, "push", Buffer(INT64, 1), store(items), store(x))
    return [Node(op.outputs[0].type, scope, pushed)]


def _pop(scope: Scope, op: Op, items: Node, *like: Node) -> Sequence[Node]:
    top = _element(scope, op.outputs[1].type, items, scope.literal(0, INT64))
    rest = _step(scope, "pop", Buffer(INT64, 1), store(items))
    return [Node(op.outputs[0].type, scope, rest), top]


def _length(scope: Scope, op: Op, items: Node) -> Sequence[Node]:
    return [Node(SIZE, scope, _step(scope, "length", Buffer(INT64, 1), store(items)))]


def _get(scope: Scope, op: Op, items: Node, index: Node) -> Sequence[Node]:
    [length] = _length(scope, op, items)
    zero, last = scope.literal(0, INT64), scope.literal(-1, INT64)
    top = scope.apply(add, length, last)
    counted_from = scope.apply(where, scope.apply(less_than, index, zero), last, top)
    depth = scope.apply(subtract, counted_from, index)
    inside = [scope.apply(less_equal, zero, depth), scope.apply(less_equal, depth, top)]
    guard(scope, op, scope.apply(bitwise_and, *inside), items, index)
    return [_element(scope, op.outputs[0].type, items, depth)]


def _get_like(scope: Scope, op: Op, items: Node, depth: Node, like: Node) -> Sequence[Node]:
    return [_element(scope, op.outputs[0].type, items, depth)]


RULES: dict[Primitive, Callable[..., Sequence[Node]]] = {
    list_new: _new,
    list_push: _push,
    list_pop: _pop,
    list_pop_like: _pop,
    list_len: _length,
    list_get: _get,
    list_get_like: _get_like,
}
