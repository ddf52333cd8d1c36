"""Stands in for CuPy, with two GPUs whose kernels run on the emulator.

It has only the names and keywords that dy2st needs, and `test_cupy_names.py` checks that the real
CuPy has them all. Like CuPy, it refuses NumPy operands, implicit conversion to NumPy and arrays of
another GPU, wraps bad indices, floors a rounded quotient, lets `argmax` pick a later NaN, and gives
NaN where LAPACK fails.
"""

import os
from pathlib import Path
from types import SimpleNamespace

import emulator
import numpy as np

from cupy import _arrays, _dlpack, _streams
from cupy._arrays import ndarray

uint64, int64 = np.uint64, np.int64

_UNARY = """abs sign negative exp expm1 log log1p sqrt sin cos tan arcsin arccos arctan sinh cosh
tanh floor ceil trunc rint invert flatnonzero zeros_like conjugate""".split()
_BINARY = """add subtract multiply divide fmod copysign power maximum minimum arctan2 equal
not_equal less less_equal bitwise_and bitwise_or bitwise_xor left_shift right_shift broadcast_to
flip concatenate stack zeros""".split()
_TERNARY = "where clip tensordot searchsorted".split()
for _most, _names in enumerate((_UNARY, _BINARY, _TERNARY), 1):
    globals().update({name: _arrays.lifted(getattr(np, name), most=_most) for name in _names})
arange = _arrays.lifted(np.arange, "dtype", most=1)
argsort = _arrays.lifted(np.argsort, "kind", most=2)
floor_divide = _arrays.lifted(lambda x, y: np.floor(x / y) if x.dtype.kind == "f" else x // y)
remainder = _arrays.lifted(lambda x, y: x - np.floor(x / y) * y if x.dtype.kind == "f" else x % y)


def empty(shape, dtype=float):
    return ndarray(shape, dtype)


def _filled(shape, fill_value, dtype=None):
    """What equals zero is set by memset, which loses the sign of -0.0."""
    return (np.zeros_like if fill_value == 0 else np.asarray)(np.full(shape, fill_value, dtype))


full = _arrays.lifted(_filled, most=3)


def asarray(a, dtype=None, order=None, *, blocking=False):
    if isinstance(a, ndarray):
        return _arrays.wrap(np.asarray(_arrays.unwrap(a), dtype, order))
    host = np.array(a, dtype, order=order or "K")
    return _arrays.wrap(host if host.ndim else _filled((), host))


def from_dlpack(x):
    host, device = _dlpack.imported(x)
    with _Device(device):
        return _arrays.wrap(host)


_errors = SimpleNamespace(linalg="ignore")


def _lapack(name):
    function = _arrays.lifted(getattr(np.linalg, name))

    def call(*args):
        try:
            return function(*args)
        except np.linalg.LinAlgError:
            if _errors.linalg == "raise":
                raise
            return args[-1] * np.nan

    call.keywords = ()
    return call


lib = SimpleNamespace(
    stride_tricks=SimpleNamespace(as_strided=_arrays.lifted(np.lib.stride_tricks.as_strided))
)
linalg = SimpleNamespace(
    **{name: _lapack(name) for name in "solve det slogdet cholesky eigh svd qr".split()}
)


def _transform(name):
    def call(a, s, axes, norm):
        result = getattr(np.fft, name)(a, s, axes, norm)
        if name != "irfftn":
            return result
        # cuFFT's result is undefined unless its input is truly half of a Hermitian spectrum.
        ends = a.take([0] if s[-1] % 2 else [0, -1], axes[-1])
        return result * np.nan if len(axes) > 1 or ends.imag.any() else result

    return _arrays.lifted(call, most=4)


fft = SimpleNamespace(**{name: _transform(name) for name in "fftn ifftn rfftn irfftn".split()})


class RawModule:
    def __init__(self, code=None, *, options=()):
        if folder := os.environ.get("KEEP_CUDA_SOURCES"):
            Path(folder, f"{hash(code) % 2**64:016x}.cu").write_text(code)
        self._module = emulator.Module(code)

    def get_function(self, name):
        module, params, device = self._module, self._module.params[name], _arrays.current.device

        def launch(grid, block, args):
            assert type(grid) is type(block) is type(args) is tuple
            assert _arrays.current.device == device
            for given, param in zip(_arrays.unwrap(args), params, strict=True):
                type_name = f"{given.dtype.kind.replace('b', 'u')}{given.itemsize * 8}"
                type_name = "bf16" if given.dtype.name == "bfloat16" else type_name
                wanted = f"{type_name} *" if isinstance(given, np.ndarray) else f"{type_name} s"
                assert given.flags.c_contiguous and wanted in param, (given.dtype, param)
            words = [x.data.ptr if isinstance(x, ndarray) else int(x) for x in args]
            used = [x.data.ptr for x in args if isinstance(x, ndarray) and x.size]
            _streams.submit("launch", lambda: module.launch(name, *grid, *block, words), used)

        return launch


class _Device:
    def __init__(self, device=None):
        assert 0 <= device < cuda.runtime.getDeviceCount()
        self._id = device

    def use(self):
        _arrays.current.device = self._id

    def __enter__(self):
        self._before = _arrays.current.device
        self.use()

    def __exit__(self, *exception):
        _arrays.current.device = self._before


class _CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        self.status = status


cuda = SimpleNamespace(
    Device=_Device,
    Event=_streams.Event,
    Stream=_streams.Stream,
    get_current_stream=_streams.get_current_stream,
    get_elapsed_time=_streams.get_elapsed_time,
    memory=SimpleNamespace(OutOfMemoryError=_streams.OutOfMemoryError),
    runtime=SimpleNamespace(
        getDevice=lambda: _arrays.current.device,
        getDeviceCount=lambda: 2,
        streamQuery=_streams.query,
        driverGetVersion=lambda: 13000,
        CUDARuntimeError=_CUDARuntimeError,
    ),
)
