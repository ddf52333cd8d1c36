"""A trip that reads or writes a part of something large costs only that part, both ways."""

import collections
import ctypes

import numpy as np
import pytest
from against_eager import assert_same_as_eager, leaf

import dy2st
from dy2st.static import InputSpec
from dy2st_core.codegen import cpu
from dy2st_core.codegen.loops.steps import Copy, Kernel, Loop, walk
from dy2st_core.ir.extents import is_symbolic
from dy2st_core.runtime.cpu.frame import Frame

WIDTH = 4
slow = pytest.mark.slow


def writes_rows(x, n):
    out, h = dy2st.zeros_like(x), x[0]
    for i in range(n):
        h = dy2st.tanh(h + x[i])
        out[i] = h
    return out


def writes_columns_of_a_view(x, n):
    out = (x * 2).t()
    for i in range(1, n):
        out[:, i] += dy2st.tanh(out[:, i - 1])
    return out


def fills_a_table(x, n):
    table = (x * 2).reshape([WIDTH, -1])
    for i in range(1, n):
        table[i % WIDTH, i] = dy2st.tanh(table[(i + 1) % WIDTH, i - 1]) + x[i, 2]
    return table


def writes_into_a_layer(x, n):
    layers = (x * 2).reshape([2, -1, 2])
    for i in range(1, n):
        layers[1][i] = dy2st.tanh(layers[0][i - 1]) + x.t()[:2, i]
    return layers


def reads_rows_in_branches(x, n):
    total = x[0]
    for i in range(n):
        if i % 3 == 0:
            total = total + x[i]
        elif i % 3 == 1:
            total = dy2st.tanh(total - x[i] * x[i - 1])
    return total


