"""How much memory a call takes, read from the plan that generated code follows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dy2st_core.analysis.sizes import CallSizes
from dy2st_core.codegen.cpu import Generated
from dy2st_core.codegen.loops.nests import Buffer, Home, Step
from dy2st_core.codegen.loops.steps import Callback, Kernel, Loop, Reserve, View, walk
from dy2st_core.ir import Location

_SLOT_PITCH = 2**100  # lays the slots of the heap out behind the arena, where no two overlap


class Moment(NamedTuple):
    """The bytes of the arena and the heap that hold a live value during one step."""

    live_bytes: int
    location: Location | None


class Memory(NamedTuple):
    """The parts of a call's peak, in bytes. Run-time lists are not counted."""

    inputs: int  # arguments, parameters, state and constants
    results: int
    arena: int
    heap: int  # temporaries of run-time size
    passing: int  # what Python holds while it runs the largest collective or other op

    @property
    def peak(self) -> int:
        return self.inputs + self.results + self.arena + self.heap + self.passing


def plan_memory(generated: Generated, sizes: CallSizes) -> Memory:
    tables = generated.tables

    def total(views: Sequence[View]) -> int:
        return sum(sizes.likely_bytes(view.type) for view in views)

    inputs = total(tables.params) + sum(buffer.nbytes for buffer in tables.constants)
    passing = max((total(c.outputs) for c in tables.callbacks if not c.takes_outputs), default=0)
    heap = sum(slot_bytes(generated.driver.steps, sizes).values())
    return Memory(inputs, total(tables.results), tables.storage.arena_bytes, heap, passing)


def slot_bytes(steps: Sequence[Step], sizes: CallSizes) -> Counter[int]:
    """Each slot of the heap is as large as the largest buffer that it holds."""
    slots: Counter[int] = Counter()
    for step in walk(steps):
        needs = [(buffer, buffer.size) for buffer in step.writes]
        for buffer, size in step.needs if isinstance(step, Reserve) else needs:
            if buffer.home is Home.HEAP and buffer.place >= 0:
                needed = sizes.likely(size) * buffer.dtype.itemsize
                slots[buffer.place] = max(slots[buffer.place], needed)
    return slots


def arena_over_time(steps: Sequence[Step], sizes: CallSizes) -> list[Moment]:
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
        start = buffer.place if buffer.home is Home.ARENA else (buffer.place + 1) * _SLOT_PITCH
        extent = start, sizes.likely(buffer.size) * buffer.dtype.itemsize
        changes[first].append((extent, 1))
        changes[last + 1].append((extent, -1))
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
            if buffer.home in (Home.ARENA, Home.HEAP) and buffer.place >= 0:
                yield buffer


def _location(step: Step) -> Location | None:
    if isinstance(step, Kernel):
        origins = (op for stage in reversed(step.stages) for op in stage.origins)
        return next((op.location for op in origins if op.location), None)
    return step.op.location if isinstance(step, Callback) and step.op else None
