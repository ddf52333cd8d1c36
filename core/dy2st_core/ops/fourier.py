"""Discrete Fourier transforms, which are NumPy's pocketfft or CuPy's cuFFT.

`scale` says what a transform of n points is divided by: 1, the root of n, or n. It is the same for
a transform and its adjoint, which runs the other way, and is its VJP.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dy2st_core.ir import Attr, Op, Primitive, TensorType, Value, bind, each, extents, literal
from dy2st_core.ir.dtypes import BOOL, FLOAT32, FLOAT64, complex_of, is_complex, real_of
from dy2st_core.ir.rule import Rule, along, axes_of
from dy2st_core.ir.types import count_elements
from dy2st_core.ops.elementwise import where
from dy2st_core.ops.reductions import check_axes
from dy2st_core.ops.shapes import Size, full, iota_of, size_value, sizes_of

SCALES = ("one", "root", "count")
_NORMS = ("backward", "ortho", "forward")  # NumPy's words for those, on the way forward
_LEAST_RESCALED = 2**14  # elements

_Axes = tuple[int, ...]


def _run(xp: Any, name: str, x: Any, sizes: _Axes, axes: _Axes, scale: str) -> Any:
    """Call the library's transform `name`, for so many points along `axes`."""
    if xp is np and scale == "one" and real_of(x.dtype) == FLOAT32 and x.size >= _LEAST_RESCALED:
        # Given no factor, NumPy works in double precision, and in five times the memory.
        result = _run(xp, name, x, sizes, axes, "count")
        return np.multiply(result, math.prod(sizes), out=result)
    norm = _NORMS[:: -1 if name.startswith("i") else 1][SCALES.index(scale)]
    return getattr(xp.fft, name)(x, sizes, axes, norm)


def _along(x: Any, axes: _Axes) -> _Axes:
    return tuple(x.shape[axis] for axis in axes)


def _check(name: str, x: TensorType, axes: _Axes, fits: bool) -> None:
    if not fits or not axes:
        raise TypeError(f"{name} does not take {x} with the axes {list(axes)}")
    check_axes(x, *sorted(axes))


def _with_size(shape: Any, axis: int, size: Any) -> Any:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _flops(op: Op) -> int:
    """The usual 5 n log n, and half of that for real data."""
    whole = next((v for v in (op.inputs[0], *op.outputs) if not is_complex(v.dtype)), None)
    shape = (whole or op.inputs[0]).shape
    points = extents.estimate(count_elements(tuple(shape[axis] for axis in op.attrs["axes"])))
    return count_elements(shape) * (5 * max(points - 1, 0).bit_length() // (2 if whole else 1))


def _transform(name: str, **fields: Any) -> Primitive:
    attributes = {"axes": Attr.COUNTS, "scale": SCALES, **fields.pop("attributes", {})}
    return Primitive(name, attributes=attributes, flops=_flops, **fields)


def _fft_type(x: TensorType, axes: _Axes, **_: Any) -> TensorType:
    _check("fft", x, axes, is_complex(x.dtype))
    return x


def _fft(xp: Any, x: Any, axes: _Axes, scale: str, inverse: bool) -> Any:
    if not x.size:  # The ops are pure, so they may run before a check that refuses this.
        return xp.zeros(x.shape, x.dtype)
    return _run(xp, "ifftn" if inverse else "fftn", x, _along(x, axes), axes, scale)


fft: Primitive = _transform(
    "fft",
    infer=_fft_type,
    kernel=_fft,
    vjp=each(lambda grad, out, x, inverse, **how: bind(fft, grad, inverse=not inverse, **how)),
    sharding=lambda x, axes, **_: along(axes, x),
    attributes={"inverse": Attr.FLAG},
)


def _mirrored(half: Value, size: Size, axis: int, factor: float) -> Value:
    """`factor` times those terms of half a spectrum that also stand for their mirror images."""
    k = iota_of([sizes_of(half)[axis], *[1] * (half.ndim - axis - 1)], 0)
    is_paired, dtype = (k > 0) & (k * 2 < size_value(size)), real_of(half.dtype)
    return half * bind(where, is_paired, literal(factor, dtype), literal(1, dtype)).astype(
        half.dtype
    )


def _rfft_type(x: TensorType, axes: _Axes, scale: str) -> TensorType:
    _check("rfft", x, axes, x.dtype in (FLOAT32, FLOAT64))
    size = x.shape[axes[-1]]
    half = None if size is None else size // 2 + 1
    return TensorType(complex_of(x.dtype), _with_size(x.shape, axes[-1], half))


def _rfft(xp: Any, x: Any, axes: _Axes, scale: str) -> Any:
    if not x.size:
        return xp.zeros(*_rfft_type(TensorType(x.dtype, x.shape), axes, scale)[::-1])
    return _run(xp, "rfftn", x, _along(x, axes), axes, scale)


def _rfft_vjp(grad: Value, out: Value, x: Value, axes: _Axes, scale: str) -> Value:
    size = sizes_of(x)[axes[-1]]
    return real_signal(_mirrored(grad, size, axes[-1], 0.5), size, axes, scale)


# The forward transform of real numbers. The last of `axes` keeps n // 2 + 1 terms.
rfft = _transform(
    "rfft",
    infer=_rfft_type,
    kernel=_rfft,
    vjp=each(_rfft_vjp),
    sharding=lambda x, axes, scale: along(axes, x),
)


def _irfft_type(x: TensorType, like: TensorType, axes: _Axes, scale: str) -> TensorType:
    _check("irfft", x, axes, is_complex(x.dtype) and len(like.shape) == 1)
    return TensorType(real_of(x.dtype), _with_size(x.shape, axes[-1], like.shape[0]))


def _irfft(xp: Any, x: Any, like: Any, axes: _Axes, scale: str) -> Any:
    (size,), last = like.shape, axes[-1]
    if not (x.size and size):
        return xp.zeros(_with_size(x.shape, last, size), real_of(x.dtype))
    x = _fft(xp, x, axes[:-1], scale, True) if axes[:-1] else x
    if xp is not np:  # pocketfft ignores these imaginary parts; cuFFT counts on their being zero
        x, ends = x.copy(), slice(None, 1) if size % 2 else slice(None, None, size // 2)
        x.imag[(*[slice(None)] * last, ends)] = 0
    return _run(xp, "irfftn", x, (size,), (last,), scale)


def _irfft_vjp(grad: Value, out: Value, x: Value, like: Value, axes: _Axes, scale: str) -> Value:
    return _mirrored(bind(rfft, grad, axes=axes, scale=scale), sizes_of(like)[0], axes[-1], 2)


def _irfft_sharding(x: TensorType, like: TensorType, axes: _Axes, scale: str) -> Rule:
    factors = axes_of(x, whole=axes)
    return Rule([factors, [None]], [factors], linear=[[0]])


# The way back from n // 2 + 1 terms to n real numbers, where n is the length of the vector `like`.
irfft = _transform(
    "irfft",
    infer=_irfft_type,
    kernel=_irfft,
    vjp=each(_irfft_vjp),
    sharding=_irfft_sharding,
    shape_only=(1,),
)


def real_signal(half: Value, size: Size, axes: _Axes, scale: str) -> Value:
    return bind(irfft, half, full([size], False, BOOL), axes=axes, scale=scale)
