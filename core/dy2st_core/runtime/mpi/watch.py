"""Waiting for other ranks without ever hanging.

Plain MPI waits for good when a peer has left or has entered another collective. So each rank
counts the collectives that it has entered in each group, and waits by polling. It sends the others
a note, with its counts, when it leaves and when it has waited for a while. From those notes a
waiting rank can tell that its wait will never end, and who is to blame.
"""

from __future__ import annotations

import os
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NoReturn

if TYPE_CHECKING:
    from mpi4py import MPI

Group = tuple[int, ...]


class Checks(Group):
    """A group's channel for comparing schedules, apart from the one for its data.

    A rank that has abandoned a Program halfway then cannot be taken for one that still runs it.
    """

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Checks) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return ~hash(tuple(self))


_NOTE_TAG = 1
_POLLS_BETWEEN_CHECKS = 256
_SECONDS_BEFORE_NAPPING = 0.25
_SECONDS_BEFORE_TELLING = 1.0
_SECONDS_TO_FOLLOW_A_FAILURE = 5.0

_EVERY_RANK = (
    "Every rank must make the same calls in the same order. That includes numpy(), item(), print "
    "and dy2st.save of a sharded tensor: one rank cannot call them alone."
)


@dataclass(frozen=True)
class _Note:
    state: Literal["waiting", "left", "busy", "running"]
    entered: dict[Group, int]
    # While waiting: the group, if no member can get out before all have come in.
    group: Group = ()
    what: str = ""  # the collective that it waits in, or the failure that it left with


