"""Collectives on device arrays: through pinned host memory, or on request straight from the GPU."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2st_core.ir import Primitive
from dy2st_core.ir.mesh import ReduceType
from dy2st_core.ops.collectives import all_reduce, digest_of
from dy2st_core.runtime import mpi, settings

_MOST_DIRECT_ELEMENTS = 2**31 - 1


def run(primitive: Primitive, blocks: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """What the primitive's kernel gives, on the current GPU."""
    import cupy

    if primitive is all_reduce and _is_cuda_aware() and _can_go_direct(blocks, attrs["reduce"]):
        return _all_reduce_directly(blocks, attrs["ranks"])
    staged = [_start_download(block) for block in blocks]
    if staged:
        cupy.cuda.get_current_stream().synchronize()  # MPI knows nothing of streams
    in_place = {"out": staged} if primitive is all_reduce else {}
    assert primitive.kernel is not None
    result = primitive.kernel(np, *staged, **attrs, **in_place)
    # Blocking, since the pinned memory goes back to its pool on return.
    upload = functools.partial(cupy.asarray, order="C", blocking=True)
    return list(map(upload, result)) if primitive.multiple else upload(result)


def _start_download(block: Any) -> Any:
    import cupyx

    if not block.size:
        return np.empty(block.shape, block.dtype)
    pinned = cupyx.empty_pinned(block.shape, block.dtype)
    block.get(out=pinned, blocking=False)
    return pinned


def _is_cuda_aware() -> bool:
    asked = settings.switch("DY2ST_CUDA_AWARE_MPI")
    if asked and not reports_cuda_support():
        raise RuntimeError(
            "DY2ST_CUDA_AWARE_MPI is 1, but this MPI library reports no CUDA support, and would "
            "crash on a device pointer. Unset it, or point MPI4PY_LIBMPI at a CUDA-aware build."
        )
    return asked


@functools.cache
def reports_cuda_support() -> bool:
    from mpi4py import MPI

    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return query is not None and bool(query())


def _can_go_direct(blocks: Sequence[Any], reduce: ReduceType) -> bool:
    """Every member decides alike. Scalars may be on the host on some, so they never do."""
    return reduce == ReduceType.kRedSum and all(
        block.dtype in (np.float32, np.float64) and 1 < block.size <= _MOST_DIRECT_ELEMENTS
        for block in blocks
    )


def _all_reduce_directly(blocks: Sequence[Any], ranks: tuple[int, ...]) -> list[Any]:
    import cupy
    from mpi4py import MPI

    totals = [block.copy() for block in blocks]
    cupy.cuda.get_current_stream().synchronize()
    # Some CUDA-aware builds crash in Iallreduce, so the call blocks. Meeting first, where the wait
    # is watched, keeps a rank that has failed from hanging the others in it.
    what = "an all_reduce from device memory"
    digest = digest_of(repr([total.shape for total in totals]))
    mpi.transport.check_schedule(ranks=ranks, digest=digest, what=what)
    job = mpi.current()
    assert job is not None
    comm = job.communicator(tuple(sorted(ranks)), what)
    for total in totals:
        memory = MPI.buffer.fromaddress(total.data.ptr, total.nbytes)
        comm.Allreduce(MPI.IN_PLACE, [memory, MPI.Datatype.fromcode(total.dtype.char)], MPI.SUM)
    return totals
