"""How much memory a call takes, read from the plan that generated code follows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dy2st_core.analysis.costs import size_in_bytes
from dy2st_core.codegen.cpu import Tables
from dy2st_core.codegen.loops.nests import Buffer, Home, Step
from dy2st_core.codegen.loops.steps import Callback, Kernel, Loop, walk
from dy2st_core.ir import Location


class Moment(NamedTuple):
    """The bytes of the arena that hold a live value during one step."""

    live_bytes: int
    location: Location | None


class Memory(NamedTuple):
    """The parts of a call's peak, in bytes. Values of run-time size are not counted."""

    inputs: int  # arguments, parameters, state and constants
    results: int
    arena: int
    passing: int  # what Python holds while it runs the largest collective or other op

    @property
    def peak(self) -> int:
        return self.inputs + self.results + self.arena + self.passing


def plan_memory(tables: Tables) -> Memory:
    inputs = sum(size_in_bytes(view.type) or 0 for view in tables.params)
    constants = sum(buffer.nbytes for buffer in tables.constants)
    results = sum(size_in_bytes(view.type) or 0 for view in tables.results)
    passing = max(map(_passing_bytes, tables.callbacks), default=0)
    return Memory(inputs + constants, results, tables.storage.arena_bytes, passing)


def _passing_bytes(callback: Callback) -> int:
    if callback.takes_outputs:
        return 0
    return sum(size_in_bytes(view.type) or 0 for view in callback.outputs)


def arena_over_time(steps: Sequence[Step]) -> list[Moment]:
    """A moment for each step, with both arms of a branch one after the other."""
    order = list(walk(steps))
    spans: dict[Buffer, list[int]] = {}
    for now, step in enumerate(order):
        # What a loop reads from outside must last through all of its body.
        end = now + sum(1 for _ in walk(step.body)) if isinstance(step, Loop) else now
        for buffer in _arena_buffers(step):
            span = spans.setdefault(buffer, [now, end])
            span[1] = max(span[1], end)
    changes: defaultdict[int, list[tuple[tuple[int, int], int]]] = defaultdict(list)
    for buffer, (first, last) in spans.items():
        changes[first].append(((buffer.place, buffer.nbytes), 1))
        changes[last + 1].append(((buffer.place, buffer.nbytes), -1))
    holders: Counter[tuple[int, int]] = Counter()  # a value that overwrites another shares a place
    moments = []
    for now, step in enumerate(order):
        for place, change in changes[now]:
            holders[place] += change
        holders = +holders
        moments.append(Moment(_covered(sorted(holders)), _location(step)))
    return moments


def _covered(places: Sequence[tuple[int, int]]) -> int:
    """The size of the union of sorted (start, size) ranges."""
    total = reached = 0
    for start, size in places:
        total += max(0, start + size - max(start, reached))
        reached = max(reached, start + size)
    return total


def _arena_buffers(step: Step) -> Iterator[Buffer]:
    if step.bodies and not isinstance(step, Loop):
        return
    parts = step.stages if isinstance(step, Kernel) and not step.tile else [step]
    for part in parts:
        for buffer in part.reads | part.writes:
            if buffer.home is Home.ARENA and buffer.place >= 0:
                yield buffer


def _location(step: Step) -> Location | None:
    if isinstance(step, Kernel):
        origins = (op for stage in reversed(step.stages) for op in stage.origins)
        return next((op.location for op in origins if op.location), None)
    return step.op.location if isinstance(step, Callback) and step.op else None
