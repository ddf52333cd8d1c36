"""Identities that hold for every input, NaN and infinity included. So `x * 0` is not among them.

    Before:  exp(transpose(x)) / 4 + update_slice(zeros, g)
    After:   t = transpose(exp(x) * 0.25);  update_slice(t, slice(t) + g)

A rule takes the rewriter, the op's result type, its inputs and its attributes. It returns what
equals the result, or None. Rules see only ops on static shapes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from dy2st_core.ir import Primitive, Type, Variable, broadcast_shapes, constant_of
from dy2st_core.ir.dtypes import BOOL, is_float
from dy2st_core.ops.elementwise import (
    add,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    cast,
    divide,
    multiply,
    negative,
    pow_,
    subtract,
    where,
)
from dy2st_core.ops.indexing import scatter
from dy2st_core.ops.reductions import reduce_max, reduce_min, reduce_sum
from dy2st_core.ops.shapes import concat, expand, reshape, slice_, transpose, update_slice
from dy2st_core.passes.rewrite import Rewriter, made_by

_MOST_SCATTERS = 8


def rewrite(
    rewriter: Rewriter,
    primitive: Primitive,
    inputs: Sequence[Variable],
    attrs: dict[str, Any],
    type: Type,
) -> Variable | None:
    """Something simpler that equals the op's result."""
    rule = _RULES.get(primitive)
    found = rule(rewriter, type, *inputs, **attrs) if rule else None
    if found is None and primitive.c and any(made_by(x, expand) for x in inputs):
        # Work on the operands before they are expanded.
        found = rewriter.make(primitive, *map(_unexpanded, inputs), **attrs)
    elif found is None and primitive.c:
        found = _before_transposing(rewriter, primitive, inputs, attrs, type)
    if found is None or found.shape == type.shape:
        return found
    return rewriter.make(expand, found, shape=type.shape)


def _before_transposing(
    rewriter: Rewriter,
    primitive: Primitive,
    inputs: Sequence[Variable],
    attrs: dict[str, Any],
    type: Type,
) -> Variable | None:
    """Work in the order that the operands have in memory. A later transpose may cancel this one."""
    sources = [made_by(x, transpose) for x in inputs]
    leader = next((op for op in sources if op and op.outputs[0].shape == type.shape), None)
    if leader is None:
        return None
    perm = leader.attrs["perm"]
    follows = [op is not None and op.attrs["perm"] == perm for op in sources]
    if not all(
        same or x.ndim - x.shape.count(1) <= 1 for x, same in zip(inputs, follows, strict=True)
    ):
        return None
    operands = []
    for x, op, same in zip(inputs, sources, follows, strict=True):
        if op is not None and same:
            operands.append(op.inputs[0])
        else:  # it is a scalar or a line, so a reshape transposes it
            padded = (1,) * (len(perm) - x.ndim) + x.shape
            shape = tuple(padded[perm.index(axis)] for axis in range(len(perm)))
            operands.append(rewriter.make(reshape, x, shape=shape) if x.shape else x)
    return rewriter.make(transpose, rewriter.make(primitive, *operands, **attrs), perm=perm)


def _reduction(primitive: Primitive) -> Callable[..., Variable | None]:
    def rule(
        rewriter: Rewriter, type: Type, x: Variable, axes: Any, keepdim: bool
    ) -> Variable | None:
        inner = made_by(x, transpose)
        if inner is None:
            return None
        perm = inner.attrs["perm"]
        before = tuple(sorted(perm[axis] for axis in axes))
        reduced = rewriter.make(primitive, inner.inputs[0], axes=before, keepdim=True)
        return rewriter.make(
            reshape, rewriter.make(transpose, reduced, perm=perm), shape=type.shape
        )

    return rule


def _unexpanded(x: Variable) -> Variable:
    op = made_by(x, expand)
    return op.inputs[0] if op and len(op.inputs) == 1 and op.inputs[0].type.is_static else x


def _number(x: Variable) -> Any:
    """The value of all of x's elements, if that is known."""
    data = constant_of(_unexpanded(x))
    return data.item() if data is not None and data.size == 1 else None


def _is_zeros(x: Variable) -> bool:
    return bool(_number(x) == 0)


def _is_scattered(x: Variable) -> bool:
    """Whether `x` is zeros, to which a few scatters have added."""
    for _ in range(_MOST_SCATTERS):
        op = made_by(x, scatter)
        if op is None or op.attrs["mode"] != "add":
            return False
        if _is_zeros(x := op.inputs[0]):
            return True
    return False


def _add(rewriter: Rewriter, type: Type, x: Variable, y: Variable) -> Variable | None:
    for total, term in ((x, y), (y, x)):
        if not is_float(type.dtype) and _is_zeros(term):  # -0.0 + 0.0 is not -0.0
            return total
        if total.shape != term.shape or term.producer is None:
            continue
        # The gradient of indexing is zeros but for a few elements: add only those.
        op = term.producer
        if _is_scattered(term):
            rest = op.inputs[0]
            total = total if _is_zeros(rest) else rewriter.make(add, total, rest)
            return rewriter.make(scatter, total, *op.inputs[1:], **op.attrs)
        if op.primitive is update_slice and _is_zeros(op.inputs[0]):
            window = rewriter.make(add, rewriter.make(slice_, total, **op.attrs), op.inputs[1])
            return rewriter.make(update_slice, total, window, **op.attrs)
    return None


