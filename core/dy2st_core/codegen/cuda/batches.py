"""Gives launches that do not depend on each other one kernel, in which each has a range of blocks.

    Before:  launch update of w1;   launch update of b1;   ...   launch update of b24
    After:   launch, by the number of the block: update of w1, or of b1, ... or of b24

A light launch waits until some step needs it, and then goes with all the others that are waiting.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from dy2st_core.codegen.cuda import launches
from dy2st_core.codegen.cuda.launches import DeviceStep, Map, is_update
from dy2st_core.codegen.loops.nests import Buffer, Home, Stage, Step, is_many
from dy2st_core.codegen.loops.steps import Copy, Declare, Product, Widen
from dy2st_core.ir.extents import Size, is_symbolic, minimum

MAX_WAITING_BYTES = 32 << 20  # of temporaries, which all stay alive until the launch
MAX_ARGUMENTS = 480  # CUDA passes 4 KiB
_SIZE_ARGUMENTS = 48  # set aside for a launch whose sizes only the run knows
_PASSABLE = DeviceStep, Product, Copy, Widen, Declare  # Nothing waits beyond any other step.


@dataclass(eq=False)
class Batch(DeviceStep):
    members: list[DeviceStep]

    @property
    def stages(self) -> Sequence[Stage]:
        return [stage for member in self.members for stage in member.stages]

    @property
    def blocks(self) -> Size:
        return sum(map(grid_of, self.members))

    def may_overwrite(self, target: Buffer, source: Buffer) -> bool:
        users = [m for m in self.members if source in m.reads or target in m.writes]
        return len(users) == 1 and users[0].may_overwrite(target, source)


def grid_of(step: DeviceStep) -> Size:
    """How many blocks it is launched with."""
    return step.blocks if isinstance(step, Batch) else minimum(step.blocks, launches.MAX_BLOCKS)


def memory_of(buffer: Buffer) -> Hashable:
    """Once memory is planned, this is equal for the buffers that share it within a step."""
    is_placed = buffer.home is not Home.CONSTANT and buffer.size != 0
    return (buffer.home, buffer.place, buffer.dtype) if is_placed else buffer


def _together(members: list[DeviceStep]) -> DeviceStep:
    if len(members) == 1:
        return members[0]
    reads = {buffer for member in members for buffer in member.reads}
    return Batch(reads, {buffer for member in members for buffer in member.writes}, members)


@dataclass
class _Wave:
    members: list[DeviceStep] = field(default_factory=list)
    reads: set[Buffer] = field(default_factory=set)
    writes: set[Buffer] = field(default_factory=set)
    held_bytes: int = 0

    def add(self, step: DeviceStep) -> None:
        self.members.append(step)
        self.reads |= step.reads
        self.writes |= step.writes
        if not (isinstance(step, Map) and is_update(step.nest)):
            temporaries = (b for b in step.reads | step.writes if b.home in (Home.ARENA, Home.HEAP))
            self.held_bytes += sum(buffer.nbytes for buffer in temporaries)

    def precedes(self, step: Step) -> bool:
        return not (
            self.writes.isdisjoint(step.reads)
            and self.writes.isdisjoint(step.writes)
            and self.reads.isdisjoint(step.writes)
            and self.reads.isdisjoint(_replaced_by(step))
        )


def _replaced_by(step: Step) -> Iterator[Buffer]:
    """What it could write over, if no later step read that."""
    if isinstance(step, (Copy, Widen)):
        yield from step.reads
    elif isinstance(step, Map):
        sized = (buffer for buffer in step.reads if buffer.size == step.nest.size)
        yield from (buffer for buffer in sized if buffer.updated and is_many(buffer.size))


def join_batches(steps: Sequence[Step]) -> list[Step]:
    """For one block, before its memory is planned."""
    joined: list[Step] = []
    waves: list[_Wave] = []  # Each depends only on those before it.

    def launch(count: int) -> None:
        joined.extend(_together(wave.members) for wave in waves[:count])
        del waves[:count]

    for step in steps:
        needed = next((n for n in range(len(waves), 0, -1) if waves[n - 1].precedes(step)), 0)
        if isinstance(step, DeviceStep) and step.is_light:
            waves += [_Wave()] * (needed == len(waves))
            waves[needed].add(step)
            if sum(wave.held_bytes for wave in waves) > MAX_WAITING_BYTES:
                launch(len(waves))
        else:
            launch(needed if isinstance(step, _PASSABLE) else len(waves))
            joined.append(step)
    launch(len(waves))
    return joined


def cut_batches(steps: list[Step]) -> None:
    """Once memory is planned, which decides how many arguments a batch would need."""
    for step in steps:
        for body in step.bodies:
            cut_batches(body)
    steps[:] = [x for s in steps for x in (_cut(s.members) if isinstance(s, Batch) else [s])]


def _cut(members: Sequence[DeviceStep]) -> list[DeviceStep]:
    batches: list[list[DeviceStep]] = []
    passed: set[Hashable] = set()
    room = -1
    for member in members:
        own = set(map(memory_of, member.reads | member.writes))
        is_open = is_symbolic(*(b.size for b in member.reads | member.writes), member.blocks)
        if len(passed | own) + is_open * _SIZE_ARGUMENTS > room:
            batches.append([])
            passed, room = set(), MAX_ARGUMENTS
        batches[-1].append(member)
        passed |= own
        room -= is_open * _SIZE_ARGUMENTS
    return [*map(_together, batches)]
