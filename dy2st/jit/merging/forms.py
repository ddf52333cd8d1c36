"""Python values as trees with staged leaves, so that they can pass through a block.

    {"loss": x, "steps": [n, None]}   ContainerForm(dict)
                                        "loss":  TensorForm(float32[3])
                                        "steps": ContainerForm(list): NumberForm, OpaqueForm(None)

A form that `describing` makes has its `thing`, and each leaf has its `value`. One that `joining`
makes stands for several things, and has only types: `carrying` supplies the values.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from dy2st.jit.merging.facts import HISTORY, TAG, Facts, identity_in, ranks_in, with_facts
from dy2st.jit.state.arrays import StagedArray
from dy2st.jit.state.kinds import Attribute, assemble, is_constant, same
from dy2st.jit.state.mixed import LEVEL
from dy2st.jit.state.places import UNSET
from dy2st.jit.state.rows import StagedRows
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import is_staged_text
from dy2st.jit.state.undecided import IRRELEVANT, Conflict, EitherType, OneOf, Unbound
from dy2st.tensor.engine.handle import FALSE, TRUE, Handle, as_leaf, untracked
from dy2st.tensor.engine.number import Number, number_value
from dy2st.tensor.engine.staged_containers import Maybe, StagedList
from dy2st.tensor.tensor import Tensor
from dy2st_core.control import current_builder
from dy2st_core.ir import PREDICATE, ListType, StagingError, Type, Value, Variable, bind, literal
from dy2st_core.ir.dtypes import INT64, is_complex
from dy2st_core.ops.elementwise import where
from dy2st_core.ops.lists import list_new, list_push
from dy2st_core.ops.markers import undefined
from dy2st_core.ops.shapes import expand_to, reshape_to

MERGED: Any = object()  # in place of the thing and the value, in a form that stands for several


class Form:
    """The kinds that have no parts, facts or sources inherit empty ones."""

    thing: Any = MERGED
    kept = False  # every path has this very object, so nothing need be carried
    parts: Mapping[Any, Form] = MappingProxyType({})
    facts: Mapping[Any, ValueForm] = MappingProxyType({})  # see facts.py
    sources: tuple[Any, ...] = ()  # the mutable objects that it may be
    item_sources: tuple[Any, ...] = ()  # those that the items of a run-time list may be

    def but(self, **changes: Any) -> Self:
        form = object.__new__(type(self))
        vars(form).update(vars(self), **changes)
        return form

    def walk(self, seen: set[Form]) -> Iterator[Form]:
        if self not in seen:
            seen.add(self)
            yield self
            for part in () if self.kept else (*self.parts.values(), *self.facts.values()):
                yield from part.walk(seen)

    def fact_values(self) -> Facts:
        return {name: fact.value for name, fact in self.facts.items()}

    def as_number(self) -> NumberForm | None:
        return None

    def as_options(self) -> tuple[Any, ...]:
        """The callables, strings or enum members that it may be; none if it is something else."""
        return ()

    def widths(self) -> Any:
        """What can widen about it, besides its kind, its parts and its facts."""

    def part_of(self, actual: Form, key: Any) -> Form:
        """What stands in the place of the part `key` in `actual`, which fits this form."""
        return actual.parts.get(key, ABSENT)

    def rebuild(self, session: Session, value: Any, parts: list[Any], facts: Facts) -> Any:
        """A Python value of this form, given its own staged value, its parts and its facts."""
        return self.thing

    def show(self) -> str:
        """The form in the user's words."""
        return "one object"

    def _adopt(self, session: Session, made: Any) -> Any:
        """`made`, noted as new, and as one of the sources at run time."""
        session.journal.born(made)
        if self.sources:
            session.aliases.may_be(made, self.sources)
        return made


class IrrelevantForm(Form):
    """Never looked at on its path, so it fits any form."""

    thing = IRRELEVANT


@dataclass(eq=False, repr=False)
class ConflictForm(Form):
    """Values that have no form in common. Every form fits it."""

    thing: Conflict


@dataclass(eq=False, repr=False)
class OpaqueForm(Form):
    """A constant, or an object that cannot be taken apart."""

    thing: Any

    def as_number(self) -> NumberForm | None:
        value = number_value(self.thing)
        if value is None or isinstance(self.thing, enum.Enum):
            return None
        return NumberForm.of(self.thing, value, type(self.thing))

    def as_options(self) -> tuple[Any, ...]:
        thing = self.thing
        is_label = isinstance(thing, (str, enum.Enum)) and thing is not UNSET
        return (thing,) if (callable(thing) or is_label) and not is_staged_text(thing) else ()

    def show(self) -> str:
        if self.thing is UNSET:
            return "not set"
        if is_constant(self.thing):
            return repr(self.thing)[:60]
        name = getattr(self.thing, "__qualname__", None)
        return f"`{name}`" if isinstance(name, str) else f"one {type(self.thing).__name__}"


