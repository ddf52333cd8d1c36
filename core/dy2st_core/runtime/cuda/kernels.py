"""Runs one primitive on CuPy arrays.

Most kernels take CuPy for NumPy as they are. Those here use what CuPy lacks, or would go wrong on
it in silence: it wraps bad indices, picks any winner among repeats or NaNs, ignores LAPACK's
failures, and rounds a quotient before it takes the floor.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2st_core.codegen.cuda import generate
from dy2st_core.ir import Builder, Monoid, Primitive, Program, Purity
from dy2st_core.ir.dtypes import BOOL, INT64, DType, is_float
from dy2st_core.ir.extents import symbol
from dy2st_core.ir.primitive import in_float32
from dy2st_core.ir.types import sized_type
from dy2st_core.ops import effects, elementwise, indexing, linalg, products, reductions, shapes
from dy2st_core.ops.fused import by_parts
from dy2st_core.ops.reductions import PROD, SUM, reduce_max, reduce_min, reduce_prod, reduce_sum
from dy2st_core.runtime.cuda import blas, collectives
from dy2st_core.runtime.cuda.devices import contiguous, to_host, upload
from dy2st_core.runtime.cuda.frame import GpuCode, GpuFrame

_LIKELY_SIZE = 64


def run_kernel(primitive: Primitive, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """What the primitive's kernel gives, for operands that are on the current GPU."""
    import cupy
    import cupyx

    kernel = _OWN.get(primitive, primitive.kernel)
    assert kernel is not None
    if primitive.composed:

        def run(part: Primitive, arrays: Sequence[Any], attrs: dict[str, Any]) -> Any:
            return run_kernel(part, [*map(cupy.asarray, arrays)], attrs)

        return by_parts(primitive.composed, operands, attrs, run)
    if primitive.is_collective:
        return collectives.run(primitive, operands, attrs)
    if primitive in (effects.check, effects.print_):
        return kernel(np, *map(to_host, operands), **attrs)
    if primitive in (linalg.lu, linalg.swap_rows, linalg.eig, effects.host_call):
        found = kernel(np, *map(to_host, operands), **attrs)
        return [*map(cupy.asarray, found)] if primitive.multiple else cupy.asarray(found)
    if primitive.purity is Purity.MAY_FAIL:
        with cupyx.errstate(linalg="raise"):
            return kernel(cupy, *operands, **attrs)
    return kernel(cupy, *operands, **attrs)


def _reduce(monoid: Monoid, xp: Any, x: Any, axes: tuple[int, ...], keepdim: bool) -> Any:
    if not x.size:
        sizes = [1 if i in axes else n for i, n in enumerate(x.shape) if keepdim or i not in axes]
        return xp.full(sizes, monoid.identity(x.dtype), x.dtype)
    method = getattr(x, monoid.on(x.dtype).name)
    keeps_dtype = monoid in (SUM, PROD) and x.dtype != BOOL
    return (
        method(axes, x.dtype, keepdims=keepdim) if keeps_dtype else method(axes, keepdims=keepdim)
    )


def _position_of(name: str, xp: Any, x: Any, axis: int) -> Any:
    """Of several NaNs, CuPy may pick any. Of several that are true, it picks the first."""
    found = getattr(x, name)(axis)
    if not is_float(x.dtype):
        return found
    is_nan = x != x
    return xp.where(is_nan.any(axis), is_nan.argmax(axis), found)


def _erf(xp: Any, x: Any) -> Any:
    import cupyx.scipy.special

    return cupyx.scipy.special.erf(x).astype(x.dtype, copy=False)


def _divmod(part: int, xp: Any, x: Any, y: Any) -> Any:
    """`x // y` or `x % y`. For floats CuPy has `floor(x / y)`, by which 1.0 // 0.1 is 10, not 9."""
    if not is_float(x.dtype):
        return (xp.floor_divide, xp.remainder)[part](x, y)
    rest = xp.fmod(x, y)  # exact, but with the sign of x
    wraps = (rest != 0) & ((rest < 0) != (y < 0))
    if part:
        return xp.copysign(xp.where(wraps, rest + y, rest), y)
    whole, rough = xp.divide(x - rest, y) - wraps.astype(x.dtype), xp.divide(x, y)
    below = xp.floor(whole)
    nearest = xp.where(whole - below > 0.5, below + 1, below)
    return xp.where(y == 0, rough, xp.copysign(nearest, rough))


def _check_index(xp: Any, index: Any, size: Any, wrap: bool) -> Any:
    if not index.size:
        return index
    found = xp.stack([index.min(), index.max(), size]).get()
    assert indexing.check_index.kernel is not None
    indexing.check_index.kernel(np, found[:2], found[2], wrap)  # raises as on the CPU
    return xp.where(index < 0, index + size, index) if found[0] < 0 else index


def _gather(xp: Any, x: Any, index: Any, axis: int, batch: int) -> Any:
    if batch == 0 and x.shape[axis]:
        return x.take(xp.clip(index, 0, x.shape[axis] - 1), axis)
    assert indexing.gather.kernel is not None
    return indexing.gather.kernel(xp, x, index, axis, batch)


def _scatter(xp: Any, x: Any, index: Any, updates: Any, **attrs: Any) -> Any:
    """By a generated kernel: CuPy's atomic sums vary, so replicas would drift apart."""
    if not x.size:
        return x.copy()
    arrays = [*map(contiguous, (x, index, updates))]
    code = _scatter_code(x.device.id, x.dtype, x.ndim, index.ndim, **attrs)
    return GpuFrame(code, run_kernel).call(arrays, ())[0]


@functools.cache
def _scatter_code(device: int, dtype: DType, rank: int, index_rank: int, **attrs: Any) -> GpuCode:
    """For any sizes, since CuPy never unloads code. It goes into `device`, the current GPU."""
    axis, batch = attrs["axis"], attrs["batch"]
    shape, own = ([symbol(_LIKELY_SIZE) for _ in range(n)] for n in (rank, index_rank - batch))
    selected = (*shape[:axis], *own, *shape[axis + 1 :])
    types = [(dtype, (*shape,)), (INT64, (*shape[:batch], *own)), (dtype, selected)]
    builder = Builder()
    results = builder.emit(indexing.scatter, [builder.param(sized_type(*t)) for t in types], attrs)
    return GpuCode(generate(Program(builder.close(results)), len(types)))


_REDUCTIONS = (reduce_sum, reduce_prod, reduce_max, reduce_min)
_OWN: dict[Primitive, Callable[..., Any]] = {
    **{each: functools.partial(_reduce, each.reduces) for each in _REDUCTIONS if each.reduces},
    reductions.argmax: functools.partial(_position_of, "argmax"),
    reductions.argmin: functools.partial(_position_of, "argmin"),
    elementwise.erf: _erf,
    elementwise.floor_divide: functools.partial(_divmod, 0),
    elementwise.remainder: functools.partial(_divmod, 1),
    indexing.check_index: _check_index,
    indexing.gather: _gather,
    indexing.scatter: _scatter,
}
_OWN = {primitive: in_float32(primitive, kernel) for primitive, kernel in _OWN.items()}
_OWN[products.matmul] = blas.matmul_kernel  # cuBLAS reads half floats as they are
_OWN[shapes.constant] = lambda xp, value: upload(value)
