"""What Python does after a run: build the result, and replay writes to outside state."""

from __future__ import annotations

import copy
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from dy2st.jit.blocks.forms import LEVEL, Describer, Form, Kind
from dy2st.jit.entries.source import Source
from dy2st.jit.state.kinds import Attribute, assemble, is_constant, same
from dy2st.jit.state.mixed import TENSOR, as_number
from dy2st.jit.state.places import Contents, Place
from dy2st.jit.state.rows import rows_of
from dy2st.jit.state.session import Held, Input, Session
from dy2st.jit.state.text import is_staged_text
from dy2st.jit.state.undecided import Conflict
from dy2st.tensor.handle import Cell, Handle, View, as_leaf, untracked
from dy2st.tensor.tensor import Parameter, Tensor
from dy2st_core.ir import (
    Array,
    Builder,
    Op,
    StagingError,
    Value,
    Zero,
    constant_of,
    context,
    grad_mode,
)
from dy2st_core.ops.layout import move
from dy2st_core.ops.markers import IDENTITIES, detach
from dy2st_core.runtime.gpu.devices import CPU

_LISTS = (Kind.LIST, Kind.ROWS)


class Outcome:
    """The result and the writes of a staged call, taken apart before staging is undone."""

    def __init__(self, session: Session, result: Any) -> None:
        describe = Describer(session, keep_outside=True)
        self.result = describe(result)
        self.writes: dict[Place, Form] = {}
        self.appends: dict[Place, Form] = {}
        self.cells: dict[Input, Value] = {}
        for place, value in session.journal.touched().items():
            before = session.journal.before(place)
            if isinstance(place, Held):
                if isinstance(value, Conflict):
                    value.refuse_at_origin()
                if not same(before, value):
                    self.cells[place.key] = value
            elif place.unchanged(before, value):
                session.observe(place)  # it may have been given the value that it had
            elif (added := session.appended(place)) is not None:
                self.appends[place] = describe(added)
            elif isinstance(place, Contents):
                self.writes[place] = describe(session.observe(place))
            else:
                self.writes[place] = describe(value)
        seen: set[Form] = set()
        roots = (self.result, *self.writes.values(), *self.appends.values())
        self._forms = [form for root in roots for form in root.walk(seen)]
        outer, session.root.location = session.root.location, session.location
        for form in self._forms:
            if id(form.thing) in session.mixed:
                session.mixed[id(form.thing)].require_true_shape()
        session.root.location = outer
        self.views = _views_of_visible_tensors(session, self._forms)

    def tensors(self) -> Iterator[Value]:
        """The values that leave as tensors with a history."""
        for form in self._forms:
            if form.kind in (Kind.TENSOR, Kind.LIST) and form not in self.views:
                if form.value is not None and _has_history(form.thing, form.value):
                    yield form.value
        yield from (value for held, value in self.cells.items() if _has_history(held.cell, value))


def _views_of_visible_tensors(
    session: Session, forms: list[Form]
) -> dict[Form, tuple[Form, list[View]]]:
    """Views whose base the caller can write to. They are taken again after each run."""
    visible = {id(form.thing): form for form in forms if isinstance(form.thing, Handle)}
    found = {}
    for form in forms:
        base, steps = form.thing, list[View]()
        while form.kind is Kind.TENSOR and base._view and _is_repeatable(base._view):
            steps.insert(0, base._view)
            base = base._view.base
            if id(base) in visible or session.is_outside(base):
                found[form] = visible.get(id(base)) or Form(Kind.OPAQUE, base), steps
                break
    return found


def _is_repeatable(view: View) -> bool:
    """Whether a view is taken with Python values alone, rather than with staged ones."""
    with Builder(context.builder) as builder:
        view.take(builder.param(view.seen.type, view.seen.layout))
    return not builder.captures


def _taken_again(base: Tensor, steps: list[tuple[Any, Any, bool]]) -> Tensor:
    for take, put, grad_enabled in steps:
        with grad_mode(grad_enabled):
            base = Tensor._viewing(base, take, put)
    return base


