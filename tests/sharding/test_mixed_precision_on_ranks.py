"""Mixed precision on a mesh: the results of one process, and one verdict on each step."""

import numpy as np
import pytest
from ranked import on_ranks

import dy2st
import dy2st.distributed as dist
from dy2st import amp, nn

pytestmark = pytest.mark.slow

STAGES = (None, dist.ShardingStage1, dist.ShardingStage2, dist.ShardingStage3)
MESH = dist.ProcessMesh([0, 1], ["dp"])
X = np.arange(16, dtype="float32").reshape(4, 4) / 16
# Only the last rank's rows of the batch are at fault.
FAULTY = X + np.diag([0, 0, 0, 3000]).astype("float32")


def trained(lay_out, place, compile, folder=None, **options):
    dy2st.seed(0)
    net = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2))
    clip = nn.ClipGradByGlobalNorm(0.5)
    optimizer = dy2st.optimizer.Momentum(0.05, parameters=net.parameters(), grad_clip=clip)
    lay_out(net, optimizer)
    amp.decorate(net, optimizer, "O2", **options)
    scaler = dist.shard_scaler(amp.GradScaler(init_loss_scaling=1024))

    @compile
    def step(x):
        with amp.auto_cast(level="O2"):
            loss = net(x).mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()

    for x in (X, FAULTY, X):
        step(place(x))
        if folder:
            dist.save_state_dict(optimizer.state_dict(), folder)
            dist.load_state_dict(optimizer.state_dict(), folder)
    assert scaler.state_dict()["scale"] == 512
    masters = [x for key, x in optimizer.state_dict().items() if key.endswith("master_weight")]
    return masters, np.concatenate([whole(x).ravel() for x in masters])


def whole(x):
    return (dist.reshard(x, MESH, [dist.Replicate()]) if x.is_dist() else x).numpy()


def eager(function):
    return function


def check_every_stage_skips_the_step_that_one_process_skips(folder):
    expected = trained(lambda *_: None, dy2st.to_tensor, eager)[1]
    for stage in STAGES:

        def lay_out(net, optimizer, stage=stage):
            dist.shard_layer(net, MESH)
            dist.shard_optimizer(optimizer, stage and stage("dp", MESH))

        def place(x):
            return dist.shard_tensor(x, MESH, [dist.Shard(0)])

        for compile, master_grad in [(eager, stage is None), (dy2st.to_static, stage is not None)]:
            masters, found = trained(lay_out, place, compile, folder, master_grad=master_grad)
            np.testing.assert_allclose(found, expected, atol=1e-4)
            assert masters[0]._local_shape == ([2, 4] if stage else [4, 4])


def check_the_stages_of_a_pipeline_skip_together():
    first, last = dist.ProcessMesh([0], ["x"]), dist.ProcessMesh([1], ["x"])

    def lay_out(net, _):
        dist.shard_layer(net[0], first)
        dist.shard_layer(
            net[2], last, None, lambda x, _: dist.reshard(x[0], last, [dist.Replicate()])
        )

    expected = trained(lambda *_: None, dy2st.to_tensor, eager)[1]
    for compile in (eager, dy2st.to_static):
        found = trained(lay_out, lambda x: dist.shard_tensor(x, first, [dist.Replicate()]), compile)
        np.testing.assert_allclose(found[1], expected, atol=1e-4)


test_on_two_ranks = on_ranks(2, globals(), env={"DY2ST_BACKEND": "interpreter"})
