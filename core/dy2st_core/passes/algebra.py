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

from dy2st_core.ir import Op, Primitive, Type, Variable, broadcast_shapes, constant_of
from dy2st_core.ir.dtypes import BOOL, FLOAT32, is_complex, is_differentiable, is_float, is_half
from dy2st_core.ops.complexes import complex_, conj, imag, real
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
from dy2st_core.ops.indexing import gather, scatter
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


def _signs(x: Variable) -> set[float]:
    """Those of the parts of a known number, which tell zeros apart too."""
    number = _number(x)
    parts = (number.real, number.imag) if is_complex(x.dtype) else (number,)
    return {math.copysign(1, part) for part in parts}


def _is_scattered(x: Variable) -> bool:
    """Whether `x` is zeros, to which a few scatters have added."""
    for _ in range(_MOST_SCATTERS):
        op = made_by(x, scatter)
        if op is None or op.attrs["mode"] != "add":
            return False
        if is_half(x.dtype) and op.inputs[1].shape:  # Its sums are rounded before they go on.
            return False
        if _is_zeros(x := op.inputs[0]):
            return True
    return False


def _is_part(x: Variable) -> bool:
    """Whether `x` is zeros but for a part, as the gradient of indexing is."""
    op = x.producer
    if op is not None and op.primitive in (reshape, transpose):
        return op.inputs[0].type.is_static and _is_part(op.inputs[0])
    is_window = op is not None and op.primitive is update_slice and _is_zeros(op.inputs[0])
    return is_window or _is_scattered(x)


def _add(rewriter: Rewriter, type: Type, x: Variable, y: Variable) -> Variable | None:
    for total, term in ((x, y), (y, x)):
        # -0.0 + 0.0 is not -0.0
        if _is_zeros(term) and (not is_differentiable(type.dtype) or _signs(term) == {-1}):
            return total
        if total.shape == term.shape and term.producer and _is_part(term):
            return _add_part(rewriter, total, term.producer)
    return None


def _add_part(rewriter: Rewriter, total: Variable, op: Op) -> Variable:
    """Add only the elements that are not zero."""
    if op.primitive in (reshape, transpose):
        if op.primitive is reshape:
            total = rewriter.make(reshape, total, shape=op.inputs[0].shape)
        else:
            total = rewriter.make(transpose, total, perm=_inverse(op.attrs["perm"]))
        return rewriter.make(op.primitive, rewriter.make(add, total, op.inputs[0]), **op.attrs)
    rest, *index, part = op.inputs
    total = total if _is_zeros(rest) else rewriter.make(add, total, rest)
    if index and index[0].shape:  # Positions may repeat.
        return rewriter.make(scatter, total, *index, part, **op.attrs)
    at = {name: value for name, value in op.attrs.items() if name != "mode"}
    put = at | {"mode": "set"} if index else at
    # The gradient of a write has just cleared the same place.
    if (cleared := made_by(total, op.primitive)) and cleared.attrs == put:
        if cleared.inputs[1:-1] == index and _is_zeros(cleared.inputs[-1]):
            return rewriter.make(op.primitive, cleared.inputs[0], *index, part, **put)
    if index and not _is_part(part):
        return rewriter.make(scatter, total, *index, part, **op.attrs)
    old = rewriter.make(gather if index else slice_, total, *index, **at)
    return rewriter.make(op.primitive, total, *index, rewriter.make(add, old, part), **put)


def _inverse(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(perm.index, range(len(perm))))


def _subtract(rewriter: Rewriter, type: Type, x: Variable, y: Variable) -> Variable | None:
    return x if _is_zeros(y) and _signs(y) == {1} else None


def _multiply(rewriter: Rewriter, type: Type, x: Variable, y: Variable) -> Variable | None:
    if is_complex(type.dtype):  # Times 1 + 0j, an infinite part makes the other one NaN.
        return None
    return x if _number(y) == 1 else y if _number(x) == 1 else None


