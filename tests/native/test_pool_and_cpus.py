"""The thread pool, and code for other CPUs. Both are per process, so these start their own."""

from __future__ import annotations

import os
import platform
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PATH = {
    "PYTHONPATH": os.pathsep.join([str(HERE), str(HERE.parent), os.environ.get("PYTHONPATH", "")])
}

FORKING = """
import os, time
import numpy as np
from native_helpers import compile_program, op, stage, total

def states():
    tasks = set(os.listdir("/proc/self/task")) - others
    lines = [open(f"/proc/self/task/{task}/stat").read() for task in tasks]
    return [line.rpartition(")")[2].split()[0] for line in lines]

x = np.random.default_rng(0).standard_normal((500, 300), "float32")
run = compile_program(stage(lambda x: total(op("exp", x), 0), x), 1).bind([])
others = set(os.listdir("/proc/self/task"))
[first] = run(x)
while states() != ["S", "S"]:  # two workers, which go to sleep when idle
    time.sleep(0.01)
assert all((run(x)[0] == first).all() for _ in range(200))
if not os.fork():
    others = set(os.listdir("/proc/self/task"))
    os._exit(not (all((run(x)[0] == first).all() for _ in range(50)) and len(states()) == 2))
assert os.wait()[1] == 0
assert (run(x)[0] == first).all()
"""

ELSEWHERE = """
import test_generated_kernels as kernels

kernels.check_products("float32")
kernels.test_own_functions_are_within_three_ulp_over_all_floats()
kernels.test_a_nan_in_any_lane_reaches_the_reduction(37)
"""


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it counts threads in /proc")
def test_the_pool_repeats_its_bits_sleeps_and_survives_fork(launch) -> None:
    assert (
        launch(None, "-c", FORKING, env={**PATH, "DY2ST_NUM_THREADS": "3"}, seconds=60).returncode
        == 0
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the targets are x86's")
@pytest.mark.parametrize("target", ["-mno-avx512f", "-march=x86-64"])
def test_narrower_vectors_give_the_same(launch, target: str) -> None:
    assert (
        launch(None, "-W", "error", "-c", ELSEWHERE, env={**PATH, "CC": f"cc {target}"}).returncode
        == 0
    )
