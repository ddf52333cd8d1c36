"""Calls a Program's generated C. The usual call is one native call and little else."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import asarray, empty
from numpy.typing import NDArray

from dy2st_core.codegen.cpu import Generated
from dy2st_core.codegen.loops.steps import View
from dy2st_core.ir import ListType, Program, Type
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ir.extents import MAX_DIM, Extent
from dy2st_core.runtime import timeline
from dy2st_core.runtime.borrowing import is_shared
from dy2st_core.runtime.calls import BoundCall, writes
from dy2st_core.runtime.cpu.frame import UNUSUAL_ARGUMENT, Code, Frame
from dy2st_core.runtime.cpu.libraries import data_of
from dy2st_core.runtime.cpu.stacks import to_native
from dy2st_core.runtime.cpu.timing import timed_copy


class _ResidentTable(NamedTuple):
    """Replaced whole and never changed, so that a running call keeps what it points to."""

    address: int
    pointers: NDArray[Any]
    arrays: list[Any]
    serial: int

    def replaced(self, changes: dict[int, NDArray[Any]]) -> _ResidentTable:
        pointers, arrays = self.pointers.copy(), self.arrays.copy()
        for index, array in changes.items():
            pointers[index], arrays[index] = data_of(array), array
        return _table_of(pointers, arrays)


_serials = itertools.count()


def _table_of(pointers: NDArray[Any], arrays: list[Any]) -> _ResidentTable:
    return _ResidentTable(data_of(pointers), pointers, arrays, next(_serials))


class NativeCall(BoundCall):
    def __init__(
        self,
        program: Program,
        arguments: int,
        residents: Sequence[Any],
        code: Code,
        generate: Callable[[], Generated],
    ) -> None:
        super().__init__(program, arguments, residents)
        self._code, self._call, self._generate = code, code.entry.call, generate
        self._params, self._results = code.tables.params, code.tables.results
        self._layouts = [_layout(view) for view in self._results]
        self._resident_objects = [
            i for i, v in enumerate(self._params[arguments:]) if _is_list(v) or v.type.is_symbolic
        ]
        self._takes_arrays = not (
            any(map(_is_list, self._params))
            or self._resident_objects
            or any(param < arguments for param in self._updated)
        )
        self._late_results = [
            i for i, v in enumerate(self._results) if _is_list(v) or v.type.is_symbolic
        ]
        self._gives_arrays = not self._late_results
        arrays = [self._native(i, x, None) for i, x in enumerate(self._residents, arguments)]
        pointers = np.array([data_of(array) for array in arrays], INT64)
        self._table = _table_of(pointers, arrays)
        self._has_prologue, self._unshared = code.tables.has_prologue, -1
        # An optimizer outside the Program replaces every parameter, and one new table serves all.
        self._changes: dict[int, NDArray[Any]] = {}
        self._changing = threading.Lock()
        self._gets_views = False  # once it has, the attempt without a copy is likely to be wasted

    def rebind(self, index: int, array: Any) -> None:
        super().rebind(index, array)
        native = self._native(self._count + index, self._residents[index], None)
        with self._changing:
            self._changes[index] = native

    def build_timed(self, recording: timeline.Timeline) -> None:
        timed_copy(self._code, self._generate, self._count, recording)

    def __call__(self, *arguments: Any) -> list[Any]:
        recording = timeline.recording
        code = (
            self._code
            if recording is None
            else timed_copy(self._code, self._generate, self._count, recording)
        )
        try:
            frame = code.idle.pop()
        except IndexError:
            frame = code.new_frame()
        if self._changes:
            with self._changing:
                self._table, self._changes = self._table.replaced(self._changes), {}
        table = self._table
        if self._has_prologue:
            frame.expect(self._weights(table))
        results = [empty(shape, dtype) for shape, dtype in self._layouts]
        arrays = (*arguments, *results)
        request = UNUSUAL_ARGUMENT
        if self._takes_arrays and len(arguments) == self._count:
            if not self._gets_views:
                request = self._call(frame.address, table.address, arrays)
            if request == UNUSUAL_ARGUMENT:  # most often a view, a fill or a NumPy scalar
                self._gets_views = True
                arrays = (*[asarray(argument, order="C") for argument in arguments], *results)
                request = self._call(frame.address, table.address, arrays)
            if not request and self._gives_arrays:
                if self._updates_weights:
                    writes.latest = object()
                code.idle.append(frame)
                return results
        try:
            if request == UNUSUAL_ARGUMENT:
                arrays, table = self._prepare(frame, arguments, results)
                request = self._call(frame.address, table.address, arrays)
                if request == UNUSUAL_ARGUMENT:
                    raise ValueError(f"A dim of an input is larger than {MAX_DIM}.")
            frame.serve(request, arrays, table.arrays)
            return results if self._gives_arrays else self._collect(frame, results)
        finally:
            if self._updates_weights:
                writes.latest = object()
            frame.reset()
            code.idle.append(frame)

    def _weights(self, table: _ResidentTable) -> object | None:
        """What stands for the residents' elements; None if another library may write to them."""
        if table.serial != self._unshared:
            if any(map(is_shared, table.arrays)):
                return None
            self._unshared = table.serial
        return table.serial, writes.latest

    def _prepare(
        self, frame: Frame, arguments: Sequence[Any], results: Sequence[Any]
    ) -> tuple[tuple[Any, ...], _ResidentTable]:
        """Check the arguments, and bring them into the form that generated code reads."""
        arrays = [self._native(i, x, frame) for i, x in enumerate(self._accept_all(arguments))]
        objects = {
            index: self._native(self._count + index, self._residents[index], frame)
            for index in self._resident_objects
        }
        table = self._table.replaced(objects) if objects else self._table
        return (*arrays, *results), table

    def _native(self, param: int, value: Any, frame: Frame | None) -> NDArray[Any]:
        """What stands for a param in the tables. A list gets into `frame` on each call."""
        type, buffer, *_ = (frame.params if frame else self._params)[param]
        if isinstance(type, ListType):
            return np.array(0 if frame is None else to_native(value, type, frame.owners), INT64)
        for size, found in zip(type.shape, value.shape, strict=True) if frame else ():
            if frame is not None and isinstance(size, Extent):
                frame.set_size(size.atoms[0], found)
        if not value.flags.c_contiguous or not value.flags.aligned:
            value = value.copy()
        return value if value.dtype is buffer.dtype else value.view(buffer.dtype)  # type: ignore[no-any-return]

    def _collect(self, frame: Frame, results: list[Any]) -> list[Any]:
        for index in self._late_results:
            view = frame.results[index]
            if isinstance(view.type, ListType):
                results[index] = frame.exposed(int(results[index]), view.type)
            else:
                results[index] = frame.copy_of(view)
        return results


def _is_list(view: View) -> bool:
    return isinstance(view.type, ListType)


def _layout(view: View) -> tuple[Any, Any]:
    type: Type = view.type
    return (type.shape if type.is_static and not type.is_symbolic else ()), view.buffer.dtype
