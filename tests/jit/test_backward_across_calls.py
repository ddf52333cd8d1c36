"""What takes part in backward, and what backward sees, are the same compiled as in eager mode."""

import heapq
import types

import pytest
from against_eager import BACKENDS, Scenarios, assert_same_as_eager, leaf

import dy2st
from dy2st import nn
from dy2st.distributed.fleet.utils import recompute

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
scenario = Scenarios()


def distances(points, count):
    """The first is 0, so its gradient is NaN."""
    return [(points[i] - points[0]).square().sum().sqrt() for i in range(count)]


def popped(items):
    items.pop(0)
    return items.pop() + items.pop()


def summed_if_positive(items):
    total = items[-1]
    for item in items:
        if item > 0.5:
            total = total + item
    return total


def stacked_on_one_path(items):
    last = items[-1]
    if last < 0:
        last = last + dy2st.stack(items).sum()
    return last


CHOICES = {
    "sorted": lambda p, n: sorted(distances(p, 3))[-1],
    "nlargest": lambda p, n: sum(heapq.nlargest(2, distances(p, 3))),
    "sorted pairs": lambda p, n: sorted(zip(distances(p, 3), p, strict=True))[1][0],
    "index": lambda p, n: distances(p, 3)[int(n) - 1],
    "last": lambda p, n: distances(p, n)[-1],
    "slice": lambda p, n: dy2st.stack(distances(p, n)[1:]).sum(),
    "pop": lambda p, n: popped(distances(p, n)),
    "filter": lambda p, n: summed_if_positive(distances(p, n)),
    "branch": lambda p, n: stacked_on_one_path(distances(p, n)),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("choose", CHOICES.values(), ids=CHOICES)
def test_an_item_that_is_passed_over_gets_no_gradient(choose, backend, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", backend)

    def gradient(compile):
        points = leaf([[0.0, 0.0], [1.0, 0.0], [3.0, 4.0]])
        compile(choose)(points, dy2st.to_tensor(3)).backward()
        assert points.grad.isfinite().all()
        return points.grad

    assert_same_as_eager(gradient)


@scenario
def a_returned_list_is_used_in_part(compile):
    points = leaf([[0.0, 0.0], [1.0, 0.0], [3.0, 4.0]])
    compile(distances)(points, dy2st.to_tensor(3))[1].backward()
    return points.grad


@scenario
def unused_heads_do_not_decay(compile):
    heads = nn.LayerList([nn.Linear(2, 1) for _ in range(3)])
    optimizer = dy2st.optimizer.AdamW(0.1, parameters=heads.parameters(), weight_decay=0.5)

    @compile
    def step(x, which):
        [head(x) for head in heads][which].sum().backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)

    for which in (0, 2, 0):
        step(dy2st.ones([1, 2]), dy2st.to_tensor(which))
    return heads.parameters()


def retains(x):
    hidden = x * 2
    hidden.retain_grads()
    return hidden, hidden.square().sum()


@scenario
def retained_gradients_are_filled_in_later(compile):
    run, seen = compile(retains), []
    for values in ([1.0, 2.0], [3.0, 4.0]):
        hidden, loss = run(leaf(values))
        seen.append(hidden.grad)
        (loss + hidden.sum()).backward(retain_graph=True)
        loss.backward()
        seen.append(hidden.grad)
    return seen


@scenario
def retained_gradients_leave_with_their_tensors(compile):
    state = types.SimpleNamespace()

    @compile
    def whole(x):
        state.hidden, loss = retains(x)
        row = (x * 3)[:1]
        row.retain_grads()
        (loss + row.sum() if x.sum() > 0 else loss).backward()
        return row

    return [(whole(leaf([v, 2.0])).grad, state.hidden.grad) for v in (1.0, -5.0)]


@scenario
def a_chosen_tensor_has_the_gradient_of_the_one_that_it_is(compile):
    first, second = leaf([1.0]), leaf([2.0])

    @compile
    def inside(c):
        chosen = first if c > 0 else second
        (chosen * 3).sum().backward()
        found = chosen.grad * 1, chosen.is_leaf
        chosen.clear_grad(set_to_zero=False)
        return found, first.grad is None

    @compile
    def outside(x):
        a, b = retains(x)[0], retains(x + 1)[0]
        return (a if x.sum() > 0 else b), (a * b).sum()

    seen = [inside(dy2st.to_tensor(c)) for c in (1.0, -1.0)]
    for value in (1.0, -3.0):
        chosen, loss = outside(leaf([value]))
        loss.backward()
        seen.append(chosen.grad)
    return seen


def reversing(settings):
    class Reverse(dy2st.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            return x * x

        @staticmethod
        def backward(ctx, gradient):
            if settings.mode == "off":
                return gradient
            return -settings.strength * gradient * settings.mask

    return Reverse.apply


@scenario
def backward_reads_state_as_it_is_then(compile):
    settings = types.SimpleNamespace(strength=1.0, mask=dy2st.ones([2]), mode="on")
    reverse, seen = reversing(settings), []
    run = compile(lambda x: (reverse(x) * settings.strength).sum())
    changes = [
        lambda: None,
        *[lambda: setattr(settings, "strength", settings.strength + 1)] * 4,
        lambda: settings.mask.scale_(0.5),
        *[lambda: setattr(settings, "mask", settings.mask + 1)] * 3,
        lambda: setattr(settings, "mode", "off"),
        lambda: None,
    ]
    for change in changes:
        loss = run(x := leaf([1.0, 2.0]))
        change()
        loss.backward()
        seen.append(x.grad)
    return seen


@scenario
def a_hook_sees_what_a_later_call_has_stored(compile):
    state = types.SimpleNamespace(calls=0, last=None)

    @compile
    def run(x, weights):
        state.calls, state.last = state.calls + 1, x.detach() + 1
        y = x * 2
        y.register_hook(lambda gradient: gradient * state.last * state.calls * weights)
        return y.sum()

    inputs, weights = [leaf([float(i)]) for i in range(3)], [dy2st.ones([1]) for _ in range(3)]
    total = sum(map(run, inputs, weights))
    weights[1].fill_(7.0)
    total.backward()
    return [x.grad for x in inputs]


@scenario
def a_hook_sees_present_state_under_create_graph(compile):
    scale, seen = dy2st.ones([1]), []

    @compile
    def run(x):
        y = x * x * x
        y.register_hook(lambda gradient: gradient * scale if gradient.sum() > 0 else gradient)
        return y.sum()

    for value in (2.0, 3.0):
        scale.fill_(value)
        x = leaf([1.5])
        (slope,) = dy2st.grad(run(x), x, create_graph=True)
        seen += slope, dy2st.grad(slope.sum(), x)
    return seen


@scenario
def code_for_an_absent_gradient_does_not_run(compile):
    counts = {"hook": 0, "backward": 0}

    class Counted(dy2st.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            return x + 1

        @staticmethod
        def backward(ctx, gradient):
            counts["backward"] += 1
            return gradient

    def count(gradient):
        counts["hook"] += 1

    @compile
    def step(x):
        y = Counted.apply(x)
        y.register_hook(count)
        (y if x.sum() > 0 else x * 2).sum().backward()

    for value in (1.0, -1.0, -1.0, 1.0):
        step(leaf([value]))
    return counts


@scenario
def a_backward_pass_in_an_arm_frees_only_what_it_went_through(compile):
    @compile
    def run(x):
        y = x * 3
        if x.sum() > 0:
            (guess := leaf([2.0])).square().sum().backward()
            y = y * guess.grad
        return y.sum()

    run(x := leaf([1.0])).backward()
    return x.grad


@scenario
def a_container_that_one_path_returns_is_changed_on_another(compile):
    @compile
    def run(x):
        marks = {"size": x.abs().sum()}
        if x[0] > 0:
            if x[1] > 0:
                return marks
            x = x + 1
        marks["size"] = x.sum()
        return marks

    return [run(leaf(values)) for values in ([1.0, 2.0], [1.0, -2.0], [-1.0, 0.0])]


@scenario
def a_hook_follows_a_counter_that_forward_raises(compile):
    state, weight, seen = types.SimpleNamespace(calls=0), leaf([1.0]), []

    @compile
    def run():
        state.calls += 1
        y = weight * 1
        y.register_hook(lambda gradient: gradient * state.calls)
        return y.sum()

    for _ in range(5):
        (run() + run()).backward()
        seen.append(weight.grad.clone())
    return seen


@scenario
def a_tensor_retains_its_gradient_after_a_loop(compile):
    @compile
    def run(x):
        x = x * 1
        while x.sum() < 4:
            x = x * 2
        x.retain_grads()
        return x, x.square().sum()

    results = [run(leaf([value])) for value in (1.0, 5.0)]
    sum(loss for _, loss in results).backward()
    return [hidden.grad for hidden, _ in results]


@scenario
def stop_gradient_reaches_the_argument_that_was_chosen(compile):
    @compile
    def slope(x):
        if x.abs().max() > 5:
            x = x / 5
        x.stop_gradient = False
        return dy2st.grad(x.square().sum(), x)

    inputs = [dy2st.to_tensor([value]) for value in (1.0, 10.0)]
    return [(slope(x), x.stop_gradient) for x in inputs]


@scenario
def recompute_changes_running_statistics_once(compile):
    block = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4), nn.Dropout(0.3))
    run = compile(lambda x: recompute(block, x).exp().mean())
    (run(dy2st.randn([4, 3])) + run(dy2st.randn([4, 3]))).backward()
    return block[1].weight.grad, block[1]._mean, dy2st.rand([])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("body", scenario)
def test_same_as_eager(body, backend, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", backend)
    assert_same_as_eager(body)


def test_a_hook_that_counts_the_trips_of_a_tensor_loop_is_refused():
    seen = []

    @dy2st.to_static
    def step(x):
        while x.sum() < 9:
            x = x * 2
            x.register_hook(lambda gradient: seen.append(1))
        x.sum().backward()

    with pytest.raises(dy2st.jit.StagingError, match="inside a branch or a loop"):
        step(leaf([1.0]))
    assert seen == []


def test_a_change_that_backward_cannot_follow_raises_before_any_gradient_is_added():
    @dy2st.to_static
    def run(x, settings):
        y = x * 2
        y.register_hook(lambda gradient: gradient * settings["scale"])
        return y.sum()

    run(leaf([1.0]), {"scale": 1.0})
    loss = run(x := leaf([1.0]), settings := {"scale": 1.0})
    settings["scale"] = 2.0

    with pytest.raises(dy2st.jit.StagingError, match=r"(?s)settings\['scale'\].*in run"):
        loss.backward()
    assert x.grad is None


def test_a_change_to_a_result_that_a_hook_reads_is_refused():
    @dy2st.to_static
    def run(x):
        mask, y = dy2st.ones([1]), x * 2
        y.register_hook(lambda gradient: gradient * mask)
        return y.sum(), mask

    run(x := leaf([1.0]))[0].backward()
    loss, mask = run(x)
    mask.fill_(3.0)

    with pytest.raises(dy2st.jit.StagingError, match="has changed since the compiled call"):
        loss.backward()
    assert x.grad.tolist() == [2.0]


def test_a_hook_fills_the_list_that_its_own_call_returned():
    @dy2st.to_static
    def run(x):
        y, gradients = x * 2, []
        y.register_hook(gradients.append)
        return y.sum(), gradients

    (first, kept), (second, others) = run(leaf([1.0])), run(leaf([1.0]))
    (second * 3).backward()
    assert kept == [] and [each.tolist() for each in others] == [[3.0]]
    first.backward()
    assert [each.tolist() for each in kept + others] == [[1.0], [3.0]]
