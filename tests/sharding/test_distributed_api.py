"""What scripts use around distributed tensors, and what they get for bad input."""

import numpy as np
import pytest
from ranked import on_ranks

import dy2st
import dy2st.distributed as dist
from dy2st import nn

R, S0, S1 = dist.Replicate(), dist.Shard(0), dist.Shard(1)
ALONE, LINE = dist.ProcessMesh([0], ["x"]), dist.ProcessMesh([0, 1, 2], ["x"])


@pytest.mark.parametrize(
    ("mesh", "placements", "error", "words"),
    [
        (ALONE, [S0, R], ValueError, "needs 1 placements"),
        (ALONE, [dist.Shard(2)], ValueError, "out of range"),
        (ALONE, S0, TypeError, "must be a list"),
        ([0], [S0], TypeError, "must be a ProcessMesh"),
        (LINE, [S0], ValueError, "names rank 2"),
    ],
)
@pytest.mark.parametrize("function", [dist.shard_tensor, dist.reshard, dist.dtensor_from_local])
def test_invalid_layout_raises_at_the_call(function, mesh, placements, error, words):
    with pytest.raises(error, match=words):
        function(dy2st.ones([2, 3]), mesh, placements)


def test_mesh_of_one_rank_needs_no_launcher():
    x = dist.shard_tensor([[1.0, 2.0]], dist_attr=dist.DistAttr(ALONE, [None, "x"]))
    dist.init_parallel_env()
    dist.barrier()

    assert (dist.get_rank(), dist.get_world_size(), x.placements) == (0, 1, [S1])
    assert float((x * x).sum()) == 5


def test_state_from_before_shard_optimizer_is_laid_out_too():
    model = nn.Linear(2, 2)
    optimizer = dy2st.optimizer.Adam(parameters=model.parameters())
    model(dy2st.ones([1, 2])).sum().backward()
    optimizer.step()
    dist.shard_layer(model, ALONE)

    assert dist.shard_optimizer(optimizer).state_dict()["param_0.moment1"].placements == [R]


def test_strategy_that_would_be_ignored_is_refused():
    with pytest.raises(NotImplementedError, match="amp"):
        dist.to_static(nn.Linear(1, 1), strategy=dist.Strategy({"amp": {"enable": True}}))


def check_collectives_on_plain_tensors():
    rank = dist.get_rank()
    expected = {"SUM": 6, "MAX": 3, "MIN": 1, "PROD": 6, "AVG": 2}
    for dtype in ("float16", "float32", "int64"):
        for name, value in expected.items():
            x = dy2st.full([2], rank + 1, dtype)
            dist.all_reduce(x, getattr(dist.ReduceOp, name))
            assert (x.tolist(), x.dtype) == ([value] * 2, dtype)
    turned = dy2st.to_tensor(np.arange(6.0).reshape(2, 3) * rank).T
    dist.all_reduce(turned)
    assert turned.tolist() == (3 * np.arange(6.0).reshape(2, 3).T).tolist()
    x, gathered = dy2st.to_tensor(rank), []
    dist.all_gather(gathered, x)
    dist.broadcast(x, src=2)
    assert ([int(t) for t in gathered], int(x)) == ([0, 1, 2], 2)
    x = dy2st.to_tensor(rank + 1)
    dist.all_reduce(x, group=dist.new_group([0, 2]))
    assert int(x) == [4, 2, 4][rank]


def check_collective_on_a_plain_tensor_can_be_staged():
    @dy2st.to_static
    def total(x):
        x = x * 2
        dist.all_reduce(x)
        return x

    assert float(total(dy2st.to_tensor(float(dist.get_rank())))) == 6


def check_large_reduction_is_the_same_on_every_rank():
    terms = np.random.default_rng(0).normal(size=(3, 300_001)).astype("float32")
    x, gathered = dy2st.to_tensor(terms[dist.get_rank()]), []
    dist.all_reduce(x)
    dist.all_gather(gathered, x)

    np.testing.assert_allclose(x.numpy(), terms.sum(0), atol=1e-5)
    assert all(np.array_equal(other.numpy(), x.numpy()) for other in gathered)


def check_nan_on_one_rank_reaches_every_maximum():
    for place in range(3):
        values = np.arange(3.0)
        values[place] = np.nan
        x = dist.shard_tensor(values, LINE, [S0])
        assert np.isnan([float(x.max()), float(x.min())]).all()


def check_one_rank_can_read_a_loss_alone():
    def total(x):
        return (x * x).sum()

    x = dist.shard_tensor(np.ones((5, 2)), LINE, [S0])
    losses = [total(x), dy2st.to_static(total)(x)]
    if dist.get_rank() == 1:
        assert list(map(float, losses)) == [10, 10]


def check_rank_outside_a_mesh_holds_no_data():
    x = dist.shard_tensor(np.arange(4.0), dist.ProcessMesh([2, 1]), [S0])
    chosen = x[x > 0.5] * 2
    assert (chosen.shape, dist.unshard_dtensor(chosen).tolist()) == ([3], [2, 4, 6])
    if dist.get_rank() == 0:
        with pytest.raises(RuntimeError, match="Rank 0 holds no data"):
            x.numpy()


def check_run_time_shapes_cross_meshes():
    @dy2st.to_static
    def positives(x):
        return dist.reshard(x[x > 0] * 2, LINE, [R])

    for values, expected in [([1.0, -1, 2, 3], [2, 4, 6]), ([-1.0, -1, -2, 3], [6])]:
        x = dist.shard_tensor(values, dist.ProcessMesh([2, 1]), [S0])
        assert positives(x).tolist() == expected


