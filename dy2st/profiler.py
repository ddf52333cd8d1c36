"""Where compiled calls spend their time, by the user's source line."""

from __future__ import annotations

import enum
import json
import linecache
import os
import platform
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from dy2st_core.ir import Location
from dy2st_core.runtime import mpi, timeline
from dy2st_core.runtime.timeline import Activity, Timeline, now

__all__ = ["Profiler", "ProfilerTarget", "export_chrome_tracing"]

_KINDS = ("kernel", "collective", "python")
_MOST_CHARACTERS_OF_CODE = 60
_recording = threading.Lock()


class Profiler:
    """Times the kernels, collectives and Python ops inside compiled calls. Eager ops are left out.

    Use it in a `with` statement, or call `start` and `stop`. Under MPI, every rank must do so.
    With `scheduler=(first, end)`, only those steps are recorded, as counted by `step`, and with
    `timer_only` none. `on_trace_ready(profiler)` is called when the recording ends. `targets`,
    `record_shapes` and `profile_memory` are Paddle's, and have no effect.
    """

    def __init__(
        self,
        *,
        targets: object = None,
        scheduler: Sequence[int] | None = None,
        on_trace_ready: Callable[[Profiler], object] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        timer_only: bool = False,
    ) -> None:
        is_pair = isinstance(scheduler, Sequence) and len(scheduler) == 2
        if scheduler is not None and not (is_pair and 0 <= scheduler[0] < scheduler[1]):
            raise ValueError(f"scheduler is the steps (first, end) to record, not {scheduler!r}.")
        self._first, self._end = (-1, -1) if timer_only else scheduler or (0, -1)
        self._on_trace_ready = on_trace_ready
        self._timeline: Timeline | None = None
        self._tracks: list[_Track] = []
        self._steps: int | None = None  # since the start
        self._lap = now(), 0, 0  # when `step_info` was last asked, and the steps and samples since

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._steps = None
        # After an exception, the other ranks may not be coming.
        if self._is_recording:
            self._stop(gather=kind is None)

    def start(self) -> None:
        """Begin a new recording."""
        if self._first == 0:
            self._record()
        else:
            self._timeline, self._tracks = Timeline(0), []
        self._steps, self._lap = 0, (now(), 0, 0)

    def step(self, num_samples: int | None = None) -> None:
        """Count a step of training."""
        if self._steps is None:
            raise RuntimeError("This Profiler has not been started.")
        self._steps += 1
        self._lap = self._lap[0], self._lap[1] + 1, self._lap[2] + (num_samples or 0)
        if self._steps == self._first:
            self._record()
        elif self._steps == self._end:
            self._stop(gather=True)

    def step_info(self, unit: str | None = None) -> str:
        """The mean time of a step and the throughput, since this was last asked."""
        (start, steps, samples), self._lap = self._lap, (now(), 0, 0)
        seconds = (self._lap[0] - start) / 1e9
        rate = f"{(samples or steps) / seconds:.3f} {unit or 'samples' if samples else 'steps'}/s"
        return f" batch_cost: {seconds / steps:.5f} s ips: {rate}" if steps else ""

    def stop(self) -> None:
        """End the recording, and send this rank's events to rank 0."""
        was_started, self._steps = self._steps is not None, None
        if self._is_recording or not was_started:
            self._stop(gather=True)

    def summary(self, **layout: object) -> str:
        """A table of this rank's time by source line, the slowest first.

        Given Paddle's keywords, such as `time_unit`, it prints the table too, as Paddle does.
        """
        table = _table_by_line(self._finished(), mpi.rank())
        if layout:
            print(table)
        return table

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace with one track for each rank. Only rank 0 writes."""
        self._finished()
        if mpi.rank() == 0:
            with open(path, "w", encoding="utf-8") as file:
                json.dump(_chrome_trace(self._tracks), file)

    @property
    def _is_recording(self) -> bool:
        return self._timeline is not None and self._timeline is timeline.recording

    def _record(self) -> None:
        if not _recording.acquire(blocking=False):
            raise RuntimeError("A Profiler is recording already. Stop that one first.")
        self._timeline = timeline.recording = Timeline(timeline.MOST_EVENTS)

    def _stop(self, gather: bool) -> None:
        if self._timeline is None or not self._is_recording:
            raise RuntimeError("This Profiler is not recording.")
        timeline.recording = None
        self._timeline.timed_copies.clear()  # Each has an arena.
        _recording.release()
        job = mpi.current() if gather else None
        if job is not None:
            mpi.meet("the end of a Profiler")
        own = _Track(mpi.rank(), platform.node(), now(), self._timeline.events)
        self._tracks = [own] if job is None else job.world.gather(own) or []
        if gather and self._on_trace_ready is not None:
            self._on_trace_ready(self)

    def _finished(self) -> Timeline:
        if self._timeline is None or self._is_recording:
            raise RuntimeError("There is no finished recording: ask after the `with` block.")
        return self._timeline


def export_chrome_tracing(
    dir_name: str | os.PathLike[str], worker_name: str | None = None
) -> Callable[[Profiler], None]:
    """For `on_trace_ready`: write each trace to a new file in this folder."""

    def write(profiler: Profiler) -> None:
        os.makedirs(dir_name, exist_ok=True)
        stem = f"{worker_name or f'pid_{os.getpid()}'}_time_{time.time_ns()}"
        profiler.export(os.path.join(dir_name, f"{stem}.json"))

    return write


class ProfilerTarget(enum.Enum):
    """Paddle's choices for `targets`."""

    CPU, GPU = range(2)


