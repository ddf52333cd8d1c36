"""What every test gets: a private kernel cache, verified Programs, and real MPI ranks."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import pytest

from dy2st_core.pipeline import Compilation

Launch = Callable[..., subprocess.CompletedProcess[str]]

# Open MPI refuses root and more ranks than cores, and MPICH rejects the flags that allow them.
OPEN_MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,sm",  # all ranks are on this host, which may have no network
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def pytest_configure(config: pytest.Config) -> None:
    """Start each run from an empty kernel cache, which its workers and subprocesses inherit."""
    Compilation.verifies = True
    if hasattr(config, "workerinput"):
        return
    os.environ.update(OPEN_MPI_SETTINGS)
    folder = tempfile.mkdtemp(prefix="dy2st-kernels-")
    os.environ["DY2ST_CACHE_DIR"] = folder
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def _launch(
    ranks: int | None,
    *arguments: object,
    seconds: float = 120,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    check: bool = True,
) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, *map(str, arguments)]
    if ranks is not None:
        launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
        command = [launcher, "-n", str(ranks), *command]
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        start_new_session=True,
    ) as job:
        try:
            stdout, stderr = job.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            stdout, stderr = _stop(job)
            pytest.fail(f"{command} still ran after {seconds} s\n{stdout}\n{stderr}")
        except BaseException:
            _stop(job)
            raise
    if check and job.returncode:
        pytest.fail(f"{command} exited with {job.returncode}\n{stdout}\n{stderr}")
    return subprocess.CompletedProcess(command, job.returncode, stdout, stderr)


def _stop(job: subprocess.Popen[str]) -> tuple[str, str]:
    # The launcher puts ranks in groups of their own, so it must get the chance to end them.
    for request in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, request)
        with contextlib.suppress(subprocess.TimeoutExpired):
            return job.communicate(timeout=5)
    return "", ""


@pytest.fixture(scope="session")
def launch() -> Launch:
    """`launch(ranks, script, *arguments, seconds=120, env=None, cwd=None, check=True)`.

    Runs Python on that many MPI ranks, or with no launcher if `ranks` is None, and returns the
    finished process. The test fails if time runs out or, under `check`, if the job does.
    """
    return _launch


@pytest.fixture(scope="session")
def is_open_mpi() -> bool:
    return (Path(sys.executable).parent / "ompi_info").exists()
