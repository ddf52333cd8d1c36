"""Half floats go through every collective, and their sums are taken in float32."""

import numpy as np
import pytest
from ranked import on_ranks

import dy2st
import dy2st.distributed as dist
import dy2st.nn.functional as F
from dy2st import nn

R, S0, S1 = dist.Replicate(), dist.Shard(0), dist.Shard(1)
pytestmark = pytest.mark.slow

LINE, HALVES = dist.ProcessMesh([0, 1, 2], ["x"]), ("bfloat16", "float16")


def check_terms_are_added_before_they_are_rounded():
    term = [2048.0, 1.0, -2048.0][dist.get_rank()]
    for half in HALVES:
        for shape in ([2, 5], [200, 301]):  # packed with others, and alone
            scales = dy2st.to_tensor(2.0 ** (np.arange(np.prod(shape)).reshape(shape) % 3), half)
            x = dist.dtensor_from_local(scales * term, LINE, [dist.Partial()])
            for placement in (R, S0, S1):
                total = dist.reshard(x, LINE, [placement])
                assert total.dtype == half and total.tolist() == scales.tolist()


def check_blocks_move_and_sums_are_as_in_one_process():
    def function(x):
        return [dist.reshard(x, LINE, [S1]), dist.reshard(x, LINE, [R]), x.sum(0), x.max(0)]

    for half in HALVES:
        x = dy2st.to_tensor(np.random.default_rng(0).integers(-250, 250, (70, 5)), half)
        for run in (function, dy2st.to_static(function)):
            found = run(dist.shard_tensor(x, LINE, [S0]))
            assert [y.tolist() for y in found] == [y.tolist() for y in (x, x, x.sum(0), x.max(0))]


def trained(half, sharded):
    dy2st.seed(0)
    model = nn.Sequential(nn.Embedding(9, 12), nn.LayerNorm(12), nn.Linear(12, 9)).to(dtype=half)
    optimizer = dy2st.optimizer.AdamW(0.05, parameters=model.parameters())
    if sharded:
        dist.shard_layer(model, LINE)
        optimizer = dist.shard_optimizer(optimizer, dist.ShardingStage2("x", LINE))

    @dy2st.to_static
    def step(ids):
        loss = F.cross_entropy(model(ids), (ids + 1) % 9)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    ids = dy2st.randint(0, 9, [7, 4])
    return [step(dist.shard_tensor(ids, LINE, [S0]) if sharded else ids).item() for _ in range(6)]


def check_training_under_zero():
    found, expected = trained("bfloat16", True), trained("bfloat16", False)
    assert found[-1] < found[0] / 4 and found == pytest.approx(expected, abs=0.02)


test_on_three_ranks = on_ranks(3, globals())
