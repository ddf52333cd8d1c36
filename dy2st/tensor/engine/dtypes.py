"""Naming dtypes, the default one, and the rules by which two of them meet."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from dy2st.tensor.engine.journal_hooks import staging
from dy2st_core.ir import dtypes
from dy2st_core.ir.dtypes import (
    BOOL,
    INT64,
    SUPPORTED,
    DType,
    complex_of,
    is_complex,
    is_float,
    real_of,
)
from dy2st_core.ir.refusals import UnsupportedDType

FUNCTIONS = "finfo get_default_dtype iinfo set_default_dtype"

DTypeLike: TypeAlias = DType | str | type

_BY_SPEC: dict[Any, DType] = {
    float: dtypes.FLOAT64,
    int: INT64,
    bool: BOOL,
    complex: dtypes.COMPLEX128,
}

_default = dtypes.FLOAT32


def as_dtype(spec: DTypeLike) -> DType:
    """Return the dtype that a name, a NumPy type or a dtype stands for."""
    try:
        return _BY_SPEC[spec]
    except (KeyError, TypeError):
        pass
    name = spec if isinstance(spec, str) and spec in SUPPORTED else _numpy_name(spec)
    if name in SUPPORTED:
        return _BY_SPEC.setdefault(spec, dtypes.named(name))
    known = ", ".join(SUPPORTED)
    raise UnsupportedDType(f"The dtype {name} is not supported. Use one of: {known}.")


def _numpy_name(spec: Any) -> str:
    if isinstance(spec, (str, type, np.dtype)):
        try:
            return str(np.dtype(spec).name)
        except (TypeError, ValueError, SyntaxError):
            pass
    raise TypeError(f"{spec!r} is not a dtype. Give a name such as 'float32', or dy2st.float32.")


def default_float() -> DType:
    """Return the dtype that Python floats become."""
    if staging.session is not None:
        staging.session.depend_on(globals(), "_default")
    return _default


def get_default_dtype() -> str:
    """Return the name of the dtype that Python floats become."""
    return default_float().name


def set_default_dtype(d: DTypeLike) -> None:
    """Choose the floating-point dtype of Python floats, new tensors and new parameters."""
    global _default
    dtype = as_dtype(d)
    if not is_float(dtype):
        raise TypeError(f"The default dtype must be a floating-point one, not {dtype}.")
    _default = dtype


def promote(a: DType, b: DType) -> DType:
    """Return the dtype in which tensors of `a` and `b` are combined.

    A float wins over any integer, whatever their widths, so float32 stays float32.
    """
    if a == b:
        return a
    if is_complex(a) or is_complex(b):
        return complex_of(promote(real_of(a), real_of(b)))
    if is_float(a) != is_float(b):
        return a if is_float(a) else b
    if dtypes.is_half(a) and dtypes.is_half(b):  # neither holds the other
        return dtypes.FLOAT32
    return np.promote_types(a, b)


def promote_weak(dtype: DType, kind: str) -> DType:
    """Return the dtype in which a tensor meets a Python number of kind "b", "i", "f" or "c"."""
    if kind in "fc":
        inexact = dtype if dtypes.is_differentiable(dtype) else default_float()
        return complex_of(inexact) if kind == "c" else inexact
    return INT64 if dtype == BOOL and kind != "b" else dtype


@dataclass(frozen=True, init=False)
class finfo:
    """The limits of a floating-point dtype, as Python numbers."""

    min: float
    max: float
    eps: float
    tiny: float
    smallest_normal: float
    resolution: float
    bits: int
    dtype: str

    def __init__(self, dtype: DTypeLike) -> None:
        dtype = real_of(as_dtype(dtype))
        if not is_float(dtype):
            raise ValueError(f"finfo describes floating-point dtypes, not {dtype}. Use iinfo.")
        limits = dtypes.float_limits(dtype)
        names = ("min", "max", "eps", "tiny", "smallest_normal", "resolution")
        vars(self).update({name: float(getattr(limits, name)) for name in names})
        vars(self).update(bits=limits.bits, dtype=dtype.name)


@dataclass(frozen=True, init=False)
class iinfo:
    """The limits of an integer dtype, as Python numbers."""

    min: int
    max: int
    bits: int
    dtype: str

    def __init__(self, dtype: DTypeLike) -> None:
        dtype = as_dtype(dtype)
        if not dtypes.is_int(dtype):
            raise ValueError(f"iinfo describes integer dtypes, not {dtype}.")
        limits = np.iinfo(dtype)
        vars(self).update(min=limits.min, max=limits.max, bits=limits.bits, dtype=dtype.name)
