"""Python numbers that are decided at run time."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from dy2st.tensor.engine import rounding
from dy2st.tensor.engine.journal_hooks import staging
from dy2st.tensor.engine.placeholders import Field, without_placeholders
from dy2st_core.ir import StagingError, Value, bind, bind_all, constant_of, literal
from dy2st_core.ir.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, DType, kind_of
from dy2st_core.ir.refusals import require_real
from dy2st_core.ops import elementwise as ops
from dy2st_core.ops.effects import Failure, check

_INT_LIMIT = 2.0**63
_SMALL_STEP = 2**31  # adding less than this to a counter will not overflow in anyone's lifetime
_DTYPES = {"b": BOOL, "i": INT64, "u": INT64, "f": FLOAT64, "c": COMPLEX128}
_PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}


def require(holds: Value, kind: type[BaseException], message: str) -> None:
    """Raise `kind(message)` at run time unless `holds`."""
    known = constant_of(holds)
    if known is None or not known:
        bind_all(check, holds, error=Failure(kind, without_placeholders(message)))


def number_value(number: Any) -> Value | None:
    """A Python number, staged or not, as a scalar of the widest dtype of its kind; else None."""
    if isinstance(number, Number):
        return number.value
    if isinstance(number, (bool, np.bool_)):
        return literal(number, BOOL)
    if isinstance(number, (int, np.integer)):
        return literal(number, INT64) if abs(int(number)) < _INT_LIMIT else None
    if isinstance(number, (complex, np.complexfloating)):
        return literal(number, COMPLEX128)
    return literal(number, FLOAT64) if isinstance(number, (float, np.floating)) else None


def python_type_of(dtype: DType) -> type:
    return _PYTHON_TYPES[kind_of(dtype)]


def widest(*dtypes: DType) -> DType:
    return max(dtypes, key=(BOOL, INT64, FLOAT64, COMPLEX128).index)


def _method(
    compute: Callable[[Value, Value], Value], least: DType = INT64, swapped: bool = False
) -> Callable[[Number, Any], Any]:
    def method(self: Number, other: Any) -> Any:
        operand = number_value(other)
        if operand is None:
            return NotImplemented
        dtype = widest(least, self.value.dtype, operand.dtype)
        pair = [_as(self.value, dtype), _as(operand, dtype)]
        return Number(compute(*(pair[::-1] if swapped else pair)))

    return method


def _both(compute: Callable[[Value, Value], Value], least: DType = INT64) -> tuple[Any, Any]:
    return _method(compute, least), _method(compute, least, swapped=True)


def _as(value: Value, dtype: DType) -> Value:
    known = constant_of(value)
    return value.astype(dtype) if known is None else literal(known, dtype)


def _unbounded(
    compute: Callable[[Value, Value], Value], sums: bool = False
) -> Callable[..., Value]:
    """Python's integers do not wrap, so a result past int64 is an error, not a wrong number."""

    def checked(a: Value, b: Value) -> Value:
        steps = [known for known in map(constant_of, (a, b)) if known is not None]
        if a.dtype == INT64 and not (sums and steps and abs(int(steps[0])) < _SMALL_STEP):
            estimate = bind(ops.abs_, compute(_as(a, FLOAT64), _as(b, FLOAT64)))
            require(estimate < _INT_LIMIT, OverflowError, "a staged int does not fit in 64 bits")
        return compute(a, b)

    return checked