def _is_leaf(cell: Any, value: Value) -> bool:
    return value.sink is not None and value.sink is getattr(cell, "_slot", None)


def _has_history(cell: Any, value: Value) -> bool:
    return value.requires_grad and not _is_leaf(cell, value)


def _data_of(value: Value) -> Value:
    while (op := getattr(value, "producer", None)) is not None and op.primitive in IDENTITIES:
        value = op.inputs[value.index]
    return value


class Replay:
    """Writes `finish(results, floating objects)`, and lists what the Program must give for it.

    `tracked` are the values that backward may still run through.
    """

    def __init__(
        self,
        session: Session,
        outcome: Outcome,
        position: dict[int, int],
        tracked: set[Value],
        resident: list[Input],
    ) -> None:
        self._session, self._position, self._tracked = session, position, tracked
        self._source = source = Source()
        self._views = outcome.views
        self._built: dict[Form, str] = {}
        self.results: list[Value] = []
        self.updates: dict[Input, Value] = {}  # written in place, by the Program itself
        self.new_leaves: list[Value] = []
        bound = set(resident)
        for held, value in outcome.cells.items():
            self._write_cell(held, value, held in bound)
        for place, form in outcome.appends.items():
            source.lines.append(f"list.extend({self._object(place.owner)}, {self._build(form)})")
        for place in sorted(outcome.writes, key=lambda place: isinstance(place, Contents)):
            where = (
                f"{source.name(type(place))}({self._object(place.owner)}, {source.name(place.key)})"
            )
            source.lines.append(f"{where}.set({self._build(outcome.writes[place])})")
        result = self._build(outcome.result)
        source.lines.append(f"return {result}")
        self.finish = source.function("out, floating")

    def _object(self, thing: Any) -> str:
        index = self._position.get(id(thing))
        return self._source.name(thing) if index is None else f"floating[{index}]"

    def _result(self, value: Value) -> str:
        self.results.append(value if value in self._tracked else untracked(value))
        found = f"out[{len(self.results) - 1}]"
        if value.requires_grad and value not in self._tracked and value.sink is None:
            return f"{self._source.name(_freed)}({found})"
        return found

    def _array(self, value: Value) -> str:
        """A result that Python reads on every rank."""
        return self._result(move(untracked(value), None) if value.layout else untracked(value)) + (
            ".data" if self._session.device() == CPU else ".data.get()"
        )

    def _write_cell(self, held: Input, value: Value, resident: bool) -> None:
        source, seen, cell = self._source, held.staged, self._object(held.cell)
        leaf = _is_leaf(held.cell, value)
        plain = leaf or not value.requires_grad
        if isinstance(value, Zero):
            source.lines.append(f"{cell}._write({source.name(value)})")
            return
        if plain and value.requires_grad != seen.requires_grad:
            source.lines.append(f"{cell}._set_requires_grad({leaf})")
        if plain and _data_of(value) is seen and not (leaf and _has_history(held.cell, seen)):
            return
        if not isinstance(seen, Zero) and value.type == seen.type:
            if value.layout != seen.layout and (resident or value.dtype.kind != "f"):
                value = move(value, seen.layout)  # state leaves in the layout in which it entered
            if resident and plain and value.requires_grad == seen.requires_grad:
                self.updates[held] = untracked(value)
                return
        source.lines.append(f"{source.name(store)}({cell}, {self._result(value)}, {leaf})")

    def _build(self, form: Form) -> str:
        if form not in self._built:
            self._built[form] = self._source.assign(self._expression(form))
        return self._built[form]

    def _expression(self, form: Form) -> str:
        name, thing, value = self._source.name, form.thing, form.value
        if form.kind is Kind.CONFLICT:
            thing.refuse_at_origin()
        if form.kind is Kind.NODE:
            return self._node(form)
        if form.kind is Kind.ROWS:
            columns = ", ".join(map(self._build, form.parts.values()))
            return f"{name(rows_of)}({name(form.blank)}, {self._keys(form)}, [{columns}])"
        if form in self._views:
            base, views = self._views[form]
            steps = [(view.take, view.put, view.grad_enabled) for view in views]
            return f"{name(_taken_again)}({self._build(base)}, {name(steps)})"
        if value is None:
            return self._opaque(thing)
        if form.kind is Kind.CHOICE:
            return f"[{', '.join(map(self._opaque, form.options))}][int({self._array(value)})]"
        if form.kind is Kind.OPTIONAL:
            return f"{self._build(form.parts[0])} if {self._array(value)} else {name(form.blank)}"
        if LEVEL in form.parts and not getattr(value, "sink", None):
            level = self._build(form.parts[LEVEL])
            if form.kind is Kind.NUMBER:
                return f"{name(as_number)}({self._array(value)}, {level})"
            return f"{name(_tensor_or_number)}({self._result(value)}, {level})"
        if form.kind is Kind.NUMBER:
            return f"{self._array(value)}.item()"
        if form.kind is Kind.LIST:
            make = _python_number if form.blank else Tensor._wrap
            return f"list(map({name(make)}, {self._result(value)}))"
        if isinstance(thing, Parameter):
            raise StagingError(
                "A parameter is made inside the compiled function, and outlives the call.",
                "Make it in __init__, or call the layer once eagerly first.",
                value.producer.location if hasattr(value, "producer") and value.producer else None,
            )
        if _is_leaf(thing, value):
            self.new_leaves.append(value)
            present = constant_of(thing._slot.present._value)
            grad = "None"
            if present is None or present:
                gradient = self._result(untracked(thing._slot.value._value))
                grad = f"{gradient} if {self._array(thing._slot.present._value)} else None"
            return f"{name(_new_leaf)}({self._result(value)}, {grad})"
        return f"{name(Tensor._wrap)}({self._result(value)})"

    def _node(self, form: Form) -> str:
        name = self._source.name
        items = [
            ("*" if part.kind in _LISTS else "") + self._build(part) for part in form.parts.values()
        ]
        listing = "".join(f"{item}, " for item in items)
        if form.blank is tuple or form.blank is list:
            return f"({listing})" if form.blank is tuple else f"[{listing}]"
        if any(part.kind in _LISTS for part in form.parts.values()):
            raise StagingError(
                "Only a plain list can leave a compiled function with a run-time length."
            )
        return f"{name(assemble)}({name(form.blank)}, {self._keys(form)}, [{listing}])"

    def _keys(self, form: Form) -> str:
        name = self._source.name
        keys = (name(k) if isinstance(k, Attribute) else self._opaque(k) for k in form.parts)
        return f"[{', '.join(keys)}]"

    def _opaque(self, thing: Any) -> str:
        session, name = self._session, self._source.name
        if is_staged_text(thing):
            values, render = session.texts.template(thing)
            return f"{name(render)}({', '.join(map(self._array, values))})"
        if is_constant(thing) or session.journal.is_outside(thing):
            return self._object(thing)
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


_FREED = Op(detach, (), [None], {})
_FREED.released = True


def _freed(value: Any) -> Any:
    """Give a result the history that it would have in eager mode: one that backward has freed."""
    for array in value if isinstance(value, list) else [value]:
        array.requires_grad, array.op = True, _FREED
    return value


def _python_number(array: Array) -> Any:
    return array.data.item()


def _tensor_or_number(value: Array, level: int) -> Any:
    tensor = Tensor._wrap(value)
    return tensor if level == TENSOR else as_number(tensor.numpy(), level)


def _new_leaf(value: Array, gradient: Array | None) -> Tensor:
    tensor = Tensor._wrap(value)
    tensor.stop_gradient = False
    if gradient is not None:
        tensor.grad = Tensor._wrap(gradient)
    return tensor


def store(cell: Cell, value: Array, leaf: bool) -> None:
    if not isinstance(cell, Handle):
        cell._write(value)
    elif cell._view is not None or cell._mirrors is not None:
        with grad_mode(value.requires_grad):
            cell._assign(value)
    else:
        cell._write(as_leaf(value, cell._grad_slot()) if leaf else value)
