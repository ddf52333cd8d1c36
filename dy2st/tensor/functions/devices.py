"""Choosing the current device, and moving a tensor to another."""

from __future__ import annotations

from typing import Any

from dy2st.tensor.engine import device_dispatch
from dy2st.tensor.engine.dtypes import DTypeLike
from dy2st.tensor.engine.journal_hooks import depend_on, staging
from dy2st.tensor.engine.places import CPU, CPUPlace, CUDAPlace, Device, Place, resolve, to_device
from dy2st.tensor.functions.creation import converted_to
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import StagingError
from dy2st_core.runtime.cuda import devices

FUNCTIONS_AND_METHODS = "get_device"
FUNCTIONS = "is_compiled_with_cuda set_device"
METHODS = "cpu cuda to"

_DEVICES = ("cpu", "gpu", "cuda", "xpu")


def set_device(device: Place | str) -> Place:
    """Choose the device of new tensors: "cpu", "gpu" or "gpu:N". Tensors that exist stay put.

    Under a launcher, "gpu" gives the ranks of each host its GPUs in turn.
    """
    index = resolve(device)
    if staging.session is not None and index != device_dispatch.current:
        raise StagingError(
            "set_device cannot change the device inside a compiled function.", "Call it beforehand."
        )
    device_dispatch.current = index
    if index == devices.CPU:
        return CPU
    import cupy

    cupy.cuda.Device(index).use()  # or whatever else uses CUDA would start a context on GPU 0
    return CUDAPlace(index)


def get_device(input: Tensor | None = None) -> str | int:
    """Return the current device's name, or for a tensor its device's index: -1 for the CPU."""
    if input is not None:
        return device_dispatch.where_is(input._peek())
    depend_on(vars(device_dispatch), "current")
    return devices.name_of(device_dispatch.current)


def is_compiled_with_cuda() -> bool:
    """Return whether a GPU can be used: whether CuPy, the driver and a device are all there."""
    try:
        return devices.count() > 0
    except RuntimeError:
        return False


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
    x = converted_to(x.clone() if copy else x, x.dtype if dtype is None else dtype)
    return x if device is None else to_device(x, device)
