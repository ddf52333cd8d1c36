"""Running totals along an axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dy2st_core.ir import Attr, Monoid, Primitive, TensorType, Value, bind, each, literal
from dy2st_core.ir.dtypes import is_float
from dy2st_core.ir.rule import along
from dy2st_core.ir.types import count_elements
from dy2st_core.ops.elementwise import where
from dy2st_core.ops.reductions import PROD, SUM, check_axes
from dy2st_core.ops.summation import accurate_scan


def _scanned_type(x: TensorType, axis: int, reverse: bool = False) -> TensorType:
    check_axes(x, axis)
    return x


def _scan(name: str, monoid: Monoid, combine: np.ufunc, vjp: Callable[..., Value]) -> Primitive:
    def kernel(xp: Any, x: Any, axis: int, reverse: bool = False) -> Any:
        if reverse:
            return xp.flip(kernel(xp, xp.flip(x, axis), axis), axis)
        if xp is np and is_float(x.dtype):
            return accurate_scan(combine, x, axis)
        return getattr(x, name)(axis, x.dtype)

    return Primitive(
        name,
        infer=_scanned_type,
        kernel=kernel,
        vjp=each(vjp),
        sharding=lambda x, axis, reverse=False: along([axis], x, linear=monoid is SUM),
        attributes={"axis": Attr.AXIS, "reverse": Attr.FLAG},
        scans=monoid,
        flops=lambda op: count_elements(op.inputs[0].shape),
    )


def _cumsum_vjp(grad: Value, out: Value, x: Value, axis: int, reverse: bool = False) -> Value:
    return bind(cumsum, grad, axis=axis, reverse=not reverse)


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


cumsum = _scan("cumsum", SUM, np.add, _cumsum_vjp)
cumprod = _scan("cumprod", PROD, np.multiply, _cumprod_vjp)
