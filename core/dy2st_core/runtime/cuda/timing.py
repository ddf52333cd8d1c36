"""Times a call on the GPU with events, for the Profiler and for DY2ST_PROFILE=1."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from dy2st_core.codegen.loops.nests import Step
from dy2st_core.codegen.loops.steps import Callback
from dy2st_core.ir import Op
from dy2st_core.runtime import timeline
from dy2st_core.runtime.cuda.frame import GpuCode, GpuFrame
from dy2st_core.runtime.interpreter import Kernels
from dy2st_core.runtime.timeline import CALL, Activity, Timeline

_MOST_PENDING = 1024  # then the host waits, as a long loop would use up the events


class Stopwatch:
    """Puts an event on each side of some work. Their times are read later, after one wait."""

    def __init__(self) -> None:
        self._timelines: Sequence[Timeline] = ()
        self._pending: list[tuple[Activity, Any, Any]] = []
        self._spare: list[Any] = []

    @contextlib.contextmanager
    def timing_call(self, timelines: Sequence[Timeline]) -> Iterator[None]:
        self._timelines, start = timelines, timeline.now()
        try:
            yield
        finally:
            self._drain()
            end, self._timelines = timeline.now(), ()
            for each in timelines:
                each.add(CALL, start, end)

    @contextlib.contextmanager
    def timing(self, activity: Activity) -> Iterator[None]:
        start = self._mark()
        try:
            yield
        finally:
            self._pending.append((activity, start, self._mark()))
            if len(self._pending) >= _MOST_PENDING:
                self._drain()

    def timing_op(self, op: Op) -> contextlib.AbstractContextManager[None]:
        return self.timing(timeline.activity_of_op(op))

    def _mark(self) -> Any:
        import cupy

        event = self._spare.pop() if self._spare else cupy.cuda.Event()
        event.record()
        return event

    def _drain(self) -> None:
        """The last event ties the device's clock to the host's."""
        import cupy

        last = self._mark()
        last.synchronize()
        now = timeline.now()
        for activity, *events in self._pending:
            before, length = (cupy.cuda.get_elapsed_time(events[0], x) for x in (last, events[1]))
            start = now - round(before * 1e6)
            for each in self._timelines:
                each.add(activity, start, start + round(length * 1e6))
            self._spare += events
        self._spare.append(last)
        self._pending.clear()


class TimedFrame(GpuFrame):
    """It walks, since no event can be recorded within a graph's conditional nodes."""

    def __init__(self, code: GpuCode, kernels: Kernels) -> None:
        super().__init__(code, kernels)
        self.stopwatch = Stopwatch()

    def _queue(self, step: Step) -> None:
        with self.stopwatch.timing(self._code.activities[step]):
            super()._queue(step)

    def _call_back(self, callback: Callback) -> None:
        with self.stopwatch.timing_op(callback.op) if callback.op else contextlib.nullcontext():
            super()._call_back(callback)
