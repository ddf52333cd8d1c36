"""The element types, which are NumPy's, and every question that is asked about one.

Nothing else reads `dtype.kind`, which says nothing true of a dtype from outside NumPy.
"""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype("bool")
UINT8: DType = np.dtype("uint8")
INT8: DType = np.dtype("int8")
INT16: DType = np.dtype("int16")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
FLOAT16: DType = np.dtype("float16")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")

SUPPORTED = (BOOL, UINT8, INT8, INT16, INT32, INT64, FLOAT16, FLOAT32, FLOAT64)


def kind_of(dtype: DType) -> str:
    """NumPy's letter for the family: b, i, u, f or c for booleans and numbers."""
    return dtype.kind


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f"


def is_int(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_signed_int(dtype: DType) -> bool:
    return dtype.kind == "i"


def is_real(dtype: DType) -> bool:
    """Whether the elements are booleans, integers or floats."""
    return dtype.kind in "biuf"


def is_differentiable(dtype: DType) -> bool:
    return dtype.kind == "f"


@functools.cache
def lowest(dtype: DType) -> Any:
    return False if dtype == BOOL else -np.inf if is_float(dtype) else np.iinfo(dtype).min


@functools.cache
def highest(dtype: DType) -> Any:
    return True if dtype == BOOL else np.inf if is_float(dtype) else np.iinfo(dtype).max


def float_limits(dtype: DType) -> np.finfo[Any]:
    return np.finfo(dtype)


@functools.cache
def c_type(dtype: DType) -> str:
    """What generated code calls an element in memory, as base.h defines it."""
    return f"{dtype.kind.replace('b', 'u')}{dtype.itemsize * 8}"


def has_c_type(dtype: DType) -> bool:
    return dtype == BOOL or is_int(dtype) or dtype in (FLOAT32, FLOAT64)
