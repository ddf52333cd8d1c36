"""Attention and its gradient, as ops whose scores need never be whole.

    out, peak, inverse = attention(q, k, v, scale, [mask], [key, firsts, least])
    dq, dk, dv = attention_grad(grad, out, peak, inverse, q, k, v, scale, ...)

`q` is [batch, heads, queries, width], or [batch, heads, group, queries, width] if `k` and `v` have
1 for the group. Each dim of `mask` is 1 or the scores'. A row's weights are
`exp(scores - peak) * inverse`; one logarithm for the two would be lost beside a mask of -1e9.
With `drops`, a weight is kept if the bits that `rand` would draw from `key` at its position reach
`least`. `firsts` has the position of each row's first weight. With `halves`, the operands were
half floats and the results will be, so a product may round its factors to 11 bits.

The functions here define them, and each target has an attention.h.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from dy2st_core.ir import (
    Attr,
    Op,
    Primitive,
    TensorType,
    Value,
    bind,
    bind_all,
    context,
    grad_mode,
    literal,
)
from dy2st_core.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from dy2st_core.ir.rule import Rule
from dy2st_core.ir.types import agree, count_elements
from dy2st_core.ops import elementwise
from dy2st_core.ops.elementwise import exp, maximum, random_bits, where
from dy2st_core.ops.fused import fused
from dy2st_core.ops.markers import custom
from dy2st_core.ops.products import matmul
from dy2st_core.ops.reductions import reduce_max, reduce_sum
from dy2st_core.ops.shapes import iota_of, sizes_of, unbroadcast

SAVED = 4  # operands of the gradient that come before those of attention
DRAWN_BITS = 24  # of a float32 that `rand` draws

_T = TypeVar("_T")


class Operands(NamedTuple, Generic[_T]):
    q: _T
    k: _T
    v: _T
    scale: _T
    mask: _T | None
    dropout: Sequence[_T]  # key, firsts and least


def named(operands: Sequence[_T], masked: bool, **_: bool) -> Operands[_T]:
    q, k, v, scale, *rest = operands
    return Operands(q, k, v, scale, rest[0] if masked else None, rest[masked:])


# ---- What they compute ----


def _product(x: Value, y: Value, transpose_x: bool = False, transpose_y: bool = False) -> Value:
    return bind(matmul, x, y, transpose_x=transpose_x, transpose_y=transpose_y)


def _over_keys(reduction: Primitive, x: Value) -> Value:
    return bind(reduction, x, axes=(x.ndim - 1,), keepdim=True)


def _scores(x: Operands[Value], causal: bool) -> tuple[Value, Value | None]:
    """With -inf for hidden keys; and which keys are visible, unless all are."""
    scores, visible = _product(x.q * x.scale, x.k, transpose_y=True), x.mask
    if x.mask is not None and x.mask.dtype != BOOL:
        scores, visible = scores + x.mask, x.mask.differs(-math.inf)
    if causal:
        earlier = iota_of([sizes_of(x.k)[-2]], 0) <= iota_of([sizes_of(x.q)[-2], 1], 0)
        visible = earlier if visible is None else visible & earlier
    if visible is None:
        return scores, None
    return bind(where, visible, scores, literal(-math.inf, scores.dtype)), visible


def _softmax_grad(grad: Value, weights: Value) -> Value:
    return weights * (grad - _over_keys(reduce_sum, grad * weights))


def _softmax(scores: Value) -> tuple[Value, Value, Value]:
    """The weights, `peak` and `inverse`. A query that sees no key has weights of zero."""
    with grad_mode(False):
        peak = _over_keys(reduce_max, scores)
        peak = elementwise.masked(peak.differs(-math.inf), peak)
        raw = bind(exp, scores - peak)
        inverse = 1 / bind(maximum, _over_keys(reduce_sum, raw), literal(1, scores.dtype))
        weights = raw * inverse
    if context.grad_enabled and scores.requires_grad:
        (weights,) = bind_all(custom, weights, scores, count=1, vjp=_lean_softmax_vjp)
    return weights, peak, inverse


def _lean_softmax_vjp(grads: Sequence[Value], outputs: Sequence[Value], *_: Any) -> list[Value]:
    return [_softmax_grad(grads[0], outputs[0])]


def _dropping(x: Operands[Value]) -> Callable[[Value], Value]:
    if not x.dropout:
        return lambda weights: weights
    key, firsts, least = x.dropout
    bits = bind(random_bits, key, firsts + iota_of([sizes_of(x.k)[-2]], 0))
    return functools.partial(elementwise.masked, bits & (2**DRAWN_BITS - 1) >= least)


def spelt_out(*operands: Value, causal: bool, **flags: bool) -> tuple[Value, ...]:
    """The results of `attention`, and then the weights."""
    x = named(operands, **flags)
    weights, peak, inverse = _softmax(_scores(x, causal)[0])
    weights = _dropping(x)(weights)
    return _product(weights, x.v), peak, inverse, weights


def _results(*operands: Value, **flags: bool) -> list[Value]:
    out, peak, inverse, _ = spelt_out(*operands, **flags)
    return [out, peak + inverse * 0, inverse]  # A row with a NaN has no other peak.


def _gradients(grad: Value, x: Operands[Value], causal: bool) -> list[Value]:
    """Those of q, k and v; and, still to be summed, those of the scale and the mask."""
    scores, visible = _scores(x, causal)
    weights, dropped = _softmax(scores)[0], _dropping(x)
    of_scores = _softmax_grad(dropped(_product(grad, x.v, transpose_y=True)), weights)
    of_scores = of_scores if visible is None else elementwise.masked(visible, of_scores)
    of_k = _product(of_scores, x.q * x.scale, transpose_x=True)
    of_v = _product(dropped(weights), grad, transpose_x=True)
    unscaled = _product(of_scores, x.k)
    return [unscaled * x.scale, *map(_ungrouped, (of_k, of_v)), unscaled * x.q, of_scores]


def _ungrouped(grad: Value) -> Value:
    return bind(reduce_sum, grad, axes=(2,), keepdim=True) if grad.ndim == 5 else grad


def _vjp(op: Op[Value], grads: Sequence[Any], wanted: Sequence[bool]) -> list[Value | None]:
    if not (context.grad_enabled or any(wanted[3 : 4 + op.attrs["masked"]])):
        return [*bind_all(attention_grad, grads[0], *op.outputs, *op.inputs, **op.attrs)]
    found = _gradients(grads[0], named(op.inputs, **op.attrs), op.attrs["causal"])
    others = zip(found[3:], op.inputs[3:], wanted[3:], strict=False)
    return [*found[:3], *(unbroadcast(grad, x) if want else None for grad, x, want in others)]


# ---- Types and sharding ----


def _types(
    *operands: TensorType, causal: bool, masked: bool, drops: bool, halves: bool = False
) -> list[TensorType]:
    x = named(operands, masked)
    dtype, (*rows, width), rank = x.q.dtype, x.q.shape, len(x.q.shape)
    given = [x.k, x.v, x.scale, *filter(None, [x.mask]), *x.dropout]
    if dtype not in (FLOAT32, FLOAT64) or rank not in (4, 5) or len(x.dropout) != 3 * drops:
        raise TypeError(f"attention does not take {' and '.join(map(str, operands))}")
    keys = (*rows[:2], *[1] * (rank - 4), *x.k.shape[-2:-1])
    wanted = [(dtype, (*keys, width)), (dtype, (*keys, *x.v.shape[-1:])), (dtype, ())]
    if x.mask:
        pairs = zip((*x.mask.shape, *[0] * rank), (*rows, keys[-1]), strict=False)
        shape = tuple(1 if own == 1 else whole for own, whole in pairs)
        wanted.append((BOOL if x.mask.dtype == BOOL else dtype, shape))
    wanted += [(INT64, ()), (INT64, (*rows, 1)), (INT64, ())] * drops
    if not all(t.dtype == d and agree(t.shape, s) for t, (d, s) in zip(given, wanted, strict=True)):
        raise ValueError(f"attention cannot combine {' and '.join(map(str, operands))}")
    return [TensorType(dtype, (*rows, size)) for size in (x.v.shape[-1], 1, 1)]


def _gradient_types(*operands: TensorType, **flags: bool) -> Sequence[TensorType]:
    results = _types(*operands[SAVED:], **flags)
    for given, wanted in zip(operands, [results[0], *results], strict=False):
        if given.dtype != wanted.dtype or not agree(given.shape, wanted.shape):
            raise ValueError(f"attention_grad needs {wanted}, not {given}")
    return operands[SAVED : SAVED + 3]


def _sharding(*operands: TensorType, **flags: bool) -> Rule:
    """By batch and heads."""
    x = named(operands, **flags)
    factors: list[list[Hashable | None]] = [
        [
            axis if axis < 2 and size == x.q.shape[axis] else None
            for axis, size in enumerate(t.shape)
        ]
        for t in operands
    ]
    return Rule(factors, [factors[0]] * 3)


def _gradient_sharding(*operands: TensorType, **flags: bool) -> Rule:
    rule = _sharding(*operands[SAVED:], **flags)
    return Rule([*[rule.results[0]] * SAVED, *rule.operands], rule.results)


def _flops(q: Value, k: Value, v: Value, with_keys: int, with_values: int) -> int:
    """So many products with each, of which a causal mask saves up to half."""
    widths = with_keys * (k.shape[-1] or 1) + with_values * (v.shape[-1] or 1)
    return 2 * count_elements((*q.shape[:-1], k.shape[-2])) * widths


_FLAGS = dict.fromkeys(("causal", "masked", "drops", "halves"), Attr.FLAG)

attention = fused(
    "attention",
    _results,
    attributes=_FLAGS,
    infer=_types,
    vjp=_vjp,
    sharding=_sharding,
    flops=lambda op: _flops(op.inputs[0], op.inputs[1], op.inputs[2], 1, 1),
)

attention_grad: Primitive = fused(
    "attention_grad",
    lambda *x, causal, **flags: _gradients(x[0], named(x[SAVED:], **flags), causal)[:3],
    attributes=_FLAGS,
    infer=_gradient_types,
    sharding=_gradient_sharding,
    flops=lambda op: _flops(op.inputs[SAVED], op.inputs[SAVED + 1], op.inputs[SAVED + 2], 3, 2),
)
