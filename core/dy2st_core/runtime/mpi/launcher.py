"""What the launcher's environment says about this process, read before MPI is loaded."""

from __future__ import annotations

import os
from dataclasses import dataclass

MPI_FAMILIES = ("Open MPI", "MPICH")

# A rank's children inherit the launcher's variables, but they are not ranks.
_OWNER = "DY2ST_RANK_PID"
_INDEPENDENT = "DY2ST_INDEPENDENT_TASKS"

# For each launcher, the variables that hold a task's rank and the number of tasks. Those that come
# with an MPI are first, since they may themselves run within a task of the others.
_LAUNCHERS = (
    ("Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MPICH", "PMI_RANK", "PMI_SIZE"),
    ("MPICH", "PMI_ID", "PMI_PORT"),
    ("PMIx", "PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
    ("PMIx", "PMIX_RANK", None),
    ("mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ("jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
    ("PALS", "PALS_RANKID", None),
    ("aprun", "ALPS_APP_PE", None),
    ("paddle.distributed.launch", "PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"),
    ("torchrun", "RANK", "WORLD_SIZE"),
)


@dataclass(frozen=True)
class Launch:
    """One process's place in a job, by the launcher's account."""

    family: str
    rank: int
    size: int | None

    def fits(self, size: int) -> bool:
        """Whether a job of this size can be the one that was launched."""
        return self.size in (None, size) and self.rank < size


def detect() -> Launch | None:
    """How this process was launched; None if it runs alone."""
    env = os.environ
    if (independent := env.get(_INDEPENDENT) or "0") not in ("0", "1"):
        raise ValueError(f"{_INDEPENDENT} is {independent!r}, but must be '0' or '1'.")
    if independent == "1" or env.get(_OWNER, str(os.getpid())) != str(os.getpid()):
        return None
    for family, rank, size in _LAUNCHERS:
        if env.get(rank, "").isdecimal() and (size is None or size in env):
            count = env[size] if size else ""  # MPICH's port mode gives an address in its place
            launch = Launch(family, int(env[rank]), int(count) if count.isdecimal() else None)
            if launch.size != 1 or family in MPI_FAMILIES:
                return launch
    return None


def claim() -> None:
    """Mark this process as the rank, so that its children run alone."""
    os.environ[_OWNER] = str(os.getpid())


def mismatch(launch: Launch, library: str) -> str:
    """The message for a launcher whose job the loaded library cannot join."""
    if launch.family in MPI_FAMILIES:
        problem = (
            f"the launcher ({launch.family}) belongs to another MPI than the library ({library}). "
            "Start the job with the mpiexec that came with the library, or point MPI4PY_LIBMPI at "
            "the launcher's own libmpi."
        )
    else:
        problem = (
            f"{launch.family} started it as one of several tasks, which the MPI library "
            f"({library}) cannot reach, so each would run alone as rank 0. Start the job with the "
            "library's mpiexec, or with `srun --mpi=pmi2` or `--mpi=pmix`."
        )
    return f"{problem} If the tasks are meant to be independent, set {_INDEPENDENT}=1."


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
