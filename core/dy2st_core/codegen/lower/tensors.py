"""Lowers the primitives on tensors that are more than a formula for each element."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from dy2st_core.codegen import tuning
from dy2st_core.codegen.loops import indices
from dy2st_core.codegen.loops.nests import Buffer, Expr, Step
from dy2st_core.codegen.loops.steps import Branch, Callback, Copy, Declare, Fence, View
from dy2st_core.codegen.lower.demand import widens
from dy2st_core.codegen.lower.nodes import NestBuilder, Node, Scope, compute, store, view
from dy2st_core.ir import Monoid, Op, Primitive, Type
from dy2st_core.ir.affine import Index, broadcast
from dy2st_core.ir.dtypes import BOOL, INT64, is_complex
from dy2st_core.ir.extents import Size, Sizes, is_symbolic
from dy2st_core.ir.types import sized_type
from dy2st_core.ops.complexes import complex_, imag, real
from dy2st_core.ops.convolution import windows
from dy2st_core.ops.elementwise import (
    add,
    bitwise_and,
    bitwise_or,
    equal,
    less_equal,
    less_than,
    maximum,
    minimum,
    not_equal,
    where,
)
from dy2st_core.ops.extents import define_symbol, extent
from dy2st_core.ops.indexing import COMBINING_MODES, check_index, gather, scatter
from dy2st_core.ops.markers import barrier
from dy2st_core.ops.reductions import MAX, MIN, SUM, argmax, argmin
from dy2st_core.ops.shapes import (
    broadcast_axes,
    concat,
    constant,
    iota,
    reshape,
    size_of,
    slice_,
    sum_like,
    update_slice,
    within,
)

_FORMULAS = {SUM: add, MAX: maximum, MIN: minimum}


def reduce(scope: Scope, x: Node, axes: Sizes, combine: Monoid, shape: Sizes | None = None) -> Node:
    """Reduce `x` over `axes`, which remain with size 1 unless another `shape` is given."""
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    type = sized_type(x.type.dtype, kept if shape is None else shape)
    if x.size == 0:
        return scope.lazy(constant, type, value=combine.identity(type.dtype))
    if kept == x.shape:
        return scope.lazy(reshape, type, x)
    if combine is SUM and is_complex(type.dtype):  # by parts, with all that keeps a sum accurate
        parts = (reduce(scope, scope.apply(part, x), axes, SUM, shape) for part in (real, imag))
        return scope.apply(complex_, *parts)
    if (unrolled := _tap_by_tap(scope, x, kept, combine)) is not None:
        return Node(type, scope, store(unrolled))
    nest = NestBuilder(x.shape)
    at = indices.flatten(broadcast(nest.index, kept), kept)
    buffer = Buffer(type.dtype, math.prod(kept))
    _credit(scope, nest.finish(scope, buffer, at, nest.element(x, nest.index), combine).origins)
    return Node(type, scope, buffer)


def _tap_by_tap(scope: Scope, x: Node, kept: Sizes, combine: Monoid) -> Node | None:
    """A reduction over small windows as one formula, which runs along the channels in registers."""
    taps: Any = [size if size != keeps else 1 for size, keeps in zip(x.shape, kept, strict=True)]
    is_few = not is_symbolic(*taps) and math.prod(taps) <= tuning.MAX_UNROLLED_TAPS
    last = max(axis for axis, size in enumerate(x.shape) if size != 1)
    has_formula = combine in _FORMULAS and x.type.dtype != BOOL
    if not (is_few and taps[last] == 1 and has_formula and _reads_windows(x)):
        return None
    total = scope.literal(combine.identity(x.type.dtype), x.type.dtype)
    for tap in itertools.product(*map(range, taps)):
        bounds = tuple((i, i + 1, 1) if n > 1 else None for i, n in zip(tap, taps, strict=True))
        term = scope.lazy(slice_, sized_type(x.type.dtype, kept), x, bounds=bounds)
        total = scope.apply(_FORMULAS[combine], total, term)
    return total


def _reads_windows(x: Node) -> bool:
    if x.buffer is not None:
        return False
    return x.primitive is windows or x.repeats or any(map(_reads_windows, x.inputs))


def _credit(scope: Scope, origins: list[Op]) -> None:
    if scope.op is not None:
        origins.append(scope.op)


def _shape(op: Op) -> Sizes:
    return op.outputs[0].shape  # type: ignore[return-value]  # only static ops are lowered


def _reduction(scope: Scope, op: Op, x: Node) -> Node:
    assert op.primitive.reduces is not None
    return reduce(scope, x, op.attrs["axes"], op.primitive.reduces, _shape(op))


def _lazy(scope: Scope, op: Op, *inputs: Node) -> Node:
    node = scope.lazy(op.primitive, op.outputs[0].type, *inputs, **op.attrs)
    node.repeats = widens(op)
    return node


def _extreme_position(scope: Scope, op: Op, x: Node) -> Node:
    """Two reductions that vectorise: the extreme, and the least position that holds it."""
    axis = op.attrs["axis"]
    store(x)
    extreme = reduce(scope, x, (axis,), MAX if op.primitive is argmax else MIN)
    is_nan = scope.apply(not_equal, x, x)
    found = scope.apply(bitwise_or, scope.apply(equal, x, extreme), is_nan)
    positions = scope.lazy(iota, sized_type(INT64, x.shape), axis=axis)
    candidates = scope.apply(where, found, positions, scope.literal(x.shape[axis], INT64))
    return reduce(scope, candidates, (axis,), MIN, _shape(op))


def own_copy(scope: Scope, x: Node) -> Buffer:
    """A buffer with the elements of `x` that may be patched."""
    if (source := x.whole_buffer) is None:
        return compute(x, scope)
    buffer = Buffer(x.type.dtype, x.size)
    scope.steps.append(Copy({source}, {buffer}, View(x.type, buffer), View(x.type, source)))
    return buffer


def patch(
    scope: Scope,
    x: Node,
    update: Node,
    locate: Callable[[NestBuilder], Index],
    combine: Monoid | None = None,
    buffer: Buffer | None = None,
) -> Node:
    """Write `update` into a copy of `x`, or straight into `buffer`."""
    if update.size == 0 or x.size == 0:
        return x
    base = x.base
    if base.buffer is not None and _depends_on(update, base.buffer):
        store(update)  # first, so that x is dead by the time it is patched
    nest = NestBuilder(update.shape)
    value: Expr = nest.element(update, nest.index)
    at = indices.flatten(locate(nest), x.shape)
    buffer = buffer or own_copy(scope, x)
    made = nest.finish(scope, buffer, at, value, combine)
    made.reads.add(buffer)
    _credit(scope, made.origins)
    return Node(x.type, scope, buffer)


def _depends_on(node: Node, buffer: Buffer) -> bool:
    if node.buffer is not None:
        return node.buffer is buffer
    return any(_depends_on(operand, buffer) for operand in node.inputs)


def _update_slice(scope: Scope, op: Op, x: Node, update: Node) -> Node:
    return patch(scope, x, update, lambda nest: within(nest.index, op.attrs["bounds"]))


def _scatter(scope: Scope, op: Op, x: Node, positions: Node, updates: Node) -> Node:
    axis, batch = op.attrs["axis"], op.attrs["batch"]
    return patch(
        scope,
        x,
        updates,
        lambda nest: nest.selecting(positions, nest.index, x.shape, axis, batch),
        COMBINING_MODES.get(op.attrs["mode"]),
    )


def _concat(scope: Scope, op: Op, *parts: Node) -> Node:
    return join_into(scope, op.outputs[0].type, parts, op.attrs["axis"])


def join_into(
    scope: Scope,
    type: Type,
    parts: Sequence[Node],
    axis: int,
    buffer: Buffer | None = None,
    start: Size = 0,
) -> Node:
    """Write `parts` one after another along `axis` of a new buffer, or from `start` of this one."""
    whole = Node(type, scope, buffer)
    if buffer is None:
        buffer = whole.buffer = Buffer(type.dtype, whole.size)
        scope.steps.append(Declare(set(), {buffer}))
    for part in parts:
        bounds: Any = tuple((start, 0, 1) if i == axis else None for i in range(len(type.shape)))
        patch(scope, whole, part, lambda nest: within(nest.index, bounds), buffer=buffer)  # noqa: B023
        start += part.shape[axis]
    return whole


def _gather(scope: Scope, op: Op, x: Node, positions: Node) -> Node:
    if x.size == 0:
        return scope.literal(0, x.type.dtype, _shape(op))
    return _lazy(scope, op, x, positions)


def guard(scope: Scope, op: Op, holds: Node, *operands: Node) -> None:
    """Unless `holds`, let the interpreter run `op`, which raises the op's own exception."""
    condition = store(holds)
    inputs = [view(operand) for operand in operands]
    reads = {operand.buffer for operand in inputs}
    failure: list[Step] = [Callback(reads, set(), op, inputs, ())]
    scope.steps.append(Branch({condition, *reads}, set(), condition, [], failure))


