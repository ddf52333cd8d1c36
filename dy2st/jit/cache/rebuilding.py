"""Writes the Python expressions that make a call's values again from its Program's results.

Staged:   {"loss": Tensor(%3), "steps": Number(%7), "name": "adam"}
Written:  assemble(dict, ["loss", "steps", "name"], [wrap(out[0]), out[1].data.item(), "adam"])
"""

from __future__ import annotations

import copy
import functools
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from dy2st.jit.cache.outcome import Outcome, is_leaf
from dy2st.jit.cache.sharing import Resolver, linked, taken_again
from dy2st.jit.cache.source import Source
from dy2st.jit.merging.facts import HISTORY, identity_in, ranks_in
from dy2st.jit.merging.forms import (
    ConflictForm,
    ContainerForm,
    EitherForm,
    Form,
    ListForm,
    NumberForm,
    OneOfForm,
    OptionalForm,
    RowsForm,
    TensorForm,
    TruthForm,
)
from dy2st.jit.state.arrays import StagedArray, as_numpy
from dy2st.jit.state.key_orders import put_in_order
from dy2st.jit.state.kinds import Attribute, assemble, is_constant
from dy2st.jit.state.mixed import EXACT, LEVEL, TENSOR, as_found, as_number
from dy2st.jit.state.rows import rows_of
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import is_staged_text
from dy2st.jit.state.undecided import Conflict
from dy2st.tensor.engine.gradients import write_grad
from dy2st.tensor.engine.handle import Handle, untracked
from dy2st.tensor.engine.number import NumpyNumber
from dy2st.tensor.engine.size import Size
from dy2st.tensor.functions.backward import requires_grad_
from dy2st.tensor.tensor import Parameter, Tensor
from dy2st_core.ir import Array, ListType, Op, StagingError, Value, constant_of
from dy2st_core.ops.layout import move
from dy2st_core.ops.lists import stack_of
from dy2st_core.ops.markers import detach
from dy2st_core.runtime.cuda.devices import CPU

_LISTS = (ListForm, RowsForm)


class BuildsParametersError(StagingError):
    """Such a call runs eagerly, and the next one finds the parameters made."""

    @classmethod
    def of(cls, parameter: Handle) -> BuildsParametersError:
        op = getattr(parameter._value, "producer", None)
        return cls(
            "A parameter is made inside the compiled function, and outlives the call.",
            "Call the layer once first, or make the parameter in __init__.",
            op and op.location,
        )


