"""Turning numbers, arrays, tensors and nested lists of them into Values."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dy2st.tensor.engine import device_dispatch, dlpack
from dy2st.tensor.engine.dtypes import DTypeLike, as_dtype, promote, promote_weak
from dy2st.tensor.engine.handle import Handle, copy_of
from dy2st.tensor.engine.number import Number, NumpyNumber
from dy2st.tensor.engine.places import Device, placed, resolve
from dy2st.tensor.engine.staged_containers import Maybe, StagedList
from dy2st_core.ir import Array, Value, bind, context, grad_mode, literal, show_shape
from dy2st_core.ir.dtypes import (
    BOOL,
    DType,
    complex_of,
    is_float,
    is_half,
    is_int,
    kind_of,
)
from dy2st_core.ir.types import agree
from dy2st_core.ops import lists, shapes
from dy2st_core.ops.casting import cast_kernel, truncated_type
from dy2st_core.ops.elementwise import check_cast
from dy2st_core.runtime.cuda import devices

WEAK = (int, float, complex, Number, np.number, np.bool_)  # They take on a tensor's dtype
FITS_ANY_FLOAT = 65504.0


def constant_value(data: Any, dtype: DType) -> Value:
    """Return a copy of Python or NumPy data. Floats that are too large become inf."""
    if (type(data) is int and abs(data) < FITS_ANY_FLOAT) or (is_half(dtype) and not np.ndim(data)):
        return literal(data, dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(data, np.ndarray) and truncated_type(data.dtype, dtype) is not None:
            data = cast_kernel(np, data, dtype)
        value = Array(np.array(data, dtype, order="C"))
    return device_dispatch.fresh(value) if devices.in_use else value


def as_value(data: Any, dtype: DType | None = None) -> Value:
    """Return `data` in `dtype`, by default its own. A tensor's value is not copied."""
    if isinstance(data, (Handle, Maybe, StagedList)):
        if isinstance(data, Maybe):
            return as_value(data.unwrap(), dtype)
        value = data._read() if isinstance(data, Handle) else joined_list(data, 0, stack=True)
        return value if dtype is None else value.astype(dtype)
    if isinstance(data, NumpyNumber) and dtype is None:
        return data.value.astype(data.dtype)
    if isinstance(data, Number):
        return data.value.astype(promote_weak(BOOL, scalar_kind(data)) if dtype is None else dtype)
    if isinstance(data, (list, tuple)) and _holds_tensors(data):
        dtype = _dtype_of_items(list(_leaves(data))) if dtype is None else dtype
        return stacked([as_value(item, dtype) for item in data], 0)
    if _is_gpu_type(type(data)) and (on_gpu := dlpack.from_gpu(data)) is not None:
        return _copy_on_gpu(on_gpu, dtype)
    array = np.asarray(data)
    if (kind := kind_of(array.dtype)) not in "biufc":
        raise TypeError(f"Cannot make a tensor of {type(data).__name__} {data!r:.60}.")
    if dtype is not None:
        check_cast(array.dtype, dtype)
    else:
        python_floats = kind in "fc" and isinstance(data, (float, complex, list, tuple))
        weak = python_floats and not isinstance(data, np.generic)
        dtype = promote_weak(BOOL, kind) if weak else as_dtype(array.dtype)
    return constant_value(data if type(data) is int else array, dtype)


def _is_gpu_type(kind: type) -> bool:
    """Whether it is another library's array, of a class that may be on a GPU."""
    return hasattr(kind, "__cuda_array_interface__") and hasattr(kind, "__dlpack_device__")


def _copy_on_gpu(array: Any, dtype: DType | None) -> Value:
    if context.builder is not None:
        raise TypeError(
            "A compiled function cannot read another library's GPU array, since it would not see "
            "later changes to it. Pass it in as a tensor: `from_dlpack(array)` copies nothing."
        )
    own = as_dtype(array.dtype)
    return Array(devices.private_copy(array, array.device.id)).astype(
        own if dtype is None else dtype
    )


