"""Whole training steps, and gradients of gradients, give one process's numbers on any mesh."""

import re
from pathlib import Path

import numpy as np
import pytest
from ranked import on_ranks

import dy2st
import dy2st.distributed as dist
from dy2st import nn

pytestmark = pytest.mark.slow

R, S0, S1 = dist.Replicate(), dist.Shard(0), dist.Shard(1)
WORLD = dist.ProcessMesh([0, 1, 2], ["x"])
FIRST, LAST = dist.ProcessMesh([0], ["x"]), dist.ProcessMesh([2, 1], ["x"])


def losses(prepare, move, compiled):
    """Four steps of a model whose data decides whether its middle layer runs."""
    dy2st.seed(2)
    early, middle, late = layers = nn.LayerList(nn.Linear(4, 4) for _ in range(3))
    clip = nn.ClipGradByGlobalNorm(0.5)
    optimizer = dy2st.optimizer.AdamW(0.05, parameters=layers.parameters(), grad_clip=clip)
    prepare(layers, optimizer)

    def step(x):
        for half in x.chunk(2):
            hidden = move(dy2st.tanh(early(move(half, "early"))), "late")
            if move(half.sum(), "all") > 0:
                hidden = nn.functional.dropout(middle(hidden), 0.25)
            loss = move((late(hidden) ** 2).mean(), "all")
            loss.backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
        return loss

    step = dy2st.to_static(step) if compiled else step
    return [float(step(dy2st.rand([10, 4]) * sign)) for sign in (-1, 1, -1, 1)]


def expect_one_processs_losses(prepare, layouts):
    expected = losses(lambda *_: None, lambda x, _: x, compiled=False)
    for compiled in (False, True):
        got = losses(prepare, lambda x, where: dist.reshard(x, *layouts[where]), compiled)
        assert got == pytest.approx(expected, rel=1e-4)


def check_pipeline_with_a_split_last_stage():
    def prepare(layers, optimizer):
        for layer, mesh in zip(layers, (FIRST, LAST, LAST), strict=True):
            dist.shard_layer(layer, mesh)
        dist.shard_optimizer(optimizer, dist.ShardingStage1("x"))

    layouts = {"early": (FIRST, [R]), "late": (LAST, [S0]), "all": (WORLD, [R])}
    expect_one_processs_losses(prepare, layouts)


def check_zero_stages_with_uneven_blocks_and_accumulation():
    layouts = {"early": (WORLD, [S0]), "late": (WORLD, [S0]), "all": (WORLD, [R])}
    for stage in (dist.ShardingStage2, dist.ShardingStage3):
        expect_one_processs_losses(
            lambda _, optimizer, stage=stage: dist.shard_optimizer(optimizer, stage(0, WORLD)),
            layouts,
        )


def check_plain_parameters_train_on_sharded_batches():
    layouts = {"early": (WORLD, [S0]), "late": (WORLD, [S1]), "all": (WORLD, [R])}
    expect_one_processs_losses(lambda *_: None, layouts)


def check_second_derivative_through_a_loop():
    def shrink(x, w):
        while (x * x).sum() > 0.5:
            x = 0.6 * dy2st.tanh(x @ w)
        return x

    def curvature(function, lay_out):
        dy2st.seed(0)
        x, w = lay_out(dy2st.rand([5, 4], "float64") + 1, S0), dy2st.rand([4, 4], "float64") / 2
        w = lay_out(w, S1)
        x.stop_gradient = w.stop_gradient = False
        (slope,) = dy2st.grad((function(x, w) ** 2).sum(), [x], create_graph=True)
        (slope * slope).sum().backward()
        return w.grad.numpy()

    expected = curvature(shrink, lambda x, _: x)
    for function in (shrink, dy2st.to_static(shrink)):
        got = curvature(function, lambda x, to: dist.shard_tensor(x, WORLD, [to]))
        np.testing.assert_allclose(got, expected, rtol=1e-8)


def check_run_time_dim_beside_a_sharded_one():
    def kept(x, keep):
        return x[keep] * 2

    values, keep = np.arange(12.0).reshape(3, 4), np.array([True, False, True])
    for function in (kept, dy2st.to_static(kept)):
        got = function(dist.shard_tensor(values, WORLD, [S1]), dy2st.to_tensor(keep))
        assert (got.shape, got.tolist()) == ([2, 4], (values[keep] * 2).tolist())


test_on_three_ranks = on_ranks(3, globals(), {"DY2ST_BACKEND": "interpreter"})


def test_manual_runs_on_two_ranks(launch, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "sharding.md").read_text()
    script = tmp_path / "manual.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))

    job = launch(2, script, cwd=tmp_path, env={"DY2ST_BACKEND": "interpreter"})

    assert "[Shard(dim=1)]" in job.stdout
    assert (tmp_path / "checkpoint" / "manifest.json").exists()
