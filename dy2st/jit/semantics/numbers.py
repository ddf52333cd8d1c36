"""Python's numeric builtins, and `math`, on values that only the run knows.

Before:  math.sqrt(n)
After:   root = sqrt(float64(n)), and a check op that raises ValueError where Python would
"""

from __future__ import annotations

import cmath
import functools
import math
from typing import Any

import numpy as np

from dy2st.jit.merging.sequences import scalar_of
from dy2st.jit.semantics import polyfills
from dy2st.jit.semantics.arguments import call_opaque
from dy2st.jit.semantics.arithmetic import binary
from dy2st.jit.semantics.attributes import user_method
from dy2st.jit.semantics.items import get_item
from dy2st.jit.semantics.iteration import iterate, needs_for, source
from dy2st.jit.semantics.looping import fold
from dy2st.jit.semantics.mixed_operators import with_class
from dy2st.jit.semantics.truth import if_exp, is_, or_
from dy2st.jit.state.arrays import StagedArray
from dy2st.jit.state.mixed import FLOAT
from dy2st.jit.state.session import Session
from dy2st.tensor.engine.number import Number, number_value, require
from dy2st.tensor.tensor import Tensor
from dy2st_core.converted.operators import call
from dy2st_core.ir import Value, bind
from dy2st_core.ir.dtypes import COMPLEX128, FLOAT64
from dy2st_core.ops import elementwise as ops
from dy2st_core.ops.complexes import complex_

# Each has the name of the function of `math` that it stages.
_NAMESAKES = (
    *(ops.exp, ops.expm1, ops.log, ops.log1p, ops.sqrt, ops.pow_, ops.erf, ops.sin, ops.cos),
    *(ops.tan, ops.asin, ops.acos, ops.atan, ops.atan2, ops.sinh, ops.cosh, ops.tanh),
)
_PRIMITIVES = {primitive.name: primitive for primitive in _NAMESAKES}
_LOGARITHMS = {"log2": 2, "log10": 10}
# What NumPy has under the same names
OF_MATH = (*_PRIMITIVES, *_LOGARITHMS, "isnan", "isinf", "isfinite", "fabs")
OF_CMATH = [name for name in _PRIMITIVES if hasattr(cmath, name)]


def _as_number(value: Any) -> Any:
    return Number(scalar_of(value, "a Python number")) if isinstance(value, Tensor) else value


def _from_array(value: Any) -> Any:
    if isinstance(value, StagedArray) and value.ndim:
        float(np.ones([1] * value.ndim))  # an error since NumPy 2.4
    return value.item() if isinstance(value, StagedArray) else value


def _real(number: Any) -> Value:
    value = number_value(number)
    if value is None:
        raise TypeError(f"must be real number, not {type(number).__name__}")
    return value.astype(FLOAT64)


