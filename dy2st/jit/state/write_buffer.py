"""Keeps staging's writes to outside objects out of other threads' sight.

A write that staging makes for real has to be undone, and that would erase what another thread has
written since. So it stays in a buffer, which only this thread's places see. An object is *flushed*,
and written for real from then on, once code that is not converted is about to look at it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from dy2st.jit.state.places import UNSET, Closure, Contents, DictEntry, Place, Slot
from dy2st.jit.state.undecided import Unbound


class WriteBuffer:
    def __init__(self, is_outside: Callable[[Any], bool]) -> None:
        self._is_outside = is_outside
        self.values: dict[Place, Any] = {}
        self._by_owner: defaultdict[int, list[Place]] = defaultdict(list)
        self._flushed: set[Place | int] = set()  # places, and the ids of whole objects
        self._overwritten: dict[Place, Any] = {}  # what was really there, when it was flushed
        self._added: set[Place] = set()

    def hold(self, place: Place, value: Any) -> bool:
        """Take a write, unless it has to be made for real."""
        is_list = type(place) is Contents and isinstance(place.owner, list)
        if not (is_list or type(place) in (DictEntry, Slot, Closure)):
            return False
        if id(place.owner) in self._flushed or place in self._flushed:
            return False
        if not self._is_outside(place.owner):
            return False
        if place not in self.values:
            self._by_owner[id(place.owner)].append(place)
            if place.load() is UNSET:
                self._added.add(place)
        if place in self._added:  # Python looks for keys and attributes in the real object
            if place.load() is self.values.get(place, UNSET):
                place.store(value)
        elif value is UNSET or isinstance(value, Unbound):
            self.flush_place(place)
            return False
        self.values[place] = value
        return True

    def flush(self, owner: Any) -> None:
        self._flushed.add(id(owner))
        for place in self._by_owner.pop(id(owner), ()):
            self.flush_place(place)

    def flush_all(self) -> None:
        for place in list(self.values):
            self.flush_place(place)

    def flush_place(self, place: Place) -> None:
        self._flushed.add(place)
        if place in self.values:
            if place not in self._added:
                self._overwritten[place] = place.load()
            place.store(self.values.pop(place))

    def discard(self) -> None:
        """Call once the journal has undone everything."""
        for place, value in self._overwritten.items():
            place.store(value)
        for collection in (self.values, self._by_owner, self._flushed, self._added):
            collection.clear()
        self._overwritten.clear()
