"""Programs built by hand give what the same ops give eagerly."""

import numpy as np
import pytest

import dy2st
from dy2st import nn, static

X = np.arange(6, dtype="float32").reshape(3, 2) / 4


def test_a_program_runs_for_any_batch_size_and_gives_gradients():
    main = static.Program()
    with static.program_guard(main):
        x = static.data("x", [None, 2])
        x.stop_gradient = False
        y = (x * x).sum() / x.shape[0]
        (slope,) = static.gradients(y, x)
        (curvature,) = static.gradients(slope.sum(), [x])

    assert x.shape == [-1, 2]
    assert "reduce_sum" in [op.type for op in main.global_block().ops]
    for rows in (X, X[:1]):
        got = static.Executor().run(main, {"x": rows}, [y, slope, curvature])
        np.testing.assert_allclose(got[0], (rows * rows).sum() / len(rows), rtol=1e-6)
        np.testing.assert_allclose(got[1], 2 * rows / len(rows), rtol=1e-6)
        np.testing.assert_allclose(got[2], np.full_like(rows, 2 / len(rows)), rtol=1e-6)


def test_a_compiled_function_brings_its_branch_into_the_program():
    @dy2st.to_static
    def fold(x):
        return x * 2 if x.sum() > 0 else -x

    main, executor = static.Program(), static.Executor()
    with static.program_guard(main):
        y = fold(static.data("x", [3, 2]))

    assert "conditional_block" in [op.type for op in main.global_block().ops]
    np.testing.assert_array_equal(executor.run(main, {"x": X}, [y])[0], X * 2)
    np.testing.assert_array_equal(executor.run(main, {"x": -X}, [y])[0], X)


def test_minimize_trains_as_eager_mode_does():
    def parts():
        dy2st.seed(3)
        net = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1D(4), nn.Linear(4, 1))
        schedule = dy2st.optimizer.lr.StepDecay(0.1, 1, 0.5)
        return net, dy2st.optimizer.Momentum(schedule, parameters=net.parameters()), schedule

    net, optimizer, schedule = parts()
    expected = []
    for _ in range(4):
        loss = (net(dy2st.to_tensor(X)) - 1).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
        expected.append(float(loss))

    dy2st.enable_static()
    try:
        with static.program_guard(main := static.Program(), static.Program()):
            built, optimizer, schedule = parts()
            loss = (built(static.data("x", [3, 2])) - 1).square().mean()
            optimizer.minimize(loss)
        executor, losses = static.Executor("cpu"), []
        assert executor.run(static.default_startup_program()) == []
        for _ in range(4):
            losses += executor.run(main, feed={"x": X}, fetch_list=[loss])
            schedule.step()
    finally:
        dy2st.disable_static()

    np.testing.assert_allclose(losses, expected, rtol=1e-4)
    for name, tensor in net.state_dict().items():
        np.testing.assert_allclose(built.state_dict()[name], tensor, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({}, "lacks"),
        ({"x": X, "z": X}, "no data named"),
        ({"x": X.T}, "declared as"),
        ({"x": X.astype("float64")}, "declared as"),
    ],
)
def test_a_bad_feed_is_named(feed, message):
    with static.program_guard(main := static.Program()):
        y = static.data("x", [None, 2]) + 1
        static.data("unused", [1])

    with pytest.raises(ValueError, match=message):
        static.Executor().run(main, feed, [y])


SHARDED = """
import numpy as np
import dy2st.distributed as dist
from dy2st import static

mesh = dist.ProcessMesh([0, 1], ["x"])
with static.program_guard(main := static.Program()):
    x = static.data("x", [4, 2])
    x.stop_gradient = False
    rows = dist.shard_tensor(x, mesh, [dist.Shard(0)])
    whole = dist.reshard(rows * rows, mesh, [dist.Replicate()])
    (slope,) = static.gradients(whole.sum(), x)
assert rows.dist_attr.dims_mapping == [0, -1]
reshards = [op for op in main.global_block().ops if op.type == "reshard"]
assert reshards[1].outputs[0].dist_attr.dims_mapping == [-1, -1]
values = np.arange(8, dtype="float32").reshape(4, 2)
got = static.Executor().run(main, {"x": values}, [rows, whole, slope])
np.testing.assert_array_equal(got, [values, values * values, 2 * values])
"""


def test_shard_tensor_and_reshard_work_on_two_ranks(launch):
    assert launch(2, "-c", SHARDED).returncode == 0
