"""Compiled functions under load: many threads, many variants, long programs and long loops."""

import gc
import runpy
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import dy2st


def halve_until_small(x):
    while x.sum() > 1:
        x = x / 2
    return x


def value_and_gradient(function, value):
    x = dy2st.to_tensor([value, 0.5 * value], stop_gradient=False)
    y = function(x)
    y.sum().backward()
    return y.tolist() + x.grad.tolist()


def define(source, folder):
    (folder / "model.py").write_text(source)
    return runpy.run_path(str(folder / "model.py"))["f"]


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


def test_staging_again_and_again_says_why_once_and_keeps_a_bounded_cache(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")

    class Settings:
        label = ""

    settings, programs = Settings(), []
    compiled = dy2st.to_static(lambda x: x * len(settings.label))

    with warnings.catch_warnings(record=True, action="always") as caught:
        for size in range(300):
            settings.label = "x" * size
            assert float(compiled(dy2st.to_tensor(1.0))) == size
            programs.append(weakref.ref(compiled.main_program))

    gc.collect()
    assert len(caught) == 1 and "label" in str(caught[0].message)
    assert sum(program() is not None for program in programs) < 150


@pytest.mark.parametrize(
    "body",
    [
        "".join(
            f"    if x.sum() > {i % 7 - 3}.3:\n        x = x * 0.99 - 0.1\n" for i in range(200)
        ),
        "".join(f"    if x.sum() < {i}.3:\n        return x * {i}\n" for i in range(200)),
        "    if x.sum() < 0:\n        y = x\n"
        + "".join(f"    elif x.sum() < {i}.3:\n        y = x * {i}\n" for i in range(100))
        + "    else:\n        y = -x\n    x = y\n",
        "    n = (x[0] > 0).astype('int64') + 1\n    count = 0\n"
        + "".join("    " * depth + "for _ in range(n):\n" for depth in range(1, 6))
        + "    " * 6
        + "x, count = x * 0.99, count + 1\n    x = x + count\n",
    ],
    ids=["200 ifs", "200 guard clauses", "100 elifs", "loops 5 deep"],
)
@pytest.mark.parametrize("backend", ["interpreter", pytest.param("native", marks=pytest.mark.slow)])
def test_a_large_program_stages_once(body, backend, tmp_path, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", backend)
    function = define(f"def f(x):\n{body}    return x\n", tmp_path)
    compiled = dy2st.to_static(function)

    for value in (-1.0, 5.0, 50.0, 500.0):
        expected = value_and_gradient(function, value)
        assert value_and_gradient(compiled, value) == pytest.approx(expected, rel=1e-4)
    assert compiled.get_traced_count() == 1


@pytest.mark.slow
def test_a_python_loop_that_unrolls_too_far_says_how_to_make_it_a_tensor_loop():
    @dy2st.to_static
    def f(x):
        for _ in range(10**9):
            x = x * 0.5 + 1
        return x

    with pytest.raises(dy2st.jit.StagingError, match=r"(?s)for _ in range\(10\*\*9\)") as caught:
        f(dy2st.to_tensor(1.0))

    assert "to_tensor" in str(caught.value)


def test_a_long_differentiated_loop_needs_memory_in_proportion_to_its_trips(launch, tmp_path):
    (tmp_path / "job.py").write_text(
        """
import resource
import dy2st

@dy2st.to_static
def f(x, n):
    y = x
    for _ in range(n):
        y = dy2st.sin(y) * 1e-5 + y
    return y

def peak_after(trips):
    x = dy2st.to_tensor([0.0] * 16, dtype="float64", stop_gradient=False)
    f(x, dy2st.to_tensor(trips)).sum().backward()
    assert abs(float(x.grad[0]) - (1 + 1e-5) ** trips) < 1e-9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

start = peak_after(10)
print((peak_after(100_000) - start) / 100_000)
"""
    )

    bytes_per_trip = float(launch(None, tmp_path / "job.py").stdout)

    assert bytes_per_trip < 2000  # one residual of 128 bytes, and its bookkeeping


@pytest.mark.parametrize("backend", ["native", "interpreter"])
def test_ctrl_c_stops_an_endless_loop_and_the_function_still_works(backend, launch, tmp_path):
    (tmp_path / "job.py").write_text(
        """
import os, signal, threading
import dy2st

@dy2st.to_static
def f(x, step):
    while x > 0:
        x = x - step
    return x

signal.signal(signal.SIGINT, signal.default_int_handler)
start, one, zero = (dy2st.to_tensor(v) for v in (2.5, 1.0, 0.0))
f(start, one)
try:
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    f(start, zero)
except KeyboardInterrupt:
    print("stopped", float(f(start, one)))
"""
    )

    done = launch(None, tmp_path / "job.py", env={"DY2ST_BACKEND": backend}, seconds=60)

    assert done.stdout == "stopped -0.5\n"
