"""Deals the points of each loop nest out to blocks and threads.

A nest's loops are *kept*, if what it reduces into or scatters to moves along them, or *folded*.
Each position of the kept loops belongs to one team of threads. No kernel uses an atomic, so a run
repeats bit for bit, and replicas on several ranks stay equal.

A team's size is part of the kernel's text, so it follows the likely sizes. The grid and the number
of parts are formulas, which follow the sizes of each run.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from dy2st_core.codegen.loops.nests import Buffer, Nest, Stage, Step, Store
from dy2st_core.codegen.lower.nodes import NestBuilder, Node, Scope
from dy2st_core.ir import Monoid, Op
from dy2st_core.ir.extents import Size, ceil_divide, estimate, maximum, minimum
from dy2st_core.ir.types import sized_type

WARP = 32
THREADS = 256  # in every block
MAX_BLOCKS = 4096  # beyond it, threads stride over the grid
BUSY_BLOCKS = 256  # a reduction or a scatter is cut into parts until it fills about so many
MIN_PART_TERMS = 16  # for each thread; fewer do not repay a second kernel
MAX_PART_TERMS = 4096  # for each thread; a longer sum is cut into parts


@dataclass(eq=False)
class DeviceStep(Step):
    """One launch of a generated kernel, in blocks of THREADS."""

    @property
    def stages(self) -> Sequence[Stage]:
        """What it runs, for a report."""
        return ()


@dataclass(eq=False)
class Launch(DeviceStep):
    """A nest as one kernel, in which `team` threads, `stride` apart, share each kept position.

    A reduction's `parts` each take a range of the folded points, and write a row of `partials`.
    A scatter's parts each look at all of them, and write the places whose index falls to them.
    If a run finds that one part will do, that writes the totals, and nothing `combines` parts.
    """

    nest: Nest
    kept: Size
    team: int = 1
    stride: int = 1
    parts: Size = 1
    partials: dict[Buffer, Buffer] = field(default_factory=dict)
    combines: Size | None = None  # so many parts of the launch before it, if only the run knows

    @property
    def stages(self) -> Sequence[Stage]:
        return [self.nest]

    @property
    def groups(self) -> Size:
        """How many blocks one part fills."""
        return ceil_divide(self.kept * self.team, THREADS)

    def may_overwrite(self, target: Buffer, source: Buffer) -> bool:
        return target in self.nest.writes and self.nest.may_overwrite(target, source)


@dataclass(eq=False)
class Scan(DeviceStep):
    """Running sums or products along the middle of [outer, length, inner]."""

    target: Buffer
    source: Buffer
    length: Size
    inner: Size
    combine: Monoid
    reverse: bool
    op: Op

    @property
    def team(self) -> int:
        """Along columns, a thread for each is coalesced already."""
        return 1 if self.inner != 1 else WARP if estimate(self.length) <= THREADS else THREADS


def folding(store: Store) -> tuple[tuple[Size, bool], ...]:
    """The store's points as (count, whether they are folded), outermost first; () if none are."""
    runs = itertools.groupby(store.access.runs, lambda run: run[1] == 0)
    pattern = tuple((math.prod(n for n, _ in group), folded) for folded, group in runs)
    return pattern if any(folded for _, folded in pattern) else ()


def suits_gpu(first: Nest, second: Nest) -> bool:
    """Threads are dealt out for one way of folding, so a row and a column reduction stay apart."""
    return len({folding(store) for store in first.stores + second.stores} - {()}) <= 1


def plan_launches(steps: Sequence[Step]) -> list[Step]:
    """Replace each nest by the launches that run it."""
    planned: list[Step] = []
    for step in steps:
        for body in step.bodies:
            body[:] = plan_launches(body)
        if not isinstance(step, Nest):
            planned.append(step)
        elif step.writes:
            planned += _launches(step)
    return planned


def _launches(nest: Nest, combines: Size | None = None) -> list[Launch]:
    folded = [s for s in nest.stores if s.access.buffer in nest.writes and folding(s)]
    launch = Launch(set(nest.reads), set(nest.writes), nest, nest.size, combines=combines)
    if not folded:
        return [launch]
    pattern = folding(folded[0])
    launch.kept = math.prod(count for count, is_folded in pattern if not is_folded)
    terms = nest.size // launch.kept
    if folded[0].indirect:
        places = folded[0].access.buffer.size // launch.kept
        most = BUSY_BLOCKS * THREADS // launch.kept
        launch.parts = maximum(1, minimum(minimum(terms, places), most))
        return [launch]
    if pattern[-1][1]:  # along rows, where neighbours in a team read neighbours in memory
        launch.team = min(_threads_for(terms), WARP if estimate(terms) <= 4 * THREADS else THREADS)
    else:  # along columns, where neighbouring teams do
        launch.stride = min(_threads_for(pattern[-1][0]), WARP)
        launch.team = min(_threads_for(terms), THREADS // launch.stride)
    if combines is None:
        each = terms // launch.team
        to_fill = minimum(BUSY_BLOCKS // launch.groups, each // MIN_PART_TERMS)
        launch.parts = maximum(to_fill, maximum(1, ceil_divide(each, MAX_PART_TERMS)))
    if launch.parts == 1:
        return [launch]
    return [launch, *(step for store in folded for step in _combine_parts(launch, store))]


def _combine_parts(launch: Launch, store: Store) -> list[Launch]:
    scope, total = Scope(), store.access.buffer
    partials = launch.partials[total] = Buffer(total.dtype, launch.parts * total.size)
    launch.writes.add(partials)
    shape = (launch.parts, total.size)
    nest = NestBuilder(shape)
    share = nest.element(Node(sized_type(total.dtype, shape), scope, partials), nest.index)
    combining = nest.finish(scope, total, nest.index[1], share, store.combine)
    if isinstance(launch.parts, int):
        launch.writes.remove(total)
        return _launches(combining)
    combining.reads.add(total)
    return _launches(combining, launch.parts)


def _threads_for(count: Size) -> int:
    """A power of two. What only the run knows gets at least a warp, since it may turn out large."""
    least = count if isinstance(count, int) else max(estimate(count), WARP)
    return 1 << (least - 1).bit_length()
