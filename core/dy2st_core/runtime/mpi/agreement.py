"""Steps that ranks take together, outside any Program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from dy2st_core.ops.collectives import digest_of
from dy2st_core.runtime.mpi import job as jobs
from dy2st_core.runtime.mpi.meetings import Brought
from dy2st_core.runtime.mpi.transport import check_schedule

__all__ = ["attend", "confer", "differences", "invite", "meet", "share", "together"]

_Value = TypeVar("_Value")


def meet(what: str, details: str = "") -> None:
    """A barrier of all ranks, which ends the job unless they all give the same arguments."""
    if jobs.world_size() > 1:
        digest = digest_of(what + details)
        shown = f"{what} (arguments {digest % 10**6})" if details else what
        check_schedule(ranks=tuple(range(jobs.world_size())), digest=digest, what=shown)


def attend(ranks: Sequence[int], digest: int, what: str, numbers: Sequence[int]) -> Brought | None:
    """Each member's `numbers`. The job ends unless all bring `digest`. None while planning."""
    job = jobs.current()
    return None if job is None else job.meetings.attend(ranks, digest, what, numbers)


def invite(
    ranks: Sequence[int],
    what: str,
    numbers: Sequence[int],
    expected: bool = False,
    patient: bool = False,
) -> Brought | None:
    """Each member's `numbers`, if all come for `what`. See `Meetings.invite`."""
    job = jobs.current()
    if job is None or len(ranks) == 1 or job.rank not in ranks:
        return None
    return job.meetings.invite(ranks, what, numbers, expected, patient)


def differences(
    ranks: Sequence[int], what: str, numbers: Sequence[int], expected: bool = False
) -> list[bool]:
    """For each of `numbers`, whether the members differ in it. Empty unless all come for `what`."""
    brought = invite(ranks, what, numbers, expected) or {}
    return [len(set(column)) > 1 for column in zip(*brought.values(), strict=True)][: len(numbers)]


def confer(ranks: Sequence[int], what: str, value: _Value) -> dict[int, _Value]:
    """Each member's Python value."""
    job = jobs.current()
    assert job is not None
    return job.meetings.confer(ranks, what, value)


def share(what: str, value: _Value) -> list[_Value]:
    """Every rank's Python value."""
    meet(what)  # After it nobody is missing, so the blocking call is safe.
    job = jobs.current()
    return [value] if job is None else job.world.allgather(value)


def together(what: str, work: Callable[[], _Value]) -> list[_Value]:
    """Every rank's result of `work`, which may be slow. If it fails on one, it raises on all."""
    results, failure = [], None
    try:
        with jobs.busy():
            results.append(work())
    except Exception as error:
        failure = error
    kind = next((k for k in (FileNotFoundError, OSError) if isinstance(failure, k)), ValueError)
    reports = share(what, (results, kind, str(failure)))
    if failure is not None:
        raise failure
    for rank, (results, kind, message) in enumerate(reports):
        if not results:
            raise kind(f"On rank {rank}: {message}")
    return [results[0] for results, _, _ in reports]
