"""An optimizer that is made inside a compiled function starts afresh on each call."""

import copy

import numpy as np
import pytest

import dy2st
from dy2st import nn, optimizer

KINDS = [
    kind
    for kind in map(optimizer.__dict__.get, optimizer.__all__)
    if isinstance(kind, type) and kind is not optimizer.Optimizer
]
STARTS = ([1.0, -2.0], [0.5, 3.0], [1.0, -2.0], [-4.0, -1.0])


@pytest.fixture(autouse=True)
def _interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


def leaf(x):
    guess = x.detach().clone()
    guess.stop_gradient = False
    return guess


def descend(guess, method):
    def closure():
        method.clear_grad()
        loss = guess.square().sum()
        loss.backward()
        return loss

    if isinstance(method, dy2st.optimizer.LBFGS):
        method.step(closure)
    else:
        guess.square().sum().backward()
        method.step()
    method.clear_grad()


def expect_eager_results(function):
    compiled = dy2st.to_static(function, full_graph=True)
    for start in map(dy2st.to_tensor, STARTS):
        np.testing.assert_allclose(compiled(start).numpy(), function(start).numpy(), rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_every_optimizer_starts_from_empty_state(kind):
    def refine(x):
        guess = leaf(x)
        method = kind(learning_rate=0.1, parameters=[guess])
        for _ in range(2):
            descend(guess, method)
        return guess.detach()

    expect_eager_results(refine)


def test_state_and_schedule_are_carried_through_a_tensor_loop():
    def refine(x):
        guess = leaf(x)
        schedule = optimizer.lr.ExponentialDecay(0.3, 0.95)
        method = optimizer.Adam(schedule, parameters=[guess])
        trips = dy2st.zeros([])
        while trips < x.abs().sum():
            descend(guess, method)
            schedule.step()
            trips += 1
        return guess.detach()

    expect_eager_results(refine)


def test_optimizer_of_a_loop_body_or_an_arm_starts_afresh_on_each_trip():
    def refine(x):
        trips = dy2st.zeros([])
        while trips < 3:
            if x.sum() > -2:
                guess = leaf(x)
                method = optimizer.Momentum(0.1, 0.9, parameters=[guess])
                descend(guess, method)
                descend(guess, method)
                x = guess.detach()
            trips += 1
        return x

    expect_eager_results(refine)


@pytest.mark.parametrize("has_stepped", [False, True])
def test_copy_of_an_outside_optimizer_starts_from_its_state(has_stepped):
    outside = leaf(dy2st.ones([2]))
    method = optimizer.Momentum(0.1, parameters=[outside])
    if has_stepped:
        descend(outside, method)

    def refine(x):
        guess, own = copy.deepcopy((outside, method))
        guess.set_value(x)
        descend(guess, own)
        descend(guess, own)
        return guess.detach()

    expect_eager_results(refine)


def test_inner_optimizer_may_train_outside_parameters():
    def weights(compile):
        dy2st.seed(0)
        layer = nn.Linear(2, 2)

        @compile
        def adapt(x):
            method = optimizer.Adam(0.1, parameters=layer.parameters())
            for _ in range(2):
                layer(x).square().sum().backward()
                method.step()
                method.clear_grad()

        for start in STARTS:
            adapt(dy2st.to_tensor(start))
        return layer.weight.numpy()

    np.testing.assert_allclose(weights(dy2st.to_static), weights(lambda f: f), rtol=1e-5)


@pytest.mark.parametrize("keeps", [False, True])
def test_optimizer_that_leaves_the_function_goes_on_from_its_state(keeps):
    def weights(compile):
        dy2st.seed(0)
        layer = nn.Linear(2, 2)
        layer.method = None

        @compile
        def adapt(x):
            if layer.method is None or not keeps:
                layer.method = optimizer.Adam(0.1, parameters=layer.parameters())
            layer(x).square().sum().backward()
            layer.method.step()
            layer.method.clear_grad()
            return layer.method

        methods = [adapt(dy2st.to_tensor(start)) for start in STARTS]
        layer(dy2st.ones([2])).sum().backward()
        methods[1].step()
        steps = [float(method.state_dict()["param_0.step"]) for method in methods]
        return [*steps, len(set(map(id, methods))), *layer.weight.flatten().tolist()]

    np.testing.assert_allclose(weights(dy2st.to_static), weights(lambda f: f), rtol=1e-5)