ABSENT, NOTHING = OpaqueForm(UNSET), IrrelevantForm()


@dataclass(eq=False, repr=False)
class StagedForm(Form):
    """A form with a staged value of its own, which is what passes through a block."""

    thing: Any = MERGED
    type: Type = PREDICATE
    value: Value = MERGED
    requires_grad: bool = False

    def widths(self) -> Any:
        return self.type, self.requires_grad

    def value_of(self, actual: Form) -> Value:
        """The staged value for `actual`, which fits this form."""
        return _converted(actual, self.type)

    def placeholder(self) -> Value:
        """The staged value for a path that never looks at it."""
        return bind(undefined, type=self.type)


@dataclass(eq=False, repr=False, kw_only=True)
class OptionalForm(StagedForm):
    """The value says whether the one part is there."""

    absent: Any  # what is there otherwise: None or UNSET
    parts: Mapping[Any, Form] = field()

    def value_of(self, actual: Form) -> Value:
        if not may_be(actual, self.absent):
            return TRUE
        return actual.value if isinstance(actual, OptionalForm) else FALSE

    def placeholder(self) -> Value:
        return FALSE

    def part_of(self, actual: Form, key: Any) -> Form:
        return present_part(actual, self.absent)

    def rebuild(self, session: Session, value: Any, parts: list[Any], facts: Facts) -> Any:
        return (Unbound if self.absent is UNSET else Maybe)(value, parts[0])

    def show(self) -> str:
        return f"{self.parts[0].show()} or {OpaqueForm(self.absent).show()}"


@dataclass(eq=False, repr=False, kw_only=True)
class TruthForm(StagedForm):
    """What `and` or `or` gives for operands with no form in common. The value is its truth."""

    conflict: Conflict  # for any other use

    def value_of(self, actual: Form) -> Value:
        if isinstance(actual, TruthForm):
            return actual.value
        if isinstance(actual, EitherForm):
            return bind(where, actual.value, *map(self.value_of, actual.parts.values()))
        if isinstance(actual, OpaqueForm):
            return TRUE if actual.thing else FALSE
        assert isinstance(actual, DataForm)
        return reshape_to(untracked(actual.value), []).differs(0)

    def rebuild(self, session: Session, value: Any, parts: list[Any], facts: Facts) -> Any:
        made = Conflict(self.conflict.problem, self.conflict.advice, self.conflict.where)
        made.truth = Number(value)
        return made


def has_truth(form: Form) -> bool:
    if isinstance(form, EitherForm):
        return all(map(has_truth, form.parts.values()))
    if isinstance(form, (NumberForm, TensorForm)):
        return set(form.type.shape) <= {1}
    return isinstance(form, TruthForm) or form.as_number() is not None


@dataclass(eq=False, repr=False, kw_only=True)
class OneOfForm(StagedForm):
    """The value is an index in `options`."""

    options: tuple[Any, ...]
    conflict: Conflict  # for a use that needs to know which

    def as_options(self) -> tuple[Any, ...]:
        return self.options

    def widths(self) -> Any:
        return len(self.options)

    def value_of(self, actual: Form) -> Value:
        first, *others = [literal(position_of(o, self.options), INT64) for o in actual.as_options()]
        index: Value = first
        for own, other in enumerate(others, 1):
            assert isinstance(actual, OneOfForm)
            index = bind(where, actual.value.equals(own), other, index)
        return index

    def rebuild(self, session: Session, value: Any, parts: list[Any], facts: Facts) -> Any:
        return OneOf(self.conflict, Number(value), self.options, session.texts)

    def show(self) -> str:
        return " or ".join(OpaqueForm(option).show() for option in self.options[:4])


