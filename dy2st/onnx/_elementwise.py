"""Elementwise ops, with NumPy's results where ONNX's differ or runtimes have no kernel."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from dy2st.onnx._graph import Graph, Wire
from dy2st.onnx._rules import rule
from dy2st.onnx._tensors import is_nan, where, widened
from dy2st_core.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType, is_float, is_half
from dy2st_core.ops.casting import truncated_type

_UINT64 = np.dtype("uint64")
_ERF_SATURATES, _ERF_TERMS = 6.0, 110  # in float64


def _node(kind: str) -> Callable[..., Wire]:
    return lambda g, *operands: g.op(kind, *operands)


for _name, _kind in {
    **{name: name.title() for name in "abs ceil cos exp floor log round sin sqrt tanh".split()},
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg"},
    **{"maximum": "Max", "minimum": "Min", "sign": "Sign"},
    **{"equal": "Equal", "less_than": "Less", "less_equal": "LessOrEqual"},
}.items():
    rule(_name)(_node(_kind))

rule("not_equal")(lambda g, x, y: ~x.equals(y))
rule("where")(lambda g, condition, x, y: where(condition, x, y))
rule("trunc")(lambda g, x: where(x < 0, g.op("Ceil", x), g.op("Floor", x)))


def _on_bits(apply: Callable[..., Wire]) -> Callable[..., Wire]:
    return lambda g, *operands: apply(*operands)


for _name in ("and", "or", "xor"):
    rule(f"bitwise_{_name}", as_stored=True)(_on_bits(getattr(operator, f"__{_name}__")))
rule("bitwise_not", as_stored=True)(_on_bits(operator.invert))


@rule("cast")
def _cast(g: Graph, x: Wire, dtype: DType) -> Wire:
    if (whole := truncated_type(x.dtype, dtype)) is not None:
        x, least = widened(x), float(np.iinfo(whole).min)
        return where(abs(x) < -least, x, least).astype(whole).astype(dtype)
    if dtype == BOOL and is_float(x.dtype):
        return ~widened(x).equals(0)
    return (x.astype(FLOAT32) if is_half(dtype) or is_half(x.dtype) else x).astype(dtype)


# ---- Division and powers ----


def _is_positive(y: Wire) -> bool:
    return y.data is not None and bool(np.all(y.data > 0))


def _safe_divisor(y: Wire) -> Wire:
    """Dividing by 0, or the least integer by -1, would end the runtime's process."""
    return y if _is_positive(y) else where(y.equals(0) | y.equals(-1), 1, y)


def _falls_short(rest: Wire, y: Wire) -> Wire:
    """Whether C's remainder has another sign than Python's."""
    return ((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0))


@rule("remainder")
def _remainder(g: Graph, x: Wire, y: Wire) -> Wire:
    if not is_float(x.dtype):
        return g.op("Mod", x, _safe_divisor(y))
    rest = g.op("Mod", x, y, fmod=1)
    return where(_falls_short(rest, y), rest + y, rest)


@rule("floor_divide")
def _floor_divide(g: Graph, x: Wire, y: Wire) -> Wire:
    if is_float(x.dtype):
        rest = g.op("Mod", x, y, fmod=1)
        quotient = (x - rest) / y - _falls_short(rest, y).astype(x.dtype)
        return where(y.equals(0), x / y, g.op("Round", quotient))
    divisor = _safe_divisor(y)
    quotient = x / divisor
    quotient = quotient - _falls_short(x - quotient * divisor, divisor).astype(x.dtype)
    return quotient if _is_positive(y) else where(y.equals(divisor), quotient, x * y)


@rule("pow")
def _pow(g: Graph, x: Wire, y: Wire) -> Wire:
    if is_float(x.dtype):
        return g.op("Pow", x, y)

    # By squaring, since runtimes take integers through float64.
    def step(trip: Wire, power: Wire, base: Wire, bits: Wire) -> list[Wire]:
        return [where((bits & 1).equals(1), power * base, power), base * base, bits / 2]

    trips = 8 * x.dtype.itemsize if y.data is None else int(y.data.max(initial=1)).bit_length()
    starts = [x * y * 0 + 1, x, where(y < 0, y & 1, y)]
    return where((y >= 0) | abs(x).equals(1), g.repeat(trips, starts, step)[0], 0)


# ---- Bits, which ONNX shifts only without a sign ----


def _shifted(x: Wire, count: Wire, direction: str) -> Wire:
    fits = (count >= 0) & (count < 64)
    words = (each.astype(INT64).astype(_UINT64) for each in (x, where(fits, count, 0)))
    return where(fits, x.graph.op("BitShift", *words, direction=direction).astype(INT64), 0)


