"""Joins nests that work line by line into one kernel, as the CPU's tiling does with rows.

Softmax is three nests, since a row's maximum must be known before its exponentials. But each reads
only the line that the one before it wrote, so the team that has a line can run all three.

    Before:  launch max;   launch exp and sum;   launch divide
    After:   launch, for each line: max; exp and sum; divide

A nest of a chain visits either all the points of the lines, or one point for each. A value of the
second kind is known to the whole team. One of the first stays in registers, if they have room.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dy2st_core.codegen.cuda import launches
from dy2st_core.codegen.cuda.launches import (
    DeviceStep,
    Folding,
    Reduction,
    Teams,
    combine_parts,
    folding,
    folds_of,
    is_update,
    teams_for,
)
from dy2st_core.codegen.loops.nests import Access, Buffer, Nest, Step, cuts_of, nestable
from dy2st_core.codegen.loops.scheduling import join_steps
from dy2st_core.ir.extents import ceil_divide, divides, estimate, is_symbolic, maximum, minimum

MAX_NESTS = 16
MAX_BUFFERS = 48
MAX_ROW_TERMS = 256  # for each thread, if the rows are too few to fill the device
MAX_HELD_TERMS = 32  # for each thread
MAX_HELD_WORDS = 96  # of a thread's 255 registers


@dataclass(eq=False)
class _Chain(Step):
    nests: list[Nest]
    teams: Teams | None = None


def join_chains(steps: Sequence[Step], readers: Counter[Buffer]) -> list[Step]:
    """Replace some nests of one block by launches. `readers` counts the steps of all blocks."""
    joined: list[Step] = [
        _Chain(step.reads, step.writes, [step]) if _may_join(step) else step  # type: ignore[list-item]
        for step in steps
    ]
    # Rows first, since the sum of a column can also be taken across them.
    for along_rows in (True, False):
        joined = join_steps(joined, _Chain, functools.partial(_join, along_rows), sink=True)
    planned: list[Step] = []
    for step in joined:
        if not isinstance(step, _Chain):
            planned.append(step)
        else:
            planned += _launches(step, step.teams, readers) if step.teams else step.nests
    return planned


def _may_join(step: Step) -> bool:
    return isinstance(step, Nest) and not (step.is_patch or step.waits or is_update(step))


def _join(along_rows: bool, first: _Chain, second: _Chain) -> _Chain | None:
    nests = first.nests + second.nests
    reads, writes = first.reads | (second.reads - first.writes), first.writes | second.writes
    if len(nests) > MAX_NESTS or len(reads) + len(writes) > MAX_BUFFERS:
        return None
    for pattern in dict.fromkeys(folding(store) for nest in nests for store in folds_of(nest)):
        teams = teams_for(pattern)
        if teams.are_rows == along_rows and _repays(teams) and _fits(nests, teams):
            return _Chain(reads, writes, nests, teams)
    return None


def _repays(teams: Teams) -> bool:
    """A chain cannot cut its lines into parts, which a few long ones need."""
    if teams.kept == 1 and is_symbolic(teams.terms):
        return False
    likely = teams._replace(folding=tuple((estimate(n), folded) for n, folded in teams.folding))
    return likely.parts == 1 or (teams.are_rows and likely.terms <= MAX_ROW_TERMS * teams.size)


def _fits(nests: Sequence[Nest], teams: Teams) -> bool:
    written: set[Buffer] = set()
    across: set[Buffer] = set()
    for nest in nests:
        if nest.size != teams.kept:
            cuts = nest.cuts | cuts_of(teams.runs)
            if nest.size != teams.kept * teams.terms or not nestable(cuts):
                return False
        for buffer in nest.reads & written:
            if buffer in across:
                return False
            if not (reads_own(nest, buffer, teams) or _keeps_to_row(nest, buffer, teams)):
                return False
        for store in folds_of(nest):
            if teams.are_rows and folding(store) == _crossing(teams):
                across.add(store.access.buffer)
            elif folding(store) != teams.folding:
                return False
        written |= nest.writes
    return not across or _has_room(teams, 2 * _words(across))  # A long sum is kept in float64.


def _crossing(teams: Teams) -> Folding:
    return tuple((count, not is_folded) for count, is_folded in teams.folding)


def reads_own(nest: Nest, buffer: Buffer, teams: Teams) -> bool:
    """Whether each thread reads only what it made itself, or the one value of its line."""
    if buffer.size == nest.size:
        return nest.reads_in_step(buffer)
    loads = (load for load in nest.loads if load.access.buffer is buffer)
    own = Access(buffer, 0, teams.runs)
    return buffer.size == teams.kept and all(x.access == own and not x.indirect for x in loads)


def _keeps_to_row(nest: Nest, buffer: Buffer, teams: Teams) -> bool:
    """A barrier then shows each thread what the rest of its team has written."""
    loads = (load for load in nest.loads if load.access.buffer is buffer)
    return teams.are_rows and all(divides(teams.kept, load.access.rows) for load in loads)


def _words(buffers: Iterable[Buffer]) -> int:
    return sum(-(-buffer.dtype.itemsize // 4) for buffer in buffers)


def _has_room(teams: Teams, words: int) -> bool:
    """Whether registers can hold so many for each term."""
    each = ceil_divide(teams.terms, teams.size)
    return isinstance(each, int) and each <= MAX_HELD_TERMS and each * words <= MAX_HELD_WORDS


def _launches(chain: _Chain, teams: Teams, readers: Counter[Buffer]) -> list[DeviceStep]:
    launch = Reduction(set(chain.reads), set(chain.writes), chain.nests, teams)
    across = launch.across
    words = 2 * _words(store.access.buffer for store in across)
    for buffer in sorted(chain.writes, key=lambda buffer: buffer.serial):
        users = [nest for nest in chain.nests if buffer in nest.reads]
        own = sum(reads_own(nest, buffer, teams) for nest in users)
        if own and buffer.size != teams.kept and _has_room(teams, words + _words([buffer])):
            launch.held |= {buffer}
            words += _words([buffer])
        if own == readers[buffer] and (buffer.size == teams.kept or buffer in launch.held):
            launch.writes.remove(buffer)
    if across:  # Even with no rows, one block has to write the sums.
        most = min(2 * launches.BUSY_BLOCKS, launches.MAX_BLOCKS)
        launch.parts = maximum(minimum(teams.groups, most), 1)
    return [launch, *combine_parts(launch, across)]
