"""A Program for each rank that `squeeze` may give, where that depends on an open size.

Each case checks its own guesses, so a wrong one is never silent, and the loaded layer goes on to
the next. The only question here is which cases are worth storing.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeVar

from dy2st_core.ir import Location, user_location

_Staged = TypeVar("_Staged")
_MOST_CHOICES, _MOST_CASES = 3, 12


class _Question(NamedTuple):
    axis: int
    line: Location | None
    repeat: int  # how often that line has asked about that axis before


class Guesser:
    """Says whether a size is 1. Questions whose first `grain` fields agree get one answer."""

    def __init__(self, grain: int = 3, given: dict[Hashable, bool] | None = None) -> None:
        self.grain, self.answers = grain, dict(given or {})
        self.asked: list[tuple[_Question, bool]] = []
        self._repeats: Counter[tuple[int, Location | None]] = Counter()

    def __call__(self, axis: int, usually: bool) -> bool:
        place = axis, user_location()
        question = _Question(*place, self._repeats[place])
        self._repeats[place] += 1
        self.asked.append((question, self.answers.setdefault(question[: self.grain], usually)))
        return self.asked[-1][1]

    def again(self) -> Guesser:
        return Guesser(self.grain, self.answers)


def each_case(stage: Callable[[Guesser], _Staged]) -> list[_Staged]:
    """What `stage` gives for each set of answers that it can be staged with, the usual first."""
    found: dict[tuple[bool, ...], _Staged] = {}
    errors: list[Exception] = []

    def attempt(guesser: Guesser) -> Guesser:
        try:
            staged = stage(guesser)
        except Exception as error:  # eager mode may well fail on that rank too
            errors.append(error)
        else:
            found.setdefault(tuple(answer for _, answer in guesser.asked), staged)
        return guesser

    usual = attempt(Guesser())
    # Many questions are mostly about one size, as when each block of a network squeezes its batch.
    grain = next(g for g in (3, 2, 1, 0) if len({q[:g] for q, _ in usual.asked}) <= _MOST_CHOICES)
    waiting = deque([(usual if grain == usual.grain else attempt(Guesser(grain)), 0)])
    while waiting:
        earlier, settled = waiting.popleft()
        answers = list(earlier.answers.items())
        for index, (key, answer) in list(enumerate(answers))[settled:]:
            if len(found) + len(errors) < _MOST_CASES:
                other = Guesser(grain, dict([*answers[:index], (key, not answer)]))
                waiting.append((attempt(other), index + 1))
    if not found:
        raise errors[0]
    return list(found.values())
