"""Elementwise functions of one tensor. Those with real results take integers as floats."""

from __future__ import annotations

import math

from dy2st.tensor.engine.composites import composite
from dy2st.tensor.engine.dtypes import DTypeLike, finfo
from dy2st.tensor.engine.halves import in_float32, widened
from dy2st.tensor.engine.promotion import as_tensor, floating, inexact, unaliased, with_gradient
from dy2st.tensor.engine.standard import standard
from dy2st.tensor.functions import complexes
from dy2st.tensor.functions.arguments import api, as_int, variant
from dy2st.tensor.functions.logic import isfinite, isnan, where
from dy2st.tensor.functions.reductions import peak
from dy2st.tensor.tensor import Tensor, apply
from dy2st_core.ir import Primitive
from dy2st_core.ir.dtypes import BOOL, FLOAT64, is_complex, is_differentiable, is_float, is_half
from dy2st_core.ops import elementwise

FUNCTIONS_AND_METHODS = """
    abs abs_ acos acos_ acosh acosh_ asin asin_ asinh asinh_ atan atan_ atanh atanh_ ceil
    cos cos_ cosh cosh_ deg2rad erf erf_ exp expm1 expm1_ floor frac frac_ frexp log
    log10 log10_ log1p log1p_ log2 log2_ log_ logit logit_ nan_to_num nan_to_num_ neg neg_
    negative=neg rad2deg reciprocal round rsqrt sigmoid sign sin sin_ sinc
    sinc_ sinh sinh_ softmax sqrt square square_ stanh tan tan_ tanh tanh_ trunc trunc_
"""
FUNCTIONS = "positive"
METHODS = "ceil_ exp_ floor_ reciprocal_ round_ rsqrt_ sigmoid_ sqrt_"
WITHOUT_ALIASES = ""


def _of_floats(primitive: Primitive, x: Tensor, name: str | None = None) -> Tensor:
    return apply(primitive, inexact(x))


exp = variant("exp", _of_floats, elementwise.exp, "Return e to the power `x`.")
expm1 = variant("expm1", _of_floats, elementwise.expm1, "Return `exp(x) - 1`, precise near zero.")
log = variant("log", _of_floats, elementwise.log, "Return the natural logarithm.")
log1p = variant("log1p", _of_floats, elementwise.log1p, "Return `log(1 + x)`, precise near zero.")
sqrt = variant("sqrt", _of_floats, elementwise.sqrt, "Return the square root.")
sin = variant("sin", _of_floats, elementwise.sin, "Return the sine.")
cos = variant("cos", _of_floats, elementwise.cos, "Return the cosine.")
tan = variant("tan", _of_floats, elementwise.tan, "Return the tangent.")
asin = variant("asin", _of_floats, elementwise.asin, "Return the inverse sine.")
acos = variant("acos", _of_floats, elementwise.acos, "Return the inverse cosine.")
atan = variant("atan", _of_floats, elementwise.atan, "Return the inverse tangent.")
sinh = variant("sinh", _of_floats, elementwise.sinh, "Return the hyperbolic sine.")
cosh = variant("cosh", _of_floats, elementwise.cosh, "Return the hyperbolic cosine.")
tanh = composite(variant("tanh", _of_floats, elementwise.tanh, "Return the hyperbolic tangent."))
erf = variant("erf", _of_floats, elementwise.erf, "Return the error function.")


def abs(x: Tensor, name: str | None = None) -> Tensor:
    """Return the absolute value."""
    x = as_tensor(x)
    return unaliased(x) if x.dtype == BOOL else apply(elementwise.abs_, x)


def neg(x: Tensor, name: str | None = None) -> Tensor:
    """Return `-x`."""
    return apply(elementwise.negative, as_tensor(x))


def positive(x: Tensor, name: str | None = None) -> Tensor:
    """Return `+x`."""
    return unaliased(as_tensor(x))


def sign(x: Tensor, name: str | None = None) -> Tensor:
    """Return -1, 0 or 1, or for a complex number `x / abs(x)`; NaN stays."""
    return complexes.sgn(x)


