"""Runs each segment of a plan as one launch of a CUDA graph, with `if` and `while` as its nodes.

A graph holds sizes and addresses, so those are its key. A key that is new is walked, and one that
comes again is captured. Arguments and results would move with every call, so the frame has its own.
"""

from __future__ import annotations

import contextlib
import functools
import time
import warnings
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dy2st_core.codegen.cuda import GeneratedCuda
from dy2st_core.codegen.cuda.launches import DeviceStep
from dy2st_core.codegen.cuda.segments import Segment, cut, decides
from dy2st_core.codegen.loops.nests import Buffer, Home, Step
from dy2st_core.codegen.loops.steps import Branch, Copy, Loop, Product, Require, Reserve, walk
from dy2st_core.ir.extents import Atom, symbols_of
from dy2st_core.runtime.cuda.frame import GpuCode, GpuFrame
from dy2st_core.runtime.cuda.scalars import place_of
from dy2st_core.runtime.cuda.sizes import Slot
from dy2st_core.runtime.interpreter import Kernels

# A segment keeps the latest so many keys. A short one may be a loop's body, with a key each trip.
FEWEST_KEYS, MOST_STEPS = 32, 8192
_MOST_COPIED_BYTES = 16 << 20  # A larger tensor stays put, and CuPy's pool repeats its addresses.
_SPIN_SECONDS, _NAP_SECONDS = 0.05, 0.001
_WARP = 32
_NOT_READY = 600  # cudaError_t

# A handle counts only if its bit is set in `sides`. After a failure, nothing is entered.
DECISIONS = """\
#define DY_KERNEL extern "C" __global__ void
typedef unsigned char u8;
typedef long long i64;
typedef unsigned long long u64;
extern "C" __device__ void cudaGraphSetConditional(u64, unsigned);

DY_KERNEL branch(const u8 *holds, const i64 *word, u64 side1, u64 side2, i64 sides) {
  if (threadIdx.x) return;
  if (sides & 1) cudaGraphSetConditional(side1, !*word && *holds);
  if (sides & 2) cudaGraphSetConditional(side2, !*word && !*holds);
}

DY_KERNEL repeat(const u8 *holds, i64 *word, u64 stop, u64 side) {
  if (threadIdx.x) return;
  if (*(const volatile i64 *)stop && !*word) *word = -1;
  cudaGraphSetConditional(side, !*word && *holds);
}
"""


def require_libraries() -> None:
    try:
        from cuda.core import __version__
        from nvmath.bindings import cublas  # noqa: F401

        if [*map(int, __version__.split(".")[:2])] < [1, 3]:  # Other packages bring older ones.
            raise ImportError(f"cuda-core is {__version__}, not 1.3 or later")
    except ImportError as error:
        raise RuntimeError(
            f"DY2ST_CUDA_GRAPHS is 1, which needs cuda-core and nvmath-python ({error}). Install "
            "them with `pip install 'dy2st[cuda13]'`, or 'dy2st[cuda12]', or unset it."
        ) from error


@functools.cache
def _decisions(device: int) -> tuple[Any, Any]:
    import cupy

    module = cupy.RawModule(code=DECISIONS)
    return module.get_function("branch"), module.get_function("repeat")