def _dividing(compute: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def checked(a: Value, b: Value) -> Value:
        known = constant_of(b)
        if known is None or not known:
            require(b.differs(0), ZeroDivisionError, "division by zero")
        return compute(a, b)

    return checked


def _power(base: Value, exponent: Value) -> Value:
    known = constant_of(exponent)
    if base.dtype == INT64 and (known is None or known >= 0):
        if known is None:
            require(exponent >= 0, ValueError, "a staged int was raised to a negative power")
        return _unbounded(lambda a, b: bind(ops.pow_, a, b))(base, exponent)
    dtype = widest(FLOAT64, base.dtype)
    result = bind(ops.pow_, _as(base, dtype), _as(exponent, dtype))
    finite_base = bind(ops.abs_, _as(base, dtype)) < np.inf
    in_range = (bind(ops.abs_, result) < np.inf) | ~finite_base
    require(in_range, ArithmeticError, "a power of staged numbers is not a finite real number")
    return result


class Number:
    """A Python number whose value only the run knows. It is weakly typed, as they are.

    `value` is a bool, int64, float64 or complex128 scalar with no gradient.
    """

    __slots__ = ("value",)
    MEMBERS: tuple[str, ...] = ("conjugate", "imag", "real")  # those that can be staged
    __array_ufunc__: Any = None  # so that a NumPy scalar on the left defers to this class

    def __init__(self, value: Value) -> None:
        self.value = value.astype(_DTYPES[kind_of(value.dtype)])

    @property
    def python_type(self) -> type:
        return python_type_of(self.value.dtype)

    __add__, __radd__ = _both(_unbounded(lambda a, b: a + b, sums=True))
    __sub__, __rsub__ = _both(_unbounded(lambda a, b: a - b, sums=True))
    __mul__, __rmul__ = _both(_unbounded(lambda a, b: a * b))
    __truediv__, __rtruediv__ = _both(_dividing(lambda a, b: a / b), FLOAT64)
    __floordiv__, __rfloordiv__ = _both(_dividing(lambda a, b: a // b))
    __mod__, __rmod__ = _both(_dividing(lambda a, b: a % b))
    __pow__, __rpow__ = _both(_power)
    __and__, __rand__ = _both(lambda a, b: a & b, BOOL)
    __or__, __ror__ = _both(lambda a, b: a | b, BOOL)
    __xor__, __rxor__ = _both(lambda a, b: bind(ops.bitwise_xor, a, b), BOOL)
    __lshift__, __rlshift__ = _both(lambda a, b: (Number(a) * 2 ** Number(b)).value)
    __rshift__, __rrshift__ = _both(lambda a, b: bind(ops.shift_right, a, b))
    __lt__, __gt__ = _both(lambda a, b: a < b, BOOL)
    __le__, __ge__ = _both(lambda a, b: a <= b, BOOL)
    __eq__: Any = _method(lambda a, b: a.equals(b), BOOL)
    __ne__: Any = _method(lambda a, b: a.differs(b), BOOL)

    def _arithmetic(self) -> Value:
        return self.value.astype(widest(INT64, self.value.dtype))

    def __neg__(self) -> Number:
        return Number(-self._arithmetic())

    def __pos__(self) -> Number:
        return Number(self._arithmetic())

    def __abs__(self) -> Number:
        return Number(bind(ops.abs_, self._arithmetic()))

    @property
    def real(self) -> Number:
        return Number(self._arithmetic().real())

    @property
    def imag(self) -> Any:
        return Number(self.value.imag()) if self.python_type is complex else self.python_type().imag

    def conjugate(self) -> Number:
        return Number(self._arithmetic().conj())

    def __invert__(self) -> Number:
        return Number(~self._arithmetic())

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def _whole(self, to_whole: Any) -> Number:
        require_real("Rounding", self.value.dtype)
        if self.value.dtype != FLOAT64:
            return +self
        fits = bind(ops.abs_, self.value) < _INT_LIMIT
        require(fits, ValueError, "cannot convert a float that is NaN or too large to an integer")
        return Number(bind(to_whole, self.value).astype(INT64))

    __trunc__ = functools.partialmethod(_whole, ops.trunc)
    __floor__ = functools.partialmethod(_whole, ops.floor)
    __ceil__ = functools.partialmethod(_whole, ops.ceil)

    def __round__(self, digits: Any = None) -> Number:
        if digits is None:
            return self._whole(ops.round_)
        require_real("Rounding", self.value.dtype)
        count = number_value(digits)
        if count is None or count.dtype == FLOAT64:
            raise TypeError("the digits of round() must be an integer")
        count, message = count.astype(INT64), "a staged number is rounded to too many digits"
        if self.value.dtype != FLOAT64:
            require(count >= -rounding.MOST_INT_DIGITS, OverflowError, message)
            return Number(rounding.round_int(self._arithmetic(), count))
        if not isinstance(digits, int) or abs(digits) > rounding.MOST_DIGITS:
            require(bind(ops.abs_, count) <= rounding.MOST_DIGITS, OverflowError, message)
        return Number(rounding.round_float(self.value, count))

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise NeedsPythonValueError(
            f"This {self.python_type.__name__} is decided at run time, "
            "but Python needs its value here, while the function is being staged.",
            "Compute with it as a tensor, or choose with `if` among values that Python knows.",
        )

    __bool__ = __int__ = __float__ = __index__ = __array__ = _refuse
    __hash__: Any = _refuse

    def __format__(self, spec: str) -> str:
        if staging.session is None:
            return f"<staged {self.python_type.__name__}>"
        return staging.session.placeholder(self.value, Field("number", spec))

    def __repr__(self) -> str:
        return format(self)


class NumpyNumber(Number):
    """What a function of NumPy gives for staged numbers, with the methods that undo that."""

    __slots__ = ("dtype",)
    MEMBERS = (*Number.MEMBERS, "astype", "item")

    def __init__(self, value: Value, dtype: DType | None = None) -> None:
        super().__init__(value)
        self.dtype = self.value.dtype if dtype is None else dtype  # the scalar's own

    @classmethod
    def of(cls, number: Any) -> NumpyNumber:
        value = number_value(number)
        assert value is not None
        return cls(value)

    def astype(self, dtype: Any) -> NumpyNumber:
        if (dtype := np.dtype(dtype)) not in _DTYPES.values():
            self._refuse()
        return NumpyNumber(self.__trunc__().value if dtype == INT64 else _as(self.value, dtype))

    def item(self) -> Number:
        return Number(self.value)


class NeedsPythonValueError(StagingError):
    """A staged number was used where only a Python one will do."""
