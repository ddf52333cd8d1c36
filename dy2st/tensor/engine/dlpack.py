"""DLPack for arrays of any dtype and device that a tensor can have.

NumPy refuses bfloat16 in both directions. So it handles those arrays as uint16, and the type code
in the capsule is changed on the way.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2st_core.ir.dtypes import is_bfloat16, named
from dy2st_core.runtime.cuda import devices

CPU, CUDA, _CUDA_MANAGED = 1, 2, 13  # DLDeviceType

# DLDataType: a code, the bits, and the lanes.
_DataType = ctypes.c_uint8 * 4
_UINT16, _BFLOAT16 = (bytes([code, 16]) + bytes(ctypes.c_uint16(1)) for code in (1, 4))
# Where the DLTensor lies in each kind of capsule, and two of its fields.
_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_DEVICE, _DTYPE = 8, 20

_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _field(capsule: Any, type: Any, offset: int) -> Any:
    """None if it has been used up, which NumPy will say."""
    for name, start in _OFFSETS.items():
        if _is_named(capsule, name):
            return type.from_address(_pointer(capsule, name) + start + offset)
    return None


def _data_type(capsule: Any) -> Any:
    return _field(capsule, _DataType, _DTYPE)


def device_in(capsule: Any) -> tuple[int, int]:
    """What `__dlpack_device__` would give."""
    kind, index = _field(capsule, ctypes.c_int32 * 2, _DEVICE) or (CPU, 0)
    return kind, index


def from_gpu(source: Any) -> Any:
    """A CuPy array that shares the memory of `source`; or None, if that is not on a GPU."""
    kind, index = source.__dlpack_device__()
    if kind not in (CUDA, _CUDA_MANAGED):
        return None
    devices.claim(index)
    import cupy

    with cupy.cuda.Device(index):
        return cupy.from_dlpack(source)


def exported(array: NDArray[Any], **options: Any) -> Any:
    """What `array.__dlpack__` would give."""
    if not is_bfloat16(array.dtype):
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _data_type(capsule)[:] = _BFLOAT16
    return capsule


class _Relabelled:
    """Offers what `source` does, with bfloat16 as uint16."""

    def __init__(self, source: Any) -> None:
        self.source, self.__dlpack_device__ = source, source.__dlpack_device__
        self.capsule: Any = None  # keeps `changed` alive
        self.changed: Any = None

    def __dlpack__(self, **options: Any) -> Any:
        self.capsule = self.source.__dlpack__(**options)
        found = _data_type(self.capsule)
        if found is not None and bytes(found) == _BFLOAT16:
            found[:], self.changed = _UINT16, found
        return self.capsule


def imported(source: Any) -> NDArray[Any]:
    """What `np.from_dlpack` would give."""
    if isinstance(source, np.ndarray) and is_bfloat16(source.dtype):
        return source
    offer = _Relabelled(source)
    try:
        array = np.from_dlpack(offer)
    finally:
        if offer.changed is not None:  # The record is still the producer's.
            offer.changed[:] = _BFLOAT16
    return array if offer.changed is None else array.view(named("bfloat16"))
