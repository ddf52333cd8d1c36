"""Ops that combine or order the elements along axes. Axes are non-negative and sorted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dy2st_core.ir import Primitive, TensorType, Value, bind, each, literal, show_shape
from dy2st_core.ir.dtypes import INT64, highest, is_float, lowest
from dy2st_core.ir.mesh import ReduceType
from dy2st_core.ir.rule import Rule, along, axes_of
from dy2st_core.ops.elementwise import masked, where
from dy2st_core.ops.shapes import expand_to, reshape_to, sizes_of
from dy2st_core.ops.summation import accurate_scan, accurate_sum

_KEYED_LENGTHS = range(1024, 2**32)


def _check_axes(x: TensorType, *axes: int) -> None:
    if list(axes) != sorted(set(axes)) or any(not 0 <= axis < len(x.shape) for axis in axes):
        raise ValueError(f"{list(axes)} are not axes of a tensor of shape {show_shape(x.shape)}")


def _reduced_type(x: TensorType, axes: tuple[int, ...], keepdim: bool) -> TensorType:
    _check_axes(x, *axes)
    if keepdim:
        return TensorType(x.dtype, tuple(1 if i in axes else n for i, n in enumerate(x.shape)))
    return TensorType(x.dtype, tuple(n for i, n in enumerate(x.shape) if i not in axes))


def _with_axes(reduced: Value, x: Value, axes: tuple[int, ...], keepdim: bool) -> Value:
    """A reduction's result or gradient, shaped to broadcast against `x`."""
    if keepdim or axes == tuple(range(len(axes))):
        return reduced
    return reshape_to(reduced, [1 if i in axes else n for i, n in enumerate(sizes_of(x))])


def _reducing(reduce: ReduceType) -> Callable[..., Rule]:
    def sharding(x: TensorType, axes: tuple[int, ...], keepdim: bool) -> Rule:
        kept = [factor for factor in axes_of(x, whole=axes) if keepdim or factor is not None]
        return Rule([axes_of(x)], [kept], [[0]] if reduce == ReduceType.kRedSum else (), reduce)

    return sharding


reduce_sum = Primitive(
    "reduce_sum",
    infer=_reduced_type,
    kernel=accurate_sum,
    vjp=each(lambda grad, out, x, **over: expand_to(_with_axes(grad, x, **over), sizes_of(x))),
    sharding=_reducing(ReduceType.kRedSum),
)


def _shared_among_ties(grad: Value, out: Value, x: Value, **over: Any) -> Value:
    chosen = x.equals(_with_axes(out, x, **over))
    ties = bind(reduce_sum, chosen.astype(x.dtype), axes=over["axes"], keepdim=True)
    return masked(chosen, _with_axes(grad, x, **over) / ties)


# An empty reduction gives the identity, as an empty shard needs. On bool these are any and all.
reduce_max = Primitive(
    "reduce_max",
    infer=_reduced_type,
    kernel=lambda xp, x, axes, keepdim: x.max(axes, keepdims=keepdim, initial=lowest(x.dtype)),
    vjp=each(_shared_among_ties),
    sharding=_reducing(ReduceType.kRedMax),
)
reduce_min = Primitive(
    "reduce_min",
    infer=_reduced_type,
    kernel=lambda xp, x, axes, keepdim: x.min(axes, keepdims=keepdim, initial=highest(x.dtype)),
    vjp=each(_shared_among_ties),
    sharding=_reducing(ReduceType.kRedMin),
)


def _product_of_others(grad: Value, out: Value, x: Value, **over: Any) -> Value:
    # Dividing the product by x would give NaN at a zero, so zeros are set apart.
    within = {"axes": over["axes"], "keepdim": True}
    is_zero = x.equals(0)
    nonzero = bind(where, is_zero, literal(1, x.dtype), x)
    own_zeros = is_zero.astype(x.dtype)
    other_zeros = bind(reduce_sum, own_zeros, **within) - own_zeros
    others = masked(other_zeros.equals(0), bind(reduce_prod, nonzero, **within) / nonzero)
    return _with_axes(grad, x, **over) * others


