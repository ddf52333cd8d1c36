"""`dy2st doctor`."""

import os
import sys
from pathlib import Path

import pytest

PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture
def doctor(launch):
    def run(**env):
        done = launch(None, "-m", "dy2st", "doctor", env={"PATH": PATH, **env}, check=False)
        assert "Traceback" not in done.stderr
        return done

    return run


def problems(done):
    """The fix for each problem, by its topic."""
    lines = done.stdout.splitlines()
    pairs = zip(lines, lines[1:], strict=False)
    return {line[9:23].strip(): fix.strip() for line, fix in pairs if line.startswith("problem")}


def test_a_sound_installation_passes_without_a_gpu(doctor):
    done = doctor(CUDA_VISIBLE_DEVICES="")

    assert done.returncode == 0, done.stdout
    topics = {line[9:23].strip() for line in done.stdout.splitlines()}
    assert {"C compiler", "vector width", "BLAS", "MPI library", "MPI launcher"} <= topics
    assert {"GPU", "cache"} <= topics


def test_each_problem_comes_with_its_fix(doctor, tmp_path, is_open_mpi):
    launcher = tmp_path / "mpirun"
    other = "HYDRA build details" if is_open_mpi else "mpirun (Open MPI) 5.0.3"
    launcher.write_text(f"#!/bin/sh\necho '{other}'\n")
    launcher.chmod(0o700)
    (tmp_path / "file").touch()

    done = doctor(
        PATH=f"{tmp_path}{os.pathsep}{PATH}",
        CC="false",
        DY2ST_CACHE_DIR=str(tmp_path / "file"),
        DY2ST_NUM_THREADS="many",
    )

    fixes = problems(done)
    assert done.returncode == 1 and "found 4 problems" in done.stderr
    assert "install gcc" in fixes["C compiler"] and "unset" in fixes["settings"]
    assert str(Path(sys.executable).parent / "mpiexec") in fixes["MPI launcher"]
    assert "DY2ST_CACHE_DIR" in fixes["cache"]


def test_a_missing_mpi_library_is_a_problem(doctor, tmp_path):
    done = doctor(MPI4PY_LIBMPI=str(tmp_path / "libmpi.so"))
    assert "dy2st[mpich]" in problems(done)["MPI library"]
