"""Passes Python values through a block: their staged leaves go in, and new values are built.

    Before:  state = {"best": None, "steps": 3} on one path, {"best": x, "steps": 4} on the other
    After:   state = {"best": Maybe(%present, Tensor(%best)), "steps": Number(%steps)}

Only the three leaves pass through the block, with their facts. The rest is built around them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from dy2st.jit.merging.facts import HISTORY, ROOT, TAG, Rank
from dy2st.jit.merging.forms import DataForm, Form, IrrelevantForm, StagedForm, forms_in, split_list
from dy2st.jit.state.histories import as_item, for_each_item
from dy2st.jit.state.inputs import Held
from dy2st.jit.state.mixed import EXACT, LEVEL, Mixed
from dy2st.jit.state.places import Contents, Place
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import Conflict
from dy2st.tensor.engine.handle import standing_in
from dy2st_core.ir import ListType, Type, Value, bind, grad_mode, literal
from dy2st_core.ir.dtypes import FLOAT64, INT64
from dy2st_core.ops.lists import list_full, list_len, list_new, list_push


class Carrier:
    """Carries values of the given forms."""

    def __init__(self, session: Session, forms: Sequence[Form]) -> None:
        self._session, self._forms = session, forms
        self.leaves = [form for form in forms_in(forms) if isinstance(form, StagedForm)]

    def flatten(self, described: Sequence[Form]) -> list[Value]:
        """One value for each leaf, staged in the current block."""
        found: dict[Form, Value] = {}
        seen: set[Form] = set()

        def visit(form: Form, actual: Form) -> None:
            if form.kept or form in seen:
                return
            seen.add(form)
            matters = not isinstance(actual, IrrelevantForm)
            if isinstance(form, StagedForm):
                found[form] = form.value_of(actual) if matters else form.placeholder()
            for name, fact in form.facts.items():
                if isinstance(fact.type, ListType):
                    found[fact] = _facts_of_items(name, actual, fact.type.element)
                else:
                    found[fact] = _fact(name, actual)
            for key, part in form.parts.items():
                visit(part, form.part_of(actual, key) if matters else actual)

        with grad_mode(True):  # moving a value never cuts its history
            for form, actual in zip(self._forms, described, strict=True):
                visit(form, actual)
        return [found[leaf] for leaf in self.leaves]

    def build(self, values: Iterable[Value]) -> list[Any]:
        """The Python values whose leaves hold `values`."""
        given: dict[Form, Value] = dict(zip(self.leaves, values, strict=True))
        built: dict[Form, Any] = {}

        def make(form: Form) -> Any:
            if form.kept:
                return form.thing
            if form not in built:
                parts = [make(part) for part in form.parts.values()]
                facts = {name: given[fact] for name, fact in form.facts.items()}
                built[form] = form.rebuild(self._session, given.get(form), parts, facts)
            return built[form]

        return [make(form) for form in self._forms]


def _fact(name: Any, actual: Form) -> Value:
    """What a value has for a fact that it may not have needed before."""
    if name == ROOT and ROOT not in actual.facts:
        name = TAG
    if name in actual.facts:
        return actual.facts[name].value
    number = actual.as_number()
    if name == LEVEL and isinstance(data := number or actual, DataForm):
        return Mixed(data.classes, None).staged_level()
    if name == EXACT:
        return number.value.real().astype(FLOAT64) if number else literal(0, FLOAT64)
    if isinstance(name, Rank) and name.key in actual.parts:
        return literal(list(actual.parts).index(name.key) - len(actual.parts), INT64)
    return literal(name == HISTORY and isinstance(actual, DataForm) and actual.requires_grad, INT64)


def _facts_of_items(name: Any, actual: Form, element: Type) -> Value:
    facts, (first, items) = bind(list_new, element=element), split_list(actual)
    if first is not None:
        facts = _fact(name, first)
        if not isinstance(facts.type, ListType):
            length = bind(list_len, first.value)
            facts = (
                for_each_item(length, facts) if name == HISTORY else bind(list_full, length, facts)
            )
    for item in items:
        fact = _fact(name, item)
        facts = bind(list_push, facts, as_item(fact, facts) if name == HISTORY else fact)
    return facts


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
