"""Running totals along an axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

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
)
from dy2st_core.ir.dtypes import FLOAT64, INT64, is_differentiable, is_float
from dy2st_core.ir.refusals import require_real
from dy2st_core.ir.rule import along
from dy2st_core.ir.types import agree, count_elements
from dy2st_core.ops.elementwise import exp, masked, where
from dy2st_core.ops.indexing import gather
from dy2st_core.ops.reductions import PROD, SUM, check_axes
from dy2st_core.ops.shapes import iota_of, sizes_of
from dy2st_core.ops.summation import accurate_scan


def _scanned_type(x: TensorType, axis: int, reverse: bool = False) -> TensorType:
    check_axes(x, axis)
    return x


def _scan(name: str, monoid: Monoid, combine: np.ufunc, vjp: Callable[..., Value]) -> Primitive:
    def kernel(xp: Any, x: Any, axis: int, reverse: bool = False) -> Any:
        if reverse:
            return xp.flip(kernel(xp, xp.flip(x, axis), axis), axis)
        if xp is np and is_differentiable(x.dtype):
            return accurate_scan(combine, x, axis)
        return getattr(x, name)(axis, x.dtype)

    return Primitive(
        name,
        infer=_scanned_type,
        kernel=kernel,
        computes=True,
        vjp=each(vjp) if monoid is SUM else holomorphic(each(vjp)),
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


def _by_doubling(xp: Any, join: Callable[..., Any], axis: int, *parts: Any) -> list[Any]:
    """A scan in log n steps on whole arrays. `join(*earlier, *later)` combines two spans."""
    spans, reach = [part.swapaxes(axis, 0).copy() for part in parts], 1
    while reach < len(spans[0]):
        joined = join(*(span[:-reach] for span in spans), *(span[reach:] for span in spans))
        for span, new in zip(spans, joined, strict=True):
            span[reach:] = new
        reach *= 2
    return [span.swapaxes(axis, 0) for span in spans]


def _float_scan_type(x: TensorType, *others: TensorType, axis: int, **_: bool) -> TensorType:
    require_real("this scan", x.dtype)
    if not is_float(x.dtype) or any(y.dtype != x.dtype for y in others):
        raise TypeError(f"this scan takes floats of one dtype, not {[x, *others]}")
    if not all(agree(x.shape, y.shape) for y in others):
        raise ValueError(f"this scan takes operands of one shape, not {[x, *others]}")
    return _scanned_type(x, axis)


def _next(x: Value, axis: int) -> Value:
    """Each element's successor. The last stands for its own."""
    return bind(gather, x, iota_of([sizes_of(x)[axis]], 0) + 1, axis=axis, batch=0)


def _discounted_sum(xp: Any, x: Any, factors: Any, axis: int, reverse: bool) -> Any:
    def join(total: Any, factor: Any, later_total: Any, later_factor: Any) -> Any:
        return later_total + later_factor * total, factor * later_factor

    terms, links = (part.astype(FLOAT64).swapaxes(axis, 0) for part in (x, factors))
    if reverse:
        totals = xp.flip(_by_doubling(xp, join, 0, xp.flip(terms, 0), xp.flip(links, 0))[0], 0)
    else:
        totals = _by_doubling(xp, join, 0, terms, xp.concatenate([links[:1], links[:-1]]))[0]
    return totals.swapaxes(axis, 0).astype(x.dtype)


def _term_slopes(
    grad: Value, out: Value, x: Value, factors: Value, axis: int, reverse: bool
) -> Value:
    return bind(discounted_sum, grad, factors, axis=axis, reverse=not reverse)


def _factor_slopes(
    grad: Value, out: Value, x: Value, factors: Value, axis: int, reverse: bool
) -> Value:
    slopes, sizes = _term_slopes(grad, out, x, factors, axis, reverse), sizes_of(x)
    linked = slopes * _next(out, axis) if reverse else out * _next(slopes, axis)
    return masked(iota_of(sizes, axis) + 1 < sizes[axis], linked)


# A running sum whose total is multiplied by `factors[i]` as it passes between i and i + 1.
discounted_sum: Primitive = Primitive(
    "discounted_sum",
    infer=_float_scan_type,
    kernel=_discounted_sum,
    computes=True,
    vjp=each(_term_slopes, _factor_slopes),
    sharding=lambda x, factors, axis, reverse: along([axis], x, factors, linear=False),
    attributes={"axis": Attr.AXIS, "reverse": Attr.FLAG},
)


def _logcumsumexp(xp: Any, x: Any, axis: int) -> Any:
    def join(a: Any, b: Any) -> Any:
        return [xp.maximum(a, b) + xp.log1p(xp.exp(xp.where(a == b, 0.0, -xp.abs(a - b))))]

    if xp is np:
        return accurate_scan(np.logaddexp, x, axis)
    return _by_doubling(xp, join, axis, x.astype(FLOAT64))[0].astype(x.dtype)


def _share(part: Value, whole: Value) -> Value:
    """`exp(part - whole)`, in which equal infinities cancel."""
    is_apart = (part * 0).equals(0) | ~part.equals(whole)
    return bind(exp, masked(is_apart, part - whole))


def _logcumsumexp_vjp(grad: Value, out: Value, x: Value, axis: int) -> Value:
    # Each x[i] gets grad[j] * exp(x[i] - out[j]) from every j >= i. Factors of at most 1 carry
    # those back, so nothing overflows.
    wide = out.astype(FLOAT64)
    factors = _share(wide, _next(wide, axis))
    carried = bind(discounted_sum, grad.astype(FLOAT64), factors, axis=axis, reverse=True)
    return carried.astype(x.dtype) * _share(x, out)


logcumsumexp = Primitive(
    "logcumsumexp",
    infer=_float_scan_type,
    kernel=_logcumsumexp,
    computes=True,
    vjp=each(_logcumsumexp_vjp),
    sharding=lambda x, axis: along([axis], x, linear=False),
    attributes={"axis": Attr.AXIS},
)


def _running_best(xp: Any, x: Any, axis: int, largest: bool) -> Any:
    def running(name: str, values: Any) -> Any:
        better = getattr(xp, name)
        if xp is np:
            return better.accumulate(values, axis)
        return _by_doubling(xp, lambda a, b: [better(a, b)], axis, values)[0]

    is_best = (x == running("maximum" if largest else "minimum", x)) | (x != x)
    places = xp.arange(x.shape[axis]).reshape(x.shape[axis], *[1] * (x.ndim - axis - 1))
    return running("maximum", places * is_best)


def _running_best_type(x: TensorType, axis: int, largest: bool) -> TensorType:
    require_real("running_best", x.dtype)
    return TensorType(INT64, _scanned_type(x, axis).shape)


# Where the largest or the smallest element so far last occurred, or the last NaN if there is one.
running_best = Primitive(
    "running_best",
    infer=_running_best_type,
    kernel=_running_best,
    computes=True,
    sharding=lambda x, axis, largest: along([axis], x, linear=False),
    attributes={"axis": Attr.AXIS, "largest": Attr.FLAG},
)
