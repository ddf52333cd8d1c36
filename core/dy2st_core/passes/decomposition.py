"""Spells out the ops that a target has no routines for.

Before:  y = conv3x3(x, filters)
After:   columns = reshape(windows(padded x));  y = matmul(columns, reshape(filters))
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from dy2st_core.ir import Body, Builder, Op, Primitive, Program, Variable, grad_mode
from dy2st_core.ir.program import every_op
from dy2st_core.passes.rewrite import Rewriter


def decompose(program: Program, kept: Container[Primitive] = ()) -> Program:
    decomposer = _Decomposer(kept)
    if not any(map(decomposer.spells_out, every_op(program))):
        return program
    return decomposer.program(program, [param.type for param in program.block.params])


class _Decomposer(Rewriter):
    def __init__(self, kept: Container[Primitive]) -> None:
        super().__init__()
        self._kept = kept

    def spells_out(self, op: Op) -> bool:
        return op.primitive.composed is not None and op.primitive not in self._kept

    def call(self, op: Op, body: Body, inputs: Sequence[Variable]) -> Sequence[Variable]:
        if any(map(self.spells_out, body.block.ops)):
            return self.block(body.block, inputs)
        return super().call(op, body, inputs)

    def plain(self, op: Op, inputs: Sequence[Variable]) -> Sequence[Variable]:
        if op.primitive.composed is None or op.primitive in self._kept:
            return super().plain(op, inputs)
        with Builder() as builder, grad_mode(False):
            builder.location = op.location
            params = [builder.param(x.type) for x in inputs]
            block = builder.close(op.primitive.composed(*params, **op.attrs))
        return self.block(block, inputs)
