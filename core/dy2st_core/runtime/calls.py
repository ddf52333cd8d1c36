"""A Program with its resident arrays bound, and what every target checks of a call's inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2st_core.ir import ListType, Program, TensorType, fits
from dy2st_core.ir.types import unnamed
from dy2st_core.ops.lists import Stack, stack_of
from dy2st_core.runtime import timeline
from dy2st_core.runtime.interpreter import Kernels, Timer, interpret


class AllocationError(MemoryError):
    """Generated code got no memory for a tensor. The call has changed no state."""


class DeviceMemoryError(AllocationError):
    """A GPU's memory has run out. Eager code would need more, and might fail amid its updates."""


class _Writes:
    """`latest` is a new object after each call that overwrote weights in place."""

    latest = object()


writes = _Writes()


class BoundCall:
    """Calling it writes the updates in place, all or none, and returns the other results.

    They are fresh arrays. It may be called from several threads, and from within itself.
    This class interprets the Program, and its subclasses run generated code.
    """

    def __init__(self, program: Program, arguments: int, residents: Sequence[Any]) -> None:
        self._program, self._count = program, arguments
        self._types = [
            p.type if not p.type.is_symbolic else unnamed(p.type) for p in program.block.params
        ]
        self._updated = set(program.updates.values())
        self._updates_weights = program.updates_weights
        if len(residents) != (count := len(self._types) - arguments):
            raise TypeError(f"the Program takes {count} resident arrays, not {len(residents)}")
        self._residents = [self._accept(i, x) for i, x in enumerate(residents, arguments)]

    def rebind(self, index: int, array: Any) -> None:
        """Replace one resident array, leaving the others bound."""
        self._residents[index] = self._accept(self._count + index, array)

    def build_timed(self, recording: timeline.Timeline) -> None:
        """Do the slow part of the first call that `recording` times."""

    def __call__(self, *arguments: Any) -> list[Any]:
        if (recording := timeline.recording) is None:
            return self._interpret(self._accept_all(arguments))
        with recording.timing(timeline.CALL):
            return self._interpret(self._accept_all(arguments), None, recording.timing_op)

    def _interpret(
        self, arguments: list[Any], kernels: Kernels = None, timer: Timer = None
    ) -> list[Any]:
        inputs = arguments + self._residents
        results = [*map(fresh, interpret(self._program, inputs, kernels, timer))]
        for result, param in self._program.updates.items():
            inputs[param][...] = results[result]
        if self._updates_weights:
            writes.latest = object()
        return [result for i, result in enumerate(results) if i not in self._program.updates]

    def _accept_all(self, arguments: Sequence[Any]) -> list[Any]:
        if (count := len(arguments)) != self._count:
            raise TypeError(f"the Program takes {self._count} arguments, not {count}")
        return [*map(self._accept, range(count), arguments)]

    def _accept(self, param: int, value: Any) -> Any:
        """An input as the target reads it."""
        if isinstance(self._types[param], ListType):
            return value
        array = np.asarray(value)
        self._check(param, array, array.flags.carray and isinstance(value, np.ndarray))
        return array

    def _check(self, param: int, array: Any, is_writable: bool) -> None:
        type, given = self._types[param], (array.dtype, array.shape)
        if given != type and not fits(TensorType(*given), type):
            raise TypeError(
                f"input {param} of the Program must be {type}, not {TensorType(*given)}"
            )
        if param in self._updated and not is_writable:
            raise ValueError(
                f"input {param} is updated, so it must be contiguous, writable, and on the "
                "Program's device"
            )


def fresh(value: Any) -> Any:
    """A result that shares no memory with an input, which a later call may update."""
    if type(value) is Stack:  # A NativeStack copies its elements as they are read.
        return stack_of(map(fresh, value.elements()))
    return value if value is None or isinstance(value, Stack) else value.copy()
