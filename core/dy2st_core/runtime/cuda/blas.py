"""Matrix products by cuBLAS, on raw pointers.

cuBLAS is column-major, so to it a row-major matrix is that matrix's transpose. It is therefore
asked for `c' = b' a'`, with the operands swapped, and what it writes is the row-major `c`.
"""

from __future__ import annotations

import functools
import itertools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2st_core.codegen.cuda.products import batch_runs, is_readable
from dy2st_core.codegen.loops.indices import contiguous
from dy2st_core.ir.dtypes import FLOAT32, DType, computed_in, is_differentiable
from dy2st_core.ops.products import matmul
from dy2st_core.runtime import settings

WORKSPACE_BYTES = 32 << 20  # what NVIDIA recommends for Hopper
# The values of cudaDataType_t, cublasComputeType_t, cublasGemmAlgo_t and cublasMath_t.
DATA_TYPES = {
    "float32": 0,
    "float64": 1,
    "float16": 2,
    "complex64": 4,
    "complex128": 5,
    "bfloat16": 14,
}
COMPUTE_32F, COMPUTE_64F, COMPUTE_32F_FAST_TF32 = 68, 70, 77
DEFAULT_ALGORITHM = -1
DISALLOW_REDUCED_PRECISION_REDUCTION = 16

_MOST_32_BIT = 2**31 - 1


class Gemm(NamedTuple):
    """The calls for one product, but for the three pointers. Each tuple is in cuBLAS's order."""

    sizes: tuple[int, ...]  # both operations, then m, n and k
    first: tuple[int, ...]  # of each matrix: its type, leading dimension and batch stride
    second: tuple[int, ...]
    result: tuple[int, ...]  # and the count of the batch
    offsets: list[tuple[int, ...]]  # of a, b and c in each call, in bytes
    dtype: DType
    scalars: tuple[int, int]  # the host's addresses of alpha and beta
    is_wide: bool  # whether a number needs 64 bits


@functools.lru_cache(1024)
def plan(
    dtype: DType, result: DType, shape: tuple[int, ...], a: tuple[int, ...], b: tuple[int, ...]
) -> Gemm:
    """For the `shape` (*batch, m, n, k), which is not empty, and strides that `is_readable`."""
    *batch, m, n, k = shape
    runs: Any = batch_runs((*batch,), a, b, contiguous((*batch, m, n)))
    count, (along_a, along_b, along_c) = runs.pop()
    items = dtype.itemsize, dtype.itemsize, result.itemsize
    offsets = [
        tuple(
            item * sum(i * steps[operand] for i, (_, steps) in zip(at, runs, strict=True))
            for operand, item in enumerate(items)
        )
        for at in itertools.product(*(range(trips) for trips, _ in runs))
    ]
    (turn_a, pitch_a), (turn_b, pitch_b) = _layout(m, k, *a[-2:]), _layout(k, n, *b[-2:])
    type, scalars = DATA_TYPES[dtype.name], _one_and_zero(computed_in(dtype))
    return Gemm(
        (turn_b, turn_a, n, m, k),
        (type, pitch_b, along_b),
        (type, pitch_a, along_a),
        (DATA_TYPES[result.name], n, along_c or m * n, count),
        offsets,
        dtype,
        (scalars.ctypes.data, scalars.ctypes.data + scalars.itemsize),
        max(m, n, k, pitch_a, pitch_b, count) > _MOST_32_BIT,
    )


def _layout(rows: int, columns: int, down: int, across: int) -> tuple[int, int]:
    """The operation, which is 1 to transpose, and the leading dimension."""
    if (columns == 1 or across == 1) and (rows == 1 or down >= columns):
        return 0, columns if rows == 1 else down
    return 1, rows if columns == 1 else across


@functools.cache
def _one_and_zero(dtype: DType) -> Any:
    return np.array([1, 0], dtype)


