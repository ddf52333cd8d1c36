"""Sequences whose length only the run knows: ranges, rows of a tensor, and lists."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from dy2st.jit.merging.carrying import Carrier
from dy2st.jit.merging.describing import Describer
from dy2st.jit.merging.facts import HISTORY, Facts, with_facts
from dy2st.jit.merging.joining import join_lists
from dy2st.jit.state.arrays import StagedArray
from dy2st.jit.state.histories import without_item
from dy2st.jit.state.kinds import assemble
from dy2st.jit.state.rows import StagedRows
from dy2st.jit.state.session import Session
from dy2st.tensor.engine.handle import untracked
from dy2st.tensor.engine.number import NeedsPythonValueError, Number, number_value, require
from dy2st.tensor.engine.staged_containers import StagedList
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import StagingError, Value, bind, bind_all, grad_mode, literal
from dy2st_core.ir.dtypes import INT64, is_differentiable
from dy2st_core.ops.elementwise import maximum, minimum
from dy2st_core.ops.lists import (
    depth_of,
    list_drop,
    list_get,
    list_get_like,
    list_len,
    list_pop,
    replaced,
)
from dy2st_core.ops.shapes import reshape_to


@dataclass(frozen=True)
class StagedSequence:
    """What `for` can loop over as one staged loop. `item` takes an index that is in range."""

    length: Number
    item: Callable[[Number], Any]

    def __iter__(self) -> NoReturn:
        raise NeedsPythonValueError(
            "The length of this sequence is decided at run time, but Python needs its items here.",
            "Use a `for` statement or a list comprehension.",
        )

    def reversed(self) -> StagedSequence:
        last = self.length.value - 1
        return StagedSequence(self.length, lambda index: self.item(Number(last - index.value)))


def scalar_of(tensor: Tensor, use: str) -> Value:
    """The one element of a tensor, with no history."""
    value = tensor._read()
    if any(size not in (1, None) for size in value.shape):
        raise ValueError(f"{use} needs a tensor with one element, not shape {list(value.shape)}")
    with grad_mode(False):
        return reshape_to(untracked(value), [])


def as_index(value: Any) -> Value:
    """An int, a staged int or an integer tensor, as an int64 scalar."""
    value = value.number() if isinstance(value, StagedArray) else value
    staged = scalar_of(value, "an index") if isinstance(value, Tensor) else number_value(value)
    if staged is None or is_differentiable(staged.dtype):
        raise TypeError(f"{type(value).__name__!r} object cannot be interpreted as an integer")
    return staged.astype(INT64)


def staged_range(*bounds: Any) -> StagedSequence:
    if not 1 <= len(bounds) <= 3:
        raise TypeError(f"range expected 1 to 3 arguments, got {len(bounds)}")
    zero = literal(0, INT64)
    if len(bounds) == 1:
        return StagedSequence(Number(bind(maximum, as_index(bounds[0]), zero)), lambda index: index)
    start, stop, step = map(as_index, (*bounds, 1)[:3])
    if len(bounds) == 3 and not (isinstance(bounds[2], int) and bounds[2]):
        require(step.differs(0), ValueError, "range() arg 3 must not be zero")
    length = bind(maximum, -((start - stop) // step), zero)
    return StagedSequence(Number(length), lambda index: Number(start + index.value * step))


def zipped(sequences: list[StagedSequence], strict: bool) -> StagedSequence:
    length = sequences[0].length.value
    for other in sequences[1:]:
        if strict:
            require(
                length.equals(other.length.value), ValueError, "zip() arguments differ in length"
            )
        length = bind(minimum, length, other.length.value)
    return StagedSequence(Number(length), lambda index: tuple(s.item(index) for s in sequences))


def has_staged_length(value: Any) -> bool:
    """A list of run-time length is a Python list whose first item stands for any number of them."""
    if isinstance(value, (Tensor, StagedArray)):
        return (value if isinstance(value, Tensor) else value.tensor)._peek().shape[:1] == (None,)
    if isinstance(value, (list, deque)):
        base: Any = list if isinstance(value, list) else deque
        return isinstance(next(base.__iter__(value), None), StagedList)
    return isinstance(value, StagedSequence)


def as_staged_sequence(session: Session, value: Any) -> StagedSequence:
    if isinstance(value, StagedSequence):
        return value
    if isinstance(value, range):
        return staged_range(value.start, value.stop, value.step)
    if isinstance(value, (Tensor, StagedArray)):
        return StagedSequence(Number(as_index(value.shape[0])), value.__getitem__)
    items = as_staged_list(session, value)
    return StagedSequence(list_length(items), lambda index: list_item(session, items, index))


def joined(session: Session, items: Any) -> StagedList | None:
    """All the items of a Python sequence as one run-time list, if they are enough alike."""
    items = list(items) if isinstance(items, deque) else items
    if isinstance(items, list) and len(items) == 1 and isinstance(items[0], StagedList):
        session.aliases.check(items[0])
        return items[0]
    described = Describer(session)(list(items) if isinstance(items, (list, tuple)) else None)
    form = join_lists(described, described) if described.parts else None
    if form is None:
        return None
    carrier = Carrier(session, [form])
    return carrier.build(carrier.flatten([described]))[0][0]  # type: ignore[no-any-return]


def as_staged_list(session: Session, items: Any) -> StagedList:
    staged = joined(session, items)
    if staged is None:
        raise NeedsPythonValueError(
            "Which item of this sequence is used gets decided at run time, when only tensors of "
            "one dtype and rank, or numbers, can be chosen between.",
            "Loop over the items, and pick one with `if`.",
        )
    return staged


def list_length(items: StagedList) -> Number:
    return Number(bind(list_len, items.value))


def _handle(session: Session, items: StagedList, element: Value, facts: Facts) -> Any:
    if HISTORY in facts:
        facts[HISTORY] &= 1
    made = Number(element) if items.holds_numbers else Tensor._wrap(element)
    if not items.holds_numbers:
        session.aliases.may_be(made, [items])
    return with_facts(session, made, element, facts, items.classes)


def _row(session: Session, rows: StagedRows, fields: list[Any]) -> Any:
    row = assemble(rows.blank, list(rows.columns), fields)
    session.journal.born(row)
    if not isinstance(row, tuple):
        session.aliases.may_be(row, [rows])
    return row


def list_item(session: Session, items: StagedList, index: Any) -> Any:
    session.aliases.check(items)
    if isinstance(items, StagedRows):
        return _row(session, items, [list_item(session, c, index) for c in items.columns.values()])
    with grad_mode(True):
        element = bind(list_get, items.value, index := as_index(index))
    depth, like = depth_of(items.value, index), literal(0, INT64)
    facts = {name: bind(list_get_like, each, depth, like) for name, each in items.facts.items()}
    return _handle(session, items, element, facts)


def _edited(
    session: Session, items: StagedList, lost: Value | int, edit: Callable[[Value], Value]
) -> StagedList:
    """With an `edit` of its values and of each fact, which loses the item at the depth `lost`."""
    session.aliases.check(items)
    edited: StagedList
    if isinstance(items, StagedRows):
        columns = {key: _edited(session, c, lost, edit) for key, c in items.columns.items()}
        edited = StagedRows(items.blank, columns)
    else:
        with grad_mode(True):
            value = edit(items.value)
        facts = {name: edit(each) for name, each in items.facts.items()}
        if HISTORY in facts:
            facts[HISTORY] = without_item(items.facts[HISTORY], lost, facts[HISTORY])
            session.histories.note(value, facts[HISTORY])
        edited = StagedList(value, items.holds_numbers, facts, items.classes)
    session.aliases.may_be(edited, [items])
    return edited


def pop_item(session: Session, items: StagedList) -> tuple[StagedList, Any]:
    require(list_length(items).value > 0, IndexError, "pop from empty list")
    # Both halves of one op, whose gradient is then one push.
    popped = functools.cache(lambda each: bind_all(list_pop, each))
    shorter = _edited(session, items, 0, lambda each: popped(each)[0])

    def top(column: StagedList) -> Any:
        if isinstance(column, StagedRows):
            return _row(session, column, [*map(top, column.columns.values())])
        facts = {name: popped(each)[1] for name, each in column.facts.items()}
        return _handle(session, column, popped(column.value)[1], facts)

    return shorter, top(items)


def without_first(session: Session, items: StagedList) -> StagedList:
    length = list_length(items).value
    require(length > 0, IndexError, "list assignment index out of range")
    return _edited(session, items, length - 1, functools.partial(bind, list_drop))


def with_last_moved(session: Session, items: StagedList, key: Any) -> StagedList:
    """The others, with the last item in place of the one that `key` picks among them."""
    index, length = as_index(key), list_length(items).value - 1
    require((index >= -length) & (index < length), IndexError, "list assignment index out of range")
    depth = length - 1 - index % length

    def move(each: Value) -> Value:
        rest, last = bind_all(list_pop, each)
        return replaced(rest, depth, last)

    return _edited(session, items, depth + 1, move)


def refuse_list_use(use: str) -> NoReturn:
    raise StagingError(
        f"{use} cannot be staged for a list whose length is decided at run time.",
        "Such a list has a list's methods and operators, and can be looped over with `for` or a "
        "comprehension, or joined with `stack` or `concat`.",
    )
