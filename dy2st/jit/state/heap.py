"""Reads and writes of Python objects: a read from outside is guarded, and a write is journaled."""

from __future__ import annotations

from typing import Any

from dy2st.jit.state.aliases import Aliases
from dy2st.jit.state.guards import Guards
from dy2st.jit.state.inputs import Held, Inputs
from dy2st.jit.state.journal import Journal
from dy2st.jit.state.places import Answer, Attributes, Contents, DictEntry, Place


class Heap:
    def __init__(self, guards: Guards, journal: Journal, aliases: Aliases, inputs: Inputs) -> None:
        self._guards, self._journal, self._aliases, self._inputs = guards, journal, aliases, inputs
        self.buffer = guards.buffer

    def new(self, thing: Any, /) -> Any:
        """`thing`, which the staged code has just made."""
        self._journal.born(thing)
        return thing

    def observe(self, place: Place) -> Any:
        """Read a place, and guard it if the value came from outside."""
        value = place.get()
        self._guards.watch(place)
        if not self._journal.is_outside(place.owner):
            return value
        if isinstance(place, Contents):
            self._guards.note_whole(place.owner)
        elif self._journal.originals.get(place, value) is value:
            return self._inputs.as_input(self._guards.note(place, value))
        return value

    def observe_whole(self, container: Any) -> None:
        if self._journal.is_outside(container):
            self._guards.note_whole(container)

    def ask_again(self, function: Any, arguments: Any, keywords: Any, answer: Any) -> Any:
        """`answer`, which a library gave from state of its own, and must give before each run."""
        for place, before in self._journal.originals.items():
            if type(place) is not Held and not place.unchanged(before, place.load()):
                return answer  # it may rest on the function's own write, which no guard comes after
        read = self._guards.note(Answer(function, (arguments, keywords)), answer)
        return self._inputs.as_input(read)

    def attributes(self, thing: Any) -> dict[str, Any]:
        """An object's `__dict__`, which is as old as the object."""
        mapping: dict[str, Any] = thing.__dict__
        if self._journal.is_outside(thing):
            self._guards.note(Attributes(thing), mapping)
        else:
            self._journal.born(mapping, like=thing)
        return mapping

    def before_write(self, container: Any, place: Place) -> None:
        """Journal `place`, which belongs to `container`."""
        self._aliases.before_write(container)
        if isinstance(place, (Contents, DictEntry)) and self._journal.is_outside(place.owner):
            self._guards.keep_original(place.owner)
        self._journal.record(place)

    def flush(self, thing: Any) -> None:
        """Code that is not converted is about to read the attributes of `thing`."""
        if self.buffer.values and self._journal.is_outside(thing):
            self.buffer.flush(thing)
            self.buffer.flush(getattr(thing, "__dict__", thing))

    def appended(self, place: Place) -> list[Any] | None:
        """The new items of an outside list that has been appended to and never read."""
        node = self._guards.nodes.get(id(place.owner))
        if node is None or node.guarded_whole or not isinstance(place.owner, list):
            return None
        original, now = self._guards.keep_original(place.owner), place.get()
        return now[len(original) :] if place.unchanged(original, now[: len(original)]) else None

    def name_of(self, place: Place) -> str:
        node = self._guards.nodes.get(id(place.owner))
        if node is None and isinstance(place, DictEntry) and isinstance(place.key, str):
            return place.key
        return place.describe(node.path if node else "")