def _subtract(rewriter: Rewriter, type: Type, x: Variable, y: Variable) -> Variable | None:
    return x if _is_zeros(y) and math.copysign(1, _number(y)) > 0 else None


def _multiply(rewriter: Rewriter, type: Type, x: Variable, y: Variable) -> Variable | None:
    return x if _number(y) == 1 else y if _number(x) == 1 else None


def _divide(rewriter: Rewriter, type: Type, x: Variable, y: Variable) -> Variable | None:
    divisor = _number(y)
    if divisor is None or abs(math.frexp(divisor)[0]) != 0.5 or not 2**-14 <= abs(divisor) <= 2**14:
        return None
    return rewriter.make(multiply, x, rewriter.constant(1 / divisor, type.dtype))  # it is exact


def _pow(rewriter: Rewriter, type: Type, x: Variable, y: Variable) -> Variable | None:
    exponent = _number(y)
    if exponent in (0, 1):
        return x if exponent else rewriter.constant(1, type.dtype)
    if exponent in (2, 3, 4):
        square = rewriter.make(multiply, x, x)
        other = x if exponent == 3 else square
        return square if exponent == 2 else rewriter.make(multiply, square, other)
    if exponent == -1 and is_float(type.dtype):
        return rewriter.make(divide, rewriter.constant(1, type.dtype), x)
    return None


def _where(
    rewriter: Rewriter, type: Type, c: Variable, x: Variable, y: Variable
) -> Variable | None:
    if (holds := _number(c)) is not None or x is y:
        return x if holds else y
    op = x.producer
    if op is None or c.shape or not _is_zeros(y) or x.type != type:
        return None
    # A gradient of indexing that may be absent: mask only its few elements, so that `_add` applies.
    if _is_scattered(x) or (op.primitive is update_slice and _is_zeros(op.inputs[0])):
        zero, (rest, *index, part) = rewriter.constant(_number(y), type.dtype), op.inputs
        rest = rest if _is_zeros(rest) else rewriter.make(where, c, rest, zero)
        part = rewriter.make(where, c, part, zero)
        return rewriter.make(op.primitive, rest, *index, part, **op.attrs)
    return None


def _logical(absorbing: bool) -> Callable[..., Variable | None]:
    def rule(rewriter: Rewriter, type: Type, x: Variable, y: Variable) -> Variable | None:
        for known, other in ((x, y), (y, x)):
            if isinstance(value := _number(known), bool):
                return known if value is absorbing else other
            negation = made_by(known, bitwise_not)
            if negation and negation.inputs[0] is other and type.dtype == BOOL:
                return rewriter.constant(absorbing)
        return x if x is y else None

    return rule


def _involution(primitive: Primitive) -> Callable[..., Variable | None]:
    def rule(rewriter: Rewriter, type: Type, x: Variable) -> Variable | None:
        inner = made_by(x, primitive)
        return inner.inputs[0] if inner else None

    return rule


def _unchanged(rewriter: Rewriter, type: Type, x: Variable, **attrs: Any) -> Variable | None:
    """For ops that do nothing if they keep the type."""
    return x if x.type == type else None


def _fill(x: Variable) -> Variable | None:
    """The scalar of which `x` is an expansion."""
    source = _unexpanded(x)
    return source if source is not x and not source.shape else None


def _reshape(rewriter: Rewriter, type: Type, x: Variable, shape: Any) -> Variable | None:
    inner = made_by(x, reshape)
    if inner and inner.inputs[0].type.is_static:
        return rewriter.make(reshape, inner.inputs[0], shape=shape)
    return x if x.type == type else _fill(x)


def _expand(rewriter: Rewriter, type: Type, x: Variable, shape: Any) -> Variable | None:
    source = _unexpanded(x)
    return source if source is not x or broadcast_shapes(x.shape, shape) == x.shape else None


def _transpose(rewriter: Rewriter, type: Type, x: Variable, perm: Any) -> Variable | None:
    if inner := made_by(x, transpose):
        both = tuple(inner.attrs["perm"][axis] for axis in perm)
        return rewriter.make(transpose, inner.inputs[0], perm=both)
    moved = [axis for axis in perm if x.shape[axis] != 1]
    return rewriter.make(reshape, x, shape=type.shape) if moved == sorted(moved) else _fill(x)


def _slice(rewriter: Rewriter, type: Type, x: Variable, bounds: Any) -> Variable | None:
    return x if x.type == type else _fill(x)


def _update_slice(
    rewriter: Rewriter, type: Type, x: Variable, update: Variable, bounds: Any
) -> Variable | None:
    return update if update.type == type else None


def _concat(rewriter: Rewriter, type: Type, *parts: Variable, axis: int) -> Variable | None:
    return next((part for part in parts if part.type == type), None)


_RULES: dict[Primitive, Callable[..., Variable | None]] = {
    add: _add,
    subtract: _subtract,
    multiply: _multiply,
    divide: _divide,
    pow_: _pow,
    where: _where,
    bitwise_and: _logical(absorbing=False),
    bitwise_or: _logical(absorbing=True),
    bitwise_not: _involution(bitwise_not),
    negative: _involution(negative),
    cast: _unchanged,
    reshape: _reshape,
    expand: _expand,
    transpose: _transpose,
    slice_: _slice,
    update_slice: _update_slice,
    concat: _concat,
    **{each: _reduction(each) for each in (reduce_sum, reduce_max, reduce_min)},
}
