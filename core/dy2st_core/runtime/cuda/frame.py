"""One call on the GPU: its memory, and the host's walk over the steps.

Everything goes onto the current stream in order, so the host runs ahead of the device. It waits
only for what it does not know: a condition that no kernel can test, a size that the data decides,
the operands of a collective, and once a call the error word.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, assert_never, cast

import numpy as np

from dy2st_core.codegen.cuda import OPTIONS, THREADS, GeneratedCuda, GpuStep
from dy2st_core.codegen.cuda.checks import Check
from dy2st_core.codegen.cuda.gates import Gated
from dy2st_core.codegen.cuda.launches import DeviceStep
from dy2st_core.codegen.cuda.stacks import StackOverflow
from dy2st_core.codegen.loops.nests import Buffer, Home, Step
from dy2st_core.codegen.loops.steps import (
    Branch,
    Callback,
    Copy,
    Kernel,
    Loop,
    Product,
    Require,
    Reserve,
    SetSizes,
    View,
    Widen,
    walk,
)
from dy2st_core.ir import locate
from dy2st_core.ir.dtypes import UINT8
from dy2st_core.ir.extents import MAX_DIM, Atom, Extent, Size, symbols_of
from dy2st_core.runtime import settings, timeline
from dy2st_core.runtime.callbacks import CallbackServer, no_memory
from dy2st_core.runtime.calls import DeviceMemoryError, fresh
from dy2st_core.runtime.cuda import blas
from dy2st_core.runtime.cuda.devices import upload
from dy2st_core.runtime.cuda.scalars import Knowledge, Watch, asked_by, needs_verdict, place_of
from dy2st_core.runtime.cuda.sizes import NO_SIZE, SizeValues, Slot, allocate
from dy2st_core.runtime.interpreter import Kernels


class GpuCode:
    """A Program's kernels and constants on the current GPU, which all its calls share."""

    def __init__(self, generated: GeneratedCuda) -> None:
        import cupy

        self.generated, self.device = generated, cupy.cuda.runtime.getDevice()
        # CuPy keeps the binary on disk, under a hash of the source, the options and the GPU.
        module = cupy.RawModule(code=generated.source, options=OPTIONS)
        self.launches = {
            step: (module.get_function(call.name), call) for step, call in generated.calls.items()
        }
        steps = list(walk(generated.steps))
        self.watch = Watch(generated)
        self.multiplies = any(isinstance(step, Product) for step in steps)
        # All of them now: no capture may upload one, and no update may be followed by a failure.
        used = set().union(*(step.reads for step in steps))
        fixed = (buffer for buffer in used if buffer.home is Home.CONSTANT)
        self.constants = {buffer: upload(buffer.data) for buffer in fixed}
        # Arithmetic on formulas is slow, so each is made once.
        self.needs = {step: step.by_slot() for step in steps if isinstance(step, Reserve)}
        self.copied_bytes = {
            step: step.source.size * step.source.buffer.dtype.itemsize
            for step in steps
            if isinstance(step, Copy)
        }

    @functools.cached_property
    def activities(self) -> dict[Step, timeline.Activity]:
        """Of each step that is work for the device, in order."""
        work = [s for s in walk(self.generated.steps) if isinstance(s, (DeviceStep, Product, Copy))]
        return {step: _activity(step, number) for number, step in enumerate(work)}

    def blamed(self, error: DeviceMemoryError, home: Home, place: int | None = None) -> Exception:
        """At the line that makes the largest value in that memory."""
        lines = [
            (buffer.nbytes, share, line)
            for step, activity in self.activities.items()
            for buffer in step.writes
            if buffer.home is home and place in (None, buffer.place)
            for line, share in activity.shares
            if line is not None
        ]
        return locate(error, max(lines, key=lambda each: each[:2])[2] if lines else None)


def _activity(step: DeviceStep | Product | Copy, number: int) -> timeline.Activity:
    if isinstance(step, Check) and (op := step.failure.op):
        return timeline.Activity("kernel", op.type, ((op.location, 1.0),), number=number)
    if isinstance(step, Product) or (isinstance(step, DeviceStep) and step.stages):
        stages = [step] if isinstance(step, Product) else list(step.stages)
        return timeline.activity_of(Kernel(set(), set(), [*stages], 1), number)
    return timeline.Activity("kernel", "copy", ((None, 1.0),), number=number)


