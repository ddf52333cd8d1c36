"""What the launcher's environment says about this process, read before MPI is loaded."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

from dy2st_core.runtime import settings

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
# A task's number among those of its host, and how many those are.
_LOCAL_RANKS = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
_LOCAL_SIZES = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")
# Open MPI may have bound each rank to some of the cores, and then says so.
_BOUND = ("OMPI_MCA_orte_bound_at_launch", "PRTE_LAUNCHED")


@dataclass(frozen=True)
class RankEnvironment:
    """One process's place in a job, by the launcher's account."""

    family: str
    rank: int
    size: int | None

    def fits(self, size: int) -> bool:
        """Whether a job of this size can be the one that was launched."""
        return self.size in (None, size) and self.rank < size


def detect() -> RankEnvironment | None:
    """How this process was launched; None if it runs alone."""
    env = os.environ
    if settings.switch(_INDEPENDENT) or env.get(_OWNER, str(os.getpid())) != str(os.getpid()):
        return None
    for family, rank, size in _LAUNCHERS:
        if env.get(rank, "").isdecimal() and (size is None or size in env):
            count = env[size] if size else ""  # MPICH's port mode gives an address in its place
            tasks = int(count) if count.isdecimal() else None
            task = RankEnvironment(family, int(env[rank]), tasks)
            if task.size != 1 or family in MPI_FAMILIES:
                return task
    return None


def local_rank() -> int:
    """This task's number on its host. Unlike `detect`, it also holds for a task that runs alone."""
    return _first_number(_LOCAL_RANKS)


def local_size() -> int:
    """How many tasks this host runs."""
    return _first_number(_LOCAL_SIZES) or 1


def rivals(cores: int) -> int:
    """How many of the host's tasks may use the `cores` that this one may, itself too."""
    if any(name in os.environ for name in _BOUND):
        return math.ceil(local_size() * cores / (os.cpu_count() or cores))
    return local_size()


def _first_number(names: Sequence[str]) -> int:
    texts = (os.environ.get(name, "") for name in names)
    return next((int(text) for text in texts if text.isdecimal()), 0)


def claim() -> None:
    """Mark this process as the rank, so that its children run alone."""
    os.environ[_OWNER] = str(os.getpid())


def mismatch(task: RankEnvironment, library: str) -> str:
    """The message for a launcher whose job the loaded library cannot join."""
    if task.family in MPI_FAMILIES:
        problem = (
            f"the launcher ({task.family}) belongs to another MPI than the library ({library}). "
            "Start the job with the mpiexec that came with the library, or point MPI4PY_LIBMPI at "
            "the launcher's own libmpi."
        )
    else:
        problem = (
            f"{task.family} started it as one of several tasks, which the MPI library "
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
