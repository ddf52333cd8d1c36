"""Passes Python values through a block: their staged leaves go in, and new values are built."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from dy2st.jit.merging.facts import HISTORY, ROOT, TAG, Facts, Rank, identity_in, with_facts
from dy2st.jit.merging.forms import Describer, Form, Kind
from dy2st.jit.merging.joining import column, options_of, position_of, present_part
from dy2st.jit.state.histories import as_item
from dy2st.jit.state.inputs import Held
from dy2st.jit.state.kinds import assemble
from dy2st.jit.state.mixed import EXACT, LEVEL, Mixed
from dy2st.jit.state.places import UNSET, Contents, Place
from dy2st.jit.state.rows import StagedRows
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import IRRELEVANT, Conflict, OneOf, Unbound
from dy2st.tensor.engine.handle import FALSE, TRUE, Handle, as_leaf, standing_in, untracked
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.staged_containers import Maybe, StagedList
from dy2st.tensor.tensor import Tensor
from dy2st_core.control import current_builder
from dy2st_core.ir import (
    PREDICATE,
    ListType,
    StagingError,
    Type,
    Value,
    Variable,
    bind,
    grad_mode,
    literal,
)
from dy2st_core.ir.dtypes import FLOAT64, INT64
from dy2st_core.ops.elementwise import where
from dy2st_core.ops.lists import list_full, list_len, list_new, list_push
from dy2st_core.ops.markers import undefined
from dy2st_core.ops.shapes import expand_to

_STAGED_KINDS = (Kind.NUMBER, Kind.TENSOR, Kind.VALUE, Kind.LIST, Kind.OPTIONAL, Kind.CHOICE)
_ABSENT = Form(Kind.OPAQUE, UNSET)
_NONE: frozenset[type] = frozenset()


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
            for name, fact in form.facts.items():
                found[fact] = (
                    _facts_of_items(name, actual, fact.type.element)
                    if isinstance(fact.type, ListType)
                    else _fact(name, actual)
                )
            for key, part in form.parts.items():
                if actual.kind is Kind.IRRELEVANT:
                    visit(part, actual)
                elif form.kind is Kind.OPTIONAL:
                    visit(part, present_part(actual, form.blank))
                elif form.kind is Kind.ROWS:
                    visit(part, column(actual, key))
                else:
                    visit(part, actual.parts.get(key, _ABSENT))

        with grad_mode(True):  # moving a value never cuts its history
            for form, actual in zip(self._forms, described, strict=True):
                visit(form, actual)
        return [found[leaf] for leaf in self.leaves]

    def build(self, values: Iterable[Value]) -> list[Any]:
        given = dict(zip(self.leaves, values, strict=True))
        built: dict[Form, Any] = {}

        def make(form: Form) -> Any:
            if form not in built:
                parts = [] if form.kept else [make(part) for part in form.parts.values()]
                facts = {} if form.kept else {name: given[f] for name, f in form.facts.items()}
                built[form] = self._make(form, given.get(form), parts, facts)
            return built[form]

        return [make(form) for form in self._forms]

    def _make(self, form: Form, value: Any, parts: list[Any], facts: Facts) -> Any:
        if form.kind is Kind.IRRELEVANT:
            return IRRELEVANT
        if form.kept or form.kind in (Kind.OPAQUE, Kind.CONFLICT):
            return form.thing
        if form.kind is Kind.CHOICE:
            return OneOf(form.blank, Number(value), form.options, self._session.texts)
        if form.kind is Kind.VALUE:
            return with_facts(self._session, value, value, facts, frozenset())
        if form.kind is Kind.OPTIONAL:
            return (Unbound if form.blank is UNSET else Maybe)(value, parts[0])
        session, made = self._session, self._new(form, value, parts, facts)
        session.journal.born(made)
        if form.kind in (Kind.NUMBER, Kind.TENSOR):
            made = with_facts(session, made, value, facts, form.classes)
        elif form.kind is Kind.NODE and TAG in facts:
            session.identities.choose(made, identity_in(facts))
        if form.kind is Kind.TENSOR and form.sources and all(map(_is_new_leaf, form.sources)):
            made._write(as_leaf(value, made._grad_slot()))
        if form.unordered:
            ranks = {name.key: rank for name, rank in facts.items() if isinstance(name, Rank)}
            session.key_orders.set_ranks(made, ranks)
        if form.sources:
            session.aliases.may_be(made, form.sources)
        return made

    def _new(self, form: Form, value: Any, parts: list[Any], facts: Facts) -> Any:
        if form.kind is Kind.NODE:
            return assemble(form.blank, list(form.parts), parts)
        if form.kind in (Kind.NUMBER, Kind.TENSOR):
            return Number(value) if form.kind is Kind.NUMBER else Tensor._wrap(value)
        items: StagedList
        if form.kind is Kind.ROWS:
            columns = {key: part[0] for key, part in zip(form.parts, parts, strict=True)}
            items = StagedRows(form.blank, columns)
        else:
            items = StagedList(value, form.blank, facts, form.classes if LEVEL in facts else _NONE)
        self._session.mixed.has_levels |= LEVEL in facts
        if HISTORY in facts:
            self._session.histories.note(value, facts[HISTORY])
        self._session.journal.born(items)
        self._session.aliases.may_be(items, form.held)
        return [items]


def is_inner_leaf(tensor: Handle) -> bool:
    """Whether a tensor became a leaf in a block that has been left, where backward cannot end."""
    value = tensor._value
    is_leaf = isinstance(value, Variable) and value.sink is tensor._slot is not None
    return is_leaf and value.block not in current_builder().visible  # type: ignore[attr-defined]


def _is_new_leaf(tensor: Handle) -> bool:
    return is_inner_leaf(tensor) and tensor._grad_slot().present._value is FALSE


def _fact(name: Any, actual: Form) -> Value:
    """What a value has for a fact that it may not have needed before."""
    if name == ROOT and ROOT not in actual.facts:
        name = TAG
    if name in actual.facts and (value := actual.facts[name].value) is not None:
        return value
    if name == LEVEL and (classes := (actual.as_number() or actual).classes):
        return Mixed(classes, None).staged_level()
    if name == EXACT:
        number = actual.as_number()
        return number.value.astype(FLOAT64) if number and number.value else literal(0, FLOAT64)
    if isinstance(name, Rank) and name.key in actual.parts:
        return literal(list(actual.parts).index(name.key) - len(actual.parts), INT64)
    return literal(name == HISTORY and actual.requires_grad, INT64)


def _facts_of_items(name: Any, actual: Form, element: Type) -> Value:
    facts, items = bind(list_new, element=element), list(actual.parts.values())
    if items and items[0].kind is Kind.LIST:
        first, *items = items
        assert first.value is not None
        facts = _fact(name, first)
        if not isinstance(facts.type, ListType):
            facts = bind(list_full, bind(list_len, first.value), facts)
    for item in items:
        fact = _fact(name, item)
        facts = bind(list_push, facts, as_item(fact, facts) if name == HISTORY else fact)
    return facts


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
        return Form(Kind.OPAQUE, session.heap.observe(place))
    if (added := session.heap.appended(place)) is not None:
        session.guards.node(place.owner).only_appended = True
        return describe(added)
    if not isinstance(place, Held):
        return describe(session.heap.observe(place))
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
                session.key_orders.leave_to_run(place.owner)
                return
        elif isinstance(value, Conflict):
            if hasattr(place.owner, "dtype"):  # an array has no room for a Conflict
                value.refuse_at_origin()
            value = [value]
        if (node := session.guards.nodes.get(id(place.owner))) and node.only_appended:
            value = node.original + value
    session.journal.write(place, value)
