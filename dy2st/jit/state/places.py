"""Places: the mutable spots of Python's heap that staging reads, guards and rolls back."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable
from typing import Any, Final, TypeAlias

import numpy as np

from dy2st.tensor.engine.journal_hooks import staging


class _Unset(enum.Enum):
    UNSET = "unset"


UNSET: Final = _Unset.UNSET
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which classes written in C have

# Puts an object into generated code's namespace, and returns its name there.
Namer: TypeAlias = Callable[[Any], str]


class Place:
    """One spot in `owner`. `get` gives UNSET where there is nothing, and `set` takes it."""

    __slots__ = ("key", "owner")

    def __init__(self, owner: Any, key: Any = None) -> None:
        self.owner, self.key = owner, key

    def __hash__(self) -> int:
        return hash((id(self.owner), self.key))

    def __eq__(self, other: Any) -> bool:
        mine = type(self), id(self.owner), self.key
        return mine == (type(other), id(other.owner), other.key)

    def get(self) -> Any:
        """What is there for this thread, which while it stages may be a buffered write."""
        buffer = staging.buffer
        return buffer.values[self] if buffer and self in buffer.values else self.load()

    def set(self, value: Any) -> None:
        buffer = staging.buffer
        if buffer is None or not buffer.hold(self, value):
            self.store(value)

    def load(self) -> Any:
        raise NotImplementedError

    def store(self, value: Any) -> None:
        raise NotImplementedError

    def unchanged(self, before: Any, after: Any) -> bool:
        return before is after

    def code(self, owner: str, name: Namer, expected: Any) -> str:
        """An expression that does `get` on the like place of the object called `owner`.

        It may raise where the place is unset, unless that is what is `expected`.
        """
        return f"{name(type(self))}({owner}, {name(self.key)}).load()"

    def describe(self, owner: str) -> str:
        """The place as the user would write it."""
        return owner


class Closure(Place):
    """A variable in a closure cell. The key is its name."""

    def load(self) -> Any:
        try:
            return self.owner.cell_contents
        except ValueError:
            return UNSET

    def store(self, value: Any) -> None:
        if value is UNSET:
            del self.owner.cell_contents
        else:
            self.owner.cell_contents = value

    def code(self, owner: str, name: Namer, expected: Any) -> str:
        return (
            super().code(owner, name, expected) if expected is UNSET else f"{owner}.cell_contents"
        )

    def describe(self, owner: str) -> str:
        return str(self.key)


class DictEntry(Place):
    """An entry of a dict."""

    def load(self) -> Any:
        return dict.get(self.owner, self.key, UNSET)

    def store(self, value: Any) -> None:
        kind = builtin_base(self.owner)
        if value is UNSET:
            kind.pop(self.owner, self.key, None)
        else:
            kind.__setitem__(self.owner, self.key, value)

    def code(self, owner: str, name: Namer, expected: Any) -> str:
        if type(self.owner) is dict and expected is not UNSET:
            return f"{owner}[{name(self.key)}]"
        return f"{name(dict.get)}({owner}, {name(self.key)}, {name(UNSET)})"

    def describe(self, owner: str) -> str:
        if not owner or owner.endswith("."):  # the globals, or an object's attributes
            return f"{owner}{self.key}"
        return f"{owner}[{self.key!r}]" if isinstance(self.key, (str, int)) else f"{owner}[...]"


class Attributes(Place):
    """An object's `__dict__` itself."""

    def load(self) -> Any:
        return self.owner.__dict__

    def code(self, owner: str, name: Namer, expected: Any) -> str:
        return f"{owner}.__dict__"

    def describe(self, owner: str) -> str:
        return owner + "."