def check_all_ranks_take_the_branch_of_one():
    @dy2st.to_static
    def choose(x, gate):
        if gate > 0:
            return x.sum()
        return x.max()

    # As if rounding had left the replicas of the gate on either side of zero.
    gate = dist.shard_tensor(0.0, LINE, [R])
    gate._read().data[...] = 1e-9 * (0.5 - dist.get_rank())
    assert float(choose(dist.shard_tensor([1.0, 2, 3], LINE, [S0]), gate)) == 6


def check_terms_of_a_partial_get_their_true_gradients():
    for kind, slope in [("kRedAvg", 1 / 3), ("kRedMax", float(dist.get_rank() == 2))]:
        term = dy2st.to_tensor([float(dist.get_rank())], stop_gradient=False)
        pending = dist.Partial(getattr(dist.ReduceType, kind))
        dist.dtensor_from_local(term, LINE, [pending]).sum().backward()
        assert float(term.grad) == pytest.approx(slope)


def check_loader_lays_out_each_field():
    rows = dy2st.full([2, 2], dist.get_rank())
    loader = dist.shard_dataloader([[rows, rows]], LINE, None, "x", True, dense_tensor_idx=[1])
    ((joined, plain),) = loader
    assert (joined[:, 0].tolist(), plain.is_dist()) == ([0, 0, 1, 1, 2, 2], False)
    batch = {"y": dy2st.ones([3]), "x": dy2st.ones([3, 2])}
    (batch,) = dist.shard_dataloader([batch], [LINE, ALONE], ["x", "y"], ["x", None])
    assert [(t.process_mesh, t.placements) for t in batch.values()] == [(LINE, [S0]), (ALONE, [R])]


def check_dist_model_predicts_and_restores_its_state():
    layer = dist.shard_layer(nn.Linear(2, 1), LINE)
    optimizer = dy2st.optimizer.Adam(0.1, parameters=layer.parameters())
    model = dist.to_static(layer, None, nn.MSELoss(), optimizer)
    x, label = (dist.shard_tensor(dy2st.ones([4, n]), LINE, [S0]) for n in (2, 1))
    model(x, label)
    saved = {key: tensor.numpy().copy() for key, tensor in model.state_dict().items()}
    losses = [float(model(x, label)) for _ in range(2)]
    model.set_state_dict(saved)

    assert [float(model(x, label)) for _ in range(2)] == losses != losses[::-1]
    assert "all_reduce" in str(model.dist_main_program())
    model.predict()
    np.testing.assert_allclose(model(x).numpy(), layer(x).numpy(), rtol=1e-6)


def check_write_to_the_local_block_changes_the_tensor():
    weight = dist.shard_tensor(nn.Linear(3, 2).weight, LINE, [S0])
    with dy2st.no_grad():
        weight._local_value().fill_(dist.get_rank())
    (weight * weight).sum().backward()

    assert weight.tolist() == [[0, 0], [1, 1], [2, 2]]
    assert weight.grad.tolist() == [[0, 0], [2, 2], [4, 4]]


class Gated(nn.Layer):
    def __init__(self):
        super().__init__()
        self.up, self.norm = nn.Linear(3, 4), nn.BatchNorm1D(4)

    def forward(self, x):
        hidden = self.norm(self.up(dist.shard_tensor(x, LINE, [S0])))
        if x.sum() > 0:
            hidden = dist.reshard(hidden, LINE, [S1]).tanh()
        return hidden


def check_sharded_layer_is_saved_as_one_process_runs_it(path):
    layer = dist.shard_layer(Gated(), LINE).eval()
    layer.up.weight = dist.shard_tensor(layer.up.weight, LINE, [S1])
    dy2st.jit.save(layer, path, [dy2st.static.InputSpec([None, 3])])
    loaded = dy2st.jit.load(path)

    for x in (dy2st.ones([5, 3]), -dy2st.ones([2, 3])):
        wanted, got = layer(x), loaded(x)
        (wanted.sum() + got.sum()).backward()
        assert not got.is_dist()
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-5)
    np.testing.assert_allclose(loaded.parameters()[0].grad, layer.up.weight.grad.numpy(), 1e-5)


def check_sharded_step_continues_in_one_process(path):
    layer = dist.shard_layer(Gated(), LINE)
    layer.up.weight = dist.shard_tensor(layer.up.weight, LINE, [S1])
    optimizer = dy2st.optimizer.Adam(0.1, parameters=layer.parameters())

    def step(x):
        loss = layer(dist.shard_tensor(x, LINE, [S0])).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    step(x := dy2st.ones([4, 3]))
    dy2st.jit.save(step, path, [x])
    loaded = dy2st.jit.load(path)

    np.testing.assert_allclose(*([float(f(x)) for _ in range(3)] for f in (loaded, step)), 1e-4)


def check_every_rank_can_save_a_program_to_one_path(path):
    layer, x = nn.Linear(3, 4), dy2st.ones([1, 3])
    for _ in range(10):
        dy2st.jit.save(layer, path / "model", [x])
        np.testing.assert_allclose(dy2st.jit.load(path / "model")(x), layer(x), rtol=1e-5)


def check_unseeded_ranks_draw_alike():
    gathered = []
    dist.all_gather(
        gathered, dy2st.concat([nn.Linear(3, 1).weight[:, 0].detach(), dy2st.rand([3])])
    )
    assert gathered[0].tolist() == gathered[1].tolist() == gathered[2].tolist()


def check_child_process_is_not_a_rank():
    import subprocess
    import sys

    if dist.get_rank() == 1:
        code = "import dy2st.distributed as dist; print(dist.get_rank(), dist.get_world_size())"
        assert subprocess.check_output([sys.executable, "-c", code], timeout=60) == b"0 1\n"


test_on_three_ranks = on_ranks(3, globals(), {"DY2ST_BACKEND": "interpreter"})
