"""A job that goes wrong ends soon, with a non-zero exit and the rank and the cause."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

JOB = Path(__file__).with_name("job_failures.py")
BIN = Path(sys.executable).parent
# Far below the default DY2ST_TIMEOUT and the jobs' own sleeps, with room for a loaded machine.
SECONDS = 30
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "ranks", "words"),
    [
        ("raises", 2, ["rank 1", "KeyError", "a bad batch"]),
        ("exits_with_0", 2, ["rank 1 exited early"]),
        ("is_killed", 2, []),
        ("reads_alone", 2, ["different collectives", "rank 0 is in all_gather", "x.numpy()"]),
        ("shapes_differ", 2, ["rank 0 is in all_reduce (SUM) of float32[2]", "float32[3]"]),
        ("names_a_missing_rank", 2, ["names rank 2", "only 2 ranks"]),
        ("joins_unlike_blocks", 2, ["dtensor_from_local of float32[3]", "of one size"]),
        ("exits_while_the_other_works", 2, ["rank 1 exited early, by sys.exit(3)"]),
        pytest.param("exits_with_3", 2, ["rank 1 exited early, by sys.exit(3)"], marks=slow),
        pytest.param("finalizes_by_hand", 2, ["rank 1 exited early"], marks=slow),
        pytest.param("reads_alone_at_the_end", 2, ["rank 1 exited", "numpy()"], marks=slow),
        pytest.param("saves_alone", 2, ["rank 0 is in", "dy2st.save"], marks=slow),
        pytest.param("reads_alone_on_a_smaller_mesh", 3, ["rank 1 is in barrier"], marks=slow),
        pytest.param("wait_in_a_ring", 3, ["different collectives", "rank 2"], marks=slow),
        pytest.param("dtypes_differ", 2, ["float32[4, 2]", "int32[4, 2]"], marks=slow),
        pytest.param("programs_differ", 2, ["P(sum)", "P(max)"], marks=slow),
        pytest.param("one_rank_clears_a_gradient", 2, ["different collectives"], marks=slow),
        pytest.param("fails_in_a_compiled_call", 2, ["rank 1", "index 9"], marks=slow),
        pytest.param("carries_on_after_a_failed_call", 2, ["different collectives"], marks=slow),
    ],
)
def test_failure_ends_the_job_and_is_explained(launch, tmp_path, name, ranks, words):
    file = tmp_path / "saved"
    job = launch(ranks, JOB, name, file, seconds=SECONDS, check=False)

    assert job.returncode != 0
    assert [word for word in words if word not in job.stderr] == [], job.stderr
    assert not file.exists()


def test_ranks_that_fail_together_keep_their_status(launch):
    job = launch(2, JOB, "all_exit_with_3", seconds=SECONDS, check=False)

    own_output = re.sub(r"(?s)-+\nprterun .*?-{20,}\n", "", job.stderr)  # less Open MPI's notice
    assert (job.returncode, own_output) == (3, "")


def test_stalled_rank_ends_the_job_after_the_timeout(launch):
    job = launch(2, JOB, "stalls", seconds=SECONDS, check=False, env={"DY2ST_TIMEOUT": "1"})

    assert job.returncode != 0
    assert "rank 1 stalled" in job.stderr
    assert "DY2ST_TIMEOUT" in job.stderr


@slow
@pytest.mark.parametrize("name", ["is_busy", "finishes_alone", "catches_an_exit"])
def test_rank_that_is_only_slow_does_not_end_the_job(launch, name):
    job = launch(2, JOB, name, seconds=SECONDS, check=False, env={"DY2ST_TIMEOUT": "1"})

    assert job.returncode == 0, job.stderr


@pytest.mark.parametrize(
    "variables",
    [
        {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "1"},
        {"PMI_SIZE": "2", "PMI_RANK": "1"},
    ],
)
def test_launcher_that_the_library_does_not_know_is_named(launch, variables):
    job = launch(None, JOB, "finishes_alone", seconds=SECONDS, check=False, env=variables)

    assert job.returncode != 0
    assert "rank 1 cannot start" in job.stderr
    assert "another MPI" in job.stderr


@slow
def test_rank_goes_on_alone_if_the_others_wait_outside_dy2st(launch):
    job = launch(2, JOB, "samples_alone_while_the_other_waits_unseen", seconds=SECONDS, check=False)

    assert job.returncode == 0, job.stderr


SIZE = "import dy2st.distributed as dist; print(dist.get_world_size())"
SRUN = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4"}


@pytest.mark.parametrize("variables", [SRUN, {"RANK": "1", "WORLD_SIZE": "2"}])
def test_task_that_cannot_join_its_job_names_the_setting(launch, variables):
    job = launch(None, "-c", SIZE, seconds=SECONDS, check=False, env=variables)

    assert (job.returncode, job.stdout) == (1, "")
    assert "DY2ST_INDEPENDENT_TASKS=1" in job.stderr


@pytest.mark.parametrize(
    "variables",
    [
        SRUN | {"DY2ST_INDEPENDENT_TASKS": "1"},
        {"SLURM_PROCID": "0", "SLURM_NTASKS": "4"},  # a batch script, which runs once
    ],
)
def test_independent_task_runs_alone(launch, variables):
    assert launch(None, "-c", SIZE, seconds=SECONDS, env=variables).stdout == "1\n"


@pytest.mark.skipif(not shutil.which("mpiexec.hydra", path=BIN), reason="needs MPICH")
def test_ranks_join_through_a_port():
    command = [BIN / "mpiexec", "-pmi-port", "-n", "2", sys.executable, "-c", SIZE]
    printed = subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=SECONDS)

    assert printed.count(b"2") == 2


@slow
@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs Linux")
def test_rank_that_exits_before_importing_dy2st_ends_the_job(launch):
    code = "import os\nif os.getenv('PMI_RANK') == '0': import dy2st"
    job = launch(2, "-c", code, seconds=SECONDS, check=False)

    assert job.returncode != 0
    assert "exited before it imported dy2st" in job.stderr


def test_ctrl_c_ends_the_job(is_open_mpi):
    launcher = shutil.which("mpiexec", path=BIN) or "mpiexec"
    with subprocess.Popen(
        [launcher, "-n", "2", sys.executable, JOB, "is_interrupted"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"MPIEXEC_TIMEOUT": "50"},
    ) as job:
        try:
            assert job.stdout.readline() == "waiting\n"
            job.send_signal(signal.SIGINT)
            _, stderr = job.communicate(timeout=SECONDS)
        finally:
            job.terminate()

    assert job.returncode != 0
    assert is_open_mpi or "Ctrl-C" in stderr  # its launcher kills the ranks without telling them
