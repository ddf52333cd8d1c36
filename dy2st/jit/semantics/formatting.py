"""Strings that show values which only the run knows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dy2st.jit.merging.sequences import as_staged_list, has_staged_length, refuse_list_use
from dy2st.jit.semantics.arguments import whole
from dy2st.jit.state.mixed import LEVEL, Mixed, as_found, as_number
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import Field, is_staged_text, refuse_staged_text
from dy2st.jit.state.undecided import OneOf
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st.tensor.tensor import Tensor
from dy2st_core.converted.operators import call
from dy2st_core.ir import Value
from dy2st_core.ops.lists import Stack


def list_text(session: Session, items: list[Any]) -> str:
    """`str` of a list whose length the run decides."""
    staged = as_staged_list(session, items)
    if not staged.holds_numbers:
        refuse_list_use("Showing anything but numbers")

    def show(numbers: Stack, levels: Stack | None = None) -> str:
        if levels is None:
            return str([array.item() for array in numbers.elements()])
        return str(list(map(as_number, numbers.elements(), levels.elements())))

    levels = [staged.facts[LEVEL]] if LEVEL in staged.facts else []
    return session.texts.placeholder([staged.value, *levels], show)


def value_of(staged: Number | Tensor) -> Value:
    return staged.value if isinstance(staged, Number) else staged._read()


def maybe_text(session: Session, maybe: Maybe, shown: str) -> str:
    """`shown` where the value is there, and "None" where it is not."""
    values, render = session.texts.template(shown)
    return session.texts.placeholder(
        [maybe.present, *values], lambda present, *arrays: render(*arrays) if present else "None"
    )


class MaybeField:
    """A field of an f-string that is None on some paths, where it takes no format spec."""

    def __init__(self, session: Session, maybe: Maybe) -> None:
        self._session, self._maybe = session, maybe

    def __format__(self, spec: str) -> str:
        session, maybe = self._session, self._maybe
        shown = format(field(session, session.path.use(maybe) if spec else maybe.item, None), spec)
        return shown if spec else maybe_text(session, maybe, shown)


def field(session: Session, value: Any, conversion: Callable[[Any], str] | None, /) -> Any:
    value = session.path.fetch(value)
    if isinstance(value, Maybe) and conversion is None:
        return MaybeField(session, value)
    is_whole = isinstance(value, list) and has_staged_length(value)
    if conversion is not None or is_whole:
        value = call(conversion or str)(value)
    return Field(value if isinstance(value, OneOf) else whole(session, value), session.texts)


def percent_format(session: Session, form: str, shown: Any) -> Any:
    items = shown if type(shown) is tuple else (shown,)
    staged = [index for index, item in enumerate(items) if isinstance(item, (Number, Tensor))]
    if not staged:
        return form % whole(session, shown)
    if is_staged_text(form) or any(map(is_staged_text, items)):
        refuse_staged_text(form, *items)
    values: list[Value] = []
    for index in staged:
        item = items[index]
        kind = item.python_type if isinstance(item, Number) else Tensor
        mixed = session.mixed.of(item) or Mixed(frozenset([kind]), None)
        values += mixed.parts(value_of(item))
    fixed = [None if index in staged else item for index, item in enumerate(items)]

    def show(*arrays: Any) -> str:
        filled = list(fixed)
        for index, found in zip(
            staged, map(as_found, arrays[::3], arrays[1::3], arrays[2::3]), strict=True
        ):
            filled[index] = found
        return form % tuple(filled)

    return session.texts.placeholder(values, show)
