"""Which memory a tensor shares with another library, which may write to it at any time."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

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
    in_place = array is None or (array.flags.c_contiguous and _is_aligned(array))
    return in_place or not is_shared(array)


def _is_aligned(array: Any) -> bool:
    return not isinstance(array, np.ndarray) or array.flags.aligned
