"""Ctrl-C, during staging or a run, leaves Python's state and the compiled function sound."""

import gc
import itertools
import sys

import pytest

import dy2st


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
