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
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from dy2st_core.codegen.cuda.launches import THREADS, DeviceStep
from dy2st_core.codegen.cuda.sorting import sort_rows
from dy2st_core.codegen.loops.nests import (
    Buffer,
    Compute,
    Expr,
    Literal,
    Load,
    Nest,
    Runs,
    Stage,
    Step,
    extents_of,
    strides_on,
)
from dy2st_core.ir.dtypes import INT32, INT64
from dy2st_core.ir.extents import Size, at_most, ceil_divide, estimate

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


def plan_scatter(nest: Nest) -> list[Step]:
    [store], extents = nest.stores, extents_of(nest.size, nest.cuts)
    target = store.access.buffer

    def moving(*walks: Runs) -> set[int]:
        return {i for runs in walks for i, n in enumerate(strides_on(runs, extents) or ()) if n}

    kept = moving(store.access.runs)
    indexed = kept & moving(*(runs for index, _ in store.indirect for runs in _walks(index)))
    axes = sorted(kept), sorted({*range(len(extents))} - kept), sorted(indexed)
    whole = Scatter(set(nest.reads), set(nest.writes), nest, Phase.SERIAL, *axes)
    lines, terms = whole.count(whole.indexed), whole.count(whole.folded)
    is_wide = isinstance(whole.threads, int) and estimate(whole.threads) >= MIN_SERIAL_THREADS
    if is_wide or at_most(terms, MAX_SERIAL_TERMS):
        return [whole]
    places = Buffer(INT32 if at_most(target.size, 2**31) else INT64, lines * terms)
    sources = nest.reads - {target}
    steps: list[Step] = [
        replace(whole, reads=sources, writes={places}, phase=Phase.PLACES, places=places)
    ]
    order = sort_rows(steps, nest.origins, places, lines, terms)
    runs = replace(whole, phase=Phase.RUNS, places=places, order=order)
    runs.reads |= {places, order}
    if store.combine and not at_most(terms, SPAN):
        runs.spans = Buffer(target.dtype, whole.count(whole.kept) * (terms // SPAN))
        reads = runs.reads - {target}
        steps.append(replace(runs, reads=reads, writes={runs.spans}, phase=Phase.SPANS))
        runs.reads.add(runs.spans)
    return [*steps, runs]


def _walks(expr: Expr) -> Iterator[Runs]:
    """Those of every load and position that it depends on."""
    pending, seen = [expr], set()
    while pending:
        if (expr := pending.pop()) in seen or isinstance(expr, Literal):
            continue
        seen.add(expr)
        if isinstance(expr, Compute):
            pending += expr.operands
        else:
            pending += [index for index, _ in expr.indirect]
            yield expr.access.runs if isinstance(expr, Load) else expr.runs
