"""One rank's Program, ready to be bound to its resident arrays and called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2st_core.ir import Program
from dy2st_core.runtime.calls import BoundCall


class Executable:
    """The first `arguments` params are given on each call; the rest are bound once.

    This class has the interpreter run the Program. Its subclasses have generated code.
    """

    arena_bytes = 0  # the memory for all of a call's temporaries
    has_symbols = False  # whether its code works with symbolic sizes, about which it may guess

    def __init__(self, program: Program, arguments: int) -> None:
        self.program, self.arguments = program, arguments

    def bind(self, residents: Sequence[Any]) -> BoundCall:
        """Those that are updated must be contiguous, and share memory with no other input."""
        return BoundCall(self.program, self.arguments, residents)

    def release_memory(self) -> None:
        """Free what finished calls have left for the next, if that is much."""

    @property
    def source(self) -> str | None:
        """The generated code."""
        return None

    @property
    def kernels(self) -> list[str]:
        """A description of each generated kernel, in the order of the source."""
        return []

    @property
    def kernel_count(self) -> int:
        return len(self.kernels)
