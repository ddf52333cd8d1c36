"""A large Program's plan is kept on disk. It serves only that very Program, and loses nothing."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import dy2st
from dy2st_core import pipeline
from dy2st_core.runtime.cpu import plans

X = np.float32([[1, -2, 3], [4, 5, -6]])
TWO_RANKS = """
import warnings, numpy as np, dy2st, dy2st.distributed as dist
from dy2st_core import pipeline
from dy2st_core.runtime.cpu import plans

plans.FEWEST_OPS, optimize, passes = 1, pipeline.optimize, []
pipeline.optimize = lambda program: passes.append(1) or optimize(program)
rows = np.arange(2**19, dtype="float32").reshape(-1, 4) % 7
x = dist.shard_tensor(rows, dist.ProcessMesh([0, 1]), [dist.Shard(0)])
f = dy2st.to_static(lambda x, k: (x * k, (x * k).sum() + 0 * x.cumsum(0)[-1, 0]))
with warnings.catch_warnings(record=True, action="always") as seen:
    scaled, total = f(x, dy2st.to_tensor(2.0))
assert float(total) == 2 * rows.sum() and scaled.placements == [dist.Shard(0)]
assert [w.category.__name__ for w in seen] == ["GatherWarning"]
try:
    f(x, dy2st.to_tensor(float(dist.get_rank())))
except RuntimeError as error:
    if dist.get_rank() == 0:
        print("optimized" if passes else "stored", "ranks disagree" in str(error))
"""


@pytest.fixture
def optimized(tmp_path, monkeypatch):
    """The Programs that have been optimized, which one from the cache is not."""
    monkeypatch.setenv("DY2ST_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(plans, "FEWEST_OPS", 1)
    seen, optimize = [], pipeline.optimize
    monkeypatch.setattr(pipeline, "optimize", lambda p: seen.append(p) or optimize(p))
    return seen


def anew(function, *arrays):
    return dy2st.to_static(function)(*map(dy2st.to_tensor, arrays))


def test_the_same_program_is_compiled_once(optimized):
    def function(x, trips):
        rows = []
        for _ in range(trips):
            x = x.sort(1) * dy2st.to_tensor([1.0, 2, 3]) - x[x > 0].mean()
            rows.append(x)
        return dy2st.stack(rows)

    for _ in range(2):
        expected = function(dy2st.to_tensor(X), 3)
        np.testing.assert_allclose(anew(function, X, 3), expected, 1e-6)
    assert len(optimized) == 1


def test_a_program_that_differs_in_anything_has_a_plan_of_its_own(optimized):
    def function(x):
        return 1 / (dy2st.to_tensor(table) * x.sum(axis)[:2] * factor)

    near = float(np.nextafter(np.float32(1), np.float32(2)))
    cases = [
        ([1.0, 2.0], 0, 0.0),
        ([1.0, 2.0], 0, -0.0),
        ([1.0, 2.0], 0, 1.0),
        ([1.0, 2.0], 1, 1.0),
    ]
    for table, axis, factor in [*cases, ([near, 2.0], 1, 1.0)]:  # noqa: B007
        np.testing.assert_array_equal(anew(function, X), function(dy2st.to_tensor(X)))
    assert len(optimized) == 5


def test_effects_are_those_of_this_staging(optimized, capsys):
    def function(x):
        print(word, x.sum() * 2)
        assert x.max() < 9, word
        return x

    for word in ("first", "second"):
        anew(function, X)
        assert capsys.readouterr().out.startswith(word)
        with pytest.raises(AssertionError, match=word):
            anew(function, X * 2)
        capsys.readouterr()
    assert len(optimized) == 1


def test_a_stored_plan_runs_in_one_native_call_and_can_be_profiled(
    optimized, monkeypatch, tmp_path
):
    function = lambda x: (x * x).exp()  # noqa: E731
    anew(function, X)
    monkeypatch.setattr("dy2st_core.runtime.cpu.frame.Frame.reset", None)  # only Python needs it
    compiled, x = dy2st.to_static(function), dy2st.to_tensor(X)
    np.testing.assert_allclose(compiled(x), np.exp(X * X), 1e-6)
    assert len(optimized) == 1
    monkeypatch.undo()
    with dy2st.profiler.Profiler() as profiler:
        compiled(x)
    profiler.export(str(tmp_path / "trace.json"))
    assert "exp multiply" in (tmp_path / "trace.json").read_text()


@pytest.mark.parametrize("damage", ["truncated", "exposed", "no library", "other threads"])
def test_what_is_damaged_or_missing_is_made_again(damage, optimized, tmp_path, monkeypatch):
    function = lambda x: x * x  # noqa: E731
    anew(function, X)
    [plan] = Path(tmp_path, "cache").glob("*.plan")
    if damage == "truncated":
        plan.write_bytes(plan.read_bytes()[:-1])
    elif damage == "exposed":
        plan.chmod(0o777)
    elif damage == "other threads":
        monkeypatch.setenv("DY2ST_NUM_THREADS", "7")
    for library in plan.parent.glob("*.so") if damage == "no library" else ():
        library.unlink()
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(anew(function, X), X * X)
    assert len(optimized) == (1 if damage == "no library" else 2)


@pytest.mark.slow
def test_ranks_keep_their_layouts_warnings_and_checks(launch, tmp_path):
    (script := tmp_path / "job.py").write_text(TWO_RANKS)
    runs = [launch(2, script, env={"DY2ST_CACHE_DIR": str(tmp_path / "cache")}) for _ in range(2)]
    assert [run.stdout for run in runs] == ["optimized True\n", "stored True\n"]


def test_a_stored_plan_with_run_time_sizes_can_be_profiled(optimized):
    def positive(x):
        return x[x > 0] * 2

    anew(positive, X)
    restored, x = dy2st.to_static(positive), dy2st.to_tensor(X)
    restored(x)
    assert len(optimized) == 1
    with dy2st.profiler.Profiler():
        assert restored(x).tolist() == [2, 6, 8, 10]
