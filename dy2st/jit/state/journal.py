"""Records what staging overwrites, so that an arm, a trip or the whole call can be undone."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dy2st.jit.state.places import Contents, Place
from dy2st.tensor.engine.handle import Cell
from dy2st_core.ir import Location, user_location

# One clock for all stagings, so that a tensor left over from an earlier one counts as outside.
_clock = itertools.count(1)
_OUTSIDE = 0


@dataclass
class _Level:
    start: int
    before: dict[Place, Any] = field(default_factory=dict)


class Journal:
    """Only what is older than the current level is recorded: the rest is that level's own.

    An object of unknown birth counts as made when staging began, which at worst undoes too much.
    """

    def __init__(self, is_outside: Callable[[Any], bool]) -> None:
        self.start = self.now = next(_clock)
        self.originals: dict[Place, Any] = {}  # of outside places, from before the call
        self.lines: dict[Place, Location | None] | None = (
            None  # if asked for: where each is written
        )
        self._is_outside = is_outside
        self._levels = [_Level(self.start)]
        self._births: dict[int, tuple[int, Any]] = {}  # holds the object, so its id stays its own

    def born(self, thing: Any, like: Any = None) -> None:
        birth = self.now if like is None else self.birth(like)
        self._births.setdefault(id(thing), (birth, thing))

    def knows(self, thing: Any) -> bool:
        return id(thing) in self._births

    def birth(self, thing: Any) -> int:
        if isinstance(thing, Cell):
            made = thing._birth
            return made if isinstance(made, int) and made >= self.start else _OUTSIDE
        if id(thing) in self._births:
            return self._births[id(thing)][0]
        return _OUTSIDE if self._is_outside(thing) else self.start

    def is_outside(self, thing: Any) -> bool:
        return self.birth(thing) == _OUTSIDE

    def is_older(self, thing: Any) -> bool:
        """Whether `thing` was there before the arm, trip or call that is being staged."""
        return self.birth(thing) < self._levels[-1].start

    def surely_predates(self, time: int, thing: Any) -> bool:
        is_known = isinstance(thing, Cell) or self.knows(thing) or self.is_outside(thing)
        return is_known and self.birth(thing) <= time

    @property
    def depth(self) -> int:
        return len(self._levels) - 1

    def record(self, place: Place) -> None:
        """`place` may be about to change."""
        if place not in self._levels[-1].before and self.is_older(place.owner):
            self.record_value(place, place.get())

    def record_value(self, place: Place, before: Any) -> None:
        if self.is_older(place.owner):
            self._levels[-1].before.setdefault(place, before)
            if self.is_outside(place.owner):
                self.originals.setdefault(place, before)
                if self.lines is not None and place not in self.lines:
                    self.lines[place] = user_location()

    def write(self, place: Place, value: Any) -> None:
        self.record(place)
        place.set(value)

    def touched(self) -> dict[Place, Any]:
        """The present value of each place that this level has recorded."""
        return {place: place.get() for place in self._levels[-1].before}

    def changed(self) -> list[Place]:
        """The touched places that no longer hold what they did when this level began."""
        touched = self.touched().items()
        return [place for place, now in touched if not place.unchanged(self.before(place), now)]

    def before(self, place: Place) -> Any:
        """What a touched place held when this level began."""
        return self._levels[-1].before[place]

    def undo(self) -> None:
        before = self._levels[-1].before
        restore(before)
        before.clear()

    def level(self) -> _Undoing:
        """Whatever is written within is undone on leaving."""
        depth, self.now = len(self._levels), next(_clock)
        self._levels.append(_Level(self.now))
        return _Undoing(self, depth)

    def unwind(self, depth: int) -> None:
        """Undo the levels from `depth` on. After an interrupt, some may not have been left."""
        while len(self._levels) > max(depth, 1):
            self.undo()
            self._levels.pop()
        if not depth:
            self.undo()

    def showing(self, values: dict[Place, Any]) -> _Undoing:
        """Put values in their places for a moment, to look at the heap as an arm left it."""
        depth = len(self._levels)
        self._levels.append(_Level(self._levels[-1].start, {p: p.get() for p in values}))
        restore(values)
        return _Undoing(self, depth)


class _Undoing(NamedTuple):
    journal: Journal
    depth: int

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self.journal.unwind(self.depth)


def restore(values: dict[Place, Any]) -> None:
    # A dict's keys can be put in order only once they are all back.
    for place in sorted(values, key=lambda place: isinstance(place, Contents)):
        if not place.unchanged(place.get(), values[place]):
            place.set(values[place])
