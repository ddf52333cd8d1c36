"""NumPy's functions on numbers that only the run knows, such as the sizes in a shape.

Before:  np.prod(x.shape[1:])
After:   multiply(size_of(x, 1), size_of(x, 2)), in the dtype that NumPy would give
"""

from __future__ import annotations

import cmath
import functools
import math
from typing import Any

import numpy as np

import dy2st.tensor as tensors
from dy2st.jit.semantics.arguments import call_opaque, whole
from dy2st.jit.semantics.numbers import OF_CMATH, OF_MATH, call_cmath, call_math
from dy2st.jit.state.session import Session
from dy2st.tensor.engine.number import Number, NumpyNumber, number_value, require
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir.dtypes import BOOL, FLOAT64, INT64

# The tensor function that each ufunc is, on scalars.
_UFUNCS = {
    getattr(np, name.partition("=")[0]): name.rpartition("=")[2]
    for name in """
    add subtract multiply divide floor_divide remainder power=pow negative absolute=abs sign square
    ceil floor trunc rint=round minimum maximum fmin fmax gcd lcm hypot arcsin=asin arccos=acos
    arctan=atan arctan2=atan2 equal not_equal less less_equal greater=greater_than greater_equal
    logical_and logical_or logical_xor logical_not
    """.split()
}
# The ufunc by which each of these combines the items of a list.
_FOLDS: dict[Any, np.ufunc] = {
    np.prod: np.multiply,
    **dict.fromkeys((np.sum, np.mean), np.add),
    **dict.fromkeys((np.max, np.amax), np.maximum),
    **dict.fromkeys((np.min, np.amin), np.minimum),
    np.all: np.logical_and,
    np.any: np.logical_or,
}
_CASTS = (np.int64, np.float64, np.bool_)
_OTHERS = (np.clip, np.round, np.around, *_FOLDS, *_CASTS)


def is_known(function: Any) -> bool:
    return isinstance(function, np.ufunc) or any(function is other for other in _OTHERS)


def call_numpy(session: Session, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    arguments = numbers = tuple(map(session.path.use, arguments))
    is_listed = function in _FOLDS and len(arguments) == 1 and isinstance(numbers[0], (list, tuple))
    if is_listed:
        numbers = tuple(whole(session, arguments[0]))
    staged = [each for each in numbers if isinstance(each, Number)]
    if not staged:
        return call_opaque(session, function, *arguments, **keywords)
    if function.__name__ in OF_MATH and len(numbers) == 1 and not keywords:
        if staged[0].python_type is complex:
            if function.__name__ not in OF_CMATH:
                staged[0]._refuse()
            return NumpyNumber(
                call_cmath(session, getattr(cmath, function.__name__), *numbers).value
            )
        return NumpyNumber(call_math(session, getattr(math, function.__name__), *numbers).value)
    if any(number_value(each) is None for each in numbers if each is not None):
        staged[0]._refuse()
    # NumPy itself checks the call and gives the dtype.
    ones = [each.python_type(1) if isinstance(each, Number) else each for each in numbers]
    with np.errstate(all="ignore"):
        dtype = np.result_type(function(ones, **keywords) if is_listed else function(*ones))
    is_plain = not keywords or (is_listed and [*keywords] == ["dtype"])
    if not is_plain or dtype not in (BOOL, INT64, FLOAT64):
        staged[0]._refuse()
    if function in _FOLDS and (is_listed or len(numbers) == 1):
        items = [NumpyNumber.of(each).astype(dtype) for each in numbers]
        total = functools.reduce(functools.partial(_apply, _FOLDS[function]), items)
        return _apply(np.divide, total, len(items)) if function is np.mean else total
    if function is np.clip:
        x, low, high = numbers
        x = NumpyNumber.of(x) if low is None else _apply(np.maximum, x, low)
        return x if high is None else _apply(np.minimum, x, high)
    if function in _CASTS:
        return NumpyNumber.of(*numbers).astype(dtype)
    if function in (np.round, np.around) and len(numbers) == 1:
        return _apply(np.rint, *numbers).astype(dtype)
    return _apply(function, *numbers) if function in _UFUNCS else staged[0]._refuse()


def _apply(ufunc: np.ufunc, *numbers: Any) -> NumpyNumber:
    values = [NumpyNumber.of(each).value for each in numbers]
    *wanted, result = ufunc.resolve_dtypes((*(value.dtype for value in values), None))
    operands = [Tensor._wrap(v.astype(dtype)) for v, dtype in zip(values, wanted, strict=True)]
    if ufunc is np.power and result == INT64:
        message = "Integers to negative integer powers are not allowed."
        require(operands[1]._read() >= 0, ValueError, message)
    return NumpyNumber(getattr(tensors, _UFUNCS[ufunc])(*operands)._read().astype(result))
