"""Strings that show values which only the run knows.

Before:  f"loss {loss:.2f}"
After:   "loss ⟦staged 0⟧", and placeholder 0 is `format(loss, ".2f")` once the run has `loss`
"""

from __future__ import annotations

import re
from collections.abc import Callable
from string import Formatter
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex, SupportsInt

from dy2st.jit.merging.sequences import as_staged_list, has_staged_length, refuse_list_use
from dy2st.jit.semantics.arguments import call_opaque, whole
from dy2st.jit.semantics.attributes import user_method
from dy2st.jit.state.arrays import StagedArray, is_staged
from dy2st.jit.state.kinds import is_constant
from dy2st.jit.state.mixed import LEVEL, Mixed, as_found, as_number
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import LateValue, is_staged_text, together
from dy2st.jit.state.undecided import OneOf, is_undecided
from dy2st.tensor.engine.handle import untracked
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.placeholders import Field
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st.tensor.tensor import Tensor
from dy2st_core.converted import operators
from dy2st_core.converted.operators import call
from dy2st_core.ir import Value
from dy2st_core.ops.lists import Stack

_NUMERIC = (SupportsFloat, SupportsIndex, SupportsInt)
_NAMED = re.compile(r"%\(([^)]*)\)")
_CONVERSION = re.compile(r"%(?:\([^)]*\))?([-#+ \d.]*[a-zA-Z%])")
_PADDED = re.compile(r"%(\([^)]*\))?[-#+ ]*[\d.*]+[sra]")


def text(session: Session, function: Any, *arguments: Any, **keywords: Any) -> Any:
    """`str`, `repr`, `format` or `ascii`."""
    if len(arguments) == 1 and isinstance(arguments[0], list) and has_staged_length(arguments[0]):
        return _list_text(session, arguments[0])
    if function is format and arguments and is_staged_text(arguments[0]):
        return format(field(session, arguments[0]), *arguments[1:])
    if len(arguments) == 1 and isinstance(maybe := session.path.fetch(arguments[0]), Maybe):
        return _maybe_text(session, maybe, text(session, function, maybe.item))
    if arguments and isinstance(arguments[0], OneOf):
        return function(*arguments)
    if arguments and function is not ascii:
        method = user_method(session, arguments[0], f"__{function.__name__}__")
        if method is not None:
            return method(*(arguments[1:] or [""] * (function is format)))
    return function(*[whole(session, each) for each in arguments], **keywords)


def _list_text(session: Session, items: list[Any]) -> str:
    """`str` of a list whose length the run decides."""
    staged = as_staged_list(session, items)
    if not staged.holds_numbers:
        refuse_list_use("Showing anything but numbers")

    if LEVEL not in staged.facts or session.texts.as_data:
        return session.texts.placeholder([staged.value], Field("numbers"))

    def show(numbers: Stack, levels: Stack) -> str:
        return str(list(map(as_number, numbers.elements(), levels.elements())))

    return session.texts.placeholder([staged.value, staged.facts[LEVEL]], show)


def value_of(staged: Number | Tensor) -> Value:
    return staged.value if isinstance(staged, Number) else staged._read()


def _maybe_text(session: Session, maybe: Maybe, shown: str) -> str:
    """`shown` where the value is there, and "None" where it is not."""
    values, render = session.texts.template(shown)
    return session.texts.placeholder(
        [maybe.present, *values], lambda present, *arrays: render(*arrays) if present else "None"
    )


class _Field:
    """A field of an f-string. A width applies to what the run shows, not to a placeholder."""

    def __init__(self, session: Session, value: Any) -> None:
        self._session, self._value = session, value

    def __str__(self) -> Any:
        return text(self._session, str, self._value)

    def __repr__(self) -> Any:
        return text(self._session, repr, self._value)

    def __format__(self, spec: str) -> str:
        session, value = self._session, self._value
        if isinstance(value, Maybe):  # None takes no format spec
            shown = format(field(session, session.path.use(value) if spec else value.item), spec)
            return shown if spec else _maybe_text(session, value, shown)
        if not (spec and is_staged_text(value)):
            return format(value, spec)
        values, render = session.texts.template(value)
        return session.texts.placeholder(values, lambda *arrays: format(render(*arrays), spec))


