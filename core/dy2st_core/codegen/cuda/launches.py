"""Deals the points of loop nests out to blocks and threads.

A nest's loops are *kept*, if what it reduces into moves along them, or *folded*. Each position of
the kept loops is a *line*, and belongs to one team of threads. No kernel uses an atomic, so a run
repeats bit for bit, and replicas on several ranks stay equal.

A team's size is part of the kernel's text, so it follows the likely sizes. The grid and the number
of parts are formulas, which follow the sizes of each run.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from dy2st_core.codegen.loops.nests import Buffer, Nest, Runs, Stage, Step, Store
from dy2st_core.codegen.loops.steps import Routine
from dy2st_core.codegen.lower.nodes import NestBuilder, Node, Scope
from dy2st_core.ir.extents import Size, ceil_divide, estimate, maximum, minimum
from dy2st_core.ir.types import sized_type

WARP = 32
THREADS = 256  # in every block
MAX_BLOCKS = 4096  # beyond it, threads stride over the grid
BUSY_BLOCKS = 256  # a reduction is cut into parts until it fills about so many
MIN_PART_TERMS = 16  # for each thread; fewer do not repay a second kernel
MAX_PART_TERMS = 4096  # for each thread; a longer sum is cut into parts
ROW_TERMS = 8  # for each thread, before a row gets a larger team
MAP_POINTS = 4  # for each thread of a large map, whose loads are then in flight together

# A nest's points as (count, whether they are folded), outermost first.
Folding: TypeAlias = tuple[tuple[Size, bool], ...]


@dataclass(eq=False)
class DeviceStep(Step):
    """One launch of a generated kernel, in blocks of THREADS."""

    @property
    def stages(self) -> Sequence[Stage]:
        """What it runs, for a report."""
        return ()

    @property
    def blocks(self) -> Size:
        """How many have work. The grid may be smaller, and nothing is launched for none."""
        raise NotImplementedError

    @property
    def halves(self) -> Size | None:
        """If given, it is launched once for each halving of so many to one, and told which."""
        return None

    @property
    def is_light(self) -> bool:
        """Whether it needs so few registers that it can share a kernel with others."""
        return False


class Teams(NamedTuple):
    """`size` threads, each `stride` after the last, share a line."""

    folding: Folding
    size: int
    stride: int

    @property
    def kept(self) -> Size:
        return math.prod(count for count, is_folded in self.folding if not is_folded)

    @property
    def terms(self) -> Size:
        """The points of a line."""
        return math.prod(count for count, is_folded in self.folding if is_folded)

    @property
    def groups(self) -> Size:
        """How many blocks give each line a team."""
        return ceil_divide(self.kept * self.size, THREADS)

    @property
    def runs(self) -> Runs:
        """The line of each point."""
        runs, stride = list[tuple[Size, Size]](), 1
        for count, is_folded in reversed(self.folding):
            runs.append((count, 0 if is_folded else stride))
            stride = stride if is_folded else stride * count  # type: ignore[assignment]
        return tuple(reversed(runs))

    @property
    def are_rows(self) -> bool:
        """Whether the points of a line follow one another."""
        return len(self.folding) <= 2 and self.folding[-1][1]

    @property
    def parts(self) -> Size:
        """Into how many ranges a line is best cut, if a second kernel combines them."""
        each = self.terms // self.size
        to_fill = minimum(BUSY_BLOCKS // self.groups, each // MIN_PART_TERMS)
        return maximum(to_fill, maximum(1, ceil_divide(each, MAX_PART_TERMS)))


def teams_for(pattern: Folding) -> Teams:
    terms = Teams(pattern, 1, 1).terms
    if pattern[-1][1]:  # along rows, where neighbours in a team read neighbours in memory
        wanted = max(WARP, _power_for(-(-estimate(terms) // ROW_TERMS)))
        return Teams(pattern, min(_power_for(terms), wanted, THREADS), 1)
    stride = min(_power_for(pattern[-1][0]), WARP)  # along columns, where neighbouring teams do
    return Teams(pattern, min(_power_for(terms), THREADS // stride), stride)


def _power_for(count: Size) -> int:
    """A power of two. What only the run knows gets at least a warp, since it may turn out large."""
    least = count if isinstance(count, int) else max(estimate(count), WARP)
    return 1 << (least - 1).bit_length()


@dataclass(eq=False)
class Map(DeviceStep):
    """A nest that folds nothing."""

    nest: Nest

    is_light = True

    @property
    def stages(self) -> Sequence[Stage]:
        return [self.nest]

    @property
    def points_each(self) -> int:
        return MAP_POINTS if estimate(self.nest.size) >= BUSY_BLOCKS * THREADS else 1

    @property
    def blocks(self) -> Size:
        return ceil_divide(self.nest.size, THREADS * self.points_each)

    def may_overwrite(self, target: Buffer, source: Buffer) -> bool:
        return target in self.nest.writes and self.nest.may_overwrite(target, source)


@dataclass(eq=False)
class Reduction(DeviceStep):
    """Nests that a team runs on its line, one after another.

    A lone nest may be cut into `parts`, each of which takes a range of the folded points. A chain
    of nests along rows may also sum across them, and then each block is a part. Either way a part
    writes a row of `partials`. If a run finds that one part will do, that writes the totals, and
    nothing `combines` parts.
    """

    nests: list[Nest]
    teams: Teams
    parts: Size = 1
    partials: dict[Buffer, Buffer] = field(default_factory=dict)
    held: frozenset[Buffer] = frozenset()  # each thread keeps its elements in registers
    combines: Size | None = None  # so many parts of an earlier launch, if only the run knows

    @property
    def stages(self) -> Sequence[Stage]:
        return self.nests

    @property
    def is_light(self) -> bool:
        return len(self.nests) == 1

    @property
    def folds(self) -> list[Store]:
        return [store for nest in self.nests for store in folds_of(nest)]

    @property
    def across(self) -> list[Store]:
        return [store for store in self.folds if folding(store) != self.teams.folding]

    @property
    def blocks(self) -> Size:
        blocks = self.parts if self.across else self.teams.groups * self.parts
        return blocks if self.combines is None else blocks * minimum(self.combines - 1, 1)

    def may_overwrite(self, target: Buffer, source: Buffer) -> bool:
        """If one thread makes all the reads of an element, and then writes it."""
        users = [nest for nest in self.nests if source in nest.reads or target in nest.writes]
        points = self.teams.kept * self.teams.terms
        return (
            bool(users)
            and target in users[-1].writes
            and users[-1].may_overwrite(target, source)
            and all(nest.size == points and nest.reads_in_step(source) for nest in users)
        )


@dataclass(eq=False)
class Fixed(DeviceStep):
    """A call, by every thread, of a template in include/. Known sizes become its constants."""

    routine: Routine
    grid: Size
    merged: Size | None = None

    @property
    def halves(self) -> Size | None:
        return self.merged

    @property
    def stages(self) -> Sequence[Stage]:
        return [self.routine]

    @property
    def blocks(self) -> Size:
        return self.grid


def folding(store: Store) -> Folding:
    """() if none of the store's points are folded."""
    runs = itertools.groupby(store.access.runs, lambda run: run[1] == 0)
    pattern = tuple((math.prod(n for n, _ in group), folded) for folded, group in runs)
    return pattern if any(folded for _, folded in pattern) else ()


