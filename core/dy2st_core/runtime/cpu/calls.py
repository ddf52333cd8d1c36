"""A Program with its resident arrays bound, ready to call: in generated code, or interpreted."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import asarray, empty
from numpy.typing import NDArray

from dy2st_core.codegen.loops.nests import Home
from dy2st_core.codegen.loops.steps import View
from dy2st_core.ir import ListType, Program, TensorType, Type, fits
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ops.lists import Stack, stack_of
from dy2st_core.runtime.cpu.frame import UNUSUAL_ARGUMENT, Code, Frame
from dy2st_core.runtime.cpu.libraries import data_of
from dy2st_core.runtime.cpu.stacks import NativeStack, to_native
from dy2st_core.runtime.interpreter import interpret


class BoundCall:
    """Calling it writes the updates in place, all or none, and returns the other results.

    They are fresh arrays. It may be called from several threads, and from within itself.
    """

    def __init__(self, program: Program, arguments: int, residents: Sequence[Any]) -> None:
        self._program, self._count = program, arguments
        self._types = [param.type for param in program.block.params]
        self._updated = set(program.updates.values())
        _check_count("resident arrays", residents, len(self._types) - arguments)
        self._residents = [self._accept(i, x) for i, x in enumerate(residents, arguments)]

    def rebind(self, index: int, array: Any) -> None:
        """Replace one resident array, leaving the others bound."""
        self._residents[index] = self._accept(self._count + index, array)

    def __call__(self, *arguments: Any) -> list[Any]:
        _check_count("arguments", arguments, self._count)
        inputs = [self._accept(i, x) for i, x in enumerate(arguments)] + self._residents
        results = [_fresh(result) for result in interpret(self._program, inputs)]
        for result, param in self._program.updates.items():
            inputs[param][...] = results[result]
        return [result for i, result in enumerate(results) if i not in self._program.updates]

    def _accept(self, param: int, value: Any) -> Any:
        type = self._types[param]
        if isinstance(type, ListType):
            return value
        array = np.asarray(value)
        given = TensorType(array.dtype, array.shape)
        if given != type and not fits(given, type):
            raise TypeError(f"input {param} of the Program must be {type}, not {given}")
        if param in self._updated and not (array.flags.carray and isinstance(value, np.ndarray)):
            raise ValueError(f"input {param} is updated, so it must be contiguous and writable")
        return array


def _check_count(what: str, given: Sequence[Any], count: int) -> None:
    if len(given) != count:
        raise TypeError(f"the Program takes {count} {what}, not {len(given)}")


def _fresh(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Stack) and not isinstance(value, NativeStack):
        # An element may be a resident array, which a later call will update.
        return stack_of(map(_fresh, value.elements()))
    return value


class _Table(NamedTuple):
    """Replaced whole and never changed, so that a running call keeps what it points to."""

    address: int
    pointers: NDArray[Any]
    arrays: list[Any]

    def replaced(self, changes: dict[int, NDArray[Any]]) -> _Table:
        pointers, arrays = self.pointers.copy(), self.arrays.copy()
        for index, array in changes.items():
            pointers[index], arrays[index] = data_of(array), array
        return _Table(data_of(pointers), pointers, arrays)


class NativeCall(BoundCall):
    def __init__(
        self, program: Program, arguments: int, residents: Sequence[Any], code: Code
    ) -> None:
        super().__init__(program, arguments, residents)
        self._code, self._idle, self._call = code, code.idle, code.entry.call
        self._params, self._results = code.generated.params, code.generated.results
        self._layouts = [_layout(view) for view in self._results]
        self._resident_objects = [
            i for i, v in enumerate(self._params[arguments:]) if _is_object(v)
        ]
        self._is_plain = not any(map(_is_object, (*self._params, *self._results))) and not any(
            param < arguments for param in self._updated
        )
        arrays = [self._native(i, x, None) for i, x in enumerate(self._residents, arguments)]
        pointers = np.array([data_of(array) for array in arrays], INT64)
        self._table = _Table(data_of(pointers), pointers, arrays)
        # An optimizer outside the Program replaces every parameter, and one new table serves all.
        self._changes: dict[int, NDArray[Any]] = {}
        self._changing = threading.Lock()
        self._gets_views = False  # once it has, the attempt without a copy is likely to be wasted

    def rebind(self, index: int, array: Any) -> None:
        super().rebind(index, array)
        native = self._native(self._count + index, self._residents[index], None)
        with self._changing:
            self._changes[index] = native

    def __call__(self, *arguments: Any) -> list[Any]:
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = Frame(self._code)
        if self._changes:
            with self._changing:
                self._table, self._changes = self._table.replaced(self._changes), {}
        table = self._table
        results = [empty(shape, dtype) for shape, dtype in self._layouts]
        arrays = (*arguments, *results)
        request = UNUSUAL_ARGUMENT
        if self._is_plain and len(arguments) == self._count:
            if not self._gets_views:
                request = self._call(frame.address, table.address, arrays)
            if request == UNUSUAL_ARGUMENT:  # most often a view, a fill or a NumPy scalar
                self._gets_views = True
                arrays = (*[asarray(argument, order="C") for argument in arguments], *results)
                request = self._call(frame.address, table.address, arrays)
            if not request:
                self._idle.append(frame)
                return results
        try:
            if request == UNUSUAL_ARGUMENT:
                arrays, table = self._prepare(frame, arguments, results)
                request = self._call(frame.address, table.address, arrays)
                assert request != UNUSUAL_ARGUMENT
            frame.serve(request, arrays, table.arrays)
            return results if self._is_plain else self._collect(frame, results)
        finally:
            frame.reset()
            self._idle.append(frame)

    def _prepare(
        self, frame: Frame, arguments: Sequence[Any], results: Sequence[Any]
    ) -> tuple[tuple[Any, ...], _Table]:
        """Check the arguments, and bring them into the form that generated code reads."""
        _check_count("arguments", arguments, self._count)
        arrays = [self._native(i, self._accept(i, x), frame) for i, x in enumerate(arguments)]
        objects = {
            index: self._native(self._count + index, self._residents[index], frame)
            for index in self._resident_objects
        }
        table = self._table.replaced(objects) if objects else self._table
        return (*arrays, *results), table

    def _native(self, param: int, value: Any, frame: Frame | None) -> NDArray[Any]:
        """What stands for a param in the tables. An object gets into `frame` on each call."""
        type, buffer, *_ = self._params[param]
        if buffer.home is Home.OBJECT:
            if frame is not None:
                frame.objects[buffer.place] = value
            return np.zeros((), INT64)
        if isinstance(type, ListType):
            return np.array(0 if frame is None else to_native(value, type, frame.owners), INT64)
        if not value.flags.c_contiguous or not value.flags.aligned:
            value = value.copy()
        return value if value.dtype is buffer.dtype else value.view(buffer.dtype)  # type: ignore[no-any-return]

    def _collect(self, frame: Frame, results: list[Any]) -> list[Any]:
        for index, (type, buffer, *_) in enumerate(self._results):
            if buffer.home is Home.OBJECT:
                results[index] = _fresh(frame.objects[buffer.place])
            elif isinstance(type, ListType):
                results[index] = frame.exposed(int(results[index]), type)
        return results


def _is_object(view: View) -> bool:
    """Whether Python holds it as something other than an array of a known shape."""
    return not view.type.is_static


def _layout(view: View) -> tuple[Any, Any]:
    type: Type = view.type
    return (type.shape if type.is_static else ()), view.buffer.dtype
