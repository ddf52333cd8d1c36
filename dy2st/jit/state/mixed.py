"""Values whose class the run decides, as that of a sum that starts at 0 and then adds tensors.

Such a value is staged as its widest class, and has a `level` beside it that says which it really
is. Dead code elimination drops the level unless the value is shown or leaves the call.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from dy2st.jit.state.journal import Journal
from dy2st.jit.state.text import Texts
from dy2st.tensor.engine.handle import untracked
from dy2st.tensor.engine.number import Number, require
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import Array, StagingError, Value, literal
from dy2st_core.ir.dtypes import FLOAT64, INT64


class Broadcast:
    """The class of a tensor that is staged in a larger shape or a wider dtype than eager's."""


BOOL, INT, FLOAT, BROADCAST, TENSOR = range(5)
LEVEL, EXACT = "level", "exact"  # their names among the facts that are carried beside a value
CLASSES: tuple[Any, ...] = (bool, int, float, Broadcast)
# A complex number has no level of its own. It may start a sum, but a run must not find it there.
COMPLEX = (complex, np.complexfloating)
_MEMBERS: Any = ((bool, np.bool_), (int, np.integer), (float, np.floating), (Broadcast, *COMPLEX))


def level_of(kind: type) -> int:
    return next((level for level, of in enumerate(_MEMBERS) if issubclass(kind, of)), TENSOR)


def levels_of(classes: Iterable[type]) -> set[int]:
    return set(map(level_of, classes))


class Mixed(NamedTuple):
    classes: frozenset[type]
    level: Value | None  # None if the classes share one, as Tensor and Parameter do
    exact: Value | None = None  # the number as a float64, which a tensor's dtype may round

    def staged_level(self) -> Value:
        return literal(max(levels_of(self.classes)), INT64) if self.level is None else self.level

    def number(self, value: Value) -> Value:
        """The float64 scalar that `value` stands for, on the paths where it is a number."""
        if self.exact is not None:
            return self.exact
        first = untracked(value)
        if value.shape:
            first = Tensor._wrap(first).flatten()[:1].sum()._read()
        return first.real().astype(FLOAT64)

    def parts(self, value: Value) -> list[Value]:
        """What `as_found` takes."""
        self.require_true_shape()
        return [untracked(value), self.staged_level(), self.number(value)]

    def require_tensor(self) -> None:
        if self.level is not None:
            message = "this is a Python number, or is computed from one, on the path taken"
            require(self.level.equals(TENSOR), TypeError, message)

    def require_true_shape(self) -> None:
        if self.level is not None and Broadcast in self.classes:
            message = "this has another shape or dtype on the path on which it began as a number"
            require(self.level.differs(BROADCAST), TypeError, message)


def as_number(array: Any, level: Any) -> Any:
    """The Python number that fills `array`."""
    return CLASSES[int(level)](array.flat[0].item() if array.size else 0)


def as_found(array: Any, level: Any, number: Any) -> Any:
    if level == TENSOR:
        return Tensor._wrap(Array(array.copy()))
    return as_number(array if array.dtype == INT64 and array.size else number, level)


class MixedNumber(Number):
    """Shows itself as an int on the paths where it is one."""

    __slots__ = ("_level", "_texts")

    def __init__(self, value: Value, level: Value, texts: Texts) -> None:
        super().__init__(value)
        self._level, self._texts = level, texts

    def __format__(self, spec: str) -> str:
        if self._texts.as_data:
            return super().__format__(spec)
        shown = [self.value, self._level]
        return self._texts.placeholder(shown, lambda *arrays: format(as_number(*arrays), spec))


class MixedValues:
    """The numbers and tensors of one staging whose class the run decides."""

    def __init__(self, journal: Journal, texts: Texts) -> None:
        self._journal, self._texts = journal, texts
        self.by_id: dict[int, Mixed] = {}
        self.has_levels = False  # whether a value or a run-time list's item has a level

    def note(
        self, thing: Any, classes: frozenset[type], level: Value | None, exact: Value | None = None
    ) -> Any:
        """A new number or tensor, which in eager mode has one of `classes`."""
        if level is not None and isinstance(thing, Number):
            thing = MixedNumber(thing.value, level, self._texts)
        self._journal.born(thing)
        self.by_id[id(thing)] = Mixed(classes, level, exact)
        self.has_levels |= level is not None
        return thing

    def of(self, thing: Any) -> Mixed | None:
        return self.by_id.get(id(thing)) if self.by_id else None

    def classes_of(self, thing: Any) -> frozenset[type]:
        """The classes that `thing` may have, if the run decides that."""
        return self.by_id[id(thing)].classes if id(thing) in self.by_id else frozenset()

    def refuse_class_test(self, thing: Any) -> NoReturn:
        names = {kind.__name__ for kind in self.classes_of(thing) if kind is not Broadcast}
        either = " or ".join(sorted(names))
        raise StagingError(
            f"The class of this value ({either}) is decided at run time, but Python needs it here.",
            "Give it one class on every path: start a sum at `dy2st.zeros([])` rather than 0, say.",
        )
