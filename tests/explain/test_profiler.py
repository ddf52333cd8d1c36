"""`dy2st.profiler`."""

import json
import os

import numpy as np
import pytest

import dy2st
from dy2st.profiler import Profiler, export_chrome_tracing
from dy2st_core.runtime import timeline


def repeat(x, trips):
    for _ in range(trips):
        x = dy2st.tanh(x) + 1
    return dy2st.linalg.det(x.diag()), x


FIRST_LINE = repeat.__code__.co_firstlineno


def events_of(profiler, folder):
    profiler.export(folder / "trace.json")
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    return [event for event in events if event["ph"] == "X"]


@pytest.mark.parametrize("backend", ["native", "interpreter"])
def test_every_run_of_every_kernel_is_an_event_at_its_line(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", backend)
    compiled, x, trips = dy2st.to_static(repeat), dy2st.arange(8.0), dy2st.to_tensor(5000)
    _, expected = compiled(x, trips)

    with Profiler() as profiler:
        _, actual = compiled(x, trips)
        dy2st.tanh(x)  # eager
    compiled(x, trips)

    np.testing.assert_array_equal(actual.numpy(), expected.numpy())
    call, *inner = events_of(profiler, tmp_path)
    tanh = [event for event in inner if "tanh" in event["name"]]
    assert len(tanh) == 5000 and f"{__file__}:{FIRST_LINE + 2}" in tanh[0]["args"]["lines"]
    assert [event["cat"] for event in inner if event["name"] == "det"] == ["python"]
    assert all(0 <= e["dur"] and call["ts"] <= e["ts"] <= call["ts"] + call["dur"] for e in inner)
    summary = profiler.summary()
    assert summary.startswith("1 compiled call on rank 0")
    assert f"{os.path.basename(__file__)}:{FIRST_LINE + 2}  x = dy2st.tanh(x) + 1" in summary


def test_profiled_steps_update_state_and_nothing_is_left_behind():
    total = dy2st.zeros([300])
    add = dy2st.to_static(lambda: total.add_(dy2st.to_tensor(np.arange(300, dtype="float32"))))
    add()
    with pytest.raises(KeyError), Profiler():
        add()
        raise KeyError
    add()

    assert total.tolist() == list(range(0, 900, 3))
    assert timeline.recording is None and add.get_traced_count() == 1


def test_a_long_recording_keeps_its_totals_and_says_what_it_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_EVENTS", 10)
    compiled = dy2st.to_static(repeat)
    with Profiler() as profiler:
        for _ in range(20):
            compiled(dy2st.arange(8.0), dy2st.to_tensor(1))

    assert len(events_of(profiler, tmp_path)) == 10
    assert "20 compiled calls" in profiler.summary() and "first 10 of" in profiler.summary()


def test_misuse_is_an_error():
    with Profiler() as profiler:
        with pytest.raises(RuntimeError, match="recording already"):
            Profiler().start()
        with pytest.raises(RuntimeError, match="after the `with` block"):
            profiler.summary()
    with pytest.raises(RuntimeError, match="not recording"):
        profiler.stop()
    assert profiler.summary() == "No compiled call ran."


LOOP = """
import dy2st
@dy2st.to_static
def repeat(x, trips):
    for _ in range(trips):
        x = dy2st.tanh(x)
    return x
for _ in range(3):
    repeat(dy2st.ones([8]), dy2st.to_tensor(100_000))
"""


def test_the_environment_variable_prints_every_kernels_total_at_exit(launch, tmp_path):
    (tmp_path / "job.py").write_text(LOOP)
    done = launch(None, "job.py", cwd=tmp_path, env={"DY2ST_PROFILE": "1"})

    [row] = [line.split() for line in done.stderr.splitlines() if "tanh" in line]
    assert row[1] == "300000" and "job.py:6" in row


JOB = """
import dy2st, dy2st.distributed as dist
x = dist.shard_tensor(dy2st.ones([8]), dist.ProcessMesh([0, 1]), [dist.Shard(0)])
total = dy2st.to_static(lambda x: dy2st.exp(x).sum())
dy2st.jit.verify(total, x)
with dy2st.profiler.Profiler() as profiler:
    for _ in range(3):
        total(x)
if dist.get_rank() == 0:
    profiler.export("trace.json")
"""


def test_the_trace_has_a_track_for_each_rank(launch, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    launch(2, "job.py", cwd=tmp_path)

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [e["args"]["name"] for e in events if e["ph"] == "M"] == ["rank 0", "rank 1"]
    sums = [e for e in events if e["name"] == "all_reduce"]
    assert [e["pid"] for e in sums] == [0, 0, 0, 1, 1, 1]
    for mine, theirs in zip(sums[:3], sums[3:], strict=True):  # neither can end before both began
        assert max(mine["ts"], theirs["ts"]) <= min(e["ts"] + e["dur"] for e in (mine, theirs))


def test_only_the_scheduled_steps_are_recorded_and_written(tmp_path, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    double, writing = dy2st.to_static(lambda x: x * 2), export_chrome_tracing(tmp_path / "log")
    scheduled = Profiler(scheduler=(2, 5), on_trace_ready=writing)
    with scheduled, Profiler(timer_only=True, on_trace_ready=writing) as timer:
        for _ in range(7):
            double(dy2st.ones([2]))
            scheduled.step(), timer.step(num_samples=4)

    assert scheduled.summary().startswith("3 compiled calls")
    assert len(list((tmp_path / "log").iterdir())) == 1
    assert timer.step_info().endswith("samples/s") and timer.step_info() == ""
