"""Calls that update the same state take turns, and all others overlap.

A compiled call reads its state before it runs and writes it after, so two at once would lose one's
update, as of a counter or of the random generator.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any

from dy2st.jit.state.places import Place


class _Turns:
    """`finished` counts the calls that have given state back, and so may have changed it."""

    def __init__(self) -> None:
        self.finished = 0
        self.lock = threading.Lock()
        self.taken: list[tuple[int, Collection[Hashable], threading.Lock]] = []


turns = _Turns()


class Claim:
    """The places that each call of one Entry updates."""

    def __init__(self, places: Iterable[tuple[Any, Any]], position: dict[int, int]) -> None:
        keys = [(id(owner), key) for owner, key in places]
        self._fixed = frozenset(key for key in keys if key[0] not in position)
        self._floating = [(position[owner], key) for owner, key in keys if owner in position]

    @classmethod
    def of(
        cls, cells: Iterable[Any], places: Iterable[Place], position: dict[int, int]
    ) -> Claim | None:
        updated = [*((cell, None) for cell in cells), *((p.owner, p.key) for p in places)]
        return cls(updated, position) if updated else None

    def run(self, floating: Sequence[Any], call: Callable[[], Any]) -> Any:
        keys = self._fixed
        if self._floating:
            keys = keys.union([(id(floating[index]), key) for index, key in self._floating])
        turn = thread, _, running = threading.get_ident(), keys, threading.Lock()
        with running:
            try:
                while (other := _take(turn)) is not None:
                    with other:  # is free once that call has ended
                        pass
                return call()
            finally:
                with turns.lock:
                    turns.taken = [each for each in turns.taken if each is not turn]
                    turns.finished += 1


def _take(turn: tuple[int, Collection[Hashable], threading.Lock]) -> threading.Lock | None:
    """Take the turn; or give what to wait for. A thread never waits for its own calls."""
    thread, keys, _ = turn
    with turns.lock:
        for other, taken, running in turns.taken:
            if other != thread and running.locked() and not frozenset(keys).isdisjoint(taken):
                return running
        turns.taken.append(turn)
    return None
