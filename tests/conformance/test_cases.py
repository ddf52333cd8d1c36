"""Each recorded case as one test. A file's cases run together, in processes of their own."""

import functools
import json
from pathlib import Path

import pytest

HERE = Path(__file__).parent
REFUSABLE = json.loads((HERE / "refusable.json").read_text())
CASES = [
    pytest.param(file, name, id=f"{file}::{name}", marks=pytest.mark.xdist_group(file))
    for answers in sorted(HERE.glob("*/*.json"))
    for file in [answers.with_suffix(".py").relative_to(HERE).as_posix()]
    for name in json.loads(answers.read_text())
]


@pytest.fixture(scope="module")
def outcomes(request, launch, tmp_path_factory):
    """`outcomes(file, backend)` runs those cases of `file` that pytest selected, once."""
    selected = [item.callspec.params for item in request.session.items if item.path.parent == HERE]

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
@pytest.mark.parametrize(("file", "name"), CASES)
def test_case_gives_the_recorded_answer(file, name, outcomes):
    label = f"{file}::{name}"
    for backend in (None, "interpreter") if file.startswith("convert/") else (None,):
        outcome, detail = outcomes(file, backend)[label]
        # An answer where a refusal is recorded fails too, so that the record holds on to the gain.
        assert outcome == REFUSABLE.get(label, "ok"), f"on {backend or 'generated code'}: {detail}"
