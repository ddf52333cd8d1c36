"""Records when each kernel, collective and Python op of a compiled call runs.

While a Timeline records, calls go to a twin of their code that logs each kernel's times. The
methods that lead there are swapped in and out, so that no call pays for even a test otherwise.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2st_core.codegen.cpu.driver import Driver
from dy2st_core.codegen.loops.steps import Callback, Kernel
from dy2st_core.ir import Location, Op
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ops.collectives import COLLECTIVES, check_schedule
from dy2st_core.runtime import interpreter, mpi, profile, settings
from dy2st_core.runtime.cpu.calls import BoundCall, NativeCall
from dy2st_core.runtime.cpu.frame import Code, Frame
from dy2st_core.runtime.cpu.libraries import load_driver
from dy2st_core.runtime.cpu.memory import address
from dy2st_core.runtime.cuda.frame import Frame as GpuFrame

MOST_EVENTS = 500_000
_LOG_ROWS = 4096
_DRAIN = Callback(set(), set(), None, (), ())  # the request of a driver whose log is full


class Activity(NamedTuple):
    """What takes time. `shares` divides that time among the user's lines."""

    kind: str  # call, kernel, collective or python
    name: str
    shares: tuple[tuple[Location | None, float], ...] = ()


_CALL = Activity("call", "compiled call")


def now() -> int:
    """Nanoseconds, by the clock of dy2st_nanoseconds."""
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


class Timeline:
    """The totals are complete, but only the first MOST_EVENTS events are kept."""

    def __init__(self) -> None:
        self.events: list[tuple[Activity, int, int]] = []  # with the start and the end
        self.nanoseconds: Counter[Activity] = Counter()
        self.counts: Counter[Activity] = Counter()
        self._lock = threading.Lock()
        self._twins: weakref.WeakKeyDictionary[Code, _LoggingCode] = weakref.WeakKeyDictionary()
        self._interpreting: set[int] = set()  # the threads within an interpreted call

    def add(self, activity: Activity, start: int, end: int) -> None:
        with self._lock:
            self.nanoseconds[activity] += end - start
            self.counts[activity] += 1
            if len(self.events) < MOST_EVENTS:
                self.events.append((activity, start, end))

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Record the compiled calls of every thread."""
        with (
            _wrapped(NativeCall, "__call__", self._native_call),
            _wrapped(BoundCall, "__call__", self._interpreted_call),
            _wrapped(interpreter, "run_op", self._interpreted_op),
            _wrapped(GpuFrame, "call", _refuse_gpu),
        ):
            try:
                yield
            finally:
                self._twins.clear()

    @contextlib.contextmanager
    def timing(self, activity: Activity) -> Iterator[None]:
        start = now()
        try:
            yield
        finally:
            self.add(activity, start, now())

    def _native_call(self, run: Callable[..., Any], call: NativeCall, *arguments: Any) -> Any:
        if (code := self._twins.get(call._code)) is None:
            with mpi.busy():
                code = self._twins[call._code] = _LoggingCode(call._code, call._count)
        try:
            frame: Any = code.idle.pop()
        except IndexError:
            frame = _LoggingFrame(code, self)
        twin = copy.copy(call)
        twin._code, twin._call, twin._idle = code, code.entry.call, [frame]
        frame.began = now()
        try:
            return run(twin, *arguments)
        finally:
            self.add(_CALL, frame.began, now())
            frame.drain()
            frame.is_new = False
            code.idle.append(frame)

    def _interpreted_call(self, run: Callable[..., Any], *arguments: Any) -> Any:
        self._interpreting.add(thread := threading.get_ident())
        try:
            with self.timing(_CALL):
                return run(*arguments)
        finally:
            self._interpreting.discard(thread)

    def _interpreted_op(self, run: Callable[..., Any], op: Op, *arguments: Any) -> Any:
        if op.blocks or threading.get_ident() not in self._interpreting:
            return run(op, *arguments)
        with self.timing(_activity_of_op(op)):
            return run(op, *arguments)


def _refuse_gpu(*_: object) -> None:
    raise NotImplementedError("The Profiler times calls on the CPU only. On a GPU, use nsys.")


@contextlib.contextmanager
def _wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments: wrapper(original, *arguments))
    try:
        yield
    finally:
        setattr(owner, name, original)


class _LoggingDriver(Driver):
    """The same steps. `timers` points to a count, and then rows of kernel, start and end."""

    def __init__(self, plain: Driver) -> None:
        super().__init__(plain.steps, plain.slots, profile=False)
        self.constants = plain.constants  # they have their slots already, so none was met anew

    def _kernel(self, kernel: Kernel) -> list[str]:
        lines, row = super()._kernel(kernel), "f->timers[3 * f->timers[0]"
        if not self.callbacks or self.callbacks[-1] is not _DRAIN:
            self.callbacks.append(_DRAIN)
        return [
            f"{row} + 1] = {len(self.kernels) - 1}; {row} + 2] = dy2st_nanoseconds();",
            *lines,
            f"{row} + 3] = dy2st_nanoseconds();",
            f"if (++f->timers[0] == {_LOG_ROWS}) {{ {self._yield(len(self.callbacks))} }}",
        ]


class _LoggingCode(Code):
    def __init__(self, plain: Code, arguments: int) -> None:
        driver = _LoggingDriver(plain.generated.driver)
        entry = load_driver(driver, settings.thread_count())
        super().__init__(dataclasses.replace(plain.generated, driver=driver), entry, arguments)
        self.activities = [_activity_of_kernel(kernel) for kernel in driver.kernels]


class _LoggingFrame(Frame):
    def __init__(self, code: _LoggingCode, timeline: Timeline) -> None:
        super().__init__(code)
        self._timeline, self._activities = timeline, code.activities
        self._log = np.zeros(1 + 3 * _LOG_ROWS, INT64)
        self._state.timers = address(self._log)
        self.began, self.is_new = 0, True

    def drain(self) -> None:
        rows = self._log[1:].reshape(-1, 3)[: self._log[0]].tolist()
        self._log[0] = 0
        for kernel, start, end in rows:
            self._timeline.add(self._activities[kernel], start, end)

    def _call_back(self, callback: Callback) -> None:
        if callback is _DRAIN:
            self.drain()
        elif self.is_new and callback.op and callback.op.primitive is check_schedule:
            # Other ranks may still be building their twins, so the first call starts after this.
            super()._call_back(callback)
            self.began, self.is_new, self._log[0] = now(), False, 0
        elif callback.op is None:
            super()._call_back(callback)
        else:
            with self._timeline.timing(_activity_of_op(callback.op)):
                super()._call_back(callback)


def _activity_of_op(op: Op) -> Activity:
    kind = "collective" if op.primitive in COLLECTIVES else "python"
    return Activity(kind, op.type, ((op.location, 1.0),))


def _activity_of_kernel(kernel: Kernel) -> Activity:
    """A fused kernel's time goes to its stages by their estimated work, and evenly to their ops."""
    shares: dict[Location | None, float] = {}
    total = sum(1 + stage.work for stage in kernel.stages)
    for stage in kernel.stages:
        places: Sequence[Location | None] = [op.location for op in stage.origins if op.location]
        for place in places or [None]:
            share = (1 + stage.work) / total / max(len(places), 1)
            shares[place] = shares.get(place, 0) + share
    name = profile.describe(kernel).partition("  @")[0]
    return Activity("kernel", name, tuple(shares.items()))
