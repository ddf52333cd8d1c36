"""Meetings, at which ranks compare what they are about to do, and swap a few numbers.

Some calls send no data, so one rank may make them alone: laying out a prompt, say, and drawing a
token. Such a rank *invites* the others. If they come for something else, or are not going to come,
it goes on by itself, and those that need everyone simply meet again.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from dy2st_core.ir.location import is_user_frame
from dy2st_core.ops.collectives import digest_of
from dy2st_core.runtime.mpi.watch import Checks, Group, Watch, different_calls

if TYPE_CHECKING:
    from mpi4py import MPI

_Value = TypeVar("_Value")
# By rank, the numbers that each member brought.
Brought: TypeAlias = dict[int, list[int]]

# A member's card: its digest, whether it could go on alone, and then its numbers.
_CARD_SIZE = 5


class Meetings:
    """This rank's meetings with all its groups."""

    def __init__(self, watch: Watch, communicator: Callable[[Group, str], MPI.Intracomm]) -> None:
        self._watch, self._communicator = watch, communicator
        self._home = os.getpid(), threading.main_thread().ident
        self._abandoned: list[tuple[MPI.Request, NDArray[Any]]] = []

    def attend(
        self, ranks: Sequence[int], digest: int, what: str, numbers: Sequence[int] = ()
    ) -> Brought:
        """Meet, or end the job unless every member comes with the same digest."""
        group = Checks(sorted(ranks))
        while True:
            request, table = self._enter(group, what, [digest, False, *numbers])
            self._watch.wait(request, group, what, barrier=True)
            cards = table.tolist()
            if not any(card[1] for card in cards):
                break
        if any(card[0] != digest for card in cards):
            calls = zip(group, self._communicator(group, what).allgather(what), strict=True)
            self._watch.fail(different_calls(list(calls)))
        return {rank: card[2:] for rank, card in zip(group, cards, strict=True)}

    def invite(
        self, ranks: Sequence[int], what: str, numbers: Sequence[int], anywhere: bool = False
    ) -> Brought | None:
        """Meet, if all come for `what`, and from the same line unless `anywhere`; else None."""
        # Other threads keep no order among themselves, and a forked worker is no rank.
        if not anywhere and (os.getpid(), threading.get_ident()) != self._home:
            return None
        group = Checks(sorted(ranks))
        digest = digest_of(what if anywhere else f"{what} {_call_site()}")
        request, table = self._enter(group, what, [digest, True, *numbers])
        lost = self._abandoned and self._watch.is_in_vain(group)
        if lost or not self._watch.wait(request, group, what, barrier=True, optional=True):
            self._abandoned.append((request, table))
            return None
        cards = table.tolist()
        if any(card[0] != digest for card in cards):
            return None
        return {rank: card[2:] for rank, card in zip(group, cards, strict=True)}

    def confer(self, ranks: Sequence[int], what: str, value: _Value) -> dict[int, _Value]:
        """Each member's Python value."""
        self.attend(ranks, digest_of(what), what)  # Nobody is missing, so blocking is safe.
        group = Checks(sorted(ranks))
        return dict(zip(group, self._communicator(group, what).allgather(value), strict=True))

    def close(self, groups: Sequence[Checks]) -> None:
        """Once all ranks have left, answer the invitations that are still open, as MPI requires."""
        for group in groups:
            for _ in range(self._watch.missed(group)):
                self._abandoned.append(self._enter(group, "", [0, True]))
        for request, _ in self._abandoned:
            request.Wait()

    def _enter(self, group: Checks, what: str, card: list[int]) -> tuple[MPI.Request, NDArray[Any]]:
        from mpi4py import MPI

        comm = self._communicator(group, what)
        table = np.zeros((len(group), _CARD_SIZE), np.int64)
        table[comm.rank, : len(card)] = card
        self._watch.enter(group)
        return comm.Iallgather(MPI.IN_PLACE, [table, MPI.INT64_T]), table


def _call_site() -> list[tuple[str, int]]:
    """The user's functions and lines on the stack. Files may have other paths on other hosts."""
    frame: Any = sys._getframe()
    site = []
    while frame := frame.f_back:
        if is_user_frame(frame):
            site.append((frame.f_code.co_name, frame.f_lineno))
    return site
