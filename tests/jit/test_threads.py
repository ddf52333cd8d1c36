"""Other threads, interrupts and the garbage collector lose nothing to a compiled function."""

import gc
import itertools
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import dy2st
from dy2st import nn

calls = 0


@pytest.fixture(autouse=True)
def threads_switch_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(interval)


def in_threads(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]


def test_threads_lose_no_update():
    layer, stats, log = nn.Linear(64, 64), {"calls": 0}, []
    totals = types.SimpleNamespace(seen=dy2st.zeros([]), rebound=dy2st.zeros([]))

    def predict(x):
        stats["calls"] += 1
        totals.seen.add_(dy2st.ones([]))
        totals.rebound = totals.rebound + 1
        log.append(1)
        layer(x).sum().backward()
        return stats["calls"], dy2st.rand([], "float64")

    def serve(function):
        return lambda: [function(dy2st.ones([64, 64])) for _ in range(50)]

    first, second = dy2st.to_static(predict), dy2st.to_static(predict)
    results = list(itertools.chain(*in_threads(*map(serve, (first, first, second, second)))))

    assert sorted(ticket for ticket, _ in results) == list(range(1, 201))
    assert len({float(draw) for _, draw in results}) == 200
    assert (len(log), float(totals.seen), float(totals.rebound)) == (200, 200, 200)
    assert layer.bias.grad.tolist() == [200 * 64] * 64


class Meeting:
    """A stream on which each write waits for one by another thread."""

    def __init__(self):
        self.barrier = threading.Barrier(2)

    def write(self, text):
        self.barrier.wait(timeout=60)


def test_calls_that_write_no_shared_state_overlap(monkeypatch):
    layer = nn.Linear(2, 2)

    @dy2st.to_static
    def predict(x, own):
        own["calls"] += 1
        print(end="running")
        return layer(x).detach()

    for _ in range(3):
        predict(dy2st.ones([2]), {"calls": _})
    monkeypatch.setattr(sys, "stdout", Meeting())
    counts = [{"calls": 0}, {"calls": 5}]

    in_threads(*(lambda own=own: predict(dy2st.ones([2]), own) for own in counts))

    assert counts == [{"calls": 1}, {"calls": 6}]


def test_an_eager_update_during_a_run_is_kept(monkeypatch):
    stats = {"rows": 0}

    @dy2st.to_static
    def step(x):
        if x.sum() > 0:
            stats["rows"] += 2
        print(end="running")

    for _ in range(3):
        step(dy2st.ones([2]))

    def update(_):
        stats["rows"] += 100

    monkeypatch.setattr(sys, "stdout", types.SimpleNamespace(write=update))
    step(dy2st.ones([2]))

    assert stats["rows"] >= 108 and stats["rows"] % 100 == 8


def meanwhile(job):
    """Have another thread do `job` in the midst of staging, when it first gets to `dy2st.cosh`."""
    jobs = [job]

    def watch(frame, event, _):
        if event == "call" and frame.f_code.co_name == "cosh" and jobs:
            in_threads(jobs.pop())

    sys.setprofile(watch)


def test_staging_neither_shows_its_writes_nor_erases_anothers(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "calls", 0)
    stats, log, state, seen = {"calls": 0}, ["old"], types.SimpleNamespace(last=None), []
    closed = 0

    @dy2st.to_static
    def step(x):
        global calls
        nonlocal closed
        calls += 1
        closed += 1
        stats["calls"] += 1
        stats["new"] = 1
        state.last = x * 2
        log.append("compiled")
        return dy2st.cosh(x)

    def other():
        global calls
        nonlocal closed
        seen.extend([calls, closed, stats["calls"], state.last, list(log)])
        calls, closed = calls + 10, closed + 10
        stats["calls"] += 10
        log.append("other")

    meanwhile(other)
    try:
        step(dy2st.ones([1]))
    finally:
        sys.setprofile(None)

    assert seen == [0, 0, 0, None, ["old"]]
    assert (calls, closed, stats) == (11, 11, {"calls": 11, "new": 1})
    assert log == ["old", "other", "compiled"]


