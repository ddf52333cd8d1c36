"""Staging a grad block, which reads values of a forward block that has already been closed."""

from __future__ import annotations

from collections.abc import Callable

from dy2st_core.ir import Block, Builder, Op, Value, Variable, context, grad_mode
from dy2st_core.ir.types import count_elements
from dy2st_core.ops.markers import detach
from dy2st_core.ops.shapes import constant


class GradBuilder(Builder):
    """`fetch(variable)` gives what stands here for a variable of the forward block."""

    def __init__(self, forward: Block, fetch: Callable[[Variable], Value]) -> None:
        super().__init__(context.builder)
        self.visible.add(forward)
        self.forward, self._fetch = forward, fetch
        self.fetched: dict[Variable, Variable] = {}

    def capture(self, variable: Variable) -> Variable:
        if variable.block is not self.forward:
            return super().capture(variable)
        op = variable.producer
        with grad_mode(variable.requires_grad and context.grad_enabled):
            if op is not None and _is_cheaper_to_repeat(op):
                return self.emit(op.primitive, op.inputs, op.attrs)[0]
        self.fetched[variable] = self.lift(self._fetch(variable))
        return self.fetched[variable]


def _is_cheaper_to_repeat(op: Op) -> bool:
    """Whether to run `op` again rather than keep its result. A slice would keep its whole base."""
    primitive, result = op.primitive, op.outputs[0]
    # A detached value that requires a gradient is a new leaf, not a view of an old value.
    if result.sink is not None or not result.type.is_static:
        return False
    if primitive.is_view:
        return count_elements(op.inputs[0].shape) <= count_elements(result.shape)
    return primitive in (constant, detach)


def add_output(op: Op, like: Variable) -> Variable:
    """Give an op with blocks one more output, which its blocks must be made to supply."""
    output = Variable(like.type, like.layout)
    output.block, output.producer, output.index = op.outputs[0].block, op, len(op.outputs)
    if like.requires_grad:
        output.requires_grad, output.op = True, op
    op.outputs = [*op.outputs, output]
    return output
