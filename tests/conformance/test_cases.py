"""Each recorded case as one test. A file's cases run together, in processes of their own."""

import functools
import json
from pathlib import Path

import pytest

HERE = Path(__file__).parent
WRONGLY_RECORDED = {
    "cross_entropy_on_sharded_classes_or_rows": "Paddle's mean also counts the ignored rows",
}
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
    if name in WRONGLY_RECORDED:
        pytest.skip(WRONGLY_RECORDED[name])
    for backend in (None, "interpreter") if file.startswith("convert/") else (None,):
        outcome, detail = outcomes(file, backend)[f"{file}::{name}"]
        assert outcome in ("ok", "refused"), f"{outcome} on {backend or 'generated code'}: {detail}"