reduce_prod = Primitive(
    "reduce_prod",
    infer=_reduced_type,
    kernel=lambda xp, x, axes, keepdim: xp.multiply.reduce(x, axes, x.dtype, None, keepdim),
    vjp=each(_product_of_others),
    sharding=_reducing(ReduceType.kRedProd),
)


def _position_type(x: TensorType, axis: int) -> TensorType:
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
    sharding=_position_sharding,
)
argmin = Primitive(
    "argmin",
    infer=_position_type,
    kernel=lambda xp, x, axis: x.argmin(axis),
    sharding=_position_sharding,
)


def _scanned_type(x: TensorType, axis: int, reverse: bool = False) -> TensorType:
    _check_axes(x, axis)
    return x


def _scan(name: str, combine: np.ufunc) -> Callable[..., Any]:
    def kernel(xp: Any, x: Any, axis: int, reverse: bool = False) -> Any:
        if reverse:
            return xp.flip(kernel(xp, xp.flip(x, axis), axis), axis)
        if xp is np and is_float(x.dtype):
            return accurate_scan(combine, x, axis)
        return getattr(x, name)(axis, x.dtype)

    return kernel


cumsum: Primitive = Primitive(
    "cumsum",
    infer=_scanned_type,
    kernel=_scan("cumsum", np.add),
    vjp=each(
        lambda grad, out, x, axis, reverse=False: bind(cumsum, grad, axis=axis, reverse=not reverse)
    ),
    sharding=lambda x, axis, reverse=False: along([axis], x),
)


def _cumprod_vjp(grad: Value, out: Value, x: Value, axis: int, reverse: bool = False) -> Value:
    # Past the first zero the gradient is zero; at it, the products that skip that zero count.
    is_zero = x.equals(0)
    zeros_so_far = bind(cumsum, is_zero.astype(x.dtype), axis=axis, reverse=reverse)
    first_zero = is_zero & zeros_so_far.equals(1)
    skipping = bind(where, first_zero, literal(1, x.dtype), x)
    products = bind(cumprod, skipping, axis=axis, reverse=reverse)
    at_zero = bind(cumsum, grad * products, axis=axis, reverse=not reverse)
    divisor = bind(where, is_zero, literal(1, x.dtype), x)
    elsewhere = bind(cumsum, grad * out, axis=axis, reverse=not reverse) / divisor
    return bind(where, first_zero, at_zero, elsewhere)


cumprod = Primitive(
    "cumprod",
    infer=_scanned_type,
    kernel=_scan("cumprod", np.multiply),
    vjp=each(_cumprod_vjp),
    sharding=lambda x, axis, reverse=False: along([axis], x, linear=False),
)


def _argsort_float32(x: Any, axis: int, descending: bool) -> Any:
    """NumPy vectorises only its unstable sort. Keys that end in their position have no ties."""
    x = x.swapaxes(axis, -1)
    bits = (x + np.float32(0)).view(np.int32)  # -0.0 ties with 0.0
    largest = 0x7FFFFFFF
    ranks = np.where(x != x, largest, bits ^ ((bits >> 31) & largest))
    keys = (~ranks if descending else ranks).astype(INT64, order="C") << 32
    keys |= np.arange(x.shape[-1])
    keys.sort()
    return (keys & 0xFFFFFFFF).swapaxes(axis, -1)


def _argsort(xp: Any, x: Any, axis: int, descending: bool) -> Any:
    if xp is np and x.dtype == np.float32 and x.shape[axis] in _KEYED_LENGTHS:
        return _argsort_float32(x, axis, descending)
    if not descending:
        return xp.argsort(x, axis, kind="stable")
    backwards = xp.argsort(xp.flip(x, axis), axis, kind="stable")
    return x.shape[axis] - 1 - xp.flip(backwards, axis)


# Stable in both directions. NaN counts as the largest.
argsort = Primitive(
    "argsort",
    infer=lambda x, axis, descending: TensorType(INT64, _scanned_type(x, axis).shape),
    kernel=_argsort,
    sharding=lambda x, axis, descending: along([axis], x, linear=False),
)

# The row-major positions of the true elements.
nonzero = Primitive(
    "nonzero", infer=lambda x: TensorType(INT64, (None,)), kernel=lambda xp, x: xp.flatnonzero(x)
)