def _whole(primitive: Primitive, x: Tensor, name: str | None = None) -> Tensor:
    x = as_tensor(x)
    return apply(primitive, x) if is_differentiable(x.dtype) else unaliased(x)


floor = variant("floor", _whole, elementwise.floor, "Round down.")
ceil = variant("ceil", _whole, elementwise.ceil, "Round up.")


def trunc(input: Tensor, name: str | None = None) -> Tensor:
    """Round towards zero."""
    return _whole(elementwise.trunc, input)


@api
@in_float32
def round(x: Tensor, decimals: int = 0, name: str | None = None) -> Tensor:
    """Round to `decimals` places. A half goes to the even neighbour."""
    x, decimals = as_tensor(x), as_int(decimals)
    if is_complex(x.dtype):
        return complexes.by_parts(lambda part: round(part, decimals), x)
    if decimals == 0 or (decimals > 0 and not is_float(x.dtype)):
        return _whole(elementwise.round_, x)
    if decimals < 0:
        unit = 10.0**-decimals
        return as_tensor(round(as_tensor(x, FLOAT64) / unit) * unit, x.dtype)
    scaled = x * 10.0**decimals
    return where(isfinite(scaled), round(scaled) / 10.0**decimals, x)


def frac(x: Tensor, name: str | None = None) -> Tensor:
    """Return the fractional part, which has the sign of `x`."""
    return x - trunc(x)


def square(x: Tensor, name: str | None = None) -> Tensor:
    """Return `x * x`."""
    return as_tensor(x) * x


def reciprocal(x: Tensor, name: str | None = None) -> Tensor:
    """Return `1 / x`."""
    return 1 / inexact(x)


@composite
@api
@in_float32
def rsqrt(x: Tensor, name: str | None = None) -> Tensor:
    """Return `1 / sqrt(x)`."""
    return 1 / sqrt(x)


def _log_base(base: int, x: Tensor, name: str | None = None) -> Tensor:
    x = inexact(x)
    if is_complex(x.dtype):
        return log(x) / math.log(base)
    if is_half(x.dtype):
        return as_tensor(_log_base(base, widened(x)), x.dtype)
    # Dividing can miss a whole result by an ulp, which floor and ceil would then magnify.
    result = log(x) / math.log(base)
    whole = round(result.detach())
    exact = (float(base) ** whole == x) & isfinite(whole)
    return result + where(exact, whole - result.detach(), 0.0)


log2 = variant("log2", _log_base, 2, "Return the logarithm to base 2.")
log10 = variant("log10", _log_base, 10, "Return the logarithm to base 10.")


