"""A dump takes the place of its original under `to_static`: same results, same Programs."""

import importlib
import re
import runpy
import traceback
from pathlib import Path

import numpy as np
import pytest

import dy2st
from dy2st.convert import convert_source

TESTS = Path(__file__).parents[1]
CASES = sorted((TESTS / "conformance" / "convert").glob("*.py"))
GUARDED = """\
import dy2st

def f(x, log):
    for _ in range(3):
        if x.sum() > 10:
            return x
        x = x * 2
        log.append(x.sum())
    return -x
"""


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    for folder in ("jit", "conformance"):
        monkeypatch.syspath_prepend(TESTS / folder)


def wide(*values):
    return pytest.param(*values, marks=pytest.mark.wide)


def slow(*values, **options):
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def dump(text, path, full=False):
    path.parent.mkdir(exist_ok=True)
    path.write_text(convert_source(text, path.name, full=full), encoding="utf-8")
    return path


def versions(path, folder):
    """The file, its readable dump and its full one."""
    text = path.read_text(encoding="utf-8")
    return [path, *(dump(text, folder / str(full) / path.name, full) for full in (False, True))]


def unplaced(text):
    return re.sub(r"\.py:\d+", ".py", text)


def staged(scenario):
    """What `scenario(to_static)` gives or is refused for, and the Programs that it stages."""
    compiled = []

    def compile(target, **options):
        compiled.append(dy2st.to_static(target, full_graph=True, **options))
        return compiled[-1]

    dy2st.seed(0)
    try:
        result = scenario(compile)
    except dy2st.jit.StagingError as error:
        return unplaced(error.problem), error.location.function
    functions = [getattr(each, "forward", each) for each in compiled]
    programs = [unplaced(str(f.main_program)) for f in functions if f.get_traced_count()]
    return result, programs, [f.get_traced_count() for f in functions]


def assert_alike(original, *dumps):
    def eager(scenario):
        dy2st.seed(0)
        return scenario(lambda target, **options: target)

    expected = eager(original), staged(original)
    for scenario in dumps:
        np.testing.assert_equal((eager(scenario), staged(scenario)), expected)


@pytest.mark.parametrize(
    "path", [path if path.stem == "loops" else slow(path) for path in CASES], ids=lambda p: p.stem
)
def test_conformance_cases(path, tmp_path):
    harness = importlib.import_module("harness")

    def cases_of(file):
        harness.CASES.clear()
        runpy.run_path(str(file))
        return list(harness.CASES)

    for cases in zip(*map(cases_of, versions(path, tmp_path)), strict=True):
        print(cases[0].name)
        assert_alike(*(lambda compile, c=case: harness.snapshot(c.body(compile)) for case in cases))


@pytest.mark.parametrize("seed", [2, *map(slow, range(3, 10)), *map(wide, range(10, 40))])
def test_random_programs(seed, tmp_path):
    from random_programs import PRELUDE, program_for
    from test_random_programs import train

    (path := tmp_path / "generated.py").write_text(PRELUDE + program_for(seed))
    modules = [runpy.run_path(str(file)) for file in versions(path, tmp_path)]

    assert_alike(*(lambda compile, m=module: train(m, compile, seed % 2) for module in modules))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "options"),
    [
        wide("train_gpt.py", "--layers 3 --width 16 --heads 2 --batch 4 --steps 3"),
        ("neural_ode.py", "--steps 3"),
        wide("classify_digits.py", "--epochs 1"),
    ],
)
def test_examples(script, options, tmp_path, launch):
    if script == "classify_digits.py":
        pytest.importorskip("sklearn")

    def seen(file):
        arguments = [file, *options.split()]
        program = launch(None, "-m", "dy2st", "explain", "--stage", "staged", *arguments).stdout
        return unplaced(program), launch(None, *arguments).stdout

    original, *dumps = map(seen, versions(TESTS.parent / "examples" / script, tmp_path))

    assert dumps == [original, original]


