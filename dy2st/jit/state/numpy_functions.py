"""NumPy's functions as tensor ops, in the dtypes that NumPy would choose.

Before:  np.mean(ids, 0) * 2          # ids: an int32 array
After:   mean(astype(ids, float64), 0) * constant(2.0, float64)

Here a Tensor stands for an array. What is not here, or is called in another way, is not staged.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

import dy2st.tensor as tensors
from dy2st._nested import leaves, map_leaves
from dy2st.tensor.engine.autocast import uncast
from dy2st.tensor.engine.number import NeedsPythonValueError, Number, NumpyNumber, require
from dy2st.tensor.engine.promotion import as_tensor, constant, unaliased
from dy2st.tensor.functions.arguments import require as require_of_sizes
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir.dtypes import (
    BOOL,
    INT64,
    DType,
    is_bfloat16,
    is_complex,
    is_differentiable,
    is_int,
    is_supported,
    kind_of,
)

# The tensor function that each ufunc is.
UFUNCS = {
    getattr(np, name.partition("=")[0]): name.rpartition("=")[2]
    for name in """
    add subtract multiply divide floor_divide remainder power=pow negative absolute=abs sign square
    ceil floor trunc rint=round minimum maximum fmin fmax gcd lcm hypot arcsin=asin arccos=acos
    arctan=atan arctan2=atan2 equal not_equal less less_equal greater=greater_than greater_equal
    logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor
    invert=bitwise_not positive fabs=abs conjugate=conj matmul exp expm1 log log2 log10 log1p sqrt
    sin cos tan sinh cosh tanh isnan isinf isfinite
    """.split()
}
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


def refuse(what: str) -> NoReturn:
    raise NeedsPythonValueError(
        f"{what} needs the values of an array that only the run knows, such as `numpy()` gives.",
        "Use tensor ops; or call NumPy and SciPy at run time, by `static.py_func` or in a PyLayer.",
    )


def supported(dtype: Any) -> DType:
    """`dtype`, if tensors compute in it as NumPy does."""
    found: DType = np.dtype(dtype)
    if not is_supported(found) or is_bfloat16(found):
        refuse(f"The dtype {found}")
    return found


def _kind(operand: Any) -> Any:
    """An operand's dtype; or for a Python number, which gives way to a dtype, its class."""
    if isinstance(operand, (Tensor, NumpyNumber)):
        return operand.dtype
    kind = operand.python_type if isinstance(operand, Number) else type(operand)
    return BOOL if kind is bool else kind


def cast(operand: Any, dtype: DType) -> Tensor:
    """As NumPy casts an operand: a Python int that does not fit is an error."""
    if not isinstance(operand, (Tensor, Number)):
        return constant(np.asarray(operand, dtype), supported(dtype))
    if isinstance(operand, Number) and _kind(operand) is int and is_int(dtype) and dtype != INT64:
        limits = np.iinfo(dtype)
        fits = (operand >= limits.min) & (operand <= limits.max)
        require(fits.value, OverflowError, f"a Python integer is out of bounds for {dtype}")
    return as_tensor(operand, supported(dtype))


def apply_ufunc(ufunc: np.ufunc, *operands: Any) -> Tensor:
    kinds = [*map(_kind, operands)]
    if ufunc in _COMPARISONS and all(kind_of(np.dtype(kind)) in "biu" for kind in kinds):
        kinds = [INT64] * len(kinds)  # A comparison takes any Python int.
    *wanted, result = ufunc.resolve_dtypes((*kinds, None))
    given = [cast(each, dtype) for each, dtype in zip(operands, wanted, strict=True)]
    if ufunc is np.power and kind_of(result) == "i":
        message = "Integers to negative integer powers are not allowed."
        require((given[1] >= 0).all()._read(), ValueError, message)
    with uncast():
        return unaliased(cast(getattr(tensors, UFUNCS[ufunc])(*given), result))


def _example(operand: Any, is_open: bool) -> Any:
    if isinstance(operand, Tensor):
        shape = [1] * operand.ndim if is_open else operand.shape
        return np.broadcast_to(np.ones((), operand.dtype), shape)
    if isinstance(operand, NumpyNumber):
        return operand.dtype.type(1)
    return operand.python_type(1) if isinstance(operand, Number) else operand


def tried(function: Callable[..., Any], arguments: Sequence[Any], keywords: Any) -> Any:
    """What NumPy gives for ones. So it checks the call, and shows the result's class and dtype."""
    given = [*arguments], keywords
    is_open = any(isinstance(x, Tensor) and not x._type.is_static for x in leaves(given))
    positional, named = map_leaves(functools.partial(_example, is_open=is_open), given)
    with np.errstate(all="ignore"):
        return function(*positional, **named)


# Each of these takes the result's dtype, and then the arguments of NumPy's function.


