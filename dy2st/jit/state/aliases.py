"""Which objects may be one and the same at run time, because a branch or a loop chose among them.

Such an object is staged as a new one, so a write to it cannot reach the others. They are marked
stale instead, and only a later use of one is an error.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from dy2st.tensor.engine.handle import Handle
from dy2st_core.ir import Location, StagingError, user_location

_ADVICE = (
    "Which object it is gets decided at run time, so the write cannot be followed. "
    "Write to a copy (`x = x.clone()`), or move the write into the branch or loop."
)


def storage_of(thing: Any) -> Any:
    return thing._root if isinstance(thing, Handle) else thing


class Aliases:
    def __init__(self, is_outside: Callable[[Any], bool]) -> None:
        self._is_outside = is_outside
        self._things: dict[int, Any] = {}
        self._sources: defaultdict[int, list[int]] = defaultdict(list)
        self._choices: defaultdict[int, list[int]] = defaultdict(list)
        self._origins: dict[int, int] = {}
        self.stale: dict[int, Location | None] = {}

    def may_be(self, choice: Any, sources: Iterable[Any]) -> None:
        self._things[id(choice)] = choice
        for source in map(storage_of, sources):
            self._things[id(source)] = source
            self._sources[id(choice)].append(id(source))
            self._choices[id(source)].append(id(choice))

    def may_follow(self, copy: Any, original: Any, leaves: Iterable[Any]) -> None:
        """A `copy` that would share memory with one of `leaves`, were `original` that one."""
        self._things[id(copy)], self._origins[id(copy)] = copy, id(storage_of(original))
        for leaf in map(storage_of, leaves):
            self._choices[id(leaf)].append(id(copy))

    def sources(self, things: Iterable[Any]) -> set[int]:
        """The ids of all that `things` may be, or be views of."""
        found, new = set[int](), {id(storage_of(thing)) for thing in things}
        while new:
            found |= _reachable(new, self._sources)
            new = {self._origins[key] for key in found & self._origins.keys()} - found
        return found

    def candidates(self, things: Iterable[Any]) -> dict[int, Any]:
        """By id, the objects that `things` may be."""
        given = {id(thing): thing for thing in map(storage_of, things)}
        found = _reachable(set(given), self._sources)
        return {key: given[key] if key in given else self._things[key] for key in found}

    def related(self, thing: Any) -> set[int]:
        """The ids of the other objects that `thing` may be."""
        if id(thing) not in self._things:
            return set()
        return _reachable(_reachable({id(thing)}, self._sources), self._choices) - {id(thing)}

    def before_write(self, thing: Any) -> None:
        self.check(thing)
        for key in self.related(thing):
            if self._is_outside(self._things[key]):
                if key not in _reachable({id(thing)}, self._sources):
                    continue
                raise StagingError(
                    "This changes in place something that, on some paths, came from outside the "
                    "compiled function.",
                    _ADVICE,
                )
            self.stale.setdefault(key, user_location())

    def check(self, thing: Any) -> None:
        if id(thing) in self.stale:
            raise StagingError(self.problem(thing), _ADVICE)

    def problem(self, thing: Any) -> str:
        return f"On some paths, this is the object that {self.stale[id(thing)]} changed in place."

    def count_stale(self, among: Callable[[Any], bool]) -> int:
        return sum(among(self._things[key]) for key in self.stale)


def _reachable(start: set[int], edges: dict[int, list[int]]) -> set[int]:
    seen, frontier = set(start), list(start)
    while frontier:
        for key in edges.get(frontier.pop(), ()):
            if key not in seen:
                seen.add(key)
                frontier.append(key)
    return seen