class Blas:
    """A handle of our own, since CuPy's cannot be captured, and copies operands with a batch.

    Whatever may use its workspace is queued under `lock`.
    """

    def __init__(self) -> None:
        import cupy

        self.lock = threading.RLock()
        self._stream: int | None = None
        self._gemms: Sequence[Callable[..., None]]  # for numbers of 32 bits, and of 64
        try:
            from nvmath.bindings import cublas
        except ImportError:  # CuPy's raw binding takes the same arguments, and sets the stream.
            from cupy_backends.cuda.libs import cublas as raw

            self._cublas, self._handle = None, raw.create()
            self._gemms = [raw.gemmStridedBatchedEx] * 2
            raw.setMathMode(self._handle, DISALLOW_REDUCED_PRECISION_REDUCTION)
            return
        self._workspace = cupy.empty(WORKSPACE_BYTES, np.uint8)
        self._cublas, self._handle = cublas, cublas.create()
        self._gemms = cublas.gemm_strided_batched_ex, cublas.gemm_strided_batched_ex_64
        cublas.set_math_mode(self._handle, DISALLOW_REDUCED_PRECISION_REDUCTION)

    def multiply(self, gemm: Gemm, a: int, b: int, c: int, stream: int, tf32: bool) -> None:
        compute = COMPUTE_64F if gemm.dtype.char in "dD" else COMPUTE_32F
        compute = COMPUTE_32F_FAST_TF32 if tf32 and gemm.dtype == FLOAT32 else compute
        (one, zero), call = gemm.scalars, self._gemms[gemm.is_wide]
        with self.lock:
            if self._cublas and stream != self._stream:
                self._cublas.set_stream(self._handle, stream)
                # Setting the stream resets it. With none, a capture would record allocations.
                self._cublas.set_workspace(self._handle, self._workspace.data.ptr, WORKSPACE_BYTES)
                self._stream = stream
            for in_a, in_b, in_c in gemm.offsets:
                operands = (one, b + in_b, *gemm.first, a + in_a, *gemm.second, zero, c + in_c)
                call(self._handle, *gemm.sizes, *operands, *gemm.result, compute, DEFAULT_ALGORITHM)


@functools.cache
def blas_for(device: int, stream: int) -> Blas:
    """`device` is the current one. Streams run side by side, so each has its own workspace."""
    return Blas()


def matmul_kernel(
    xp: Any, x: Any, y: Any, transpose_x: bool, transpose_y: bool, sum_batch: bool = False
) -> Any:
    """The primitive, on CuPy's arrays."""
    has_terms = is_differentiable(x.dtype) and x.size and y.size
    if not has_terms or (sum_batch and x.shape[:-2] != y.shape[:-2]):
        flags = {"transpose_x": transpose_x, "transpose_y": transpose_y, "sum_batch": sum_batch}
        assert matmul.kernel is not None
        return matmul.kernel(xp, x, y, **flags)
    x, y = (z.swapaxes(-1, -2) if turn else z for z, turn in ((x, transpose_x), (y, transpose_y)))
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    m, n = x.shape[-2], y.shape[-1]
    result = xp.empty((*([1] * len(batch) if sum_batch else batch), m, n), x.dtype)
    if sum_batch:  # The batch only lengthens the sums.
        x, y, batch = x.swapaxes(-1, -2).reshape(-1, m).swapaxes(0, 1), y.reshape(-1, n), ()
    elif batch and math.prod(y.shape[:-2]) == 1:  # One large product beats many small ones.
        x, y, batch = x.reshape(-1, x.shape[-1]), y.reshape(-1, n), ()
    x, y = (z if is_readable(z.shape, _strides(z)) else z.copy() for z in (x, y))
    gemm = plan(x.dtype, x.dtype, (*batch, x.shape[-2], n, x.shape[-1]), _strides(x), _strides(y))
    stream = xp.cuda.get_current_stream().ptr
    pointers = x.data.ptr, y.data.ptr, result.data.ptr
    blas_for(x.device.id, stream).multiply(gemm, *pointers, stream, settings.tf32())
    return result


def _strides(x: Any) -> tuple[int, ...]:
    pairs = zip(x.shape, x.strides, strict=True)
    return tuple(0 if size == 1 else stride // x.itemsize for size, stride in pairs)
