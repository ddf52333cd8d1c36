"""Generated code that reports to a Timeline, for the Profiler and for DY2ST_PROFILE=1."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2st_core.codegen.cpu import Generated
from dy2st_core.codegen.cpu.driver import TimedDriver
from dy2st_core.codegen.loops.steps import Callback
from dy2st_core.ir.dtypes import INT64
from dy2st_core.runtime import mpi, settings
from dy2st_core.runtime.cpu.frame import Code, Frame
from dy2st_core.runtime.cpu.memory import address
from dy2st_core.runtime.timeline import CALL, Timeline, activity_of, until_exit


def timed_copy(
    code: Code, generate: Callable[[], Generated], arguments: int, timeline: Timeline
) -> Code:
    """What runs in the place of `code` while `timeline` records."""
    copy: Code | None = timeline.timed_copies.get(code)
    if copy is None:
        with mpi.busy():
            copy = timeline.timed_copies[code] = TimedCode(generate(), arguments, timeline)
    return copy


def timed_until_exit(generated: Generated, arguments: int) -> Code:
    return TimedCode(generated, arguments, until_exit())


class TimedCode(Code):
    def __init__(self, plain: Generated, arguments: int, timeline: Timeline) -> None:
        driver = TimedDriver(plain.driver)
        own: dict[str, Any] = {
            "units": driver.units(settings.thread_count()),
            "callbacks": driver.callbacks,
            "sizes": driver.sizes.slots,
        }
        super().__init__(dataclasses.replace(plain.tables, **own), arguments)
        self.timeline = timeline
        self.activities = [activity_of(kernel, n) for n, kernel in enumerate(driver.kernels)]

    def new_frame(self) -> Frame:
        return _TimedFrame(self)


class _TimedFrame(Frame):
    def __init__(self, code: TimedCode) -> None:
        super().__init__(code)
        self._timeline, self._activities = code.timeline, code.activities
        self._log = np.zeros(1 + 3 * TimedDriver.LOG_ROWS, INT64)
        self._state.log = address(self._log)

    def serve(self, request: int, arrays: Sequence[Any], residents: Sequence[Any]) -> None:
        try:
            with self._timeline.timing(CALL):
                super().serve(request, arrays, residents)
        finally:
            self._drain()

    def _drain(self) -> None:
        self._timeline.add_log(self._activities, self._log[1:].reshape(-1, 3)[: self._log[0]])
        self._log[0] = 0

    def _call_back(self, callback: Callback) -> None:
        if callback is TimedDriver.LOG_FULL:
            self._drain()
        elif callback.op is None:
            super()._call_back(callback)
        else:
            with self._timeline.timing_op(callback.op):
                super()._call_back(callback)
