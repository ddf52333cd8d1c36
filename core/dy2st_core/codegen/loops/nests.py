"""The loop nest: the one form of a generated kernel, whatever language it is rendered in.

A nest visits `size` points in order. What it reads and writes at each point is given as *runs*:
`((8, 0), (16, 1))` walks 16 neighbours, 8 times over. Runs say nothing of tensor shapes, so two
nests over as many points can be fused by joining their stores. The loops themselves are found
last, by cutting the points wherever some run begins. Any of these numbers may be symbolic.
"""

from __future__ import annotations

import enum
import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from dy2st_core.ir import Monoid, Op
from dy2st_core.ir.dtypes import DType
from dy2st_core.ir.extents import Extent, Size, Sizes, at_most, divides, estimate

Runs: TypeAlias = tuple[tuple[Size, Size], ...]  # (count, stride), outermost first


class Home(enum.Enum):
    """Where a buffer's memory comes from."""

    ARENA = enum.auto()
    HEAP = enum.auto()  # a slot that grows, for what would be in the arena if its size were known
    ARGUMENT = enum.auto()
    RESIDENT = enum.auto()
    RESULT = enum.auto()
    CONSTANT = enum.auto()
    ELEMENT = enum.auto()  # inside a list's cell, so its address is known only at run time
    OBJECT = enum.auto()  # a list that Python holds, for a target that has none of its own


@dataclass(eq=False, slots=True)
class Buffer:
    """`size` contiguous elements. `place` is a byte offset in the arena, or else a slot number."""

    dtype: DType
    size: Size
    home: Home = Home.ARENA
    place: int = -1
    updated: bool = False  # a param that the Program overwrites
    data: Any = None  # a constant's
    serial: int = field(default_factory=itertools.count().__next__)

    def __post_init__(self) -> None:
        if isinstance(self.size, Extent) and self.home in (Home.ARENA, Home.RESULT):
            self.home = Home.HEAP

    @property
    def nbytes(self) -> int:
        """An estimate, if its size is symbolic."""
        return estimate(self.size) * self.dtype.itemsize


class Access(NamedTuple):
    """The element of `buffer` that each point touches."""

    buffer: Buffer
    offset: Size
    runs: Runs

    @property
    def is_whole(self) -> bool:
        """Whether it walks all of the buffer, in order."""
        size = self.buffer.size
        return self.offset == 0 and self.runs == (((size, 1),) if is_many(size) else ())

    @property
    def rows(self) -> Size:
        """Into how many slabs points and buffer can be cut, so that slab i stays in slab i.

        Computed indices need no check here: they stay within the buffer in the last slab, so they
        stay within every slab.
        """
        if not self.runs:
            return 1
        (count, stride), *inner = self.runs
        is_slab = count * stride == self.buffer.size and stays_below(self.offset, inner, stride)
        return count if is_slab else 1


Indirect: TypeAlias = tuple[tuple["Expr", Size], ...]  # computed indices, each with its stride


@dataclass(eq=False, slots=True)
class Literal:
    dtype: DType
    value: Any


@dataclass(eq=False, slots=True)
class Position:
    """An int64 that is computed as an address would be."""

    offset: Size
    runs: Runs
    indirect: Indirect = ()


@dataclass(eq=False, slots=True)
class Load:
    access: Access
    indirect: Indirect = ()


@dataclass(eq=False, slots=True)
class Compute:
    """A primitive's `c` expression, applied to `operands`."""

    dtype: DType
    template: str
    operands: Sequence[Expr]


Expr: TypeAlias = Literal | Position | Load | Compute


@dataclass(eq=False, slots=True)
class Store:
    """With `combine`, points that share an element are reduced into it.

    The buffer of a sum may be wider than its value. One that `drains` an earlier sum of the nest
    has no terms of its own: it takes over what that has gathered, before it grows long.
    """

    access: Access
    value: Expr
    combine: Monoid | None = None
    indirect: Indirect = ()
    drains: Buffer | None = None


@dataclass(eq=False)
class Step:
    """Something that the driver does. `reads` leaves out what the step itself wrote first."""

    reads: set[Buffer]
    writes: set[Buffer]

    @property
    def may_fail(self) -> bool:
        return False

    @property
    def is_barrier(self) -> bool:
        """Whether later steps must stay behind it, as when they count on it for their sizes."""
        return any(step.is_barrier for body in self.bodies for step in body)

    @property
    def work(self) -> float:
        """A rough count of cycles."""
        return 10

    @property
    def bodies(self) -> Sequence[list[Step]]:
        return ()

    def room_in(self, buffer: Buffer) -> Size:
        """How many elements it needs in a buffer that it starts."""
        return buffer.size

    def may_overwrite(self, target: Buffer, source: Buffer) -> bool:
        """Whether `target` may share memory with `source`, if this is its last use."""
        return False


