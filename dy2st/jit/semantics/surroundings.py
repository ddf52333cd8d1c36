"""What a Python function can reach by name, for one that is called while compiled code runs.

By then staging has undone its writes, and has not yet replayed them. So what the call has made must
be put back for the function, and what the call has changed outside cannot be shown to it.
"""

from __future__ import annotations

import types
from collections.abc import Iterable, Iterator
from typing import Any

from dy2st.jit.policy import is_converted, is_user_class
from dy2st.jit.semantics.variables import module_of, names_used
from dy2st.jit.state import kinds
from dy2st.jit.state.arrays import StagedArray
from dy2st.jit.state.inputs import Held
from dy2st.jit.state.places import UNSET, Closure, Contents, DictEntry, Place, Slot
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import refuse_staged_text
from dy2st.jit.state.undecided import is_undecided
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.staged_containers import StagedList
from dy2st_core.ir import StagingError

_UNNAMED = ("__call__", "__getattr__", "__getitem__", "__iter__")  # called with no mention


class Surroundings:
    """Of `roots`, which are functions and their arguments. Attributes count if code names them."""

    def __init__(self, session: Session, roots: Iterable[Any]) -> None:
        self._session = session
        self.own: list[Place] = []  # the variables and attributes that this call has made
        self.outside: list[Place] = []
        self.others: list[Any] = []  # outside objects with no places, such as tensors
        self._names, self._seen = set(_UNNAMED), dict[tuple[int, bool], Any]()
        self._objects: list[tuple[Any, set[str]]] = []  # with the names that have been followed
        frontier = [(root, True) for root in roots]
        while frontier:
            for thing, is_own in frontier:
                frontier += self._visit(thing, is_own)
            frontier = [found for each in self._objects for found in self._attributes(*each)]

    def owners(self) -> set[int]:
        """The ids of the outside objects whose places it could write."""
        attributes = (
            vars(x) for x, _ in self._objects if type(getattr(x, "__dict__", None)) is dict
        )
        objects = (thing for thing, _ in self._objects)
        return {*map(id, (*attributes, *objects)), *(id(place.owner) for place in self.outside)}

    def _visit(self, thing: Any, is_own: bool) -> Iterator[tuple[Any, bool]]:
        """`is_own` if this call holds it, so that its present value can be passed to the run."""
        session = self._session
        refuse_staged_text(thing)
        if kinds.is_constant(thing) or (id(thing), is_own) in self._seen:
            return
        self._seen[id(thing), is_own] = thing
        if is_own and isinstance(thing, (Handle, Number, StagedArray)):
            return
        if is_undecided(thing) or isinstance(thing, StagedList):
            _refuse("a value whose class or length the run decides")
        is_made = session.journal.knows(thing) or (is_own and not session.journal.is_outside(thing))
        if type(thing) is not tuple:
            session.guards.pin(thing)
        if isinstance(thing, Handle):
            held = session.inputs.cells.get(id(thing))
            if not session.journal.is_outside(thing) or (held and held.current is not held.staged):
                _refuse(f"`{session.heap.name_of(Held(thing))}`, which this call computes")
            self.others.append(thing)
        elif isinstance(thing, (Number, StagedArray)):
            _refuse("a value that this call computes")
        elif isinstance(thing, types.FunctionType):
            yield from self._variables(thing)
        elif isinstance(thing, kinds.CONTAINERS):
            yield from self._items(thing, is_own and (is_made or type(thing) is tuple))
        elif isinstance(thing, (staticmethod, classmethod, property)):
            yield getattr(thing, "__func__", None) or getattr(thing, "fget", None), False
        elif parts := kinds.wrapped_by(thing):
            yield from ((part, False) for part in parts)
        elif _has_users_attributes(thing):
            self._objects.append((thing, set()))
            bases = thing.__mro__[1:] if isinstance(thing, type) else [type(thing)]
            yield from ((base, False) for base in bases)
        else:
            self.others.append(thing)

    def _variables(self, function: types.FunctionType) -> Iterator[tuple[Any, bool]]:
        if not is_converted(module_of(function)):
            return
        code = function.__code__
        self._names.update(_names_in(code))
        cells = zip(function.__closure__ or (), code.co_freevars, strict=True)
        yield from (self._follow(Closure(cell, name)) for cell, name in cells)
        for name in names_used(code, ("LOAD", "STORE"), nested=True):
            if name not in code.co_freevars:
                yield self._follow(DictEntry(function.__globals__, name))
        yield function.__defaults__, False
        yield tuple((function.__kwdefaults__ or {}).values()), False

    def _items(self, container: Any, is_own: bool) -> Iterator[tuple[Any, bool]]:
        if isinstance(container, dict) and not is_own:
            yield from (self._follow(DictEntry(container, key), False) for key in [*container])
        elif isinstance(container, (dict, *kinds.SEQUENCES)):
            is_copied = is_own and isinstance(container, (dict, list, tuple))
            yield from ((part, is_copied) for part in (kinds.parts_of(container) or {}).values())
        if not is_own and not isinstance(container, tuple):
            self._follow(Contents(container), False)

    def _attributes(self, thing: Any, followed: set[str]) -> Iterator[tuple[Any, bool]]:
        names = self._names - followed
        followed |= names
        is_made = self._session.journal.knows(thing)
        if isinstance(thing, type):
            yield from (self._follow(Slot(thing, n), False) for n in names & vars(thing).keys())
            return
        held = getattr(thing, "__dict__", {})
        yield from (self._follow(DictEntry(held, n), is_made) for n in names & held.keys())
        slots = names.intersection(kinds.slot_names(thing))
        yield from (self._follow(Slot(thing, name), is_made) for name in slots)

    def _follow(self, place: Place, is_own: bool | None = None) -> tuple[Any, bool]:
        journal, value = self._session.journal, place.get()
        is_own = journal.knows(place.owner) if is_own is None else is_own
        if not place.unchanged(journal.originals.get(place, value), value):
            _refuse(f"`{self._session.heap.name_of(place)}`, which this call has changed")
        if value is not UNSET or not is_own:
            (self.own if is_own else self.outside).append(place)
        return value, is_own


def _has_users_attributes(thing: Any) -> bool:
    if isinstance(thing, types.ModuleType):
        return is_converted(thing.__name__)
    return is_user_class(thing) if isinstance(thing, type) else kinds.is_plain_instance(thing)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names_in(inner)


def _refuse(what: str) -> None:
    raise StagingError(
        f"Python code that is called while the compiled function runs may read {what}.",
        "Such code sees outside state as it was before the call. Pass the value as an argument.",
    )
