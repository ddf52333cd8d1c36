"""Finds the form that the values of two paths both fit: their join, in a lattice of forms.

    3, 4                    a number            None, x            an optional tensor
    0, x                    a tensor            [x], [x, y]        a list of run-time length
    float32[2], float32[3]  float32[?]          "up", "down"       one of two options
    float32[2], float16[]   either type

A form only ever widens, and at worst to a conflict, which is why staging a loop's body again and
again comes to an end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from dy2st.jit.merging import forms
from dy2st.jit.merging.facts import HISTORY, TAG, Rank, fact_type
from dy2st.jit.merging.forms import MERGED, ContainerForm, Form, ListForm, NumberForm, TensorForm
from dy2st.jit.state.kinds import Attribute, same
from dy2st.jit.state.mixed import COMPLEX, EXACT, LEVEL, Broadcast, levels_of
from dy2st.jit.state.places import UNSET
from dy2st.jit.state.undecided import Conflict
from dy2st.tensor.engine.number import widest
from dy2st.tensor.engine.size import Size
from dy2st.tensor.engine.staged_containers import StagedList
from dy2st_core.ir import ListType, TensorType, Type, join
from dy2st_core.ir.dtypes import is_complex, kind_of
from dy2st_core.ir.types import SIZE

_KIND_ORDER = "buifc"


class Joiner:
    """`conflict(name, first, second)` words the error for values that cannot be joined.

    An object that `predates` the branch or loop, and that only one path gives, stays itself.
    Different callables join if they are `lasting`. In a loop not all are: a body that defines a
    function would give a new option on every pass.
    """

    def __init__(
        self,
        conflict: Callable[[str, str, str], Conflict],
        predates: Callable[[Any], bool],
        lasting: Callable[[Any], bool] = lambda _: True,
    ) -> None:
        self._conflict, self._predates, self._lasting = conflict, predates, lasting
        # Objects that are aliases on both paths join into one, and so stay aliases.
        self._joined: dict[tuple[Form, Form], Form] = {}

    def join(self, a: Form, b: Form, name: str) -> Form:
        if (a, b) not in self._joined:
            joined = self._join(a, b, name)
            self._joined[a, b] = joined or forms.ConflictForm(
                self._conflict(name, a.show(), b.show())
            )
        return self._joined[a, b]

    def _join(self, a: Form, b: Form, name: str) -> Form | None:
        if isinstance(a, forms.ConflictForm) or isinstance(b, forms.ConflictForm):
            return a if isinstance(a, forms.ConflictForm) else b
        by_value = type(a) is type(b) and isinstance(a, (forms.OpaqueForm, forms.ValueForm))
        if a.thing is not MERGED and (same(a.thing, b.thing) if by_value else a.thing is b.thing):
            return a.but(kept=True)
        if isinstance(a, forms.IrrelevantForm) or isinstance(b, forms.IrrelevantForm):
            return self._carried(b if isinstance(a, forms.IrrelevantForm) else a, name)
        for absent in (UNSET, None):
            if forms.may_be(a, absent) or forms.may_be(b, absent):
                part = self.join(forms.present_part(a, absent), forms.present_part(b, absent), name)
                return forms.OptionalForm(absent=absent, parts={0: part})
        for tested in (form for form in (a, b) if isinstance(form, forms.TruthForm)):
            lost = Conflict(tested.conflict.problem, tested.conflict.advice, tested.conflict.where)
            both_have = forms.has_truth(a) and forms.has_truth(b)
            return forms.TruthForm(conflict=lost) if both_have else forms.ConflictForm(lost)
        if _is_list(a) and _is_list(b) and not _line_up(a, b):
            return join_lists(a, b)
        if isinstance(a, ContainerForm) and isinstance(b, ContainerForm):
            if forms.type_key(a) != forms.type_key(b):
                return self._join_types(a, b, name)
            return self._join_containers(a, b, name)
        if a.as_options() and b.as_options():
            return self._join_options(a, b, name)
        return _join_arrays(a, b) or self._join_types(a, b, name)

    def _join_types(self, a: Form, b: Form, name: str) -> Form | None:
        """For two types in all: of tensors, or of staged arrays and numbers."""
        either = [form for form in (a, b) if isinstance(form, forms.EitherForm)]
        sides = [
            {forms.type_key(part): part for part in (x.parts.values() if x in either else [x])}
            for x in (a, b)
        ]
        keys = sorted(filter(None, found := {*sides[0], *sides[1]}))
        if not len(found) == len(keys) == 2 or (keys[0][0] == "tensor") != (keys[1][0] == "tensor"):
            return None
        parts = {
            index: self.join(
                sides[0].get(key, forms.NOTHING), sides[1].get(key, forms.NOTHING), name
            )
            for index, key in enumerate(keys)
        }
        if [*map(forms.type_key, parts.values())] != keys:
            return None
        conflict = either[0].conflict if either else self._conflict(name, a.show(), b.show())
        return forms.EitherForm(parts=parts, conflict=conflict)

    def _join_options(self, a: Form, b: Form, name: str) -> Form | None:
        known = a.as_options()
        new = tuple(each for each in b.as_options() if forms.position_of(each, known) is None)
        if not all(map(self._lasting, filter(callable, new))):
            return None
        if isinstance(a, forms.OneOfForm) and a.thing is MERGED and not new:
            return a.but()
        conflict = self._conflict(name, a.show(), b.show())
        return forms.OneOfForm(type=SIZE, options=known + new, conflict=conflict)

    def _carried(self, form: Form, name: str) -> Form | None:
        """The form for a value that only one path has."""
        is_older = form.sources and form.thing is not MERGED and self._predates(form.thing)
        if is_older or isinstance(form, (forms.OpaqueForm, forms.IrrelevantForm)):
            return form.but(kept=True)
        if any(map(_starts_its_list, form.parts.values())):
            return join_lists(form, form) if _is_list(form) else None
        parts = {key: self.join(part, forms.NOTHING, name) for key, part in form.parts.items()}
        facts = {name: fact.but() for name, fact in form.facts.items()}
        return form.but(thing=MERGED, parts=parts, facts=facts, kept=False)

    def _join_containers(self, a: ContainerForm, b: ContainerForm, name: str) -> Form | None:
        kind = _class_of(a)
        if kind is not _class_of(b) or (hasattr(kind, "index") and not _line_up(a, b)):
            return None
        parts = {
            key: self.join(
                a.parts.get(key, forms.ABSENT), b.parts.get(key, forms.ABSENT), _part(name, key)
            )
            for key in {**a.parts, **b.parts}
        }
        order = [key for key in parts if key in b.parts]
        differs = issubclass(kind, dict) and not same(order, list(b.parts))
        unordered, sources = differs or a.unordered or b.unordered, a.sources + b.sources
        ranks = [Rank(key) for key in parts if not isinstance(key, Attribute)] if unordered else []
        return ContainerForm(
            empty=b.empty if a.empty is Size else a.empty,  # a shape only if both are
            parts=parts,
            sources=sources,
            facts=_facts([TAG, *ranks] if sources else ranks),
            unordered=unordered,
        )


def _facts(names: Iterable[Any], of_items: bool = False) -> dict[Any, forms.ValueForm]:
    types = {name: fact_type(name) for name in names}
    return {name: forms.ValueForm(type=ListType(t) if of_items else t) for name, t in types.items()}


def _class_of(form: Form) -> Any:
    kind = form.python_type if isinstance(form, forms.RecordForm) else None
    return list if kind is Size else kind


def _part(name: str, key: Any) -> str:
    if isinstance(key, Attribute):
        return f"{name}.{key.name}"
    return f"{name}[{key!r}]" if isinstance(key, (int, str)) else name


def _is_list(form: Form) -> bool:
    return isinstance(form, (ListForm, forms.RowsForm)) or _class_of(form) is list


def _line_up(a: Form, b: Form) -> bool:
    staged = any(map(_starts_its_list, (*a.parts.values(), *b.parts.values())))
    return type(a) is type(b) is ContainerForm and len(a.parts) == len(b.parts) and not staged


def _starts_its_list(part: Form) -> bool:
    """A StagedList stands for the first items of the list that holds it."""
    return isinstance(part.thing, StagedList)


def _items(whole: Form) -> list[Form]:
    return list(whole.parts.values()) if isinstance(whole, ContainerForm) else [whole]


def _join_rows(a: Form, b: Form, rows: list[Form]) -> Form | None:
    first, held = rows[0], a.item_sources + b.item_sources
    if not isinstance(first, forms.RecordForm):
        return None
    for row in rows:
        is_ragged = type(row) is ContainerForm and any(map(_starts_its_list, row.parts.values()))
        is_alike = _class_of(row) is _class_of(first) and list(row.parts) == list(first.parts)
        if is_ragged or not is_alike or not row.parts:
            return None
        if row is not a and row is not b:
            held += (row.thing,) if _starts_its_list(row) else row.sources
    columns = {}
    for key in first.parts:
        if (joined := join_lists(forms.column(a, key), forms.column(b, key))) is None:
            return None
        columns[key] = joined
    sources = a.sources + b.sources
    return forms.RowsForm(empty=first.empty, parts=columns, sources=sources, item_sources=held)


def join_lists(a: Form, b: Form) -> Form | None:
    """The run-time list that two lists of any lengths both fit."""
    items = _items(a) + _items(b)
    if any(isinstance(item, forms.RecordForm) for item in items):
        return _join_rows(a, b, items)
    element: forms.DataForm | None = None
    held = a.item_sources + b.item_sources
    for whole in (a, b):
        for index, item in enumerate(_items(whole)):
            is_start = item is whole or (not index and _starts_its_list(item))
            if is_start and isinstance(item, ListForm):
                held += () if item is whole else (item.thing,)
                item = item.element()
            held += item.sources
            element = _join_arrays(element or item, item)
            if element is None or isinstance(element, TensorForm) != isinstance(item, TensorForm):
                return None
    assert element is not None
    return ListForm(
        type=ListType(element.type),
        requires_grad=element.requires_grad,
        holds_numbers=isinstance(element, NumberForm),
        facts=_facts(element.facts, of_items=True),
        classes=element.classes,
        sources=a.sources + b.sources,
        item_sources=held,
    )


def _join_arrays(a: Form, b: Form) -> forms.DataForm | None:
    a, b = a.as_number() or a, b.as_number() or b
    if not (isinstance(a, forms.ARRAY_FORMS) and isinstance(b, forms.ARRAY_FORMS)):
        return None
    kind = type(a) if type(a) is type(b) else TensorForm
    joined: Type | None
    if kind is NumberForm:
        if is_complex(a.type.dtype) != is_complex(b.type.dtype):
            return None
        joined = TensorType(widest(a.type.dtype, b.type.dtype), ())
    elif type(a) is type(b):
        joined = join(a.type, b.type)
    else:
        number, tensor = (a.type, b.type) if isinstance(a, NumberForm) else (b.type, a.type)
        rank = _KIND_ORDER.index
        joined = tensor if rank(kind_of(number.dtype)) <= rank(kind_of(tensor.dtype)) else None
    if joined is None:
        return None
    classes = a.classes | b.classes
    if kind is TensorForm:
        classes = frozenset(Broadcast if issubclass(c, COMPLEX) else c for c in classes)
    facts = [*a.facts, *b.facts]
    if len(classes) > 1 and len(levels_of(classes)) > 1:
        facts += [LEVEL] if kind is NumberForm else [LEVEL, EXACT]
    if a.requires_grad != b.requires_grad:
        facts.append(HISTORY)
    return kind(
        type=joined,
        requires_grad=a.requires_grad or b.requires_grad,
        classes=classes,
        facts=_facts(facts),
        sources=a.sources + b.sources,
    )
