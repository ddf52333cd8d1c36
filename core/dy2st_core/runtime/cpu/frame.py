"""The memory of one call of generated code, and the Python that serves its requests."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dy2st_core.codegen import tuning
from dy2st_core.codegen.cpu import Generated
from dy2st_core.codegen.loops.nests import Buffer, Home
from dy2st_core.codegen.loops.steps import Callback, View
from dy2st_core.ir import ListType, Location, Purity, locate, show_shape
from dy2st_core.ir.dtypes import INT64
from dy2st_core.runtime.cpu.libraries import Entry
from dy2st_core.runtime.cpu.memory import address, aligned_copy, aligned_empty, bytes_at
from dy2st_core.runtime.cpu.stacks import from_native, to_native
from dy2st_core.runtime.interpreter import run_op
from dy2st_core.runtime.straight_line import numpy_kernel

UNUSUAL_ARGUMENT, HEAP_FULL, POLL = -1, -2, -3  # as in driver.h
FIRST_HEAP_BYTES = 1 << 16
_FIELDS = (
    "driver arena table residents signature resume heap heap_end heap_start wanted budget timers"
)


class _State(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in _FIELDS.split())


class _Direct(NamedTuple):
    """A callback that gives one tensor of a run-time shape. A growing loop makes many a trip."""

    kernel: Callable[..., Any]
    inputs: Sequence[View | int]  # in generated code's memory, or the slot of an object
    borrowed: Sequence[int]  # which inputs are the former
    slot: int
    released: Sequence[int]
    location: Location | None

    @classmethod
    def of(cls, callback: Callback) -> _Direct | None:
        op, views = callback.op, (*callback.inputs, *callback.outputs)
        if op is None or op.blocks or op.primitive.multiple or op.purity is Purity.EFFECT:
            return None
        if _is_borrowed(views[-1]) or any(isinstance(view.type, ListType) for view in views):
            return None
        inputs = [view if _is_borrowed(view) else view.buffer.place for view in callback.inputs]
        borrowed = [index for index, view in enumerate(callback.inputs) if _is_borrowed(view)]
        kernel, slot = numpy_kernel(op.primitive, op.attrs), views[-1].buffer.place
        return cls(kernel, inputs, borrowed, slot, callback.released, op.location)


class Code:
    """A loaded Program, with what all its calls share."""

    def __init__(self, generated: Generated, entry: Entry, arguments: int) -> None:
        self.generated, self.entry = generated, entry
        # A process that meets ever new shapes would otherwise run out of memory mappings.
        weakref.finalize(self, entry.unload).atexit = False
        self.idle: list[Frame] = []  # each concurrent or nested call takes a frame of its own
        self.direct = {step: _Direct.of(step) for step in generated.driver.callbacks}
        self.timers = np.zeros((len(generated.driver.kernels), 2), INT64)
        self.constants = {b.place: _constant(b) for b in generated.driver.constants}
        signature = [id(np.ndarray), arguments + len(generated.results), arguments]
        for type, buffer, *_ in generated.params[:arguments]:
            shape: Any = () if isinstance(type, ListType) else type.shape
            is_object = buffer.home is Home.OBJECT
            signature += [0, -1] if is_object else [id(buffer.dtype), len(shape), *shape]
        self.signature = np.array(signature, INT64)


def _constant(buffer: Buffer) -> NDArray[Any]:
    if buffer.data is None:
        return np.zeros(buffer.size, buffer.dtype)
    # Large ones are not worth holding twice.
    is_small = buffer.nbytes <= FIRST_HEAP_BYTES
    return (
        aligned_copy(buffer.data) if is_small else np.require(buffer.data, requirements=("C", "A"))
    )


class Frame:
    """An arena, a table of pointers, and a heap for lists. See dy_frame in driver.h."""

    def __init__(self, code: Code) -> None:
        generated = code.generated
        # Not `code` itself: with no cycle, the arena is freed as soon as its Executable is.
        self._callbacks, self._resume = generated.driver.callbacks, code.entry.resume
        self._constants, self._direct = code.constants, code.direct
        self._arena = aligned_empty((generated.arena_bytes,), np.uint8)
        self._table = np.zeros(generated.driver.slots, INT64)
        for slot, array in code.constants.items():
            self._table[slot] = address(array)
        self._state = _State(
            driver=code.entry.address,
            arena=address(self._arena),
            table=address(self._table),
            signature=address(code.signature),
            budget=tuning.WORK_BETWEEN_POLLS,
            timers=address(code.timers),
        )
        self.address = ctypes.addressof(self._state)
        self.objects: list[Any] = [None] * generated.object_slots
        self.owners: list[Any] = []  # of the memory that this call's lists lie in
        self._chunk: NDArray[Any] | None = None  # the heap's latest and largest
        self._chunk_bytes = FIRST_HEAP_BYTES
        self._is_exposed = False  # whether Python may still hold a list that lies in the heap
        self._views: dict[int, NDArray[Any]] = {}  # of the arena, by the id of their View
        self._given: dict[Home, Sequence[Any]] = {}

    def serve(self, request: int, arrays: Sequence[Any], residents: Sequence[Any]) -> None:
        """Answer the driver until it is done. After a poll, Python has seen any signal."""
        self._given = {Home.ARGUMENT: arrays, Home.RESULT: arrays, Home.RESIDENT: residents}
        with np.errstate(all="ignore"):
            while request:
                if request > 0:
                    self._call_back(self._callbacks[request - 1])
                elif request == HEAP_FULL:
                    self._grow_heap()
                request = self._resume(self.address)

    def reset(self) -> None:
        """Let go of all that the last call used. The heap is kept, unless its lists live on."""
        self._given, self.objects = {}, [None] * len(self.objects)
        if self._is_exposed:
            self._state.heap_start = self._state.heap_end = 0
            self._chunk, self._is_exposed = None, False
        self.owners = [] if self._chunk is None else [self._chunk]

    def exposed(self, cell: int, type: ListType) -> Any:
        """A native list as a Python one."""
        self._is_exposed = True
        return from_native(cell, type, self.owners)

    def _grow_heap(self) -> None:
        if self._chunk is not None:
            self._chunk_bytes *= 2
        self._chunk_bytes = max(self._chunk_bytes, self._state.wanted)
        self._chunk = aligned_empty((self._chunk_bytes,), np.uint8)
        self.owners.append(self._chunk)
        start = address(self._chunk)
        self._state.heap = self._state.heap_start = start
        self._state.heap_end = start + self._chunk_bytes

    def _call_directly(self, direct: _Direct) -> None:
        objects = self.objects
        inputs = [self._array(x) if isinstance(x, View) else objects[x] for x in direct.inputs]
        try:
            value = np.asarray(direct.kernel(*inputs))
        except Exception as error:
            raise locate(error, direct.location)  # noqa: B904 - it is the same error
        for index in direct.borrowed:
            if np.may_share_memory(inputs[index], value):
                value = value.copy()
        objects[direct.slot] = value
        for slot in direct.released:
            objects[slot] = None

    def _call_back(self, callback: Callback) -> None:
        if (direct := self._direct[callback]) is not None:
            self._call_directly(direct)
            return
        op, inputs = callback.op, [self._read(view) for view in callback.inputs]
        if op is not None and callback.takes_outputs:
            assert op.primitive.kernel is not None
            op.primitive.kernel(np, *inputs, **op.attrs, out=[*map(self._array, callback.outputs)])
        else:
            if _may_keep_inputs(callback):
                pairs = zip(callback.inputs, inputs, strict=True)
                inputs = [x.copy() if _is_borrowed(view) else x for view, x in pairs]
            outputs = inputs if op is None else run_op(op, inputs)
            for view, value in zip(callback.outputs, outputs, strict=False):
                self._write(callback, view, value, inputs)
        for slot in callback.released:
            self.objects[slot] = None

    def _read(self, view: View) -> Any:
        if view.buffer.home is Home.OBJECT:
            return self.objects[view.buffer.place]
        array = self._array(view)
        return self.exposed(int(array), view.type) if isinstance(view.type, ListType) else array

    def _write(self, callback: Callback, view: View, value: Any, inputs: Sequence[Any]) -> None:
        if view.buffer.home is Home.OBJECT:
            if isinstance(value, np.ndarray):
                for source, x in zip(callback.inputs, inputs, strict=True):
                    if _is_borrowed(source) and np.may_share_memory(x, value):
                        value = value.copy()
            self.objects[view.buffer.place] = value
        elif isinstance(view.type, ListType):
            self._array(view)[...] = to_native(value, view.type, self.owners)
        elif value.shape == view.type.shape:
            self._array(view)[...] = value
        else:  # a size that was known only at run time is not the one that it had to match
            shapes = f"{show_shape(value.shape)} where {show_shape(view.type.shape)} is needed"
            error = ValueError(f"the result has shape {shapes}")
            raise locate(error, callback.op.location if callback.op else None)

    def _array(self, view: View) -> NDArray[Any]:
        if (known := self._views.get(id(view))) is not None:
            return known
        type, buffer, offset, strides = view
        shape: Any = () if isinstance(type, ListType) else type.shape
        if not buffer.size:
            return np.empty(shape, buffer.dtype)
        item = buffer.dtype.itemsize
        in_bytes = strides and tuple(stride * item for stride in strides)
        array: NDArray[Any] = np.ndarray(
            shape, buffer.dtype, self._memory(buffer), offset * item, in_bytes
        )
        if buffer.home in (Home.ARENA, Home.CONSTANT):
            self._views[id(view)] = array
        return array

    def _memory(self, buffer: Buffer) -> NDArray[Any]:
        if buffer.home is Home.ARENA:
            return self._arena[buffer.place : buffer.place + buffer.nbytes]
        if buffer.home is Home.ELEMENT:
            return bytes_at(int(self._table[buffer.place]), buffer.nbytes)
        if buffer.home is Home.CONSTANT:
            return self._constants[buffer.place]
        return self._given[buffer.home][buffer.place]  # type: ignore[no-any-return]


def _is_borrowed(view: View) -> bool:
    """Whether it is a tensor in memory that generated code may write again."""
    return view.buffer.home is not Home.OBJECT and not isinstance(view.type, ListType)


def _may_keep_inputs(callback: Callback) -> bool:
    if callback.op is not None and callback.op.primitive.purity is Purity.EFFECT:
        return callback.may_fail  # a print or an error may hold on to them; a collective does not
    return any(isinstance(view.type, ListType) for view in callback.outputs)
