"""Whether some ops made a NaN or an infinity. It is asked in ops, so it can be staged and sharded.

A value has a *level*: 0 if it is finite, 1 if it holds an infinity, and 2 if it holds a NaN. Ops
are at fault if a result has a higher level than all that it was computed from. So the -inf of a
mask may pass through them, but may not turn into a NaN.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from dy2st_core.ir import Array, Layout, Op, TensorType, Value, bind, constant_of, literal
from dy2st_core.ir.dtypes import BOOL, INT32, is_differentiable
from dy2st_core.ir.mesh import ProcessMesh
from dy2st_core.ops.elementwise import divide, masked, maximum, pow_
from dy2st_core.ops.layout import move
from dy2st_core.ops.reductions import reduce_max
from dy2st_core.runtime import mpi

# By the code of a fault: the result's level, plus twice that of what it was computed from.
FAULTS = {
    1: "an infinity out of finite values",
    2: "a NaN out of finite values",
    4: "a NaN out of an infinity",
}
_POLES = {divide: 1, pow_: 0}  # the operand whose zeros give an infinity that is no overflow


def can_be_non_finite(value: Value) -> bool:
    return isinstance(value.type, TensorType) and is_differentiable(value.dtype)


def _key(value: Value) -> Hashable:
    """Eagerly, a value is detached with no op. Blocks are not compared, lest ranks disagree."""
    return id(value.data) if type(value) is Array and value.layout is None else value


class Computation:
    """Some ops, in the order in which they were run or staged."""

    def __init__(self) -> None:
        self._makers: dict[Hashable, tuple[Op[Value], int]] = {}

    def add(self, op: Op[Value]) -> None:
        # What comes of a list or of nothing counts as given, as the -inf of a mask does.
        if op.inputs and all(isinstance(value.type, TensorType) for value in op.inputs):
            read = set(map(_key, op.inputs))
            for index, output in enumerate(op.outputs):
                if can_be_non_finite(output) and _key(output) not in read:
                    self._makers[_key(output)] = op, index

    def made(self, value: Value) -> bool:
        return _key(value) in self._makers

    def fault_in(self, result: Value, may_overflow: bool) -> Value | None:
        """A code of FAULTS, or 0; None if it is surely 0."""
        ops, given = self._behind(result)
        if all(op.primitive.only_copies or op.primitive.is_identity for op in ops):
            return None
        if surely_zero(level := level_of(result)):
            return None
        before = worst(map(level_of, filter(_is_in_doubt, given)))
        fault = code_of(level, before)
        return masked(before.equals(0) & ~_overflowed(ops), fault) if may_overflow else fault

    def _behind(self, result: Value) -> tuple[list[Op[Value]], list[Value]]:
        """The ops that lead to `result`, and the floats that they start from."""
        ops: dict[Op[Value], None] = {}
        given, seen, frontier = [], {_key(result)}, [result]
        for value in frontier:
            if not self.made(value):
                given.append(value)
                continue
            op, index = self._makers[_key(value)]
            ops[op] = None
            for position, operand in enumerate(op.inputs):
                is_read = position == index or not op.primitive.is_identity
                if is_read and position not in op.primitive.shape_only:
                    if can_be_non_finite(operand) and _key(operand) not in seen:
                        seen.add(_key(operand))
                        frontier.append(operand)
        return list(ops), given


def level_of(x: Value) -> Value:
    """An int32 scalar, which all ranks have."""
    return _largest(_is_nan(x - x).astype(INT32) + _is_nan(x).astype(INT32))


def code_of(level: Value, before: Value) -> Value:
    return masked(level > before, level + 2 * before)


def worst(codes: Iterable[Value]) -> Value:
    found: Value = literal(0, INT32)
    for code in codes:
        found = bind(maximum, found, code)
    return found


def surely_zero(code: Value) -> bool:
    """Whether a level or a code is computed already, and says that all is well."""
    return isinstance(code, Array) and bool(code.data <= 0)


def _is_nan(x: Value) -> Value:
    return x.differs(x)


def _is_infinite(x: Value) -> Value:
    return _is_nan(x - x) & ~_is_nan(x)


def _is_in_doubt(x: Value) -> bool:
    known = None if x.shape else constant_of(x)
    return known is None or not np.isfinite(known)


def _largest(x: Value) -> Value:
    """On a mesh of all ranks, so that those of other pipeline stages stop too."""
    found = bind(reduce_max, x, axes=tuple(range(x.ndim)), keepdim=False)
    if found.layout is None:
        return found
    mesh, ranks = found.layout.mesh, mpi.world_size()
    return move(found, Layout.replicated(mesh if mesh.size >= ranks else ProcessMesh(range(ranks))))


def _overflowed(ops: Sequence[Op[Value]]) -> Value:
    """Whether they made infinities, none of them by dividing by zero."""

    def anywhere(masks: Iterable[Value]) -> Value:
        return functools.reduce(operator.or_, map(_largest, masks), literal(False, BOOL))

    ops = [op for op in ops if not op.blocks and not op.primitive.only_copies]
    infinite = {x: _is_infinite(x) for op in ops for x in op.outputs if can_be_non_finite(x)}
    poles = (
        infinite[op.outputs[0]] & op.inputs[_POLES[op.primitive]].equals(0)
        for op in ops
        if op.primitive in _POLES
    )
    return anywhere(infinite.values()) & ~anywhere(poles)
