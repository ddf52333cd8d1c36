"""A Program's CUDA kernels, built and loaded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2st_core.codegen import cuda
from dy2st_core.codegen.cuda.launches import Launch, Scan
from dy2st_core.codegen.loops.steps import Kernel, Product, walk
from dy2st_core.ir import ListType, Program
from dy2st_core.runtime import timeline
from dy2st_core.runtime.calls import BoundCall
from dy2st_core.runtime.cuda import devices
from dy2st_core.runtime.cuda.frame import GpuCode, GpuFrame
from dy2st_core.runtime.cuda.kernels import run_kernel
from dy2st_core.runtime.executable import Executable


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
        import cupy

        super().__init__(program, arguments)
        self.device = device
        with cupy.cuda.Device(device):
            self.code = None if generated is None else GpuCode(generated)
        self.idle: list[GpuFrame] = []
        if generated is not None:
            self.arena_bytes, self.has_symbols = (
                generated.storage.arena_bytes,
                generated.has_symbols,
            )

    def bind(self, residents: Sequence[Any]) -> BoundCall:
        return _GpuCall(self, residents)

    @property
    def source(self) -> str | None:
        return None if self.code is None else self.code.generated.source

    @property
    def kernels(self) -> list[str]:
        described = []
        for step in walk(self.code.generated.steps if self.code else ()):
            if isinstance(step, Scan):
                described.append(f"[{step.target.size}] {step.op.type}  @ {step.op.location}")
            elif isinstance(step, (Launch, Product)):
                stage = step.nest if isinstance(step, Launch) else step
                described.append(timeline.describe(Kernel(set(), set(), [stage], 1)))
        return described


class _GpuCall(BoundCall):
    def __init__(self, executable: GpuExecutable, residents: Sequence[Any]) -> None:
        self._executable, self._device = executable, executable.device
        super().__init__(executable.program, executable.arguments, residents)

    def __call__(self, *arguments: Any) -> list[Any]:
        import cupy

        if timeline.recording is not None:
            raise NotImplementedError(
                "The Profiler times calls on the CPU only. On a GPU, use nsys."
            )
        given = self._accept_all(arguments)
        code, idle = self._executable.code, self._executable.idle
        with cupy.cuda.Device(self._device):
            if code is None:
                return self._interpret(given, run_kernel)
            try:
                frame = idle.pop()
            except IndexError:
                frame = GpuFrame(code, run_kernel)
            try:
                return frame.call(given, list(self._residents))
            finally:
                idle.append(frame)

    def _accept(self, param: int, value: Any) -> Any:
        array = devices.as_operand(value, self._device)
        if isinstance(self._types[param], ListType):
            return array
        self._check(param, array, array is value and array.flags.c_contiguous)
        return array if array.flags.c_contiguous else devices.private_copy(array, self._device)
