"""Deals the points of each loop nest out to blocks and threads.

A nest's loops are *kept*, if what it reduces into or scatters to moves along them, or *folded*.
Each position of the kept loops belongs to one team of threads. No kernel uses an atomic, so a run
repeats bit for bit, and replicas on several ranks stay equal.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from dy2st_core.codegen.loops.nests import Buffer, Nest, Step, Store
from dy2st_core.codegen.lower.nodes import NestBuilder, Node, Scope
from dy2st_core.ir import Monoid, Op, TensorType

WARP = 32
THREADS = 256  # in every block
MAX_BLOCKS = 4096  # beyond it, threads stride over the grid
BUSY_BLOCKS = 256  # a reduction or a scatter is cut into parts until it fills about so many
MIN_PART_TERMS = 16  # for each thread; fewer do not repay a second kernel
MAX_PART_TERMS = 4096  # for each thread; a longer sum is cut into parts


@dataclass(eq=False)
class Launch(Step):
    """A nest as one kernel, in which `team` threads, `stride` apart, share each kept position.

    A reduction's `parts` each take a range of the folded points, and write a row of `partials`.
    A scatter's parts each look at all of them, and write the places whose index falls to them.
    """

    nest: Nest
    kept: int
    team: int = 1
    stride: int = 1
    parts: int = 1
    partials: dict[Buffer, Buffer] = field(default_factory=dict)

    @property
    def groups(self) -> int:
        """How many blocks one part fills."""
        return -(-self.kept * self.team // THREADS)

    def may_overwrite(self, target: Buffer, source: Buffer) -> bool:
        return target in self.nest.writes and self.nest.may_overwrite(target, source)


@dataclass(eq=False)
class Scan(Step):
    """Running sums or products along the middle of [outer, length, inner]."""

    target: Buffer
    source: Buffer
    length: int
    inner: int
    combine: Monoid
    reverse: bool
    op: Op

    @property
    def team(self) -> int:
        """Along columns, a thread for each is coalesced already."""
        return 1 if self.inner > 1 else WARP if self.length <= THREADS else THREADS


def folding(store: Store) -> tuple[tuple[int, bool], ...]:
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


def _launches(nest: Nest) -> list[Step]:
    folded = [s for s in nest.stores if s.access.buffer in nest.writes and folding(s)]
    launch = Launch(set(nest.reads), set(nest.writes), nest, nest.size)
    if not folded:
        return [launch]
    pattern = folding(folded[0])
    launch.kept = math.prod(count for count, is_folded in pattern if not is_folded)
    terms = nest.size // launch.kept
    if folded[0].indirect:
        places = folded[0].access.buffer.size // launch.kept
        launch.parts = max(1, min(terms, places, BUSY_BLOCKS * THREADS // launch.kept))
        return [launch]
    if pattern[-1][1]:  # along rows, where neighbours in a team read neighbours in memory
        launch.team = min(_power_of_two(terms), WARP if terms <= 4 * THREADS else THREADS)
    else:  # along columns, where neighbouring teams do
        launch.stride = min(_power_of_two(pattern[-1][0]), WARP)
        launch.team = min(_power_of_two(terms), THREADS // launch.stride)
    each = terms // launch.team
    to_fill = min(BUSY_BLOCKS // launch.groups, each // MIN_PART_TERMS)
    launch.parts = max(1, to_fill, -(-each // MAX_PART_TERMS))
    finishing = Scope()
    for store in folded if launch.parts > 1 else ():
        _combine_parts(finishing, launch, store)
    return [launch, *plan_launches(finishing.steps)]


def _combine_parts(scope: Scope, launch: Launch, store: Store) -> None:
    total = store.access.buffer
    partials = launch.partials[total] = Buffer(total.dtype, launch.parts * total.size)
    launch.writes ^= {total, partials}
    shape = (launch.parts, total.size)
    nest = NestBuilder(shape)
    share = nest.element(Node(TensorType(total.dtype, shape), scope, partials), nest.index)
    nest.finish(scope, total, nest.index[1], share, store.combine)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
