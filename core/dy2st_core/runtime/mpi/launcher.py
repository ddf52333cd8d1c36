"""What the launcher's environment says about this process, read before MPI is loaded."""

from __future__ import annotations

import os
from dataclasses import dataclass

# A rank's children inherit the launcher's variables, but they are not ranks.
_OWNER = "DY2ST_RANK_PID"


@dataclass(frozen=True)
class Launch:
    """One process's place in a job, by the launcher's account."""

    family: str
    rank: int
    size: int | None


def detect() -> Launch | None:
    """How this process was launched; None if it runs alone."""
    env = os.environ
    if env.get(_OWNER, str(os.getpid())) != str(os.getpid()):
        return None
    if "OMPI_COMM_WORLD_SIZE" in env:
        rank = env.get("OMPI_COMM_WORLD_RANK", "0")
        return Launch("Open MPI", int(rank), int(env["OMPI_COMM_WORLD_SIZE"]))
    if "PMI_SIZE" in env:
        return Launch("MPICH", int(env.get("PMI_RANK", "0")), int(env["PMI_SIZE"]))
    if "PMIX_RANK" in env:
        tasks = env.get("SLURM_STEP_NUM_TASKS")
        return Launch("PMIx", int(env["PMIX_RANK"]), None if tasks is None else int(tasks))
    return None


def claim() -> None:
    """Mark this process as the rank, so that its children run alone."""
    os.environ[_OWNER] = str(os.getpid())


def mismatch(launch: Launch, library: str) -> str:
    """The message for a launcher that does not belong to the loaded library."""
    return (
        f"the launcher ({launch.family}) belongs to another MPI than the library ({library}). "
        "Start the job with the mpiexec that came with the library, or point MPI4PY_LIBMPI at "
        "the launcher's own libmpi."
    )


def timeout() -> float:
    """How many seconds a rank waits for the others before it ends the job."""
    text = os.environ.get("DY2ST_TIMEOUT", "1800")
    try:
        seconds = float(text)
    except ValueError:
        seconds = 0
    if not seconds > 0:
        raise ValueError(f"DY2ST_TIMEOUT must be a positive number of seconds, not {text!r}.")
    return seconds
