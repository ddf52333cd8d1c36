"""How long a compiled function keeps an Entry.

An Entry holds the tensors that it is bound to. If the function held the Entry in turn, a model that
was only passed in would live as long as the function. So such an Entry belongs to one of the
model's own tensors, and both are collected together.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable

from dy2st.jit.entries.entry import Entry
from dy2st.tensor.handle import Cell


class Lease:
    """`lease.entry()` is the Entry, or None once it has been collected."""

    def __init__(self, entry: Entry) -> None:
        self.entry = weakref.ref(entry)
        self._held: Entry | None = entry
        self._release: weakref.finalize[..., Lease] | None = None

    def hand_to(self, cells: Iterable[Cell]) -> None:
        """The Entry cannot apply again once `cells` are gone. The largest is the one to follow."""
        entry = self.entry()
        owner = max(cells, key=lambda cell: math.prod(cell._value.shape), default=None)  # type: ignore[arg-type]
        if owner is None or entry is None:
            return
        owner._dependents = [*owner._dependents, entry]
        if self._release is not None:
            self._release()
        self._release = weakref.finalize(self, _take_back, weakref.ref(owner), self.entry)
        self._release.atexit, self._held = False, None


def _take_back(owner: weakref.ref[Cell], entry: weakref.ref[Entry]) -> None:
    if (cell := owner()) is not None and (held := entry()) is not None:
        kept = list(cell._dependents)
        kept.remove(held)
        cell._dependents = kept
