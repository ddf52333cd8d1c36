"""Lowers run-time lists to calls of lists.h. A list is the address of its top cell, or null."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from dy2st_core.codegen.loops.nests import Buffer, Home
from dy2st_core.codegen.loops.steps import Callback, ListStep, SetSizes
from dy2st_core.codegen.lower.nodes import Node, Scope, store, view
from dy2st_core.codegen.lower.tensors import guard
from dy2st_core.ir import SIZE, ListType, Op, Primitive, TensorType, Type
from dy2st_core.ir.dtypes import INT64, has_c_type, is_bfloat16, kind_of
from dy2st_core.ir.extents import Atom
from dy2st_core.ops import lists
from dy2st_core.ops.effects import Failure
from dy2st_core.ops.elementwise import add, bitwise_and, less_equal, less_than, subtract, where
from dy2st_core.ops.extents import require

_WRONG_SHAPE = Failure(
    ValueError, "an element of a run-time list does not have the shape that is needed here"
)


def element_buffer(type: Type, home: Home = Home.ARENA) -> Buffer:
    """A buffer for a tensor, or for a native list."""
    if isinstance(type, ListType):
        return Buffer(INT64, 1, home)
    return Buffer(type.dtype, math.prod(type.shape), home)  # type: ignore[arg-type]


def empty_list(scope: Scope, type: Type) -> Node:
    return Node(type, scope, Buffer(INT64, 1, Home.CONSTANT, data=np.zeros((), INT64)))


def has_rule(op: Op) -> bool:
    if op.primitive is lists.list_add:
        return has_c_type(op.outputs[0].dtype)
    return op.primitive in RULES


def lower_list_op(
    scope: Scope, op: Op, inputs: Sequence[Node], fresh: frozenset[Atom]
) -> Sequence[Node]:
    """The shapes that a list holds decide the `fresh` symbols of the op's result."""
    return RULES[op.primitive](_ListOp(scope, op, fresh), *inputs)


def _nesting(type: Type) -> int:
    return 1 + _nesting(type.element) if isinstance(type, ListType) else 0


def _form(type: Type) -> TensorType:
    """How an element lies in a list. One that is a list itself is a word."""
    return SIZE if isinstance(type, ListType) else type