@dataclass(eq=False, repr=False, kw_only=True)
class EitherForm(StagedForm):
    """The value says whether it is the first part or the second, which differ in `type_key`."""

    parts: Mapping[Any, Form] = field()
    conflict: Conflict  # for a use that needs to know which

    def value_of(self, actual: Form) -> Value:
        if isinstance(actual, EitherForm):
            return actual.value
        return FALSE if self.part_of(actual, 0) is NOTHING else TRUE

    def placeholder(self) -> Value:
        return FALSE

    def part_of(self, actual: Form, key: Any) -> Form:
        if isinstance(actual, EitherForm):
            return actual.parts[key]
        return actual if type_key(actual) == type_key(self.parts[key]) else NOTHING

    def rebuild(self, session: Session, value: Any, parts: list[Any], facts: Facts) -> Any:
        return EitherType(self.conflict, value, *parts)

    def show(self) -> str:
        return " or ".join(part.show() for part in self.parts.values())


@dataclass(eq=False, repr=False, kw_only=True)
class DataForm(StagedForm):
    """The value is the data itself."""

    classes: frozenset[Any] = frozenset()  # that it, or a list's item, has in eager on any path
    facts: Mapping[Any, ValueForm] = field(default_factory=dict)
    sources: tuple[Any, ...] = ()

    @classmethod
    def of(cls, thing: Any, value: Value, *classes: Any) -> Self:
        return cls(thing, value.type, value, value.requires_grad, classes=frozenset(classes))

    def show(self) -> str:
        return f"a {self.type} tensor"


class ValueForm(DataForm):
    """The value in a tensor cell, or a fact."""

    def rebuild(self, session: Session, value: Any, parts: list[Any], facts: Facts) -> Any:
        return with_facts(session, value, value, facts, frozenset())


class NumberForm(DataForm):
    def as_number(self) -> NumberForm:
        return self

    def rebuild(self, session: Session, value: Any, parts: list[Any], facts: Facts) -> Any:
        return with_facts(session, self._adopt(session, Number(value)), value, facts, self.classes)

    def show(self) -> str:
        return "a complex number" if is_complex(self.type.dtype) else "a number"


class TensorForm(DataForm):
    def rebuild(self, session: Session, value: Any, parts: list[Any], facts: Facts) -> Any:
        tensor = self._adopt(session, Tensor._wrap(value))
        with_facts(session, tensor, value, facts, self.classes)
        if self.sources and all(map(is_new_leaf, self.sources)):
            tensor._write(as_leaf(value, tensor._grad_slot()))
        return tensor


ARRAY_FORMS = (ValueForm, NumberForm, TensorForm)


@dataclass(eq=False, repr=False, kw_only=True)
class ListForm(DataForm):
    """A list of run-time length. Each fact is a list too."""

    holds_numbers: bool = False
    item_sources: tuple[Any, ...] = ()

    def element(self) -> DataForm:
        assert isinstance(self.type, ListType)
        kind, facts = NumberForm if self.holds_numbers else TensorForm, self.facts
        return kind(
            MERGED, self.type.element, MERGED, self.requires_grad, classes=self.classes, facts=facts
        )

    def value_of(self, actual: Form) -> Value:
        element, (first, items) = self.element().type, split_list(actual)
        value = bind(list_new, element=element) if first is None else first.value
        if value.dtype != element.dtype:
            raise StagingError(
                "This list of run-time length holds ints on one path and floats on another.",
                "Give its items one type.",
            )
        for item in items:
            value = bind(list_push, value, _converted(item, element))
        return value

    def rebuild(self, session: Session, value: Any, parts: list[Any], facts: Facts) -> Any:
        session.mixed.has_levels |= LEVEL in facts
        if HISTORY in facts:
            session.histories.note(value, facts[HISTORY])
        classes = self.classes if LEVEL in facts else frozenset()
        return _as_list(session, self, StagedList(value, self.holds_numbers, facts, classes))

    def show(self) -> str:
        return f"a {self.type}"


@dataclass(eq=False, repr=False)
class RecordForm(Form):
    """A form with parts by index, key or attribute."""

    thing: Any = MERGED
    _: KW_ONLY
    empty: Any  # what `assemble` starts from
    parts: Mapping[Any, Form] = field()
    sources: tuple[Any, ...] = ()

    @property
    def python_type(self) -> type:
        return self.empty if isinstance(self.empty, type) else type(self.empty)


