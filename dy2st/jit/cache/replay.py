"""What Python does after a run: build the result, and replay writes to outside state."""

from __future__ import annotations

from collections.abc import Sequence

from dy2st.jit.cache.increments import increment, is_increment
from dy2st.jit.cache.outcome import Outcome, has_history, is_leaf
from dy2st.jit.cache.rebuilding import Rebuilder
from dy2st.jit.cache.source import Source
from dy2st.jit.merging.facts import ROOT
from dy2st.jit.merging.forms import Form, NumberForm
from dy2st.jit.state.inputs import Input
from dy2st.jit.state.places import Contents, Place
from dy2st.jit.state.session import Session
from dy2st.tensor.engine.handle import Cell, Handle, as_leaf, untracked
from dy2st_core.ir import Array, Value, Zero, grad_mode
from dy2st_core.ir.dtypes import is_differentiable
from dy2st_core.ops.layout import move


def data_of(value: Value) -> Value:
    while (op := getattr(value, "producer", None)) is not None and op.primitive.is_identity:
        value = op.inputs[value.index]
    return value


class Replay:
    """Writes `finish(results, floating objects)`, and lists what the Program must give for it.

    `tracked` are the values that backward may still run through. What is made for the `watched`
    forms is appended to the floating objects.
    """

    def __init__(
        self,
        session: Session,
        outcome: Outcome,
        position: dict[int, int],
        tracked: set[Value],
        resident: list[Input],
        watched: Sequence[Form],
    ) -> None:
        self._session, self._source = session, (source := Source())
        self._values = values = Rebuilder(session, source, outcome, position, tracked)
        self.results = values.results
        self.updates: dict[Input, Value] = {}  # written in place, by the Program itself
        bound = set(resident)
        for held, value in outcome.cells.items():
            self._write_cell(held, value, held in bound)
        self._write_objects(outcome)
        result = values.build(outcome.result)
        if any(ROOT in form.facts for form in outcome.sharing.chosen):
            source.lines.append("resolver.link_views()")
        for form in watched:
            source.lines.append(f"floating.append({values.build(form)})")
        source.lines.append(f"return {result}")
        self.finish = source.function("out, floating")

    def _write_objects(self, outcome: Outcome) -> None:
        lines, values = self._source.lines, self._values
        for place, form in outcome.appends.items():
            lines.append(f"list.extend({values.object(place.owner)}, {values.build(form)})")
        for place in sorted(outcome.writes, key=lambda place: isinstance(place, Contents)):
            lines.append(self._write(place, outcome.writes[place]))
        for chosen, options, which, wanted in self._session.identities.flags:
            tensors = "".join(f"{'None' if t is chosen else values.object(t)}, " for t in options)
            lines.append(f"found = ({tensors})[int({values.array(which.value)})]")
            lines.append(f"if found is not None: found.requires_grad = {bool(wanted)}")
        for tensor, hook, _ in self._session.outside_hooks or ():
            lines.append(f"{values.object(tensor)}.register_hook({self._source.name(hook)})")
        for mapping, ranks in outcome.reordered:
            lines.append(values.in_order(values.object(mapping), ranks))

    def _write(self, place: Place, form: Form) -> str:
        name, values, read = self._source.name, self._values, self._session.guards.reads.get(place)
        where = f"{name(type(place))}({values.object(place.owner)}, {name(place.key)})"
        start = read.number.value if read and read.number is not None else None
        if start and isinstance(form, NumberForm) and is_increment(form.value, start):
            old = f"{values.array(start)}.item()"
            return f"{name(increment)}({where}, {old}, {values.build(form)})"
        return f"{where}.store({values.build(form)})"

    def _write_cell(self, held: Input, value: Value, resident: bool) -> None:
        source, seen, cell = self._source, held.staged, self._values.object(held.cell)
        leaf = is_leaf(held.cell, value)
        plain = leaf or not value.requires_grad
        if isinstance(value, Zero):
            zeros = source.name(value)
            if not value.type.is_static:  # the cleared gradient of a tensor with open dims
                zeros = f"{source.name(Zero)}({cell}._value.type, {zeros}.layout)"
            source.lines.append(f"{cell}._write({zeros})")
            return
        if plain and value.requires_grad != seen.requires_grad:
            source.lines.append(f"{cell}._set_requires_grad({leaf})")
        if plain and data_of(value) is seen and not (leaf and has_history(held.cell, seen)):
            return
        if not isinstance(seen, Zero) and value.type == seen.type:
            if value.layout != seen.layout and (resident or not is_differentiable(value.dtype)):
                value = move(value, seen.layout)  # state leaves in the layout in which it entered
            if resident and plain and value.requires_grad == seen.requires_grad:
                self.updates[held] = untracked(value)
                return
        result = self._values.with_history(value, self._session.histories.bit_of(value))
        source.lines.append(f"{source.name(store)}({cell}, {result}, {leaf})")


def store(cell: Cell, value: Array, leaf: bool) -> None:
    if not isinstance(cell, Handle):
        cell._write(value)
    elif cell._view is not None or cell._grad_cell is not None:
        with grad_mode(value.requires_grad):
            cell._assign(value)
    else:
        cell._write(as_leaf(value, cell._grad_slot()) if leaf else value)
