"""Tensors going into and out of compiled calls: sharing, history, and higher derivatives."""

import copy
import pickle

import numpy as np
import pytest
from against_eager import Scenarios, assert_same_as_eager, trainer

import dy2st
from dy2st import nn

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def interpreter_unless_slow(request, monkeypatch):
    if "generated" not in request.node.name:
        monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


scenario = Scenarios()


def leaf(values):
    return dy2st.to_tensor(values, "float64", stop_gradient=False)


@scenario
def an_update_in_place_is_seen_by_views_and_by_nothing_that_was_copied(compile):
    net, _, step = trainer(compile)
    x, kept = dy2st.ones([1, 2]), []
    for _ in range(3):
        step(x)
        kept.append([net.weight.detach(), net.weight.numpy(), net.weight[0], net.weight * 1])
        kept.append([np.asarray(net.bias.detach()), copy.deepcopy(net).weight])
    return kept


@scenario
def a_graph_from_before_a_compiled_update_keeps_its_weights(compile):
    net, _, step = trainer(compile)
    step(dy2st.ones([1, 2]))
    x = dy2st.to_tensor([[1.0, 2.0]], stop_gradient=False)
    before = compile(lambda x: net(x).tanh())(x).sum() + net(x).sum()
    step(dy2st.ones([1, 2]))
    before.backward()
    return x.grad, net.weight.grad


@scenario
def two_compiled_functions_share_parameters_with_writes_from_outside(compile):
    net, optimizer, step = trainer(compile)
    look = compile(dy2st.no_grad()(lambda x: net(x)))
    x, seen = dy2st.ones([1, 2]), []
    for turn in range(6):
        seen += [step(x), look(x)]
        if turn == 1:
            net.bias.set_value(np.float32([5, 6]))
        if turn == 2:
            optimizer.set_lr(0.01)
        if turn == 3:
            net(x).sum().backward()  # a gradient that the next step must add to
        seen.append(look(x))
    return seen


@scenario
def slices_of_one_array_are_different_arguments(compile):
    data = dy2st.arange(12, dtype="float32").reshape([6, 2])
    _, _, step = trainer(compile)
    return [step(data[start : start + 2] / 8) for start in (0, 2, 4)], [
        step(data[start : start + 2]) for start in (4, 0)
    ]


@scenario
def a_write_to_a_view_argument_reaches_its_base(compile):
    def bump(row):
        if row.sum() > 0:
            row.add_(1)

    bump, table = compile(bump), dy2st.to_tensor([[1.0, 2], [-3, -4], [5, 6]])
    for index in (0, 1, 2, 0):
        bump(table[index])
    return table


@scenario
def returned_views_share_memory_with_arguments_and_with_other_results(compile):
    def pieces(x):
        y = x * 2
        return x[0].reshape([2, 1]), y, y.T[1]

    pieces, found = compile(pieces), []
    for _ in range(2):
        x = dy2st.ones([2, 2])
        row, y, column = pieces(x)
        row.add_(1)
        y.add_(10)
        found += [x, column]
    w = leaf([[1.0, 2], [3, 4]])
    sum(piece.sum() for piece in pieces(w)).backward()
    return found, w.grad


@scenario
def backward_inside_fills_the_gradient_of_each_argument(compile):
    def push(x):
        (x * x if x.sum() > 0 else x.detach() * 2 + other).sum().backward()

    other, push = leaf([1.0]), compile(push)
    a, b, c = leaf([1.0]), leaf([3.0]), leaf([-1.0])
    for x in (a, b, a, c):
        push(x)
    return a.grad, b.grad, c.grad, other.grad


@scenario
def an_unused_output_leaves_no_gradient_and_no_nan(compile):
    both = compile(lambda x, y: (x * 2, y.sqrt() + x))
    x, y = leaf([1.0]), leaf([0.0])
    both(x, y)[0].backward()
    return x.grad, y.grad


@scenario
def what_only_an_untaken_arm_uses_gets_no_gradient(compile):
    def choose(x, y):
        root = y.sqrt()  # its gradient is infinite at zero
        return root + x if x.sum() > 0 else x * 3

    choose, found = compile(choose), []
    for sign in (-1.0, 1.0):
        x, y = leaf([sign]), leaf([0.0 if sign < 0 else 4.0])
        choose(x, y).backward()
        found += [x.grad, y.grad]
    return found


def spiral(x, w):
    trail = []
    while x.sum() < 8:
        x = x * w + x.sin() if x.max() < 2 else x * x * 0.7 + w
        trail.append(x)
    return (dy2st.stack(trail) ** 2).sum()


@scenario
def third_derivatives_of_a_call_with_a_loop_a_branch_and_a_list(compile):
    x, w = leaf([0.5, 0.7]), leaf([1.1, 1.2])
    found = [compile(spiral)(x, w)]
    for _ in range(3):
        found.append(dy2st.grad(found[-1].sum(), [w], create_graph=True)[0] / 100)
    return found


