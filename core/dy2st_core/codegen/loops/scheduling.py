"""Moves steps next to their producers or consumers, and joins them. Fusion and tiling share it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Generic, TypeAlias, TypeVar

from dy2st_core.codegen.loops.nests import Buffer, Nest, Step, is_many
from dy2st_core.codegen.loops.steps import Copy

_Joinable = TypeVar("_Joinable", bound=Step)
# (slot, 0) for a step that keeps its place; (slot, serial) for one moved up behind that slot.
_Place: TypeAlias = tuple[int, int]
_START: _Place = (0, 0)


def join_steps(
    steps: Sequence[Step],
    kind: type[_Joinable],
    join: Callable[[_Joinable, _Joinable], _Joinable | None],
    *,
    sink: bool,
) -> list[Step]:
    """Join steps of one `kind`. `join(earlier, later)` gives the joint step, or None.

    A step moves up to the last of its producers, or to the last other reader of what it reads.
    With `sink`, a producer whose results have no other reader yet moves down instead.
    """
    schedule = _Schedule(kind, join, sink)
    for serial, step in enumerate(steps, 1):
        schedule.add(step, serial)
    return [schedule.steps[place] for place in sorted(schedule.steps)]


class _Schedule(Generic[_Joinable]):
    def __init__(
        self,
        kind: type[_Joinable],
        join: Callable[[_Joinable, _Joinable], _Joinable | None],
        sink: bool,
    ) -> None:
        self.kind, self.join, self.sink = kind, join, sink
        self.steps: dict[_Place, Step] = {}
        self.writer: dict[Buffer, _Place] = {}
        self.last_reader: dict[Buffer, _Place] = {}
        self.readers: defaultdict[Buffer, list[_Place]] = defaultdict(list)
        self.pinned: set[_Place] = set()  # steps that may not move down
        self.last_failure = self.last_barrier = _START

    def add(self, step: Step, serial: int) -> None:
        place = (serial, 0)
        if isinstance(step, self.kind) and step.reads.isdisjoint(step.writes):
            joint = self._with_producers(step) if self.sink else step
            earliest = self._earliest(joint)
            step = joint
            for candidate in self._candidates(joint, earliest):
                other = self.steps.get(candidate)
                if isinstance(other, self.kind) and (both := self.join(other, joint)):
                    step, place = both, candidate
                    break
            else:
                if isinstance(joint, Nest) and joint.size == 1:
                    place = (earliest[0], serial)  # out of the way of what it feeds
        else:
            self.pinned.add(place)
            if isinstance(step, Copy) and is_many(step.source.size):
                # It vanishes only if nothing reads its source later.
                self.pinned.update(self.readers.pop(step.source.buffer, ()))
            if step.may_fail:
                self.last_failure = place
            if step.is_barrier:
                self.last_barrier = place
        self.steps[place] = step
        for buffer in step.reads:
            self.readers[buffer].append(place)
            self.last_reader[buffer] = max(place, self.last_reader.get(buffer, _START))
            if buffer in self.writer:
                self.pinned.add(self.writer[buffer])
        for buffer in step.writes:  # a joint step may have begun a buffer that was patched since
            self.writer[buffer] = max(place, self.writer.get(buffer, _START))

    def _with_producers(self, step: _Joinable) -> _Joinable:
        places = {self.writer[buffer] for buffer in step.reads if buffer in self.writer}
        for place in sorted(places - self.pinned, reverse=True):
            producer = self.steps[place]
            if isinstance(producer, self.kind) and (both := self.join(producer, step)):
                del self.steps[place]
                for buffer in producer.writes:
                    del self.writer[buffer]
                step = both
        return step

    def _earliest(self, step: Step) -> _Place:
        """The place of the last step that this one must follow, or should."""
        places = [self.writer[buffer] for buffer in step.reads if buffer in self.writer]
        sizes = {buffer.size for buffer in step.writes}
        # It may be the new value of a param or a carry. That can be written in place only after
        # the old value's last reader, and after all that may fail.
        for buffer in step.reads:
            if buffer not in self.writer and buffer.size in sizes:
                places.append(self.last_reader.get(buffer, _START))
                if buffer.updated:
                    places.append(self.last_failure)
        return max([self.last_barrier, *places])

    def _candidates(self, step: Step, earliest: _Place) -> list[_Place]:
        shared = {self.last_reader.get(b, _START) for b in step.reads if is_many(b.size)}
        siblings = sorted(place for place in shared if place > earliest)
        return [earliest, *siblings[-1:]]
