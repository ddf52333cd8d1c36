"""This process's part in an MPI job: joining it, its groups, and leaving it."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from types import TracebackType
from typing import TYPE_CHECKING

from dy2st_core.ir.mesh import ProcessMesh
from dy2st_core.runtime import settings
from dy2st_core.runtime.mpi import exits, launcher, startup
from dy2st_core.runtime.mpi.meetings import Meetings
from dy2st_core.runtime.mpi.watch import Checks, Group, Watch, end_job
from dy2st_core.runtime.mpi.window import MAX_RANKS, SharedWindow

if TYPE_CHECKING:
    from mpi4py import MPI

_FIRST_MEETING_TAG = 2


class Job:
    """The communicators of a job with more than one rank."""

    def __init__(self, world: MPI.Intracomm, timeout: float) -> None:
        self.rank, self.size = world.rank, world.size
        self.world = world
        self._control = self.world.Dup()
        self.watch = Watch(self._control, timeout)
        everyone = tuple(range(self.size))
        self._communicators = {everyone: self.world, Checks(everyone): self.world.Dup()}
        self.meetings = Meetings(self.watch, self.communicator)
        self._windows: dict[Group, SharedWindow] = {}
        self._neighbours = _share_cores(self.world)
        self._pid = os.getpid()
        self._left = False

    def communicator(self, group: Group, what: str) -> MPI.Intracomm:
        """The communicator whose ranks are `group`, in that order. All members must ask."""
        if group not in self._communicators:
            self._meet(group, what)
            self._communicators[group] = self.world.Create_group(self.world.group.Incl(group))
        return self._communicators[group]

    def window(self, group: Group) -> SharedWindow | None:
        """The group's shared memory, if it is small and on one host. All members must ask."""
        if len(group) > MAX_RANKS or not self._neighbours.issuperset(group):
            return None
        if group not in self._windows:
            comm = self.communicator(group, "all_reduce")
            self._windows[group] = SharedWindow(comm, group, self.watch)
        return self._windows[group]

    def leave(self) -> None:
        """Wait for the other ranks, which end the job if they still needed this one."""
        if self._left or os.getpid() != self._pid:
            return
        self._left = True
        try:
            self.watch.leave(exits.failure())
        except KeyboardInterrupt:
            end_job(self.rank, "it was interrupted (Ctrl-C).", 130)
        self.meetings.close([group for group in self._communicators if isinstance(group, Checks)])
        for window in self._windows.values():
            window.close()

    def report(self, error: BaseException) -> None:
        """End the job for an exception that nothing caught."""
        if os.getpid() != self._pid:
            return
        if isinstance(error, KeyboardInterrupt):
            end_job(self.rank, "it was interrupted (Ctrl-C, KeyboardInterrupt).", 130)
        end_job(self.rank, f"it raised {type(error).__name__}: {error}")

    def _meet(self, group: Group, what: str) -> None:
        """A barrier that can be watched, since making a communicator blocks."""
        self.watch.enter(group)
        leader, others = group[0], group[1:]
        # A tag of the group's own, so that ranks bound for different groups do not meet.
        tag = _FIRST_MEETING_TAG + hash(group) % 32000
        if self.rank == leader:
            requests = [self._control.Irecv(bytearray(), peer, tag) for peer in others]
        else:
            answer = self._control.Irecv(bytearray(), leader, tag)
            requests = [answer, self._control.Isend(b"", leader, tag)]
        for request in requests:
            self.watch.wait(request, group, what, barrier=True)
        if self.rank == leader:
            for peer in others:
                self._control.Send(b"", peer, tag)


def _share_cores(world: MPI.Intracomm) -> frozenset[int]:
    """Divide this host's cores among its ranks, and return those ranks."""
    from mpi4py import MPI

    host = world.Split_type(MPI.COMM_TYPE_SHARED)
    cores = settings.usable_cores()
    neighbours = dict(host.allgather((world.rank, cores)))
    host.Free()
    settings.share_host(len(neighbours), sum(1 for theirs in neighbours.values() if theirs & cores))
    return frozenset(neighbours)


@cache
def current() -> Job | None:
    """The job, which is joined on the first call; None for a process that runs alone."""
    task = launcher.detect()
    if task is not None and task.size != 1:
        launcher.claim()
        if (world := startup.start(task, launcher.timeout())).size > 1:
            job = Job(world, launcher.timeout())
            _guard_exits(job)
            return job
    # A rank's child, or an independent task, has neighbours all the same.
    settings.share_host(launcher.local_size(), launcher.rivals(len(settings.usable_cores())))
    return None


def _guard_exits(job: Job) -> None:
    from mpi4py import MPI

    show = sys.excepthook

    def show_and_end(
        kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        try:
            show(kind, error, trace)
        finally:
            job.report(error)

    sys.excepthook = show_and_end
    exits.observe()
    atexit.register(job.leave)
    # MPI deletes this attribute first thing in a Finalize that the user calls.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: job.leave()), None)


_planned: list[tuple[int, int]] = []


@contextmanager
def planning(rank: int, size: int) -> Iterator[None]:
    """Answer as one rank of a job that does not exist, so that its Programs can be planned."""
    _planned.append((rank, size))
    try:
        yield
    finally:
        _planned.pop()


def rank() -> int:
    """This process's rank; 0 without a launcher."""
    if _planned:
        return _planned[-1][0]
    return 0 if (job := current()) is None else job.rank


def world_size() -> int:
    """The number of ranks; 1 without a launcher."""
    if _planned:
        return _planned[-1][1]
    return 1 if (job := current()) is None else job.size


def busy() -> AbstractContextManager[None]:
    """Mark slow work, such as compiling or saving, that must not be taken for a stall."""
    return nullcontext() if (job := current()) is None else job.watch.busy()


def require_ranks(mesh: ProcessMesh) -> None:
    """Raise unless the job has every rank of `mesh`."""
    if (last := max(mesh.process_ids)) >= (size := world_size()):
        raise ValueError(
            f"The mesh ({mesh}) names rank {last}, but the job has only {size} "
            f"rank{'s' if size > 1 else ''}. Start it with `mpirun -n {last + 1}`, or use a "
            "smaller mesh."
        )


ProcessMesh._current_rank = staticmethod(rank)
