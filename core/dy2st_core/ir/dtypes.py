"""The element types, which are NumPy's, and every question that is asked about one.

Nothing else reads `dtype.kind`, which says nothing true of bfloat16, a dtype from outside NumPy.
"""

from __future__ import annotations

import functools
import importlib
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
COMPLEX64: DType = np.dtype("complex64")
COMPLEX128: DType = np.dtype("complex128")

_BFLOAT16_CHAR: str = "E"  # tells it without ml_dtypes

# The names of the dtypes that a tensor may have
SUPPORTED = (
    "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64",
    "complex64", "complex128",
)  # fmt: skip


@functools.cache
def named(name: str) -> DType:
    """ml_dtypes, which teaches NumPy bfloat16, may take a second to load. So it waits until now."""
    if name == "bfloat16":
        importlib.import_module("ml_dtypes")
    return np.dtype(name)


def is_supported(dtype: DType) -> bool:
    return dtype.name in SUPPORTED and dtype.isnative


def is_bfloat16(dtype: DType) -> bool:
    return dtype.char == _BFLOAT16_CHAR


def kind_of(dtype: DType) -> str:
    """NumPy's letter for the family: b, i, u, f or c for booleans and numbers."""
    return "f" if dtype.char == _BFLOAT16_CHAR else dtype.kind


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype.char == _BFLOAT16_CHAR


def is_half(dtype: DType) -> bool:
    """Whether it is a float of 16 bits. Those only store numbers."""
    return dtype.char in "eE"


def computed_in(dtype: DType) -> DType:
    """The dtype in which elements are combined, before the result is rounded to `dtype`."""
    return FLOAT32 if is_half(dtype) else dtype


def rounded(number: Any, dtype: DType) -> np.ndarray[Any, Any]:
    """`number` as an array. As in a cast, it reaches a half float by way of float32."""
    if not is_half(dtype):
        return np.asarray(number, dtype)
    with np.errstate(over="ignore"):
        return np.asarray(number, FLOAT32).astype(dtype)


def is_int(dtype: DType) -> bool:
    return dtype.kind in "iu"


def is_signed_int(dtype: DType) -> bool:
    return dtype.kind == "i"


def is_real(dtype: DType) -> bool:
    """Whether the elements are booleans, integers or floats."""
    return kind_of(dtype) in "biuf"


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def real_of(dtype: DType) -> DType:
    """The dtype of a complex number's parts. Any other stays."""
    return dtype if dtype.kind != "c" else FLOAT32 if dtype == COMPLEX64 else FLOAT64


def complex_of(dtype: DType) -> DType:
    """The narrowest complex dtype that holds this float or complex one."""
    return COMPLEX128 if dtype in (FLOAT64, COMPLEX128) else COMPLEX64


def is_differentiable(dtype: DType) -> bool:
    """Whether the elements are floats or complex."""
    return dtype.kind in "fc" or dtype.char == _BFLOAT16_CHAR


@functools.cache
def lowest(dtype: DType) -> Any:
    return False if dtype == BOOL else -np.inf if is_float(dtype) else np.iinfo(dtype).min


@functools.cache
def highest(dtype: DType) -> Any:
    return True if dtype == BOOL else np.inf if is_float(dtype) else np.iinfo(dtype).max


def float_limits(dtype: DType) -> np.finfo[Any]:
    library = importlib.import_module("ml_dtypes") if is_bfloat16(dtype) else np
    return library.finfo(dtype)  # type: ignore[no-any-return]


@functools.cache
def c_type(dtype: DType) -> str:
    """What generated code calls an element in memory, as base.h or half.h defines it."""
    if is_bfloat16(dtype):
        return "bf16"
    return f"{dtype.kind.replace('b', 'u')}{dtype.itemsize * 8}"


def has_c_type(dtype: DType) -> bool:
    return dtype == BOOL or is_int(dtype) or is_differentiable(dtype)