def call_builtin(session: Session, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    arguments = tuple(map(session.path.use, arguments))
    if function in (int, float, complex) or (function is round and len(arguments) == 1):
        arguments = tuple(map(_from_array, arguments))
    first = arguments[0] if arguments else None
    if (method := user_method(session, first, f"__{function.__name__}__")) is not None:
        return method(*arguments[1:], **keywords)
    if function in (int, float) and isinstance(first, (Number, Tensor)):
        number, mixed = _as_number(first), session.mixed.of(first)
        if mixed is not None and mixed.exact is not None and number.python_type is float:
            is_number = mixed.staged_level() <= FLOAT
            number = Number(bind(ops.where, is_number, mixed.exact, number.value))
        return math.trunc(number) if function is int else Number(_real(number))
    if function is complex and any(isinstance(part, (Number, Tensor)) for part in arguments):
        return _complex(*map(_as_number, arguments), **keywords)
    if function is divmod and len(arguments) == 2 and any(map(session.mixed.classes_of, arguments)):
        return binary(session, "floordiv", *arguments), binary(session, "mod", *arguments)
    result = call_opaque(session, function, *arguments, **keywords)
    keeps_class = function is abs or (function is round and len(arguments) == 2)
    return with_class(session, function.__name__, result, first) if keeps_class else result


def _complex(real: Any, imag: Any = None) -> Number:
    if imag is None:
        return Number(real.value.astype(COMPLEX128))
    return Number(bind(complex_, _real(real), _real(imag)))


def call_cmath(session: Session, function: Any, /, *arguments: Any) -> Any:
    arguments = tuple(_as_number(session.path.use(argument)) for argument in arguments)
    if len(arguments) != 1 or not isinstance(arguments[0], Number):
        return call_opaque(session, function, *arguments)
    z = _complex(*arguments).value
    result = bind(_PRIMITIVES[function.__name__], z)
    require(_is_finite(result) | ~_is_finite(z), ValueError, "math domain or range error")
    return Number(result)


def call_math(session: Session, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    name, arguments = function.__name__, tuple(map(session.path.use, arguments))
    arguments = arguments if name == "prod" else tuple(map(_from_array, arguments))
    if name == "prod" or not any(isinstance(x, (Number, Tensor)) for x in arguments):
        return call_opaque(session, function, *arguments, **keywords)
    numbers = [_as_number(argument) for argument in arguments]
    if name in ("isclose", "hypot"):
        return call(getattr(polyfills, name))(*numbers, **keywords)
    if name in _LOGARITHMS:
        return _logarithm(call_math(session, math.log, numbers[0]), numbers[0], _LOGARITHMS[name])
    if name == "log" and len(numbers) == 2:
        return call_math(session, math.log, numbers[0]) / call_math(session, math.log, numbers[1])
    if name in _PRIMITIVES:
        values = [_real(number) for number in numbers]
        result = bind(_PRIMITIVES[name], *values)
        given = functools.reduce(Value.__and__, map(_is_finite, values))
        require(_is_finite(result) | ~given, ValueError, "math domain or range error")
        return Number(result)
    value = _real(numbers[0])
    if name in ("isnan", "isfinite"):
        return Number(value.differs(value) if name == "isnan" else _is_finite(value))
    if name in ("isinf", "fabs"):
        size = abs(Number(value))
        return size if name == "fabs" else size == math.inf
    return function(*numbers, **keywords)  # floor, ceil and trunc stage; the rest refuse


def _logarithm(natural: Number, number: Any, base: int) -> Number:
    """Whole at the powers of `base`, as Python's is: `int` and `ceil` would magnify an error."""
    estimate = natural.value / math.log(base)
    whole = bind(ops.round_, estimate)
    power, given = bind(ops.pow_, _real(base), whole), _real(number)
    # The tolerance is that of `pow`. A number so near has the same logarithm, or a neighbour.
    is_power = bind(ops.abs_, power - given) <= given * (math.ulp(1) * (base != 2))
    return Number(bind(ops.where, is_power, whole, estimate))


def _is_finite(value: Value) -> Value:
    return bind(ops.abs_, value) < math.inf


def extreme(
    session: Session, function: Any, /, *arguments: Any, key: Any = None, **default: Any
) -> Any:
    """`min` or `max`: the first item that no later one beats, gradient and all."""
    iterable = arguments[0] if len(arguments) == 1 else arguments
    beats = "lt" if function is min else "gt"

    def part(ranked: Any, index: int) -> Any:
        return get_item(session, session.path.use(ranked), index)

    def better(best: Any, item: Any) -> Any:
        ranked = (item, item if key is None else call(key)(item))
        if best is None:
            return ranked
        is_first = is_(session, best, None)
        wins = or_(session, is_first, lambda: binary(session, beats, ranked[1], part(best, 1)))
        return if_exp(session, wins, lambda: ranked, lambda: session.path.use(best))

    if needs_for(session, iterable := source(session, iterable)):
        best = fold(session, iterable, None, better)
    else:
        best = functools.reduce(better, iterate(session, iterable), None)
    return function((), **default) if best is None else part(best, 0)
