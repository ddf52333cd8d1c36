"""Turns a check for which the host would wait into a kernel that leaves word on the device.

    Before:  if not holds: raise IndexError(index)         (the host reads `holds`)
    After:   if not holds and not status: status = 3; evidence = min(index), max(index)

The run goes on, which is safe since kernels clamp their indices, and sizing requires an indexed
axis to have an element. Updates and loops test the status, and the host reads it with whatever it
next waits for. It then runs the op that failed on the evidence, which raises what the CPU would.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from dy2st_core.codegen.cuda.kernels import Rendered
from dy2st_core.codegen.cuda.launches import DeviceStep
from dy2st_core.codegen.loops import indices
from dy2st_core.codegen.loops.expressions import braced, size_text
from dy2st_core.codegen.loops.nests import Buffer, Home, Step
from dy2st_core.codegen.loops.steps import Branch, Callback, View
from dy2st_core.ir import TensorType, Type
from dy2st_core.ir.dtypes import INT64, c_type
from dy2st_core.ir.extents import Atom, Size, atoms_of
from dy2st_core.ops.effects import check
from dy2st_core.ops.indexing import check_index

_ALIGNMENT = 64
_MOST_EVIDENCE = 1 << 16  # elements; one thread copies them. For more, the host waits.
_EXTREMES = TensorType(INT64, (2,))


class Status:
    """The end of the arena: the error word, and the evidence."""

    def __init__(self, start: int) -> None:
        self.word = Buffer(INT64, 1, Home.ARENA, start)  # 0, or which failure, counting from 1
        self.failures: list[Callback] = []
        self.end = start + _ALIGNMENT

    def evidence(self, types: Sequence[Type]) -> list[View]:
        """Only the first failure leaves any, so all checks share the room."""
        views, place = [], self.word.place + _ALIGNMENT
        for type in types:
            buffer = Buffer(type.dtype, _count(type), Home.ARENA, place)
            views.append(View(type, buffer))
            place += -(-buffer.nbytes // _ALIGNMENT) * _ALIGNMENT
        self.end = max(self.end, place)
        return views


@dataclass(eq=False)
class Check(DeviceStep):
    holds: Buffer
    word: Buffer
    number: int
    shown: Sequence[View]
    failure: Callback  # whose inputs are the evidence, one for each of `shown`
    _atoms: dict[Atom, str] = field(default_factory=dict)

    def render(self) -> Rendered:
        params, buffers = ["const u8 *holds", "i64 *status"], [self.holds, self.word]
        lines = ["if (threadIdx.x || *holds || *status) return;", f"*status = {self.number};"]
        for i, (view, kept) in enumerate(zip(self.shown, self.failure.inputs, strict=True)):
            type = c_type(view.buffer.dtype)
            params += [f"const {type} *x{i}", f"{type} *e{i}"]
            buffers += [view.buffer, kept.buffer]
            if kept.type is _EXTREMES:
                lines.append(f"e{i}[0] = e{i}[1] = x{i}[{self._size(view.offset)}];")
                keep = f"e{i}[0] = dy_minimum(e{i}[0], x), e{i}[1] = dy_maximum(e{i}[1], x);"
            else:
                keep = f"*e{i}++ = x;"
            lines += self._for_each(view, f"x{i}", keep)
        params += [f"i64 {name}" for name in self._atoms.values()]
        text = "\n".join(braced(f"({', '.join(params)})", lines))
        return Rendered("check", text, buffers, list(self._atoms), 1)

    def _for_each(self, view: View, pointer: str, statement: str) -> list[str]:
        shape: Sequence[Size] = view.type.shape  # type: ignore[assignment]
        strides = enumerate(view.strides or indices.contiguous((*shape,)))
        at = [self._size(view.offset), *(f"i{axis} * {self._size(n)}" for axis, n in strides)]
        loops = (f"for (i64 i{a} = 0; i{a} < {self._size(n)}; i{a}++)" for a, n in enumerate(shape))
        load = f"const {c_type(view.buffer.dtype)} x = {pointer}[{' + '.join(at)}];"
        return braced(" ".join(loops), [load, statement])

    def _size(self, size: Size) -> str:
        return size_text(size, lambda atom: self._atoms.setdefault(atom, f"s{len(self._atoms)}"))


def defer_checks(steps: list[Step], status: Status) -> None:
    """Memory is planned by now, with all that a check shows alive until it."""
    for position, step in enumerate(steps):
        if isinstance(step, Branch) and (deferred := _deferred(step, status)):
            steps[position] = deferred
        else:
            for body in step.bodies:
                defer_checks(body, status)


def _deferred(step: Branch, status: Status) -> Check | None:
    failure = step.otherwise[0] if len(step.otherwise) == 1 and not step.then else None
    if not isinstance(failure, Callback) or failure.outputs or (op := failure.op) is None:
        return None
    types = [view.type for view in failure.inputs]
    if op.primitive is check_index:
        types[0] = _EXTREMES  # which are all that its message needs
    elif op.primitive is not check or any(atoms_of(op.attrs.values())):
        return None
    if not all(t.is_static and not t.is_symbolic and _count(t) <= _MOST_EVIDENCE for t in types):
        return None
    status.failures.append(Callback(set(), set(), op, status.evidence(types), ()))
    where = step.condition, status.word, len(status.failures)
    return Check(step.reads, {status.word}, *where, failure.inputs, status.failures[-1])


def _count(type: Type) -> int:
    return math.prod(type.shape)  # type: ignore[arg-type]
