"""Stands in for cuBLAS, by its manual: column-major matrices behind raw pointers.

It refuses what the manual calls invalid or unsupported, and any access outside an allocation.
"""

import ctypes
from types import SimpleNamespace

import numpy as np
from ml_dtypes import bfloat16

from cupy import _streams

_TYPES = {0: "float32", 1: "float64", 2: "float16", 4: "complex64", 5: "complex128", 14: bfloat16}
# (the compute type, that of A and B, that of C): the type of alpha and beta
_SUPPORTED = {
    **dict.fromkeys([(68, 0, 0), (68, 2, 2), (68, 2, 0), (68, 14, 14), (68, 14, 0), (77, 0, 0)], 0),
    **{(68, 4, 4): 4, (77, 4, 4): 4, (70, 1, 1): 1, (70, 5, 5): 5},
}
_TF32, _NO_REDUCED_PRECISION_REDUCTION = 77, 16
_handles = []
calls = []  # the latest ones' types


def create():
    _streams.forbid("allocation")
    _handles.append(SimpleNamespace(stream=0, workspace=None, mode=0))
    return len(_handles) - 1


def set_stream(handle, stream_id):
    _handles[handle].stream, _handles[handle].workspace = stream_id, None


def set_workspace(handle, workspace, workspace_size_in_bytes):
    _streams.check_allocated(workspace, workspace_size_in_bytes)
    _handles[handle].workspace = workspace


def set_math_mode(handle, mode):
    _handles[handle].mode = mode


def _at(address, dtype, shape=(), strides=()):
    dtype = np.dtype(dtype)
    size = dtype.itemsize * (1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True)))
    assert address % dtype.itemsize == 0, "misaligned address"
    if shape:
        _streams.check_allocated(address, size)
    memory = np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)
    return np.ndarray(shape, dtype, memory, 0, [stride * dtype.itemsize for stride in strides])


def _matrices(address, type, operation, count, rows, columns, leading, stride):
    """op(X), which has these `rows` and `columns`."""
    assert operation in (0, 1) and stride >= 0
    stored = (columns, rows) if operation else (rows, columns)
    assert leading >= max(1, stored[0]), "CUBLAS_STATUS_INVALID_VALUE"
    found = _at(address, _TYPES[type], (count, *stored), (stride, 1, leading))
    return found.swapaxes(1, 2) if operation else found


def _as_tf32(x):
    return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


# fmt: off
def gemm_strided_batched_ex_64(
    handle, transa, transb, m, n, k, alpha, a, atype, lda, stride_a, b, btype, ldb, stride_b,
    beta, c, ctype, ldc, stride_c, batch_count, compute_type, algo,
):
    # fmt: on
    assert all(type(x) is int for x in locals().values()) and min(m, n, k, batch_count) > 0
    assert atype == btype and algo == -1, "CUBLAS_STATUS_NOT_SUPPORTED"
    wide = _TYPES[_SUPPORTED[compute_type, atype, ctype]]
    own, stream = _handles[handle], _streams.stream_at(_handles[handle].stream)
    assert stream is _streams.get_current_stream(), "the product would race with the kernels"
    assert own.mode & _NO_REDUCED_PRECISION_REDUCTION, "partial sums may be rounded to halves"
    assert stream.nodes is None or own.workspace, "cuBLAS would record an allocation"
    scale, kept = (_at(scalar, wide).item() for scalar in (alpha, beta))  # now, from the host
    calls[:] = [*calls[-63:], SimpleNamespace(compute=compute_type, operands=atype, result=ctype)]

    def work():
        x = _matrices(a, atype, transa, batch_count, m, k, lda, stride_a)
        y = _matrices(b, btype, transb, batch_count, k, n, ldb, stride_b)
        out = _matrices(c, ctype, 0, batch_count, m, n, ldc, stride_c)
        assert batch_count == 1 or stride_c >= ldc * n, "the results overlap"
        assert not np.shares_memory(out, x) and not np.shares_memory(out, y)
        x, y = (z.astype(wide, order="C") for z in (x, y))
        x, y = map(_as_tf32, (x, y)) if compute_type == _TF32 else (x, y)
        with np.errstate(all="ignore"):
            product = x @ y if scale == 1 else scale * (x @ y)
            out[...] = product + kept * out if kept else product

    _streams.submit("product", work, [a, b, c, *filter(None, [own.workspace])])


def gemm_strided_batched_ex(*arguments):
    assert all(arguments[i] < 2**31 for i in (3, 4, 5, 9, 13, 18, 20)), "too large for an int"
    gemm_strided_batched_ex_64(*arguments)
