"""On two ranks: every reshard on the GPU gives the global array, eager and compiled."""

import itertools
import os

import cupy
import numpy as np
import pytest

import dy2st
import dy2st.distributed as dist
from dy2st_core.runtime.cuda import collectives

events = cupy._arrays.events
assert dy2st.set_device("gpu") == dy2st.CUDAPlace(dist.get_rank())
mesh = dist.ProcessMesh([0, 1])
array = np.arange(15, dtype="float32").reshape(5, 3)
placements = [dist.Shard(0), dist.Shard(1), dist.Replicate()]


def gram(x):
    return dist.reshard(x.T @ x, mesh, [dist.Replicate()])


for source, target in itertools.product(placements, placements):
    x = dist.shard_tensor(array, mesh, [source])
    for wrap in (lambda function: function, dy2st.to_static):
        moved = wrap(lambda x, to=target: dist.reshard(x, mesh, [to]))(x)
        assert moved.is_cuda
        np.testing.assert_array_equal(moved.numpy(), array)

x = dist.shard_tensor(array, mesh, [dist.Shard(0)])
events.clear()
np.testing.assert_array_equal(gram(x).numpy(), array.T @ array)
assert events["pinned"] == 1

os.environ["DY2ST_CUDA_AWARE_MPI"] = "1"
collectives.reports_cuda_support = lambda: False
with pytest.raises(RuntimeError, match="reports no CUDA support"):
    gram(x)
collectives.reports_cuda_support = lambda: True  # any MPI can read the emulator's memory
events.clear()
for function in (gram, dy2st.to_static(gram)):
    np.testing.assert_array_equal(function(x).numpy(), array.T @ array)
assert events["pinned"] == 0