def fresh_value(data: Any, dtype: DTypeLike | None, place: Device) -> Value:
    """Return `data` with no history, in memory of its own on `place`."""
    if place is not None:
        resolve(place)
    source = data.unwrap() if isinstance(data, Maybe) else data
    with grad_mode(False):
        value = as_value(source, None if dtype is None else as_dtype(dtype))
        if isinstance(source, Handle) and value.dtype == source._type.dtype:
            value = copy_of(value)
        return placed(value, place) if devices.in_use else value


def stacked(values: Sequence[Value], axis: int) -> Value:
    """Join values of one dtype and shape along a new dim."""
    if not all(agree(value.shape, values[0].shape) for value in values):
        listed = ", ".join(dict.fromkeys(show_shape(value.shape) for value in values))
        raise ValueError(f"stack needs tensors of one shape, but got {listed}.")
    sized = ((value, shapes.sizes_of(value)) for value in values)
    rows = [shapes.reshape_to(value, [*sizes[:axis], 1, *sizes[axis:]]) for value, sizes in sized]
    return bind(shapes.concat, *rows, axis=axis) if len(rows) > 1 else rows[0]


def joined_list(items: StagedList, axis: int, stack: bool) -> Value:
    """Join the elements of a run-time list along `axis`, which with `stack` is a new one."""
    joined: Value = bind(lists.list_join, items.value, axis=axis, stack=stack)
    return (
        joined.astype(promote_weak(BOOL, kind_of(joined.dtype))) if items.holds_numbers else joined
    )


def _holds_tensors(items: list[Any] | tuple[Any, ...]) -> bool:
    kinds = set(map(type, items))
    if any(issubclass(kind, (Handle, Number, Maybe)) or _is_gpu_type(kind) for kind in kinds):
        return True
    nested = any(issubclass(kind, (list, tuple)) for kind in kinds)
    return nested and any(isinstance(i, (list, tuple)) and _holds_tensors(i) for i in items)


def _leaves(data: Any) -> Iterator[Any]:
    if isinstance(data, (list, tuple)):
        for item in data:
            yield from _leaves(item)
    else:
        yield data if isinstance(data, (*WEAK, Handle)) else Handle._wrap(as_value(data))


def _dtype_of_items(items: list[Any]) -> DType:
    """A list of NumPy's integers keeps their width, as it does when Python knows them."""
    if all(isinstance(x, (NumpyNumber, np.generic)) and is_int(x.dtype) for x in items):
        return np.result_type(*(item.dtype for item in items))
    return common_dtype(items)


def scalar_kind(scalar: Any) -> str:
    """Return "b", "i", "f" or "c" for a bool, an integer, a float or a complex number."""
    if isinstance(scalar, Number):
        return kind_of(scalar.value.dtype)
    if isinstance(scalar, (bool, np.bool_)):
        return "b"
    if isinstance(scalar, (complex, np.complexfloating)):
        return "c"
    return "i" if isinstance(scalar, (int, np.integer)) else "f"


def common_dtype(operands: list[Any]) -> DType:
    """Tensors with dims decide. Then 0-d tensors, and last scalars, may only raise the kind."""
    types = [operand._type for operand in operands if isinstance(operand, Handle)]
    deciding = [t.dtype for t in types if t.shape] or [t.dtype for t in types]
    dtype = functools.reduce(promote, deciding, BOOL)
    for other in types:
        if _rank(other.dtype) > _rank(dtype):
            gains_part = is_float(dtype)  # and keeps its precision
            dtype = complex_of(dtype) if gains_part else other.dtype
    for operand in operands:
        if not isinstance(operand, Handle):
            dtype = promote_weak(dtype, scalar_kind(operand))
    return dtype


def _rank(dtype: DType) -> int:
    return {"b": 0, "f": 2, "c": 3}.get(kind_of(dtype), 1)
