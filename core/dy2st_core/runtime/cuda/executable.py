"""A Program's CUDA kernels, built and loaded."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2st_core.codegen import cuda
from dy2st_core.codegen.cuda.checks import Check
from dy2st_core.codegen.cuda.gates import Moves
from dy2st_core.codegen.loops.steps import Copy
from dy2st_core.ir import ListType, Program
from dy2st_core.ir.dtypes import BOOL, INT64
from dy2st_core.runtime import settings, timeline
from dy2st_core.runtime.calls import BoundCall
from dy2st_core.runtime.cuda import devices, graphs
from dy2st_core.runtime.cuda.frame import GpuCode, GpuFrame
from dy2st_core.runtime.cuda.kernels import run_kernel
from dy2st_core.runtime.cuda.timing import Stopwatch, TimedFrame
from dy2st_core.runtime.executable import Executable

_BYTES_ALWAYS_KEPT = 64 << 20  # Graphs go with their frame, and matter most to small calls.
_UNTIMED = contextlib.nullcontext()


class GpuExecutable(Executable):
    """Its calls take arrays from anywhere, and give arrays on `device`.

    With no `generated` code, the interpreter runs the Program on CuPy.
    """

    def __init__(
        self,
        program: Program,
        arguments: int,
        device: int,
        generated: cuda.GeneratedCuda | None = None,
    ) -> None:
        super().__init__(program, arguments)
        self.device = device
        self.frame_type = GpuFrame
        if generated is not None and settings.cuda_graphs():
            graphs.require_libraries()
            self.frame_type = graphs.GraphFrame
        with devices.using(device):
            self.code = None if generated is None else GpuCode(generated)
        self.idle: list[GpuFrame] = []
        self.idle_timed: list[TimedFrame] = []
        self.profile = timeline.until_exit() if generated and settings.profiling() else None
        if generated is not None:
            self.arena_bytes, self.has_symbols = (
                generated.storage.arena_bytes,
                generated.has_symbols,
            )

    def bind(self, residents: Sequence[Any]) -> BoundCall:
        return _GpuCall(self, residents)

    def release_memory(self) -> None:
        storage = self.code and self.code.generated.storage
        if storage and storage.arena_bytes + sum(storage.heap_slots) > _BYTES_ALWAYS_KEPT:
            self.idle.clear()
            self.idle_timed.clear()

    @property
    def source(self) -> str | None:
        return None if self.code is None else self.code.generated.source

    @property
    def kernels(self) -> list[str]:
        work = self.code.activities.items() if self.code else ()
        return [timeline.cited(a) for step, a in work if not isinstance(step, (Check, Moves, Copy))]


class _GpuCall(BoundCall):
    def __init__(self, executable: GpuExecutable, residents: Sequence[Any]) -> None:
        self._executable, self._device = executable, executable.device
        with devices.using(self._device):
            super().__init__(executable.program, executable.arguments, residents)

    def __call__(self, *arguments: Any) -> list[Any]:
        owner = self._executable
        timelines = [each for each in (timeline.recording, owner.profile) if each is not None]
        with devices.using(self._device):
            given = self._accept_all(arguments)
            if owner.code is None:
                return self._interpret_for(timelines, given)
            numbers = {i: int(x.item()) for i, x in enumerate(arguments) if _is_number(x)}
            idle: list[Any] = owner.idle_timed if timelines else owner.idle
            try:
                frame = idle.pop()
            except IndexError:
                frame = (TimedFrame if timelines else owner.frame_type)(owner.code, run_kernel)
            try:
                with frame.stopwatch.timing_call(timelines) if timelines else _UNTIMED:
                    return frame.call(given, list(self._residents), numbers)  # type: ignore[no-any-return]
            finally:
                idle.append(frame)

    def _interpret_for(self, timelines: Sequence[timeline.Timeline], given: list[Any]) -> list[Any]:
        if not timelines:
            return self._interpret(given, run_kernel)
        with (stopwatch := Stopwatch()).timing_call(timelines):
            return self._interpret(given, run_kernel, stopwatch.timing_op)

    def _accept(self, param: int, value: Any) -> Any:
        array = devices.as_operand(value, self._device)
        if isinstance(self._types[param], ListType):
            return array
        self._check(param, array, array is value and array.flags.c_contiguous)
        return array if array.flags.c_contiguous else devices.private_copy(array, self._device)


def _is_number(value: Any) -> bool:
    """Whether it is on the host, and may be a condition or a size."""
    is_scalar = isinstance(value, (np.ndarray, np.generic)) and value.size == 1
    return is_scalar and value.dtype in (BOOL, INT64)
