"""Turns one rank's Program into something to call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2st_core.ir import Program
from dy2st_core.runtime.interpreter import interpret


class Executable:
    """The first `arguments` params are given on each call; the rest are bound once."""

    def __init__(self, program: Program, arguments: int) -> None:
        self.program, self.arguments = program, arguments

    def bind(self, residents: Sequence[Any]) -> BoundCall:
        return BoundCall(self, list(residents))


class BoundCall:
    def __init__(self, executable: Executable, residents: list[Any]) -> None:
        self._executable, self._residents = executable, residents

    def rebind(self, index: int, array: Any) -> None:
        """Replace one resident array, leaving the others bound."""
        self._residents[index] = array

    def __call__(self, *arguments: Any) -> list[Any]:
        """Write the updates in place, all or none, and return the other results."""
        program, inputs = self._executable.program, [*arguments, *self._residents]
        results = [r.copy() if isinstance(r, np.ndarray) else r for r in interpret(program, inputs)]
        for result, param in program.updates.items():
            inputs[param][...] = results[result]
        return [result for index, result in enumerate(results) if index not in program.updates]


def compile_program(program: Program, arguments: int) -> Executable:
    return Executable(program, arguments)
