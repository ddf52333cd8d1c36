"""How a call runs on the GPU, walked or as graphs: its waits, its failures and its memory."""

from __future__ import annotations

import importlib
import json
import linecache
import signal
import traceback
from pathlib import Path

import numpy as np
import pytest

import dy2st
import dy2st.nn.functional as F
from dy2st_core.runtime.cuda import graphs

slow = pytest.mark.slow
SMALL = {"GATED_BLOCKS": 3, "GPT_WIDTH": 8, "GPT_TOKENS": 4, "VOCAB": 16}
SMALL |= {"DECODE_LAYERS": 1, "DECODE_WIDTH": 8, "DECODE_TOKENS": 5}


@pytest.fixture(params=["walk", "graphs"])
def mode(request, gpu, monkeypatch):
    monkeypatch.setenv("DY2ST_CUDA_GRAPHS", str(int(request.param == "graphs")))
    return request.param


@pytest.fixture
def with_graphs(gpu, monkeypatch):
    monkeypatch.setenv("DY2ST_CUDA_GRAPHS", "1")


@pytest.fixture
def counting(gpu):
    """Gives a call's result and the stand-in's events; on a device, which counts none, None."""

    def count(function, *arguments):
        if not hasattr(gpu, "_arrays"):
            return function(*arguments), None
        gpu._arrays.events.clear()
        return function(*arguments), gpu._arrays.events.copy()

    return count


def assert_counts(events, **expected):
    assert events is None or {name: events[name] for name in expected} == expected


def blamed_line(caught):
    frames = traceback.extract_tb(caught.value.__traceback__)
    last = [frame for frame in frames if frame.filename == __file__][-1]
    return linecache.getline(__file__, last.lineno).strip()


