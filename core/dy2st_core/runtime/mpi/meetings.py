"""Meetings, at which ranks compare what they are about to do, and swap a few numbers.

Some calls send no data, so one rank may make them alone: laying out a prompt, say, and drawing a
token. Such a rank *invites* the others. When ranks meet that have come for different things, those
with the least claim to company go on by themselves, and the rest meet again.
"""

from __future__ import annotations

import itertools
import math
import os
import sys
import threading
from collections import Counter, defaultdict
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

# A member's card: its digest, its claim to company, and then its numbers.
_CARD_SIZE = 7
# Claims, above a count of visits: the others came here before; they should come; they must come.
_USUAL, _EXPECTED, _REQUIRED = 1 << 60, 1 << 61, 1 << 62
# The others may be waiting where this rank cannot see it, as in a barrier of the user's own.
_SECONDS_OF_PATIENCE = 5.0


class Meetings:
    """This rank's meetings with all its groups."""

    def __init__(self, watch: Watch, communicator: Callable[[Group, str], MPI.Intracomm]) -> None:
        self._watch, self._communicator = watch, communicator
        self._home = os.getpid(), threading.main_thread().ident
        self._usual: set[int] = set()
        # The invitations from each line since all last met, so that a loop's trips do not mix.
        self._visits: dict[Group, Counter[int]] = defaultdict(Counter)
        self._abandoned: dict[Group, list[tuple[MPI.Request, NDArray[Any]]]] = defaultdict(list)

    def attend(
        self, ranks: Sequence[int], digest: int, what: str, numbers: Sequence[int] = ()
    ) -> Brought:
        """Meet, or end the job unless every member comes with the same digest."""
        group = Checks(sorted(ranks))
        self._home = self._home[0], threading.get_ident()
        self._visits.pop(group, None)
        while True:
            request, table = self._enter(group, what, [digest, _REQUIRED, *numbers])
            self._watch.wait(request, group, what, barrier=True)
            cards = table.tolist()
            if all(card[1] == _REQUIRED for card in cards):
                break
        if any(card[0] != digest for card in cards):
            calls = zip(group, self._communicator(group, what).allgather(what), strict=True)
            self._watch.fail(different_calls(list(calls)))
        return {rank: card[2:] for rank, card in zip(group, cards, strict=True)}

    def invite(
        self,
        ranks: Sequence[int],
        what: str,
        numbers: Sequence[int],
        expected: bool = False,
        patient: bool = False,
    ) -> Brought | None:
        """Meet, if all come for `what`; else None. Unless `expected`, they come from one line.

        Where they have never come before, this rank waits only briefly, unless it is `patient`.
        """
        # Other threads keep no order with the one that communicates, and a forked one is no rank.
        if (os.getpid(), threading.get_ident()) != self._home:
            return None
        group, errand = Checks(sorted(ranks)), digest_of(what if expected else what + call_site())
        digest, claim = errand, _EXPECTED
        if not expected:
            visit = self._visits[group][errand] = self._visits[group][errand] + 1
            digest, claim = errand + visit, visit + _USUAL * (errand in self._usual)
        patience = math.inf if patient or claim >= _USUAL else _SECONDS_OF_PATIENCE
        unanswered = self._abandoned[group]
        unanswered[:] = [entry for entry in unanswered if not entry[0].Test()]
        if unanswered and (patience < math.inf or self._watch.has_left(group)):
            return None
        while True:
            request, table = self._enter(group, what, [digest, claim, *numbers])
            if not self._watch.wait(request, group, what, barrier=True, patience=patience):
                unanswered.append((request, table))
                return None
            cards = table.tolist()
            if all(card[0] == digest for card in cards):
                self._usual.update(() if expected else [errand])
                return {rank: card[2:] for rank, card in zip(group, cards, strict=True)}
            if claim == min(card[1] for card in cards):
                return None

    def confer(self, ranks: Sequence[int], what: str, value: _Value) -> dict[int, _Value]:
        """Each member's Python value."""
        self.attend(ranks, digest_of(what), what)  # Nobody is missing, so blocking is safe.
        group = Checks(sorted(ranks))
        return dict(zip(group, self._communicator(group, what).allgather(value), strict=True))

    def close(self, groups: Sequence[Checks]) -> None:
        """Once all ranks have left, answer the invitations that are still open, as MPI requires."""
        for group in groups:
            for _ in range(self._watch.missed(group)):
                self._abandoned[group].append(self._enter(group, "", [0, 0]))
        for request, _ in itertools.chain(*self._abandoned.values()):
            request.Wait()

    def _enter(self, group: Checks, what: str, card: list[int]) -> tuple[MPI.Request, NDArray[Any]]:
        from mpi4py import MPI

        comm = self._communicator(group, what)
        table = np.zeros((len(group), _CARD_SIZE), np.int64)
        table[comm.rank, : len(card)] = card
        self._watch.enter(group)
        return comm.Iallgather(MPI.IN_PLACE, [table, MPI.INT64_T]), table


def call_site() -> str:
    """The user's functions and lines on the stack. Files may have other paths on other hosts."""
    frame: Any = sys._getframe()
    site = []
    while frame := frame.f_back:
        if is_user_frame(frame):
            site.append((frame.f_code.co_name, frame.f_lineno))
    return repr(site)
