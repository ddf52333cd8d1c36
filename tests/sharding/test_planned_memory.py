"""`explain` tells what memory a rank takes under each kind of parallelism."""

import tracemalloc

import pytest
from ranked import on_ranks

import dy2st
import dy2st.distributed as dist
from dy2st import nn

pytestmark = pytest.mark.slow

LINE = dist.ProcessMesh([0, 1], ["x"])


def build(width, stage=None, tensor_parallel=False):
    with dy2st.LazyGuard():
        layers = [nn.Linear(width, width) for _ in range(4)]
    for index, layer in enumerate(layers if tensor_parallel else ()):
        layer.weight = dist.shard_tensor(layer.weight, LINE, [dist.Shard(1 - index % 2)])
    model = dist.shard_layer(nn.Sequential(*layers), LINE)
    optimizer = dy2st.optimizer.Adam(parameters=model.parameters())
    dist.shard_optimizer(optimizer, stage and stage("x"))

    @dy2st.to_static
    def step(x):
        (model(x) ** 2).mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    placement = dist.Replicate() if tensor_parallel else dist.Shard(0)
    return step, dist.shard_tensor(dy2st.ones([32, width]), LINE, [placement])


def check_peak_bytes_is_within_a_fifth_of_what_is_measured():
    small, x = build(4)
    small(x)  # so that imports are not measured
    stages = (None, dist.ShardingStage2, dist.ShardingStage3)
    for plan in [{"tensor_parallel": True}, *({"stage": stage} for stage in stages)]:
        tracemalloc.start()
        step, x = build(1024, **plan)
        step(x)
        step(x)
        tracemalloc.reset_peak()
        step(x)
        measured = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()

        assert step.explain(x).peak_bytes == pytest.approx(measured, rel=0.2), plan


test_on_two_ranks = on_ranks(2, globals())
