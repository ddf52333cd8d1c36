"""A Program's generated C, built and loaded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2st_core.codegen.cpu import Generated
from dy2st_core.ir import Program
from dy2st_core.runtime import settings, timeline
from dy2st_core.runtime.calls import BoundCall
from dy2st_core.runtime.cpu.calls import NativeCall
from dy2st_core.runtime.cpu.frame import Code
from dy2st_core.runtime.cpu.libraries import load_driver
from dy2st_core.runtime.cpu.timing import TimedCode, timed_until_exit
from dy2st_core.runtime.executable import Executable


class CpuExecutable(Executable):
    def __init__(self, program: Program, arguments: int, generated: Generated) -> None:
        """Raises BuildError if there is no way to build it."""
        super().__init__(program, arguments)
        self.arena_bytes = generated.arena_bytes
        if settings.profiling():
            self._code = timed_until_exit(generated, arguments)
        else:
            self._code = Code(
                generated, load_driver(generated.driver, settings.thread_count()), arguments
            )

    def bind(self, residents: Sequence[Any]) -> BoundCall:
        return NativeCall(self.program, self.arguments, residents, self._code)

    @property
    def source(self) -> str:
        return self._code.generated.driver.units(1)[0]

    @property
    def kernels(self) -> list[str]:
        return [timeline.describe(kernel) for kernel in self._code.generated.driver.kernels]

    def profile(self) -> str:
        """The time of each kernel so far, if it was compiled with DY2ST_PROFILE=1."""
        code = self._code
        return code.timeline.table_by_kernel() if isinstance(code, TimedCode) else "no timed code"