@api
@in_float32
def frexp(x: Tensor, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Return `m` and `e`, both floats, with `x = m * 2**e` and `0.5 <= |m| < 1`."""
    x = floating(x)
    regular = isfinite(x) & (x != 0)
    exponent = where(regular, floor(log2(abs(x.detach()))) + 1, 0.0)
    size = abs(x.detach().ldexp(-exponent))  # The logarithm may have rounded across a power.
    exponent = exponent + (regular & (size >= 1)) - (regular & (size < 0.5))
    return x.ldexp(-exponent), exponent


def _sigmoid(x: Tensor) -> Tensor:
    if not is_complex(x.dtype):
        return 1 / (1 + exp(-x))
    is_left = x.real() < 0  # where a complex exp(-x) would overflow, and give NaN
    small = exp(where(is_left, x, -x))
    return where(is_left, small, 1.0) / (1 + small)


@composite
@api
@in_float32
def sigmoid(x: Tensor, name: str | None = None) -> Tensor:
    """Return `1 / (1 + exp(-x))`."""
    # Where exp overflows the value is still right, but its gradient would be inf / inf.
    result = with_gradient(inexact(x), _sigmoid, lambda grad, out, x: grad * out * (1 - out))
    return standard("sigmoid", result, x)


@api
@in_float32
def logit(x: Tensor, eps: float | None = None, name: str | None = None) -> Tensor:
    """Return `log(x / (1 - x))`, with `x` first limited to [eps, 1 - eps]."""
    x = floating(x).clip(eps, 1 - eps) if eps else floating(x)
    return log(x / (1 - x))


@api
@in_float32
def stanh(
    x: Tensor, scale_a: float = 0.67, scale_b: float = 1.7159, name: str | None = None
) -> Tensor:
    """Return `scale_b * tanh(scale_a * x)`."""
    return tanh(inexact(x) * scale_a) * scale_b


_LARGE = 2.0**28  # Beyond this, x * x + 1 rounds to x * x.


def _turned(z: Tensor, quarter: int) -> Tensor:
    """`z` times 1j or -1j, with the signs of zeros kept: they choose the side of a branch cut."""
    across, up = z.real(), z.imag()
    return complexes.complex(-up, across) if quarter > 0 else complexes.complex(up, -across)


@api
@in_float32
def asinh(x: Tensor, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic sine."""

    def value(x: Tensor) -> Tensor:
        size = abs(x)
        near = log1p(size + size * size / (1 + sqrt(1 + size * size)))
        return sign(x) * where(size > _LARGE, log(size) + math.log(2), near)

    x = inexact(x)
    if is_complex(x.dtype):
        return _turned(asin(_turned(x, 1)), -1)
    return with_gradient(x, value, lambda grad, out, x: grad / cosh(out))


@api
@in_float32
def acosh(x: Tensor, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic cosine."""

    def value(x: Tensor) -> Tensor:
        return where(x > _LARGE, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))

    x = inexact(x)
    if is_complex(x.dtype):
        angle = acos(x)
        return where(x.imag().signbit(), _turned(angle, -1), _turned(angle, 1))
    return with_gradient(x, value, lambda grad, out, x: grad / sinh(out))


@api
@in_float32
def atanh(x: Tensor, name: str | None = None) -> Tensor:
    """Return the inverse hyperbolic tangent."""
    x = inexact(x)
    if is_complex(x.dtype):
        return _turned(atan(_turned(x, 1)), -1)
    return (log1p(x) - log1p(-x)) * 0.5


@api
@in_float32
def sinc(x: Tensor, name: str | None = None) -> Tensor:
    """Return `sin(pi * x) / (pi * x)`, and 1 at zero."""
    zero = inexact(x) == 0
    angle = where(zero, 1.0, x) * math.pi
    return where(zero, 1.0, sin(angle) / angle)


def deg2rad(x: Tensor, name: str | None = None) -> Tensor:
    """Convert degrees to radians."""
    return floating(x) * (math.pi / 180)


def rad2deg(x: Tensor, name: str | None = None) -> Tensor:
    """Convert radians to degrees."""
    return floating(x) * (180 / math.pi)


def nan_to_num(
    x: Tensor,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    name: str | None = None,
) -> Tensor:
    """Replace NaN and the infinities, the latter by default with the dtype's limits."""
    x = as_tensor(x)
    if is_complex(x.dtype):
        return complexes.by_parts(lambda part: nan_to_num(part, nan, posinf, neginf), x)
    if not is_float(x.dtype):
        return unaliased(x)
    limits = finfo(x.dtype)
    result = where(x == math.inf, limits.max if posinf is None else posinf, x)
    result = where(x == -math.inf, limits.min if neginf is None else neginf, result)
    return where(isnan(x), nan, result)


def softmax(input: Tensor, dim: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """Normalise `exp(input)` along `dim`: by default 0 for 0, 1 or 3 dims, and else 1."""
    x = floating(as_tensor(input, dtype))
    axis = (0 if x.ndim in (0, 1, 3) else 1) if dim is None else dim
    weights = exp(widened(x) - peak(x.detach(), axis))
    result = as_tensor(weights / weights.sum(axis, keepdim=True), x.dtype)
    return standard("softmax", result, x, axis=axis % x.ndim) if x.ndim else result
