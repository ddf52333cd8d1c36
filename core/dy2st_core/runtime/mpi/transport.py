"""The collectives, on NumPy arrays, over MPI.

A group lists its ranks in mesh order. Data that is only moved travels as bytes; data that is
reduced travels under a named MPI type, in C order, and in pieces that a 32-bit count can hold.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dy2st_core.ir.dtypes import BOOL, is_float, is_half, is_int, kind_of
from dy2st_core.ir.layout import Region
from dy2st_core.ir.mesh import ReduceType
from dy2st_core.ir.refusals import require_real
from dy2st_core.runtime.mpi import job as jobs
from dy2st_core.runtime.mpi import window
from dy2st_core.runtime.mpi.watch import Group
from dy2st_core.sharding.plan import index_of

if TYPE_CHECKING:
    from mpi4py import MPI

Data = NDArray[Any]
Bytes = Any  # a flat array of them, or an MPI.buffer, which may lie on a GPU
Transfers = Sequence[tuple[int, Region]]
# Sends arrays by peer, and receives others of given shapes and dtype, on the host or on a GPU.
Carry = Callable[[dict[int, Any], dict[int, tuple[int, ...]], Any], dict[int, Any]]

_MAX_BYTES = 1 << 30
# Arrays below this size are packed into one message; larger ones are not worth copying.
_PACK_BYTES = 1 << 16
# What narrow dtypes are reduced as. Cutting an integer back wraps it, as one process does.
_WIDER = {"f": np.float32, "i": np.int32, "u": np.uint32}


def check_schedule(*state: Data, ranks: Group, digest: int, what: str) -> tuple[()]:
    """A barrier that ends the job unless every member brings the same digest and state."""
    for bits in state:
        digest ^= (mark := zlib.crc32(bits.tobytes()))
        what += f" (which gradients are present: {mark % 10**6})"
    _job().meetings.attend(ranks, digest, what)
    return ()


def offer(number: Data, ranks: Group, root: int, checked: bool) -> Data:
    """The root's integer; or this rank's own, if the others do not come."""
    brought = _job().meetings.invite(ranks, "a random draw", [int(number)], expected=checked)
    return np.array(number if brought is None else brought[root][0], number.dtype)


def all_reduce(
    *arrays: Data, ranks: Group, reduce: ReduceType, out: Sequence[Data] | None = None
) -> Sequence[Data]:
    """The reduction of each array over the group. The arrays have one dtype.

    `out` may give C-contiguous arrays for the results, and these may be the operands themselves.
    """
    group = tuple(sorted(ranks))
    out = out or [np.empty(array.shape, array.dtype) for array in arrays]
    for message in messages([array.nbytes for array in arrays]):
        if len(message) == 1:
            _reduce_into(arrays[message[0]], out[message[0]], group, reduce)
            continue
        packed = np.concatenate([arrays[index].reshape(-1) for index in message])
        _reduce_into(packed, packed, group, reduce)
        start = 0
        for index in message:
            stop = start + arrays[index].size
            out[index].reshape(-1)[...], start = packed[start:stop], stop
    return out


def messages(sizes: Sequence[int]) -> list[list[int]]:
    """Which operands of an all-reduce, of these sizes in bytes, travel together."""
    small = [index for index, size in enumerate(sizes) if size < _PACK_BYTES]
    large = [[index] for index, size in enumerate(sizes) if size >= _PACK_BYTES]
    return [small, *large] if small else large


def reduce_scatter(
    array: Data, ranks: Group, own: int, axis: int, sizes: Sequence[int], reduce: ReduceType
) -> Data:
    """This rank's block of the reduction, which is cut along `axis` into blocks of `sizes`."""
    job = _job()
    if reduce == ReduceType.kRedSum and is_half(array.dtype):
        return _block_of_halves(array, ranks, own, axis, sizes)
    if reduce != ReduceType.kRedSum or not _is_native(array.dtype) or array.nbytes > _MAX_BYTES:
        whole = _reduce(array, ranks, reduce)
        return np.array(np.split(whole, np.cumsum(sizes[:-1]), axis)[own], order="C")
    from mpi4py import MPI

    rows = np.asarray(np.moveaxis(array, axis, 0), order="C")
    block = np.empty((sizes[own], *rows.shape[1:]), array.dtype)
    counts = [size * math.prod(rows.shape[1:]) for size in sizes]
    datatype = _datatype(array.dtype)
    comm = job.communicator(ranks, "reduce_scatter")
    request = comm.Ireduce_scatter([rows, datatype], [block, datatype], counts, MPI.SUM)
    _wait(request, ranks, "reduce_scatter")
    return np.asarray(np.moveaxis(block, 0, axis), order="C")


