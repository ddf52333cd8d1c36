"""The benchmark's runner, on dy2st alone: its peers are not installed with the tests."""

import re
from pathlib import Path

import pytest

RUNNER = Path(__file__).parents[1] / "benchmarks" / "run.py"


@pytest.mark.slow
def test_both_sets_agree_with_eager_mode_and_report_builds_and_calls_into_numpy(launch):
    options = "--contenders", "dy2st-nospec", "dy2st-eager", "--rounds", 1, "--seconds", 0
    output = launch(None, RUNNER, "mlp", "gnn", *options, seconds=600).stdout
    counts = re.findall(r"dy2st-nospec +[\d.]+ +[\d.]+ +\d+ +(\d+) +(\d+)$", output, re.MULTILINE)

    assert counts == [("1", "0"), ("2", "0")], output
    assert "DIFFERS" not in output and "fails" not in output
