"""On three ranks: reshards on the GPU give the global array, and collectives the host's results."""

import itertools
import os

import cupy
import numpy as np
import pytest

import dy2st
import dy2st.distributed as dist
from dy2st_core.ir import REGISTRY
from dy2st_core.ir.mesh import ReduceType
from dy2st_core.runtime.cuda import collectives, devices

events = cupy._arrays.events
rank = dist.get_rank()
assert dy2st.set_device("gpu") == dy2st.CUDAPlace(rank % 2)
mesh = dist.ProcessMesh([0, 1, 2])
array = np.arange(15, dtype="float32").reshape(5, 3)
placements = [dist.Shard(0), dist.Shard(1), dist.Replicate()]


def gram(x):
    return dist.reshard(x.T @ x, mesh, [dist.Replicate()])


def check_reshards():
    for source, target in itertools.product(placements, placements):
        x = dist.shard_tensor(array, mesh, [source])
        for wrap in (lambda function: function, dy2st.to_static):
            moved = wrap(lambda x, to=target: dist.reshard(x, mesh, [to]))(x)
            assert moved.is_cuda
            np.testing.assert_array_equal(moved.numpy(), array)


def compare(name, *blocks, **attrs):
    primitive = REGISTRY[name]
    expected = primitive.kernel(np, *blocks, **attrs)
    found = collectives.run(primitive, [devices.transfer(x, rank % 2) for x in blocks], attrs)
    for got, wanted in (
        zip(found, expected, strict=True) if primitive.multiple else [(found, expected)]
    ):
        assert got.dtype == wanted.dtype, (name, attrs)
        got, wanted = (
            x if x.dtype.kind in "biu" else x.astype(complex) for x in (got.get(), wanted)
        )
        np.testing.assert_array_equal(got, wanted, f"{name} {attrs} of {blocks}", strict=True)


def extremes(dtype):
    """Each rank's are its own. Sums are exact, but for those that overflow."""
    block = np.random.default_rng(rank).integers(0, 3, (4, 3)).astype(dtype) * dtype.type(3)
    if dtype.kind in "iu":
        block[0] = np.iinfo(dtype).max - rank, np.iinfo(dtype).min + rank, 1
    elif dtype in (np.float32, np.float64):
        block[0] = 3 * 2.0 ** (np.finfo(dtype).maxexp - 2), np.nan if rank == 1 else 0, np.inf
    return block


check_reshards()
x = dist.shard_tensor(array, mesh, [dist.Shard(0)])
events.clear()
np.testing.assert_array_equal(gram(x).numpy(), array.T @ array)
assert events["pinned"] == 1

os.environ["DY2ST_CUDA_AWARE_MPI"] = "1"
collectives.reports_cuda_support = lambda: False
with pytest.raises(RuntimeError, match="reports no CUDA support"):
    gram(x)
collectives.reports_cuda_support = lambda: True  # any MPI can read the emulator's memory
staged, start_download = [], collectives._start_download
collectives._start_download = lambda block: staged.append(block.shape) or start_download(block)
check_reshards()
for function in (gram, dy2st.to_static(gram)):
    np.testing.assert_array_equal(function(x).numpy(), array.T @ array)

group, sizes = (2, 0, 1), (3, 0, 1)
own = group.index(rank)
for name in "bool int8 uint8 int16 int64 float16 bfloat16 float32 float64 complex64".split():
    block = extremes(np.dtype(getattr(dy2st, name)))
    for reduce in ReduceType:
        if not (name == "complex64" and reduce in (ReduceType.kRedMax, ReduceType.kRedMin)):
            with np.errstate(all="ignore"):
                compare("all_reduce", block, block[1:, 1], block[:0], ranks=group, reduce=reduce)
                compare("all_reduce", block[2, :1], ranks=group, reduce=reduce)
                how = {"own": own, "axis": 0, "sizes": sizes, "reduce": reduce}
                compare("reduce_scatter", block, ranks=group, **how)
    compare("all_gather", block[:, : sizes[own]], ranks=group, axis=1, sizes=sizes)
    axes = {"split_axis": 0, "split_sizes": (1, 1, 2), "join_axis": 1, "join_sizes": sizes}
    compare("all_to_all", block[:, : sizes[own]], ranks=group, own=own, **axes)
    compare("broadcast", block[: 1 + rank].T, ranks=group, root=1, shape=(3, None))
    after, before, region = (rank + 1) % 3, (rank + 2) % 3, ((0, 4), (1, 3))
    sends, receives = [(after, region), (rank, ((0, 4), (0, 1)))], [(before, region)]
    compare("exchange", block, sends=sends, receives=[*receives, sends[1]], shape=(4, 3))
assert not any(staged), "only scalars pass through the host"
