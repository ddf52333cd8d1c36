"""Optimizers, schedules and clipping, eagerly and inside a compiled step."""

import copy

import numpy as np
import pytest
from nn_checks import MODES, rand, seeded, trained

import dy2st
from dy2st import nn
from dy2st.optimizer import SGD, AdamW, lr


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


def train(model, optimizer, steps):
    for step in steps:
        model(dy2st.to_tensor(rand(4, 3, seed=step))).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
    return model.weight.tolist()


def fresh():
    model = seeded(nn.Linear(3, 2))
    return model, AdamW(0.1, parameters=model.parameters())


def test_state_is_complete_before_the_first_step_and_keyed_by_position():
    names = ("step", "moment1", "moment2", "identity")
    keys = [f"param_{i}.{name}" for i in (0, 1) for name in names]

    assert list(fresh()[1].state_dict()) == list(fresh()[1].state_dict()) == keys


def test_any_optimizer_of_the_process_resumes(tmp_path):
    (model, optimizer), (resumed_model, resumed) = fresh(), fresh()
    train(model, optimizer, range(3))
    dy2st.save([model.state_dict(), optimizer.state_dict()], tmp_path / "run")
    weights, state = dy2st.load(tmp_path / "run")
    resumed_model.set_state_dict(weights)
    resumed.set_state_dict(state)
    copies = copy.deepcopy((model, optimizer))

    expected = train(model, optimizer, range(3, 6))
    assert train(resumed_model, resumed, range(3, 6)) == expected
    assert train(*copies, range(3, 6)) == expected


@pytest.mark.parametrize("wrap", [lambda step: step, dy2st.to_static])
def test_a_step_follows_what_paddle_recipes_assign_to_an_optimizer(wrap, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    weight = dy2st.to_tensor([0.0], stop_gradient=False)
    optimizer = dy2st.optimizer.SGD(1.0, [weight])
    scaler = dy2st.amp.GradScaler(enable=False)

    @wrap
    def step():
        scaler.scale((weight * 8).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    step()
    optimizer._learning_rate = 0.5
    step()
    assert float(weight) == -12
    optimizer._grad_clip = dy2st.nn.ClipGradByValue(2)
    step()
    assert (float(weight), weight.grad) == (-13, None)


def test_an_optimizer_may_be_unpacked_in_the_call_that_makes_its_state(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")

    def step(weight, optimizer):
        weight.backward()
        optimizer.step()

    weight = dy2st.to_tensor(1.0, stop_gradient=False)
    dy2st.to_static(lambda *pair: step(*pair))(weight, dy2st.optimizer.Momentum(0.5, 0.9, [weight]))
    assert weight == 0.5


def test_state_that_does_not_fit_is_named_and_changes_nothing():
    _, optimizer = fresh()
    state = {key: tensor + 1 for key, tensor in optimizer.state_dict().items()}
    state |= {"param_1.moment1": np.ones(5), "param_2.step": state.pop("param_1.step")}
    problems = r"param_1.step is missing; param_2.step is not expected; param_1.moment1 has shape"

    with pytest.raises(ValueError, match=problems):
        optimizer.set_state_dict(state)
    assert float(optimizer.state_dict()["param_0.step"]) == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda ps: SGD(0.1), "must be a list"),
        (lambda ps: SGD(0.1, []), "no parameters"),
        (lambda ps: SGD(-0.1, ps), "zero or more"),
        (lambda ps: SGD(0.1, ps + ps), "listed twice"),
        (lambda ps: SGD(0.1, [{"params": ps, "lr": 0.1}]), r"no setting \['lr'\]"),
        (lambda ps: AdamW(beta1=1.0, parameters=ps), "beta1"),
        (lambda ps: AdamW(parameters=ps, lazy_mode=True), "lazy_mode is not supported"),
        (lambda ps: SGD(lr.StepDecay(0.1, 1), ps).set_lr(0.2), "a schedule sets"),
    ],
)
def test_bad_arguments_get_a_clear_error(make, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        make(nn.Linear(1, 1).parameters())


def descent(rate, after_step):
    """Where a parameter of slope 1 gets to, step by step; and how often that was staged."""
    weight = dy2st.create_parameter([], "float32", is_bias=True)
    optimizer = SGD(rate, [weight])

    @dy2st.to_static
    def step(flag):
        weight.backward()
        optimizer.step()
        optimizer.clear_grad()
        after_step(optimizer, flag)

    path = []
    for flag in [True, False, True, True, False, True, True, True]:
        step(dy2st.to_tensor(flag))
        path.append(-float(weight))
    return np.diff([0, *path]).tolist(), step.get_traced_count()


HALVED_WHEN_FLAGGED = [1, 1 / 2, 1 / 2, 1 / 4, 1 / 8, 1 / 8, 1 / 16, 1 / 32]


def test_a_schedule_steps_under_a_tensor_condition():
    schedule = lr.ExponentialDecay(1.0, 0.5)

    def maybe_step(optimizer, flag):
        if flag:
            schedule.step()

    moves, traces = descent(schedule, maybe_step)

    assert (moves, schedule.last_epoch, schedule()) == (HALVED_WHEN_FLAGGED, 6, 1 / 64)
    assert traces <= 4


def test_set_lr_works_under_a_tensor_condition():
    def maybe_halve(optimizer, flag):
        if flag:
            optimizer.set_lr(optimizer.get_lr() / 2)

    moves, traces = descent(1.0, maybe_halve)

    assert moves == HALVED_WHEN_FLAGGED
    assert traces <= 4


def test_a_new_rate_never_stages_again():
    model, schedule = seeded(nn.Linear(3, 2)), lr.ExponentialDecay(0.1, 0.5)
    optimizer = AdamW(schedule, parameters=model.parameters())

    @dy2st.to_static
    def step(x):
        model(x).sum().backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)

    for _ in range(5):
        step(dy2st.ones([3]))
        schedule.step()

    assert step.get_traced_count() == 1