class Rebuilder:
    """Adds to `source`, and lists in `results` what the Program must give as `out`."""

    def __init__(
        self,
        session: Session,
        source: Source,
        outcome: Outcome,
        position: dict[int, int],
        tracked: set[Value],
    ) -> None:
        self._session, self._source = session, source
        self._position, self._tracked = position, tracked
        self._sharing, self._retained = outcome.sharing, outcome.retained
        self._built: dict[Form, str] = {}
        self.results: list[Value] = []
        if self._sharing.chosen:
            resolver = functools.partial(Resolver, session.identities.paths, session.location)
            source.lines.append(f"resolver = {source.name(resolver)}()")

    def object(self, thing: Any) -> str:
        index = self._position.get(id(thing))
        return self._source.name(thing) if index is None else f"floating[{index}]"

    def result(self, value: Value) -> str:
        self.results.append(value if value in self._tracked else untracked(value))
        found = f"out[{len(self.results) - 1}]"
        if value.requires_grad and value not in self._tracked and value.sink is None:
            return f"{self._source.name(_freed)}({found})"
        return found

    def array(self, value: Value) -> str:
        """A result that Python reads on every rank."""
        if isinstance(value.type, ListType):
            return f"{self._source.name(stack_of)}(item.data for item in {self.result(value)})"
        return self.result(move(untracked(value), None) if value.layout else untracked(value)) + (
            ".data" if self._session.device() == CPU else ".data.get()"
        )

    def with_history(self, value: Value, bit: Value | None) -> str:
        result = self.result(value)
        return (
            result if bit is None else f"({result} if {self.array(bit)} else {result}.untracked())"
        )

    def build(self, form: Form) -> str:
        """The variable that holds the value of `form`."""
        if form not in self._built:
            self._built[form] = self._source.assign(self._expression(form))
        return self._built[form]

    def _expression(self, form: Form) -> str:
        name, level = self._source.name, form.fact_values().get(LEVEL)
        match form:
            case ConflictForm() | TruthForm():
                form.thing.refuse_at_origin()
            case ContainerForm():
                made = self._container(form)
                if form.unordered:
                    made = self.in_order(made, ranks_in(form.fact_values()))
                return self._resolved(form, made)
            case RowsForm():
                columns = ", ".join(map(self.build, form.parts.values()))
                if form.empty is StagedArray:
                    return f"[{name(_real_array)}({self._keys(form)}, r) for r in zip({columns})]"
                return f"{name(rows_of)}({name(form.empty)}, {self._keys(form)}, [{columns}])"
            case OneOfForm():
                options = ", ".join(map(self._opaque, form.options))
                return f"[{options}][int({self.array(form.value)})]"
            case OptionalForm():
                item = self.build(form.parts[0])
                return f"{item} if {self.array(form.value)} else {name(form.absent)}"
            case EitherForm():
                first, second = map(self.build, form.parts.values())
                return f"{first} if {self.array(form.value)} else {second}"
            case ListForm():
                return self._list(form)
            case NumberForm(thing=NumpyNumber()):
                return f"{self.array(form.value)}[()]"
            case NumberForm() if level is None:
                return f"{self.array(form.value)}.item()"
            case NumberForm() if level is not None:
                return f"{name(as_number)}({self.array(form.value)}, {self.array(level)})"
            case TensorForm() if form in self._sharing.views:
                return self._view(form)
            case TensorForm():
                made = self._tensor(form)
                if not (form.value.op and form.value.op.hooks):
                    made = self._resolved(form, made)
                if level is None or form.value.sink is not None:
                    return made
                exact = self.array(form.facts[EXACT].value)
                return f"{name(_tensor_or_number)}({made}, {self.array(level)}, {exact})"
        return self._opaque(form.thing)

    def _view(self, form: TensorForm) -> str:
        name, view = self._source.name, self._sharing.views[form]
        indices = ", ".join(self.result(index) for index in view.path.indices)
        how = f"{self._tensor_in_sight(view.base)}, {name(view.path)}, [{indices}]"
        if view.is_computed:
            return f"{name(linked)}({self._tensor(form)}, {how})"
        return f"{name(taken_again)}({how})"

    def _resolved(self, form: Form, made: str) -> str:
        if form not in self._sharing.chosen:
            return made
        tags = ", ".join(f"int({self.array(tag)})" for tag in self._tags(form))
        return f"resolver.resolve({made}, {tags})"

    def _tensor_in_sight(self, tensor: Any) -> str:
        form = self._sharing.visible.get(id(tensor))
        return self.object(tensor) if form is None else self.build(form)

    def _tags(self, form: Form) -> list[Value]:
        """The Resolver's arguments for a result, once it knows what that may be."""
        for number, tensor in self._sharing.chosen[form].items():
            self._source.lines.append(f"resolver.known[{number}] = {self._tensor_in_sight(tensor)}")
        tag, root, indices = identity_in(form.fact_values())
        return [tag] if root is None else [tag, root, *indices]

    def _tensor(self, form: TensorForm) -> str:
        name, thing, value = self._source.name, form.thing, form.value
        if isinstance(thing, Parameter):
            raise BuildsParametersError.of(thing)
        made = f"{name(Tensor._wrap)}({self.with_history(value, form.fact_values().get(HISTORY))})"
        if is_leaf(thing, value):
            made = f"{name(requires_grad_)}({made})"
        if (slot := thing._slot) is None:
            return made
        if slot in self._retained:
            made = f"{name(_retaining)}({made}, {self._retained.index(slot)})"
        present = constant_of(slot.present._read())
        if present is not None and not present:
            return made
        gradient = self.result(untracked(slot.value._read()))
        return f"{name(_with_gradient)}({made}, {gradient}, {self.array(slot.present._read())})"

    def _list(self, form: ListForm) -> str:
        """The items of a run-time list, each made as `_expression` would make it alone."""
        name, facts, columns = self._source.name, form.fact_values(), list[str]()

        def item_of(items: Value) -> str:
            columns.append(self.result(items))
            return f"i{len(columns) - 1}"

        made = item_of(form.value)
        level = f"{item_of(facts[LEVEL])}.data" if LEVEL in facts else None
        if form.holds_numbers:
            made = f"{name(as_number)}({made}.data, {level})" if level else f"{made}.data.item()"
        else:
            if HISTORY in facts:
                made = f"{made} if int({item_of(facts[HISTORY])}.data) & 1 else {made}.untracked()"
            made = f"{name(Tensor._wrap)}({made})"
            if form in self._sharing.chosen:
                tags = ", ".join(f"int({item_of(tag)}.data)" for tag in self._tags(form))
                made = f"resolver.resolve({made}, {tags})"
            if level:
                made = f"{name(_tensor_or_number)}({made}, {level}, {item_of(facts[EXACT])}.data)"
        targets = "".join(f"i{index}, " for index in range(len(columns)))
        return f"[{made} for {targets} in zip({', '.join(columns)})]"

    def in_order(self, mapping: str, ranks: dict[Any, Value]) -> str:
        keys, found = (
            ", ".join(map(self._opaque, ranks)),
            ", ".join(map(self.array, ranks.values())),
        )
        return f"{self._source.name(put_in_order)}({mapping}, [{keys}], [{found}])"

    def _container(self, form: ContainerForm) -> str:
        name = self._source.name
        items = [
            ("*" if isinstance(part, _LISTS) else "") + self.build(part)
            for part in form.parts.values()
        ]
        listing = "".join(f"{item}, " for item in items)
        if form.empty is tuple or form.empty is list:
            return f"({listing})" if form.empty is tuple else f"[{listing}]"
        if form.empty is StagedArray:
            return f"{name(_real_array)}({self._keys(form)}, [{listing}])"
        if form.empty is Size:
            return f"{name(Size)}([{listing}])"
        if any(isinstance(part, _LISTS) for part in form.parts.values()):
            raise StagingError(
                "Only a plain list can leave a compiled function with a run-time length."
            )
        return f"{name(assemble)}({name(form.empty)}, {self._keys(form)}, [{listing}])"

    def _keys(self, form: Form) -> str:
        name = self._source.name
        keys = (name(k) if isinstance(k, Attribute) else self._opaque(k) for k in form.parts)
        return f"[{', '.join(keys)}]"

    def _opaque(self, thing: Any) -> str:
        session, name = self._session, self._source.name
        if is_staged_text(thing):
            values, render = session.texts.template(thing)
            return f"{name(render)}({', '.join(map(self.array, values))})"
        if is_constant(thing) or session.journal.is_outside(thing):
            return self.object(thing)
        if isinstance(thing, (set, bytearray, np.ndarray)):
            for item in thing if isinstance(thing, set) else ():
                if isinstance(item, Conflict):
                    item.refuse_at_origin()
            return f"{name(copy.copy)}({name(copy.copy(thing))})"
        if (
            isinstance(thing, (Handle, Iterator, types.MethodType))
            or getattr(thing, "__closure__", None)
            or hasattr(thing, "__dict__")
            and not callable(thing)
        ):
            raise StagingError(
                f"This {type(thing).__name__}, made inside the compiled function, outlives the "
                "call, but cannot be made again on each run.",
                "Return or store tensors, numbers, strings, and containers or objects of them.",
                session.location,
            )
        return name(thing)


# A released tape node, so that a second backward() raises as in eager mode
_FREED: Op[Any] = Op(detach, (), [None], {})
_FREED.released = True


def _freed(value: Any) -> Any:
    """Give a result the history that it would have in eager mode: one that backward has freed."""
    for array in value if isinstance(value, list) else [value]:
        array.requires_grad, array.op = True, _FREED
    return value


def _real_array(keys: list[Attribute], fields: list[Any]) -> Any:
    return as_numpy(**{key.name: field for key, field in zip(keys, fields, strict=True)})


def _tensor_or_number(tensor: Tensor, level: int, number: Any) -> Any:
    return tensor if level == TENSOR else as_found(tensor.numpy(), level, number)


def _with_gradient(tensor: Tensor, gradient: Array, present: bool) -> Tensor:
    write_grad(tensor, gradient if present else None)
    return tensor


def _retaining(tensor: Tensor, position: int) -> Tensor:
    """Tell the call's node which `grad` its backward pass is to fill in."""
    if (op := tensor._value.op) is not None and "slots" in op.attrs:
        op.attrs["slots"][position] = tensor._grad_slot()
    return tensor
