"""Memory planning: which buffers share memory, and where each lies in the arena.

It is register allocation. Steps are numbered in the order of the source, and each buffer is live
over some spans of those numbers. Buffers whose spans never meet can be one *storage*, and a copy
within a storage is dropped. That is all there is to updating a param in place, patching a dead
buffer, and carrying a value round a loop.

    Before:  t = w - g;  copy(w, t)
    After:   w = w - g                    (t's span starts where w's ends, so they are one storage)

A storage of a symbolic size gets a slot of the heap, which it shares with others as it would a
place in the arena. Slots are grown as soon as sizes are known, so that later steps cannot fail.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dy2st_core.codegen import tuning
from dy2st_core.codegen.loops.nests import Buffer, Home, Nest, Step
from dy2st_core.codegen.loops.steps import (
    Branch,
    Callback,
    Copy,
    Fence,
    Kernel,
    Loop,
    Lowered,
    Prologue,
    Reserve,
    Widen,
)
from dy2st_core.ir.extents import estimate, symbols_of

_ALIGNMENT = 64
_MIN_REUSED_BYTES = 1024  # below this, writing over a dying input gains no cache


class _Span(NamedTuple):
    start: int
    end: int
    buffer: Buffer


@dataclass(eq=False)
class _Storage:
    home: Home
    place: int
    members: list[Buffer]
    spans: list[_Span] = field(default_factory=list)  # sorted; neighbours may share an end
    writable: bool = True
    not_before: int = -1  # only its param may be in it up to here


class Storage(NamedTuple):
    arena_bytes: int
    heap_slots: list[int]  # the likely bytes of each


def plan_storage(lowered: Lowered, steps: list[Step]) -> Storage:
    """Give each buffer its home and place, and drop the copies that this makes needless."""
    _add_reserves(steps)
    planner = _Planner(lowered, steps)
    planner.coalesce()
    sizes = planner.assign()
    planner.release_objects()
    _drop_copies(steps, planner.storage)
    return sizes


def _add_reserves(steps: list[Step]) -> None:
    """One for each stretch between barriers that starts buffers in the heap. Fences go."""
    stretches: list[list[Step]] = [[]]
    for step in steps:
        if isinstance(step, Fence):
            continue
        for body in step.bodies:
            _add_reserves(body)
        stretches[-1].append(step)
        if step.is_barrier:
            stretches.append([])
    steps.clear()
    for stretch in stretches:
        needs = [
            (buffer, step.room_in(buffer))
            for step in stretch
            if not step.bodies and not isinstance(step, Callback)  # Python makes its own room.
            for buffer in sorted(step.writes - step.reads, key=_serial)
            if buffer.home is Home.HEAP
        ]
        steps += [Reserve(set(), set(), needs), *stretch] if needs else stretch


def _copied(step: Step) -> tuple[Buffer, Buffer] | None:
    if isinstance(step, Copy):
        return step.target.buffer, step.source.buffer
    if isinstance(step, Callback) and step.op is None:
        return step.outputs[0].buffer, step.inputs[0].buffer
    return None


def _drop_copies(steps: list[Step], storage: dict[Buffer, _Storage]) -> None:
    steps[:] = [
        step
        for step in steps
        if not (pair := _copied(step)) or storage[pair[0]] is not storage[pair[1]]
    ]
    for step in steps:
        for body in step.bodies:
            _drop_copies(body, storage)


class _Liveness:
    """One walk backwards. `now` counts down, so positions are negative."""

    def __init__(self) -> None:
        self.now = 0
        self.live: dict[Buffer, int] = {}  # with the end of its open span
        self.spans: defaultdict[Buffer, list[_Span]] = defaultdict(list)
        self.steps: dict[int, Step] = {}
        self.copies: list[tuple[int, Buffer, Buffer]] = []  # with their depth in loops
        self.last_failure: int | None = None

    def tick(self) -> None:
        self.now -= 1

    def need(self, buffers: set[Buffer]) -> None:
        for buffer in buffers:
            self.live.setdefault(buffer, self.now)

    def close(self, buffer: Buffer) -> None:
        self.spans[buffer].append(_Span(self.now, self.live.pop(buffer, self.now), buffer))

    def block(self, steps: Sequence[Step], depth: int) -> None:
        for step in reversed(steps):
            self.tick()
            if self.last_failure is None and not isinstance(step, Branch) and step.may_fail:
                self.last_failure = self.now
            if isinstance(step, Branch):
                self._branch(step, depth)
            elif isinstance(step, Loop):
                self.need(step.reads)  # the next trip may read them
                self.block(step.body, depth + 1)
                self.tick()
                self.need(step.reads)
            elif isinstance(step, Prologue):
                self.block(step.body, depth)
            elif isinstance(step, Kernel) and not step.tile:
                self.block(step.stages, depth)
            else:
                self.steps[self.now] = step
                for buffer in step.writes - step.reads:
                    self.close(buffer)
                self.need(step.reads)
                if pair := _copied(step):
                    self.copies.append((depth, *pair))
                elif isinstance(step, Widen):
                    self.copies.append((depth, step.target, step.source))

    def _branch(self, step: Branch, depth: int) -> None:
        dying = [buffer for buffer in step.reads if buffer not in self.live]
        self.need(step.writes)
        self.block(step.otherwise, depth)
        self.tick()
        # What only the second arm still needs is dead in the first, once that has read it.
        needed = {buffer for buffer in dying if buffer in self.live}
        for buffer in needed:
            self.close(buffer)
        self.tick()
        self.need(step.writes)
        self.block(step.then, depth)
        self.tick()
        self.need(needed | {step.condition})


class _Planner:
    def __init__(self, lowered: Lowered, steps: Sequence[Step]) -> None:
        self.liveness = liveness = _Liveness()
        given = [view.buffer for view in lowered.params]
        liveness.need({view.buffer for view in lowered.results} | {b for b in given if b.updated})
        liveness.need({b for step in steps if isinstance(step, Prologue) for b in step.writes})
        liveness.block(steps, 0)
        liveness.tick()
        for buffer in {*liveness.live, *given}:
            liveness.close(buffer)
        self.storage: dict[Buffer, _Storage] = {}
        for buffer, spans in liveness.spans.items():
            storage = _Storage(buffer.home, buffer.place, [buffer], spans[::-1])
            storage.writable = buffer.home in (Home.ARENA, Home.HEAP, Home.RESULT, Home.OBJECT)
            storage.not_before = liveness.now
            if buffer.updated:
                storage.writable, storage.not_before = True, liveness.last_failure or liveness.now
            self.storage[buffer] = storage

    def coalesce(self) -> None:
        """Remove copies, those in the innermost loops first; then write over dying inputs."""
        for _, target, source in sorted(self.liveness.copies, key=lambda copy: -copy[0]):
            self._merge(self.storage[target], self.storage[source])
        for target, source in self._overwrites():
            first, second = self.storage[target], self.storage[source]
            if first.home is second.home and first.home in (Home.ARENA, Home.HEAP):
                self._merge(first, second)

    def _overwrites(self) -> Iterator[tuple[Buffer, Buffer]]:
        for now, step in sorted(self.liveness.steps.items()):
            if isinstance(step, Copy) or _has_ragged_rows(step):
                continue
            # Sets of buffers have no order of their own, and the plan must not vary between runs.
            dying = [b for b in step.reads if self._last_span(b).end == now]
            for source in sorted((b for b in dying if b.nbytes >= _MIN_REUSED_BYTES), key=_serial):
                targets = sorted(step.writes, key=_serial)
                yield from ((b, source) for b in targets if step.may_overwrite(b, source))

    def _last_span(self, buffer: Buffer) -> _Span:
        return self.liveness.spans[buffer][0]

    def _merge(self, first: _Storage, second: _Storage) -> None:
        if first is second or not (first.writable and second.writable):
            return
        if second.home is not Home.ARENA:
            first, second = second, first
        if second.home is not (
            first.home if first.home in (Home.OBJECT, Home.HEAP) else Home.ARENA
        ):
            return
        small, large = sorted((first, second), key=lambda storage: len(storage.spans))
        if second.spans[0].start <= first.not_before and first.home is Home.RESIDENT:
            return
        if not all(self._fits(span, large.spans) for span in small.spans):
            return
        large.home, large.place, large.not_before = first.home, first.place, first.not_before
        for span in small.spans:
            bisect.insort(large.spans, span, key=_ends)
        large.members += small.members
        self.storage.update(dict.fromkeys(small.members, large))

    def _fits(self, span: _Span, spans: Sequence[_Span]) -> bool:
        for index in range(bisect.bisect_left(spans, span.start, key=_end), len(spans)):
            if spans[index].start > span.end:
                break
            earlier, later = sorted((span, spans[index]), key=_ends)
            step = self.liveness.steps.get(later.start)
            if not (
                earlier.start < earlier.end == later.start
                and step is not None
                and earlier.buffer in step.reads
                and later.buffer in step.writes
                and (_copied(step) or step.may_overwrite(later.buffer, earlier.buffer))
            ):
                return False
        return True

    def assign(self) -> Storage:
        storages = sorted(
            {*self.storage.values()}, key=lambda s: (s.spans[0].start, _serial(s.spans[0].buffer))
        )
        arena = _allocate([storage for storage in storages if storage.home is Home.ARENA])
        heap = _share_slots([storage for storage in storages if storage.home is Home.HEAP])
        objects = [storage for storage in storages if storage.home is Home.OBJECT]
        for slot, storage in enumerate(objects):
            storage.place = slot
        for buffer, storage in self.storage.items():
            buffer.home, buffer.place = storage.home, storage.place
        return Storage(arena, heap)

    def release_objects(self) -> None:
        for storage in {*self.storage.values()}:
            last = self.liveness.steps.get(storage.spans[-1].end)
            if storage.home is Home.OBJECT and isinstance(last, Callback):
                last.released.append(storage.place)


def _has_ragged_rows(step: Step) -> bool:
    """In place, the load that starts such a row waits for the masked store that ended the last."""
    stages = step.stages if isinstance(step, Kernel) else [step]
    rows = [stage.inner for stage in stages if isinstance(stage, Nest) and stage.cuts]
    return any(estimate(row) < tuning.SHORT_ROW and row % tuning.LANES for row in rows)


def _serial(buffer: Buffer) -> int:
    return buffer.serial


def _end(span: _Span) -> int:
    return span.end


def _ends(span: _Span) -> tuple[int, int]:
    return span.start, span.end


def _allocate(storages: Sequence[_Storage]) -> int:
    """Best fit, in order of birth. Returns the arena's size."""
    dying = sorted(storages, key=lambda storage: -storage.spans[-1].end)
    holes: list[tuple[int, int]] = []  # (start, stop), sorted
    top = 0
    for storage in storages:
        while dying[-1].spans[-1].end < storage.spans[0].start:
            freed = dying.pop()
            _free(holes, freed.place, freed.place + _bytes(freed))
        size = _bytes(storage)
        fitting = [hole for hole in holes if hole[1] - hole[0] >= size]
        if fitting:
            start, stop = min(fitting, key=lambda hole: hole[1] - hole[0])
            holes.remove((start, stop))
            _free(holes, start + size, stop)
        else:
            start = holes.pop()[0] if holes and holes[-1][1] == top else top
            top = start + size
        storage.place = start
    return top


