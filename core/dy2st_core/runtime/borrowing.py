"""Which memory a tensor shares with another library, which may write to it at any time."""

from __future__ import annotations

import weakref
from typing import Any

_shared: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def storage_of(array: Any) -> Any:
    while isinstance(array.base, type(array)):
        array = array.base
    return array


def note_shared(array: Any) -> None:
    _shared[id(storage_of(array))] = storage_of(array)


def is_shared(array: Any) -> bool:
    return bool(_shared) and array is not None and id(storage_of(array)) in _shared


def can_be_bound(array: Any) -> bool:
    """Whether compiled code can go on reading `array`, or a private copy, from call to call."""
    if not is_shared(array):
        return True
    return bool(array.flags.c_contiguous and getattr(array.flags, "aligned", True))  # not in CuPy
