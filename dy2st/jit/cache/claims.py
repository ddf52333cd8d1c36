"""Calls that update the same state take turns, and all others overlap.

A compiled call reads its state before it runs and writes it after, so two at once would lose one's
update, as of a counter or of the random generator.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

from dy2st.jit.state.places import Place

# A lock that is free once the call has ended, the call's thread, and the places that it updates
_Turn: TypeAlias = "tuple[threading.Lock, int, frozenset[Hashable]]"


class _Turns:
    """`finished` counts the calls that have given state back, and so may have changed it."""

    def __init__(self) -> None:
        self.finished = 0
        self.queue: list[_Turn] = []


turns = _Turns()


class Claim:
    """The places that each call of one Specialization updates."""

    def __init__(self, places: Iterable[tuple[Any, Any]], position: dict[int, int]) -> None:
        keys = [(id(owner), key) for owner, key in places]
        self._fixed: frozenset[Hashable] = frozenset(key for key in keys if key[0] not in position)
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
        running, queue = threading.Lock(), turns.queue
        turn = running, threading.get_ident(), keys
        with running:
            queue.append(turn)
            try:
                if len(queue) > 1:
                    _wait_for_earlier(turn)
                return call()
            finally:
                turns.finished += 1
                queue.remove(turn)


def _wait_for_earlier(turn: _Turn) -> None:
    _, own_thread, own_keys = turn
    for running, thread, keys in list(turns.queue):
        # A call that is nested in another of this thread's goes before all that wait for that one.
        if thread == own_thread and running.locked():
            return
        if not own_keys.isdisjoint(keys):
            with running:
                pass