class Watch:
    """One rank's view of who has left, who waits, and who is busy."""

    def __init__(self, control: MPI.Intracomm, timeout: float) -> None:
        self._control = control
        self._rank, self._size = control.rank, control.size
        self._timeout = timeout
        self._entered: Counter[Group] = Counter()
        self._notes: dict[int, _Note] = {}
        self._sends: list[MPI.Request] = []
        self._last_busy = 0.0
        self._busy_depth = 0

    def enter(self, group: Group) -> None:
        """Count one more collective in `group`."""
        self._entered[group] += 1

    def wait(
        self,
        request: MPI.Request,
        group: Group,
        what: str,
        barrier: bool = False,
        patience: float | None = None,
    ) -> bool:
        """Wait for the latest collective of `group`, or end the job if it cannot finish.

        `barrier` says that no member finishes it before all have entered it. With `patience`,
        the result is False if a member will never come, or has not come within so many seconds.
        """
        started, told = 0.0, False
        while True:
            for _ in range(_POLLS_BETWEEN_CHECKS):
                if request.Test():
                    return True
                os.sched_yield()
            now = time.monotonic()
            started = started or now
            if now - started < _SECONDS_BEFORE_NAPPING:
                continue
            if not told and now - started > min(_SECONDS_BEFORE_TELLING, self._timeout / 2):
                binding = group if barrier and patience is None else ()
                self._tell(_Note("waiting", dict(self._entered), binding, what))
                told = True
            self._read_notes()
            waited = now - max(started, self._last_busy)
            if patience is not None and (waited > patience or self._is_in_vain(group)):
                return False
            self._check(group, what, barrier, started)
            time.sleep(0.001)

    def _is_in_vain(self, group: Group) -> bool:
        """Whether, by the notes so far, a member will never enter the group's latest collective."""
        own = _Note("waiting", self._entered, group)
        gone = (peer for peer in self._ranks_in("left") if peer in group)
        return any(self._is_behind(peer, own) for peer in gone) or bool(self._cycle(own))

    def has_left(self, group: Group) -> bool:
        """Whether a member is known to have left the job."""
        return any(peer in group for peer in self._ranks_in("left"))

    def missed(self, group: Group) -> int:
        """How many more collectives of `group` some other rank has entered than this one."""
        counts = (note.entered.get(group, 0) for note in self._notes.values())
        return max(0, max(counts, default=0) - self._entered[group])

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Hold the other ranks' deadlines while this one does slow work of its own."""
        self._busy_depth += 1
        if self._busy_depth == 1:
            self._tell(_Note("busy", {}))
        try:
            yield
        finally:
            self._busy_depth -= 1
            if self._busy_depth == 0:
                self._tell(_Note("running", {}))

    def leave(self, failure: str | None = None) -> None:
        """Tell the others how far this rank came, and stay until they have all finished.

        After a `failure` they get only a moment, which is enough if they are failing too.
        """
        self._tell(_Note("left", dict(self._entered), what=failure or ""))
        deadline = time.monotonic() + _SECONDS_TO_FOLLOW_A_FAILURE
        while self._sends or len(self._ranks_in("left")) < self._size - 1:
            if failure and time.monotonic() > deadline:
                self.fail(f"rank {self._rank} exited early, by {failure}.", stack=False)
            time.sleep(0.001)
            self._read_notes()

    def fail(self, message: str, stack: bool = True) -> NoReturn:
        """End the whole job."""
        where = "".join(traceback.format_list(_user_frames())) if stack else ""
        end_job(self._rank, f"{message}\n{where}".rstrip())

    def _check(self, group: Group, what: str, barrier: bool, started: float) -> None:
        for peer in self._ranks_in("left"):
            if peer in group and self._notes[peer].entered.get(group, 0) < self._entered[group]:
                early = f"rank {peer} exited early"
                waits = f"while rank {self._rank} waits for it in {what}."
                if failure := self._notes[peer].what:
                    self.fail(f"{early}, by {failure}, {waits}")
                self.fail(f"{early}, {waits} {_EVERY_RANK}")
        own = _Note("waiting", self._entered, group, what)
        if barrier and (cycle := self._cycle(own)):
            waits = "; ".join(f"rank {rank} is in {note.what}" for rank, note in cycle)
            self.fail(f"ranks entered different collectives: {waits}. {_EVERY_RANK}")
        now = time.monotonic()
        if self._ranks_in("busy"):
            self._last_busy = now
        if now - max(started, self._last_busy) > self._timeout:
            late = [peer for peer in group if peer != self._rank and self._is_behind(peer, own)]
            names = ", ".join(f"rank {peer}" for peer in late) or "a rank"
            self.fail(
                f"{names} stalled: rank {self._rank} timed out after {self._timeout:g} s "
                f"(DY2ST_TIMEOUT) in {what}."
            )

    def _is_behind(self, peer: int, waiter: _Note) -> bool:
        entered = self._notes[peer].entered if peer in self._notes else {}
        return entered.get(waiter.group, 0) < waiter.entered[waiter.group]

    def _cycle(self, own: _Note) -> list[tuple[int, _Note]]:
        """A ring of ranks, through this one, of which each waits for the next.

        A note may be stale, but not one in such a ring: the last rank waits for this one, so it is
        still where its note says, and so in turn is the rank that waits for it.
        """
        notes = {rank: self._notes[rank] for rank in self._ranks_in("waiting")} | {self._rank: own}
        paths, seen = [[self._rank]], {self._rank}
        for path in paths:
            waiter = notes[path[-1]]
            for peer in waiter.group:
                if peer not in notes:
                    continue
                if notes[peer].entered.get(waiter.group, 0) >= waiter.entered[waiter.group]:
                    continue
                if peer == self._rank:
                    return [(rank, notes[rank]) for rank in path]
                if peer not in seen:
                    seen.add(peer)
                    paths.append([*path, peer])
        return []

    def _ranks_in(self, state: str) -> list[int]:
        return [rank for rank, note in self._notes.items() if note.state == state]

    def _tell(self, note: _Note) -> None:
        self._read_notes()
        peers = (peer for peer in range(self._size) if peer != self._rank)
        self._sends += [self._control.isend((self._rank, note), p, _NOTE_TAG) for p in peers]

    def _read_notes(self) -> None:
        self._sends = [send for send in self._sends if not send.Test()]
        while message := self._control.improbe(tag=_NOTE_TAG):
            peer, note = message.recv()
            if peer in self._ranks_in("busy"):
                self._last_busy = time.monotonic()
            self._notes[peer] = note


def different_calls(calls: Sequence[tuple[int, str]]) -> str:
    """The message for ranks that met in one group with unlike calls."""
    ranks_by_call: dict[str, list[str]] = {}
    for rank, call in calls:
        ranks_by_call.setdefault(call, []).append(str(rank))
    parts = [f"rank {', '.join(ranks)} is in {call}" for call, ranks in ranks_by_call.items()]
    return f"ranks entered different collectives: {'; '.join(parts)}. {_EVERY_RANK}"


def end_job(rank: int, message: str, status: int = 1) -> NoReturn:
    """Say why, and stop every rank."""
    from mpi4py import MPI

    try:
        sys.stdout.flush()
        sys.stderr.write(f"dy2st: rank {rank} ends the job: {message}\n")
        sys.stderr.flush()
        time.sleep(0.2)  # An abort makes the launcher drop the output that it has not yet read.
    finally:
        MPI.COMM_WORLD.Abort(status)


def _user_frames() -> list[traceback.FrameSummary]:
    """The stack, down to the call by which the user's code entered the library."""
    frames = traceback.extract_stack()
    packages = (f"{os.sep}dy2st{os.sep}", f"{os.sep}dy2st_core{os.sep}")
    inside = [any(package in frame.filename for package in packages) for frame in frames]
    last = max((index for index, own in enumerate(inside) if not own), default=len(frames))
    return frames[: last + 1]
