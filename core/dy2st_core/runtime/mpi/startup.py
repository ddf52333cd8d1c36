"""Starting MPI, which blocks until every rank has come: for good, if one has already exited."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from dy2st_core.runtime.mpi import launcher
from dy2st_core.runtime.mpi.launcher import MPI_FAMILIES

if TYPE_CHECKING:
    from mpi4py import MPI

_SECONDS_BETWEEN_LOOKS = 2.0
# Ranks import their modules at unlike speeds, which a short DY2ST_TIMEOUT is not meant to judge.
_LEAST_PATIENCE = 60.0


def start(task: launcher.RankEnvironment, timeout: float) -> MPI.Intracomm:
    """A copy of COMM_WORLD, so that the user's own MPI traffic cannot be mistaken for ours."""
    import mpi4py

    if "mpi4py.MPI" not in sys.modules:
        mpi4py.rc(initialize=False, finalize=True)
        if task.family == "Open MPI":  # Its UCX component only complains about shared windows.
            os.environ.setdefault("OMPI_MCA_osc", "^ucx")
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        problem = launcher.mismatch(task, "none could be loaded")
        raise RuntimeError(f"dy2st: rank {task.rank} cannot start: {problem}") from error

    library = " ".join(MPI.Get_library_version().splitlines()[0].split(",")[0].split())
    built_by = next((name for name in MPI_FAMILIES if library.startswith(name)), None)
    problem = f"dy2st: rank {task.rank} cannot start: {launcher.mismatch(task, library)}"
    if task.family in MPI_FAMILIES and built_by not in (None, task.family):
        raise SystemExit(problem)
    started = threading.Event()
    threading.Thread(target=_watch, args=(task, started, timeout), daemon=True).start()
    try:
        if not MPI.Is_initialized():
            _initialise()
        if not task.fits(MPI.COMM_WORLD.size):
            raise SystemExit(problem)
        return MPI.COMM_WORLD.Dup()
    finally:
        started.set()


def _initialise() -> None:
    from mpi4py import MPI

    # mpi4py's own call holds the interpreter's lock, which would stop the watching thread.
    initialise = ctypes.CDLL(MPI.__file__).MPI_Init_thread
    if initialise(None, None, MPI.THREAD_SERIALIZED, ctypes.byref(ctypes.c_int())):
        raise RuntimeError("MPI could not start.")
    for comm in (MPI.COMM_WORLD, MPI.COMM_SELF):
        comm.Set_errhandler(MPI.ERRORS_RETURN)


def _watch(task: launcher.RankEnvironment, started: threading.Event, timeout: float) -> None:
    deadline = time.monotonic() + max(timeout, _LEAST_PATIENCE)
    while not started.wait(_SECONDS_BETWEEN_LOOKS):
        if _neighbour_exited():
            cause = "another rank of its host exited before it imported dy2st."
        elif time.monotonic() > deadline:
            cause = "it timed out (DY2ST_TIMEOUT) waiting for the other ranks to import dy2st."
        else:
            continue
        print(f"dy2st: rank {task.rank} ends the job: {cause}", file=sys.stderr, flush=True)
        os._exit(1)


def _neighbour_exited() -> bool:
    """Whether a rank of this host is gone. MPICH's launcher overlooks that; Open MPI's does not."""
    parent = Path(f"/proc/{os.getppid()}")
    try:
        if not (parent / "comm").read_text().startswith("hydra_pmi_proxy"):
            return False
        children = (parent / "task" / parent.name / "children").read_text().split()
        return len(children) < launcher.local_size()
    except (OSError, ValueError):
        return False
