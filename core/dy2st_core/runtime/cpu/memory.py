"""Arrays that start on a cache line, which wide vector loads need to run at full speed."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

CACHE_LINE = 64


def address(array: NDArray[Any]) -> int:
    """The address of an array's first element."""
    return int(array.__array_interface__["data"][0])


def aligned_empty(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """An uninitialised C-contiguous array on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(tuple(shape), dtype, raw, -address(raw) % CACHE_LINE)


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    """A C-contiguous copy of `array` on a cache line."""
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def bytes_at(start: int, count: int) -> NDArray[np.uint8]:
    """A view of memory that something else keeps alive."""
    if not count:
        return np.empty(0, np.uint8)
    return np.frombuffer(memoryview((ctypes.c_char * count).from_address(start)), np.uint8)