class _Replayed:
    """A segment, all that its graphs depend on, and those graphs."""

    def __init__(self, segment: Segment, code: GpuCode) -> None:
        self.steps, inner = segment.steps, list(walk(segment.steps))
        self.beforehand = [step for step in inner if isinstance(step, (Reserve, Require))]
        self.symbols = list(frozenset().union(*(_symbols(s, code.generated) for s in inner)))
        used = (buffer for step in inner for buffer in step.reads | step.writes if buffer.size != 0)
        moving = (x for x in used if x.home not in (Home.ARENA, Home.CONSTANT, Home.OBJECT))
        self.moving = list({place_of(buffer): buffer for buffer in moving}.values())
        self.written = code.watch.written_by(inner)
        self.loops = any(isinstance(step, Loop) for step in inner)
        self.graphs: OrderedDict[Any, Any] = OrderedDict()  # None for a key that has come once
        self.most_keys, self.is_refused = max(FEWEST_KEYS, MOST_STEPS // len(inner)), False


def _symbols(step: Step, generated: GeneratedCuda) -> frozenset[Atom]:
    if isinstance(step, DeviceStep):
        call = generated.calls[step]
        return symbols_of(call.blocks, step.halves).union(*(atom.symbols for atom in call.sizes))
    if isinstance(step, Product):
        return symbols_of(step.a[1:], step.b[1:], step.batch, step.m, step.n, step.k)
    return symbols_of(step.source.size) if isinstance(step, Copy) else frozenset()


class GraphFrame(GpuFrame):
    def __init__(self, code: GpuCode, kernels: Kernels) -> None:
        import cupyx

        super().__init__(code, kernels)
        # Loops read the request to stop from the host's memory. A copy, a new stream or pinning
        # could each wait for the very loop that is to be stopped.
        self._stop = cupyx.empty_pinned((1,), np.int64)
        self._stop[0] = 0
        self._pin(code.generated.status.word)
        self._parts: dict[int, list[Step | _Replayed]] = {}  # by the id of a list of steps
        self._fixed: dict[int, Slot] = {}  # by place in the table of arguments and results
        self._branch, self._repeat = _decisions(code.device)

    def _perform(self, table: list[Any], arguments: int) -> None:
        params, moved = self._generated.params, {}
        for place, array in enumerate(table):
            is_updated = place < arguments and params[place].buffer.updated
            if 0 < getattr(array, "nbytes", 0) <= _MOST_COPIED_BYTES and not is_updated:
                slot = self._fixed.get(place) or self._fixed.setdefault(place, Slot())
                slot.reserve(array.nbytes)
                moved[place], table[place] = array, slot.array(array.dtype)
                if place < arguments:
                    table[place].data.copy_from_device_async(array.data, array.nbytes)
        self._replay_all(self._generated.steps)
        for place, array in moved.items():
            if place >= arguments:
                array.data.copy_from_device_async(table[place].data, array.nbytes)

    def _replay_all(self, steps: Sequence[Step]) -> None:
        if (parts := self._parts.get(id(steps))) is None:
            parts = [_Replayed(x, self._code) if isinstance(x, Segment) else x for x in cut(steps)]
            self._parts[id(steps)] = parts
        for part in parts:
            if not isinstance(part, _Replayed):
                self._step(part, self._replay_all)
            elif (graph := self._graph_for(part)) is None:
                self._walk(part.steps)
            else:
                self._replay(part, graph)

    def _graph_for(self, part: _Replayed) -> Any:
        if part.is_refused or not self._prepare(part):
            return None
        addresses = [self._memory(buffer).data.ptr for buffer in part.moving]
        key = self._stream, self._tf32, *map(self._value, part.symbols), *addresses
        if key not in part.graphs:
            part.graphs[key] = None
            if len(part.graphs) > part.most_keys:
                part.graphs.popitem(last=False)
            return None
        part.graphs.move_to_end(key)
        if part.graphs[key] is None:
            try:
                part.graphs[key] = self._capture(part.steps)
            except Exception as error:  # Nothing has run, so the walk can take over.
                part.is_refused = True
                problem = f"dy2st launches kernels one by one, as CUDA refused a graph: {error!r}"
                warnings.warn(problem, RuntimeWarning, stacklevel=2)
        return part.graphs[key]

    def _prepare(self, part: _Replayed) -> bool:
        """For every arm. If that fails, only a walk can tell whether the arm is taken."""
        try:
            for step in part.beforehand:
                if isinstance(step, Reserve):
                    self._reserve(step)
                elif not self._is_met(step):
                    return False
        except MemoryError:
            return False
        return True

    def _replay(self, part: _Replayed, graph: Any) -> None:
        self._known.forget(part.written)
        if not part.loops:
            self._launch(graph)
            return
        word = self._generated.status.word
        self._known.forget([place_of(word)])
        try:
            self._launch(graph)
            self._learn([word], self._poll)
        except BaseException:
            self._stop[0] = 1
            self._last_stream.synchronize()
            raise
        finally:
            self._stop[0] = 0

    def _launch(self, graph: Any) -> None:
        from cuda.core import Stream

        with self._blas.lock if self._blas else contextlib.nullcontext():
            graph.launch(Stream.from_handle(self._stream))

    def _poll(self) -> None:
        """CUDA's own wait is deaf to Ctrl-C, and a loop may never end."""
        import cupy

        start = time.monotonic()
        # Not `Stream.done`, which after a fault on the device stays false for ever.
        while cupy.cuda.runtime.streamQuery(self._stream) == _NOT_READY:
            if time.monotonic() > start + _SPIN_SECONDS:
                time.sleep(_NAP_SECONDS)
        self._last_stream.synchronize()

    # ---- Capture ----

    def _capture(self, steps: Sequence[Step]) -> Any:
        from cuda.core import Device

        device = Device(self._code.device)
        device.set_current()
        builder = device.create_graph_builder()
        with self._into(builder):
            self._record(steps, builder)
        return builder.complete()

    @contextlib.contextmanager
    def _into(self, builder: Any) -> Iterator[None]:
        """Kernels, copies and products then go to the builder's stream."""
        import cupy

        outer, stream = self._stream, cupy.cuda.Stream.from_external(builder.stream)
        builder.begin_building("relaxed")  # CUDA may load a kernel meanwhile, or another thread run
        try:
            with stream:
                self._stream = stream.ptr
                yield
        finally:
            self._stream = outer
            builder.end_building()

    def _record(self, steps: Sequence[Step], builder: Any) -> None:
        for step in steps:
            if isinstance(step, Loop):
                condition = builder.create_condition()
                self._decide_loop(step, condition)
                with self._into(body := builder.while_loop(condition)):
                    self._record(step.body, body)
                    self._decide_loop(step, condition)
            elif isinstance(step, Branch) and decides(step):
                self._record_branch(step, builder)
            elif step.bodies:
                self._record([inner for body in step.bodies for inner in body], builder)
            elif not isinstance(step, (Reserve, Require)):
                self._queue(step)

    def _record_branch(self, step: Branch, builder: Any) -> None:
        """Each arm is an `if` of its own, since `else` needs CUDA 12.8 and this only 12.3."""
        conditions = [builder.create_condition() if arm else None for arm in step.bodies]
        handles = [np.uint64(0 if each is None else int(each.handle)) for each in conditions]
        sides = np.int64(bool(step.then) + 2 * bool(step.otherwise))
        self._branch((1,), (_WARP,), (*self._tested(step.condition), *handles, sides))
        for arm, condition in zip(step.bodies, conditions, strict=True):
            if condition is not None:
                with self._into(body := builder.if_then(condition)):
                    self._record(arm, body)

    def _decide_loop(self, step: Loop, condition: Any) -> None:
        stop, handle = np.uint64(self._stop.ctypes.data), np.uint64(int(condition.handle))
        self._repeat((1,), (_WARP,), (*self._tested(step.condition), stop, handle))

    def _tested(self, condition: Buffer) -> tuple[Any, Any]:
        """The first byte of the condition, which may be the error word itself, and that word."""
        import cupy

        holds = cupy.ndarray((1,), np.uint8, self._memory(condition).data)
        return holds, self._memory(self._generated.status.word)
