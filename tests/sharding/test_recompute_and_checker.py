"""On a mesh, `recompute` saves memory, and the tensor checker stops all ranks together."""

import numpy as np
import pytest
from ranked import on_ranks

import dy2st
import dy2st.distributed as dist
from dy2st import nn
from dy2st.amp.debugging import NonFiniteError
from dy2st.distributed.fleet.utils import recompute

pytestmark = pytest.mark.slow

R, S0, S1 = dist.Replicate(), dist.Shard(0), dist.Shard(1)
LINE, SECOND = dist.ProcessMesh([0, 1], ["x"]), dist.ProcessMesh([1], ["x"])


def training(wrap, plan):
    dy2st.seed(0)
    blocks = nn.LayerList(
        nn.Sequential(nn.Linear(8, 128), nn.Tanh(), nn.Dropout(0.1), nn.Linear(128, 8))
        for _ in range(8)
    )
    for up, _, _, down in blocks if plan == "tensor" else ():
        up.weight = dist.shard_tensor(up.weight, LINE, [S1])
        down.weight = dist.shard_tensor(down.weight, LINE, [S0])
    optimizer = dy2st.optimizer.SGD(0.1, blocks.parameters())
    if plan == "zero":
        dist.shard_optimizer(optimizer, dist.ShardingStage3("x", LINE))

    def step(x):
        for block in blocks:
            x = x + wrap(block, x)
        (loss := x.square().mean()).backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    x = dy2st.randn([1023, 8])
    return step, x if plan is None else dist.shard_tensor(x, LINE, [S0 if plan == "zero" else R])


def check_recompute_keeps_the_losses_and_saves_memory():
    def plainly(block, x):
        return block(x)

    step, x = training(plainly, None)
    expected = [float(step(x)) for _ in range(3)]
    for plan in ("tensor", "zero"):
        step, x = training(plainly, plan)
        plain = dy2st.to_static(step).explain(x).peak_bytes
        step, x = training(recompute, plan)
        step = dy2st.to_static(step)
        assert [float(step(x)) for _ in range(3)] == pytest.approx(expected, rel=1e-4)
        assert step.explain(x).peak_bytes < plain / 3


def check_a_fault_on_one_rank_stops_both_before_the_update():
    dy2st.set_flags({"FLAGS_check_nan_inf": 1})
    for mesh, placement in ((LINE, S0), (SECOND, R)):
        for compile in (lambda function: function, dy2st.to_static):
            stopped_and_resumed(mesh, placement, compile)
    dy2st.set_flags({"FLAGS_check_nan_inf": 0})


def stopped_and_resumed(mesh, placement, compile):
    weight = dist.shard_tensor(dy2st.ones([2]), mesh, [placement], stop_gradient=False)
    optimizer = dy2st.optimizer.SGD(1.0, [weight])

    @compile
    def step(x):
        optimizer.clear_grad()
        (weight * x).sqrt().sum().backward()
        optimizer.step()

    def step_on(last):
        step(dist.shard_tensor(dy2st.to_tensor([1.0, last]), mesh, [placement]))

    for last, said in ((-1.0, "In forward"), (0.0, "In backward"), (np.nan, "In the update")):
        with pytest.raises(NonFiniteError, match=said):
            step_on(last)
    step_on(4.0)
    assert dist.reshard(weight, LINE, [R]).tolist() == [0.5, 0.0]


test_on_two_ranks = on_ranks(2, globals(), {"DY2ST_BACKEND": "interpreter"})
