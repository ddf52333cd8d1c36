"""A Program's generated C, built and loaded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dy2st_core.codegen.cpu import Generated, Tables
from dy2st_core.ir import Program
from dy2st_core.runtime import settings, timeline
from dy2st_core.runtime.calls import BoundCall
from dy2st_core.runtime.cpu.calls import NativeCall
from dy2st_core.runtime.cpu.frame import Code
from dy2st_core.runtime.cpu.timing import TimedCode, timed_until_exit
from dy2st_core.runtime.executable import Executable

_BYTES_ALWAYS_KEPT = 1 << 20  # a call that needs less would notice the time for a new frame


class CpuExecutable(Executable):
    def __init__(
        self, program: Program, arguments: int, tables: Tables, generate: Callable[[], Generated]
    ) -> None:
        """`generate` gives the steps behind the `tables`, which only people and profiles need."""
        super().__init__(program, arguments)
        self.arena_bytes, self._generate = tables.storage.arena_bytes, generate
        self.has_symbols = bool(tables.sizes)
        is_timed = settings.profiling()
        self._code = (
            timed_until_exit(generate(), arguments) if is_timed else Code(tables, arguments)
        )

    def bind(self, residents: Sequence[Any]) -> BoundCall:
        return NativeCall(self.program, self.arguments, residents, self._code, self._generate)

    def release_memory(self) -> None:
        if self.arena_bytes + sum(self._code.tables.storage.heap_slots) > _BYTES_ALWAYS_KEPT:
            self._code.idle.clear()

    @property
    def source(self) -> str:
        return "\n".join(self._code.tables.units)

    @property
    def kernels(self) -> list[str]:
        return [timeline.describe(kernel) for kernel in self._generate().driver.kernels]

    def profile(self) -> str:
        """The time of each kernel so far, if it was compiled with DY2ST_PROFILE=1."""
        code = self._code
        return code.timeline.table_by_kernel() if isinstance(code, TimedCode) else "no timed code"
