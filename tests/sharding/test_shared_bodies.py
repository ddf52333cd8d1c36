"""Updates and arms that share a body give one process's results, in any layout."""

import numpy as np
import pytest
from ranked import on_ranks

import dy2st
import dy2st.distributed as dist
import dy2st.nn.functional as F
from dy2st import nn

LINE = dist.ProcessMesh([0, 1], ["x"])
R, S0, S1 = dist.Replicate(), dist.Shard(0), dist.Shard(1)
OPTIMIZERS = [
    lambda p: dy2st.optimizer.AdamW(0.01, parameters=p, grad_clip=nn.ClipGradByGlobalNorm(0.1)),
    lambda p: dy2st.optimizer.Lamb(0.01, parameters=p, grad_clip=nn.ClipGradByNorm(0.1)),
]


def step(layers, optimizer, x):
    for index, layer in enumerate(layers):
        if layer.weight.is_dist():
            x = dist.reshard(x, layer.weight.process_mesh, x.placements)
        if index % 3 == 0 or x.mean() > 0:
            x = layer(x).tanh() - x
    x.square().mean().backward()
    optimizer.step()
    optimizer.clear_grad(set_to_zero=False)


def trained(make_optimizer, run, place=None, batch=R, stage=None):
    dy2st.seed(0)
    layers = nn.LayerList(nn.Linear(5, 5) for _ in range(8))
    for index, layer in enumerate(layers if place else ()):
        mesh, weight, bias = place(index)
        layer.weight = dist.shard_tensor(layer.weight, mesh, [weight])
        layer.bias = dist.shard_tensor(layer.bias, mesh, [bias])
    optimizer = make_optimizer(layers.parameters())
    if stage:
        optimizer = dist.shard_optimizer(optimizer, stage("x", LINE))
    for seed in range(3):
        x = dy2st.to_tensor(np.random.default_rng(seed).standard_normal((4, 5)), "float32")
        run(layers, optimizer, dist.shard_tensor(x, LINE, [batch]) if place else x)
    return [dist.reshard(p, LINE, [R]).numpy() if place else p.numpy() for p in layers.parameters()]


def compare(shares, **how):
    """`shares` says for each optimizer whether its updates send nothing, and so stay calls."""
    for make_optimizer, is_shared in zip(OPTIMIZERS, shares, strict=True):
        compiled = dy2st.to_static(step)
        actual, expected = trained(make_optimizer, compiled, **how), trained(make_optimizer, step)
        for pair in zip(actual, expected, strict=True):
            np.testing.assert_allclose(*pair, 1e-4, 1e-5)
        assert bool(compiled.partitioned_program.bodies) == is_shared


def check_data_parallel():
    compare([True, True], place=lambda index: (LINE, R, R), batch=S0)


def check_tensor_parallel():
    compare([True, False], place=lambda index: (LINE, S1, S0))


def check_zero():
    for stage in (dist.ShardingStage1, dist.ShardingStage3):
        compare([True, False], place=lambda index: (LINE, R, R), batch=S0, stage=stage)


def check_layers_on_ranks_of_their_own():
    compare([True, True], place=lambda index: (dist.ProcessMesh([index // 4]), R, R))


def check_arms_with_dropout_or_collectives():
    def losses(compile, weight, rate, sharded=True):
        def step(x):
            for layer in layers:
                if x.mean() > -9:
                    for _ in range(20):
                        x = F.dropout(layer(x).tanh() + x / 2, rate)
            (loss := x.square().mean()).backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        dy2st.seed(0)
        layers, x = nn.LayerList(nn.Linear(4, 4) for _ in range(4)), dy2st.randn([6, 4])
        for layer in layers if sharded else ():
            layer.weight = dist.shard_tensor(layer.weight, LINE, [weight])
        x = dist.shard_tensor(x, LINE, [S0 if weight == R else R]) if sharded else x
        optimizer, run = dy2st.optimizer.SGD(0.01, layers.parameters()), compile(step)
        return [float(run(x)) for _ in range(3)]

    for weight, rate in ((R, 0.0), (R, 0.1), (S1, 0.0)):
        expected = losses(lambda f: f, weight, rate, sharded=False)
        np.testing.assert_allclose(losses(dy2st.to_static, weight, rate), expected, 1e-3)


test_on_two_ranks = on_ranks(2, globals())
pytestmark = pytest.mark.slow
