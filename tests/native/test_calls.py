"""Calling generated code: arguments, results, failures, lists and re-entry."""

from __future__ import annotations

import gc
import os
import signal
import threading
import traceback
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native_helpers import assert_same, branch, check, compile_program, loop, op, stage, total

from dy2st_core.ir import REGISTRY, ListType, TensorType, bind_all, literal
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ops.effects import Failure
from dy2st_core.ops.lists import stack_of
from dy2st_core.runtime.interpreter import interpret

F32 = np.dtype("float32")
X = np.float32([[1, -2, 3], [4, 5, -6]])
ZERO = literal(0, INT64)


@pytest.fixture(params=["native", "interpreter"])
def backend(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> str:
    monkeypatch.setenv("DY2ST_BACKEND", request.param)
    return request.param


def test_any_layout_of_an_argument_is_accepted_and_a_wrong_one_refused(backend: str) -> None:
    executable = compile_program(stage(lambda x, y: x * y, X, X[0, 0]), 2)
    assert (executable.source is None) == (backend == "interpreter")
    run = executable.bind([])
    unaligned = np.frombuffer(b"\0" + X.tobytes(), "float32", offset=1).reshape(X.shape)
    for x in (X, np.asfortranarray(X), X[::-1], np.broadcast_to(X[0], X.shape), unaligned):
        assert_same(run(x, np.float32(2))[0], x * 2)
    for wrong in (X.astype("float64"), X.T, X[0], X.astype(">f4"), None):
        with pytest.raises(TypeError, match=r"input 0 of the Program must be float32\[2, 3\]"):
            run(wrong, X[0, 0])
    with pytest.raises(TypeError, match="takes 2 arguments, not 1"):
        run(X)


def test_results_share_memory_with_nothing(backend: str) -> None:
    def function(x, state):
        y = x + state
        return [y, y, y, x, state, op("constant", value=X)]

    state = X.copy()
    run = compile_program(stage(function, X, X, updates={0: 1}), 1).bind([state])
    arrays = [*run(X), *run(X), X, state]
    assert all(np.shares_memory(a, b) == (a is b) for a in arrays for b in arrays)
    for array, factor in zip(arrays, (2, 2, 1, 1, 1, 3, 3, 1, 2, 1, 1, 3), strict=True):
        assert_same(array, X * factor)


def test_a_resident_can_be_replaced(backend: str) -> None:
    run = compile_program(stage(lambda x, y: x - y, X, X), 0).bind([X, X])
    run.rebind(1, np.asfortranarray(X * 3))
    assert_same(run()[0], X * -2)


def test_params_and_carries_can_swap() -> None:
    def function(x, y):
        _, first, second = loop(lambda n, *_: n < 3, lambda n, a, b: [n + 1, b, a], ZERO, x, -y)
        return [y, x, first, second]

    check(stage(function, X, X, updates={0: 0, 1: 1}), X, X * 5, arguments=0)


def test_a_failure_is_located_and_changes_nothing(backend: str) -> None:
    def function(index, state):
        state = state + 1
        checked = bind_all(REGISTRY["check_index"], index, literal(2, INT64), wrap=True)[0]
        row = op("gather", state, checked, axis=0, batch=0)
        bind_all(REGISTRY["check"], total(row) < 8, error=Failure(ArithmeticError, "too large"))
        return [state, row]

    state = X.copy()
    run = compile_program(stage(function, np.array(0), X, updates={0: 1}), 1).bind([state])
    with pytest.raises(IndexError, match="index -3 is out of range") as raised:
        run(np.array(-3))
    assert '"check_index"' in traceback.extract_tb(raised.tb)[-1].line
    assert_same(state, X)
    assert_same(run(np.array(-1))[0], X[1] + 1)
    with pytest.raises(ArithmeticError, match="too large"):
        run(np.array(0))
    assert_same(state, X + 1)


def test_ctrl_c_ends_a_loop_and_changes_nothing() -> None:
    def function(limit, state):
        return [state + 1, *loop(lambda n: n < limit, lambda n: [n + 1], ZERO)]

    state = X.copy()
    run = compile_program(stage(function, np.array(0), X, updates={0: 1}), 1).bind([state])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            run(np.array(2**62))
    finally:
        signal.signal(signal.SIGINT, before)
    assert_same(state, X)
    assert run(np.array(7)) == [7]


def test_a_callback_may_keep_its_operands_and_call_the_program_again() -> None:
    seen = []

    def write(y):
        seen.append(y)
        if len(seen) == 1:
            seen.append(run(X * 10)[0])

    def function(x):
        y = x + 1
        bind_all(REGISTRY["print"], y, write=write)
        return y * 2

    run = compile_program(stage(function, X), 1).bind([])
    assert_same(run(X)[0], (X + 1) * 2)
    run(-X)
    assert_same(np.array(seen), np.array([X + 1, X * 10 + 1, (X * 10 + 1) * 2, 1 - X]))


def test_threads_share_a_program_and_the_pool(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("DY2ST_NUM_THREADS", "3")
    inputs = list(np.random.default_rng(0).standard_normal((4, 300, 200), "float32"))
    executable = compile_program(stage(lambda x: total(op("tanh", x - total(x, 0))), inputs[0]), 1)
    assert "dy2st_parallel" in executable.source
    run = executable.bind([])
    alone = [run(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, inputs * 100)) == alone * 100


def powers(x, count):
    def body(n, y, items):
        return [n + 1, y + x, op("list_push", items, y)]

    return loop(lambda n, *_: n < count, body, ZERO, x, op("list_new", element=x.type))[2]


def summed(items, start):
    def body(left, y):
        rest, top = bind_all(REGISTRY["list_pop"], left)
        return [rest, y + top]

    return loop(lambda left, _: op("list_len", left) > 0, body, items, start)[1]


def test_a_list_outlives_its_call_and_passes_to_other_programs() -> None:
    run = compile_program(stage(powers, X, np.array(0)), 2).bind([])
    [first], [second] = run(X, np.array(2000)), run(-X, np.array(3))
    del run
    gc.collect()
    reader = stage(summed, ListType(TensorType(F32, X.shape)), X)
    native = compile_program(reader, 2).bind([])
    resident = compile_program(reader, 0).bind([second, X])
    assert_same(native(first, X * 0)[0], X * 2001000)
    assert_same(native(second.push(X), X * 0)[0], X * -5)
    assert_same(native(stack_of([X, X]), X)[0], X * 3)
    assert_same(resident()[0], X * -5)
    assert_same(interpret(reader, [second, X])[0], X * -5)


def test_lists_nest_are_indexed_and_are_joined() -> None:
    def function(x, index):
        inner = powers(x, literal(3, INT64))
        outer = op("list_push", op("list_push", op("list_new", element=inner.type), inner), inner)
        chosen = op("list_get", op("list_get", outer, ZERO), index)
        return [outer, chosen, op("list_join", inner, axis=0, stack=True)]

    program = stage(function, X, np.array(0))
    for index in (-3, -1, 0, 2):
        executable = check(program, X, np.array(index))
    for index in (-4, 3):
        with pytest.raises(IndexError, match="list index out of range"):
            executable.bind([])(X, np.array(index))


def test_run_time_shapes_mix_with_generated_code() -> None:
    def function(x, y):
        flat = op("reshape", x * 2, shape=(6,))
        chosen = op("gather", flat, op("nonzero", flat > 0), axis=0, batch=0)
        [either] = branch(total(x) > 0, lambda: [chosen], lambda: [flat])
        return [either, y, total(either * total(y)) + 1]

    program = stage(function, X, TensorType(F32, (None,)))
    for x, arguments in ((X, 2), (-X, 1)):
        assert check(program, x, X[0], arguments=arguments).source


def test_temporaries_are_let_go_after_their_last_use(backend: str) -> None:
    def function(x):
        for _ in range(40):
            x = op("solve", literal([[2]], x.dtype), x)  # which calls back
        return total(x * 0.5)

    x = np.zeros((1, 400_000))
    run = compile_program(stage(function, x), 1).bind([])
    tracemalloc.start()
    try:
        run(x)
        assert tracemalloc.get_traced_memory()[1] < 5 * x.nbytes
    finally:
        tracemalloc.stop()


def test_memory_is_flat_over_many_calls() -> None:
    run = compile_program(stage(lambda x, n: summed(powers(x, n), x), X, np.array(0)), 2).bind([])
    count = np.array(3000)
    for _ in range(3):
        run(X, count)
    tracemalloc.start()
    try:
        for _ in range(300):
            run(X, count)
        assert tracemalloc.get_traced_memory()[1] < 10_000
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="it reads /proc")
def test_code_is_unloaded_with_its_last_user() -> None:
    def loaded() -> int:
        with open("/proc/self/maps") as maps:
            return maps.read().count(os.environ["DY2ST_CACHE_DIR"])

    program = stage(lambda x: x * 77, X)
    compile_program(program, 1)
    gc.collect()
    before = loaded()
    run = compile_program(program, 1).bind([])
    gc.collect()
    assert_same(run(X)[0], X * 77)
    assert loaded() > before
    del run
    assert loaded() == before


def test_timers_are_compiled_in_only_when_asked_for(monkeypatch: pytest.MonkeyPatch) -> None:
    program = stage(lambda x: x * x, X)
    assert "DY_LOG" not in compile_program(program, 1).source
    monkeypatch.setenv("DY2ST_PROFILE", "1")
    monkeypatch.setattr("atexit.register", lambda report: None)
    executable = compile_program(program, 1)
    assert "DY_LOG" in executable.source
    for _ in range(3):
        executable.bind([])(X)
    _, calls, _, _, *what = executable.profile().splitlines()[-1].split()
    assert (calls, what[1]) == ("3", "multiply")
    assert what[-1].startswith("test_calls.py:")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DY2ST_BACKEND", "gpu"),
        ("DY2ST_NUM_THREADS", "0"),
        ("DY2ST_NUM_THREADS", "many"),
        ("DY2ST_CACHE_MB", "-1"),
        ("DY2ST_PROFILE", "yes"),
    ],
)
def test_a_bad_setting_is_named(name: str, value: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=f"{name} is '{value}', but must be"):
        compile_program(stage(lambda x: -x, X), 1)
