"""One call on the GPU: its memory, and the host's walk over the steps.

Everything goes onto the current stream in order, so the host runs ahead of the device. It waits
only where it reads: a condition, the operands of a collective, or a size that the data decides.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, assert_never, cast

import numpy as np

from dy2st_core.codegen.cuda import OPTIONS, THREADS, GeneratedCuda, GpuStep
from dy2st_core.codegen.cuda.launches import Launch, Scan
from dy2st_core.codegen.loops.nests import Buffer, Home, Step
from dy2st_core.codegen.loops.steps import (
    Branch,
    Callback,
    Copy,
    Declare,
    Loop,
    Matrices,
    Product,
    Require,
    Reserve,
    SetSizes,
    View,
    Widen,
    walk,
)
from dy2st_core.ir.extents import MAX_DIM, Atom, Extent, Size
from dy2st_core.ir.types import sized_type
from dy2st_core.runtime.callbacks import CallbackServer, no_memory
from dy2st_core.runtime.calls import fresh
from dy2st_core.runtime.cuda.sizes import NO_SIZE, SizeValues, Slot
from dy2st_core.runtime.interpreter import Kernels


class GpuCode:
    """A Program's kernels and constants on the current GPU, which all its calls share."""

    def __init__(self, generated: GeneratedCuda) -> None:
        import cupy

        self.generated = generated
        self.constants: dict[Buffer, Any] = {}
        # CuPy keeps the binary on disk, under a hash of the source, the options and the GPU.
        module = cupy.RawModule(code=generated.source, options=OPTIONS)
        self.launches = {
            step: (module.get_function(call.name), call) for step, call in generated.calls.items()
        }
        # Arithmetic on formulas is slow, so each is made once.
        steps = list(walk(generated.steps))
        self.needs = {step: step.by_slot() for step in steps if isinstance(step, Reserve)}
        self.copied_bytes = {
            step: step.source.size * step.source.buffer.dtype.itemsize
            for step in steps
            if isinstance(step, Copy)
        }