class _Track(NamedTuple):
    """One rank's events. `stopped` is when, by its host's clock, all ranks met."""

    rank: int
    host: str
    stopped: int
    events: list[tuple[Activity, int, int]]


class _Printed(str):
    """Shows as it prints, so that a notebook needs no `print`."""

    __slots__ = ()
    __repr__ = str.__str__


def _table_by_line(recorded: Timeline, rank: int) -> str:
    by_line: defaultdict[Location | None, dict[str, float]]
    by_line = defaultdict(lambda: dict.fromkeys(_KINDS, 0.0))
    calls = whole = 0
    for activity, nanoseconds in recorded.nanoseconds.items():
        if activity.kind == "call":
            calls, whole = recorded.counts[activity], nanoseconds
        for location, share in activity.shares:
            line = location and location._replace(function="")
            by_line[line][activity.kind] += share * nanoseconds
    if not calls:
        return _Printed("No compiled call ran.")
    lines = [
        f"{calls:,} compiled call{'s' * (calls != 1)} on rank {rank}, {whole / 1e6:.3f} ms",
        f"{'share':>6}{'kernels ms':>13}{'collectives ms':>16}{'Python ms':>12}  line",
    ]
    for location, times in sorted(by_line.items(), key=lambda row: -sum(row[1].values())):
        kernels, collectives, python = (times[kind] / 1e6 for kind in _KINDS)
        figures = f"{sum(times.values()) / whole:6.1%}{kernels:13.3f}{collectives:16.3f}"
        lines.append(f"{figures}{python:12.3f}  {_cited(location)}")
    rest = max(0.0, 1 - sum(sum(times.values()) for times in by_line.values()) / whole)
    lines.append(f"{rest:6.1%}{'':43}(copies, control flow and timing)")
    if (count := recorded.counts.total()) > len(recorded.events):
        lines.append(f"The trace keeps the first {len(recorded.events):,} of {count:,} events.")
    return _Printed("\n".join(lines))


def _cited(location: Location | None) -> str:
    if location is None:
        return "(no line of its own)"
    code = linecache.getline(location.file, location.line).strip()
    return f"{location}  {code[:_MOST_CHARACTERS_OF_CODE]}".rstrip()


def _chrome_trace(tracks: Sequence[_Track]) -> dict[str, Any]:
    """The Trace Event format, in microseconds from the first event."""
    # Ranks of one host share a clock, and hosts are lined up by the moment at which they met.
    zeros = {track.host: track.stopped for track in reversed(tracks)}
    starts = (start - zeros[track.host] for track in tracks for _, start, _ in track.events)
    first = min(starts, default=0)
    events: list[dict[str, Any]] = []
    for rank, host, _, own in tracks:
        where = {"pid": rank, "tid": 0}
        events.append({"ph": "M", "name": "process_name", "args": {"name": f"rank {rank}"}} | where)
        for activity, start, end in sorted(own, key=lambda event: (event[1], -event[2])):
            lines = [f"{place.file}:{place.line}" for place, _ in activity.shares if place]
            what = {"ph": "X", "name": activity.name, "cat": activity.kind}
            when = {"ts": (start - zeros[host] - first) / 1e3, "dur": (end - start) / 1e3}
            events.append(what | when | where | {"args": {"lines": lines}})
    return {"traceEvents": events, "displayTimeUnit": "ms"}
