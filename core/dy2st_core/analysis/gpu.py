"""What a GPU's plan launches, waits for and allocates. A loop body counts once, and both arms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dy2st_core.analysis.memory import Memory, slot_bytes
from dy2st_core.analysis.sizes import CallSizes
from dy2st_core.codegen.cuda import GeneratedCuda
from dy2st_core.codegen.cuda.launches import DeviceStep
from dy2st_core.codegen.cuda.products import count_calls
from dy2st_core.codegen.cuda.segments import Segment, cut, every_part
from dy2st_core.codegen.loops.nests import Buffer, Home, Step
from dy2st_core.codegen.loops.steps import Branch, Callback, Copy, Loop, Product, View, walk
from dy2st_core.ir import Purity
from dy2st_core.ops.effects import check
from dy2st_core.ops.indexing import check_index
from dy2st_core.runtime.cuda.blas import WORKSPACE_BYTES
from dy2st_core.runtime.cuda.scalars import Knowledge, Watch, asked_by, needs_verdict, place_of


class GpuPlan(NamedTuple):
    launches: int  # of generated kernels
    products: int  # calls of cuBLAS
    copies: int
    waits: int  # of the host, for the device
    graphs: int  # that hold the launches, products and copies; 0 unless they are turned on
    memory: Memory


def plan_for_gpu(
    generated: GeneratedCuda, sizes: CallSizes, numbers: Sequence[int], with_graphs: bool
) -> GpuPlan:
    """`numbers` are the positions of the arguments that are Python's."""
    steps = list(walk(generated.steps))
    products = [step for step in steps if isinstance(step, Product)]
    parts = every_part(generated.steps) if with_graphs else ()

    def total(views: Sequence[View]) -> int:
        return sum(sizes.likely_bytes(view.type) for view in views)

    constants = {x for step in steps for x in step.reads if x.home is Home.CONSTANT}
    passing = max((total(step.outputs) for step in steps if isinstance(step, Callback)), default=0)
    memory = Memory(
        total(generated.params) + sum(buffer.nbytes for buffer in constants),
        total(generated.results),
        generated.storage.arena_bytes + WORKSPACE_BYTES * bool(products),
        sum(slot_bytes(generated.steps, sizes).values()),
        passing,
    )
    return GpuPlan(
        sum(_launches(step, sizes) for step in steps if isinstance(step, DeviceStep)),
        sum(sizes.likely(count_calls(step.batch, step.a, step.b)) for step in products),
        sum(isinstance(step, Copy) for step in steps),
        _Waits(generated, numbers, with_graphs).count,
        sum(isinstance(part, Segment) for part in parts),
        memory,
    )


def _launches(step: DeviceStep, sizes: CallSizes) -> int:
    return 1 if step.halves is None else max(sizes.likely(step.halves) - 1, 0).bit_length()


class _Waits:
    """Goes through the steps as a frame does, and notes only which scalars the host would know."""

    def __init__(self, generated: GeneratedCuda, numbers: Sequence[int], with_graphs: bool) -> None:
        self._watch, self._with_graphs, self.count = Watch(generated), with_graphs, 0
        self._known = Knowledge(self._watch, dict.fromkeys(numbers, 0))
        self._block(generated.steps)
        self._learn([self._watch.word])

    def _block(self, steps: Sequence[Step]) -> None:
        for part in cut(steps) if self._with_graphs else steps:
            if isinstance(part, Segment):
                inner = list(walk(part.steps))
                self._known.forget(self._watch.written_by(inner))
                if any(isinstance(step, Loop) for step in inner):
                    self._known.forget([place_of(self._watch.word)])
                    self._learn([self._watch.word])
            else:
                self._step(part)

    def _step(self, step: Step) -> None:
        self._learn(asked_by(step))
        if isinstance(step, Loop):
            self._block(step.body)
            self._learn(asked_by(step))
        elif isinstance(step, Branch):
            before = dict(self._known)
            self._block(step.then)
            after_then = set(self._known)
            self._known.clear()
            self._known.update(before)
            self._block(step.otherwise)
            self._known.forget(self._known.keys() - after_then)
        elif isinstance(step, Callback) and step.op and not _only_raises(step):
            self._learn([self._watch.word] if needs_verdict(step) else [])
            self.count += bool(step.defines) or step.op.primitive.purity is not Purity.PURE
        self._known.after(step)

    def _learn(self, buffers: Sequence[Buffer]) -> None:
        missing = self._known.to_fetch(buffers)
        self._known.update(dict.fromkeys(map(place_of, missing), 0))
        self.count += bool(missing)


def _only_raises(step: Callback) -> bool:
    return not step.outputs and step.op is not None and step.op.primitive in (check, check_index)
