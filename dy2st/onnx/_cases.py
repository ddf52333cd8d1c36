"""One graph for all the ranks that `squeeze` may give, each of which has its own Program.

Before:  check(n != 1); a        and        check(n == 1); b
After:   if n != 1: a  else: (check(n == 1); b)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from dy2st.onnx._graph import Graph, Wire
from dy2st.onnx._translating import failure_of, translate
from dy2st.tensor.functions.shapes import WRONG_RANK
from dy2st_core.ir import Block, Op, Variable
from dy2st_core.ops.effects import check


class Case(NamedTuple):
    block: Block
    operands: Sequence[Wire]
    outputs: Callable[[list[Wire]], list[Wire]]  # the model's, given the block's results


def first_that_applies(g: Graph, cases: Sequence[Case]) -> list[Wire]:
    """Each keeps its checks, so the run fails if none does."""
    case, *others = cases

    def run() -> list[Wire]:
        return case.outputs(translate(g, case.block, case.operands))

    applies = _applies(g, case) if others else None
    return (
        run() if applies is None else g.branch(applies, run, lambda: first_that_applies(g, others))
    )


def _applies(g: Graph, case: Case) -> Wire | None:
    """Whether its guesses outside branches and loops hold. Each relies on those before it."""
    guesses: dict[Variable, int] = {}
    for index, op in enumerate(case.block.ops):
        if op.primitive is check and WRONG_RANK in failure_of(op.attrs["error"]).message:
            guesses.setdefault(op.inputs[0], index)
    holds = None
    for guess, end in guesses.items():
        block = Block(case.block.params, _leading_to(guess, case.block.ops[:end]), [guess])

        def test(block: Block = block) -> Wire:
            return translate(g, block, case.operands)[0]

        holds = test() if holds is None else g.choose(holds, test, lambda: g.constant(False))
    return holds


def _leading_to(result: Variable, ops: Sequence[Op]) -> list[Op]:
    """A check is kept only before control flow, where it may be what ends a loop."""
    live, kept, guards = {result}, [], False
    for op in reversed(ops):
        if not live.isdisjoint(op.outputs) or (guards and op.primitive is check):
            live.update(op.inputs)
            kept.append(op)
            guards |= bool(op.blocks)
    return kept[::-1]
