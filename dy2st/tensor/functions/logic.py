"""Comparisons, logic, bits and selection."""

from __future__ import annotations

import math
from typing import overload

from dy2st.tensor.engine.composites import composite
from dy2st.tensor.engine.halves import in_float32
from dy2st.tensor.engine.promotion import (
    as_tensor,
    binary,
    comparable,
    constant,
    floating,
    inexact,
    promoted,
)
from dy2st.tensor.functions.arguments import Operand, api, into, known_shape, variant
from dy2st.tensor.functions.shape_helpers import expanded
from dy2st.tensor.tensor import Tensor, apply
from dy2st_core.ir import Primitive
from dy2st_core.ir.dtypes import BOOL, is_complex, is_signed_int
from dy2st_core.ops import elementwise

FUNCTIONS_AND_METHODS = """
    allclose bitwise_and bitwise_and_ bitwise_invert=bitwise_not bitwise_invert_=bitwise_not_
    bitwise_left_shift bitwise_left_shift_ bitwise_not bitwise_not_ bitwise_or bitwise_or_
    bitwise_right_shift bitwise_right_shift_ bitwise_xor bitwise_xor_ eq=equal equal equal_
    equal_all ge=greater_equal greater=greater_than greater_equal greater_equal_ greater_than
    greater_than_ gt=greater_than isclose isfinite isinf isnan isneginf isposinf isreal
    le=less_equal less=less_than less_=less_than_ less_equal less_equal_ less_than less_than_
    logical_and logical_and_ logical_not logical_not_ logical_or logical_or_ logical_xor
    logical_xor_ lt=less_than masked_fill masked_fill_ ne=not_equal not_equal not_equal_ signbit
    where
"""
WITHOUT_ALIASES = ""


def _compare(primitive: Primitive, x: Operand, y: Operand, name: str | None = None) -> Tensor:
    result = binary(primitive, x, y)
    return apply(primitive, *comparable(x, y)) if result is None else result


def _swapped(primitive: Primitive, x: Operand, y: Operand, name: str | None = None) -> Tensor:
    return _compare(primitive, y, x)


equal = variant("equal", _compare, elementwise.equal, "Return `x == y`.")
not_equal = variant("not_equal", _compare, elementwise.not_equal, "Return `x != y`.")
less_than = variant("less_than", _compare, elementwise.less_than, "Return `x < y`.")
less_equal = variant("less_equal", _compare, elementwise.less_equal, "Return `x <= y`.")
greater_than = variant("greater_than", _swapped, elementwise.less_than, "Return `x > y`.")
greater_equal = variant("greater_equal", _swapped, elementwise.less_equal, "Return `x >= y`.")


