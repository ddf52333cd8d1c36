"""Hands a loop's running total to the branches and inner loops that add to only a part of it.

The gradient of `x[i]` is zeros but for one row, and `algebra` adds only that row to a total. It
cannot see such a term behind a conditional or a loop, which would cost all of `x` on each trip.

    Before:  while(...):  total = total + (if p: scatter(zeros, i, g) else: zeros)
    After:   while(...):  total = if p: total + scatter(zeros, i, g) else: total + -0.0
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from dy2st_core.ir import Block, Program, Variable, append_op, append_param, constant_of
from dy2st_core.ir.dtypes import is_differentiable
from dy2st_core.ops.elementwise import add, where
from dy2st_core.ops.indexing import scatter
from dy2st_core.ops.shapes import constant, expand, reshape, transpose, update_slice
from dy2st_core.passes.dce import remove_dead_code
from dy2st_core.passes.rewrite import made_by


def sink_totals(program: Program) -> Program:
    """It reads sums as backward wrote them, and leaves the rest of the work to `simplify`."""
    bodies = (op.blocks[0] for op in program.all_ops() if op.is_loop)
    if not any(op.blocks for body in bodies for op in body.ops):
        return program
    program = remove_dead_code(program)  # a copy to work on
    sums = _Sums(program)
    for body, index in [*sums.totals(program)]:
        body.results[1 + index] = sums.added(body, body.params[index], body.results[1 + index])
    return program


class _Sums:
    def __init__(self, program: Program) -> None:
        self._uses: Counter[Variable] = Counter()
        for block in program.blocks:
            self._uses.update([*block.results, *(v for op in block.ops for v in op.inputs)])

    def totals(self, program: Program) -> Iterator[tuple[Block, int]]:
        """The carried values that are worth handing on, those of outer loops first."""
        for op in (op for block in program.blocks for op in block.ops if op.is_loop):
            [body] = op.blocks
            for index, param in enumerate(body.params[: op.carried]):
                if is_differentiable(param.dtype) and param.layout is None:
                    terms = self._terms(body.results[1 + index])
                    if terms.count(param) == 1 and any(map(self._hides_part, terms)):
                        yield body, index

    def _terms(self, x: Variable) -> list[Variable]:
        terms, pending = [], [x]
        while pending:
            op = made_by(term := pending.pop(), add)
            if op and self._uses[term] <= 1 and all(v.type == x.type for v in op.inputs):
                pending += op.inputs[::-1]
            else:
                terms.append(term)
        return terms

    def _is_part(self, x: Variable) -> bool:
        """Whether it is zeros but for a part."""
        op = x.producer
        if op is not None and op.primitive in (reshape, transpose, where):
            return self._is_part(op.inputs[op.primitive is where])
        if op is not None and op.primitive in (scatter, update_slice):
            return is_zeros(op.inputs[0])
        return self._hides_part(x)

    def _hides_part(self, x: Variable) -> bool:
        """Whether control flow gives `x`, and could as well add its parts to a total."""
        op = x.producer
        if op is None or not op.blocks or self._uses[x] > 1 or x.layout is not None:
            return False
        results = [block.results[x.index + op.is_loop] for block in op.blocks]
        terms = [term for result in results for term in self._terms(result)]
        if op.is_loop and not (
            (own := op.blocks[0].params[x.index]) in terms and self._uses[own] == 1
        ):
            return False
        return all(result.type == x.type for result in results) and any(map(self._is_part, terms))

    def added(self, block: Block, total: Variable, x: Variable) -> Variable:
        """`total` plus the other terms of `x`, for which the ops that give them are changed."""
        terms = [term for term in self._terms(x) if term is not total]
        hiding = {term for term in terms if self._hides_part(term)}
        for term in [output for op in block.ops for output in op.outputs if output in hiding]:
            self._hand_to(block, total, term)
            total = term
        for term in terms:
            total = total if term in hiding else _plus(block, total, term)
        return total

    def _hand_to(self, block: Block, total: Variable, term: Variable) -> None:
        op = term.producer
        assert op is not None
        if op.is_loop:
            position = block.ops.index(op)
            block.ops, later = block.ops[:position], block.ops[position:]
            start = _plus(block, total, op.starts[term.index])
            op.inputs = [start if i == 1 + term.index else v for i, v in enumerate(op.inputs)]
            block.ops += later
            return
        op.inputs = [*op.inputs, total]
        for arm in op.blocks:
            param = append_param(arm, total.type)
            arm.results[term.index] = self.added(arm, param, arm.results[term.index])


def is_zeros(x: Variable) -> bool:
    op = made_by(x, expand)
    data = constant_of(op.inputs[0]) if op else None
    return data is not None and not data.any()


def _plus(block: Block, total: Variable, term: Variable) -> Variable:
    op = term.producer
    location = op.location if op else None
    if op and is_zeros(term):  # Adding -0.0 changes nothing, so it goes once the sizes are known.
        value = np.asarray(-np.zeros((), term.dtype))
        [nothing] = append_op(block, constant, (), {"value": value}).outputs
        [term] = append_op(block, expand, [nothing, *op.inputs[1:]], op.attrs, (), location).outputs
    return append_op(block, add, [total, term], {}, (), location).outputs[0]
