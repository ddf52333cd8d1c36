"""`fn.explain`, in one process."""

import inspect
import os
import subprocess
import tracemalloc

import numpy as np
import pytest

import dy2st
import dy2st.distributed as dist
from dy2st import nn
from dy2st_core.runtime import mpi
from dy2st_core.runtime.cpu.compiler import find_compiler


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(index for index, line in enumerate(lines) if text in line)


def training_step(model, optimizer):
    @dy2st.to_static
    def step(x):
        loss = (model(x) ** 2).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return step


def test_explaining_runs_nothing_and_builds_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DY2ST_CACHE_DIR", str(tmp_path))
    total, seen = dy2st.zeros([3]), []

    @dy2st.to_static
    def accumulate(x):
        print("running")
        seen.append(1)
        total.add_(dy2st.tanh(x))

    report = accumulate.explain(np.ones(3, "float32"))

    assert report.kernels == 1
    assert (total.tolist(), seen, capsys.readouterr().out) == ([0, 0, 0], [], "")
    assert (accumulate.get_traced_count(), os.listdir(tmp_path)) == (0, [])


@pytest.mark.parametrize("whole_step", [True, False])
def test_lazy_parameters_and_optimizer_state_are_never_allocated(whole_step):
    width = 1 << 20  # four terabytes
    with dy2st.LazyGuard():
        model = nn.Linear(width, width)
    optimizer = dy2st.optimizer.Adam(parameters=model.parameters())
    compiled = training_step(model, optimizer) if whole_step else dy2st.to_static(model).forward

    report = compiled.explain(dy2st.ones([1, width]))

    assert report.parameter_bytes == 4 * (width * width + width)
    assert report.peak_bytes >= (3 if whole_step else 1) * report.parameter_bytes


def test_flops_count_a_loop_body_once_and_both_arms():
    @dy2st.to_static
    def f(x, w, go, trips):
        if go:
            x = x @ w
        else:
            x = x @ w.T
        for _ in range(trips):
            x = x @ w
        return x

    x, w = dy2st.ones([5, 7]), dy2st.ones([7, 7])
    assert f.explain(x, w, dy2st.to_tensor(True), dy2st.to_tensor(9)).flops == 3 * (2 * 5 * 7 * 7)


def test_a_later_backward_has_a_report_of_its_own():
    layer = dy2st.to_static(nn.Linear(8, 4, bias_attr=False))

    report = layer.forward.explain(dy2st.ones([3, 8]))

    assert report.flops == report.backward.flops == 2 * 3 * 8 * 4
    assert "backward() through" in str(report)
    with dy2st.no_grad():
        assert layer.forward.explain(dy2st.ones([3, 8])).backward is None


def test_an_input_spec_is_explained_for_the_sizes_given():
    double = dy2st.to_static(lambda x: x * 2, [dy2st.static.InputSpec([None, 4])])
    assert [double.explain(dy2st.ones([rows, 4])).flops for rows in (2, 5)] == [8, 20]


def test_the_summary_names_reshards_and_python_ops_with_their_lines():
    def f(x):
        whole = dist.reshard(x, mesh, [dist.Replicate(), dist.Replicate()])
        return dy2st.linalg.qr(whole)

    with mpi.planning(0, 6):
        mesh = dist.ProcessMesh([[0, 1], [2, 3], [4, 5]], dim_names=["dp", "tp"])
        x = dist.shard_tensor(dy2st.ones([30, 10]), mesh, [dist.Shard(0), dist.Replicate()])
        report = dy2st.to_static(f).explain(x)

    gather = {"kind": "all_gather", "bytes": 400, "ranks": [0, 2, 4], "file": __file__}
    assert report.to_dict()["collectives"] == [gather | {"line": line_of(f, "reshard")}]
    lines = str(report).splitlines()
    where = os.path.basename(__file__)
    assert any(
        f"all_gather over 3 ranks along dp  {where}:{line_of(f, 'reshard')}" in x for x in lines
    )
    assert any("qr, as" in x and f"{where}:{line_of(f, 'qr')}" in x for x in lines)


def test_checks_that_only_call_python_to_fail_are_not_listed():
    @dy2st.to_static
    def pick(x, index):
        assert x.sum() > 0
        return x[index] + 1

    assert pick.explain(dy2st.ones([4]), dy2st.to_tensor([1, 2])).python_ops == []


def test_peak_bytes_is_within_a_fifth_of_what_is_measured():
    def build(width):
        model = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        optimizer = dy2st.optimizer.Adam(parameters=model.parameters())
        return training_step(model, optimizer), dy2st.randn([4 * width, width])

    small, x = build(4)
    small.explain(x)  # so that imports are not measured
    tracemalloc.start()
    try:
        step, x = build(512)
        step(x)
        tracemalloc.reset_peak()
        step(x)
        measured = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert step.explain(x).peak_bytes == pytest.approx(measured, rel=0.2)


def halve(x):
    while x.sum() > 1:
        x = x / 2
    return x


def test_each_stage_has_text_and_the_c_compiles_alone(tmp_path):
    report = dy2st.to_static(lambda x: halve(x @ x)).explain(dy2st.ones([3, 3]))

    assert "def halve(x):" in report.stage("source") and "while x" not in report.stage("source")
    for stage in ("staged", "completed", "partitioned", "optimized"):
        assert "while(" in report.stage(stage)
    assert "__global__" in report.stage("cuda")
    (tmp_path / "step.c").write_text(report.stage("c"))
    subprocess.run([*find_compiler().command, "-c", "step.c"], cwd=tmp_path, check=True)
    with pytest.raises(ValueError, match="the stages are source, staged"):
        report.stage("fused")


def test_a_refusal_is_the_one_that_a_call_would_give():
    @dy2st.to_static
    def f(x):
        return x.numpy().tobytes()

    with pytest.raises(dy2st.StagingError, match=r"return x\.numpy\(\)"):
        f.explain(dy2st.ones([2]))
