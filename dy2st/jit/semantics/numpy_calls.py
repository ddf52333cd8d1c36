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

from dy2st.jit.semantics import arrays
from dy2st.jit.semantics.arguments import call_opaque, whole
from dy2st.jit.semantics.numbers import OF_CMATH, OF_MATH, call_cmath, call_math
from dy2st.jit.state.arrays import StagedArray, array_of
from dy2st.jit.state.numpy_functions import UFUNCS, apply_ufunc
from dy2st.jit.state.session import Session
from dy2st.tensor.engine.number import Number, NumpyNumber, number_value
from dy2st_core.ir.dtypes import BOOL, FLOAT64, INT64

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
    is_listed = any(function is other for other in _OTHERS)
    return is_listed or isinstance(function, np.ufunc) or arrays.is_conversion(function)


def call_numpy(session: Session, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    arguments = numbers = tuple(map(session.path.use, arguments))
    if arrays.is_conversion(function):
        if arguments and arrays.holds_arrays(arguments[0]):
            return arrays.convert(session, function, *arguments, **keywords)
        if function not in _CASTS:
            return call_opaque(session, function, *arguments, **keywords)
    is_listed = function in _FOLDS and len(arguments) == 1 and isinstance(numbers[0], (list, tuple))
    if is_listed:
        numbers = tuple(whole(session, arguments[0]))
    if is_listed and any(isinstance(each, StagedArray) for each in numbers):
        arguments = (array_of(numbers),)
    if isinstance(function, np.ufunc) and any(isinstance(each, StagedArray) for each in numbers):
        # A run-time number declines every ufunc, so NumPy would never ask the array.
        first = next(each for each in numbers if isinstance(each, StagedArray))
        function = functools.partial(first.__array_ufunc__, function, "__call__")
    staged = [each for each in numbers if isinstance(each, Number)]
    if not staged or any(isinstance(each, StagedArray) for each in numbers):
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
    return _apply(function, *numbers) if function in UFUNCS else staged[0]._refuse()


def _apply(ufunc: np.ufunc, *numbers: Any) -> NumpyNumber:
    return NumpyNumber(apply_ufunc(ufunc, *map(NumpyNumber.of, numbers))._read())
