"""Turns one rank's Program into something to call."""

from __future__ import annotations

import contextlib
import gc
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from dy2st_core.codegen.cpu import generate, needs_code
from dy2st_core.ir import Program
from dy2st_core.passes import optimize
from dy2st_core.runtime import settings, timeline
from dy2st_core.runtime.calls import BoundCall
from dy2st_core.runtime.cpu.calls import NativeCall
from dy2st_core.runtime.cpu.compiler import BuildError, find_compiler
from dy2st_core.runtime.cpu.frame import Code
from dy2st_core.runtime.cpu.libraries import load_driver
from dy2st_core.runtime.cpu.timing import TimedCode, timed_until_exit

__all__ = ["BoundCall", "Executable", "collector_paused", "compile_program"]

_reported: set[str] = set()


class Executable:
    """The first `arguments` params are given on each call; the rest are bound once.

    `program` is what runs: the optimized Program, unless the interpreter was asked for.
    """

    def __init__(self, program: Program, arguments: int, code: Code | None = None) -> None:
        self.program, self.arguments, self._code = program, arguments, code

    def bind(self, residents: Sequence[Any]) -> BoundCall:
        """Those that are updated must be contiguous, and share memory with no other input."""
        if self._code is None:
            return BoundCall(self.program, self.arguments, residents)
        return NativeCall(self.program, self.arguments, residents, self._code)

    @property
    def source(self) -> str | None:
        """The generated C, or None if the interpreter runs the Program."""
        return None if self._code is None else self._code.generated.driver.units(1)[0]

    @property
    def kernels(self) -> list[str]:
        """A description of each generated kernel, in the order of the source."""
        kernels = [] if self._code is None else self._code.generated.driver.kernels
        return [timeline.describe(kernel) for kernel in kernels]

    @property
    def kernel_count(self) -> int:
        return 0 if self._code is None else len(self._code.generated.driver.kernels)

    @property
    def arena_bytes(self) -> int:
        """The memory for all of a call's temporaries."""
        return 0 if self._code is None else self._code.generated.arena_bytes

    def profile(self) -> str:
        """The time of each kernel so far, if it was compiled with DY2ST_PROFILE=1."""
        code = self._code
        return code.timeline.table_by_kernel() if isinstance(code, TimedCode) else "no timed code"


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling makes many objects that all stay alive. Searching them would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@collector_paused()
def compile_program(program: Program, arguments: int) -> Executable:
    """Optimize `program`, and generate, build and load its code."""
    threads, profiling = settings.thread_count(), settings.profiling()
    settings.cache_limit()  # a bad value is an error whether or not anything is built
    if settings.backend() == "interpreter":
        return Executable(program, arguments)
    program = optimize(program)
    if not needs_code(program):
        return Executable(program, arguments)
    try:
        find_compiler()
        generated = generate(program, arguments, threads)
        if profiling:
            return Executable(program, arguments, timed_until_exit(generated, arguments))
        code = Code(generated, load_driver(generated.driver, threads), arguments)
    except BuildError as error:
        _warn_once(str(error))
        return Executable(program, arguments)
    return Executable(program, arguments, code)


def _warn_once(reason: str) -> None:
    cause = reason.partition(":")[0]
    if cause not in _reported:
        _reported.add(cause)
        warnings.warn(
            f"dy2st runs compiled functions on its interpreter, which is slower, because {reason}\n"
            "Install gcc or clang, or name a C compiler in CC. "
            "DY2ST_BACKEND=interpreter turns this warning off.",
            RuntimeWarning,
            stacklevel=4,
        )
