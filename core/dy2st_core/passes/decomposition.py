"""Spells out the ops that only the CPU has routines for.

Before:  out, peak, inverse = attention(q, k, v, scale)
After:   scores = matmul(q * scale, k);  peak = reduce_max(scores);  ...
"""

from __future__ import annotations

from collections.abc import Sequence

from dy2st_core.ir import Body, Builder, Op, Program, Variable, grad_mode
from dy2st_core.ir.program import every_op
from dy2st_core.passes.rewrite import Rewriter


def decompose(program: Program) -> Program:
    if not any(op.primitive.composed for op in every_op(program)):
        return program
    return _Decomposer().program(program, [param.type for param in program.block.params])


class _Decomposer(Rewriter):
    def call(self, op: Op, body: Body, inputs: Sequence[Variable]) -> Sequence[Variable]:
        if any(inner.primitive.composed for inner in body.block.ops):
            return self.block(body.block, inputs)
        return super().call(op, body, inputs)

    def plain(self, op: Op, inputs: Sequence[Variable]) -> Sequence[Variable]:
        if op.primitive.composed is None:
            return super().plain(op, inputs)
        with Builder() as builder, grad_mode(False):
            builder.location = op.location
            params = [builder.param(x.type) for x in inputs]
            block = builder.close(op.primitive.composed(*params, **op.attrs))
        return self.block(block, inputs)