@scenario
def second_derivatives_inside_through_nested_loops(compile):
    def curvature(x, w, n):
        y = x
        for i in range(n):
            for _ in range(i + 1):
                y = (y * w).tanh() + y * 0.5
        (slope,) = dy2st.grad(y.sum(), [x], create_graph=True)
        return dy2st.grad((slope**2).sum(), [x, w])

    curvature = compile(curvature)
    return [curvature(leaf([0.3, 0.1]), leaf([0.9, 1.4]), dy2st.to_tensor(n)) for n in (1, 3)]


@scenario
def a_returned_list_of_run_time_length_has_gradients(compile):
    def powers(x, n):
        found = []
        for _ in range(n):
            found.append(x if not found else found[-1] * x)
        return found

    powers, results = compile(powers), []
    for n in (3, 4):
        x = leaf([1.5, 2.0])
        found = powers(x, dy2st.to_tensor(n))
        (found[1] + found[-1]).sum().backward()
        results += [found, x.grad]
    return results


@scenario
def state_in_an_attribute_carries_its_history_from_call_to_call(compile):
    class Memory(nn.Layer):
        def __init__(self):
            super().__init__()
            self.state = (dy2st.zeros([1], "float64"), dy2st.ones([1], "float64"))

        def forward(self, x):
            self.state = (self.state[0] * 0.5 + x * self.state[1], self.state[1] * x)
            return self.state[0]

    memory, x = compile(Memory()), leaf([1.5])
    sum(memory(x) for _ in range(4)).backward()
    return x.grad, memory.state


@scenario
def stop_gradient_set_inside_lasts(compile):
    def freeze(x, frozen):
        x.stop_gradient = frozen
        return x * 2

    freeze, x = compile(freeze), leaf([1.0])
    found = [freeze(x, True).stop_gradient, x.stop_gradient]
    freeze(x, False).backward()
    return found, x.stop_gradient, x.grad


@scenario
def a_number_that_keeps_changing_is_followed(compile):
    scale = compile(lambda x, by, count: x * by + count if x.sum() > by else x)
    return [scale(dy2st.ones([2]), step / 4, step) for step in range(12)]


@pytest.mark.parametrize(
    "backend", ["interpreted", pytest.param("generated", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("body", scenario)
def test_same_as_eager(body, backend):
    assert_same_as_eager(body)


def test_generated_steps_write_parameters_in_place_until_something_else_sees_them():
    net, _, step = trainer(dy2st.to_static)
    step(dy2st.ones([1, 2]))
    seen = np.asarray(net.weight)
    before = seen.copy()
    step(dy2st.ones([1, 2]))

    np.testing.assert_array_equal(seen, before)
    assert not np.array_equal(net.weight, before)


def test_backward_on_a_loss_that_the_step_has_consumed_raises_as_in_eager():
    _, _, step = trainer(dy2st.to_static)
    with pytest.raises(RuntimeError, match="retain_graph"):
        step(dy2st.ones([1, 2])).backward()


def test_a_write_that_another_view_has_to_see_runs_eagerly():
    @dy2st.to_static
    def both(whole, row):
        whole.add_(1)
        return row * 1

    table = dy2st.ones([2, 2])
    assert both(table, dy2st.ones([2])).tolist() == [1, 1]
    with pytest.warns(dy2st.jit.FallbackWarning, match="another view"):
        assert both(table, table[0]).tolist() == [3, 3]
    assert table.tolist() == [[3, 3], [3, 3]]


def features_and_loss(x):
    features, other = x * 2, x * 3
    if x.sum() > 0:
        features = x * 4
        other = features.exp()
    return features, other.sum() + features.sum()


def test_a_gradient_that_would_miss_uses_inside_a_call_or_a_branch_is_refused():
    features, loss = dy2st.to_static(features_and_loss)(leaf([1.0]))
    with pytest.raises(dy2st.StagingError, match="computed from it"):
        dy2st.grad(loss + features.sum(), [features])
    features.register_hook(lambda grad: grad * 0)
    with pytest.raises(dy2st.StagingError, match="computed from it"):
        (loss + features.sum()).backward()

    @dy2st.to_static
    def inside(x):
        features, loss = features_and_loss(x)
        return dy2st.grad(loss, [features])

    with pytest.raises(dy2st.StagingError, match="computed from it"):
        inside(leaf([1.0]))


class Gated(nn.Layer):
    def __init__(self):
        super().__init__()
        self.gain = self.create_parameter([1], default_initializer=nn.initializer.Constant(2.0))

    @dy2st.to_static
    def decorated(self, x):
        return x * self.gain if x > 0 else x

    def forward(self, x):
        return self.decorated(x) + 1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_of_a_compiled_layer_uses_its_own_parameters(clone):
    net, x = dy2st.to_static(Gated()), dy2st.ones([1])
    assert (float(net(x)), float(net.decorated(x))) == (3, 2)
    twin = clone(net)
    twin.gain.set_value(np.float32([5]))

    assert (float(twin(x)), float(twin.decorated(x)), float(net(x))) == (6, 5, 3)
    assert twin.forward.get_traced_count() == twin.decorated.get_traced_count() == 1
