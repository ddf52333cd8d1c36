"""Finds one sharded Program that serves many sizes, and sends no more than code for each would."""

from __future__ import annotations

from collections.abc import Sequence

from dy2st_core.ir import Program, Type, Value, extents
from dy2st_core.passes import specialize
from dy2st_core.passes.assumptions import Assumptions, Unfit
from dy2st_core.passes.opening import open_sizes
from dy2st_core.pipeline import Compilation
from dy2st_core.sharding.completion import Gather
from dy2st_core.sharding.open_dims import traffic, wanted_divisors

# General code may send this many times the bytes of specialised code, and a few numbers more.
_MOST_TRAFFIC = 1.25
_SPARE_BYTES = 256


class _Trial(Compilation):
    def report(self, gather: Gather) -> None:
        """Only what is built warns."""


def traffic_limit(program: Program, types: Sequence[Type]) -> float:
    """The bytes that general code may send in a call whose leading params have these types."""
    types = [*types, *(param.type for param in program.block.params[len(types) :])]
    exact = _Trial(specialize(program, types))["completed"]
    return _MOST_TRAFFIC * traffic(exact, extents.estimate) + _SPARE_BYTES


def opened(
    program: Program, types: Sequence[Type], example: Sequence[Value]
) -> tuple[Program, Assumptions, int] | None:
    """A simplified Program for calls like the `example`, unless each size needs code of its own.

    With it come its assumptions, and its traffic in that call. None of it depends on the rank.
    """
    if any(None in program.block.params[param].shape for param in program.updates.values()):
        return None
    limit = traffic_limit(program, types)
    simplified = _Trial(program)["simplified"]
    # A branch on sizes that is left to the run costs no build, but its results may lose theirs.
    for decides in (False, True):
        assumptions = Assumptions(example)
        try:
            general, sent = _as_even_as_wanted(simplified, types, assumptions, decides)
        except Unfit:
            continue
        if sent <= limit:
            assumptions.forget_example()
            return general, assumptions, sent
    return None


def _as_even_as_wanted(
    program: Program, types: Sequence[Type], assumptions: Assumptions, decides: bool
) -> tuple[Program, int]:
    """Where it matters whether the ranks divide a size, it is assumed to be as in the example."""
    while True:
        general = open_sizes(program, types, assumptions, decides=decides)
        completed = _Trial(general, stage="simplified")["completed"]
        news = [assumptions.divide(*wish) for wish in wanted_divisors(completed)]
        if not any(news):
            return general, traffic(completed, assumptions.value)
