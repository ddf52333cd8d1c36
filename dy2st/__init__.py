"""Eager tensors with PaddlePaddle 3's API, and a compiler from their code to static programs."""

import importlib as _importlib
import math as _math
import typing as _typing

import numpy as _np

from dy2st import autograd, device, linalg, tensor
from dy2st._flags import get_flags, set_flags
from dy2st.autograd import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled
from dy2st.device import is_compiled_with_custom_device, is_compiled_with_rocm, is_compiled_with_xpu
from dy2st.formats.state import load, save
from dy2st.tensor import *  # noqa: F403
from dy2st_core.ir import StagingError
from dy2st_core.ir import context as _context
from dy2st_core.ir import dtypes as _dtypes
from dy2st_core.runtime import mpi as _mpi

if _typing.TYPE_CHECKING:
    from dy2st import (
        amp,
        callbacks,
        compat,
        distributed,
        distribution,
        fft,
        io,
        jit,
        metric,
        nn,
        onnx,
        optimizer,
        profiler,
        regularizer,
        signal,
        standalone,
        static,
        utils,
        vision,
    )
    from dy2st.hapi import Model, flops, summary
    from dy2st.jit import to_static
    from dy2st.nn._replicated import DataParallel
    from dy2st.nn.parameters import LazyGuard, ParamAttr, create_parameter

__version__ = "0.1.0"

# Under a launcher, join the job now. A rank that failed before joining would leave the others
# waiting in MPI's start-up, where nothing can tell them why.
_mpi.current()

dtype = _np.dtype
bool = _dtypes.BOOL
uint8 = _dtypes.UINT8
int8 = _dtypes.INT8
int16 = short = _dtypes.INT16
int32 = _dtypes.INT32
int64 = long = _dtypes.INT64
float16 = half = _dtypes.FLOAT16
bfloat16: _dtypes.DType  # made on first use
float32 = _dtypes.FLOAT32
float64 = double = _dtypes.FLOAT64
complex64 = cfloat = _dtypes.COMPLEX64
complex128 = cdouble = _dtypes.COMPLEX128

e, inf, nan, pi, newaxis = _math.e, _math.inf, _math.nan, _math.pi, None

# These, and the submodules, are imported on first use: a program pays only for what it needs.
_HOMES = {
    "DataParallel": "nn._replicated",
    "LazyGuard": "nn.parameters",
    "Model": "hapi",
    "ParamAttr": "nn.parameters",
    "create_parameter": "nn.parameters",
    "flops": "hapi",
    "summary": "hapi",
    "to_static": "jit",
}

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'dy2st' has no attribute {name!r}")
        if name == "bfloat16":
            return _dtypes.named(name)
        if name not in _HOMES:
            return _importlib.import_module(f"dy2st.{name}")
        globals()[name] = getattr(_importlib.import_module(f"dy2st.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__} - {"formats"})  # an internal package


def in_dynamic_mode() -> _typing.Any:
    """Return False while a compiled function is being staged, and True otherwise."""
    return _context.builder is None


def disable_static(place: _typing.Any = None) -> None:
    """Go back to eager mode after `enable_static`."""
    _importlib.import_module("dy2st.static.program").set_static_mode(False)
    device.set_device(place or "cpu")


def enable_static() -> None:
    """Add ops to `static.default_main_program()` from now on, instead of running them."""
    _importlib.import_module("dy2st.static.program").set_static_mode(True)


__all__ = [
    "DataParallel", "LazyGuard", "Model", "ParamAttr", "StagingError", "amp", "autograd",
    "bfloat16", "bool", "callbacks", "cdouble", "cfloat", "complex128", "complex64",
    "create_parameter", "device", "disable_static", "distributed", "distribution", "double",
    "dtype", "e", "enable_grad", "enable_static", "fft", "float16", "float32", "float64", "grad",
    "half", "in_dynamic_mode", "inf", "int16", "int32", "int64", "int8", "io",
    "is_compiled_with_custom_device", "is_compiled_with_rocm", "is_compiled_with_xpu",
    "is_grad_enabled", "jit", "linalg", "load", "long", "metric", "nan", "newaxis", "nn", "no_grad",
    "optimizer", "pi", "profiler", "regularizer", "save", "set_grad_enabled", "short", "signal",
    "standalone", "static", "summary", "to_static", "uint8", "utils", "vision", "onnx",
]  # fmt: skip
__all__ += ["get_flags", "set_flags", "compat", "flops"]
__all__ += tensor.__all__  # type: ignore[attr-defined]  # Its stub lists the same names.
