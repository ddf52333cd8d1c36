"""One call on the GPU: its arena, and the host's walk over the steps.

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
    View,
)
from dy2st_core.ir import TensorType
from dy2st_core.ir.extents import Atom, Extent, evaluate
from dy2st_core.runtime.callbacks import CallbackServer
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
            step: (module.get_function(call.name), (call.blocks,), call.buffers)
            for step, call in generated.calls.items()
        }


class GpuFrame(CallbackServer):
    """Each concurrent or nested call takes a frame of its own."""

    def __init__(self, code: GpuCode, kernels: Kernels) -> None:
        import cupy

        super().__init__(code.generated.object_slots, cupy, kernels)
        self._launches, self._constants = code.launches, code.constants
        self._generated = code.generated
        self._arena = cupy.empty(code.generated.arena_bytes, np.uint8)
        self._lasting: dict[Any, Any] = {}  # the arrays for buffers and views that never move
        self._symbols: dict[Atom, int] = {}
        self._given: dict[Home, Sequence[Any]] = {}

    def call(self, arguments: Sequence[Any], residents: Sequence[Any]) -> list[Any]:
        """Run the steps on contiguous arrays, and return the results that are not updates."""
        import cupy

        params, views = self._generated.params, self._generated.results
        results = [cupy.empty(v.type.shape, v.type.dtype) if _is_array(v) else None for v in views]
        table = [*arguments, *results]
        self._given = {Home.ARGUMENT: table, Home.RESULT: table, Home.RESIDENT: residents}
        for view, value in zip(params, (*arguments, *residents), strict=True):
            if not _is_array(view):
                self.objects[view.buffer.place] = value
        try:
            self._run(self._generated.steps)
            pairs = zip(views, results, strict=True)
            return [result if _is_array(view) else self._read(view) for view, result in pairs]
        finally:
            self._given, self.objects = {}, [None] * self._generated.object_slots

    def _run(self, steps: Sequence[Step]) -> None:
        for step in cast("Sequence[GpuStep]", steps):
            if isinstance(step, (Launch, Scan)):
                kernel, grid, buffers = self._launches[step]
                kernel(grid, (THREADS,), tuple(map(self._memory, buffers)))
            elif isinstance(step, Product):
                self._multiply(step)
            elif isinstance(step, Copy):
                if size := step.target.buffer.nbytes:
                    target, source = map(self._memory, (step.target.buffer, step.source.buffer))
                    target.data.copy_from_device_async(source.data, size)
            elif isinstance(step, Branch):
                self._run(step.then if self._holds(step.condition) else step.otherwise)
            elif isinstance(step, Loop):
                while self._holds(step.condition):
                    self._run(step.body)
            elif isinstance(step, Callback):
                self._call_back(step)
            elif not isinstance(step, Declare):
                assert_never(step)

    def _holds(self, condition: Buffer) -> bool:
        if condition.home is Home.CONSTANT:
            return bool(condition.data)
        return bool(self._memory(condition).item())

    def _multiply(self, step: Product) -> None:
        import cupy

        def matrices(operand: Matrices, *shape: int) -> Any:
            type = TensorType(step.c.dtype, (*step.batch, *shape))
            return self._read(View(type, operand.buffer, operand.offset, operand.strides))

        out = self._read(View(TensorType(step.c.dtype, (*step.batch, step.m, step.n)), step.c))
        cupy.matmul(matrices(step.a, step.m, step.k), matrices(step.b, step.k, step.n), out=out)

    def _value(self, atom: Atom) -> int:
        return evaluate(Extent(1, (atom,)), dict(self._symbols))

    def set_size(self, symbol: Atom, value: int) -> None:
        self._symbols[symbol] = value

    def _write(self, view: View, value: Any) -> None:
        self._xp.copyto(self._read(view), value)

    def _read(self, view: View) -> Any:
        import cupy

        type, buffer, offset, strides = view
        if buffer.home is Home.OBJECT:
            return self.objects[buffer.place]
        if (array := self._lasting.get(view)) is None:
            item = buffer.dtype.itemsize
            in_bytes = tuple(stride * item for stride in strides) if strides else None
            start = self._memory(buffer).data + offset * item
            array = cupy.ndarray(type.shape, buffer.dtype, start, in_bytes)
            if buffer.home not in self._given:
                self._lasting[view] = array
        return array

    def _memory(self, buffer: Buffer) -> Any:
        """A contiguous array over all of the buffer, of whatever shape."""
        if (array := self._lasting.get(buffer)) is not None:
            return array
        if buffer.home in self._given:
            return self._given[buffer.home][buffer.place]
        import cupy

        if buffer.home is Home.ARENA:
            array = cupy.ndarray((buffer.size,), buffer.dtype, self._arena.data + buffer.place)
        elif (array := self._constants.get(buffer)) is None:
            array = self._constants[buffer] = cupy.asarray(buffer.data, order="C")
        self._lasting[buffer] = array
        return array


def _is_array(view: View) -> bool:
    """Whether it lies in planned memory, which later steps may write again."""
    return view.buffer.home is not Home.OBJECT