def field(session: Session, value: Any, conversion: Callable[[Any], str] | None = None, /) -> Any:
    value = session.path.fetch(value)
    if isinstance(value, Maybe) and conversion is None:
        return _Field(session, value)
    is_whole = isinstance(value, list) and has_staged_length(value)
    if conversion is not None or is_whole:
        value = call(conversion or str)(value)
    return _Field(session, value if isinstance(value, OneOf) else whole(session, value))


def str_format(session: Session, form: str, /, *arguments: Any, **keywords: Any) -> Any:
    def shown(value: Any) -> Any:
        is_shown_later = is_staged_text(value) or isinstance(value, (OneOf, Maybe))
        return field(session, value) if is_shown_later else value

    named = {name: shown(value) for name, value in keywords.items()}
    made = call_opaque(session, form.format, *map(shown, arguments), **named)
    if not (is_staged_text(made) and any(spec and to for *_, spec, to in Formatter().parse(form))):
        return made

    class FieldByField(Formatter):  # `str.format` has padded the placeholder of a `{!r:>6}`
        def convert_field(self, value: Any, conversion: str | None) -> Any:
            return operators.field(value, conversion or "")

    return FieldByField().vformat(form, arguments, keywords)


class _Shown(NamedTuple):
    """Stands for an object, as `%s` and `%r` showed it at one point of the function."""

    text: str
    representation: str

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return self.representation


def _operand(session: Session, item: Any) -> LateValue:
    if isinstance(item, (Number, Tensor)):
        kind = item.python_type if isinstance(item, Number) else Tensor
        mixed = session.mixed.of(item) or Mixed(frozenset([kind]), None)
        return mixed.parts(value_of(item)), as_found
    if isinstance(item, StagedArray):
        index = () if item.surely_scalar() else ...
        return [item.tensor._read()], lambda array: array[index]
    if is_staged_text(item):
        return session.texts.template(item)
    if is_constant(item) or (isinstance(item, _NUMERIC) and not is_undecided(item)):
        return [], lambda: item
    values, make = together([session.texts.template(call(f)(item)) for f in (str, repr)])
    return values, lambda *arrays: _Shown(*make(*arrays))


def _percent_by_fields(session: Session, form: str, items: list[Any]) -> str:
    def convert(match: re.Match[str]) -> str:
        spec = f"%{match[1]}"
        if spec == "%%":
            return "%"
        if not items:
            raise TypeError("not enough arguments for format string")
        item = items.pop(0)
        if isinstance(item, Number) or (isinstance(item, Tensor) and spec[-1] not in "sra"):
            return session.texts.placeholder([untracked(value_of(item))], Field("percent", spec))
        if spec[-1] not in "sra":
            return spec % item  # type: ignore[no-any-return]
        shown: str = call(str if spec[-1] == "s" else repr)(item)
        return shown if is_staged_text(shown) else f"{spec[:-1]}s" % shown

    return _CONVERSION.sub(convert, form)


def percent_format(session: Session, form: str, shown: Any) -> Any:
    """`form % shown`, left to the run where a placeholder cannot stand for an operand."""
    shown = whole(session, shown)
    names = _NAMED.findall(form.replace("%%", "")) if isinstance(shown, dict) else []
    items = [shown[name] for name in names] or (shown if type(shown) is tuple else [shown])
    if not (_PADDED.search(form) or any(map(is_staged, items))):
        return form % shown
    if session.texts.as_data and "*" not in form:
        return _percent_by_fields(session, form, list(items))
    values, make = together([session.texts.template(form), *(_operand(session, i) for i in items)])

    def show(*arrays: Any) -> Any:
        found, *operands = make(*arrays)
        return found % (dict(zip(names, operands, strict=True)) if names else tuple(operands))

    return session.texts.placeholder(values, show) if values else form % shown
