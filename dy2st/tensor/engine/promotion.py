"""Turning operands into tensors of one dtype. Python and NumPy scalars are weakly typed."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from dy2st.tensor.engine import conversion
from dy2st.tensor.engine.conversion import FITS_ANY_FLOAT, WEAK, as_value, common_dtype
from dy2st.tensor.engine.custom import custom_vjp
from dy2st.tensor.engine.dtypes import DTypeLike, as_dtype, default_float, promote, promote_weak
from dy2st.tensor.engine.handle import copy_of, distinct
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import Primitive, bind, bind_all, literal
from dy2st_core.ir.dtypes import (
    BOOL,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    is_complex,
    is_differentiable,
    is_float,
    is_half,
    is_int,
)
from dy2st_core.ir.refusals import require_real
from dy2st_core.ops.elementwise import add, bitwise_and, bitwise_or, multiply

_FITS_WIDE = 2.0**53  # exactly in float64, and without overflow in float32 and int64
_ON_BOOLS = {add: bitwise_or, multiply: bitwise_and}
_literal = functools.lru_cache(256)(literal)  # Not for zeros, since 0.0 == -0.0.


def constant(data: Any, dtype: DType) -> Tensor:
    """Return a tensor with a copy of Python or NumPy data. Floats that are too large become inf."""
    return Tensor._wrap(conversion.constant_value(data, dtype))


def as_tensor(data: Any, dtype: DTypeLike | None = None) -> Tensor:
    """Return `data` as a tensor of `dtype`; the same object, if it is one already."""
    if isinstance(data, Tensor):
        if dtype is None or (wanted := as_dtype(dtype)) == data.dtype:
            return data
        return Tensor._wrap(data._read().astype(wanted))
    if isinstance(data, Maybe):
        return as_tensor(data.unwrap(), dtype)
    return Tensor._wrap(as_value(data, None if dtype is None else as_dtype(dtype)))


def promoted(*operands: Any, at_least_float: bool = False) -> list[Tensor]:
    """Return the operands as tensors of their common dtype."""
    first = operands[0].dtype if isinstance(operands[0], Tensor) else None
    if first is not None and (is_float(first) or not at_least_float):
        if all(isinstance(operand, Tensor) and operand.dtype == first for operand in operands):
            return list(operands)
    if len(operands) == 2 and (pair := _float_with_scalar(*operands)):
        return pair
    operands = tuple(item.unwrap() if isinstance(item, Maybe) else item for item in operands)
    items = [item if isinstance(item, WEAK) else as_tensor(item) for item in operands]
    dtype = common_dtype(items)
    if at_least_float:
        dtype = promote_weak(dtype, "f")
    return [as_tensor(item, dtype) for item in items]


def _float_with_scalar(x: Any, y: Any) -> list[Tensor] | None:
    tensor, scalar = (x, y) if isinstance(x, Tensor) else (y, x)
    if isinstance(tensor, Tensor) and type(scalar) in (float, int) and is_float(tensor.dtype):
        if not FITS_ANY_FLOAT < abs(scalar) < math.inf:
            made = Tensor._wrap(literal(scalar, tensor.dtype))
            return [tensor, made] if tensor is x else [made, tensor]
    return None


def comparable(x: Any, y: Any) -> list[Tensor]:
    """Promote for a comparison, in which no integer may be rounded or wrapped."""
    pair = [item if isinstance(item, WEAK) else as_tensor(item) for item in (x, y)]
    tensors = [item.dtype for item in pair if isinstance(item, Tensor)]
    if any(map(is_differentiable, tensors)):
        return promoted(*pair)
    kinds = {conversion.scalar_kind(item) for item in pair if not isinstance(item, Tensor)}
    dtype = functools.reduce(promote, tensors, BOOL)
    if kinds - {"b"}:
        dtype = COMPLEX128 if "c" in kinds else FLOAT64 if "f" in kinds else INT64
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
        if not (is_weak and abs(scalar) < _FITS_WIDE):
            return None
        made = _literal(scalar, dtype) if scalar else literal(scalar, dtype)
        if dtype.itemsize == 2 and made.data.item() != scalar:
            return None
        a, b = a or made, b or made
    elif b.type.dtype != dtype:
        return None
    return Tensor._wrap(bind(primitive, a, b))


def combined(primitive: Primitive, x: Any, y: Any, at_least_float: bool = False) -> Tensor:
    """Apply an arithmetic primitive, with a result of the operands' common dtype.

    If that is a half float, an operand such as 0.1 or 65536 is rounded only to float32.
    """
    a, b = promoted(x, y, at_least_float=at_least_float)
    if is_half(a.dtype) and not (a is x and b is y):
        wide = bind(primitive, as_value(x, FLOAT32), as_value(y, FLOAT32))
        return Tensor._wrap(wide.astype(a.dtype))
    return Tensor._wrap(
        bind(
            _ON_BOOLS.get(primitive, primitive) if a.dtype == BOOL else primitive,
            a._read(),
            b._read(),
        )
    )


def inexact(x: Any) -> Tensor:
    """Return `x` as a tensor, cast to the default float if it is not a float or complex."""
    tensor = x if isinstance(x, Tensor) else as_tensor(x)
    return tensor if is_differentiable(tensor.dtype) else as_tensor(tensor, default_float())


def floating(x: Any) -> Tensor:
    """Return `inexact(x)`, for a function that is defined, or computed, for real numbers only."""
    tensor = x if isinstance(x, Tensor) else as_tensor(x)
    if is_float(tensor.dtype):
        return tensor
    require_real("This function", tensor.dtype)
    return as_tensor(tensor, default_float())


def integers(name: str, x: Any) -> Tensor:
    tensor = as_tensor(x, INT64 if isinstance(x, (list, tuple)) and not x else None)
    if not is_int(tensor.dtype):
        raise TypeError(f"{name} takes integers, not a tensor of dtype {tensor.dtype}.")
    return tensor


def unaliased(x: Tensor) -> Tensor:
    """Return `x` as a new tensor, which an in-place op can change without changing `x`."""
    return Tensor._wrap(distinct(x._read()))


def copied(x: Tensor) -> Tensor:
    """Return `unaliased(x)` in memory of its own, as other libraries may write to that of `x`."""
    return Tensor._wrap(copy_of(x._read()))


def apply_many(primitive: Primitive, /, *operands: Tensor, **attrs: Any) -> list[Tensor]:
    values = bind_all(primitive, *[operand._read() for operand in operands], **attrs)
    return [Tensor._wrap(value) for value in values]


def with_gradient(
    x: Tensor,
    forward: Callable[[Tensor], Tensor],
    backward: Callable[[Tensor, Tensor, Tensor], Tensor],
) -> Tensor:
    """Return `forward(x)`, whose gradient is `backward(grad, result, x)`.

    If it takes complex numbers it must be holomorphic, and `backward` is still the real formula.
    """

    def vjp(grads: Any, outputs: Any, inputs: Any, _: object) -> list[Tensor]:
        if is_complex(inputs[0].dtype):
            return [backward(grads[0].conj(), outputs[0], inputs[0]).conj()]
        return [backward(grads[0], outputs[0], inputs[0])]

    result: Tensor = custom_vjp(forward, vjp, x)
    return result
