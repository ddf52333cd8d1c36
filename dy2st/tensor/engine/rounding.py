"""Python's `round(number, digits)` on staged scalars.

Python rounds the number's exact value, so 2.675, which is a little less, gives 2.67. Scaling by 100
rounds it to 267.5 first, and so the error of that product has to decide such ties.
"""

from __future__ import annotations

from dy2st_core.ir import Value, bind, literal
from dy2st_core.ir.dtypes import FLOAT64
from dy2st_core.ops import elementwise as ops

MOST_DIGITS = 22  # ten to a higher power is not exact in float64
MOST_INT_DIGITS = 18
_ALL_WHOLE = 2.0**53
_SPLITTER = 2.0**27 + 1


def _power_of_ten(exponent: Value, like: Value) -> Value:
    """Exact, which a vectorised `pow` need not be."""
    power: Value = literal(1, like.dtype)
    for bit in (1, 2, 4, 8, 16):
        power = bind(ops.where, (exponent & bit).differs(0), power * 10**bit, power)
    return power


def _halves(x: Value) -> tuple[Value, Value]:
    spread = x * _SPLITTER
    high = spread - (spread - x)
    return high, x - high


def _product_error(a: Value, b: Value) -> Value:
    """What rounding took from `a * b`, by Dekker's method."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low


def round_float(x: Value, digits: Value) -> Value:
    power, up = _power_of_ten(bind(ops.abs_, digits), x), digits >= 0
    scaled = bind(ops.where, up, x * power, x / power)
    error = bind(
        ops.where, up, _product_error(x, power), x - scaled * power - _product_error(scaled, power)
    )
    whole = bind(ops.round_, scaled)
    is_tie = bind(ops.abs_, scaled - whole).equals(0.5)
    whole = bind(ops.where, is_tie & (error > 0), bind(ops.ceil, scaled), whole)
    whole = bind(ops.where, is_tie & (error < 0), bind(ops.floor, scaled), whole)
    rounded = bind(ops.where, up, whole / power, whole * power)
    return bind(ops.where, bind(ops.abs_, scaled) < literal(_ALL_WHOLE, FLOAT64), rounded, x)


def round_int(n: Value, digits: Value) -> Value:
    unit = _power_of_ten(bind(ops.maximum, -digits, literal(0, digits.dtype)), n)
    units, twice_rest = n // unit, n % unit * 2
    goes_up = (twice_rest > unit) | (twice_rest.equals(unit) & (units % 2).equals(1))
    return (units + goes_up.astype(n.dtype)) * unit
