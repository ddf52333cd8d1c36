"""A layout never changes a value or a gradient."""

from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.slow
def test_every_sharding_rule_gives_the_unsharded_result(launch):
    assert "checked" in launch(3, HERE / "job_rules.py").stdout


@pytest.mark.slow
@pytest.mark.parametrize("first", [1, pytest.param(41, marks=pytest.mark.wide)])
def test_random_programs_give_one_processs_answer(launch, first):
    job = launch(None, HERE / "job_random_programs.py", first, 40, seconds=600)

    assert job.stdout.startswith("40 sharded programs")
    assert job.stdout.endswith("0 wrong, 0 crashed\n")


@pytest.mark.slow
def test_a_loop_whose_sharded_operands_all_prove_dead_runs_plain(launch):
    job = launch(None, HERE / "job_random_programs.py", 500154, 1, "--native", 0)

    assert job.stdout.startswith("1 sharded programs: 1 right")
