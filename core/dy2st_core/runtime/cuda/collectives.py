"""Collectives on device arrays: through pinned host memory, or on request straight from the GPU.

From the GPU, MPI only moves bytes between pairs of ranks, which every CUDA-aware build can do
without blocking, so the waits are watched. Each block's owner reduces it on its GPU, in the order
of the ranks: the bits repeat, and are the same on all of them.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dy2st_core.ir import Primitive
from dy2st_core.ir.dtypes import BOOL, INT64, computed_in, is_float, is_int
from dy2st_core.ir.mesh import ReduceType
from dy2st_core.ir.refusals import require_real
from dy2st_core.ops import collectives
from dy2st_core.runtime import mpi, settings
from dy2st_core.runtime.cuda.devices import contiguous, upload
from dy2st_core.runtime.mpi import transport
from dy2st_core.runtime.mpi.watch import Group
from dy2st_core.sharding.plan import index_of


def run(primitive: Primitive, blocks: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """What the primitive's kernel gives, on the current GPU."""
    import cupy

    # Every member decides alike. A lone scalar may be on the host on some, so it goes there.
    shapes = [attrs["shape"]] if "shape" in attrs else [block.shape for block in blocks]
    if primitive in _DIRECT and _is_cuda_aware() and any(map(len, shapes)):
        return _DIRECT[primitive](*blocks, **attrs)
    staged = [_start_download(block) for block in blocks]
    if staged:
        cupy.cuda.get_current_stream().synchronize()  # MPI knows nothing of streams
    in_place = {"out": staged} if primitive is collectives.all_reduce else {}
    assert primitive.kernel is not None
    result = primitive.kernel(np, *staged, **attrs, **in_place)
    # Blocking, since the pinned memory goes back to its pool on return.
    send = functools.partial(upload, blocking=True)
    return list(map(send, result)) if primitive.multiple else send(result)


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


# ---- From device memory. Each is as its namesake in the transport. ----


def _all_reduce(*arrays: Any, ranks: Group, reduce: ReduceType) -> list[Any]:
    """The bucket is one message, of which each member reduces a share."""
    import cupy

    group, flat = tuple(sorted(ranks)), [array.reshape(-1) for array in arrays]
    packed = cupy.concatenate(flat) if flat[1:] else flat[0]
    ends = [packed.size * member // len(group) for member in range(len(group) + 1)]
    sizes = [stop - start for start, stop in itertools.pairwise(ends)]
    share = _reduce_scatter(packed, group, group.index(mpi.rank()), 0, sizes, reduce)
    totals = _split(_all_gather(share, group, 0, sizes), [array.size for array in arrays], 0)
    return [total.reshape(array.shape) for total, array in zip(totals, arrays, strict=True)]


def _reduce_scatter(
    array: Any, ranks: Group, own: int, axis: int, sizes: Sequence[int], reduce: ReduceType
) -> Any:
    if reduce in (ReduceType.kRedMax, ReduceType.kRedMin):
        require_real(f"all_reduce with {reduce.name.removeprefix('kRed').upper()}", array.dtype)
    pieces = _split(array, sizes, axis)
    terms = transport.swap(pieces, [pieces[own].shape] * len(ranks), ranks, _send_and_receive)
    return _reduced(terms, reduce).astype(array.dtype)


def _all_gather(array: Any, ranks: Group, axis: int, sizes: Sequence[int]) -> Any:
    import cupy

    shapes = [transport.resized(array.shape, axis, size) for size in sizes]
    return cupy.concatenate(
        transport.swap([contiguous(array)] * len(ranks), shapes, ranks, _send_and_receive), axis
    )


def _all_to_all(
    array: Any,
    ranks: Group,
    own: int,
    split_axis: int,
    split_sizes: Sequence[int],
    join_axis: int,
    join_sizes: Sequence[int],
) -> Any:
    import cupy

    pieces = _split(array, split_sizes, split_axis)
    shapes = [transport.resized(pieces[own].shape, join_axis, size) for size in join_sizes]
    return cupy.concatenate(transport.swap(pieces, shapes, ranks, _send_and_receive), join_axis)


def _broadcast(array: Any, ranks: Group, root: int, shape: Sequence[int | None]) -> Any:
    import cupy

    sizes = transport.shape_of_root(array.shape, ranks, root, shape)
    result = array.copy() if mpi.rank() == root else cupy.empty(sizes, array.dtype)
    cupy.cuda.get_current_stream().synchronize()
    transport.broadcast_bytes(_bytes(result), ranks, root)
    return result


def _exchange(
    array: Any, sends: transport.Transfers, receives: transport.Transfers, shape: Sequence[int]
) -> Any:
    import cupy

    incoming = transport.swap_regions(array, sends, receives, _send_and_receive)
    block = cupy.empty((*shape,), array.dtype)
    for peer, region in receives:
        block[index_of(region)] = incoming[peer]
    return block


def _send_and_receive(
    outgoing: Mapping[int, Any], shapes: Mapping[int, tuple[int, ...]], dtype: Any
) -> dict[int, Any]:
    import cupy

    own = mpi.rank()
    sent = {peer: contiguous(piece) for peer, piece in outgoing.items() if peer != own}
    got = {peer: cupy.empty(shape, dtype) for peer, shape in shapes.items() if peer != own}
    # Also for what is received into: earlier kernels may still be using memory from the pool.
    cupy.cuda.get_current_stream().synchronize()
    transport.swap_bytes(*({peer: _bytes(x) for peer, x in side.items()} for side in (sent, got)))
    return got | {peer: piece for peer, piece in outgoing.items() if peer == own}


def _reduced(terms: Sequence[Any], kind: ReduceType) -> Any:
    import cupy

    dtype, count, name = terms[0].dtype, len(terms), kind.name.removeprefix("kRed").upper()
    if dtype == BOOL or name in ("ANY", "ALL"):
        either = cupy.bitwise_or if name in ("SUM", "MAX", "ANY") else cupy.bitwise_and
        return functools.reduce(either, (term.astype(BOOL) for term in terms))
    terms = [term.astype(computed_in(dtype), copy=False) for term in terms]
    total = functools.partial(functools.reduce, cupy.add)
    if name == "AVG" and is_int(dtype):  # The sum may overflow where the average does not.
        rest = total(cupy.remainder(term, count).astype(INT64) for term in terms)
        wholes = total(cupy.floor_divide(term, count) for term in terms)
        return wholes + cupy.floor_divide(rest, count).astype(dtype)
    if name == "AVG":
        mean = cupy.divide(total(terms), count)
        if not is_float(dtype):
            return mean
        return cupy.where(abs(mean) < math.inf, mean, total(cupy.divide(x, count) for x in terms))
    by_name = {"SUM": cupy.add, "PROD": cupy.multiply, "MAX": cupy.maximum, "MIN": cupy.minimum}
    return functools.reduce(by_name[name], terms)


def _split(array: Any, sizes: Sequence[int], axis: int) -> list[Any]:
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [array[(*[slice(None)] * axis, slice(*pair))] for pair in ends]


def _bytes(array: Any) -> Any:
    from mpi4py import MPI

    return MPI.buffer.fromaddress(array.data.ptr if array.size else 0, array.nbytes)


_DIRECT: dict[Primitive, Callable[..., Any]] = {
    collectives.all_reduce: _all_reduce,
    collectives.reduce_scatter: _reduce_scatter,
    collectives.all_gather: _all_gather,
    collectives.all_to_all: _all_to_all,
    collectives.broadcast: _broadcast,
    collectives.exchange: _exchange,
}
