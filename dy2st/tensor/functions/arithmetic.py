"""Elementwise arithmetic on two or more operands, which broadcast."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from dy2st.tensor.engine.composites import composite
from dy2st.tensor.engine.halves import in_float32, widened
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.promotion import (
    as_tensor,
    binary,
    combined,
    floating,
    integers,
    promoted,
    unaliased,
)
from dy2st.tensor.functions.arguments import Operand, Scalar, api, check_choice, into, require
from dy2st.tensor.functions.joining import stack
from dy2st.tensor.functions.logic import isnan, signbit, where
from dy2st.tensor.tensor import Tensor, apply
from dy2st_core.ir import Primitive
from dy2st_core.ir.dtypes import is_float, is_half
from dy2st_core.ir.refusals import require_real
from dy2st_core.ops import elementwise

FUNCTIONS_AND_METHODS = """
    add atan2 clamp=clip clip copysign copysign_ div=divide div_=divide_ divide divide_ floor_divide
    floor_divide_ floor_mod=remainder floor_mod_=remainder_ fmax fmin gcd gcd_ heaviside hypot
    hypot_ lcm lcm_ ldexp ldexp_ lerp logaddexp maximum minimum mod=remainder mod_=remainder_
    mul=multiply multiply multiply_ pow pow_ remainder remainder_ scale sub=subtract sub_=subtract_
    subtract subtract_ true_divide
"""
FUNCTIONS = "add_n"
METHODS = "add_ clamp_=clip_ clip_ lerp_ mul_=multiply_ scale_"
WITHOUT_ALIASES = "add_n true_divide"


def _is(value: object, number: float) -> bool:
    """Whether `value` is a Python number, known while staging, that equals `number`."""
    return isinstance(value, (int, float)) and value == number


def plus(x: Operand, y: Operand) -> Tensor:
    if (result := binary(elementwise.add, x, y)) is not None:
        return result
    return combined(elementwise.add, x, y)


def minus(x: Operand, y: Operand) -> Tensor:
    if (result := binary(elementwise.subtract, x, y)) is not None:
        return result
    return combined(elementwise.subtract, x, y)


def times(x: Operand, y: Operand) -> Tensor:
    if (result := binary(elementwise.multiply, x, y)) is not None:
        return result
    return combined(elementwise.multiply, x, y)


def over(x: Operand, y: Operand) -> Tensor:
    if (result := binary(elementwise.divide, x, y, integral=False)) is not None:
        return result
    return combined(elementwise.divide, x, y, at_least_float=True)


@composite
def power(x: Operand, y: Operand) -> Tensor:
    if isinstance(y, (int, float)) and isinstance(x, Tensor):
        if is_half(x.dtype):
            return as_tensor(power(widened(x), y), x.dtype)
        base = x if is_float(x.dtype) else promoted(x, y)[0]
        if y == 2:
            return base * base
        if y == 3:
            return base * base * base
        if y == 1:
            return unaliased(base)
        if is_float(base.dtype) and y in (0.5, -0.5, -1, -2):
            root = apply(elementwise.sqrt, base) if abs(y) == 0.5 else power(base, -y)
            return root if y > 0 else 1 / root
    return combined(elementwise.pow_, x, y)


def _divided(primitive: Primitive, x: Operand, y: Operand) -> Tensor:
    """Apply a part of a division with remainder, and refuse an integer one by zero."""
    operands = promoted(x, y)
    if is_float(operands[0].dtype):
        return combined(primitive, x, y)
    holds = y != 0 if isinstance(y, int) else (operands[1] != 0).all()
    require(holds, ZeroDivisionError, "integer division or modulo by zero")
    return apply(primitive, *operands)


def add(x: Operand, y: Operand, name: str | None = None, *, alpha: Scalar = 1) -> Tensor:
    """Return `x + alpha * y`."""
    return plus(x, y if _is(alpha, 1) else y * alpha)


def subtract(x: Operand, y: Operand, name: str | None = None, *, alpha: Scalar = 1) -> Tensor:
    """Return `x - alpha * y`."""
    return minus(x, y if _is(alpha, 1) else y * alpha)


def multiply(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x * y`."""
    return times(x, y)


def divide(
    x: Operand, y: Operand, name: str | None = None, *, rounding_mode: str | None = None
) -> Tensor:
    """Return `x / y`, a float; or rounded by "floor" or "trunc", in the operands' dtype."""
    if rounding_mode is None:
        return over(x, y)
    check_choice("rounding_mode", rounding_mode, ("floor", "trunc"))
    if rounding_mode == "floor":
        return floor_divide(x, y)
    x, y = promoted(x, y)
    if is_float(x.dtype):
        return (x / y).trunc()
    return x // y + ((x % y != 0) & ((x < 0) != (y < 0)))


def true_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Return `input / other`."""
    return into(out, over(input, other))


def floor_divide(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x // y`, rounded down as in Python."""
    return _divided(elementwise.floor_divide, x, y)


