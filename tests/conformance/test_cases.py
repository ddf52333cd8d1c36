"""Each recorded case as a test."""

import functools
import json
from pathlib import Path

import pytest
from run import MODES, PASSING, answers, attempt, load, verdict

HERE = Path(__file__).parent
FILES = [path.relative_to(HERE).as_posix() for path in sorted(HERE.glob("*/*.py"))]
RECORDED = {file: answers(HERE / file) for file in FILES}
QUICK = [file for file in FILES if file.startswith("calls/")]
# A run of the C compiler for each call would take minutes, so `test_expressions.py` shares them.
SLOW = [file for file in FILES if file not in QUICK or file == "calls/optimizers.py"]


def cases_of(files):
    return [
        pytest.param(file, name, id=f"{file}::{name}", marks=pytest.mark.xdist_group(file))
        for file in files
        for name in RECORDED[file]
    ]


@functools.cache
def declared(file):
    return {case.name: case for case in load(HERE / file)}


@pytest.mark.parametrize("file", FILES)
def test_every_case_has_a_recorded_answer(file):
    assert list(declared(file)) == list(RECORDED[file])


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("file", "name"), cases_of(QUICK))
def test_call_gives_the_recorded_answer(file, name, mode, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    case = declared(file)[name]

    assert verdict(case, mode, attempt(case, mode, HERE / file), RECORDED[file][name]) == ("ok", "")


@pytest.fixture(scope="module")
def outcomes(request, launch, tmp_path_factory):
    """`outcomes(file, backend)` runs the selected cases of `file` once, each in its own process."""
    selected = [
        item.callspec.params
        for item in request.session.items
        if item.path == request.path and "outcomes" in item.fixturenames
    ]

    @functools.cache
    def run(file, backend):
        report = tmp_path_factory.mktemp("conformance") / "report.json"
        names = [params["name"] for params in selected if params["file"] == file]
        arguments = [HERE / "run.py", HERE / file, "--report", report, "--only", *names]
        env = {"DY2ST_BACKEND": backend} if backend else {}
        done = launch(None, *arguments, env=env, seconds=1200, check=False)
        assert report.exists(), done.stderr
        return json.loads(report.read_text())

    return run


@pytest.mark.slow
@pytest.mark.parametrize(("file", "name"), cases_of(SLOW))
def test_case_gives_the_recorded_answer(file, name, outcomes):
    for backend in (None, "interpreter") if file.startswith("convert/") else (None,):
        outcome, detail = outcomes(file, backend)[f"{file}::{name}"]
        assert outcome in PASSING, f"on {backend or 'generated code'}: {detail}"
