"""Passes Python values through a block: their staged leaves go in, and new values are built."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from dy2st.jit.blocks.forms import LEVEL, Describer, Form, Kind, level_form
from dy2st.jit.blocks.merging import column, options_of, position_of, present_part
from dy2st.jit.state.kinds import assemble
from dy2st.jit.state.mixed import Mixed
from dy2st.jit.state.places import UNSET, Contents, Place
from dy2st.jit.state.rows import StagedRows
from dy2st.jit.state.session import Held, Session
from dy2st.jit.state.undecided import IRRELEVANT, Choice, Conflict, Unbound
from dy2st.tensor.handle import FALSE, TRUE, standing_in, untracked
from dy2st.tensor.number import Maybe, Number, StagedList
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import (
    INT64,
    PREDICATE,
    ListType,
    StagingError,
    Type,
    Value,
    bind,
    grad_mode,
    literal,
)
from dy2st_core.ops.elementwise import where
from dy2st_core.ops.lists import list_new, list_push
from dy2st_core.ops.markers import undefined
from dy2st_core.ops.shapes import expand_to

_STAGED_KINDS = (Kind.NUMBER, Kind.TENSOR, Kind.VALUE, Kind.LIST, Kind.OPTIONAL, Kind.CHOICE)
_ABSENT = Form(Kind.OPAQUE, UNSET)


class Carrier:
    """Carries values of the given forms."""

    def __init__(self, session: Session, forms: Sequence[Form]) -> None:
        self._session, self._forms = session, forms
        seen: set[Form] = set()
        everything = [part for form in forms for part in form.walk(seen)]
        self.leaves = [form for form in everything if form.kind in _STAGED_KINDS and not form.kept]

    @staticmethod
    def type_of(leaf: Form) -> Type:
        return leaf.type or PREDICATE

    def flatten(self, described: Sequence[Form]) -> list[Value]:
        """One value for each leaf, staged in the current block."""
        found: dict[Form, Value] = {}
        seen: set[Form] = set()

        def visit(form: Form, actual: Form) -> None:
            if form.kept or form in seen:
                return
            seen.add(form)
            if form.kind in _STAGED_KINDS:
                found[form] = _leaf_value(form, actual)
            for key, part in form.parts.items():
                if actual.kind is Kind.IRRELEVANT:
                    visit(part, actual)
                elif form.kind is Kind.OPTIONAL:
                    visit(part, present_part(actual, form.blank))
                elif form.kind is Kind.ROWS:
                    visit(part, column(actual, key))
                elif form.kind in (Kind.NUMBER, Kind.TENSOR):
                    visit(part, _level(actual))
                else:
                    visit(part, actual.parts.get(key, _ABSENT))

        with grad_mode(True):  # moving a value never cuts its history
            for form, actual in zip(self._forms, described, strict=True):
                visit(form, actual)
        return [found[leaf] for leaf in self.leaves]

    def build(self, values: Iterable[Value]) -> list[Any]:
        given = dict(zip(self.leaves, values, strict=True))
        self._session.sometimes_detached.update(v for leaf, v in given.items() if leaf.detached)
        built: dict[Form, Any] = {}

        def make(form: Form) -> Any:
            if form not in built:
                parts = [] if form.kept else [make(part) for part in form.parts.values()]
                built[form] = self._make(form, given.get(form), parts)
            return built[form]

        return [make(form) for form in self._forms]

    def _make(self, form: Form, value: Any, parts: list[Any]) -> Any:
        if form.kind is Kind.IRRELEVANT:
            return IRRELEVANT
        if form.kept or form.kind in (Kind.OPAQUE, Kind.CONFLICT):
            return form.thing
        if form.kind is Kind.CHOICE:
            return Choice(form.blank, Number(value), form.options, self._session.texts)
        if form.kind is Kind.VALUE:
            return value
        if form.kind is Kind.OPTIONAL:
            return (Unbound if form.blank is UNSET else Maybe)(value, parts[0])
        made: Any
        if form.kind is Kind.NUMBER:
            made = Number(value)
        elif form.kind is Kind.TENSOR:
            made = Tensor._wrap(value)
        elif form.kind in (Kind.LIST, Kind.ROWS):
            columns = {key: part[0] for key, part in zip(form.parts, parts, strict=True)}
            made = [StagedRows(form.blank, columns) if columns else StagedList(value, form.blank)]
            self._session.journal.born(made[0])
            self._session.aliases.may_be(made[0], form.held)
        else:
            made = assemble(form.blank, list(form.parts), parts)
        self._session.journal.born(made)
        if len(form.classes) > 1:
            made = self._session.mix(made, form.classes, parts[0].value if parts else None)
        if form.unordered:
            self._session.unordered.add(id(made))
        if form.sources:
            self._session.aliases.may_be(made, form.sources)
        return made


def _level(actual: Form) -> Form:
    classes = (actual.as_number() or actual).classes
    return actual.parts.get(LEVEL) or level_form(Mixed(classes, None).staged_level())


def _leaf_value(form: Form, actual: Form) -> Value:
    wanted = Carrier.type_of(form)
    if actual.kind is Kind.IRRELEVANT:
        return FALSE if form.kind is Kind.OPTIONAL else bind(undefined, type=wanted)
    if form.kind is Kind.OPTIONAL:
        if actual.kind is Kind.OPTIONAL and actual.blank is form.blank:
            return actual.value or TRUE
        return FALSE if actual.thing is form.blank else TRUE
    if form.kind is Kind.CHOICE:
        return _chosen_index(form, actual)
    if isinstance(wanted, ListType):
        return list_value(wanted.element, list(actual.parts.values()))
    return _converted(actual, wanted)


def _chosen_index(form: Form, actual: Form) -> Value:
    """Where among the options of `form` the option of `actual` is."""
    first, *others = [literal(position_of(o, form.options), INT64) for o in options_of(actual)]
    index: Value = first
    for own, other in enumerate(others, 1):
        assert actual.value is not None
        index = bind(where, actual.value.equals(own), other, index)
    return index


def _converted(actual: Form, wanted: Type) -> Value:
    number = actual.as_number()
    value = (number or actual).value
    assert value is not None
    if number is None:
        return value
    return expand_to(value.astype(wanted.dtype), [1 if n is None else n for n in wanted.shape])


def list_value(element: Type, items: list[Form]) -> Value:
    """A run-time list of `items`, of which the first may be such a list already."""
    if items and items[0].kind is Kind.LIST:
        value, items = _converted(items[0], element), items[1:]
        if value.dtype != element.dtype:
            raise StagingError(
                "This list of run-time length holds ints on one path and floats on another.",
                "Give its items one type.",
            )
    else:
        value = bind(list_new, element=element)
    for item in items:
        value = bind(list_push, value, _converted(item, element))
    return value


def describe_place(session: Session, describe: Describer, place: Place, before: Any) -> Form:
    """The form of what a place holds now. `before` is what it held before the branch or loop."""
    if isinstance(place, Contents) and not isinstance(place.owner, (list, deque)):
        # A set's items, or a dict's keys, must simply agree.
        return Form(Kind.OPAQUE, session.observe(place))
    if (added := session.appended(place)) is not None:
        session.guards.node(place.owner).only_appended = True
        return describe(added)
    if not isinstance(place, Held):
        return describe(session.observe(place))
    value = place.get()
    if (
        isinstance(value, Conflict)
        or isinstance(before, Conflict)
        or before.sink is value.sink is None
    ):
        return describe(value)
    if value.sink is before.sink:
        # Only a leaf's data is carried, so backward need not pass through the optimizer's branch.
        return describe(untracked(value))
    problem = "A tensor's stop_gradient is changed on some paths only."
    return describe(Conflict(problem, "Set it before the branch or loop.", None))


def write_place(session: Session, place: Place, value: Any, before: Any) -> None:
    """Put a carried value in its place."""
    if isinstance(place, Held) and isinstance(value, Value) and getattr(before, "sink", None):
        value = standing_in(value, before)
    elif isinstance(place, Contents):
        if isinstance(place.owner, dict):
            if isinstance(value, Conflict):
                session.unordered.add(id(place.owner))
                return
        elif isinstance(value, Conflict):
            if hasattr(place.owner, "dtype"):  # an array has no room for a Conflict
                value.refuse_at_origin()
            value = [value]
        if (node := session.guards.nodes.get(id(place.owner))) and node.only_appended:
            value = node.original + value
    session.journal.write(place, value)