def test_a_plateau_lowers_the_rate_that_the_optimizer_uses():
    schedule = lr.ReduceOnPlateau(1.0, factor=0.5, patience=1, cooldown=1, min_lr=0.3)
    weight, rates = dy2st.create_parameter([], "float32", is_bias=True), []
    optimizer = SGD(schedule, [weight])
    for metric in [3, 2, 2, 2, 2, 2, 2]:
        schedule.step(dy2st.to_tensor(float(metric)))
        rates.append(optimizer.get_lr())
    weight.backward()
    optimizer.step()

    assert rates == [1, 1, 1, 0.5, 0.5, 0.5, 0.3]
    assert float(weight) == pytest.approx(-0.3)


@pytest.mark.parametrize("mode", ["eager", "staged"])
@pytest.mark.parametrize("by_hand", [False, True])
def test_clipping_counts_an_absent_gradient_as_zeros(mode, by_hand):
    first, second = (dy2st.create_parameter([], "float32", is_bias=True) for _ in range(2))
    clip = None if by_hand else nn.ClipGradByGlobalNorm(1.0)
    optimizer = SGD(1.0, [first, second], grad_clip=clip)

    def step(both):
        loss = 3 * first + 4 * second if both else 3 * first
        loss.backward()
        if by_hand:
            nn.utils.clip_grad_norm_([first, second], 1.0)
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)

    step = dy2st.to_static(step) if mode == "staged" else step
    step(dy2st.to_tensor(False))
    assert [float(first), float(second)] == pytest.approx([-1, 0], abs=1e-6)
    step(dy2st.to_tensor(True))
    assert [float(first), float(second)] == pytest.approx([-1.6, -0.8], abs=1e-6)


def test_parameters_go_to_a_vector_and_back():
    source, target = seeded(nn.Linear(3, 2)), nn.Linear(3, 2)
    vector = nn.utils.parameters_to_vector(source.parameters())
    nn.utils.vector_to_parameters(vector, target.parameters())

    assert [p.tolist() for p in target.parameters()] == [p.tolist() for p in source.parameters()]


def test_momentum_rescales_the_gradient_and_not_the_decay():
    weight = dy2st.create_parameter([], "float32", attr=nn.initializer.Constant(2.0))
    weight.backward()
    dy2st.optimizer.Momentum(1.0, parameters=[weight], weight_decay=0.125, rescale_grad=0.5).step()

    assert float(weight) == 2 - (0.5 + 0.125 * 2)


def nadam_move(t, grad, mean, square):
    mu = 0.9 * (1 - 0.5 * 0.96 ** (0.004 * np.arange(1, t + 2)))
    ahead = mu[-1] * mean / (1 - mu.prod()) + (1 - mu[-2]) * grad / (1 - mu[:-1].prod())
    return ahead / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)


def radam_move(t, grad, mean, square):
    rho, move = 1999 - 2 * t * 0.999**t / (1 - 0.999**t), mean / (1 - 0.9**t)
    if rho <= 5:
        return move
    rectifier = np.sqrt((rho - 4) * (rho - 2) * 1999 / (1995 * 1997 * rho))
    return move * rectifier * np.sqrt(1 - 0.999**t) / (np.sqrt(square) + 1e-8)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("kind", "move"), [("NAdam", nadam_move), ("RAdam", radam_move)])
def test_an_optimizer_follows_its_published_rule(mode, kind, move):
    layer = nn.Linear(1, 3, bias_attr=False).double()
    weight, mean, square = layer.weight.numpy(), 0, 0
    for t in range(1, 10):
        grad = np.cos(weight) + 0.1 * weight
        mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad**2
        weight = weight - 0.1 * move(t, grad, mean, square)

    x = dy2st.ones([1], "float64")
    trained(mode, layer, x, 9, getattr(dy2st.optimizer, kind), weight_decay=0.1)

    np.testing.assert_allclose(layer.weight, weight, rtol=1e-7)
