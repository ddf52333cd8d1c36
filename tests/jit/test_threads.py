"""Other threads lose nothing to a compiled function, and may share one."""

import itertools
import sys
import threading
import types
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
    """Have another thread do `job` in the midst of staging, once it gets to `dy2st.asinh`."""
    jobs = [job]

    def watch(frame, event, _):
        if event == "call" and frame.f_code.co_name == "asinh" and jobs:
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
        return dy2st.asinh(x)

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


def test_each_thread_sees_its_own_thread_local_state():
    local = threading.local()
    scaled = dy2st.to_static(lambda x: x * local.scale)

    def run(scale):
        local.scale = scale
        return float(scaled(dy2st.ones([])))

    assert [run(2), *in_threads(lambda: run(3)), float(scaled(dy2st.ones([])))] == [2, 3, 2]


def halve_until_small(x):
    while x.sum() > 1:
        x = x / 2
    return x


def value_and_gradient(function, value):
    x = dy2st.to_tensor([value, 0.5 * value], stop_gradient=False)
    y = function(x)
    y.sum().backward()
    return y.tolist() + x.grad.tolist()


def test_threads_share_one_compiled_function_from_its_first_call():
    compiled, start = dy2st.to_static(halve_until_small), threading.Barrier(4)

    def work(offset):
        start.wait()
        return [value_and_gradient(compiled, float(offset + i)) for i in range(40)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, [0, 100, 200, 300]))

    for offset, seen in zip([0, 100, 200, 300], results, strict=True):
        assert seen == [value_and_gradient(halve_until_small, float(offset + i)) for i in range(40)]


def test_a_thread_runs_eagerly_while_another_is_staging():
    seen = []

    def eager_work():
        seen.append(value_and_gradient(halve_until_small, 4.0))

    @dy2st.jit.not_to_static
    def wait_for_eager_work():
        thread = threading.Thread(target=eager_work)
        thread.start()
        thread.join()

    @dy2st.to_static
    def f(x):
        with dy2st.no_grad():
            wait_for_eager_work()
        return x + 1

    assert float(f(dy2st.to_tensor(1.0))) == 2.0
    assert seen[0] == [0.5, 0.25, 0.125, 0.125]
