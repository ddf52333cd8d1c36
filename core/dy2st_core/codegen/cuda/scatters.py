"""Plans a scatter so that its work follows its indices, and its sums have a fixed order.

The places that the indices name are sorted, stably. The thread that meets the first of several
equal places then makes all the writes to it, in the order in which the CPU makes them.

    Before:  for t: x[index[t]] += updates[t]
    After:   order = argsort(index);  for each run of one place in it, side by side:
                 for t in run: x[place] += updates[t]

So that no thread is left with a very long run, each whole `SPAN` of one is summed beforehand.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from dy2st_core.codegen.cuda.launches import THREADS, DeviceStep
from dy2st_core.codegen.cuda.sorting import sort_rows
from dy2st_core.codegen.loops.nests import (
    Buffer,
    Compute,
    Expr,
    Indirect,
    Literal,
    Load,
    Nest,
    Position,
    Runs,
    Stage,
    Step,
    collapse,
    extents_of,
    strides_on,
)
from dy2st_core.ir.dtypes import INT32, INT64
from dy2st_core.ir.extents import Extent, Size, Sizes, at_most, ceil_divide, gcd

SPAN = 2048
MAX_SERIAL_TERMS = 16  # so few writes are made in turn sooner than they are sorted
MIN_SERIAL_THREADS = 1 << 18  # or any number, if what is kept fills the device by itself


class Phase(enum.Enum):
    SERIAL = "scatter"  # the only one, if nothing is sorted
    PLACES = "places"
    SPANS = "spans"
    RUNS = "scatter_runs"


@dataclass(eq=False)
class Scatter(DeviceStep):
    """One phase of a nest that scatters. Each position of the `indexed` loops has its places."""

    nest: Nest
    phase: Phase
    kept: list[int]
    folded: list[int]
    indexed: list[int]  # some of the kept
    places: Buffer | None = None
    order: Buffer | None = None
    spans: Buffer | None = None

    is_light = True

    @property
    def stages(self) -> Sequence[Stage]:
        return [self.nest]

    def count(self, axes: Sequence[int]) -> Size:
        extents = extents_of(self.nest.size, self.nest.cuts)
        return math.prod(extents[axis] for axis in axes)

    @property
    def scale(self) -> Size:
        """How far apart places lie."""
        return gcd(*(stride for _, stride in self.nest.stores[0].indirect))

    @property
    def index(self) -> Indirect:
        """What adds up to a place."""
        return tuple((x, stride // self.scale) for x, stride in self.nest.stores[0].indirect)

    @property
    def threads(self) -> Size:
        kept, terms = self.count(self.kept), self.count(self.folded)
        if self.phase is Phase.PLACES:
            return self.count(self.indexed) * terms
        if self.phase is Phase.SPANS:
            return kept * (terms // SPAN)
        return kept if self.phase is Phase.SERIAL else self.nest.size

    @property
    def blocks(self) -> Size:
        return ceil_divide(self.threads, THREADS)


class Scatters:
    """Plans those of one block. A gradient often scatters by the indices that forward did."""

    def __init__(self) -> None:
        self._sorted: dict[Hashable, tuple[set[Buffer], Buffer, Buffer]] = {}

    def forget(self, written: set[Buffer]) -> None:
        """A step has changed these."""
        self._sorted = {key: x for key, x in self._sorted.items() if x[0].isdisjoint(written)}

    def plan(self, nest: Nest) -> list[Step]:
        [store], extents = nest.stores, extents_of(nest.size, nest.cuts)
        target, used = store.access.buffer, _used_by(store.indirect)
        kept = _moving([store.access.runs], extents)
        indexed = kept & _moving(map(_runs_of, used), extents)
        axes = sorted(kept), sorted({*range(len(extents))} - kept), sorted(indexed)
        whole = Scatter(set(nest.reads), set(nest.writes), nest, Phase.SERIAL, *axes)
        lines, terms = whole.count(whole.indexed), whole.count(whole.folded)
        if at_most(MIN_SERIAL_THREADS, whole.threads) or at_most(terms, MAX_SERIAL_TERMS):
            return [whole]
        steps: list[Step] = []
        dtype = INT32 if at_most(target.size, 2**31) else INT64
        key = dtype, lines, terms, _form(whole.index, extents, whole.indexed + whole.folded)
        if key not in self._sorted:
            places = Buffer(dtype, lines * terms)
            sources = {expr.access.buffer for expr in used if isinstance(expr, Load)}
            finding = replace(whole, reads=sources, writes={places}, places=places)
            steps.append(replace(finding, phase=Phase.PLACES))
            self._sorted[key] = (
                sources,
                places,
                sort_rows(steps, nest.origins, places, lines, terms),
            )
        _, places, order = self._sorted[key]
        runs = replace(whole, phase=Phase.RUNS, places=places, order=order)
        runs.reads |= {places, order}
        if store.combine and not at_most(terms, SPAN):
            runs.spans = Buffer(target.dtype, whole.count(whole.kept) * (terms // SPAN))
            reads = runs.reads - {target}
            steps.append(replace(runs, reads=reads, writes={runs.spans}, phase=Phase.SPANS))
            runs.reads.add(runs.spans)
        return [*steps, runs]


def _moving(walks: Iterable[Runs], extents: Sizes) -> set[int]:
    return {axis for runs in walks for axis, n in enumerate(strides_on(runs, extents) or ()) if n}


def _runs_of(expr: Load | Position) -> Runs:
    return expr.access.runs if isinstance(expr, Load) else expr.runs


def _used_by(indices: Indirect) -> set[Load | Position]:
    pending, seen = [index for index, _ in indices], set[Expr]()
    while pending:
        if (expr := pending.pop()) not in seen and not isinstance(expr, Literal):
            seen.add(expr)
            pending += expr.operands if isinstance(expr, Compute) else [x for x, _ in expr.indirect]
    return {expr for expr in seen if isinstance(expr, (Load, Position))}


def _form(indices: Indirect, extents: Sizes, axes: Sequence[int]) -> Hashable:
    """Equal for indices that take the same values along their `axes`, in whatever nests."""
    numbers: dict[Expr, int] = {}
    forms: list[Hashable] = []

    def number(expr: Expr) -> int:
        if expr not in numbers:
            forms.append(form(expr))
            numbers[expr] = len(forms)
        return numbers[expr]

    def form(expr: Expr) -> Hashable:
        if isinstance(expr, Literal):
            return expr.dtype, expr.value if isinstance(expr.value, Extent) else repr(expr.value)
        if isinstance(expr, Compute):
            return expr.dtype, expr.template, *map(number, expr.operands)
        strides = strides_on(_runs_of(expr), extents) or ()
        start = expr.access[:2] if isinstance(expr, Load) else expr.offset
        return start, collapse((extents[a], strides[a]) for a in axes), weighted(expr.indirect)

    def weighted(indices: Indirect) -> Hashable:
        return tuple((number(index), stride) for index, stride in indices)

    return weighted(indices), *forms