def _share_slots(storages: Sequence[_Storage]) -> list[int]:
    """Best fit by likely size, in order of birth. Returns the likely bytes of each slot."""
    tenants: list[_Storage] = []  # the latest of each slot
    sizes: list[int] = []
    for storage in storages:
        size, symbols = _bytes(storage), symbols_of(storage.members[0].size)
        free = [i for i, t in enumerate(tenants) if t.spans[-1].end < storage.spans[0].start]
        # A small tenant of a large slot would make the next large one take another.
        costs = {
            slot: (abs(sizes[slot] - size), symbols_of(tenants[slot].members[0].size) != symbols)
            for slot in free
            if size <= 4 * sizes[slot] and sizes[slot] <= 4 * size
        }
        storage.place = slot = min(costs, key=costs.__getitem__, default=len(tenants))
        tenants[slot : slot + 1] = [storage]
        sizes[slot : slot + 1] = [max([size, *sizes[slot : slot + 1]])]
    return sizes


def _bytes(storage: _Storage) -> int:
    return -(-storage.members[0].nbytes // _ALIGNMENT) * _ALIGNMENT


def _free(holes: list[tuple[int, int]], start: int, stop: int) -> None:
    if start == stop:
        return
    index = bisect.bisect(holes, (start, stop))
    if index < len(holes) and holes[index][0] == stop:
        stop = holes.pop(index)[1]
    if index and holes[index - 1][1] == start:
        index -= 1
        start = holes.pop(index)[0]
    holes.insert(index, (start, stop))