def _axes(a: Tensor, axis: Any) -> Any:
    if axis == () or any(isinstance(each, (Tensor, Number)) for each in leaves(axis)):
        refuse("This `axis`")
    return axis if a.ndim else None


def _total(
    name: str, result: DType, /, a: Tensor, axis: Any = None, *, keepdims: Any = False
) -> Any:
    return getattr(tensors, name)(a.astype(result), _axes(a, axis), keepdim=bool(keepdims))


def _extreme(name: str, _: DType, /, a: Tensor, axis: Any = None, *, keepdims: Any = False) -> Any:
    if is_complex(a.dtype):
        refuse("An order of complex numbers")
    require_of_sizes(a.size > 0, ValueError, f"an empty array has no {name}")
    ordered = a.astype(INT64) if a.dtype == BOOL else a
    return getattr(tensors, name)(ordered, _axes(a, axis), keepdim=bool(keepdims))


def _spread(
    name: str, result: DType, /, a: Tensor, axis: Any = None, *, keepdims: Any = False
) -> Any:
    inexact = a if is_differentiable(a.dtype) else a.astype(result)
    return getattr(tensors, name)(inexact, _axes(a, axis), unbiased=False, keepdim=bool(keepdims))


def _cumsum(result: DType, /, a: Tensor, axis: Any = None) -> Tensor:
    return tensors.cumsum(a.astype(result), _axes(a, axis))


def _join(name: str, result: DType, /, arrays: Sequence[Any], axis: Any = 0) -> Any:
    if axis is None:
        refuse("This `axis`")
    return getattr(tensors, name)([cast(each, result) for each in arrays], axis)


def _where(result: DType, condition: Any, x: Any, y: Any, /) -> Tensor:
    return tensors.where(cast(condition, BOOL), cast(x, result), cast(y, result))


def _clip(_: DType, /, a: Tensor, min: Any = None, max: Any = None) -> Tensor:
    a = a if min is None else apply_ufunc(np.maximum, a, min)
    return a if max is None else apply_ufunc(np.minimum, a, max)


def _round(_: DType, /, a: Tensor) -> Tensor:
    return apply_ufunc(np.rint, a) if is_differentiable(a.dtype) else a


def _dot(result: DType, /, a: Any, b: Any) -> Tensor:
    a, b = cast(a, result), cast(b, result)
    if b.ndim > 2:
        refuse("`dot` with more than two dims")
    return apply_ufunc(np.matmul if a.ndim and b.ndim else np.multiply, a, b)


def _pad(
    result: DType,
    /,
    array: Tensor,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = 0,
) -> Tensor:
    if (
        mode != "constant"
        or any(isinstance(x, (Tensor, Number)) for x in leaves(pad_width))
        or not isinstance(constant_values, (int, float))
    ):
        refuse("This call of `numpy.pad`")
    fill = cast(constant_values, result)
    for axis, widths in enumerate(np.broadcast_to(pad_width, (array.ndim, 2)).tolist()):
        before, after = array.shape[:axis], array.shape[axis + 1 :]
        left, right = ([fill.expand([*before, n, *after])] if n else [] for n in widths)
        array = tensors.concat([*left, array, *right], axis)
    return array


def _filled(number: int, result: DType, /, a: Tensor, dtype: Any = None) -> Tensor:
    return tensors.full_like(a, number, result)


def _bound(rule: Callable[..., Any], names: str) -> dict[Any, Callable[..., Any]]:
    return {getattr(np, name): functools.partial(rule, name) for name in names.split()}


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **_bound(_total, "sum prod mean all any"),
    **_bound(_extreme, "max min amax amin argmax argmin"),
    **_bound(_spread, "std var"),
    np.concatenate: functools.partial(_join, "concat"),
    np.stack: functools.partial(_join, "stack"),
    np.cumsum: _cumsum,
    np.where: _where,
    np.clip: _clip,
    np.round: _round,
    np.around: _round,
    np.dot: _dot,
    np.pad: _pad,
    np.zeros_like: functools.partial(_filled, 0),
    np.ones_like: functools.partial(_filled, 1),
    np.copy: lambda _, a: a,
}


def _transpose(_: DType, /, a: Tensor, axes: Any = None) -> Tensor:
    return a.T if axes is None else tensors.transpose(a, axes)


def _squeeze(_: DType, /, a: Tensor, axis: Any = None) -> Tensor:
    return tensors.squeeze(a, _axes(a, axis))


def _expand_dims(_: DType, /, a: Tensor, axis: Any) -> Tensor:
    """NumPy counts new axes in the result, and `unsqueeze` adds them one by one."""
    axes = [*leaves(axis)]
    return tensors.unsqueeze(a, sorted(each % (a.ndim + len(axes)) for each in axes))


# These give a view of their operand.
VIEWS: dict[Any, Callable[..., Any]] = {
    np.transpose: _transpose,
    np.squeeze: _squeeze,
    np.expand_dims: _expand_dims,
}