def reads_rows_in_an_inner_loop(x, n):
    total = x[0]
    for i in range(n // 2):
        for j in range(i % 3):
            total = dy2st.tanh(total + x[2 * i + j])
        total = total * x[i]
    return total


def grows_along_an_inner_axis(x, n):
    cache = x[0].reshape([2, 1, 2])
    for i in range(n):
        cache = dy2st.concat([cache, dy2st.tanh(x[i]).reshape([2, 1, 2])], 1)
    return cache


LSTM = dy2st.nn.LSTM(WIDTH, 3, num_layers=2, direction="bidirect")
GRU = dy2st.nn.GRU(WIDTH, 3, num_layers=2)


def stacked_lstm(x, n):
    return LSTM(x[None])[0]


def stacked_gru(x, n):
    return GRU(x[None])[0]


def loops_over_a_list(x, n):
    total = x[0]
    for item in [x[i] * 2 for i in range(n)]:
        total = dy2st.tanh(total + item)
    return total


def indexes_the_list_that_it_builds(x, n):
    nodes = [x[0]]
    for i in range(n):
        nodes.append(dy2st.tanh(nodes[i // 2] + nodes[-1] + x[i]))
    return dy2st.stack(nodes)


def assigns_to_items(x, n):
    items = [x[i] for i in range(n)]
    for i in range(1, n):
        items[-i] = dy2st.tanh(items[i - 1] + items[i])
    return dy2st.concat(items)


def empties_a_queue(x, n):
    queue, total = collections.deque(), x[0]
    for i in range(n):
        queue.append(x[i])
    while len(queue) > 1:
        total = dy2st.tanh(total + queue.popleft())
    return total


def reads_what_it_grows(x, n):
    cache = x[:1]
    for _ in range(n):
        cache = dy2st.concat([cache, dy2st.tanh(cache[-1:] + 1)])
    return cache


def shrinks(x, n):
    total = x[0]
    while x.shape[0] > 0:
        total, x = dy2st.tanh(total + x[0]), x[1:]
    return total


def inputs(rows):
    values = np.random.default_rng(rows).standard_normal((rows, WIDTH), "float32")
    return leaf(values / 2), dy2st.to_tensor(rows)


def with_gradient(function):
    def step(x, n):
        y = function(x, n)
        return y, dy2st.grad((y * y).sum(), x)[0]

    return step


def compiled_for_any_length(step):
    """It has been checked against eager mode."""
    spec = [InputSpec([None, WIDTH], stop_gradient=False), InputSpec([], "int64")]
    compiled = dy2st.to_static(step, input_spec=spec)
    for rows in (6, 9, 2):
        for actual, expected in zip(compiled(*inputs(rows)), step(*inputs(rows)), strict=True):
            np.testing.assert_allclose(actual.numpy(), expected.numpy(), 1e-4, 1e-5)
    return compiled


@pytest.fixture
def built(monkeypatch):
    """The generated code of each build. None of it may call back."""
    found, generate = [], cpu.generate
    monkeypatch.setenv("DY2ST_BACKEND", "native")
    monkeypatch.setattr(cpu, "generate", lambda *job: found.append(generate(*job)) or found[-1])
    monkeypatch.setattr("dy2st_core.runtime.cpu.plans.StoredPlan.load", lambda _: None)
    monkeypatch.setattr(Frame, "_call_back", lambda _, step: pytest.fail(f"{step.op} called back"))
    return found


def sizes_handled_by_trips(generated):
    loops = [step for step in walk(generated.driver.steps) if isinstance(step, Loop)]
    steps = [step for loop in loops for step in walk(loop.body)]
    assert steps
    copies = [step.source.size for step in steps if isinstance(step, Copy)]
    return copies + [x.points for step in steps if isinstance(step, Kernel) for x in step.stages]


@pytest.mark.parametrize(
    "function",
    [
        writes_rows,
        fills_a_table,
        reads_rows_in_branches,
        *(
            pytest.param(function, marks=slow)
            for function in (
                writes_columns_of_a_view,
                writes_into_a_layer,
                reads_rows_in_an_inner_loop,
                grows_along_an_inner_axis,
                stacked_lstm,
                stacked_gru,
            )
        ),
    ],
)
def test_no_trip_handles_anything_of_the_open_length(function, built):
    compiled_for_any_length(with_gradient(function))
    assert not is_symbolic(*sizes_handled_by_trips(built[-1]))


@slow
@pytest.mark.parametrize("function", [writes_rows, fills_a_table, reads_rows_in_an_inner_loop])
def test_no_trip_handles_anything_of_a_fixed_length(function, built):
    dy2st.to_static(with_gradient(function))(*inputs(3000))
    assert max(sizes_handled_by_trips(built[-1])) <= WIDTH


@slow
def test_a_tensor_that_shrinks_is_not_copied(built):
    compiled_for_any_length(lambda x, n: [shrinks(x, n).detach()])
    assert not is_symbolic(*sizes_handled_by_trips(built[-1]))


def bytes_in_lists(frame):
    state = frame._heap.state
    total, chunk = state.used, state.first
    while chunk != state.current:
        chunk, size = (ctypes.c_int64 * 2).from_address(chunk)
        total += size
    return total


@pytest.mark.parametrize(
    "function",
    [
        loops_over_a_list,
        reads_what_it_grows,
        *(
            pytest.param(function, marks=slow)
            for function in (
                indexes_the_list_that_it_builds,
                assigns_to_items,
                empties_a_queue,
                shrinks,
            )
        ),
    ],
)
def test_ten_times_the_trips_take_about_ten_times_the_memory(function, built, monkeypatch):
    compiled, taken = compiled_for_any_length(with_gradient(function)), []
    monkeypatch.setattr(Frame, "serve", lambda frame, *_: taken.append(bytes_in_lists(frame)))
    compiled(*inputs(100)), compiled(*inputs(1000))
    assert 0 < taken[1] < 16 * taken[0]  # An index costs a logarithm.


@slow
@pytest.mark.parametrize("function", [reads_what_it_grows, shrinks, assigns_to_items])
def test_residuals_of_any_sizes_wait_for_backward_without_a_build_for_each(function, built):
    compiled = dy2st.to_static(
        function, input_spec=[InputSpec([None, WIDTH]), InputSpec([], "int64")]
    )
    calls = [(inputs(rows), inputs(rows)) for rows in range(2, 14)]
    losses = [
        (compiled(*own).square().sum(), function(*eager).square().sum()) for own, eager in calls
    ]
    for (own, eager), pair in zip(calls, losses, strict=True):
        for loss in pair:
            loss.backward()
        np.testing.assert_allclose(own[0].grad.numpy(), eager[0].grad.numpy(), 1e-4, 1e-5)
    assert len(built) <= 4


def test_a_list_knows_whether_it_has_a_history_after_each_edit(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")

    def edit(x, n, tracked, cleared, dropped, popped):
        items = []
        for i in range(n):
            items.append(x * 2 if i == tracked else x.detach())
        items[cleared] = x.detach() + 1
        for _ in range(dropped):
            items.pop(0)
        for _ in range(popped):
            items.pop()
        return dy2st.stack(items), [item.stop_gradient for item in items]

    def scenario(compile):
        function, seen = compile(edit), []
        for numbers in np.ndindex(4, 3, 2, 2):
            stacked, flags = function(leaf([1.0]), *map(dy2st.to_tensor, (4, *numbers)))
            seen += [stacked, stacked.stop_gradient, flags]
        return seen

    assert_same_as_eager(scenario)


def test_an_item_that_was_replaced_or_dropped_gets_no_gradient():
    def edit(leaves, n, index):
        items = []
        for _ in range(n):
            items.extend(leaves[:3])
        items[index] = leaves[3]
        del items[0]
        return dy2st.stack(items).square().sum()

    def scenario(compile):
        function, seen = compile(edit), []
        for index in (0, 1, -1):
            leaves = [leaf([value]) for value in (1.0, 2.0, 3.0, 4.0)]
            function(leaves, dy2st.to_tensor(1), dy2st.to_tensor(index)).backward()
            seen += [each.grad for each in leaves]
        with pytest.raises(IndexError, match="list assignment index out of range"):
            function(leaves, dy2st.to_tensor(1), dy2st.to_tensor(3))
        return seen

    assert_same_as_eager(scenario)