def folds_of(nest: Nest) -> list[Store]:
    return [store for store in nest.stores if store.access.buffer in nest.writes and folding(store)]


def suits_gpu(first: Nest, second: Nest) -> bool:
    """Threads are dealt out for one way of folding, so a row and a column reduction stay apart."""
    return len({folding(store) for store in first.stores + second.stores} - {()}) <= 1


def is_update(nest: Nest) -> bool:
    """Whether it may be what gives a param its new value."""
    return not folds_of(nest) and any(b.updated and b.size == nest.size for b in nest.reads)


def launches_of(nest: Nest) -> list[DeviceStep]:
    """For a nest by itself, which does not scatter."""
    if not (folds := folds_of(nest)):
        return [Map(set(nest.reads), set(nest.writes), nest)]
    teams = teams_for(folding(folds[0]))
    launch = Reduction(set(nest.reads), set(nest.writes), [nest], teams, teams.parts)
    return [launch, *combine_parts(launch, folds)]


def combine_parts(launch: Reduction, folds: Sequence[Store]) -> list[Reduction]:
    """Have `launch` write partial results for these, and give the launches that finish them."""
    parts, finishing = launch.parts, []
    for store in folds if parts != 1 else ():
        scope, total = Scope(), store.access.buffer
        partials = launch.partials[total] = Buffer(total.dtype, parts * total.size)
        launch.writes.add(partials)
        builder = NestBuilder((parts, total.size))
        shares = Node(sized_type(total.dtype, (parts, total.size)), scope, partials)
        share = builder.element(shares, builder.index)
        nest = builder.finish(scope, total, builder.index[1], share, store.combine)
        step = Reduction({partials}, {total}, [nest], teams_for(folding(nest.stores[0])))
        if isinstance(parts, int):
            launch.writes.remove(total)
        else:
            step.reads.add(total)
            step.combines = parts
        finishing.append(step)
    return finishing
