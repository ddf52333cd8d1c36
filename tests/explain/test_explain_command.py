"""`dy2st explain`."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import dy2st

HERE = Path(__file__).parent
TRAIN_GPT = HERE.parents[1] / "examples" / "train_gpt.py"
REQUESTS = {
    "all_reduce": "Iallreduce",
    "all_gather": "Iallgatherv",
    "reduce_scatter": "Ireduce_scatter",
}


@pytest.fixture
def explain(launch, tmp_path):
    def run(source, *options, arguments=(), check=True):
        (tmp_path / "script.py").write_text("import dy2st\n" + textwrap.dedent(source))
        command = ("-m", "dy2st", "explain", *options, "script.py", *arguments)
        return launch(None, *command, cwd=tmp_path, check=check)

    return run


@pytest.mark.slow
def test_the_collectives_are_those_that_mpi_is_asked_for(launch):
    job = HERE / "job_spied.py"
    planned = json.loads(launch(None, "-m", "dy2st", "explain", "--ranks", 4, "--json", job).stdout)

    asked = json.loads(launch(4, job).stdout)

    assert [[REQUESTS[c["kind"]], c["bytes"], c["ranks"]] for c in planned["collectives"]] == asked
    assert {request for request, _, _ in asked} == set(REQUESTS.values())
    assert {collective["file"] for collective in planned["collectives"]} == {str(job)}
    assert planned["parameter_bytes"] == 4 * (128 * 512 + 256 + 128)


def test_the_script_gets_its_arguments_prints_to_stderr_and_stops_at_the_call(explain, tmp_path):
    (tmp_path / "beside.py").write_text("def double(x):\n    return x * 2\n")
    source = """
        import atexit, os, sys, beside
        print(sys.argv[1:], __name__, dy2st.distributed.get_world_size())
        os.write(1, b"from a descriptor")
        atexit.register(print, "at exit")
        try:
            dy2st.to_static(beside.double)(dy2st.ones([6]))
        except Exception:
            pass
        print("too far")
    """
    done = explain(source, "--json", "--ranks", "3", arguments=("--json", "-x"))

    assert json.loads(done.stdout)["flops"] == 6
    assert done.stderr == "['--json', '-x'] __main__ 3\nfrom a descriptorat exit\n"


def test_an_eager_collective_gets_made_up_values_and_a_warning(explain):
    source = """
        import dy2st.distributed as dist
        x = dist.shard_tensor(dy2st.ones([8, 2]), dist.ProcessMesh([0, 1, 2, 3]), [dist.Shard(0)])
        print(x.numpy().shape)
        dy2st.to_static(lambda x: x.sum())(x)
    """
    done = explain(source, "--ranks", "4", "--stage", "partitioned")

    assert "script.py:5 needs data from other ranks" in done.stderr and "(8, 2)" in done.stderr
    assert "float32[2, 2]" in done.stdout and "all_reduce(" in done.stdout


def test_a_script_can_load_a_checkpoint_but_not_overwrite_it(explain, tmp_path):
    source = """
        import dy2st.distributed as dist
        mesh = dist.ProcessMesh([0, 1, 2, 3])
        state = {"x": dist.shard_tensor(dy2st.zeros([8]), mesh, [dist.Shard(0)])}
        dist.load_state_dict(state, "saved")
        print(state["x"]._local_value().tolist())
        dist.save_state_dict(state, "saved")
    """
    dy2st.distributed.save_state_dict({"x": dy2st.arange(8.0) + 1}, tmp_path / "saved")
    before = sorted((tmp_path / "saved").iterdir())

    done = explain(source, "--ranks", "4", check=False)

    assert "[1.0, 2.0]" in done.stderr and "needs other ranks" in done.stderr
    assert sorted((tmp_path / "saved").iterdir()) == before


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        ("x = 1", (), ["ended before it called any compiled"]),
        ("1 / 0", (), ['script.py", line 2', "ZeroDivisionError", "failed before"]),
        (
            "dy2st.to_static(lambda x: x.numpy().tobytes())(dy2st.ones([1]))",
            (),
            ["line 2", "be staged"],
        ),
        ("", ("--html", "script.py"), ["is the script"]),
        ("", ("--html", "nowhere/page.html"), ["folder does not exist"]),
        ("", ("--ranks", "0"), ["not a positive whole number"]),
    ],
)
def test_a_failure_says_why(explain, source, options, expected):
    done = explain(source, *options, check=False)

    assert done.returncode and not done.stdout
    assert all(text in done.stderr for text in expected), done.stderr
    assert "cli/explain.py" not in done.stderr


@pytest.mark.slow
def test_the_c_and_cuda_of_the_example_are_complete_files(launch, tmp_path):
    pytest.importorskip("cupy")
    options = ("--ranks", 2, TRAIN_GPT, "--tp", 2, "--layers", 2, "--width", 16)
    for stage, name in (("c", "step.c"), ("cuda", "step.cu")):
        done = launch(None, "-m", "dy2st", "explain", "--stage", stage, *options)
        (tmp_path / name).write_text(done.stdout)

    subprocess.run(["cc", "-c", "step.c"], cwd=tmp_path, check=True)
    launch(None, HERE.parent / "gpu" / "nvrtc.py", "sm_90", tmp_path / "step.cu")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in kilobytes only on Linux")
def test_six_billion_parameters_on_512_ranks_are_planned_in_two_gigabytes(launch):
    measured = (
        "import resource, sys; from dy2st.cli import main; status = main();"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss); sys.exit(status)"
    )
    job = "--dp 64 --tp 8 --batch 512 --layers 32 --width 4096 --heads 32".split()
    done = launch(
        None, "-c", measured, "explain", "--ranks", 512, "--json", TRAIN_GPT, *job, seconds=600
    )

    plan = json.loads(done.stdout)
    assert plan["parameter_bytes"] == pytest.approx(3.2e9, rel=0.02)
    assert {len(collective["ranks"]) for collective in plan["collectives"]} <= {8, 64, 512}
    assert int(done.stderr.split()[-1]) < 2e6