def test_an_interrupt_anywhere_in_staging_leaves_nothing_behind(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    stats = {"calls": 0, "names": {"a": 1}}

    def step(x):
        stats["names"]["b"] = len(stats["names"])
        with dy2st.no_grad():
            if x.sum() > 0:
                stats["calls"] += 1
        raise ValueError("so that nothing is ever run")

    def attempt(at):
        """Interrupt the `at`th entry to, or exit from, a context manager or a roll-back."""
        count = itertools.count()
        names = ("__enter__", "__exit__", "unwind", "undo", "restore", "roll_back", "discard")

        def interrupt(frame, event, _):
            if event in ("call", "return") and frame.f_code.co_name in names and next(count) == at:
                raise KeyboardInterrupt

        sys.setprofile(interrupt)
        try:
            dy2st.to_static(step)(dy2st.ones([1]))
        except (KeyboardInterrupt, ValueError) as error:
            return type(error)
        finally:
            sys.setprofile(None)

    attempt(-1)
    for at in itertools.count():
        outcome = attempt(at)
        gc.collect(1)
        x = dy2st.to_tensor([1.0], stop_gradient=False) * 2
        assert (x.tolist(), x.stop_gradient) == ([2.0], False), at
        assert stats == {"calls": 0, "names": {"a": 1}}, at
        if outcome is ValueError:
            break
    assert at > 40 and gc.isenabled()


@dy2st.to_static
def train(model, optimizer, x):
    model(x).sum().backward()
    optimizer.step()
    optimizer.clear_grad()


def living(references):
    gc.collect()
    return sum(reference() is not None for reference in references)


def test_a_model_that_was_an_argument_is_freed(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    weights, before = [], train.get_traced_count()
    for _ in range(3):
        model = nn.Linear(4, 4)
        optimizer = dy2st.optimizer.AdamW(parameters=model.parameters())
        for _ in range(3):
            train(model, optimizer, dy2st.ones([2, 4]))
            staged = train.get_traced_count()
        gc.collect()
        train(model, optimizer, dy2st.ones([2, 4]))
        assert train.get_traced_count() == staged > before
        weights.append(weakref.ref(model.weight))

    del model, optimizer
    assert living(weights) == 0


def test_an_argument_is_freed_beside_a_model_that_stays(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    head, teacher, student = nn.Linear(4, 1), nn.Linear(4, 64), nn.Linear(4, 4)
    teacher.weight.stop_gradient = teacher.bias.stop_gradient = True
    compiled = dy2st.to_static(lambda first, second, x: (first(x), head(second(x))))
    compiled(teacher, student, dy2st.ones([4]))
    weight = weakref.ref(student.weight)

    del student
    assert living([weight]) == 0
    assert "matmul" in str(compiled.main_program)


def test_a_model_that_has_been_replaced_is_freed(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    trainer, shared, weights = types.SimpleNamespace(), nn.Linear(4, 64), []
    predict = dy2st.to_static(lambda x: trainer.model(shared(x)))
    for _ in range(4):
        trainer.model = nn.Linear(64, 2)
        predict(dy2st.ones([4]))
        weights.append(weakref.ref(trainer.model.weight))

    assert living(weights) == 1


def test_an_argument_does_not_keep_the_function_and_its_model_alive(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")

    class Head(nn.Linear):
        @dy2st.to_static
        def on(self, backbone, x):
            return self(backbone(x))

    backbone, head = nn.Linear(4, 64), Head(64, 2)
    head.on(backbone, dy2st.ones([4]))
    compiled = dy2st.to_static(lambda model, x: model(x))
    compiled(backbone, dy2st.ones([4]))
    references = [weakref.ref(head.weight), weakref.ref(compiled.main_program)]

    del head, compiled
    gc.collect()
    assert living(references) == 0


def test_each_thread_sees_its_own_thread_local_state():
    local = threading.local()
    scaled = dy2st.to_static(lambda x: x * local.scale)

    def run(scale):
        local.scale = scale
        return float(scaled(dy2st.ones([])))

    assert [run(2), *in_threads(lambda: run(3)), float(scaled(dy2st.ones([])))] == [2, 3, 2]