def equal_all(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Return whether the shapes and all the elements are equal, as a 0-d tensor."""
    x, y = as_tensor(x), as_tensor(y)
    sizes = zip(known_shape(x), known_shape(y), strict=False)
    if x.ndim != y.ndim or any(len({*pair} - {None}) > 1 for pair in sizes):
        return constant(False, BOOL)
    if None not in known_shape(x) + known_shape(y):
        return equal(x, y).all()
    # The shapes may turn out to differ, so only the corner that both have is compared.
    same, corner = constant(True, BOOL), []
    for a, b in zip(x.shape, y.shape, strict=True):
        same = same & equal(a, b)
        corner.append(slice(as_tensor(a).minimum(b)))
    return same & equal(x[tuple(corner)], y[tuple(corner)]).all()


@api
@in_float32
def isclose(
    x: Tensor,
    y: Tensor,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return `|x - y| <= atol + rtol * |y|`. An infinity is close only to itself."""
    x, y = (inexact(side.detach()) for side in promoted(x, y))
    gap = abs(x - y)
    close = (x == y) | ((gap <= abs(y) * rtol + atol) & isfinite(gap))
    return close | (isnan(x) & isnan(y)) if equal_nan else close


def allclose(
    x: Tensor,
    y: Tensor,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return whether `isclose` holds everywhere, as a 0-d tensor."""
    return isclose(x, y, rtol, atol, equal_nan).all()


def isnan(x: Tensor, name: str | None = None) -> Tensor:
    """Return where `x` is NaN."""
    return not_equal(x, x)


def isinf(x: Tensor, name: str | None = None) -> Tensor:
    """Return where `x` is infinite. A complex number is if either part is."""
    if is_complex((x := as_tensor(x)).dtype):
        return isinf(x.real()) | isinf(x.imag())
    return abs(floating(x)) == math.inf


def isfinite(x: Tensor, name: str | None = None) -> Tensor:
    """Return where `x` is neither infinite nor NaN."""
    if is_complex((x := as_tensor(x)).dtype):
        return isfinite(x.real()) & isfinite(x.imag())
    return abs(floating(x)) < math.inf


def isposinf(x: Tensor, name: str | None = None) -> Tensor:
    """Return where `x` is positive infinity."""
    return equal(floating(x), math.inf)


def isneginf(x: Tensor, name: str | None = None) -> Tensor:
    """Return where `x` is negative infinity."""
    return equal(floating(x), -math.inf)


def isreal(x: Tensor, name: str | None = None) -> Tensor:
    """Return where the imaginary part is zero."""
    x = as_tensor(x)
    return x.imag() == 0 if is_complex(x.dtype) else expanded(constant(True, BOOL), x.shape)


def signbit(x: Tensor, name: str | None = None) -> Tensor:
    """Return where `x` is negative, or is -0.0."""
    x = floating(x).detach()
    return (x < 0) | (1 / x < 0)


def _logical(primitive: Primitive, x: Operand, y: Operand, name: str | None = None) -> Tensor:
    return apply(primitive, as_tensor(x, BOOL), as_tensor(y, BOOL))


logical_and = variant(
    "logical_and", _logical, elementwise.bitwise_and, "Return where both are nonzero."
)
logical_or = variant(
    "logical_or", _logical, elementwise.bitwise_or, "Return where either is nonzero."
)
logical_xor = variant(
    "logical_xor", _logical, elementwise.bitwise_xor, "Return where exactly one is nonzero."
)


def logical_not(x: Operand, name: str | None = None) -> Tensor:
    """Return where `x` is zero."""
    return apply(elementwise.bitwise_not, as_tensor(x, BOOL))


def _bitwise(
    primitive: Primitive, x: Operand, y: Operand, out: Tensor | None = None, name: str | None = None
) -> Tensor:
    return into(out, apply(primitive, *promoted(x, y)))


bitwise_and = variant(
    "bitwise_and", _bitwise, elementwise.bitwise_and, "Return `x & y`, for integers or booleans."
)
bitwise_or = variant(
    "bitwise_or", _bitwise, elementwise.bitwise_or, "Return `x | y`, for integers or booleans."
)
bitwise_xor = variant(
    "bitwise_xor", _bitwise, elementwise.bitwise_xor, "Return `x ^ y`, for integers or booleans."
)


def bitwise_not(x: Tensor, out: Tensor | None = None, name: str | None = None) -> Tensor:
    """Return `~x`, for integers or booleans."""
    return into(out, apply(elementwise.bitwise_not, as_tensor(x)))


def bitwise_left_shift(
    x: Operand,
    y: Operand,
    is_arithmetic: bool = True,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Return `x << y`. To the left, an arithmetic shift and a logical one are the same."""
    return into(out, apply(elementwise.shift_left, *promoted(x, y)))


def bitwise_right_shift(
    x: Operand,
    y: Operand,
    is_arithmetic: bool = True,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Return `x >> y`, filling with the sign bit, or with zeros if not `is_arithmetic`."""
    x, y = promoted(x, y)
    shifted = apply(elementwise.shift_right, x, y)
    if not is_arithmetic and is_signed_int(x.dtype):
        bits = 8 * x.dtype.itemsize
        filled = apply(elementwise.shift_left, *promoted(constant(-1, x.dtype), bits - y))
        shifted = where((y < 0) | (y >= bits), 0, shifted & ~filled)
    return into(out, shifted)


def as_mask(name: str, condition: Operand) -> Tensor:
    mask = as_tensor(condition)
    if mask.dtype != BOOL:
        raise TypeError(f"{name} takes a bool condition, not one of dtype {mask.dtype}.")
    return mask


@overload
def where(condition: Operand, x: Operand, y: Operand, name: str | None = None) -> Tensor: ...
@overload
def where(condition: Operand) -> tuple[Tensor, ...]: ...
@composite
@api
def where(
    condition: Operand, x: Operand | None = None, y: Operand | None = None, name: str | None = None
) -> Tensor | tuple[Tensor, ...]:
    """Take `x` where `condition` holds and `y` elsewhere; or with neither, find where it holds."""
    if x is None and y is None:
        return as_tensor(condition).nonzero(as_tuple=True)
    if x is None or y is None:
        raise ValueError("where takes both x and y, or neither.")
    return apply(elementwise.where, as_mask("where", condition), *promoted(x, y))


@composite
@api
def masked_fill(x: Tensor, mask: Tensor, value: Operand, name: str | None = None) -> Tensor:
    """Return `x` with `value` where `mask` is nonzero."""
    x = as_tensor(x)
    return apply(elementwise.where, as_tensor(mask, BOOL), as_tensor(value, x.dtype), x)
