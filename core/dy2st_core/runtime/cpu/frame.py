"""The memory of one call of generated code, and the loop that answers its requests."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2st_core.codegen import tuning
from dy2st_core.codegen.cpu import Tables
from dy2st_core.codegen.loops.nests import Buffer, Home
from dy2st_core.codegen.loops.steps import View
from dy2st_core.ir import ListType
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ir.extents import Atom
from dy2st_core.runtime.callbacks import CallbackServer, no_memory
from dy2st_core.runtime.cpu.libraries import load_driver
from dy2st_core.runtime.cpu.memory import address, aligned_copy, aligned_empty, bytes_at
from dy2st_core.runtime.cpu.stacks import Heap, from_native, to_native

UNUSUAL_ARGUMENT, NO_MEMORY = -1, -4  # as in driver.h
_MOST_COPIED_BYTES = 1 << 16
_FIELDS = """
    driver arena table residents signature resume heap wanted budget log sizes slots is_prepared
"""


class _State(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in _FIELDS.split())


class Code:
    """A loaded Program, with what all its calls share."""

    def __init__(self, tables: Tables, arguments: int) -> None:
        """Raises BuildError if there is no way to build it."""
        self.tables, self.entry = tables, load_driver(tables)
        # A process that meets ever new shapes would otherwise run out of memory mappings.
        weakref.finalize(self, self.entry.unload).atexit = False
        self.idle: list[Frame] = []  # each concurrent or nested call takes a frame of its own
        self.spare_heap = Heap()
        self.constants = {b.place: _constant(b) for b in tables.constants}
        signature = [id(np.ndarray), arguments + len(tables.results), arguments]
        for type, buffer, *_ in tables.params[:arguments]:
            shape: Any = () if isinstance(type, ListType) else type.shape
            dims = [n if isinstance(n, int) else -1 - tables.sizes[n.atoms[0]] for n in shape]
            signature += [id(buffer.dtype), len(dims), *dims]
        self.signature = np.array(signature, INT64)

    def new_frame(self) -> Frame:
        return Frame(self)


def _constant(buffer: Buffer) -> NDArray[Any]:
    # Large ones are not worth holding twice.
    is_small = buffer.nbytes <= _MOST_COPIED_BYTES
    return (
        aligned_copy(buffer.data) if is_small else np.require(buffer.data, requirements=("C", "A"))
    )


def _release(release: Callable[[int, int], object], slots: NDArray[Any]) -> None:
    release(address(slots), len(slots))


class Frame(CallbackServer):
    """An arena, a table of pointers, and a heap for lists. See dy_frame in driver.h."""

    def __init__(self, code: Code) -> None:
        tables = code.tables
        super().__init__()
        # Not `code` itself: with no cycle, the arena is freed as soon as its Executable is.
        self._callbacks, self._resume = tables.callbacks, code.entry.resume
        self._constants = code.constants
        # A timed copy of a stored plan is generated anew, and so has symbols of its own.
        self.params, self.results = tables.params, tables.results
        self._arena = aligned_empty((tables.storage.arena_bytes,), np.uint8)
        self._size_slots, self._sizes = tables.sizes, np.zeros(len(tables.sizes), INT64)
        self._slots = np.zeros((len(tables.storage.heap_slots), 3), INT64)  # as dy_slot
        self._reserve, self._release = code.entry.reserve, code.entry.release
        if self._slots.size:
            weakref.finalize(self, _release, self._release, self._slots).atexit = False
        self._table = np.zeros(tables.slots, INT64)
        for slot, array in code.constants.items():
            self._table[slot] = address(array)
        self._heap = Heap(code.spare_heap)
        self._state = _State(
            heap=self._heap.address,
            driver=code.entry.address,
            arena=address(self._arena),
            table=address(self._table),
            signature=address(code.signature),
            sizes=address(self._sizes),
            slots=address(self._slots),
            budget=tuning.WORK_BETWEEN_POLLS,
        )
        self.address = ctypes.addressof(self._state)
        self.owners: list[Any] = []  # of the other memory that this call's lists lie in
        self._is_exposed = False  # whether Python may still hold a list that lies in the heap
        self._views: dict[int, NDArray[Any]] = {}  # of the arena, by the id of their View
        self._slot_views: dict[int, tuple[tuple[int, int], NDArray[Any]]] = {}
        self._given: dict[Home, Sequence[Any]] = {}
        self._prepared_for: object = None

    def expect(self, weights: object | None) -> None:
        """The prologue runs again unless `weights` equal the last call's. None equals nothing."""
        if weights is None or weights != self._prepared_for:
            self._state.is_prepared, self._prepared_for = 0, weights

    def serve(self, request: int, arrays: Sequence[Any], residents: Sequence[Any]) -> None:
        """Answer the driver until it is done. After a poll, Python has seen any signal."""
        self._given = {Home.ARGUMENT: arrays, Home.RESULT: arrays, Home.RESIDENT: residents}
        if not request:
            return
        with np.errstate(all="ignore"):
            while request:
                if request > 0:
                    self._call_back(self._callbacks[request - 1])
                elif request == NO_MEMORY:
                    raise no_memory(self._state.wanted)
                request = self._resume(self.address)

    def reset(self) -> None:
        """Let go of all that the last call used. The heap is kept, unless its lists live on."""
        self._given, self.owners = {}, []
        if self._is_exposed:
            self._heap, self._is_exposed = Heap(self._heap.spare), False
            self._state.heap = self._heap.address

    def exposed(self, cell: int, type: ListType) -> Any:
        """A native list as a Python one."""
        self._is_exposed |= cell != 0
        return from_native(cell, type, (self._heap, *self.owners))

    def _value(self, atom: Atom) -> int:
        return int(self._sizes.item(self._size_slots[atom]))

    def set_size(self, symbol: Atom, value: int) -> None:
        self._sizes[self._size_slots[symbol]] = value

    def copy_of(self, view: View) -> Any:
        """A result of a symbolic size."""
        array = self._read(view)
        try:
            return array.copy()
        except MemoryError:  # It is too late to fail, after the updates. So it takes its slot.
            slot = self._slots[view.buffer.place : view.buffer.place + 1]
            weakref.finalize(array.base, _release, self._release, slot.copy()).atexit = False
            slot[:] = 0
            self._slot_views.clear()
            return array

    def _read(self, view: View) -> Any:
        if (known := self._views.get(id(view))) is not None:
            return known
        type, buffer, *_ = view
        if isinstance(type, ListType):
            return self.exposed(int(self._top_cell(view)), type)
        shape = tuple(
            [size if isinstance(size, int) else self._evaluated(size) for size in type.shape]
        )
        offset: Any = view.offset and self._evaluated(view.offset)
        strides: Any = view.strides and self._evaluated(view.strides)
        layout = shape, offset, strides
        if 0 in shape:
            return np.empty(shape, buffer.dtype)
        item = buffer.dtype.itemsize
        in_bytes = strides and tuple(stride * item for stride in strides)
        array: NDArray[Any] = np.ndarray(
            shape, buffer.dtype, self._memory(buffer), offset * item, in_bytes
        )
        if buffer.home in (Home.ARENA, Home.CONSTANT) and layout == (type.shape, *view[2:]):
            self._views[id(view)] = array
        return array

    def _write(self, view: View, value: Any) -> None:
        if isinstance(view.type, ListType):
            self._top_cell(view)[...] = to_native(value, view.type, self.owners)
            return
        slot = address(self._slots[view.buffer.place]) if view.buffer.home is Home.HEAP else None
        if slot is not None and not self._reserve(slot, value.nbytes):
            raise no_memory(value.nbytes)
        self._read(view)[...] = value

    def _top_cell(self, view: View) -> NDArray[Any]:
        """The word that holds a native list."""
        return np.ndarray((), INT64, self._memory(view.buffer))

    def _memory(self, buffer: Buffer) -> NDArray[Any]:
        if buffer.home is Home.ARENA:
            return self._arena[buffer.place : buffer.place + buffer.nbytes]
        if buffer.home is Home.HEAP:
            where = self._slots.item(buffer.place, 0), self._slots.item(buffer.place, 1)
            if (known := self._slot_views.get(buffer.place)) is None or known[0] != where:
                known = self._slot_views[buffer.place] = where, bytes_at(*where)
            return known[1]
        if buffer.home is Home.ELEMENT:
            size = self._evaluated(buffer.size) * buffer.dtype.itemsize
            return bytes_at(int(self._table[buffer.place]), size)
        if buffer.home is Home.CONSTANT:
            return self._constants[buffer.place]
        return self._given[buffer.home][buffer.place]  # type: ignore[no-any-return]
