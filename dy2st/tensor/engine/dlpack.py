"""DLPack for NumPy arrays of any dtype that a tensor can have.

NumPy refuses bfloat16 in both directions. So it handles those arrays as uint16, and the type code
in the capsule is changed on the way.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2st_core.ir.dtypes import is_bfloat16, named

# DLDataType: a code, the bits, and the lanes.
_DataType = ctypes.c_uint8 * 4
_UINT16, _BFLOAT16 = (bytes([code, 16]) + bytes(ctypes.c_uint16(1)) for code in (1, 4))
# Where that lies in each kind of capsule.
_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _data_type(capsule: Any) -> Any:
    """None if it has been used up, which NumPy will say."""
    for name, offset in _OFFSETS.items():
        if _is_named(capsule, name):
            return _DataType.from_address(_pointer(capsule, name) + offset)
    return None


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