def _block_of_halves(array: Data, ranks: Group, own: int, axis: int, sizes: Sequence[int]) -> Data:
    """MPI cannot add half floats. They travel as they are, and each block's owner adds them."""
    pieces = np.split(array, np.cumsum(sizes[:-1]), axis)
    total = np.zeros(pieces[own].shape, np.float32)
    for term in swap(pieces, [total.shape] * len(ranks), ranks, _send_and_receive):
        total += term
    return total.astype(array.dtype)


def all_gather(array: Data, ranks: Group, axis: int, sizes: Sequence[int]) -> Data:
    """The members' blocks, of `sizes` along `axis`, joined."""
    from mpi4py import MPI

    shapes = [resized(array.shape, axis, size) for size in sizes]
    counts = [math.prod(shape) * array.itemsize for shape in shapes]
    if sum(counts) > _MAX_BYTES:
        return np.concatenate(swap([array] * len(ranks), shapes, ranks, _send_and_receive), axis)
    joined = np.empty(sum(counts), np.uint8)
    comm = _job().communicator(ranks, "all_gather")
    block = _bytes(array)
    _wait(comm.Iallgatherv([block, MPI.BYTE], [joined, counts, MPI.BYTE]), ranks, "all_gather")
    if math.prod(array.shape[:axis]) == 1:
        return joined.view(array.dtype).reshape(resized(array.shape, axis, sum(sizes)))
    blocks = zip(np.split(joined, np.cumsum(counts[:-1])), shapes, strict=True)
    return np.concatenate([raw.view(array.dtype).reshape(shape) for raw, shape in blocks], axis)


def all_to_all(
    array: Data,
    ranks: Group,
    own: int,
    split_axis: int,
    split_sizes: Sequence[int],
    join_axis: int,
    join_sizes: Sequence[int],
) -> Data:
    """Turn blocks along `join_axis` into blocks along `split_axis`."""
    pieces = np.split(array, np.cumsum(split_sizes[:-1]), split_axis)
    shapes = [resized(pieces[own].shape, join_axis, size) for size in join_sizes]
    return np.concatenate(swap(pieces, shapes, ranks, _send_and_receive), join_axis)


def broadcast(array: Data, ranks: Group, root: int, shape: Sequence[int | None]) -> Data:
    """The root's array. The other members give only its dtype, and what they know of its shape."""
    sizes = shape_of_root(array.shape, ranks, root, shape)
    result = np.array(array, order="C") if _job().rank == root else np.empty(sizes, array.dtype)
    broadcast_bytes(_bytes(result), ranks, root)
    return result


def shape_of_root(
    own: Sequence[int], ranks: Group, root: int, known: Sequence[int | None]
) -> tuple[int, ...]:
    if None in known:
        known = broadcast(np.array(own, np.int64), ranks, root, [len(known)]).tolist()
    return tuple(size or 0 for size in known)


def broadcast_bytes(memory: Bytes, ranks: Group, root: int) -> None:
    from mpi4py import MPI

    ranks = tuple(sorted(ranks))
    comm = _job().communicator(ranks, "broadcast")
    for piece in _pieces(memory):
        _wait(comm.Ibcast([piece, MPI.BYTE], ranks.index(root)), ranks, "broadcast")


def exchange(array: Data, sends: Transfers, receives: Transfers, shape: Sequence[int]) -> Data:
    """Send regions of `array` to some ranks, and fill a new block with regions from others."""
    incoming = swap_regions(array, sends, receives, _send_and_receive)
    if len(receives) == 1 and incoming[receives[0][0]].shape == tuple(shape):
        return np.array(incoming[receives[0][0]], order="C")
    block = np.empty(shape, array.dtype)
    for peer, region in receives:
        block[index_of(region)] = incoming[peer]
    return block


def swap_regions(array: Any, sends: Transfers, receives: Transfers, carry: Carry) -> dict[int, Any]:
    """The region that each sender gives."""
    outgoing = {peer: array[index_of(region)] for peer, region in sends}
    shapes = {peer: tuple(stop - start for start, stop in region) for peer, region in receives}
    return carry(outgoing, shapes, array.dtype)


def swap(
    pieces: Sequence[Any], shapes: Sequence[tuple[int, ...]], group: Group, carry: Carry
) -> list[Any]:
    """Give each member its piece, and get one from each."""
    outgoing = dict(zip(group, pieces, strict=True))
    incoming = carry(outgoing, dict(zip(group, shapes, strict=True)), pieces[0].dtype)
    return [incoming[peer] for peer in group]


def _send_and_receive(
    outgoing: dict[int, Data], shapes: dict[int, tuple[int, ...]], dtype: np.dtype[Any]
) -> dict[int, Data]:
    own = _job().rank
    sent = {peer: _bytes(piece) for peer, piece in outgoing.items() if peer != own}
    got = {peer: np.empty(shape, dtype) for peer, shape in shapes.items() if peer != own}
    swap_bytes(sent, {peer: _bytes(piece) for peer, piece in got.items()})
    return got | {peer: piece for peer, piece in outgoing.items() if peer == own}


