"""When the gathered copy of a stored (ZeRO 3) weight serves a second use.

A weight is gathered for each use, so that backward does not hold the whole model. That is twice a
step, but three times for an embedding that is also the head. The head's two uses lie side by side,
at the turn from forward to backward, so they can share a copy while no other weight needs the room.
"""

from __future__ import annotations

from collections import Counter

from dy2st_core.ir import Layout, Variable
from dy2st_core.ir.mesh import StoredShard
from dy2st_core.sharding.choice import elements

_USUAL_GATHERS = 2


def is_stored(value: Variable) -> bool:
    """Whether `value` is a stored weight, or one that was only turned or scaled."""
    placements = value.layout.placements if value.layout else ()
    return any(isinstance(placement, StoredShard) for placement in placements)


class Gathers:
    """The moves of stored weights in one block, in order."""

    def __init__(self) -> None:
        self._moves: list[tuple[Variable, Variable]] = []
        self._counts: Counter[Variable] = Counter()

    def note(self, value: Variable, copy: Variable) -> None:
        """Record that `value` was gathered into `copy`."""
        self._moves.append((value, copy))
        self._counts[_weight_of(value)] += 1

    def reusable(self, value: Variable, layout: Layout | None) -> Variable | None:
        """A recent copy in `layout`, if the weight has had its usual gathers."""
        if self._counts[_weight_of(value)] < _USUAL_GATHERS:
            return None
        room = elements(value.type)
        for other, copy in reversed(self._moves):
            if other is value and copy.layout == layout:
                return copy
            if (room := room - elements(other.type)) <= 0:
                break
        return None


def _weight_of(value: Variable) -> Variable:
    while value.producer and (source := next(filter(is_stored, value.producer.inputs), None)):
        value = source
    return value
