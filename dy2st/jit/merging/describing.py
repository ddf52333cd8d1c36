"""Takes Python values apart into their forms."""

from __future__ import annotations

from collections import deque
from typing import Any

from dy2st.jit.merging import forms
from dy2st.jit.merging.facts import TAG, Facts, Rank, facts_of
from dy2st.jit.merging.forms import Form, OpaqueForm
from dy2st.jit.state.inputs import Held
from dy2st.jit.state.kinds import CONTAINERS, emptied, is_constant, is_record, parts_of
from dy2st.jit.state.places import UNSET, Contents, Place
from dy2st.jit.state.rows import StagedRows
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import IRRELEVANT, Conflict, EitherType, OneOf, Unbound
from dy2st.tensor.engine.handle import Handle, untracked
from dy2st.tensor.engine.number import Number, number_value, python_type_of
from dy2st.tensor.engine.staged_containers import Maybe, StagedList
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import StagingError, Value, bind, context, literal
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ir.types import SIZE
from dy2st_core.ops.elementwise import where


class Describer:
    """Takes values apart as they are now. With `keep_outside`, outside objects stay whole."""

    def __init__(self, session: Session, keep_outside: bool = False) -> None:
        self._session, self._keep_outside = session, keep_outside
        self._forms: dict[int, Form] = {}

    def __call__(self, thing: Any) -> Form:
        if id(thing) not in self._forms:
            self._forms[id(thing)] = OpaqueForm(thing)  # what a cycle finds
            form = self._forms[id(thing)] = self._describe(thing)
            if isinstance(form, forms.ARRAY_FORMS):
                form.classes = self._session.mixed.classes_of(thing) or form.classes
                form.facts = _fact_forms(facts_of(self._session, thing, form.value))
        return self._forms[id(thing)]

    def _describe(self, thing: Any) -> Form:
        if thing is IRRELEVANT:
            return forms.IrrelevantForm()
        if isinstance(thing, EitherType) and all(type(each) is int for each in thing.options):
            rank = bind(where, thing.is_first, *(literal(each, INT64) for each in thing.options))
            return forms.NumberForm.of(thing, rank, int)
        if isinstance(thing, EitherType):
            both = dict(enumerate(map(self, thing.options)))
            return forms.EitherForm(thing, value=thing.is_first, parts=both, conflict=thing)
        if isinstance(thing, OneOf):
            return forms.OneOfForm(
                thing, SIZE, thing.index.value, conflict=thing, options=thing.options
            )
        if isinstance(thing, Conflict) and (truth := number_value(thing.truth)) is not None:
            return forms.TruthForm(thing, value=truth, conflict=thing)
        if isinstance(thing, Conflict):
            return forms.ConflictForm(thing)
        if isinstance(thing, Value):
            return forms.ValueForm.of(thing, thing, type(thing))
        if isinstance(thing, Number):
            return forms.NumberForm.of(thing, thing.value, thing.python_type)
        if isinstance(thing, Maybe):
            absent, parts = UNSET if isinstance(thing, Unbound) else None, {0: self(thing.item)}
            return forms.OptionalForm(thing, value=thing.present, absent=absent, parts=parts)
        if is_constant(thing) and type(thing) is not tuple:
            return OpaqueForm(thing)
        outside = self._session.journal.is_outside(thing)
        if outside and self._keep_outside:
            return OpaqueForm(thing)
        try:
            self._session.aliases.check(thing)
            if isinstance(thing, Handle):
                tensor = forms.TensorForm.of(thing, thing._read(), type(thing))
                tensor.sources = (thing,)
                return tensor
            if isinstance(thing, StagedRows):
                columns = {key: self(column) for key, column in thing.columns.items()}
                return forms.RowsForm(thing, empty=thing.blank, parts=columns)
            if isinstance(thing, StagedList):
                item = python_type_of(thing.value.dtype) if thing.holds_numbers else Tensor
                items = forms.ListForm.of(thing, thing.value, *(thing.classes or [item]))
                return items.but(holds_numbers=thing.holds_numbers, facts=_fact_forms(thing.facts))
        except StagingError as error:
            return forms.ConflictForm(_put_off(error))
        return self._container(thing, outside)

    def _container(self, thing: Any, outside: bool) -> Form:
        session = self._session
        if outside and not is_record(thing):
            return OpaqueForm(thing)
        session.heap.flush(thing)
        if (parts := parts_of(thing)) is None:
            return OpaqueForm(thing)
        if outside and isinstance(thing, CONTAINERS):
            session.guards.note_whole(thing)
        if outside and hasattr(thing, "__dict__"):
            session.guards.note_whole(session.heap.attributes(thing))
        described = {key: self(part) for key, part in parts.items()}
        form = forms.ContainerForm(thing, empty=emptied(thing), parts=described)
        if not isinstance(thing, (tuple, slice)):
            form.sources = (thing,)
            form.facts = _fact_forms({TAG: session.identities.of(thing).tag})
        if session.key_orders.is_undecided(thing):
            ranks = session.key_orders.ranks(thing).items()
            form.unordered = True
            form.facts = {**form.facts, **_fact_forms({Rank(key): rank for key, rank in ranks})}
        return form


def describe_place(session: Session, describe: Describer, place: Place, before: Any) -> Form:
    """The form of what a place holds now. `before` is what it held before the branch or loop."""
    if isinstance(place, Contents) and not isinstance(place.owner, (list, deque)):
        # A set's items, or a dict's keys, must simply agree.
        return OpaqueForm(session.heap.observe(place))
    if (added := session.heap.appended(place)) is not None:
        session.guards.node(place.owner).only_appended = True
        return describe(added)
    if not isinstance(place, Held):
        return describe(session.heap.observe(place))
    value = place.get()
    conflicts = isinstance(value, Conflict) or isinstance(before, Conflict)
    if conflicts or before.sink is value.sink is None:
        return describe(value)
    if value.sink is before.sink:
        # Only a leaf's data is carried, so backward need not pass through the optimizer's branch.
        return describe(untracked(value))
    problem = "A tensor's stop_gradient is changed on some paths only."
    return describe(Conflict(problem, "Set it before the branch or loop.", None))


def _fact_forms(facts: Facts) -> dict[Any, forms.ValueForm]:
    return {name: forms.ValueForm(type=fact.type, value=fact) for name, fact in facts.items()}


def _put_off(error: StagingError) -> Conflict:
    """Keep a refusal for when the value is used, which may be never."""
    if context.refusals:
        context.refusals.remove(error)
    return Conflict(error.problem, error.advice, error.location)