class GpuFrame(CallbackServer):
    """Each concurrent or nested call takes a frame of its own."""

    def __init__(self, code: GpuCode, kernels: Kernels) -> None:
        storage = code.generated.storage
        super().__init__(kernels)
        self._code, self._generated = code, code.generated
        try:
            self._arena = allocate((storage.arena_bytes,), UINT8)
        except DeviceMemoryError as error:
            raise code.blamed(error, Home.ARENA) from error.__cause__
        self._slots = [Slot() for _ in storage.heap_slots]
        self._lists: dict[int, Any] = {}  # by place; they stay on the host
        self._lasting: dict[Any, Any] = {**code.constants}  # for buffers and views that never move
        self._pinned: dict[Buffer, Any] = {}  # where a scalar arrives
        self._gemms: dict[Product, blas.Gemm] = {}  # of those whose sizes are known
        self._sizes = SizeValues()
        self._given: dict[Home, Sequence[Any]] = {}
        self._known = Knowledge(code.watch, {})
        self._blas: blas.Blas | None = None
        self._stream, self._tf32, self._is_status_clear = 0, False, False
        self._last_stream: Any = None
        self._reset_capacities()

    def _reset_capacities(self) -> None:
        for capacity in self._generated.capacities:
            self.set_size(capacity, 1)

    def call(
        self,
        arguments: Sequence[Any],
        residents: Sequence[Any],
        numbers: Mapping[int, int] | None = None,
    ) -> list[Any]:
        """Run the steps on contiguous arrays, and return the results that are not updates.

        `numbers` are the host's copies of scalar arguments, by position.
        """
        import cupy

        stream = cupy.cuda.get_current_stream()
        if self._last_stream is not None and self._last_stream.ptr != stream.ptr:
            self._last_stream.synchronize()  # The last call's kernels may still be using the arena.
        self._last_stream, self._stream = stream, stream.ptr
        if self._code.multiplies:
            self._blas = blas.blas_for(self._code.device, self._stream)
            self._tf32 = settings.tf32()
        while True:
            self._known = Knowledge(self._code.watch, numbers or {})
            try:
                return self._attempt(arguments, residents)
            except StackOverflow as overflow:
                self.set_size(overflow.capacity, overflow.trips + overflow.trips // 4)
            except MemoryError:
                self._reset_capacities()  # or calls of fewer trips would fail too
                raise
            finally:
                self._given, self._lists = {}, {}

    def _attempt(self, arguments: Sequence[Any], residents: Sequence[Any]) -> list[Any]:
        params, views = self._generated.params, self._generated.results
        word = self._generated.status.word
        results = [*map(self._room_for_result, views)]
        table = [*arguments, *results]
        self._given = {Home.ARGUMENT: table, Home.RESULT: table, Home.RESIDENT: residents}
        for view, value in zip(params, (*arguments, *residents), strict=True):
            if view.buffer.home is Home.OBJECT:
                self._write(view, value)
            elif view.type.is_symbolic:
                self._take_sizes(view, value.shape)
        if not self._is_status_clear:
            self._memory(word).data.memset_async(0, word.nbytes)
        self._is_status_clear = False
        try:
            self._perform(table, len(arguments))
        except Exception:
            self._learn([word])  # A check that failed before this is the cause, and is raised.
            raise
        self._learn([word])
        self._is_status_clear = True
        pairs = zip(views, results, strict=True)
        return [self._result(view) if result is None else result for view, result in pairs]

    def _room_for_result(self, view: View) -> Any:
        if not view.type.is_static or view.type.is_symbolic:
            return None
        try:
            return allocate(view.type.shape, view.type.dtype)
        except DeviceMemoryError as error:
            raise self._code.blamed(error, Home.RESULT, view.buffer.place) from error.__cause__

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

    def _perform(self, table: list[Any], arguments: int) -> None:
        """`table` has so many `arguments`, and then the results."""
        self._walk(self._generated.steps)

    def _walk(self, steps: Sequence[Step]) -> None:
        for step in steps:
            self._step(step, self._walk)

    def _step(self, given: Step, run: Callable[[Sequence[Step]], None]) -> None:
        """`run` gets each body that is taken."""
        step = cast("GpuStep", given)
        if isinstance(step, (DeviceStep, Product, Copy)):
            self._queue(step)
        elif isinstance(step, Gated) and place_of(step.condition) not in self._known:
            run(step.then)
            run(step.otherwise)
        elif isinstance(step, Branch):
            run(step.then if self._scalar(step.condition) else step.otherwise)
        elif isinstance(step, Loop):
            while self._scalar(step.condition):
                run(step.body)
        elif isinstance(step, Callback):
            if needs_verdict(step):
                self._learn([self._generated.status.word])
            self._call_back(step)
            for place in step.released:
                self._lists.pop(place, None)
        elif isinstance(step, SetSizes):
            self._set_sizes(step)
        elif isinstance(step, Require):
            if not self._is_met(step):
                self._call_back(step.failure)
        elif isinstance(step, Reserve):
            self._reserve(step)
        elif isinstance(step, Widen):
            self._widen(step)
        else:
            assert_never(step)
        self._known.after(step)

    # ---- Work for the device, which never waits or allocates ----

    def _queue(self, step: Step) -> None:
        if isinstance(step, Product):
            self._multiply(step)
        elif isinstance(step, Copy):
            if size := self._count(self._code.copied_bytes[step]):
                target, source = map(self._memory, (step.target.buffer, step.source.buffer))
                target.data.copy_from_device_async(source.data, size)
        elif isinstance(step, DeviceStep):
            kernel, (_, buffers, atoms, blocks) = self._code.launches[step]
            if count := self._count(blocks):
                sizes = [np.int64(self._sizes[atom]) for atom in atoms]
                arguments = *map(self._memory, buffers), *sizes
                if step.halves is None:
                    kernel((count,), (THREADS,), arguments)
                else:
                    for stage in range((self._count(step.halves) - 1).bit_length()):
                        kernel((count,), (THREADS,), (*arguments, np.int64(stage)))

    def _multiply(self, step: Product) -> None:
        a, b, result = step.a, step.b, self._memory(step.c).data
        if (gemm := self._gemms.get(step)) is None:
            layout = (*step.batch, step.m, step.n, step.k), a.strides, b.strides
            numbers = [tuple(map(self._sizes.__getitem__, sizes)) for sizes in layout]
            if 0 in numbers[0]:
                if size := self._sizes[step.c.size] * step.c.dtype.itemsize:
                    result.memset_async(0, size)
                return
            gemm = blas.plan(a.buffer.dtype, step.c.dtype, *numbers)
            if not symbols_of(layout):
                self._gemms[step] = gemm
        left, right = (
            self._memory(x.buffer).data.ptr + self._sizes[x.offset] * x.buffer.dtype.itemsize
            for x in (a, b)
        )
        assert self._blas is not None
        self._blas.multiply(gemm, left, right, result.ptr, self._stream, self._tf32)

    # ---- Waiting ----

    def _pin(self, buffer: Buffer) -> Any:
        if buffer not in self._pinned:
            import cupyx

            self._pinned[buffer] = cupyx.empty_pinned((1,), buffer.dtype)
        return self._pinned[buffer]

    def _scalar(self, buffer: Buffer) -> int:
        self._learn([buffer])
        return self._known[place_of(buffer)]

    def _learn(self, buffers: Sequence[Buffer], wait: Callable[[], None] | None = None) -> None:
        """Get these scalars in at most one wait, and raise the error of a check that has failed."""
        if not (missing := self._known.to_fetch(buffers)):
            return
        import cupy

        for buffer in missing:
            self._array(buffer, (1,), 0, None).get(out=self._pin(buffer), blocking=False)
        (wait or cupy.cuda.get_current_stream().synchronize)()
        self._known.update({place_of(x): int(self._pinned[x][0]) for x in missing})
        status = self._generated.status
        if (number := self._known[place_of(status.word)]) > 0:
            self._call_back(status.failures[number - 1])
            raise AssertionError("a check failed on the device, and passed on the host")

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
        self._learn(asked_by(step))
        values = [
            (symbol, self._scalar(x) if isinstance(x, Buffer) else self._sizes[x])
            for symbol, x in step.values.items()
            if x is not None
        ]
        for symbol, value in values:
            self.set_size(symbol, value)

    def _is_met(self, step: Require) -> bool:
        first, second = map(self._sizes.__getitem__, step.sizes)
        return first != NO_SIZE and (first == second if step.equal else first <= second)

    def _reserve(self, step: Reserve) -> None:
        for slot, needed in self._code.needs[step]:
            try:
                self._slots[slot].reserve(self._sizes[needed])
            except DeviceMemoryError as error:
                raise self._code.blamed(error, Home.HEAP, slot) from error.__cause__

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
        else:
            array = upload(buffer.data)  # which only a failure shows
        self._lasting[buffer] = array
        return array