def _divide(rewriter: Rewriter, type: Type, x: Variable, y: Variable) -> Variable | None:
    divisor = None if is_complex(type.dtype) else _number(y)
    if divisor is None or abs(math.frexp(divisor)[0]) != 0.5 or not 2**-14 <= abs(divisor) <= 2**14:
        return None
    return rewriter.make(multiply, x, rewriter.constant(1 / divisor, type.dtype))  # it is exact


def _pow(rewriter: Rewriter, type: Type, x: Variable, y: Variable) -> Variable | None:
    exponent = _number(y)
    if exponent in (0, 1):
        return x if exponent else rewriter.constant(1, type.dtype)
    if exponent in (3, 4) and is_half(type.dtype):  # The square must not be rounded.
        wide = [rewriter.make(cast, operand, dtype=FLOAT32) for operand in (x, y)]
        return rewriter.make(cast, rewriter.make(pow_, *wide), dtype=type.dtype)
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
    if _is_part(x):
        zero = rewriter.constant(_number(y), type.dtype)
        if op.primitive.is_view:
            return rewriter.make(
                op.primitive, rewriter.make(where, c, op.inputs[0], zero), **op.attrs
            )
        rest, *index, part = op.inputs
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


def _part(position: int) -> Callable[..., Variable | None]:
    def rule(rewriter: Rewriter, type: Type, z: Variable) -> Variable | None:
        inner = made_by(z, complex_)
        return inner.inputs[position] if inner and inner.inputs[position].type.is_static else None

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
    if update.type == type:
        return update
    if (found := _in_memory_order(rewriter, x)) is None:
        return None
    source, perm = found
    back = _inverse(perm)
    update, bounds = rewriter.make(transpose, update, perm=back), tuple(bounds[i] for i in back)
    written = rewriter.make(update_slice, source, update, bounds=bounds)
    return rewriter.make(transpose, written, perm=perm)


def _scatter(
    rewriter: Rewriter, type: Type, x: Variable, index: Variable, updates: Variable, **at: Any
) -> Variable | None:
    if at["batch"] or (found := _in_memory_order(rewriter, x)) is None:
        return None
    (source, perm), axis = found, at["axis"]
    origins = [*perm[:axis], *[perm[axis]] * index.ndim, *perm[axis + 1 :]]
    order = tuple(sorted(range(updates.ndim), key=origins.__getitem__))
    updates, at = rewriter.make(transpose, updates, perm=order), at | {"axis": perm[axis]}
    written = rewriter.make(scatter, source, index, updates, **at)
    return rewriter.make(transpose, written, perm=perm)


def _in_memory_order(rewriter: Rewriter, x: Variable) -> tuple[Variable, tuple[int, ...]] | None:
    """What `x` is a transpose of, and by which order. A write into that may be in place.

    Only in a loop: elsewhere the copy is made once, and the result may be wanted in this order.
    """
    op = x.producer
    if op is None or not rewriter.scope.is_repeated or not all(v.type.is_static for v in op.inputs):
        return None
    if op.primitive is transpose:
        return op.inputs[0], op.attrs["perm"]
    is_part = op.primitive is slice_ or (op.primitive is gather and not op.inputs[1].shape)
    if not is_part or (found := _in_memory_order(rewriter, op.inputs[0])) is None:
        return None
    source, perm = found
    if op.primitive is slice_:
        bounds = tuple(op.attrs["bounds"][axis] for axis in _inverse(perm))
        return rewriter.make(slice_, source, bounds=bounds), perm
    gone = perm[op.attrs["axis"]]
    taken = rewriter.make(gather, source, op.inputs[1], axis=gone, batch=0)
    return taken, tuple(axis - (axis > gone) for axis in perm if axis != gone)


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
    conj: _involution(conj),
    real: _part(0),
    imag: _part(1),
    cast: _unchanged,
    reshape: _reshape,
    expand: _expand,
    transpose: _transpose,
    slice_: _slice,
    update_slice: _update_slice,
    scatter: _scatter,
    concat: _concat,
    **{each: _reduction(each) for each in (reduce_sum, reduce_max, reduce_min)},
}
