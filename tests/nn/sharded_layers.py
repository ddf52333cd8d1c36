"""Run on two ranks: each model, with its batch split unevenly, gives one process's answer."""

import warnings

import numpy as np
from nn_checks import rand, seeded

import dy2st
import dy2st.distributed as dist
from dy2st import nn


def vision():
    convolutions = [nn.Conv2D(2, 4, 3, padding=1), nn.Conv2DTranspose(4, 2, 2, 2, groups=2)]
    norms = [nn.BatchNorm2D(2), nn.GroupNorm(1, 2), nn.Dropout2D(0.3)]
    resizing = [nn.MaxPool2D(2), nn.Upsample([5, 5], mode="bilinear"), nn.AdaptiveAvgPool2D(2)]
    return nn.Sequential(*convolutions, *norms, *resizing)


MODELS = [
    (vision, rand(3, 2, 4, 4)),
    (lambda: nn.LSTM(2, 3, direction="bidirect"), rand(3, 2, 2)),
    (lambda: nn.LSTM(2, 3), rand(3, 20, 2)),  # long enough to be a loop
    (lambda: nn.Conv2D(2, 4, 3, groups=2), rand(3, 2, 4, 4)),
    (lambda: nn.TransformerEncoderLayer(4, 2, 6, dropout=0.2), rand(3, 5, 4)),
]


def leaves(nested):
    if isinstance(nested, (list, tuple)):
        return [leaf for item in nested for leaf in leaves(item)]
    return [nested]


def observe(model, run, x):
    dy2st.seed(1)
    outputs = leaves(run(x))
    sum((out * dy2st.to_tensor(rand(*out.shape))).sum() for out in outputs).backward()
    states = [p if p.stop_gradient else p.grad for p in model.parameters()]
    return np.concatenate([tensor.numpy().ravel() for tensor in outputs + states])


warnings.simplefilter("error", UserWarning)
mesh = dist.ProcessMesh([0, 1])
for make, x in MODELS:
    plain, sharded = seeded(make()), dist.shard_layer(seeded(make()), mesh)
    expected, compiled = observe(plain, plain, dy2st.to_tensor(x)), dy2st.to_static(sharded)
    found = observe(sharded, compiled, dist.shard_tensor(x, mesh, [dist.Shard(0)]))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    used = {op.type for block in compiled.forward.partitioned_program.blocks for op in block.ops}
    # A default initial state is replicated, so the first time step gathers its small gradient.
    assert "all_gather" not in used or isinstance(plain, nn.LSTM), plain
