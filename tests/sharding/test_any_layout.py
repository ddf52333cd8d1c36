"""A layout never changes a value or a gradient."""

import os
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def test_every_sharding_rule_gives_the_unsharded_result(launch):
    assert "checked" in launch(3, HERE / "job_rules.py").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "ranks", "share"),
    [
        ("interpreter", 2, 0.4),
        ("interpreter", 3, 0.25),
        ("interpreter", 4, 0.3),
        ("native", 2, 0.05),
    ],
)
def test_random_programs_give_one_processs_answer(launch, backend, ranks, share):
    """Set DY2ST_TEST_PROGRAMS for another number of them, and DY2ST_TEST_SEED for other ones."""
    count = max(1, int(share * int(os.environ.get("DY2ST_TEST_PROGRAMS", "60"))))
    seed = os.environ.get("DY2ST_TEST_SEED", "0")
    script, env = HERE / "job_random_programs.py", {"DY2ST_BACKEND": backend}

    job = launch(ranks, script, count, seed, seconds=120 + 10 * count, env=env)

    assert job.stdout.endswith(f"{count} programs agree\n")