class Slot(Place):
    """An attribute in `__slots__`, or a class's own."""

    def load(self) -> Any:
        if isinstance(self.owner, type):
            return self.owner.__dict__.get(self.key, UNSET)
        try:
            return object.__getattribute__(self.owner, self.key)
        except AttributeError:
            return UNSET

    def store(self, value: Any) -> None:
        kind: Any = type if isinstance(self.owner, type) else object
        if value is UNSET:
            with contextlib.suppress(AttributeError):
                kind.__delattr__(self.owner, self.key)
        else:
            kind.__setattr__(self.owner, self.key, value)

    def code(self, owner: str, name: Namer, expected: Any) -> str:
        if isinstance(self.owner, type):
            return f"{name(self.owner.__dict__.get)}({name(self.key)}, {name(UNSET)})"
        return super().code(owner, name, expected)

    def describe(self, owner: str) -> str:
        return f"{owner}.{self.key}"


class FunctionField(Place):
    """A function's `__code__` or `__defaults__`. It is only ever guarded."""

    def code(self, owner: str, name: Namer, expected: Any) -> str:
        return f"{owner}.__code__" if self.key == "__code__" else f"{owner}.__defaults__"

    def describe(self, owner: str) -> str:
        return f"the definition of {self.owner.__name__}"


class Item(Place):
    """An item of a sequence. Writes are journaled by the sequence's Contents."""

    def code(self, owner: str, name: Namer, expected: Any) -> str:
        if type(self.owner) in (list, tuple):
            return f"{owner}[{self.key}]"
        return f"{name(builtin_base(self.owner).__getitem__)}({owner}, {self.key})"

    def describe(self, owner: str) -> str:
        return f"{owner}[{self.key}]"


class Length(Place):
    def code(self, owner: str, name: Namer, expected: Any) -> str:
        return f"len({owner})"

    def describe(self, owner: str) -> str:
        return f"len({owner})"


class Answer(Place):
    """What a library gives when it is asked again: `owner(*arguments, **keywords)`.

    Only ever guarded. The key is the call's arguments, which it tells apart by identity.
    """

    def __hash__(self) -> int:
        return hash(self.owner)

    def __eq__(self, other: Any) -> bool:
        return type(other) is Answer and self.owner == other.owner and self._ids() == other._ids()

    def _ids(self) -> list[Any]:
        arguments, keywords = self.key
        return [*map(id, arguments), *((name, id(value)) for name, value in keywords.items())]

    def load(self) -> Any:
        arguments, keywords = self.key
        return self.owner(*arguments, **keywords)

    def describe(self, owner: str) -> str:
        if self.owner is getattr:
            return f"{type(self.key[0][0]).__name__}.{self.key[0][1]}"
        return f"{getattr(self.owner, '__name__', owner)}()"


class Contents(Place):
    """All that a list, deque, set or array holds, or a dict's keys in order, as a copy."""

    def load(self) -> Any:
        if isinstance(self.owner, np.ndarray):
            return self.owner.copy()
        return list(builtin_base(self.owner).__iter__(self.owner))

    def store(self, value: Any) -> None:
        owner, kind = self.owner, builtin_base(self.owner)
        if isinstance(owner, np.ndarray):
            if not self.unchanged(owner, value):
                owner[...] = value
        elif isinstance(owner, dict):
            for key in value:
                if dict.__contains__(owner, key):
                    kind.__setitem__(owner, key, kind.pop(owner, key))
        else:
            kind.clear(owner)
            (kind.update if isinstance(owner, set) else kind.extend)(owner, value)

    def unchanged(self, before: Any, after: Any) -> bool:
        if isinstance(before, np.ndarray):
            alike = (before.dtype, before.shape) == (after.dtype, after.shape)
            return alike and before.tobytes() == after.tobytes()
        return len(before) == len(after) and all(a is b for a, b in zip(before, after, strict=True))


def entries_of(mapping: dict[Any, Any]) -> dict[Any, Any]:
    """A copy, in the order that the dict shows, which for an OrderedDict is not that of `dict`."""
    return dict(builtin_base(mapping).items(mapping))


def builtin_base(container: Any) -> Any:
    """The class whose methods reach a container's storage, past any that a subclass overrides."""
    return next(kind for kind in type(container).__mro__ if kind.__flags__ & _IMMUTABLE_TYPE)
