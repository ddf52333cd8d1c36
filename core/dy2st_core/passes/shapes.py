"""Specialises a Program that was staged with run-time dimensions for the shapes of one call.

Before:  x: float32[?, 4];  reshape(x, size_of(x, 0) * 4, shape=[?])
After:   x: float32[3, 4];  reshape(x, shape=[12])
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2st_core.ir import Primitive, Program, Type, Variable, fits
from dy2st_core.ops.shapes import constant
from dy2st_core.passes.dce import remove_dead_code
from dy2st_core.passes.folding import fold
from dy2st_core.passes.rewrite import Rewriter


def specialize(program: Program, param_types: Sequence[Type]) -> Program:
    """The Program for params of narrower types, with every size that follows from them.

    Variables keep their layouts. If the new shapes disagree at some op, running it is a ValueError.
    """
    for type, param in zip(param_types, program.block.params, strict=True):
        if not fits(type, param.type):
            raise ValueError(f"{type} does not fit {param}")
    return remove_dead_code(_Specializer().program(program, param_types))


class _Specializer(Rewriter):
    def emit(
        self,
        primitive: Primitive,
        inputs: Sequence[Variable],
        attrs: dict[str, Any],
        types: Sequence[Type],
    ) -> Sequence[Variable]:
        folded = fold(self, primitive, inputs, attrs, types, most=1)
        return super().emit(primitive, inputs, attrs, types) if folded is None else folded

    def annotate(self, new: Sequence[Variable], old: Sequence[Variable]) -> None:
        latest = self.scope.block.ops[-1] if self.scope.block.ops else None
        for variable, original in zip(new, old, strict=True):
            if (
                latest is not None
                and variable.producer is latest
                and latest.primitive is not constant
            ):
                variable.layout = variable.layout or original.layout