def _check_index(scope: Scope, op: Op, index: Node, size: Node) -> Node:
    if index.size == 0:
        return index
    view(index)
    zero = scope.literal(0, INT64)
    if op.attrs["wrap"]:
        negative = scope.apply(less_than, index, zero)
        wrapped = scope.apply(where, negative, scope.apply(add, index, size), index)
    else:
        wrapped = index
    above = scope.apply(less_equal, zero, wrapped)
    inside = scope.apply(bitwise_and, above, scope.apply(less_than, wrapped, size))
    holds = reduce(scope, inside, tuple(range(len(index.shape))), MIN, ())
    guard(scope, op, holds, index, size)
    return wrapped


def _constant(scope: Scope, op: Op) -> Node:
    data = op.attrs["value"]
    if data.size == 1:
        return scope.literal(data.item(), data.dtype, data.shape)
    return scope.constant(data)


def _size_of(scope: Scope, op: Op, x: Node) -> Node:
    return scope.literal(x.shape[op.attrs["axis"]], INT64)


def _extent(scope: Scope, op: Op) -> Node:
    return scope.literal(op.attrs["value"], INT64)


def _define_symbol(scope: Scope, op: Op, x: Node) -> Node:
    scope.define(op.attrs["symbol"], x)
    return x


def _barrier(scope: Scope, op: Op, x: Node) -> Node:
    scope.steps.append(Fence(set(), set()))
    scope.packed.clear()  # or forward's packed weights would be kept for backward
    return x


def _sum_like(scope: Scope, op: Op, x: Node, like: Node) -> Node:
    return reduce(scope, x, broadcast_axes(x.type.shape, like.type.shape), SUM, like.shape)


def rule_for(primitive: Primitive) -> Callable[..., Node] | None:
    """Formulas, views and reductions say on their Primitive all that lowering needs."""
    if primitive.c or primitive.is_view:
        return _lazy
    return _reduction if primitive.reduces else _RULES.get(primitive)


_RULES: dict[Primitive, Callable[..., Node]] = {
    iota: _lazy,
    argmax: _extreme_position,
    argmin: _extreme_position,
    update_slice: _update_slice,
    scatter: _scatter,
    concat: _concat,
    gather: _gather,
    check_index: _check_index,
    constant: _constant,
    size_of: _size_of,
    sum_like: _sum_like,
    extent: _extent,
    barrier: _barrier,
    define_symbol: _define_symbol,
}