def test_a_refusal_names_the_line_and_the_function_in_the_dump(tmp_path):
    text = GUARDED.replace("x = x * 2", "x = x * len('a' * x.argmax().item())")
    f = runpy.run_path(str(dump(text, tmp_path / "model.py")))["f"]

    with pytest.raises(dy2st.jit.StagingError) as caught:
        dy2st.to_static(f)(dy2st.ones([2]), [])

    assert re.search(r'model.py", line \d+, in f\n    x = x \* len\(', str(caught.value))


def test_a_failure_at_run_time_has_a_traceback_through_the_dump(tmp_path):
    text = GUARDED.replace("return x\n", "assert x.min() > 0, 'negative'\n")
    f = runpy.run_path(str(dump(text, tmp_path / "model.py")))["f"]

    with pytest.raises(AssertionError, match="negative") as caught:
        dy2st.to_static(f)(dy2st.to_tensor([-1.0, 20.0]), [])

    assert [frame.line for frame in traceback.extract_tb(caught.tb)[-5::2]] == [
        "_jst.for_(range(3), for_body)",
        "_jst.if_(x.sum() > 10, if_true)",
        "assert x.min() > 0, 'negative'",
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x = x * 2", "x = x * 3"),
        ("x = x * 2", "x = x * 2; log.append(x[0])"),
        ("x.sum() > 10", "x.sum() > 3 and x[0] < 5"),
    ],
)
def test_an_edited_dump_does_what_it_says(old, new, tmp_path):
    path = dump(GUARDED, tmp_path / "model.py")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    f = runpy.run_path(str(path))["f"]
    compiled = dy2st.to_static(f)

    def seen(function, value):
        log = []
        return function(dy2st.full([2], value), log).tolist(), list(map(float, log))

    for value in (0.5, 2.0, 9.0):
        assert seen(compiled, value) == seen(f, value)
    assert compiled.get_traced_count() == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("nonlocal x", "x = dy2st.ones([2])"),
        ("return _jst.if_", "_jst.if_"),
        ("return _jst.Return(x)", "return _jst.Return(x) if log else None"),
        ("if_true, if_false)", "if_true, lambda: if_false())"),
    ],
)
def test_a_dump_whose_blocks_were_edited_is_refused(old, new, tmp_path):
    path = dump(GUARDED, tmp_path / "model.py")
    path.write_text(path.read_text().replace(old, new))
    f = runpy.run_path(str(path))["f"]

    with pytest.raises(dy2st.jit.StagingError, match="make the change in the original file"):
        dy2st.to_static(f)(dy2st.ones([2]), [])


def test_a_readable_dump_without_source_is_refused_as_any_function_is():
    namespace = {}
    exec(convert_source(GUARDED, "model.py"), namespace)

    with pytest.raises(dy2st.jit.StagingError, match="source of `f` is not available"):
        dy2st.to_static(namespace["f"])(dy2st.ones([2]), [])


def test_a_callee_that_is_not_converted_still_has_its_reads_and_writes_seen(tmp_path):
    text = """\
import dy2st

calls, scale = 0, 2.0

@dy2st.jit.not_to_static
def scaled(x):
    global calls
    for _ in range(2):
        if scale > 1:
            calls += 1
            x = x * scale
    return x

def scenario(compile):
    global calls, scale
    compiled, seen, calls = compile(lambda x: scaled(x)), [], 0
    for scale in (2.0, 2.0, 0.5, 3.0):
        seen.append((float(compiled(dy2st.ones([]))), calls))
    return seen
"""
    (path := tmp_path / "model.py").write_text(text)
    original, readable, _ = (runpy.run_path(str(file)) for file in versions(path, tmp_path))

    assert staged(readable["scenario"])[0] == [(4.0, 2), (4.0, 4), (1.0, 4), (9.0, 6)]
    assert_alike(original["scenario"], readable["scenario"])
