"""Python values as trees with staged leaves, so that they can pass through a block.

`Describer` takes a value apart; `merging` joins such trees, and `carrying` rebuilds them.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from dy2st.jit.merging.facts import TAG, Facts, Rank, facts_of
from dy2st.jit.state.kinds import CONTAINERS, emptied, is_constant, is_record, parts_of
from dy2st.jit.state.places import UNSET
from dy2st.jit.state.rows import StagedRows
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import IRRELEVANT, Conflict, OneOf, Unbound
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.number import Number, number_value, python_type_of
from dy2st.tensor.engine.staged_containers import Maybe, StagedList
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import StagingError, Type, Value, Zero, context


class Kind(enum.Enum):
    IRRELEVANT = enum.auto()
    OPAQUE = enum.auto()  # a constant, or an object that cannot be taken apart
    NUMBER = enum.auto()
    TENSOR = enum.auto()
    VALUE = enum.auto()  # the value in a tensor cell
    LIST = enum.auto()  # of run-time length
    ROWS = enum.auto()  # such a list of tuples or records: a part is the list of one field
    OPTIONAL = enum.auto()  # `value` says whether the one part is there; else it is `blank`
    NODE = enum.auto()
    CHOICE = enum.auto()  # `value` is an index in `options`, and `blank` the Conflict behind it
    CONFLICT = enum.auto()


MERGED: Any = object()  # in place of `thing`, in a form that stands for several


@dataclass(eq=False)
class Form:
    kind: Kind
    thing: Any = MERGED
    value: Value | None = None
    type: Type | None = None
    requires_grad: bool = False
    parts: dict[Any, Form] = field(default_factory=dict)
    blank: Any = None  # what `assemble` starts from; for a LIST, whether it holds numbers
    kept: bool = False  # every path has this very object, so nothing need be carried
    facts: dict[Any, Form] = field(default_factory=dict)  # see facts.py
    unordered: bool = False  # the paths have a dict's keys in different orders
    sources: tuple[Any, ...] = ()  # the mutable objects that it may be
    held: tuple[Any, ...] = ()  # for a LIST, those that its items may be
    classes: frozenset[Any] = frozenset()  # of a number or a tensor, in eager, on any path
    options: tuple[Any, ...] = ()  # of a CHOICE

    def walk(self, seen: set[Form]) -> Iterator[Form]:
        if self not in seen:
            seen.add(self)
            yield self
            for part in () if self.kept else (*self.parts.values(), *self.facts.values()):
                yield from part.walk(seen)

    def as_number(self) -> Form | None:
        if self.kind is Kind.NUMBER:
            return self
        value = number_value(self.thing) if self.kind is Kind.OPAQUE else None
        if value is None or isinstance(self.thing, enum.Enum):
            return None
        return leaf(Kind.NUMBER, self.thing, value)


def leaf(kind: Kind, thing: Any, value: Value) -> Form:
    sources = (thing,) if kind is Kind.TENSOR else ()
    classes = frozenset([thing.python_type if isinstance(thing, Number) else type(thing)])
    return Form(
        kind, thing, value, value.type, value.requires_grad, sources=sources, classes=classes
    )


def _fact_forms(facts: Facts) -> dict[Any, Form]:
    return {name: Form(Kind.VALUE, value=fact, type=fact.type) for name, fact in facts.items()}


def facts_in(form: Form) -> Facts:
    """The facts of a value that has been described."""
    return {name: fact.value for name, fact in form.facts.items() if fact.value is not None}


def signature(forms: list[Form]) -> list[Any]:
    """Equal for two lists of forms if they are carried alike."""
    numbers: dict[Form, int] = {}

    def of(form: Form) -> Any:
        if form in numbers:
            return numbers[form]
        numbers[form] = len(numbers)
        parts = [] if form.kept else [of(part) for part in form.parts.values()]
        flags = form.kept, form.requires_grad, form.unordered, () if form.kept else set(form.facts)
        return form.kind, form.type, flags, len(form.options), parts

    return [of(form) for form in forms]


class Describer:
    """Takes values apart as they are now. With `keep_outside`, outside objects stay whole."""

    def __init__(self, session: Session, keep_outside: bool = False) -> None:
        self._session, self._keep_outside = session, keep_outside
        self._forms: dict[int, Form] = {}

    def __call__(self, thing: Any) -> Form:
        if id(thing) not in self._forms:
            self._forms[id(thing)] = Form(Kind.OPAQUE, thing)  # what a cycle finds
            form = self._forms[id(thing)] = self._describe(thing)
            mixed = self._session.mixed.of(thing)
            if mixed is not None and form.kind is not Kind.CONFLICT:
                form.classes = mixed.classes
            if form.kind in (Kind.NUMBER, Kind.TENSOR, Kind.VALUE) and form.value is not None:
                form.facts = _fact_forms(facts_of(self._session, thing, form.value))
        return self._forms[id(thing)]

    def _describe(self, thing: Any) -> Form:
        session = self._session
        if thing is IRRELEVANT:
            return Form(Kind.IRRELEVANT)
        if isinstance(thing, OneOf):
            index = thing.index.value
            return Form(Kind.CHOICE, thing, index, index.type, blank=thing, options=thing.options)
        if isinstance(thing, Conflict):
            return Form(Kind.CONFLICT, thing)
        if isinstance(thing, Value):
            return leaf(Kind.VALUE, thing, thing)
        if isinstance(thing, Number):
            return leaf(Kind.NUMBER, thing, thing.value)
        if isinstance(thing, Maybe):
            absent = UNSET if isinstance(thing, Unbound) else None
            return Form(
                Kind.OPTIONAL, thing, thing.present, parts={0: self(thing.item)}, blank=absent
            )
        if is_constant(thing) and type(thing) is not tuple:
            return Form(Kind.OPAQUE, thing)
        outside = session.journal.is_outside(thing)
        if outside and self._keep_outside:
            return Form(Kind.OPAQUE, thing)
        try:
            session.aliases.check(thing)
            if isinstance(thing, Handle):
                return leaf(Kind.TENSOR, thing, thing._read())
            if isinstance(thing, StagedRows):
                columns = {key: self(column) for key, column in thing.columns.items()}
                return Form(Kind.ROWS, thing, parts=columns, blank=thing.blank)
            if isinstance(thing, StagedList):
                return _list_form(thing)
        except StagingError as error:
            return Form(Kind.CONFLICT, _put_off(error))
        if outside and not is_record(thing):
            return Form(Kind.OPAQUE, thing)
        session.heap.flush(thing)
        if (parts := parts_of(thing)) is None:
            return Form(Kind.OPAQUE, thing)
        if outside and isinstance(thing, CONTAINERS):
            session.guards.note_whole(thing)
        if outside and hasattr(thing, "__dict__"):
            session.guards.note_whole(session.heap.attributes(thing))
        forms = {key: self(part) for key, part in parts.items()}
        sources = () if isinstance(thing, (tuple, slice)) else (thing,)
        node = Form(Kind.NODE, thing, parts=forms, blank=emptied(thing), sources=sources)
        node.facts = _fact_forms({TAG: session.identities.of(thing).tag} if sources else {})
        if session.key_orders.is_undecided(thing):
            ranks = session.key_orders.ranks(thing).items()
            node.unordered = True
            node.facts |= _fact_forms({Rank(key): rank for key, rank in ranks})
        return node


def _list_form(items: StagedList) -> Form:
    form = leaf(Kind.LIST, items, items.value)
    item = python_type_of(items.value.dtype) if items.holds_numbers else Tensor
    classes = items.classes or frozenset([item])
    return replace(form, blank=items.holds_numbers, facts=_fact_forms(items.facts), classes=classes)


def _put_off(error: StagingError) -> Conflict:
    """Keep a refusal for when the value is used, which may be never."""
    if context.refusals:
        context.refusals.remove(error)
    return Conflict(error.problem, error.advice, error.location)


def is_zero(form: Form) -> bool:
    return isinstance(form.value, Zero) and form.kind is Kind.VALUE


def show(form: Form) -> str:
    """A form in the user's words."""
    if form.kind in (Kind.TENSOR, Kind.VALUE):
        return f"a {form.type} tensor"
    if form.kind is Kind.NUMBER:
        return "a number"
    if form.kind is Kind.CHOICE:
        return " or ".join(show(Form(Kind.OPAQUE, option)) for option in form.options[:4])
    if form.kind is Kind.ROWS:
        return "a list of run-time length"
    if form.kind is Kind.LIST:
        return f"a {form.type}"
    if form.kind is Kind.OPTIONAL:
        return f"{show(form.parts[0])} or {'not set' if form.blank is UNSET else None}"
    if form.kind is Kind.NODE:
        kind = form.blank if isinstance(form.blank, type) else type(form.blank)
        return f"a {kind.__name__} of {len(form.parts)}"
    if form.thing is UNSET:
        return "not set"
    if is_constant(form.thing):
        return repr(form.thing)[:60]
    name = getattr(form.thing, "__qualname__", None)
    return f"`{name}`" if isinstance(name, str) else f"one {type(form.thing).__name__}"