class _ListOp:
    def __init__(self, scope: Scope, op: Op, fresh: frozenset[Atom]) -> None:
        self.scope, self.op, self.fresh = scope, op, fresh

    def _step(
        self,
        action: str,
        result: Buffer | None,
        operands: Sequence[Node | int],
        form: TensorType | None = None,
        failures: Sequence[Callback] = (),
        defines: frozenset[Atom] = frozenset(),
    ) -> None:
        given = [x if isinstance(x, int) else store(x) for x in operands]
        reads, results = {x for x in given if isinstance(x, Buffer)}, [result] if result else []
        arguments = [*results, *given]
        step = ListStep(reads, {*results}, action, arguments, form, defines, failures, self.op)
        self.scope.steps.append(step)
        if defines:
            self.scope.steps.append(SetSizes(set(), set(), dict.fromkeys(defines)))

    def _make(
        self,
        action: str,
        operands: Sequence[Node | int],
        form: TensorType | None = None,
        failures: Sequence[Callback] = (),
    ) -> list[Node]:
        """The op's first result."""
        type = self.op.outputs[0].type
        self._step(action, result := element_buffer(type), operands, form, failures)
        return [Node(type, self.scope, result)]

    def _refusal(self) -> list[Callback]:
        attrs = {"sizes": (1, 0), "equal": True, "shown": (), "error": _WRONG_SHAPE}
        return [Callback(set(), set(), Op(require, (), (), attrs, (), self.op.location), (), ())]

    def _element(self, items: Node, depth: Node) -> list[Node]:
        """The one at `depth` below the top, in place; or zeros, if there is none."""
        type = self.op.outputs[-1].type
        element, form = element_buffer(type, Home.ELEMENT), _form(type)
        failures = self._refusal() if form.shape else []
        self._step("element", element, [items, depth], form, failures, self.fresh)
        return [Node(type, self.scope, element)]

    def new(self) -> Sequence[Node]:
        return [empty_list(self.scope, self.op.outputs[0].type)]

    def push(self, items: Node, x: Node) -> Sequence[Node]:
        return self._make("push", [items, x], _form(x.type))

    def pop(self, items: Node, *like: Node) -> Sequence[Node]:
        top = self._element(items, self.scope.literal(0, INT64))
        return self._make("pop", [items]) + top

    def length(self, items: Node) -> Sequence[Node]:
        self._step("length", result := Buffer(INT64, 1), [items])
        return [Node(SIZE, self.scope, result)]

    def get(self, items: Node, index: Node) -> Sequence[Node]:
        scope, [length] = self.scope, self.length(items)
        zero, last = scope.literal(0, INT64), scope.literal(-1, INT64)
        top = scope.apply(add, length, last)
        counted_from = scope.apply(where, scope.apply(less_than, index, zero), last, top)
        depth = scope.apply(subtract, counted_from, index)
        inside = [scope.apply(less_equal, zero, depth), scope.apply(less_equal, depth, top)]
        guard(scope, self.op, scope.apply(bitwise_and, *inside), items, index)
        return self._element(items, depth)

    def get_like(self, items: Node, depth: Node, like: Node) -> Sequence[Node]:
        return self._element(items, depth)

    def full(self, length: Node, x: Node) -> Sequence[Node]:
        return self._make("full", [length, x], _form(x.type))

    def single(self, x: Node, depth: Node) -> Sequence[Node]:
        return self._make("single", [x, depth], _form(x.type))

    def add(self, first: Node, second: Node) -> Sequence[Node]:
        dtype = first.type.dtype
        form = TensorType(dtype, (0,) * len(first.shape))  # The items have the sizes.
        kind = {"b": 0, "f": 2 + is_bfloat16(dtype), "c": 4}.get(kind_of(dtype), 1)  # as dy_kind
        operands: list[Node | int] = [first, second, _nesting(first.type) - 1, kind]
        return self._make("add", operands, form, self._refusal())

    def erase(self, items: Node, depth: Node) -> Sequence[Node]:
        return self._make("erase", [items, depth])

    def drop(self, items: Node) -> Sequence[Node]:
        return self._make("drop", [items])

    @property
    def _along(self) -> list[int]:
        return [self.op.attrs["axis"], int(self.op.attrs["stack"])]

    def join(self, *operands: Node) -> Sequence[Node]:
        items, like, form = operands[0], operands[-1], _form(self.op.outputs[0].type)
        # NumPy says what is wrong with a list of the user's.
        own = [Callback(set(), set(), self.op, [view(items)], ())] if len(operands) == 1 else []
        self._step("measure", None, [like, *self._along], form, own + self._refusal(), self.fresh)
        return self._make("join", [items, like, *self._along], form, self._refusal())

    def split(self, joined: Node, like: Node) -> Sequence[Node]:
        return self._make(
            "split", [joined, like, *self._along], _form(joined.type), self._refusal()
        )


RULES: dict[Primitive, Callable[..., Sequence[Node]]] = {
    lists.list_new: _ListOp.new,
    lists.list_push: _ListOp.push,
    lists.list_pop: _ListOp.pop,
    lists.list_pop_like: _ListOp.pop,
    lists.list_len: _ListOp.length,
    lists.list_get: _ListOp.get,
    lists.list_get_like: _ListOp.get_like,
    lists.list_full: _ListOp.full,
    lists.list_single: _ListOp.single,
    lists.list_add: _ListOp.add,
    lists.list_erase: _ListOp.erase,
    lists.list_drop: _ListOp.drop,
    lists.list_join: _ListOp.join,
    lists.list_join_like: _ListOp.join,
    lists.list_split_like: _ListOp.split,
}