class GpuFrame(CallbackServer):
    """Each concurrent or nested call takes a frame of its own."""

    def __init__(self, code: GpuCode, kernels: Kernels) -> None:
        import cupy

        storage = code.generated.storage
        super().__init__(kernels)
        self._code, self._generated = code, code.generated
        self._arena = cupy.empty(storage.arena_bytes, np.uint8)
        self._slots = [Slot() for _ in storage.heap_slots]
        self._lists: dict[int, Any] = {}  # by place; they stay on the host
        self._lasting: dict[Any, Any] = {}  # the arrays for buffers and views that never move
        self._sizes = SizeValues()
        self._given: dict[Home, Sequence[Any]] = {}

    def call(self, arguments: Sequence[Any], residents: Sequence[Any]) -> list[Any]:
        """Run the steps on contiguous arrays, and return the results that are not updates."""
        import cupy

        params, views = self._generated.params, self._generated.results
        results = [
            cupy.empty(type.shape, type.dtype) if type.is_static and not type.is_symbolic else None
            for type, *_ in views
        ]
        table = [*arguments, *results]
        self._given = {Home.ARGUMENT: table, Home.RESULT: table, Home.RESIDENT: residents}
        try:
            for view, value in zip(params, (*arguments, *residents), strict=True):
                if view.buffer.home is Home.OBJECT:
                    self._write(view, value)
                elif view.type.is_symbolic:
                    self._take_sizes(view, value.shape)
            self._run(self._generated.steps)
            pairs = zip(views, results, strict=True)
            return [self._result(view) if result is None else result for view, result in pairs]
        finally:
            self._given, self._lists = {}, {}

    def _take_sizes(self, param: View, shape: Sequence[int]) -> None:
        if max(shape) > MAX_DIM:
            raise ValueError(f"A dim of an input is larger than {MAX_DIM}.")
        for size, found in zip(param.type.shape, shape, strict=True):
            if isinstance(size, Extent):
                self.set_size(size.atoms[0], found)

    def _result(self, view: View) -> Any:
        """One that is a list, or has a symbolic size."""
        value = self._read(view)
        try:
            return fresh(value)
        except MemoryError:  # It is too late to fail, after the updates. So it takes its slot.
            if view.buffer.home is Home.HEAP:
                self._slots[view.buffer.place].release()
            return value

    def _run(self, steps: Sequence[Step]) -> None:
        for step in cast("Sequence[GpuStep]", steps):
            if isinstance(step, (Launch, Scan)):
                self._launch(step)
            elif isinstance(step, Product):
                self._multiply(step)
            elif isinstance(step, Copy):
                if size := self._count(self._code.copied_bytes[step]):
                    target, source = map(self._memory, (step.target.buffer, step.source.buffer))
                    target.data.copy_from_device_async(source.data, size)
            elif isinstance(step, Branch):
                self._run(step.then if self._scalar(step.condition) else step.otherwise)
            elif isinstance(step, Loop):
                while self._scalar(step.condition):
                    self._run(step.body)
            elif isinstance(step, Callback):
                self._call_back(step)
                for place in step.released:
                    self._lists.pop(place, None)
            elif isinstance(step, SetSizes):
                self._set_sizes(step)
            elif isinstance(step, Require):
                first, second = map(self._sizes.__getitem__, step.sizes)
                if first == NO_SIZE or (first != second if step.equal else first > second):
                    self._call_back(step.failure)
            elif isinstance(step, Reserve):
                for slot, needed in self._code.needs[step]:
                    self._slots[slot].reserve(self._sizes[needed])
            elif isinstance(step, Widen):
                self._widen(step)
            elif not isinstance(step, Declare):
                assert_never(step)

    def _launch(self, step: Launch | Scan) -> None:
        kernel, (_, buffers, atoms, blocks) = self._code.launches[step]
        if count := self._count(blocks):
            sizes = [np.int64(self._sizes[atom]) for atom in atoms]
            kernel((count,), (THREADS,), (*map(self._memory, buffers), *sizes))

    def _scalar(self, buffer: Buffer) -> int:
        return int((buffer.data if buffer.home is Home.CONSTANT else self._memory(buffer)).item())

    def _multiply(self, step: Product) -> None:
        import cupy

        def matrices(operand: Matrices, *shape: Size) -> Any:
            type = sized_type(step.c.dtype, (*step.batch, *shape))
            return self._read(View(type, operand.buffer, operand.offset, operand.strides))

        out = self._read(View(sized_type(step.c.dtype, (*step.batch, step.m, step.n)), step.c))
        if not self._sizes[step.k]:
            out[...] = 0
        elif out.size:
            cupy.matmul(matrices(step.a, step.m, step.k), matrices(step.b, step.k, step.n), out=out)

    # ---- Symbolic sizes ----

    def _value(self, atom: Atom) -> int:
        return self._sizes[atom]

    def set_size(self, symbol: Atom, value: int) -> None:
        self._sizes.define(symbol, value)

    def _count(self, size: Size) -> int:
        if (count := self._sizes[size]) < 0:
            raise no_memory(count)
        return count

    def _set_sizes(self, step: SetSizes) -> None:
        values = [
            (symbol, self._scalar(x) if isinstance(x, Buffer) else self._sizes[x])
            for symbol, x in step.values.items()
            if x is not None
        ]
        for symbol, value in values:
            self.set_size(symbol, value)

    def _widen(self, step: Widen) -> None:
        rows, used, before, after = map(self._count, (step.rows, step.used, *step.pitches))
        in_place = (step.target.home, step.target.place) == (step.source.home, step.source.place)
        if not rows * used or (in_place and (rows == 1 or before == after)):
            return
        target, source = (
            self._array(buffer, (rows, used), 0, (pitch, 1))
            for buffer, pitch in ((step.target, after), (step.source, before))
        )
        # Threads run in any order, so rows cannot move over each other. It is rare: room doubles.
        target[...] = source.copy() if in_place else source

    # ---- Memory ----

    def _write(self, view: View, value: Any) -> None:
        if view.buffer.home is Home.OBJECT:
            self._lists[view.buffer.place] = value
            return
        if view.buffer.home is Home.HEAP:
            self._slots[view.buffer.place].reserve(value.nbytes)
        self._read(view)[...] = value

    def _read(self, view: View) -> Any:
        if view.buffer.home is Home.OBJECT:
            return self._lists[view.buffer.place]
        if (array := self._lasting.get(view)) is None:
            layout = view.type.shape, view.offset, view.strides
            numbers = self._evaluated(layout)
            array = self._array(view.buffer, *numbers)
            if view.buffer.home in (Home.ARENA, Home.CONSTANT) and numbers == layout:
                self._lasting[view] = array
        return array

    def _array(
        self, buffer: Buffer, shape: Sequence[int], offset: int, strides: Sequence[int] | None
    ) -> Any:
        import cupy

        if 0 in shape:  # Its offset may then lie anywhere.
            return cupy.empty(shape, buffer.dtype)
        item = buffer.dtype.itemsize
        in_bytes = tuple(stride * item for stride in strides) if strides else None
        start = self._memory(buffer).data + offset * item
        return cupy.ndarray(shape, buffer.dtype, start, in_bytes)

    def _memory(self, buffer: Buffer) -> Any:
        """A contiguous array over all of the buffer, of whatever shape."""
        if (array := self._lasting.get(buffer)) is not None:
            return array
        if buffer.home in self._given:
            return self._given[buffer.home][buffer.place]
        if buffer.home is Home.HEAP:
            return self._slots[buffer.place].array(buffer.dtype)
        import cupy

        if buffer.home is Home.ARENA:
            array = cupy.ndarray((buffer.size,), buffer.dtype, self._arena.data + buffer.place)
        elif (array := self._code.constants.get(buffer)) is None:
            array = self._code.constants[buffer] = cupy.asarray(buffer.data, order="C")
        self._lasting[buffer] = array
        return array
