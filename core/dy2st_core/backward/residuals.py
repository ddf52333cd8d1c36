"""Staging a grad block, which reads values of a forward block that has already been closed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dy2st_core.ir import (
    Block,
    Builder,
    ListType,
    Op,
    Primitive,
    Value,
    Variable,
    context,
    grad_mode,
)
from dy2st_core.ir.dtypes import BOOL
from dy2st_core.ir.types import count_elements
from dy2st_core.ops.elementwise import add, multiply
from dy2st_core.ops.markers import detach
from dy2st_core.ops.shapes import Size, constant, full, iota, iota_of, size_of, sizes_of


class GradBuilder(Builder):
    """`fetch(variable)` gives what stands here for a variable of the forward block.

    If that is a block of an `op`, and only the shape of a variable is needed, an *outline* is
    fetched instead: a tensor with the same open dims, and no elements.
    """

    def __init__(
        self, forward: Block, fetch: Callable[[Variable], Value], op: Op | None = None
    ) -> None:
        super().__init__(outer := context.builder)
        self.visible.add(forward)
        self.forward, self._fetch = forward, fetch
        # If `forward` is a twin: its variables, by those of the blocks that it repeats.
        self._twins: dict[Variable, Variable] = self.memo.get(forward, {})
        self.visible.update(variable.block for variable in self._twins)
        self.fetched: dict[Variable, Variable] = {}
        # For the blocks of ops around here: what those params are that no trip changes.
        self._operands: dict[Block | None, dict[Variable, Variable]] = {}
        # Under a recorded gradient, a repeated op would get another history than it had.
        is_plain_loop = op is not None and op.is_loop and not context.grad_enabled
        self._steady = _steady_values(op) if op is not None and is_plain_loop else set()
        if op is not None:
            self._operands.update(outer._operands if isinstance(outer, GradBuilder) else {})
            passed = zip(forward.params[op.carried :], op.invariants, strict=True)
            self._operands[forward] = dict(passed)

    def capture(self, variable: Variable) -> Variable:
        if variable in self._twins:
            return self.lift(self._twins[variable])
        if variable.block is not self.forward:
            return super().capture(variable)
        op = variable.producer
        with grad_mode(variable.requires_grad and context.grad_enabled):
            if op is not None and op.primitive is iota and self._operands and _is_range(variable):
                with self:
                    return self.lift(iota_of(sizes_of(variable), op.attrs["axis"]))
            if op is not None and (variable in self._steady or _is_cheaper_to_repeat(op)):
                return self.emit(op.primitive, op.inputs, op.attrs)[0]
        self.fetched[variable] = self.lift(self._fetch(variable))
        return self.fetched[variable]

    def emit(
        self,
        primitive: Primitive,
        operands: Sequence[Value],
        attrs: dict[str, Any],
        blocks: Sequence[Block] = (),
    ) -> Sequence[Variable]:
        operands = [
            self._shaped_like(x) if index in primitive.shape_only else x
            for index, x in enumerate(operands)
        ]
        return super().emit(primitive, operands, attrs, blocks)

    def _shaped_like(self, x: Value) -> Value:
        """Zeros for a forward value that would otherwise be saved whole."""
        if not isinstance(x, Variable) or isinstance(x.type, ListType) or x.layout is not None:
            return x
        source = x
        while source in self._operands.get(source.block, ()):
            source = self._operands[source.block][source]
        if source.block not in self._operands or source in self.fetched or source.type != x.type:
            return x
        sizes: list[Size] = []
        for size in x.shape:
            if size is None:
                axis = 1 + x.shape[: len(sizes)].count(None)
                sizes += super().emit(size_of, [self._outline(source)], {"axis": axis})
            else:
                sizes.append(size)
        with self:
            return full(sizes, 0, x.dtype)

    def _outline(self, x: Variable) -> Value:
        """In a list its type says which dims never change, as a saved number could not."""
        if (key := (size_of, x)) not in self.memo:
            builder = Builder(block=x.block)
            builder.location = self.location
            with builder:
                open_sizes = [size for size in sizes_of(x) if isinstance(size, Value)]
                self.memo[key] = full([0, *open_sizes], False, BOOL)
        return self.memo[key]  # type: ignore[no-any-return]


def _steady_values(loop: Op) -> set[Variable]:
    """What no trip changes, such as a weight's slice or cast, which need not be saved in each."""
    [body] = loop.blocks
    steady = set(body.params[loop.carried :])
    for op in body.ops:
        is_light = op.primitive.is_view or op.primitive.c or op.primitive is constant
        if is_light and not op.hooks and steady.issuperset(op.inputs):
            steady.update(v for v in op.outputs if v.type.is_static and v.sink is None)
    return steady


def _is_cheaper_to_repeat(op: Op) -> bool:
    """Whether to run `op` again rather than keep its result. A slice would keep its whole base."""
    primitive, result = op.primitive, op.outputs[0]
    if primitive is not iota and _is_range(result):
        return True
    # A detached value that requires a gradient is a new leaf, not a view of an old value.
    if result.sink is not None or not result.type.is_static:
        return False
    if primitive.is_view:
        return count_elements(op.inputs[0].shape) <= count_elements(result.shape)
    return primitive in (constant, detach)


def _is_range(x: Variable) -> bool:
    """Whether it holds the positions of a slice whose length only the run knows."""
    op = x.producer
    if op is None or x.type.is_static or x.layout is not None:
        return False
    if op.primitive in (add, multiply):
        return not op.inputs[1].shape and _is_range(op.inputs[0])
    return op.primitive is iota


def add_output(op: Op, like: Variable) -> Variable:
    """Give an op with blocks one more output, which its blocks must be made to supply."""
    output = Variable(like.type, like.layout)
    output.block, output.producer, output.index = op.outputs[0].block, op, len(op.outputs)
    if like.requires_grad:
        output.requires_grad, output.op = True, op
    op.outputs = [*op.outputs, output]
    return output
