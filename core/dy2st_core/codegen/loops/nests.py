"""The loop nest: the one form of a generated kernel, whatever language it is rendered in.

A nest visits `size` points in order. What it reads and writes at each point is given as *runs*:
`((8, 0), (16, 1))` walks 16 neighbours, 8 times over. Runs say nothing of tensor shapes, so two
nests over as many points can be fused by joining their stores. The loops themselves are found
last, by cutting the points wherever some run begins.
"""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from dy2st_core.ir import Monoid, Op
from dy2st_core.ir.dtypes import DType

Runs: TypeAlias = tuple[tuple[int, int], ...]  # (count, stride), outermost first


class Home(enum.Enum):
    """Where a buffer's memory comes from."""

    ARENA = enum.auto()
    ARGUMENT = enum.auto()
    RESIDENT = enum.auto()
    RESULT = enum.auto()
    CONSTANT = enum.auto()
    ELEMENT = enum.auto()  # inside a list's cell, so its address is known only at run time
    OBJECT = enum.auto()  # a Python object, for a value whose size is known only at run time


@dataclass(eq=False, slots=True)
class Buffer:
    """`size` contiguous elements. `place` is a byte offset in the arena, or else a slot number."""

    dtype: DType
    size: int
    home: Home = Home.ARENA
    place: int = -1
    updated: bool = False  # a param that the Program overwrites
    data: Any = None  # a constant's; None for zeros
    serial: int = field(default_factory=itertools.count().__next__)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Access(NamedTuple):
    """The element of `buffer` that each point touches."""

    buffer: Buffer
    offset: int
    runs: Runs

    @property
    def is_whole(self) -> bool:
        """Whether it walks all of the buffer, in order."""
        size = self.buffer.size
        return self.offset == 0 and self.runs == (((size, 1),) if size > 1 else ())

    @property
    def rows(self) -> int:
        """Into how many slabs points and buffer can be cut, so that slab i stays in slab i.

        Computed indices need no check here: they stay within the buffer in the last slab, so they
        stay within every slab.
        """
        if not self.runs:
            return 1
        (count, stride), *inner = self.runs
        low = self.offset + sum((n - 1) * step for n, step in inner if step < 0)
        high = self.offset + sum((n - 1) * step for n, step in inner if step > 0)
        return count if count * stride == self.buffer.size and 0 <= low <= high < stride else 1


Indirect: TypeAlias = tuple[tuple["Expr", int], ...]  # computed indices, each with its stride


@dataclass(eq=False, slots=True)
class Literal:
    dtype: DType
    value: Any


@dataclass(eq=False, slots=True)
class Position:
    """An int64 that is computed as an address would be."""

    offset: int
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
    def work(self) -> float:
        """A rough count of cycles."""
        return 10

    @property
    def bodies(self) -> Sequence[list[Step]]:
        return ()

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
    def rows(self) -> int:
        raise NotImplementedError

    def rows_within(self, buffer: Buffer) -> int:
        """`Access.rows`, for all that it does to `buffer`."""
        raise NotImplementedError

    def accumulated(self) -> dict[Buffer, Monoid]:
        """The buffers to which every row contributes, and how contributions combine."""
        return {}


@dataclass(eq=False)
class Nest(Stage):
    """At each point, all loads come before all stores.

    A load of what the nest itself stores is that stored value. A store to a buffer that is not in
    `writes` is there only for such loads. A *patch* changes part of a buffer that it also reads.
    """

    size: int
    stores: list[Store]
    loads: list[Load]
    cuts: frozenset[int]
    cost: float  # cycles a point
    length: int  # expressions

    @property
    def is_patch(self) -> bool:
        return not self.reads.isdisjoint(self.writes)

    @property
    def work(self) -> float:
        return 10 + self.size * self.cost

    @property
    def rows(self) -> int:
        rows, store = self.size // max(self.cuts, default=1), self.stores[0]
        may_collide = store.indirect and store.access.rows % rows
        return 1 if may_collide else rows

    def rows_within(self, buffer: Buffer) -> int:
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


def collapse(dimensions: Iterable[tuple[int, int]]) -> Runs:
    """The fewest runs that walk as these (count, stride) pairs do."""
    runs: list[tuple[int, int]] = []
    for count, stride in dimensions:
        if count == 1:
            continue
        if runs and runs[-1][1] == count * stride:
            runs[-1] = (runs[-1][0] * count, stride)
        else:
            runs.append((count, stride))
    return tuple(runs)


@functools.lru_cache(4096)
def cuts_of(runs: Runs) -> frozenset[int]:
    """The numbers of points after which an inner run starts over."""
    return frozenset(itertools.accumulate((n for n, _ in reversed(runs[1:])), int.__mul__))


def nestable(cuts: Iterable[int]) -> bool:
    """Whether loops can be cut at all of these."""
    return all(outer % inner == 0 for inner, outer in itertools.pairwise(sorted(cuts)))


def extents_of(size: int, cuts: Iterable[int]) -> tuple[int, ...]:
    """The trip counts of the loops, outermost first."""
    edges = sorted({1, size, *cuts}, reverse=True)
    return tuple(outer // inner for outer, inner in itertools.pairwise(edges))


@functools.lru_cache(4096)
def strides_on(runs: Runs, extents: tuple[int, ...]) -> tuple[int, ...] | None:
    """A stride for each loop that walks as `runs` does, or None if a run starts inside a loop."""
    pending, strides = list(runs), []
    for extent in reversed(extents):
        if extent == 1:
            strides.append(0)
            continue
        count, stride = pending.pop()
        if count % extent:
            return None
        strides.append(stride)
        if count > extent:
            pending.append((count // extent, stride * extent))
    return tuple(reversed(strides))
