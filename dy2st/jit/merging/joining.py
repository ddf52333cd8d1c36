"""Finds the form that the values of two paths both fit.

A form only ever widens (constant, Python number, tensor, run-time shape; optional; needs a
gradient; conflict), which is why staging a loop's body again and again comes to an end.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from dy2st.jit.merging.facts import HISTORY, TAG, Rank, fact_type
from dy2st.jit.merging.forms import MERGED, Form, Kind, show
from dy2st.jit.state.kinds import Attribute, same
from dy2st.jit.state.mixed import EXACT, LEVEL, levels_of
from dy2st.jit.state.places import UNSET
from dy2st.jit.state.text import is_staged_text
from dy2st.jit.state.undecided import Conflict
from dy2st.tensor.engine.number import widest
from dy2st.tensor.engine.size import Size
from dy2st.tensor.engine.staged_containers import StagedList
from dy2st_core.ir import ListType, TensorType, Type, join
from dy2st_core.ir.dtypes import kind_of
from dy2st_core.ir.types import SIZE

_KIND_ORDER = "buif"
_ABSENT = Form(Kind.OPAQUE, UNSET)


class Merger:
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
            if joined is None:
                joined = Form(Kind.CONFLICT, self._conflict(name, show(a), show(b)))
            self._joined[a, b] = joined
        return self._joined[a, b]

    def _join(self, a: Form, b: Form, name: str) -> Form | None:
        if Kind.CONFLICT in (a.kind, b.kind):
            return a if a.kind is Kind.CONFLICT else b
        if a.thing is not MERGED and _interchangeable(a, b):
            return replace(a, kept=True)
        if Kind.IRRELEVANT in (a.kind, b.kind):
            return self._carried(b if a.kind is Kind.IRRELEVANT else a, name)
        for absent in (UNSET, None):
            if _may_be(a, absent) or _may_be(b, absent):
                part = self.join(present_part(a, absent), present_part(b, absent), name)
                return Form(Kind.OPTIONAL, parts={0: part}, blank=absent)
        if _is_list(a) and _is_list(b) and not _line_up(a, b):
            return join_lists(a, b)
        if a.kind is b.kind is Kind.NODE:
            return self._join_nodes(a, b, name)
        if options_of(a) and options_of(b):
            return self._join_options(a, b, name)
        return _join_leaves(a, b)

    def _join_options(self, a: Form, b: Form, name: str) -> Form | None:
        known = options_of(a)
        new = tuple(each for each in options_of(b) if position_of(each, known) is None)
        if not all(map(self._lasting, filter(callable, new))):
            return None
        unchanged = a.kind is Kind.CHOICE and a.thing is MERGED and not new
        conflict = a.blank if unchanged else self._conflict(name, show(a), show(b))
        return Form(Kind.CHOICE, type=SIZE, blank=conflict, options=known + new)

    def _carried(self, form: Form, name: str) -> Form | None:
        """The form for a value that only one path has."""
        is_older = form.sources and form.thing is not MERGED and self._predates(form.thing)
        if is_older or form.kind in (Kind.OPAQUE, Kind.IRRELEVANT):
            return replace(form, kept=True)
        if any(map(_starts_its_list, form.parts.values())):
            return join_lists(form, form) if _is_list(form) else None
        parts = {key: self.join(part, _IRRELEVANT, name) for key, part in form.parts.items()}
        facts = {name: replace(fact) for name, fact in form.facts.items()}
        return replace(form, thing=MERGED, parts=parts, facts=facts, kept=False)

    def _join_nodes(self, a: Form, b: Form, name: str) -> Form | None:
        kind = _class_of(a)
        if kind is not _class_of(b) or (hasattr(kind, "index") and not _line_up(a, b)):
            return None
        parts = {
            key: self.join(a.parts.get(key, _ABSENT), b.parts.get(key, _ABSENT), _part(name, key))
            for key in {**a.parts, **b.parts}
        }
        order = [key for key in parts if key in b.parts]
        differs = issubclass(kind, dict) and not same(order, list(b.parts))
        blank = b.blank if a.blank is Size else a.blank  # a shape only if both are
        node = Form(Kind.NODE, parts=parts, blank=blank, sources=a.sources + b.sources)
        node.facts = _facts([TAG] if node.sources else [])
        if differs or a.unordered or b.unordered:
            keys = (key for key in parts if not isinstance(key, Attribute))
            node.unordered = True
            node.facts |= _facts(map(Rank, keys))
        return node


_IRRELEVANT = Form(Kind.IRRELEVANT)


def _facts(names: Iterable[Any], of_items: bool = False) -> dict[Any, Form]:
    types = {name: fact_type(name) for name in names}
    return {n: Form(Kind.VALUE, type=ListType(t) if of_items else t) for n, t in types.items()}


def options_of(form: Form) -> tuple[Any, ...]:
    """The callables, strings or enum members that `form` may be; none if it is something else."""
    thing = form.thing
    is_label = isinstance(thing, (str, enum.Enum)) and thing is not UNSET
    if form.kind is Kind.OPAQUE and (callable(thing) or is_label) and not is_staged_text(thing):
        return (thing,)
    return form.options


def position_of(option: Any, options: tuple[Any, ...]) -> int | None:
    return next((index for index, each in enumerate(options) if same(each, option)), None)


def _interchangeable(a: Form, b: Form) -> bool:
    if a.thing is b.thing:
        return True
    return a.kind is b.kind and a.kind in (Kind.OPAQUE, Kind.VALUE) and same(a.thing, b.thing)


def _may_be(form: Form, absent: Any) -> bool:
    return (form.blank if form.kind is Kind.OPTIONAL else form.thing) is absent


def present_part(form: Form, absent: Any) -> Form:
    """What `form` is where it is not `absent`."""
    if not _may_be(form, absent):
        return form
    return form.parts[0] if form.kind is Kind.OPTIONAL else _IRRELEVANT


def _class_of(node: Form) -> type:
    kind = node.blank if isinstance(node.blank, type) else type(node.blank)
    return list if kind is Size else kind


def _part(name: str, key: Any) -> str:
    if isinstance(key, Attribute):
        return f"{name}.{key.name}"
    return f"{name}[{key!r}]" if isinstance(key, (int, str)) else name


def _is_list(form: Form) -> bool:
    return form.kind in (Kind.LIST, Kind.ROWS) or (
        form.kind is Kind.NODE and _class_of(form) is list
    )


def _line_up(a: Form, b: Form) -> bool:
    staged = any(map(_starts_its_list, (*a.parts.values(), *b.parts.values())))
    return a.kind is b.kind is Kind.NODE and len(a.parts) == len(b.parts) and not staged


def _starts_its_list(part: Form) -> bool:
    """A StagedList stands for the first items of the list that holds it."""
    return isinstance(part.thing, StagedList)


def _items(whole: Form) -> list[Form]:
    return list(whole.parts.values()) if whole.kind is Kind.NODE else [whole]


def column(whole: Form, key: Any) -> Form:
    """The list of one field of the rows of a list."""
    if whole.kind is Kind.ROWS:
        return whole.parts[key]
    return Form(Kind.NODE, parts={i: row.parts[key] for i, row in whole.parts.items()}, blank=list)


def _join_rows(a: Form, b: Form, rows: list[Form]) -> Form | None:
    first, held = rows[0], a.held + b.held
    for row in rows:
        if row.kind not in (Kind.NODE, Kind.ROWS) or _class_of(row) is not _class_of(first):
            return None
        is_ragged = row.kind is Kind.NODE and any(map(_starts_its_list, row.parts.values()))
        if is_ragged or not row.parts or list(row.parts) != list(first.parts):
            return None
        if row is not a and row is not b:
            held += (row.thing,) if _starts_its_list(row) else row.sources
    columns = {}
    for key in first.parts:
        if (joined := join_lists(column(a, key), column(b, key))) is None:
            return None
        columns[key] = joined
    sources = a.sources + b.sources
    return Form(Kind.ROWS, parts=columns, blank=first.blank, sources=sources, held=held)


def join_lists(a: Form, b: Form) -> Form | None:
    items = _items(a) + _items(b)
    if any(item.kind in (Kind.NODE, Kind.ROWS) for item in items):
        return _join_rows(a, b, items)
    element: Form | None = None
    held = a.held + b.held
    for whole in (a, b):
        for index, item in enumerate(_items(whole)):
            if item is whole or (index == 0 and _starts_its_list(item)):
                assert isinstance(item.type, ListType)
                kind = Kind.NUMBER if item.blank else Kind.TENSOR
                held += () if item is whole else (item.thing,)
                item = replace(item, kind=kind, thing=MERGED, type=item.type.element, sources=())
            held += item.sources
            element = _join_leaves(element or item, item)
            if element is None or (element.kind is Kind.TENSOR) != (item.kind is Kind.TENSOR):
                return None
    assert element is not None and element.type is not None
    return Form(
        Kind.LIST,
        type=ListType(element.type),
        requires_grad=element.requires_grad,
        blank=element.kind is Kind.NUMBER,
        facts=_facts(element.facts, of_items=True),
        classes=element.classes,
        sources=a.sources + b.sources,
        held=held,
    )


def _join_leaves(a: Form, b: Form) -> Form | None:
    a, b = a.as_number() or a, b.as_number() or b
    if a.type is None or b.type is None or {Kind.LIST, Kind.CHOICE} & {a.kind, b.kind}:
        return None
    joined: Type | None
    if a.kind is b.kind is Kind.NUMBER:
        joined = TensorType(widest(a.type.dtype, b.type.dtype), ())
    elif a.kind is b.kind:
        joined = join(a.type, b.type)
    else:
        number, tensor = (a.type, b.type) if a.kind is Kind.NUMBER else (b.type, a.type)
        rank = _KIND_ORDER.index
        joined = tensor if rank(kind_of(number.dtype)) <= rank(kind_of(tensor.dtype)) else None
    if joined is None:
        return None
    classes = a.classes | b.classes
    facts = [*a.facts, *b.facts]
    if len(classes) > 1 and len(levels_of(classes)) > 1:
        facts += [LEVEL] if a.kind is b.kind is Kind.NUMBER else [LEVEL, EXACT]
    if a.requires_grad != b.requires_grad:
        facts.append(HISTORY)
    return Form(
        a.kind if a.kind is b.kind else Kind.TENSOR,
        type=joined,
        facts=_facts(facts),
        requires_grad=a.requires_grad or b.requires_grad,
        sources=a.sources + b.sources,
        classes=classes,
    )