rule("shift_left")(lambda g, x, count: _shifted(x, count, "LEFT"))


@rule("shift_right")
def _shift_right(g: Graph, x: Wire, count: Wire) -> Wire:
    signs = -(x < 0).astype(INT64)
    return _shifted(x.astype(INT64) ^ signs, count, "RIGHT") ^ signs


@rule("random_bits")
def _random_bits(g: Graph, key: Wire, index: Wire) -> Wire:
    def mixed(z: Wire, shift: int) -> Wire:
        return z ^ g.op("BitShift", z.astype(_UINT64), shift, direction="RIGHT").astype(INT64)

    z = key.astype(INT64) + (index.astype(INT64) + 1) * (0x9E3779B97F4A7C15 - 2**64)
    z = mixed(z, 30) * (0xBF58476D1CE4E5B9 - 2**64)
    return mixed(mixed(z, 27) * (0x94D049BB133111EB - 2**64), 31)


# ---- Functions that ONNX lacks ----


@rule("expm1")
def _expm1(g: Graph, x: Wire) -> Wire:
    half = g.op("Tanh", x * 0.5)
    return where(abs(x) < 0.5, 2 * half / (1 - half), g.op("Exp", x) - 1)


@rule("log1p")
def log1p(g: Graph, x: Wire) -> Wire:
    total = 1 + x  # Dividing by what is left of x in it cancels its rounding.
    is_plain = total.equals(1) | total.equals(math.inf)
    return where(is_plain, x, g.op("Log", total) * (x / (total - 1)))


def _is_negative(x: Wire) -> Wire:
    """Also for -0.0."""
    return (x < 0) | (1 / x < 0)


@rule("atan2")
def atan2(g: Graph, y: Wire, x: Wire) -> Wire:
    rise, run = abs(y), abs(x)
    slope = where(rise.equals(run), (rise > 0).astype(x.dtype), rise / run)
    angle = _atan(g, slope)
    angle = where(_is_negative(x), math.pi - angle, angle)
    return angle * (1 - 2 * _is_negative(y).astype(x.dtype))


# ---- Functions that runtimes have only for float32 ----


def _function(name: str, in_float64: Callable[[Graph, Wire], Wire]) -> Callable[..., Wire]:
    @rule(name)
    def apply(g: Graph, x: Wire) -> Wire:
        return in_float64(g, x) if x.dtype == FLOAT64 else g.op(name.title(), x)

    return apply


def _refined_atan(g: Graph, x: Wire) -> Wire:
    """The float32 result is off by an angle so small that it equals its tangent."""
    x = where(abs(x) > 1e30, g.op("Sign", x) * 1e30, x)
    rough = g.op("Atan", x.astype(FLOAT32)).astype(FLOAT64)
    sin, cos = g.op("Sin", rough), g.op("Cos", rough)
    return rough + (x * cos - sin) / (cos + x * sin)


def _other_side(g: Graph, x: Wire) -> Wire:
    return g.op("Sqrt", (1 - x) * (1 + x))


def _half_exp(g: Graph, x: Wire) -> Wire:
    """`exp(|x|) / 2`, which overflows no sooner than it must."""
    root = g.op("Exp", abs(x) * 0.5)
    return root * (root / 2)


def _cosh(g: Graph, x: Wire) -> Wire:
    half = _half_exp(g, x)
    return half + 0.25 / half


def _erf_series(g: Graph, x: Wire) -> Wire:
    """`erf(x) = 2 x exp(-x²) / √π * (1 + 2x²/3 * (1 + 2x²/5 * ...))`, in which nothing cancels."""
    square = x * x

    def step(trip: Wire, total: Wire) -> list[Wire]:
        return [1 + total * square / (_ERF_TERMS + 0.5 - trip.astype(FLOAT64))]

    (series,) = g.repeat(_ERF_TERMS, [square * 0], step)
    value = x / (math.sqrt(math.pi) / 2) * g.op("Exp", -square) * series
    return where(is_nan(x) | (abs(x) < _ERF_SATURATES), value, g.op("Sign", x))


_atan = _function("atan", _refined_atan)
_function("asin", lambda g, x: atan2(g, x, _other_side(g, x)))
_function("acos", lambda g, x: atan2(g, _other_side(g, x), x))
_function("tan", lambda g, x: g.op("Sin", x) / g.op("Cos", x))
_function("cosh", _cosh)
_function("sinh", lambda g, x: g.op("Tanh", x) * _cosh(g, x))
_function("erf", _erf_series)
