"""Ops that combine the elements along axes. Axes are non-negative and sorted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dy2st_core.ir import (
    Attr,
    Monoid,
    Primitive,
    TensorType,
    Value,
    bind,
    each,
    holomorphic,
    literal,
    show_shape,
    widening,
)
from dy2st_core.ir.dtypes import INT64, highest, lowest
from dy2st_core.ir.mesh import ReduceType
from dy2st_core.ir.refusals import require_real
from dy2st_core.ir.rule import Rule, axes_of
from dy2st_core.ir.types import count_elements
from dy2st_core.ops.elementwise import masked, where
from dy2st_core.ops.shapes import expand_to, reshape_to, sizes_of
from dy2st_core.ops.summation import accurate_sum

ANY = Monoid("any", lambda dtype: False, "x | y")
ALL = Monoid("all", lambda dtype: True, "x & y")
SUM = Monoid("sum", lambda dtype: 0, "x + y", "x + y", ANY)
PROD = Monoid("prod", lambda dtype: 1, "x * y", "x * y", ALL)
# Testing the new element for NaN keeps the chain short.
MAX = Monoid("max", lowest, "dy_maximum(y, x)", "dy_quad_select((x > y) | (x != x), x, y)", ANY)
MIN = Monoid("min", highest, "dy_minimum(y, x)", "dy_quad_select((x < y) | (x != x), x, y)", ALL)


def check_axes(x: TensorType, *axes: int) -> None:
    if list(axes) != sorted(set(axes)) or any(not 0 <= axis < len(x.shape) for axis in axes):
        raise ValueError(f"{list(axes)} are not axes of a tensor of shape {show_shape(x.shape)}")


def _reduced_type(x: TensorType, axes: tuple[int, ...], keepdim: bool) -> TensorType:
    check_axes(x, *axes)
    if keepdim:
        return TensorType(x.dtype, tuple(1 if i in axes else n for i, n in enumerate(x.shape)))
    return TensorType(x.dtype, tuple(n for i, n in enumerate(x.shape) if i not in axes))


def with_axes(reduced: Value, x: Value, axes: tuple[int, ...], keepdim: bool) -> Value:
    """A reduction's result or gradient, shaped to broadcast against `x`."""
    if keepdim or axes == tuple(range(len(axes))):
        return reduced
    return reshape_to(reduced, [1 if i in axes else n for i, n in enumerate(sizes_of(x))])


def reduction(
    name: str,
    monoid: Monoid,
    *,
    kernel: Callable[..., Any],
    vjp: Callable[..., Value] | None = None,
    across_ranks: ReduceType | None = None,
) -> Primitive:
    """Without `across_ranks`, which combines blocks' results, a rank needs the axes whole."""

    def infer(x: TensorType, axes: tuple[int, ...], keepdim: bool) -> TensorType:
        if monoid not in (SUM, PROD):
            require_real(name, x.dtype)
        return _reduced_type(x, axes, keepdim)

    def sharding(x: TensorType, axes: tuple[int, ...], keepdim: bool) -> Rule:
        kept = [factor for factor in axes_of(x, whole=axes) if keepdim or factor is not None]
        if across_ranks is None:
            return Rule([axes_of(x, whole=axes)], [kept])
        return Rule([axes_of(x)], [kept], [[0]] if monoid is SUM else (), across_ranks)

    return Primitive(
        name,
        infer=infer,
        kernel=kernel,
        computes=True,
        vjp=vjp and (each(vjp) if monoid is SUM else widening(holomorphic(each(vjp)))),
        sharding=sharding,
        attributes={"axes": Attr.COUNTS, "keepdim": Attr.FLAG},
        reduces=monoid,
        flops=lambda op: count_elements(op.inputs[0].shape),
    )


reduce_sum = reduction(
    "reduce_sum",
    SUM,
    kernel=accurate_sum,
    vjp=lambda grad, out, x, **over: expand_to(with_axes(grad, x, **over), sizes_of(x)),
    across_ranks=ReduceType.kRedSum,
)


def _shared_among_ties(grad: Value, out: Value, x: Value, **over: Any) -> Value:
    chosen = x.equals(with_axes(out, x, **over))
    ties = bind(reduce_sum, chosen.astype(x.dtype), axes=over["axes"], keepdim=True)
    return masked(chosen, with_axes(grad, x, **over) / ties)


# An empty reduction gives the identity, as an empty shard needs. On bool these are any and all.
reduce_max = reduction(
    "reduce_max",
    MAX,
    kernel=lambda xp, x, axes, keepdim: x.max(axes, keepdims=keepdim, initial=lowest(x.dtype)),
    vjp=_shared_among_ties,
    across_ranks=ReduceType.kRedMax,
)
reduce_min = reduction(
    "reduce_min",
    MIN,
    kernel=lambda xp, x, axes, keepdim: x.min(axes, keepdims=keepdim, initial=highest(x.dtype)),
    vjp=_shared_among_ties,
    across_ranks=ReduceType.kRedMin,
)


def _product_of_others(grad: Value, out: Value, x: Value, **over: Any) -> Value:
    # Dividing the product by x would give NaN at a zero, so zeros are set apart.
    within = {"axes": over["axes"], "keepdim": True}
    is_zero = x.equals(0)
    nonzero = bind(where, is_zero, literal(1, x.dtype), x)
    own_zeros = is_zero.astype(x.dtype)
    other_zeros = bind(reduce_sum, own_zeros, **within) - own_zeros
    others = masked(other_zeros.equals(0), bind(reduce_prod, nonzero, **within) / nonzero)
    return with_axes(grad, x, **over) * others


reduce_prod = reduction(
    "reduce_prod",
    PROD,
    kernel=lambda xp, x, axes, keepdim: xp.multiply.reduce(x, axes, x.dtype, None, keepdim),
    vjp=_product_of_others,
    across_ranks=ReduceType.kRedProd,
)


def _position_type(x: TensorType, axis: int) -> TensorType:
    require_real("the search for an extreme", x.dtype)
    shape = _reduced_type(x, (axis,), keepdim=False).shape
    if x.shape[axis] == 0:
        raise ValueError(f"axis {axis} of shape {show_shape(x.shape)} has no element to choose")
    return TensorType(INT64, shape)


def _position_sharding(x: TensorType, axis: int) -> Rule:
    return Rule([axes_of(x, whole=[axis])], [[i for i in range(len(x.shape)) if i != axis]])


# The first extreme, or the first NaN if there is one.
argmax = Primitive(
    "argmax",
    infer=_position_type,
    kernel=lambda xp, x, axis: x.argmax(axis),
    computes=True,
    sharding=_position_sharding,
    attributes={"axis": Attr.AXIS},
)
argmin = Primitive(
    "argmin",
    infer=_position_type,
    kernel=lambda xp, x, axis: x.argmin(axis),
    computes=True,
    sharding=_position_sharding,
    attributes={"axis": Attr.AXIS},
)