def swap_bytes(outgoing: dict[int, Bytes], incoming: dict[int, Bytes]) -> None:
    """Send to some other ranks, and receive from some."""
    from mpi4py import MPI

    job, pending = _job(), []
    for peer in sorted(outgoing.keys() | incoming.keys()):
        pair = (min(peer, job.rank), max(peer, job.rank))
        job.watch.enter(pair)
        for start, side in ((job.world.Irecv, incoming), (job.world.Isend, outgoing)):
            for piece in _pieces(side[peer]) if peer in side else ():
                pending.append((start([piece, MPI.BYTE], peer, 0), pair, piece))
    for request, pair, _ in pending:
        job.watch.wait(request, pair, "an exchange of blocks")


def _reduce(array: Data, group: Group, kind: ReduceType) -> Data:
    result = np.empty(array.shape, array.dtype)
    _reduce_into(array, result, group, kind)
    return result


def _reduce_into(array: Data, result: Data, group: Group, kind: ReduceType) -> None:
    """One array's reduction, for any dtype."""
    dtype, name = array.dtype, kind.name.removeprefix("kRed").upper()
    if name in ("MAX", "MIN"):
        require_real(f"all_reduce with {name}", dtype)
    if dtype == BOOL or name in ("ANY", "ALL"):
        flags = np.array(array != 0, np.int8, order="C")
        _reduce_native(flags, flags, group, "MAX" if name in ("SUM", "MAX", "ANY") else "MIN")
        result[...] = flags
    elif is_half(dtype) and name == "SUM" and array.nbytes >= _PACK_BYTES:
        sizes = [len(part) for part in np.array_split(array.reshape(-1), len(group))]
        block = _block_of_halves(array.reshape(-1), group, group.index(_job().rank), 0, sizes)
        result[...] = all_gather(block, group, 0, sizes).reshape(array.shape)
    elif not _is_native(dtype):
        result[...] = _reduce(array.astype(_WIDER[kind_of(dtype)]), group, kind)
    elif name == "AVG":
        result[...] = _average(array, group)
    elif is_float(dtype) and name in ("MAX", "MIN"):
        # MPI may drop a NaN, and not alike on all ranks, so its presence is reduced beside it.
        both = np.empty((2, *array.shape), dtype)
        both[0], both[1] = array, np.isnan(array) * (1 if name == "MAX" else -1)
        _reduce_native(both, both, group, name)
        result[...] = np.where(both[1] != 0, np.nan, both[0])
    else:
        _reduce_native(array, result, group, name)


def _average(array: Data, group: Group) -> Data:
    """The sum may overflow where the average does not."""
    count = len(group)
    if is_int(array.dtype):
        parts = _reduce(np.stack(np.divmod(array, count)), group, ReduceType.kRedSum)
        return parts[0] + parts[1] // count  # type: ignore[no-any-return]
    total = _reduce(array, group, ReduceType.kRedSum)
    finite = np.isfinite(total)  # which is alike on all ranks
    if finite.all():
        return total / count
    return np.where(finite, total / count, _reduce(array / count, group, ReduceType.kRedSum))


def _reduce_native(array: Data, result: Data, group: Group, operation: str) -> None:
    from mpi4py import MPI

    job, totals = _job(), result.reshape(-1)
    if operation == "SUM" and array.nbytes >= window.MIN_BYTES and (shared := job.window(group)):
        shared.add(np.asarray(array, order="C").reshape(-1), totals)
        return
    # Always in place, since the ranks must agree on that and only some may have been given so.
    if result is not array:
        result[...] = array
    comm, datatype = job.communicator(group, "all_reduce"), _datatype(array.dtype)
    for piece in _pieces(totals):
        request = comm.Iallreduce(MPI.IN_PLACE, [piece, datatype], getattr(MPI, operation))
        _wait(request, group, "all_reduce", barrier=True)


def _wait(request: MPI.Request, group: Group, what: str, barrier: bool = False) -> None:
    watch = _job().watch
    watch.enter(group)
    watch.wait(request, group, what, barrier)


def _job() -> jobs.Job:
    job = jobs.current()
    if job is None:
        raise RuntimeError("This needs other ranks, but the process was not started by mpirun.")
    return job


def _is_native(dtype: np.dtype[Any]) -> bool:
    """Whether every MPI reduces this dtype correctly. Open MPI saturates narrow integers."""
    return kind_of(dtype) in "iufc" and dtype.itemsize >= 4


@cache
def _datatype(dtype: np.dtype[Any]) -> MPI.Datatype:
    from mpi4py import MPI

    return MPI.Datatype.fromcode(dtype.str[1:])


def _bytes(array: Data) -> Data:
    return np.asarray(array, order="C").reshape(-1).view(np.uint8)


def _pieces(flat: Data | Bytes) -> list[Any]:
    step = _MAX_BYTES // flat.itemsize
    return [flat[start : start + step] for start in range(0, len(flat), step)]


def resized(shape: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])