def remainder(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x % y`, which has the sign of `y` as in Python."""
    return _divided(elementwise.remainder, x, y)


def pow(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return `x ** y`."""
    return power(x, y)


def maximum(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the larger of each pair. NaN spreads, and a tie shares the gradient."""
    return apply(elementwise.maximum, *promoted(x, y))


def minimum(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the smaller of each pair. NaN spreads, and a tie shares the gradient."""
    return apply(elementwise.minimum, *promoted(x, y))


def fmax(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the larger of each pair, skipping a NaN."""
    x, y = promoted(x, y)
    return where((x >= y) | isnan(y), x, y)


def fmin(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the smaller of each pair, skipping a NaN."""
    x, y = promoted(x, y)
    return where((x <= y) | isnan(y), x, y)


@composite
@api
def clip(
    x: Tensor, min: Operand | None = None, max: Operand | None = None, name: str | None = None
) -> Tensor:
    """Limit `x` to [min, max]. NaN stays, and the gradient passes at the limits too."""
    if isinstance(min, (int, float, Number)) and isinstance(max, (int, float, Number)):
        require((min > max) ^ True, ValueError, "clip needs min <= max.")
    x = as_tensor(x)
    if min is None and max is None:
        return unaliased(x)
    if min is not None:
        x = where(x < min, min, x)
    return x if max is None else where(x > max, max, x)


@api
@in_float32
def scale(
    x: Tensor,
    scale: Operand = 1.0,
    bias: Operand = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Return `scale * x + bias`, or `scale * (x + bias)`, in the dtype of `x`."""
    check_choice("act", act, (None, "tanh", "sigmoid", "relu", "softmax"))
    x = as_tensor(x)
    if not is_float(x.dtype):  # Whole factors keep the product exact.
        scale, bias = (int(v) if isinstance(v, float) and v % 1 == 0 else v for v in (scale, bias))
    if _is(bias, 0):
        result = x * scale
    else:
        result = x * scale + bias if bias_after_scale else (x + bias) * scale
    result = as_tensor(result, x.dtype)
    if act == "relu":
        return where(result <= 0, 0, result)
    if act == "softmax":
        return result.softmax(-1)
    return result if act is None else result.tanh() if act == "tanh" else result.sigmoid()


def add_n(inputs: Tensor | Sequence[Tensor], name: str | None = None) -> Tensor:
    """Add up a list of tensors."""
    if isinstance(inputs, Tensor):
        return unaliased(inputs)
    if not isinstance(inputs, (list, tuple)):
        joined = stack(inputs)
        return joined.sum(0, joined.dtype)
    if not inputs:
        raise ValueError("add_n needs at least one tensor.")
    return unaliased(_total(*inputs))


@in_float32
def _total(*terms: Tensor) -> Tensor:
    return as_tensor(functools.reduce(plus, terms))


@api
@in_float32
def lerp(x: Tensor, y: Tensor, weight: Operand, name: str | None = None) -> Tensor:
    """Return `x + weight * (y - x)`."""
    return plus(x, times(weight, minus(y, x)))


def atan2(x: Operand, y: Operand, name: str | None = None) -> Tensor:
    """Return the angle of the point whose ordinate is `x` and whose abscissa is `y`."""
    return apply(elementwise.atan2, *promoted(x, y, at_least_float=True))


@api
@in_float32
def hypot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Return `sqrt(x**2 + y**2)`, without overflow."""
    x, y = map(floating, promoted(x, y))
    size = maximum(abs(x), abs(y)).detach()
    unit = where((size > 0) & (size < math.inf), size, 1.0)
    return unit * ((x / unit) ** 2 + (y / unit) ** 2).sqrt()


@api
@in_float32
def logaddexp(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Return `log(exp(x) + exp(y))`, without overflow."""
    x, y = promoted(x, y, at_least_float=True)
    first = x > y
    high, low = where(first, x, y), where(first, y, x)
    return high + where(high.isinf(), 0.0 * low.sign(), low - high).exp().log1p()


def copysign(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """Return the size of `x` with the sign of `y`."""
    require_real("copysign", (x := as_tensor(x)).dtype)
    size = abs(x)
    return where(signbit(as_tensor(y)), -size, size)


def heaviside(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Return 0 where `x` is negative, `y` where it is zero, and 1 where it is positive."""
    x, y = promoted(x, y)
    return where(x == 0, y, x > 0)


@api
@in_float32
def ldexp(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """Return `x * 2**y`."""
    x, y = promoted(x, y, at_least_float=True)
    half = (y.detach().real() / 2).floor()  # 2**y alone may overflow where the product does not.
    return x * 2.0**half * 2.0 ** (y - half)


def gcd(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Return the greatest common divisor of integers."""
    x, y = (abs(side) for side in promoted(integers("gcd", x), integers("gcd", y)))
    # Taking the smaller remainder of the two signs at least halves `y` in each step.
    for _ in range(8 * x.dtype.itemsize + 1):
        rest = apply(elementwise.remainder, x, maximum(y, 1))
        x, y = where(y == 0, x, y), minimum(rest, y - rest)
    return x


def lcm(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Return the least common multiple of integers."""
    return abs(floor_divide(x, maximum(gcd(x, y), 1)) * y)
