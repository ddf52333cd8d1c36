"""Which values are certain to be the same on all ranks, so that a branch on them needs no vote.

An optimizer tests a presence bit for each parameter. Those bits follow exactly from predicates that
were already voted on, and from bits of state, which one check at the start compares all together.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dy2st_core.ir import PREDICATE, Op, Program, Purity, Variable
from dy2st_core.ir.dtypes import kind_of
from dy2st_core.ir.mesh import ProcessMesh
from dy2st_core.ops.shapes import constant


class Agreement:
    """The agreed values of a completed Program, learnt as its ops are visited in order."""

    def __init__(self, program: Program, team: ProcessMesh) -> None:
        self._team = team
        state = (program.block.params[index] for index in program.updates.values())
        # For each agreed value, the bits of state on whose agreement it rests.
        self._grounds: dict[Variable, frozenset[Variable]] = {
            bit: frozenset({bit}) for bit in state if bit.type == PREDICATE and bit.layout is None
        }
        # The bits that the check must compare, because a vote was skipped on their account.
        self.assumed: set[Variable] = set()

    def rely_on(self, predicate: Variable) -> bool:
        """Whether all ranks can follow their own copies of `predicate`."""
        self.assumed.update(self._grounds.get(predicate, ()))
        return predicate in self._grounds

    def derive(self, value: Variable, sources: Iterable[Variable] = ()) -> bool:
        """Note that `value` is agreed if all `sources` are, and if every rank holds it."""
        grounds = [self._grounds.get(source) for source in sources]
        layout = value.layout
        if None in grounds or (
            layout and not (layout.is_replicated and layout.mesh.size == self._team.size)
        ):
            return False
        self._grounds[value] = frozenset().union(*filter(None, grounds))
        return True

    def visit(self, op: Op) -> None:
        """Learn from an op that has no blocks. Only integers and bools are exact everywhere."""
        exact = all(kind_of(value.dtype) in "biu" for value in (*op.inputs, *op.outputs))
        if op.primitive is constant or (op.inputs and exact and op.purity != Purity.EFFECT):
            for output in op.outputs:
                self.derive(output, op.inputs)

    def visit_branch(self, op: Op, unless_voted: Sequence[Variable]) -> None:
        """Learn from a conditional whose arms have been visited."""
        for index, output in enumerate(op.outputs):
            self.derive(output, [*unless_voted, *(block.results[index] for block in op.blocks)])
