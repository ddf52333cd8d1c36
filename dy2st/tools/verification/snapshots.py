"""The state that a call can reach, held so that it can be compared and put back."""

from __future__ import annotations

import copy
import types
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dy2st.jit.function import BOUND_METHODS, StaticFunction
from dy2st.jit.state import kinds
from dy2st.jit.state.journal import restore
from dy2st.jit.state.places import UNSET, Closure, Contents, DictEntry, Place, Slot
from dy2st.nn import Layer
from dy2st.optimizer import Optimizer
from dy2st.tensor.engine.handle import Cell, Handle
from dy2st_core.ir import Value


class Snapshot:
    """Everything reachable from named roots, as it is now. Tensors' data is shared, not copied."""

    def __init__(self, roots: Iterable[tuple[str, Any]]) -> None:
        self.names: dict[int, str] = {}  # by id, of all that is held
        self._things: list[Any] = []
        for name, root in roots:
            pending = [(name, root)]
            while pending:
                name, thing = pending.pop()
                if id(thing) not in self.names and not kinds.is_constant(thing):
                    self.names[id(thing)] = name
                    self._things.append(thing)
                    pending += reversed(list(_children(name, thing)))
        self.cells = {thing: held(thing) for thing in self._things if isinstance(thing, Cell)}
        self._links = {c: (c._view, c._grad_cell) for c in self.cells if isinstance(c, Handle)}
        self._places = dict(self._current_places())
        self._values = {place: place.get() for place in self._places}

    def _current_places(self) -> Iterator[tuple[Place, str]]:
        """Each spot of Python's heap that is held, with its name. A dict may have gained some."""
        for thing in self._things:
            name = self.names[id(thing)]
            if isinstance(thing, types.CellType):
                yield Closure(thing), name
            elif isinstance(thing, dict):
                entries = (DictEntry(thing, key) for key in _users_keys(thing))
                yield from ((entry, entry.describe(name)) for entry in entries)
            elif isinstance(thing, kinds.CONTAINERS) and not isinstance(thing, tuple):
                yield Contents(thing), name
            elif isinstance(thing, type):
                keys = [key for key in vars(thing) if not key.startswith(("__", "_abc_"))]
                yield from ((Slot(thing, key), f"{name}.{key}") for key in keys)
            elif kinds.is_plain_instance(thing) and not isinstance(thing, Cell):
                yield from ((Slot(thing, key), f"{name}.{key}") for key in kinds.slot_names(thing))

    def changes(self) -> dict[Place, str]:
        """The places that hold something else by now, with their names."""
        places = (self._places | dict(self._current_places())).items()
        before = self._values.get
        return {at: name for at, name in places if not at.unchanged(before(at, UNSET), at.get())}

    def restore(self) -> None:
        restore({place: self._values.get(place, UNSET) for place in self.changes()})
        for handle, links in self._links.items():
            if (handle._view, handle._grad_cell) != links:
                handle._view, handle._grad_cell = links
        for cell, value in self.cells.items():
            if cell._value is not value and getattr(cell, "_view", None) is None:
                Cell._write(cell, value)


def held(cell: Cell) -> Value:
    """A cell's value, which compiled code will from now on copy before it writes to it."""
    if cell._owned:
        cell._changed()
    return cell._peek()


def frozen(value: Any, known: dict[int, str], within: frozenset[int] = frozenset()) -> Any:
    """A copy to compare later. Tensors become Values, and objects in `known` their names."""
    if isinstance(value, Cell):
        return held(value)
    if id(value) in known and not isinstance(value, tuple):
        return Known(known[id(value)])
    if id(value) in within:
        return Known("an object that holds it")
    if (parts := kinds.parts_of(value)) is not None:
        inner = within | {id(value)}
        parts.pop(kinds.Attribute(BOUND_METHODS), None)
        return Parts(type(value), {key: frozen(part, known, inner) for key, part in parts.items()})
    return copy.copy(value) if isinstance(value, (np.ndarray, set, bytearray)) else value


class Known(str):
    """The name of an object that was there before the call."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"`{self}`"


class Parts:
    """A frozen container or plain object."""

    def __init__(self, kind: type, items: dict[Any, Any]) -> None:
        self.kind, self.items = kind, items

    def __repr__(self) -> str:
        return f"a {self.kind.__name__} of {len(self.items)}"


def part_name(owner: str, key: Any) -> str:
    if isinstance(key, kinds.Attribute):
        return f"{owner}.{key.name}"
    return DictEntry({}, key).describe(owner)


def _users_keys(mapping: dict[Any, Any]) -> list[Any]:
    """Without a tensor's own attributes, or the caches that Python and to_static keep."""
    if isinstance(dict.get(mapping, "_value"), Value):
        return [key for key in mapping if not key.startswith("_")]
    caches = (BOUND_METHODS, "__warningregistry__")
    return [key for key in dict.keys(mapping) if not (type(key) is str and key in caches)]


def _children(name: str, thing: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(thing, Handle):
        if thing._view is not None:
            yield f"the base of {name}", thing._view.base
        if thing._slot is not None:
            yield f"{name}.grad", thing._slot.value
            yield f"`{name}.grad is not None`", thing._slot.present
    elif isinstance(thing, StaticFunction):
        yield name, thing._function
    elif isinstance(thing, types.MethodType):
        yield "self", thing.__self__
    elif isinstance(thing, types.FunctionType):
        yield from zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True)
    elif isinstance(thing, types.CellType):
        yield name, Closure(thing).get()
    elif isinstance(thing, dict):
        if "__builtins__" not in thing:  # of a module's variables, staging finds those that matter
            yield from ((part_name(name, k), DictEntry(thing, k).get()) for k in _users_keys(thing))
    elif isinstance(thing, kinds.SEQUENCES):
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(Contents(thing).get()))
    elif kinds.is_plain_instance(thing):
        yield from ((f"{name}.{key}", part) for key, part in _public_parts(thing))
        yield from ((f"{name}.{key}", Slot(thing, key).get()) for key in kinds.slot_names(thing))
        yield f"{name}.", getattr(thing, "__dict__", None)


def _public_parts(thing: Any) -> Iterator[tuple[str, Any]]:
    """These come first, so that tensors get the names that `state_dict` gives them."""
    if isinstance(thing, Layer):
        yield from thing.named_children()
    elif isinstance(thing, Optimizer):
        for position, state in getattr(thing, "_states", {}).items():
            yield from zip(thing._keys(position), state, strict=False)
