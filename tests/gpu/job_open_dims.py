"""Trains data-parallel on batches of varying size and length, on the CPU and then on the GPU."""

import warnings
from unittest import mock

import numpy as np

import dy2st
import dy2st.distributed as dist
from dy2st_core.codegen import cuda

SHAPES = [(4, 3, 4), (6, 5, 4), (5, 2, 4), (1, 7, 4), (8, 1, 4), (9, 40, 4), (2, 2, 4), (7, 3, 4)]
mesh = dist.ProcessMesh([0, 1], dim_names=["dp"])


def train(device):
    dy2st.set_device(device)
    dy2st.seed(0)
    layer = dist.shard_layer(dy2st.nn.Linear(4, 3), mesh)
    optimizer = dy2st.optimizer.SGD(0.1, parameters=layer.parameters())

    @dy2st.to_static(input_spec=[dy2st.static.InputSpec([None, None, 4])])
    def step(x):
        y = layer(dist.shard_tensor(x, mesh, [dist.Shard(0)])).tanh()
        y.square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        return dist.reshard(y.detach(), mesh, [dist.Replicate()])

    batches = (np.random.default_rng(shape).normal(size=shape) for shape in SHAPES)
    return [step(dy2st.to_tensor(batch, "float32")).numpy() for batch in batches]


warnings.simplefilter("error")
expected = train("cpu")
with mock.patch.object(cuda, "generate", wraps=cuda.generate) as generate:
    for found, wanted in zip(train("gpu"), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5, strict=True)
assert 0 < generate.call_count <= 3, generate.call_count
