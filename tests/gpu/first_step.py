"""Takes one step of a benchmark, for `dy2st explain` to look at: `first_step.py WORKLOAD`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))

import run

step, _ = run.prepare(sys.argv[1], "dy2st", "cpu", run.EVERYDAY)
step(0)
