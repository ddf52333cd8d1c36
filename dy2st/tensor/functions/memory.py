"""A tensor's memory: sharing it with other libraries, and looking at this rank's block."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2st.tensor.engine.dlpack import device_in, from_gpu, imported
from dy2st.tensor.engine.dtypes import as_dtype
from dy2st.tensor.engine.places import Device, check_device, to_device
from dy2st.tensor.engine.promotion import unaliased
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import Array
from dy2st_core.runtime.borrowing import note_shared, storage_of
from dy2st_core.runtime.cuda.devices import private_copy

FUNCTIONS = "from_dlpack from_numpy to_dlpack"
METHODS = """
    _grad_value _reset_grad_inplace_version _use_gpudnn contiguous data_ptr is_contiguous stride
"""


def from_numpy(ndarray: NDArray[Any]) -> Tensor:
    """Return a tensor that shares the memory of an array, until the tensor is changed in place."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy takes a NumPy array, not a {type(ndarray).__name__}.")
    note_shared(array := np.asarray(ndarray, as_dtype(ndarray.dtype)).view())
    return Tensor._wrap(Array(array))


class _Capsule:
    """Offers a bare DLPack capsule, which older libraries hand out, through the protocol."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return device_in(self.capsule)


def from_dlpack(dlpack: Any, *, device: Device = None, copy: bool | None = None) -> Tensor:
    """Return a tensor that shares the memory of another library's, or of a DLPack capsule."""
    check_device(device)
    if not hasattr(dlpack, "__dlpack__"):
        if type(dlpack).__name__ != "PyCapsule":
            raise TypeError(f"A {type(dlpack).__name__} does not support DLPack.")
        dlpack = _Capsule(dlpack)
    if (array := from_gpu(dlpack)) is not None:
        as_dtype(array.dtype)
        note_shared(array)
        x = Tensor._wrap(Array(private_copy(array, array.device.id) if copy else array.view()))
    else:
        array = imported(dlpack)
        x = from_numpy(array.copy() if copy else array)
    moved = x if device is None else to_device(x, device)
    if moved is not x and copy is False:
        raise BufferError(f"The data is on {x.place}, and cannot reach {device!r} without a copy.")
    return moved


def to_dlpack(x: Tensor) -> Any:
    """Return a DLPack capsule that shares the tensor's memory."""
    return x.__dlpack__()


def is_borrowed(x: Tensor) -> bool:
    """Return whether the memory of `x` belongs to another array, which may be another library's."""
    value = x._read()
    return isinstance(value, Array) and value.data is not None and value.data.base is not None


def data_ptr(x: Tensor) -> int:
    """Return the address of this rank's first element."""
    return _address(x._block())


def _address(block: Any) -> int:
    return int(block.ctypes.data if isinstance(block, np.ndarray) else block.data.ptr)


def offset(x: Tensor) -> int:
    """The bytes from the start of the storage to this rank's first element."""
    if x._view is not None:
        x._root._block()  # type: ignore[attr-defined]
    block = x._block()
    return _address(block) - _address(storage_of(block))


def stride(x: Tensor, dim: int | None = None) -> Any:
    """Return how many elements apart the neighbours along each dim, or along `dim`, lie."""
    steps = [step // x.itemsize for step in x._block().strides]
    return steps if dim is None else steps[dim]


def is_contiguous(x: Tensor) -> bool:
    """Return whether the elements lie in row-major order. Staged tensors always do."""
    value = x._read()
    if not isinstance(value, Array) or value.data is None or 0 in value.data.strides:
        return True
    return bool(value.data.flags.c_contiguous)


def contiguous(x: Tensor) -> Tensor:
    """Return `x`, or a copy of it if it is not contiguous."""
    if not isinstance(x._read(), Array) and x._view is not None:
        return unaliased(x)
    return x if is_contiguous(x) else x.clone()


def _use_gpudnn(x: Tensor, use_gpudnn: bool = True) -> Tensor:
    """Return a new tensor with the same memory, layout and history. There is no cuDNN to use."""
    return Tensor._wrap(x._read())


def _grad_value(x: Tensor) -> Any:
    """Return the gradient's storage, or None before backward."""
    return x.grad


def _reset_grad_inplace_version(x: Tensor, set_to_zero: bool = True) -> None:
    """Do nothing: values are immutable, so no counter has to catch an in-place change."""
