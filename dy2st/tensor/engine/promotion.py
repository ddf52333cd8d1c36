"""Turning operands into tensors of one dtype. Python and NumPy scalars are weakly typed."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dy2st.tensor.engine import device_dispatch
from dy2st.tensor.engine.custom import custom_vjp
from dy2st.tensor.engine.dtypes import DTypeLike, as_dtype, default_float, promote, promote_weak
from dy2st.tensor.engine.handle import _alias, untracked
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.staged_containers import Maybe, StagedList
from dy2st.tensor.tensor import Tensor, apply
from dy2st_core.ir import Array, Primitive, Value, bind, bind_all, context, literal
from dy2st_core.ir.dtypes import FLOAT64, INT64, DType, is_float, is_int, kind_of
from dy2st_core.ops.casting import cast_kernel, truncated_type
from dy2st_core.runtime.cuda import devices

__all__ = [
    "apply",
    "apply_many",
    "as_tensor",
    "binary",
    "comparable",
    "constant",
    "copied",
    "distinct",
    "floating",
    "integers",
    "promoted",
    "unaliased",
    "with_gradient",
]

_WEAK = (int, float, Number, np.number, np.bool_)
_FITS_ANY_FLOAT = 65504.0
_FITS_WIDE = 2.0**53  # exactly in float64, and without overflow in float32 and int64
_literal = functools.lru_cache(256)(literal)  # Not for zeros, since 0.0 == -0.0.


def constant(data: Any, dtype: DType) -> Tensor:
    """Return a tensor with a copy of Python or NumPy data. Floats that are too large become inf."""
    if type(data) is int and abs(data) < _FITS_ANY_FLOAT:
        return Tensor._wrap(literal(data, dtype))
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(data, np.ndarray) and truncated_type(data.dtype, dtype) is not None:
            data = cast_kernel(np, data, dtype)
        value = Array(np.array(data, dtype, order="C"))
    return Tensor._wrap(device_dispatch.fresh(value) if devices.in_use else value)


def as_tensor(data: Any, dtype: DTypeLike | None = None) -> Tensor:
    """Return `data` as a tensor of `dtype`; the same object, if it is one already."""
    if isinstance(data, Tensor):
        if dtype is None or (wanted := as_dtype(dtype)) == data.dtype:
            return data
        return Tensor._wrap(data._read().astype(wanted))
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(data, Maybe):
        return as_tensor(data.unwrap(), dtype)
    if isinstance(data, Number):
        return Tensor._wrap(data.value.astype(_own_dtype(data) if dtype is None else dtype))
    if isinstance(data, StagedList):
        return as_tensor(_stacked(data), dtype)
    if isinstance(data, (list, tuple)) and _holds_tensors(data):
        dtype = _common_dtype(list(_leaves(data))) if dtype is None else dtype
        return _stacked([as_tensor(item, dtype) for item in data])
    array = np.asarray(data)
    if kind_of(array.dtype) not in "biufc":
        raise TypeError(f"Cannot make a tensor of {type(data).__name__} {data!r:.60}.")
    if dtype is None or kind_of(array.dtype) == "c":
        python_floats = is_float(array.dtype) and isinstance(data, (float, list, tuple))
        weak = python_floats and not isinstance(data, np.generic)
        dtype = default_float() if weak else as_dtype(array.dtype)
    return constant(data if type(data) is int else array, dtype)


def _stacked(items: Any) -> Tensor:
    from dy2st.tensor.functions.joining import stack  # It needs this module first.

    return stack(items)


def _holds_tensors(items: list[Any] | tuple[Any, ...]) -> bool:
    kinds = set(map(type, items))
    if any(issubclass(kind, (Tensor, Number, Maybe)) for kind in kinds):
        return True
    nested = any(issubclass(kind, (list, tuple)) for kind in kinds)
    return nested and any(isinstance(i, (list, tuple)) and _holds_tensors(i) for i in items)


def _leaves(data: Any) -> Iterator[Any]:
    if isinstance(data, (list, tuple)):
        for item in data:
            yield from _leaves(item)
    else:
        yield data if isinstance(data, _WEAK) else as_tensor(data)


def _kind(scalar: Any) -> str:
    if isinstance(scalar, Number):
        return kind_of(scalar.value.dtype)
    if isinstance(scalar, (bool, np.bool_)):
        return "b"
    return "i" if isinstance(scalar, (int, np.integer)) else "f"


def _own_dtype(scalar: Any) -> DType:
    return promote_weak(as_dtype(bool), _kind(scalar))


def _common_dtype(operands: list[Any]) -> DType:
    """Tensors with dims decide. Then 0-d tensors, and last scalars, may only raise the kind."""
    types = [operand._type for operand in operands if isinstance(operand, Tensor)]
    deciding = [t.dtype for t in types if t.shape] or [t.dtype for t in types]
    dtype = functools.reduce(promote, deciding, as_dtype(bool))
    for other in types:
        if _rank(other.dtype) > _rank(dtype):
            dtype = other.dtype
    for operand in operands:
        if not isinstance(operand, Tensor):
            dtype = promote_weak(dtype, _kind(operand))
    return dtype


def _rank(dtype: DType) -> int:
    return {"b": 0, "f": 2}.get(kind_of(dtype), 1)


def promoted(*operands: Any, at_least_float: bool = False) -> list[Tensor]:
    """Return the operands as tensors of their common dtype."""
    first = operands[0].dtype if isinstance(operands[0], Tensor) else None
    if first is not None and (is_float(first) or not at_least_float):
        if all(isinstance(operand, Tensor) and operand.dtype == first for operand in operands):
            return list(operands)
    if len(operands) == 2 and (pair := _float_with_scalar(*operands)):
        return pair
    operands = tuple(item.unwrap() if isinstance(item, Maybe) else item for item in operands)
    items = [item if isinstance(item, _WEAK) else as_tensor(item) for item in operands]
    dtype = _common_dtype(items)
    if at_least_float:
        dtype = promote_weak(dtype, "f")
    return [as_tensor(item, dtype) for item in items]


def _float_with_scalar(x: Any, y: Any) -> list[Tensor] | None:
    tensor, scalar = (x, y) if isinstance(x, Tensor) else (y, x)
    if isinstance(tensor, Tensor) and type(scalar) in (float, int) and is_float(tensor.dtype):
        if not _FITS_ANY_FLOAT < abs(scalar) < math.inf:
            made = Tensor._wrap(literal(scalar, tensor.dtype))
            return [tensor, made] if tensor is x else [made, tensor]
    return None


def comparable(x: Any, y: Any) -> list[Tensor]:
    """Promote for a comparison, in which no integer may be rounded or wrapped."""
    pair = [item if isinstance(item, _WEAK) else as_tensor(item) for item in (x, y)]
    tensors = [item.dtype for item in pair if isinstance(item, Tensor)]
    if any(is_float(dtype) for dtype in tensors):
        return promoted(*pair)
    kinds = {_kind(item) for item in pair if not isinstance(item, Tensor)}
    dtype = functools.reduce(promote, tensors, as_dtype(bool))
    if kinds - {"b"}:
        dtype = FLOAT64 if "f" in kinds else INT64
    return [as_tensor(item, dtype) for item in pair]


def binary(primitive: Primitive, x: Any, y: Any, integral: bool = True) -> Tensor | None:
    """Apply `primitive` if one operand is a tensor and neither needs a cast; else None.

    The dtype must be a float or, if `integral`, int64. Most of a model's arithmetic is like this,
    and skips the general promotion.
    """
    a = x._read() if isinstance(x, Tensor) else None
    b = y._read() if isinstance(y, Tensor) else None
    first = a or b
    if first is None:
        return None
    are_floats = is_float(dtype := first.type.dtype)
    if not (are_floats or (integral and dtype == INT64)):
        return None
    if a is None or b is None:
        scalar = x if a is None else y
        is_weak = type(scalar) is int or (are_floats and type(scalar) is float)
        if not (is_weak and abs(scalar) < (_FITS_ANY_FLOAT if dtype.itemsize == 2 else _FITS_WIDE)):
            return None
        made = _literal(scalar, dtype) if scalar else literal(scalar, dtype)
        a, b = a or made, b or made
    elif b.type.dtype != dtype:
        return None
    return Tensor._wrap(bind(primitive, a, b))


def floating(x: Any) -> Tensor:
    """Return `x` as a tensor, cast to the default float if it is not a float."""
    tensor = x if isinstance(x, Tensor) else as_tensor(x)
    return tensor if is_float(tensor.dtype) else as_tensor(tensor, default_float())


def integers(name: str, x: Any) -> Tensor:
    tensor = as_tensor(x, INT64 if isinstance(x, (list, tuple)) and not x else None)
    if not is_int(tensor.dtype):
        raise TypeError(f"{name} takes integers, not a tensor of dtype {tensor.dtype}.")
    return tensor


def distinct(value: Value) -> Value:
    """Return the same data as the result of an op that changes nothing, with its own gradient."""
    if not value.requires_grad:
        return value
    return _alias(value, value) if context.grad_enabled else untracked(value)


def unaliased(x: Tensor) -> Tensor:
    """Return `x` as a new tensor, which an in-place op can change without changing `x`."""
    return Tensor._wrap(distinct(x._read()))


def copied(x: Tensor) -> Tensor:
    """Return `unaliased(x)` in memory of its own, as other libraries may write to that of `x`."""
    value = x._read()
    if context.builder is not None or not isinstance(value, Array):
        return unaliased(x)
    copy = value.with_data(value.data if value.data is None else value.data.copy())
    return Tensor._wrap(
        _alias(copy, value) if value.requires_grad and context.grad_enabled else copy
    )


def apply_many(primitive: Primitive, /, *operands: Tensor, **attrs: Any) -> list[Tensor]:
    values = bind_all(primitive, *[operand._read() for operand in operands], **attrs)
    return [Tensor._wrap(value) for value in values]


def with_gradient(
    x: Tensor,
    forward: Callable[[Tensor], Tensor],
    backward: Callable[[Tensor, Tensor, Tensor], Tensor],
) -> Tensor:
    """Return `forward(x)`, whose gradient is `backward(grad, result, x)`."""
    result: Tensor = custom_vjp(
        forward, lambda grads, outputs, inputs, _: [backward(grads[0], outputs[0], inputs[0])], x
    )
    return result
