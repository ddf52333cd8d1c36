"""Converted modules of the standard library pass CPython's own tests for them."""

import importlib.util
import json
from pathlib import Path

import pytest

from dy2st.cli import main

RUNNER = """
import importlib, json, sys, unittest

name, folder, report = sys.argv[1:]
assert importlib.import_module(name).__file__.startswith(folder)
result = unittest.TestResult()
unittest.defaultTestLoader.loadTestsFromName("test.test_" + name).run(result)
failed = {test.id(): text for test, text in result.errors + result.failures}
with open(report, "w") as file:
    json.dump({"ran": result.testsRun, "failed": failed}, file)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["textwrap", "heapq", "fractions", "difflib", "argparse", "base64"]
)
@pytest.mark.parametrize("options", [[], ["--full"]], ids=["readable", "full"])
def test_a_converted_module_passes_its_own_tests(name, options, tmp_path, launch):
    pytest.importorskip("test.support")
    if importlib.util.find_spec(f"test.test_{name}") is None:
        pytest.skip("this interpreter comes without its tests")
    source = importlib.util.find_spec(name).origin
    assert main(["convert", source, *options, "-o", str(tmp_path / f"{name}.py")]) == 0
    work = tmp_path / "work"
    work.mkdir()
    env = {"PYTHONPATH": str(tmp_path)}

    launch(None, "-c", RUNNER, name, tmp_path, "report.json", cwd=work, env=env, seconds=300)

    report = json.loads(Path(work, "report.json").read_text())
    # A warning's `stacklevel` counts frames, of which converted code has more.
    failed = {test: text for test, text in report["failed"].items() if ".filename" not in text}
    assert report["ran"] > 20
    assert not failed
