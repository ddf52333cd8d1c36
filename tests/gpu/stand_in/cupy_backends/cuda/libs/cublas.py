"""Stands in for CuPy's raw binding, which sets the stream itself and refuses to be captured."""

from cupy import _cublas, _streams

create, setMathMode = _cublas.create, _cublas.set_math_mode


def gemmStridedBatchedEx(handle, *arguments):
    _streams.forbid("call of CuPy's cuBLAS")
    _cublas.set_stream(handle, _streams.get_current_stream().ptr)
    _cublas.gemm_strided_batched_ex(handle, *arguments)