@dataclass(eq=False, repr=False, kw_only=True)
class ContainerForm(RecordForm):
    """A tuple, list, dict or plain object."""

    facts: Mapping[Any, ValueForm] = field(default_factory=dict)
    unordered: bool = False  # the paths have a dict's keys in different orders

    def widths(self) -> Any:
        return self.unordered

    def rebuild(self, session: Session, value: Any, parts: list[Any], facts: Facts) -> Any:
        made = self._adopt(session, assemble(self.empty, list(self.parts), parts))
        if TAG in facts:
            session.identities.choose(made, identity_in(facts))
        if self.unordered:
            session.key_orders.set_ranks(made, ranks_in(facts))
        return made

    def show(self) -> str:
        if self.empty is StagedArray:
            return self.parts[Attribute("tensor")].show().replace("tensor", "NumPy array")
        return f"a {self.python_type.__name__} of {len(self.parts)}"


@dataclass(eq=False, repr=False, kw_only=True)
class RowsForm(RecordForm):
    """A run-time list of tuples or records. Each part is the list of one field."""

    item_sources: tuple[Any, ...] = ()

    def part_of(self, actual: Form, key: Any) -> Form:
        return column(actual, key)

    def rebuild(self, session: Session, value: Any, parts: list[Any], facts: Facts) -> Any:
        columns = {key: part[0] for key, part in zip(self.parts, parts, strict=True)}
        return _as_list(session, self, StagedRows(self.empty, columns))

    def show(self) -> str:
        return "a list of run-time length"


def forms_in(roots: Iterable[Form]) -> list[Form]:
    """`roots` with their parts and facts, each once, less those that are kept."""
    seen: set[Form] = set()
    return [form for root in roots for form in root.walk(seen) if not form.kept]


def signature(forms: Iterable[Form]) -> list[Any]:
    """Equal for two lists of forms if they are carried alike."""
    numbers: dict[Form, int] = {}

    def of(form: Form) -> Any:
        if form.kept:
            return None
        if form in numbers:
            return numbers[form]
        numbers[form] = len(numbers)
        return type(form), form.widths(), set(form.facts), [*map(of, form.parts.values())]

    return [of(form) for form in forms]


def may_be(form: Form, absent: Any) -> bool:
    return (form.absent if isinstance(form, OptionalForm) else form.thing) is absent


def present_part(form: Form, absent: Any) -> Form:
    """What `form` is where it is not `absent`."""
    return form.parts.get(0, NOTHING) if may_be(form, absent) else form


def type_key(form: Form) -> tuple[str, str, int] | None:
    """Equal for tensors, staged arrays or numbers that join. None for what is no such thing."""
    if LEVEL in form.facts and isinstance(form, TensorForm):
        return None
    if isinstance(form, ContainerForm) and form.empty is StagedArray:
        inner = type_key(form.parts[Attribute("tensor")])
        return inner and ("array", *inner[1:])
    if isinstance(form, TensorForm):
        return "tensor", form.type.dtype.name, len(form.type.shape)
    is_numpy = isinstance(form.thing, np.generic)
    return None if form.as_number() is None or is_numpy else ("number", "", 0)


def column(whole: Form, key: Any) -> Form:
    """The list of one field of the rows of a list."""
    if isinstance(whole, RowsForm):
        return whole.parts[key]
    return ContainerForm(empty=list, parts={i: row.parts[key] for i, row in whole.parts.items()})


def split_list(whole: Form) -> tuple[ListForm | None, list[Form]]:
    """The run-time list that a Python list starts with, if any, and the items after that."""
    items = list(whole.parts.values())
    return (items[0], items[1:]) if items and isinstance(items[0], ListForm) else (None, items)


def position_of(option: Any, options: tuple[Any, ...]) -> int | None:
    return next((index for index, each in enumerate(options) if same(each, option)), None)


def _converted(actual: Form, wanted: Type) -> Value:
    if (number := actual.as_number()) is None:
        assert isinstance(actual, DataForm)
        return actual.value
    shape = [1 if size is None else size for size in wanted.shape]
    return expand_to(number.value.astype(wanted.dtype), shape)


def _as_list(session: Session, form: Form, items: StagedList) -> Any:
    session.journal.born(items)
    session.aliases.may_be(items, form.item_sources)
    return form._adopt(session, [items])


def is_inner_leaf(tensor: Handle) -> bool:
    """Whether a tensor became a leaf in a block that has been left, where backward cannot end."""
    value = tensor._value
    is_leaf = isinstance(value, Variable) and value.sink is tensor._slot is not None
    return is_leaf and value.block not in current_builder().visible  # type: ignore[attr-defined]


def is_new_leaf(thing: Any) -> bool:
    is_leaf = isinstance(thing, Handle) and is_inner_leaf(thing)
    return is_leaf and thing._grad_slot().present._value is FALSE