@dataclass(eq=False)
class Stage(Step):
    """A step that can be run a range of its `rows` at a time, in any order."""

    origins: list[Op] = field(default_factory=list, kw_only=True)
    # It is to run just before its one reader, and so joins nothing that comes earlier.
    waits: bool = field(default=False, kw_only=True)

    @property
    def rows(self) -> Size:
        raise NotImplementedError

    @property
    def points(self) -> Size:
        """What its work is in proportion to."""
        raise NotImplementedError

    def rows_within(self, buffer: Buffer) -> Size:
        """`Access.rows`, for all that it does to `buffer`."""
        raise NotImplementedError

    def accumulated(self) -> dict[Buffer, Monoid]:
        """The buffers to which every row contributes, and how contributions combine."""
        return {}

    def scratch(self) -> Sequence[Buffer]:
        """The buffers that only it sees, and of which each thread needs its own."""
        return ()


@dataclass(eq=False)
class Nest(Stage):
    """At each point, all loads come before all stores.

    A load of what the nest itself stores is that stored value. A store to a buffer that is not in
    `writes` is there only for such loads. A *patch* changes part of a buffer that it also reads.
    """

    size: Size
    stores: list[Store]
    loads: list[Load]
    cuts: frozenset[Size]
    cost: float  # cycles a point
    length: int  # expressions

    @property
    def is_patch(self) -> bool:
        return not self.reads.isdisjoint(self.writes)

    @property
    def work(self) -> float:
        return 10 + estimate(self.size) * self.cost

    @property
    def points(self) -> Size:
        return self.size

    @property
    def inner(self) -> Size:
        """The trips of its innermost loop."""
        return min(self.cuts, default=self.size, key=estimate)

    @property
    def rows(self) -> Size:
        rows, store = self.size // max(self.cuts, default=1, key=estimate), self.stores[0]
        may_collide = store.indirect and not divides(rows, store.access.rows)
        return 1 if may_collide else rows

    def rows_within(self, buffer: Buffer) -> Size:
        uses: Iterable[Load | Store] = itertools.chain(self.loads, self.stores)
        scattered = any(use.access.rows == 1 for use in uses if use.access.buffer is buffer)
        return 1 if scattered else self.rows

    def accumulated(self) -> dict[Buffer, Monoid]:
        return {
            store.access.buffer: store.combine
            for store in self.stores
            if store.combine and not store.indirect and store.access.runs[0][1] == 0
        }

    def reads_in_step(self, buffer: Buffer) -> bool:
        """Whether point i reads only element i of `buffer`."""
        return all(
            load.access.is_whole and not load.indirect
            for load in self.loads
            if load.access.buffer is buffer
        )

    def may_overwrite(self, target: Buffer, source: Buffer) -> bool:
        return (
            target.size == source.size == self.size
            and target.dtype == source.dtype
            and not self.is_patch
            and self.reads_in_step(source)
        )


def is_many(size: Size) -> bool:
    return size not in (0, 1)


def stays_below(offset: Size, runs: Iterable[tuple[Size, Size]], size: Size) -> bool:
    """Whether a walk surely keeps to the positions from 0 up to `size`."""
    low = high = offset
    for count, step in runs:
        if at_most(0, step):
            high += (count - 1) * step
        elif at_most(step, 0):
            low += (count - 1) * step
        else:
            return False
    return at_most(0, low) and at_most(high + 1, size)


def collapse(dimensions: Iterable[tuple[Size, Size]]) -> Runs:
    """The fewest runs that walk as these (count, stride) pairs do."""
    runs: list[tuple[Size, Size]] = []
    for count, stride in dimensions:
        if count == 1:
            continue
        if runs and runs[-1][1] == count * stride:
            runs[-1] = (runs[-1][0] * count, stride)
        else:
            runs.append((count, stride))
    return tuple(runs)


@functools.lru_cache(4096)
def cuts_of(runs: Runs) -> frozenset[Size]:
    """The numbers of points after which an inner run starts over."""
    return frozenset(itertools.accumulate((n for n, _ in reversed(runs[1:])), operator.mul))


def nestable(cuts: Iterable[Size]) -> bool:
    """Whether loops can be cut at all of these."""
    return all(itertools.starmap(divides, itertools.pairwise(sorted(cuts, key=estimate))))


def extents_of(size: Size, cuts: Iterable[Size]) -> Sizes:
    """The trip counts of the loops, outermost first."""
    edges = sorted({1, size, *cuts}, key=estimate, reverse=True)
    return tuple(outer // inner for outer, inner in itertools.pairwise(edges))


@functools.lru_cache(4096)
def strides_on(runs: Runs, extents: Sizes) -> Sizes | None:
    """A stride for each loop that walks as `runs` does, or None if a run starts inside a loop."""
    pending, strides = list(runs), list[Size]()
    for extent in reversed(extents):
        if extent == 1:
            strides.append(0)
            continue
        count, stride = pending.pop()
        if not divides(extent, count):
            return None
        strides.append(stride)
        if count != extent:
            pending.append((count // extent, stride * extent))
    return tuple(reversed(strides))
