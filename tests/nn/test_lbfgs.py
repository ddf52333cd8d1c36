"""LBFGS makes Paddle's moves, eagerly and as one Program."""

import functools
from contextlib import nullcontext

import numpy as np
import pytest

import dy2st
import dy2st.distributed as dist
from dy2st import nn
from dy2st.optimizer import LBFGS

# Recorded from Paddle 3.3.1: the rate, the loss before each step, "func_evals" and "n_iter".
PADDLE = {
    "strong_wolfe": (
        1.0,
        [414.2, 42.18267561, 4.687265538, 4.572386689, 4.056047331, 3.539100932, 2.396973625],
        (50, 33),
    ),
    None: (
        0.3,
        [414.2, 106.7881896, 5.002007403, 4.597760609, 4.554771166, 4.231107301, 3.803625957],
        (40, 40),
    ),
}


def leaf(values, dtype="float64"):
    return dy2st.to_tensor(values, dtype, stop_gradient=False)


def stepper(optimizer, loss_of):
    def step(*arguments):
        def closure():
            optimizer.clear_grad()
            loss = loss_of(*arguments)
            loss.backward()
            return loss

        return optimizer.step(closure)

    return step


def rosenbrock(search):
    parts = [leaf([-1.2, 1.0, 0.5]), leaf([[-0.5, 2.0]])]
    optimizer = LBFGS(PADDLE[search][0], 5, history_size=4, line_search_fn=search, parameters=parts)

    def loss():
        x = dy2st.concat([parts[0], parts[1][0]])
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    return parts, optimizer, stepper(optimizer, loss)


@pytest.mark.parametrize(
    ("search", "compiled"),
    [
        ("strong_wolfe", False),
        (None, False),
        (None, True),
        pytest.param("strong_wolfe", True, marks=pytest.mark.slow),
    ],
)
def test_it_makes_the_moves_that_paddle_does(search, compiled):
    _, optimizer, step = rosenbrock(search)
    step = dy2st.to_static(step) if compiled else step
    losses = [float(step()) for _ in range(8)]
    state = optimizer.state_dict()["state"]

    assert losses[:7] == pytest.approx(PADDLE[search][1], rel=1e-8)
    assert (int(state["func_evals"]), int(state["n_iter"])) == PADDLE[search][2]
    assert not compiled or step.get_traced_count() == 1


def test_a_saved_state_resumes_the_same_path(tmp_path):
    (parts, optimizer, step), (others, resumed, other_step) = map(rosenbrock, ["strong_wolfe"] * 2)
    step(), step()
    dy2st.save(optimizer.state_dict(), tmp_path / "state")
    resumed.set_state_dict(dy2st.load(tmp_path / "state"))
    for part, other in zip(parts, others, strict=True):
        other.set_value(part)

    assert [float(other_step()) for _ in range(3)] == [float(step()) for _ in range(3)]
    with pytest.raises(ValueError, match="old_sk has shape"):
        LBFGS(parameters=parts).set_state_dict(optimizer.state_dict())


def test_the_search_backs_away_from_a_loss_that_is_not_finite():
    x = leaf([0.3])
    optimizer = LBFGS(50.0, line_search_fn="strong_wolfe", parameters=[x])
    stepper(optimizer, lambda: (10 * x - x.log()).sum())()

    assert float(x) == pytest.approx(0.1, rel=1e-4)


def test_weight_decay_gives_ridge_regression_and_the_frozen_stay():
    rng, layer = np.random.default_rng(0), nn.Linear(4, 1).to(dtype="float64")
    x, y, unused = rng.normal(size=(9, 4)), rng.normal(size=(9, 1)), leaf([0.0])
    layer.bias.stop_gradient = True
    parameters = [*layer.parameters(), unused]
    optimizer = LBFGS(line_search_fn="strong_wolfe", parameters=parameters, weight_decay=3.0)
    step = stepper(optimizer, lambda: ((layer(dy2st.to_tensor(x)) - y) ** 2).sum() / 2)
    step()

    ridge = np.linalg.solve(x.T @ x + 3 * np.eye(4), x.T @ y)
    np.testing.assert_allclose(layer.weight.numpy(), ridge, atol=1e-5)
    assert float(layer.bias) == float(unused) == 0
    layer.bias.stop_gradient = False
    with pytest.raises(ValueError, match="was frozen"):
        step()


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_auto_cast_reaches_the_closure_and_nothing_else(compiled):
    def moved(around):
        x = leaf([[0.3, -1.7]], "float32")
        optimizer = LBFGS(0.5, max_iter=3, parameters=[x])
        casting = functools.partial(dy2st.amp.auto_cast, level="O2", dtype="bfloat16")
        outer, inner = (casting, nullcontext) if around else (nullcontext, casting)

        def loss():
            with inner():
                return (x @ x.T).astype("float32").sum()

        def step():
            with outer():
                stepper(optimizer, loss)()

        (dy2st.to_static(step) if compiled else step)()
        return x.tolist()

    assert moved(around=True) == moved(around=False)


@pytest.mark.slow
def test_a_compiled_function_can_solve_with_an_optimizer_of_its_own():
    @dy2st.to_static
    def cube_root(y):
        x = dy2st.ones_like(y).requires_grad_()
        optimizer = LBFGS(max_iter=60, line_search_fn="strong_wolfe", parameters=[x])
        stepper(optimizer, lambda: ((x**3 - y) ** 2).sum())()
        return x.detach()

    for roots in ([2.0, 1.5], [1.0, 1.0], [0.7, 1.2]):
        assert cube_root(dy2st.to_tensor(roots) ** 3).tolist() == pytest.approx(roots, rel=1e-4)
    assert cube_root.get_traced_count() == 1


def fitted(mesh=None, compiled=False):
    dy2st.seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).to(dtype="float64")
    x = dy2st.randn([8, 3], "float64")
    if mesh is not None:
        model[0].weight = dist.shard_tensor(model[0].weight, mesh, [dist.Shard(1)])
        x = dist.shard_tensor(x, mesh, [dist.Shard(0)])
    optimizer = LBFGS(max_iter=3, line_search_fn="strong_wolfe", parameters=model.parameters())
    step = stepper(optimizer, lambda x: ((model(x) - x[:, :1].sin()) ** 2).mean())
    step = dy2st.to_static(step) if compiled else step
    return [float(step(x)) for _ in range(4)]


@pytest.mark.slow
def test_two_ranks_make_the_moves_of_one_process(launch):
    launch(2, __file__, seconds=300, env={"DY2ST_BACKEND": "interpreter"})


if __name__ == "__main__":
    for is_compiled in (False, True):
        np.testing.assert_allclose(fitted(dist.ProcessMesh([0, 1]), is_compiled), fitted(), 1e-7)
