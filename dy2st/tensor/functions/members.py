"""The small methods of Tensor that are not functions too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, Unpack

import numpy as np

from dy2st.tensor.engine.dtypes import DTypeLike
from dy2st.tensor.engine.journal_hooks import converted
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.places import CPUPlace, CUDAPlace, Device, to_device
from dy2st.tensor.engine.promotion import as_tensor
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st.tensor.functions import creation
from dy2st.tensor.functions.arguments import Operand, ShapeLike, spread
from dy2st.tensor.functions.creation import Options
from dy2st.tensor.tensor import Tensor
from dy2st_core.runtime.cuda import devices

_T = TypeVar("_T")
_DEVICES = ("cpu", "gpu", "cuda", "xpu")
_OPERANDS = (Tensor, int, float, Number, np.ndarray, np.number, np.bool_, Maybe, list, tuple)


def operator(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Any:
        return function(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    return method


def reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Operand], Tensor]:
    def method(self: Tensor, other: Operand) -> Any:
        return function(other, self) if isinstance(other, _OPERANDS) else NotImplemented

    return method


def cast_to(name: str) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor) -> Tensor:
        return as_tensor(self, name)

    method.__doc__ = f"Return the tensor as {name}: itself, if it is."
    return method


def attribute(getter: Callable[[Tensor], _T]) -> _T:
    """Return a property, which type checkers see as the value that it gives."""
    return property(getter)  # type: ignore[return-value]


def contains(x: Tensor, element: Operand) -> bool:
    return bool((x == element).any())


def dim(x: Tensor) -> int:
    """Return the number of dims."""
    return x.ndim


def element_size(x: Tensor) -> int:
    """Return the bytes in one element."""
    return x.itemsize


def cpu(x: Tensor) -> Tensor:
    """Return the tensor if it is on the CPU, or else a copy there."""
    return to_device(x, "cpu")


def cuda(x: Tensor, device_id: int | None = None, blocking: bool = True) -> Tensor:
    """Return the tensor if it is on this GPU (by default, on any), or else a copy there."""
    if device_id is None:
        return x if x.is_cuda else to_device(x, "gpu")
    return to_device(x, CUDAPlace(device_id))


def to(
    x: Tensor,
    *args: Any,
    device: Device = None,
    dtype: DTypeLike | None = None,
    other: Tensor | None = None,
    blocking: bool | None = None,
    non_blocking: bool | None = None,
    copy: bool = False,
) -> Tensor:
    """Return the tensor with a dtype, on a device, or with both as another tensor has them."""
    for given in (*args, other):
        if isinstance(given, Tensor):
            dtype, device = given.dtype, given.place
        elif isinstance(given, (CPUPlace, CUDAPlace)) or str(given).startswith(_DEVICES):
            device = given
        elif given is not None and not isinstance(given, bool):
            dtype = given
    x = as_tensor(x.clone() if copy else x, dtype)
    return x if device is None else to_device(x, device)


def type_as(x: Tensor, other: Tensor) -> Tensor:
    """Return the tensor with the dtype of `other`."""
    return as_tensor(x, other.dtype)


def new_full(
    x: Tensor,
    size: ShapeLike,
    fill_value: Operand,
    *,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return a tensor of the same dtype, filled with one value."""
    if devices.in_use:
        options.setdefault("device", x.place)
    return creation.full(size, fill_value, dtype or x.dtype, **options)


def new_zeros(
    x: Tensor,
    size: ShapeLike,
    *more: int,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return zeros of the same dtype."""
    return new_full(x, spread(size, more), 0, dtype=dtype, **options)


def new_ones(
    x: Tensor,
    size: ShapeLike,
    *more: int,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return ones of the same dtype."""
    return new_full(x, spread(size, more), 1, dtype=dtype, **options)


def apply(x: Tensor, func: Callable[[Tensor], Tensor]) -> Tensor:
    """Return `func(x)`."""
    return converted(func)(x)
