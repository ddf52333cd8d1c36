"""Records when each kernel, collective and Python op of a compiled call runs.

A compiled call looks at `recording`. While that is set, it runs a timed copy of its code.
"""

from __future__ import annotations

import atexit
import contextlib
import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dy2st_core.codegen.loops.nests import Stage
from dy2st_core.codegen.loops.steps import Kernel, Pack, Product, Routine
from dy2st_core.ir import Location, Op
from dy2st_core.ir.extents import Size, estimate

MOST_EVENTS = 500_000

recording: Timeline | None = None  # gets the compiled calls of every thread


class Activity(NamedTuple):
    """What takes time. `shares` divides that time among the user's lines."""

    kind: str  # call, kernel, collective or python
    name: str
    shares: tuple[tuple[Location | None, float], ...] = ()
    parts: int = 1  # among which the threads share a kernel
    number: int = 0  # tells apart the kernels of a Program that are alike in all else


CALL = Activity("call", "compiled call")


def now() -> int:
    """Nanoseconds, by the clock of dy2st_nanoseconds."""
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


class Timeline:
    """The totals are complete, but only the first `most_events` events are kept."""

    def __init__(self, most_events: int) -> None:
        self.events: list[tuple[Activity, int, int]] = []  # with the start and the end
        self.nanoseconds: Counter[Activity] = Counter()
        self.counts: Counter[Activity] = Counter()
        self.timed_copies: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._most_events, self._lock = most_events, threading.Lock()

    def add(self, activity: Activity, start: int, end: int) -> None:
        with self._lock:
            self.nanoseconds[activity] += end - start
            self.counts[activity] += 1
            if len(self.events) < self._most_events:
                self.events.append((activity, start, end))

    def add_log(self, activities: Sequence[Activity], rows: NDArray[Any]) -> None:
        """Each row is an index, a start and an end. A loop of small kernels logs millions."""
        indices, starts, ends = rows.T
        counts, totals = np.bincount(indices), np.bincount(indices, ends - starts)
        with self._lock:
            for index in counts.nonzero()[0].tolist():
                self.nanoseconds[activities[index]] += int(totals[index])
                self.counts[activities[index]] += int(counts[index])
            kept = rows[: self._most_events - len(self.events)].tolist()
            self.events += [(activities[index], start, end) for index, start, end in kept]

    @contextlib.contextmanager
    def timing(self, activity: Activity) -> Iterator[None]:
        start = now()
        try:
            yield
        finally:
            self.add(activity, start, now())

    def timing_op(self, op: Op) -> contextlib.AbstractContextManager[None]:
        return self.timing(activity_of_op(op))

    def table_by_kernel(self) -> str:
        """A line for each kernel that has run, the slowest first."""
        timed = [row for row in self.nanoseconds.most_common() if row[0].kind == "kernel"]
        total = sum(nanoseconds for _, nanoseconds in timed) or 1
        lines = [
            f"{len(timed)} kernels, {total / 1e6:.3f} ms",
            " share    calls    us/call  parts  what",
        ]
        for kernel, nanoseconds in timed:
            calls = self.counts[kernel]
            figures = f"{nanoseconds / total:6.1%} {calls:8} {nanoseconds / calls / 1e3:10.2f}"
            lines.append(f"{figures} {kernel.parts:6}  {cited(kernel)}")
        return "\n".join(lines)


def activity_of(kernel: Kernel, number: int = 0) -> Activity:
    """A fused kernel's time goes to its stages by their estimated work, and evenly to their ops."""
    shares: dict[Location | None, float] = {}
    total = sum(1 + stage.work for stage in kernel.stages)
    for stage in kernel.stages:
        places: Sequence[Location | None] = [op.location for op in stage.origins if op.location]
        for place in places or [None]:
            share = (1 + stage.work) / total / max(len(places), 1)
            shares[place] = shares.get(place, 0) + share
    name = " | ".join(map(_name_of, kernel.stages))
    return Activity("kernel", name, tuple(shares.items()), estimate(kernel.parts), number)


def activity_of_op(op: Op) -> Activity:
    kind = "collective" if op.primitive.is_collective else "python"
    return Activity(kind, op.type, ((op.location, 1.0),))


def until_exit() -> Timeline:
    """One whose times are printed at exit. It keeps only totals, however long the run."""
    timeline = Timeline(most_events=0)
    atexit.register(lambda: print(timeline.table_by_kernel(), file=sys.stderr))
    return timeline


def describe(kernel: Kernel) -> str:
    """Each stage's size and ops, and the user's lines that they came from."""
    return cited(activity_of(kernel))


def _name_of(stage: Stage) -> str:
    if isinstance(stage, Product):
        sizes = "x".join(map(_shown, (*stage.batch, stage.m, stage.k, stage.n)))
        return f"matmul {sizes} by {stage.split.name.lower()}"
    if isinstance(stage, Pack):
        return f"pack {_shown(stage.k)}x{_shown(stage.n)}"
    if isinstance(stage, Routine):
        return (
            f"{stage.function.removeprefix('dy2st_')} {_shown(stage.count)}x{_shown(stage.length)}"
        )
    counts = Counter(op.type for op in dict.fromkeys(stage.origins))
    names = " ".join(name if n == 1 else f"{name}*{n}" for name, n in counts.items())
    return f"[{_shown(stage.points)}] {names or 'copy'}"


def _shown(size: Size) -> str:
    """Such as `128*?`: the symbols mean nothing to whoever reads a profile."""
    return str(size) if isinstance(size, int) else f"{size.coefficient}*?".removeprefix("1*")


def cited(activity: Activity) -> str:
    places = dict.fromkeys(str(place) for place, _ in activity.shares if place)
    return f"{activity.name}  @ {' '.join(places)}"
