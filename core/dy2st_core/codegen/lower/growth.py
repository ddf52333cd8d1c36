"""Lets a tensor that a loop extends by `concat`, such as a key-value cache, grow in place.

    Before:  while(...):  k: f32[2, t + 1, 8] = concat(k, row, axis=1)
    After:   while(...):  widen room: f32[2, capacity(t + 1), 8];  room[:, t] = row

Such a value is a slice of a buffer with room to spare. Its rows move only when that room doubles.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from dy2st_core.codegen.loops.nests import Buffer
from dy2st_core.codegen.loops.steps import Widen
from dy2st_core.codegen.lower.nodes import Node, Scope, store
from dy2st_core.codegen.lower.tensors import join_into
from dy2st_core.control import CONDITIONALS
from dy2st_core.ir import Op, Program, TensorType, Type, Variable
from dy2st_core.ir.dtypes import has_c_type
from dy2st_core.ir.extents import capacity, is_symbolic
from dy2st_core.ir.types import with_shape
from dy2st_core.ops.shapes import concat, slice_


def growing(program: Program) -> dict[Variable, int]:
    """The outputs of ops on the way round a loop that appends, each with the axis that grows."""
    found: dict[Variable, int] = {}
    sources: dict[Variable, Sequence[Variable]] = {}
    for op in program.all_ops():
        for block in op.blocks:
            sources.update(zip(block.params, ([x] for x in op.inputs[1:]), strict=True))
        for index, output in enumerate(op.outputs):
            if op.is_loop:
                sources[output] = [op.blocks[0].results[1 + index]]
            elif op.primitive in CONDITIONALS:
                sources[output] = [block.results[index] for block in op.blocks]
            elif op.primitive is concat:
                sources[output] = op.inputs[:1]
    for op in program.all_ops():
        for output, param in (
            zip(op.outputs, op.blocks[0].params, strict=False) if op.is_loop else ()
        ):
            if (
                isinstance(param.type, TensorType)
                and param.type.is_symbolic
                and has_c_type(param.dtype)
            ):
                way = _way_back(output, param, sources)
                axes = {
                    v.producer.attrs["axis"]
                    for v in way
                    if v.producer and v.producer.primitive is concat
                }
                if len(axes) == 1 and is_symbolic(param.shape[axis := axes.pop()]):
                    found.update((v, axis) for v in way if v not in found)
    return found


def _way_back(
    start: Variable, goal: Variable, sources: dict[Variable, Sequence[Variable]]
) -> set[Variable]:
    """The variables through which `start` comes from `goal`."""
    reached, pending = set(), [start]
    while pending:
        if (variable := pending.pop()) not in reached and variable.serial >= goal.serial:
            reached.add(variable)
            pending += () if variable is goal else sources.get(variable, ())
    way = {goal} & reached
    while more := {v for v in reached - way if not way.isdisjoint(sources.get(v, ()))}:
        way |= more
    return way


def room_for(type: Type, axis: int | None) -> Type:
    """Along a leading axis, the heap slot itself has room to spare."""
    if axis is None or all(size == 1 for size in type.shape[:axis]):
        return type
    return with_shape(type, (capacity(n) if i == axis else n for i, n in enumerate(type.shape)))  # type: ignore[arg-type]


def used_part(scope: Scope, room: Node, type: Type) -> Node:
    if room.type == type:
        return room
    pairs = zip(room.shape, type.shape, strict=True)
    bounds = tuple(None if whole == size else (0, size, 1) for whole, size in pairs)
    return scope.lazy(slice_, type, room, bounds=bounds)


def in_room(scope: Scope, x: Node, axis: int | None) -> Node:
    """The buffer of which `x` is the used part, made if there is none."""
    type = room_for(x.type, axis)
    if axis is None or type == x.type:
        return x
    if x.primitive is slice_ and (room := x.inputs[0]).buffer is not None and room.type == type:
        if all(bound is None or bound[::2] == (0, 1) for bound in x.attrs["bounds"]):
            return room
    return join_into(scope, type, [x], axis)


def append(scope: Scope, op: Op, first: Node, *others: Node) -> Node:
    """Lower a `concat` onto a value that is growing."""
    axis, type = op.attrs["axis"], op.outputs[0].type
    for part in others:  # They may read `first`, which is to be dead once it is widened.
        store(part.base)
    old = in_room(scope, first, axis)
    room = Node(room_for(type, axis), scope)
    source = store(old)
    target = room.buffer = Buffer(type.dtype, room.size)
    rows, inner = math.prod(first.shape[:axis]), math.prod(first.shape[axis + 1 :])
    used, before, after = (x.shape[axis] * inner for x in (first, old, room))
    scope.steps.append(Widen({source}, {target}, target, source, rows, used, (before, after)))
    join_into(scope, room.type, others, axis, target, first.shape[axis])
    return used_part(scope, room, type)