@slow
@pytest.mark.parametrize("name", ["gpt", "gated", "solver", "decode"])
def test_a_benchmark_waits_only_for_its_forward_predicates(name, mode, counting, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    models, adapter = map(importlib.import_module, ("models", "with_paddle_api"))
    for constant, value in SMALL.items():
        monkeypatch.setattr(models, constant, value)
    monkeypatch.setattr(models, "GPT_LAYERS", 1)
    monkeypatch.setattr(models.gpt, "__defaults__", (1, 2))
    eager = adapter.build("dy2st-eager", models.workload(name), "cpu")
    expected = [eager(batch) for batch in range(3)]
    step = adapter.build("dy2st", models.workload(name), "gpu")
    found, events = zip(*(counting(step, batch) for batch in range(3)), strict=True)

    np.testing.assert_allclose(found, expected, 1e-4)
    reading_the_result = 1 + (name == "solver")  # which also tells Python whether a step was made
    if mode == "graphs":
        assert_counts(events[-1], graph=1, launch=0, product=0, wait=1 + reading_the_result)
    elif name in ("gpt", "gated"):
        predicates = SMALL["GATED_BLOCKS"] if name == "gated" else 0
        assert_counts(events[-1], wait=predicates + 1 + reading_the_result)


class Learner:
    """Its checks come before, within and after a loop, and its state is of every kind."""

    def __init__(self):
        dy2st.seed(0)
        self.layer, self.calls = dy2st.nn.Linear(4, 4), dy2st.zeros([], "int64")
        self.last = dy2st.zeros([4, 4])
        self.optimizer = dy2st.optimizer.Adam(0.1, parameters=self.layer.parameters())

    def step(self, x, rows, trips, labels):
        x = x[rows]
        while trips > 0:
            x = dy2st.tanh(self.layer(x))
            assert trips != 77, "unlucky"
            trips = trips - 1
        loss = F.cross_entropy(x, labels)
        loss.backward()
        self.optimizer.step()
        self.optimizer.clear_grad()
        self.calls.add_(1)
        self.last.copy_(x.detach().T @ x.detach())
        return loss.detach()

    def state(self):
        tensors = [self.calls, self.last, *self.layer.parameters()]
        tensors += [x for x in self.optimizer.state_dict().values() if dy2st.is_tensor(x)]
        return [tensor.tolist() for tensor in tensors]


def inputs(rows=(0, 2), trips=2, labels=(1, 3)):
    return [dy2st.to_tensor(x) for x in (np.eye(4, dtype="float32"), rows, trips, labels)]


@slow
def test_the_first_failed_check_is_raised_and_nothing_is_updated(mode):
    learner, twin = Learner(), Learner()
    step = dy2st.to_static(learner.step, full_graph=True)
    faults = [
        ({"rows": (0, 9), "trips": 10**9}, IndexError, "index 9 is out", "x = x[rows]"),
        ({"rows": (-7, 1), "labels": (1, 8)}, IndexError, "index -7 is out", "x = x[rows]"),
        ({"trips": 78, "labels": (1, 8)}, AssertionError, "unl", 'assert trips != 77, "unlucky"'),
        ({"labels": (1, 8)}, IndexError, "8", "loss = F.cross_entropy(x, labels)"),
    ]
    for trips, (fault, kind, message, line) in zip((2, 2, 7, 1), faults, strict=True):
        for _ in range(2):
            expected = float(twin.step(*inputs(trips=trips)))
            assert float(step(*inputs(trips=trips))) == pytest.approx(expected, 1e-3)
        before = learner.state()
        with pytest.raises(kind, match=message) as caught, pytest.MonkeyPatch.context() as patch:
            patch.setattr(step, "_eager_form", False)  # or Python would run it again, up to there
            step(*inputs(**fault))
        assert blamed_line(caught) == line
        assert learner.state() == before


@slow
def test_no_kernel_indexes_an_empty_axis(mode):
    """An empty array has a null pointer, and a fault would end all use of the GPU."""

    def pick(x, y, rows):
        picked = x[x[:, 0] > 0][rows]
        y = y * 2
        y[rows] = picked
        return y

    specs = [dy2st.static.InputSpec([None, 2], "float32")] * 2 + [
        dy2st.static.InputSpec([None], "int64")
    ]
    compiled = dy2st.to_static(pick, specs, full_graph=True)
    some, none, rows = dy2st.ones([3, 2]), dy2st.ones([0, 2]), dy2st.to_tensor([0, 2])
    for _ in range(2):
        for arguments in [(-some, some, rows), (none, some, rows), (some, none, rows)]:
            with pytest.raises(IndexError, match="size 0"):
                compiled(*arguments)
    for arguments in [(none, none, rows[:0]), (some, some, rows)]:
        assert compiled(*arguments).tolist() == pick(*arguments).tolist()


def test_a_call_on_another_stream_waits_for_the_arena(gpu, counting):
    compiled, x = dy2st.to_static(lambda x: x @ x @ x), dy2st.eye(2) * 2
    compiled(x)
    with gpu.cuda.Stream():
        for waits in (1, 0):
            result, events = counting(compiled, x)
            assert_counts(events, wait=waits)
        assert result.tolist() == [[8, 0], [0, 8]]


@slow
def test_asserts_with_messages_share_one_wait(mode, counting):
    @dy2st.to_static(full_graph=True)
    def climb(x):
        assert x < 3, "first"
        x = x + 1
        assert x < 3, f"second at {x * 10}"
        assert x > 0
        return x

    for _ in range(3):
        result, events = counting(climb, dy2st.to_tensor(1))
        assert_counts(events, wait=1)
    assert int(result) == 2
    for start, message in [(3, "first"), (2, "second at 30"), (-5, None)]:
        with pytest.raises(AssertionError, match=message):
            climb(dy2st.to_tensor(start))


@slow
def test_nothing_is_printed_after_a_failed_check(mode, capsys):
    @dy2st.to_static
    def show(x, index):
        print("picked", x[index].sum())

    x = dy2st.ones([3])
    for _ in range(2):
        show(x, dy2st.to_tensor([1]))
    assert capsys.readouterr().out.count("picked") == 2
    with pytest.raises(IndexError, match="index 5"):
        show(x, dy2st.to_tensor([5]))
    assert capsys.readouterr().out == ""


@slow
def test_a_small_branch_costs_no_wait(mode, counting):
    def fold(x, flag):
        if flag:
            flag, x = x.sum() > 5, x * 2
            if flag:
                x = x + 1
        else:
            flag = ~flag
        return x - 1, flag.astype("int32")

    compiled = dy2st.to_static(fold, full_graph=True)
    for value, flag in [(1.0, True), (3.0, True), (3.0, False), (3.0, True)]:
        arguments = dy2st.full([3], value), dy2st.to_tensor(flag)
        found, events = counting(compiled, *arguments)
        assert [x.tolist() for x in found] == [x.tolist() for x in fold(*arguments)]
    assert_counts(events, wait=0)


@slow
def test_a_later_backward_learns_all_its_predicates_in_one_wait(mode, counting):
    def stack(x, w):
        for block in range(3):
            if x[0, block] > 0:
                x = dy2st.sin(x @ w)
        return x.sum()

    compiled = dy2st.to_static(stack, full_graph=True)
    for signs in ([1, 1, -1], [-1, 1, 1], [-1, -1, -1], [1, -1, 1]):
        grads = []
        for function in (stack, compiled):
            x = dy2st.to_tensor(np.float32([signs] * 2), stop_gradient=False)
            w = dy2st.to_tensor(np.eye(3, dtype="float32") / 2, stop_gradient=False)
            _, events = counting(function(x, w).backward)
            grads.append(x.grad.numpy())
        np.testing.assert_allclose(*grads, 1e-5)
    assert_counts(events, wait=1 + (mode == "walk"))  # The other is for which gradients there are.


@slow
def test_graphs_follow_sizes_weights_and_results_that_are_kept(with_graphs, counting, monkeypatch):
    monkeypatch.setattr(graphs, "FEWEST_KEYS", 2)
    monkeypatch.setattr(graphs, "MOST_STEPS", 0)
    layer = dy2st.nn.Linear(3, 3)

    @dy2st.no_grad()
    def run(x):
        y = layer(x)
        while y.abs().sum() < 50:
            y = y * 2 + 1
        return y, layer(y[y[:, 0] > 0]).sum(0) * 2

    spec = [dy2st.static.InputSpec([None, 3], "float32")]
    compiled, numbers, kept = (
        dy2st.to_static(run, spec, full_graph=True),
        np.random.default_rng(0),
        [],
    )
    for call, rows in enumerate([2, 2, 2, 5, 5, 2, 40, 40, 2, 2, 2, 2, 2, 2]):
        if call == 10:
            layer.weight.set_value(np.eye(3, dtype="float32"))
        x = dy2st.to_tensor(numbers.random((rows, 3), "float32"))
        found, events = counting(compiled, x)
        kept.append((found, run(x)))
    for found, expected in kept:
        for pair in zip(found, expected, strict=True):
            np.testing.assert_allclose(*(x.numpy() for x in pair), 1e-4, 1e-4)
    assert_counts(events, graph=2, product=0)  # cut where the data decides the rows


@slow
def test_graphs_give_the_gradients_of_nested_loops_and_of_lists(with_graphs):
    def nested(x, w, outer):
        seen = []
        for _ in range(outer):
            w_now = w * 0.9
            while x.abs().sum() < 3:
                x = x + dy2st.tanh(x @ w_now)
            x = x / 3
            seen.append(x)
        if outer > 1:
            while x.sum() < 2:
                x = x + dy2st.sigmoid(x @ w)
        return dy2st.stack(seen).sum() + x.sum()

    def step(x, w, outer):
        return dy2st.grad(nested(x, w, outer), [x, w])

    compiled = dy2st.to_static(step, full_graph=True)
    for start, outer in [(0.5, 1), (0.5, 2), (0.01, 3), (0.5, 2), (2.0, 2)]:
        x, w = (dy2st.full([2, 2], value) for value in (start, 0.3))
        x.stop_gradient = w.stop_gradient = False
        arguments = x, w, dy2st.to_tensor(outer)
        for pair in zip(compiled(*arguments), step(*arguments), strict=True):
            np.testing.assert_allclose(*(grad.numpy() for grad in pair), 1e-4)


@slow
def test_graphs_take_arms_of_different_lengths_and_a_later_backward(with_graphs):
    def resize(x):
        y = dy2st.concat([x, x * x]) if x.sum() > 0 else x[:1]
        return y / y.shape[0] + y.mean()

    compiled = dy2st.to_static(resize, full_graph=True)
    for sign in (1.0, 1.0, -1.0, -1.0, 1.0):
        x = dy2st.to_tensor(np.float32([[1, 2], [3, 4]]) * sign, stop_gradient=False)
        grads = (dy2st.grad(function(x).sum(), x)[0].numpy() for function in (compiled, resize))
        np.testing.assert_allclose(*grads, 1e-5)


@slow
def test_a_signal_stops_an_endless_loop_in_graphs(with_graphs):
    total = dy2st.zeros([2])

    @dy2st.to_static(full_graph=True)
    def count_down(x):
        while x != 0:
            x = x - 2
        total.add_(x + 1)

    for _ in range(3):
        count_down(dy2st.to_tensor(4))
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
            count_down(dy2st.to_tensor(3))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert total.tolist() == [3, 3]
    count_down(dy2st.to_tensor(4))
    assert total.tolist() == [4, 4]


@slow
def test_a_fault_in_a_loop_of_graphs_is_raised(with_graphs, stand_in, monkeypatch):
    @dy2st.to_static(full_graph=True)
    def halve(x):
        while x > 1:
            x = x / 2
        return x

    x = dy2st.to_tensor(9.0)
    for _ in range(2):
        halve(x)
    monkeypatch.setattr(stand_in.emulator.Module, "launch", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        halve(x)


def test_graphs_refuse_an_old_cuda_core(with_graphs, stand_in, monkeypatch):
    monkeypatch.setattr("cuda.core.__version__", "0.7.0")
    with pytest.raises(RuntimeError, match="cuda-core is 0.7.0, not 1.3 or later"):
        graphs.require_libraries()


@slow
def test_graphs_that_cuda_refuses_are_walked(with_graphs, stand_in, monkeypatch):
    from cuda.core import GraphBuilder

    monkeypatch.setattr(GraphBuilder, "complete", lambda _: 1 / 0)
    square, x = dy2st.to_static(lambda x: x @ x @ x), dy2st.eye(2) * 2
    square(x)
    with pytest.warns(RuntimeWarning, match="refused a graph: ZeroDivisionError"):
        results = [square(x).tolist() for _ in range(2)]
    assert results == [[[8, 0], [0, 8]]] * 2


@slow
def test_wherever_memory_runs_out_the_error_says_so_and_nothing_changes(
    mode, stand_in, monkeypatch
):
    learner = Learner()
    step = dy2st.to_static(learner.step, full_graph=True)
    for _ in range(2):
        step(*inputs())
    for allowed in range(1000):
        arguments, before, sizes = inputs(trips=3 + allowed % 2), learner.state(), []
        with monkeypatch.context() as patch:
            refuses = lambda size: sizes.append(size) or len(sizes) > allowed  # noqa: B023, E731
            patch.setattr(stand_in._streams.Pool, "refuses", refuses)
            try:
                step(*arguments)
                break
            except MemoryError as error:
                message, frames = str(error), traceback.extract_tb(error.__traceback__)
        assert f"{sizes[-1]} bytes" in message and "gpu:0" in message
        assert "step" in [frame.name for frame in frames if frame.filename == __file__]
        assert learner.state() == before
    assert allowed > 1 and int(learner.calls) == 3


@slow
def test_a_tensor_too_large_for_the_gpu_is_named_with_its_size_and_line(mode):
    calls = dy2st.zeros([])

    @dy2st.to_static
    def spread(x):
        calls.add_(1)
        y = x.sin()
        table = (y[:, None] + y).cumsum(0)
        return table[-1].cos()

    with pytest.raises(MemoryError, match=r"allocate \d{13,} bytes on gpu:0") as caught:
        spread(dy2st.ones([2**19 + 1]))
    assert blamed_line(caught) == "table = (y[:, None] + y).cumsum(0)"
    assert float(calls) == 0


def test_explain_counts_what_a_call_does(mode, counting):
    def classify(x, w, rows):
        return F.relu(x[rows] @ w) @ w

    compiled = dy2st.to_static(classify)
    arguments = dy2st.ones([8, 4]), dy2st.ones([4, 4]), dy2st.to_tensor([1, 2])
    report = compiled.explain(*arguments)
    plan, (_, events) = report.gpu, counting(compiled, *arguments)

    assert (plan.products, plan.waits, plan.graphs) == (2, 1, mode == "graphs")
    assert_counts(events, launch=plan.launches, product=plan.products, wait=plan.waits)
    assert (plan.memory.inputs >= 128 + 64 + 16) and plan.memory.results == 32
    assert report.to_dict()["gpu"]["peak_bytes"] == report.peak_bytes > 32 << 20
    assert f"1 wait  launches {plan.launches}, products 2" in str(report)


@slow
def test_explain_counts_a_plan_with_no_gpu(launch, tmp_path):
    (tmp_path / "job.py").write_text(
        "import dy2st\n"
        "@dy2st.to_static\n"
        "def power(x):\n"
        "    if x.sum() > 0:\n"
        "        x = x @ x\n"
        "    return x + 1\n"
        "power(dy2st.ones([4, 4]))"
    )
    job = "-m", "dy2st", "explain", "--gpu", "--json", tmp_path / "job.py"
    plan = json.loads(launch(None, *job, env={"DY2ST_CUDA_GRAPHS": "0"}).stdout)["gpu"]
    assert (plan["products"], plan["waits"], plan["graphs"]) == (1, 1, 0)


@slow
@pytest.mark.parametrize("backend", ["native", "interpreter"])
def test_the_profiler_times_each_line(backend, mode, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", backend)

    @dy2st.to_static
    def power(x):
        while x.sum() < 100:
            x = x @ x
        return x + 1

    with dy2st.profiler.Profiler() as profiler:
        for _ in range(3):
            assert power(dy2st.ones([2, 2])).tolist() == [[129] * 2] * 2
    timeline = profiler._timeline
    [product] = [each for each in timeline.counts if each.name.startswith("matmul")]
    assert timeline.counts[product] == 9 and timeline.nanoseconds[product] > 0
    assert linecache.getline(__file__, product.shares[0][0].line).strip() == "x = x @ x"
    calls = [span for activity, *span in timeline.events if activity.kind == "call"]
    for activity, start, end in timeline.events:
        assert any(first <= start <= end <= last for first, last in calls), activity
