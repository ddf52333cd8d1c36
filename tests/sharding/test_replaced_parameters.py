"""What `shard_tensor` makes of a parameter or a leaf takes its place in training."""

import copy

import numpy as np
import pytest

import dy2st
import dy2st.distributed as dist
from dy2st import nn

MESH, S1 = dist.ProcessMesh([0], ["x"]), [dist.Shard(1)]
X = np.arange(6, dtype="float32").reshape(3, 2) / 6


class Tied(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(2, 2), nn.Linear(2, 2)
        self.last.weight = self.first.weight
        self.listed = nn.ParameterList([self.first.weight])

    def forward(self, x):
        return (self.last(self.first(x).tanh()) @ self.listed[0]).square().mean()


def by_assignment(model):
    model.last.weight = dist.shard_tensor(model.last.weight, MESH, S1)


def in_a_list(model):
    model.listed[0] = dist.shard_tensor(model.listed[0], MESH, S1)


def once_for_each_name(model):
    for layer, weight in [(layer, layer.weight) for layer in (model.first, model.last)]:
        layer.weight = dist.shard_tensor(weight, MESH, S1)


def by_shard_layer(model):
    dist.shard_layer(model, MESH, lambda name, *_: by_assignment(model) if name == "last" else None)


@pytest.mark.parametrize("shard", [by_assignment, in_a_list, once_for_each_name, by_shard_layer])
@pytest.mark.parametrize("compile", [lambda f: f, dy2st.to_static], ids=["eager", "compiled"])
def test_ties_and_an_earlier_optimizer_follow_the_new_parameter(shard, compile, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")

    def train(between):
        dy2st.seed(0)
        model = copy.deepcopy(Tied())
        optimizer = dy2st.optimizer.Adam(0.1, parameters=model.parameters())

        @compile
        def step(x):
            loss = model(x)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        losses = [float(step(dy2st.to_tensor(X))) for _ in range(2)]
        between(model)
        return model, losses + [float(step(dy2st.to_tensor(X))) for _ in range(3)]

    model, losses = train(shard)

    assert model.first.weight is model.last.weight is model.listed[0]
    assert model.first.weight.placements == S1
    assert losses == pytest.approx(train(lambda _: None)[1], rel=1e-5)


def test_optimizer_that_cannot_follow_is_refused():
    weight = nn.Linear(2, 2).weight
    optimizer = dy2st.optimizer.SGD(0.1, parameters=[weight])
    sharded = dist.shard_tensor(weight, MESH, S1)
    sharded.sum().backward()

    with pytest.raises(ValueError, match="after calling shard_tensor"):
        optimizer.step()


def test_parameter_and_its_sharded_copy_can_be_trained_apart():
    weight = nn.Linear(2, 2).weight
    start, sharded = weight.numpy(), dist.shard_tensor(weight, MESH, S1)
    for tensor, rate in ((weight, 1.0), (sharded, 2.0)):
        tensor.sum().backward()
        dy2st.optimizer.SGD(rate, parameters=[tensor]).step()

    np.testing.assert_allclose([weight.numpy(), sharded.numpy()], [start - 1, start - 2], 1e-6)


@pytest.mark.parametrize("dtype", [None, "float64"])
@pytest.mark.parametrize("compile", [lambda f: f, dy2st.to_static], ids=["eager", "compiled"])
def test_sharded_leaf_gathers_gradients_and_passes_them_on(dtype, compile):
    source = dy2st.to_tensor([[1.0, 2.0]], stop_gradient=False)
    sharded = dist.shard_tensor(source, MESH, S1, dtype)
    sharded.register_hook(lambda gradient: 2 * gradient)
    descend = compile(lambda: sharded.square().sum().backward())
    descend()
    descend()

    assert sharded.is_leaf
    assert sharded.grad.tolist() == source.grad.tolist() == [[8, 16]]
    assert dy2st.grad((3 * sharded).sum(), [source])[0].tolist() == [[6, 6]]
    assert sharded.grad.tolist() == source.grad.tolist() == [[8, 16]]


@pytest.mark.parametrize("compile", [lambda f: f, dy2st.to_static], ids=["eager", "compiled"])
def test_sharded_leaf_can_be_trained(compile):
    leaf = dist.shard_tensor(dy2st.to_tensor([[1.0, 2.0]], stop_gradient=False), MESH, S1)
    optimizer = dy2st.optimizer.SGD(0.25, parameters=[leaf])

    @compile
    def step():
        leaf.square().sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    step()
    step()

    assert leaf.tolist() == [[0.25, 0.5]]


def in_an_arm(x):
    if x.sum() > 0:
        return (dist.shard_tensor(x, MESH, S1) ** 3).sum()
    return x.sum()


def read_in_a_loop(x):
    total = dy2st.zeros([])
    while total < 10:
        sharded = dist.shard_tensor(x, MESH, S1)
        sharded.square().sum().backward()
        total = total + sharded.grad.sum()
    return total * x.sum()


def trained_inside(x):
    guess = dist.shard_tensor(x, MESH, S1)
    optimizer = dy2st.optimizer.Momentum(0.1, parameters=[guess])
    for _ in range(2):
        guess.square().sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    return (guess.detach() * x).sum()


@pytest.mark.parametrize("function", [in_an_arm, read_in_a_loop, trained_inside])
def test_leaf_may_be_sharded_inside_a_compiled_function(function, monkeypatch):
    def observe(function):
        x = dy2st.to_tensor([[1.0, 2.0]], stop_gradient=False)
        (total := function(x)).backward()
        return [float(total), *x.grad.flatten().tolist()]

    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    assert observe(dy2st.to_static(function, full_graph=True)) == pytest.approx(observe(function))
