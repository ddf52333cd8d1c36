"""DLPack as in CuPy: real capsules that name a GPU, and none of the CPU's."""

import ctypes
from types import SimpleNamespace

from dy2st.tensor.engine import dlpack

CPU, CUDA = 1, 2
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}


def _device_in(capsule):
    for name, offset in _DEVICE_OFFSETS.items():
        if dlpack._is_named(capsule, name):
            return (ctypes.c_int32 * 2).from_address(dlpack._pointer(capsule, name) + offset)
    raise ValueError("A DLPack tensor object cannot be consumed multiple times")


def exported(host, device, stream=None, **options):
    capsule = dlpack.exported(host, **options)
    _device_in(capsule)[:] = CUDA, device
    return capsule


def imported(x):
    """The memory, and the GPU that it is on."""
    if hasattr(x, "__dlpack_device__"):
        if x.__dlpack_device__()[0] != CUDA:
            raise TypeError("CPU arrays cannot be directly imported to CuPy.")
        x = x.__dlpack__(stream=1, max_version=(1, 0), copy=None)
    device = _device_in(x)
    kind, index = device
    if kind != CUDA:
        raise RuntimeError("CuPy is built against CUDA, different from the incoming DLPack tensor")
    device[:] = CPU, 0
    offer = SimpleNamespace(__dlpack__=lambda **_: x, __dlpack_device__=lambda: (CPU, 0))
    return dlpack.imported(offer), index
