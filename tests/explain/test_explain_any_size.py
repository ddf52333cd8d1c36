"""`explain` reports on the code that the call would run, at the sizes that it has."""

import re

import numpy as np
import pytest

import dy2st
from dy2st.static import InputSpec
from dy2st_core.runtime.cpu import frame

WIDTH = 256


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


def rows(count):
    return dy2st.ones([count, 8])


def network():
    return dy2st.nn.Sequential(
        dy2st.nn.Linear(8, WIDTH), dy2st.nn.Tanh(), dy2st.nn.Linear(WIDTH, 8)
    )


def after_two_sizes(function, **options):
    compiled = dy2st.to_static(function, **options)
    compiled(rows(300)), compiled(rows(400))
    return compiled


@pytest.mark.parametrize("spec", [None, [InputSpec([None, 8])]])
def test_general_code_has_the_figures_of_this_calls_sizes(spec):
    net = network()
    general = after_two_sizes(lambda x: net(x), input_spec=spec)
    before = general.history
    for count in (1000, 3000):
        report = general.explain(rows(count))
        fixed = dy2st.to_static(lambda x: net(x)).explain(rows(count))
        for ours, theirs in [(report, fixed), (report.backward, fixed.backward)]:
            assert "float32[s0, " in ours.stage("sized")
            assert ours.flops == pytest.approx(theirs.flops, rel=0.01)
            assert ours.peak_bytes >= 4 * count * WIDTH
            assert ours.kernels > 0 and ours.python_ops == []
    assert general.history == before


def test_a_call_that_would_open_a_size_is_explained_so_and_changes_nothing():
    f = dy2st.to_static(lambda x: x.exp())
    f(rows(2))
    assert "float32[?, 8]" in f.explain(rows(3)).stage("staged")
    assert "?" not in f.explain(rows(2)).stage("staged")
    f(rows(2).astype("float32"))
    assert f.get_traced_count() == 1


def test_the_heap_is_what_a_run_reserves(monkeypatch):
    monkeypatch.delenv("DY2ST_BACKEND")
    frames, real = [], frame.Frame.__init__
    monkeypatch.setattr(frame.Frame, "__init__", lambda *a: (frames.append(a[0]), real(*a))[1])
    f = dy2st.to_static(lambda n: (x := dy2st.arange(n).astype("float32").sin()) / x.sum())
    f(10), f(100_000)
    reserved = frames[-1]._slots[:, 1].sum()
    assert f.explain(100_000).peak_bytes == pytest.approx(reserved + 4 * 100_000, rel=0.1)


def test_no_text_depends_on_what_was_compiled_before():
    def texts():
        f = after_two_sizes(lambda x: np.prod(x.shape) * x[x > 0].sort().cumsum(0))
        report = f.explain(rows(5))
        return [report.stage(name) for name in ("sized", "c", "cuda")] + [report.to_html()]

    first = texts()
    assert texts() == first
    assert re.search(r"\bs0\b", first[0])
