"""One call as `jit.save` stages it: its results, the state that it updates, and what it drops.

A loaded layer has tensors and no other state. So a write to a tensor is an update, and so is
putting a like tensor in the place of one whose value matters. Any other write to Python state is
dropped, which `forgetting.py` has to prove harmless.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from dy2st.jit.cache.outcome import Outcome
from dy2st.jit.cache.replay import data_of
from dy2st.jit.cache.tracing import definition_of, trace
from dy2st.jit.input_spec import InputSpec, map_arguments
from dy2st.jit.merging.forms import ConflictForm, ContainerForm, Form, OpaqueForm, TensorForm
from dy2st.jit.saved.cases import Guesser
from dy2st.jit.saved.methods import Method, in_mode, owner_of
from dy2st.jit.saved.results import selected, tree_of
from dy2st.jit.saved.weights import GRAD, HAS_GRAD, Weights, Write
from dy2st.jit.saved.writing import BlockWriter
from dy2st.jit.state.kinds import is_constant, parts_of, same
from dy2st.jit.state.places import UNSET, Attributes, Contents, Item, Length, Place
from dy2st.jit.state.session import Session
from dy2st.tensor import Tensor
from dy2st.tensor.engine.handle import Cell, Handle
from dy2st.tensor.engine.number import Number, widest
from dy2st.tensor.functions.random import _state as generator_state
from dy2st_core.ir import (
    Array,
    Block,
    Op,
    Program,
    StagingError,
    Value,
    Variable,
    Zero,
    grad_mode,
    needed_ops,
)
from dy2st_core.ir.dtypes import is_differentiable
from dy2st_core.passes import extract

_Made = TypeVar("_Made")
_Replacements = list[tuple[Tensor, Form]]
# What the arguments are like: computed from a leaf, so that the file has what backward needs for
# them and they may be edited; or, for a function that calls backward() itself, plain or leaves.
HISTORIES = COMPUTED, PLAIN, LEAF = "computed", "plain", "leaf"


@dataclass(eq=False)
class Call:
    """A method in one mode, for one case of `cases.py`."""

    method: Method
    mode: str
    history: str
    guesser: Guesser
    weights: Weights
    flags: list[tuple[Any, bool]] = field(default_factory=list)  # each layer, and its `training`

    def arguments(self) -> tuple[list[Any], list[Tensor]]:
        """New arguments, and the tensors among them."""
        tensors = []

        def example(spec: Any) -> Any:
            if not isinstance(spec, InputSpec):
                return spec
            value = Array(np.broadcast_to(np.zeros((), spec.dtype), [abs(n) for n in spec.shape]))
            value.requires_grad = self.history == COMPUTED and is_differentiable(spec.dtype)
            tensors.append(tensor := Tensor._wrap(value))
            tensor._grad_slot()  # now, so that the gradient gets the open sizes too
            if self.history == LEAF:
                tensor.stop_gradient = False
            return tensor

        return [map_arguments(example, spec) for spec in self.method.specs or ()], tensors

    def stage(
        self, finish: Callable[[Staged], _Made], before: Callable[[Session], None] | None = None
    ) -> _Made:
        """Stage it, after what `before` stages, and give what `finish` makes of that."""
        method, (arguments, tensors) = self.method, self.arguments()
        owner, lent = owner_of(method.function), dict[Place, Number]()

        def prepare(session: Session) -> None:
            session.location = definition_of(method.source)
            session.root.watcher, session.journal.lines = None, {}
            session.texts.as_data = session.inputs.takes_zeros = True
            if owner is not None:
                session.guards.adopt(owner, "self")
            if before is not None:
                _lend_numbers(session, self.weights)
                before(session)
            lent.update(_lend_numbers(session, self.weights))
            session.guesser = self.guesser

        def done(session: Session, roots: Any, result: Any) -> _Made:
            if method.output_spec is not None and not (result is None and session.stages_failures):
                result = selected(result, method.output_spec)
            return finish(Staged(session, self.weights, roots, tensors, lent, result))

        with in_mode(owner, self.mode), grad_mode(True):
            layers = owner.sublayers(include_self=True) if owner is not None else []
            self.flags = [(layer, layer.training) for layer in layers]
            return trace(method.function, arguments, {}, method.specs, (), done, prepare=prepare)


def put(session: Session, place: Place, value: Any, owner: str = "") -> None:
    """Write to outside state for the rest of the staging."""
    session.guards.adopt(place.owner, owner)
    session.heap.before_write(place.owner, place)
    place.set(value)


def _lend_numbers(session: Session, weights: Weights) -> dict[Place, Number]:
    lent = {place: Number(held.tensor._read()) for place, held in weights.numbers.items()}
    for place, number in lent.items():
        put(session, place, number, weights.numbers[place].write.owner)
    return lent


class Staged:
    """Made, and of use, only while its session is active."""

    def __init__(
        self,
        session: Session,
        weights: Weights,
        roots: Any,
        arguments: list[Tensor],
        lent: dict[Place, Number],
        result: Any,
    ) -> None:
        self.session, self._weights, self.arguments = session, weights, arguments
        weights.note_holders(session)
        self.read = {_whole(place) for place in session.guards.reads}
        outcome, self.results = Outcome(session, result), list[Value]()
        self.tree = tree_of(session, outcome.result, self.results)
        self.updates: dict[Cell, Value] = {
            held.cell: value
            for held, value in outcome.cells.items()
            if data_of(value) is not held.staged
        }
        self.trains = any(not isinstance(cell, Handle) for cell in self.updates)
        self.writes: dict[Place, Form] = {
            place: form
            for place, form in outcome.writes.items()
            if not session.guards.is_under(place.owner, roots)  # each call has its own arguments
            if place not in lent or place.get() is not lent[place]
        }
        for place in lent.keys() - outcome.writes.keys():  # given the very number that it had
            self.writes[place] = outcome.describe(place.get())
        self.appended = [*outcome.appends, *(Contents(mapping) for mapping, _ in outcome.reordered)]
        self.replaced: dict[Place, _Replacements] = {}  # by the `writes`, which are dropped
        self.kept: dict[int, Write] = {}  # by the id of what was replaced, the writes that are not
        self._keep_what_matters()

    def write_of(self, place: Place) -> Write:
        session = self.session
        if place in self._weights.numbers:
            return self._weights.numbers[place].write
        line = (session.journal.lines or {}).get(place) or session.location
        node = session.guards.nodes.get(id(place.owner))
        name = session.heap.name_of(place)
        before = session.journal.originals.get(place, UNSET)
        if before is UNSET and node and node.source and isinstance(node.source.place, Attributes):
            before = getattr(type(node.source.place.owner), str(place.key), UNSET)
        return Write(name, line, node.path if node else "", before)

    def _keep_what_matters(self) -> None:
        """Turn writes into updates, until nothing that is kept reads a tensor that is replaced."""
        numbers, needed = self._weights.numbers, self._weights.needed
        for place, form in self.writes.items():
            old = numbers[place].tensor if place in numbers else self.session.journal.before(place)
            if pairs := _replacements(old, form):
                self.replaced[place] = pairs
        while True:
            needed.update(map(id, self._live_cells()))
            kept = [
                p for p, pairs in self.replaced.items() if any(id(t) in needed for t, _ in pairs)
            ]
            if not kept:
                return
            for place in kept:
                write = self.write_of(place)
                for old, form in self.replaced.pop(place):
                    if id(old) in self.kept:
                        raise shares_tensor(write, self.kept[id(old)].name)
                    self.updates[old] = self._next_value(place, old, form)
                    self.kept[id(old)] = write
                if place not in numbers and not isinstance(place, Contents):
                    self.kept[id(self.session.journal.before(place))] = write
                self._weights.rebound.add(place)
                del self.writes[place]

    def _live_cells(self) -> Iterator[Cell]:
        params = list(self.session.root.block.params)
        block = self.program().block
        used = {*block.results, *(value for op in block.ops for value in op.inputs)}
        live = {param for param, copy in zip(params, block.params, strict=True) if copy in used}
        cells = self.session.inputs.cells
        state = cells.keys() - set(map(id, self.arguments))
        return (cells[key].cell for key in state if cells[key].staged in live)

    def _next_value(self, place: Place, old: Tensor, form: Form) -> Value:
        write = self.write_of(place)
        if isinstance(form, ConflictForm):
            form.thing.refuse_at_origin()
        if place in self._weights.numbers:
            number, dtype = form.as_number(), old._type.dtype
            if number is not None and widest(number.value.dtype, dtype) == dtype:
                return number.value.astype(dtype)
            raise changes_kind(write, repr(write.before), form.show())
        new = form.thing._read() if isinstance(form.thing, Tensor) else None
        if new is None or new.type != old._type:
            now = form.show() if new is None else TensorForm(type=new.type).show()
            raise changes_kind(write, f"a {old._type} tensor", now)
        return new

    def _lifted(self) -> list[Variable]:
        values = (*self.results, *(v for v in self.updates.values() if not isinstance(v, Zero)))
        return [self.session.root.lift(value) for value in values]

    def program(self) -> Program:
        """With no dead code. It gives the results, and then the updates that are not zeros."""
        results, block = self._lifted(), self.session.root.block
        return extract(block, block.params, results)

    def written(self, blocks: BlockWriter, method: Method) -> dict[str, Any]:
        """The Program as JSON."""
        session, references = self.session, self._references()
        for index in method.pruned:
            self.updates.pop(self.arguments[index], None)
        for cell, value in list(self.updates.items()):
            self._check_update(cell, value, references[id(cell)])
        arguments = [session.inputs.held(tensor).key.staged for tensor in self.arguments]
        results = self._lifted()
        pruned = [arguments[index] for index in method.pruned]
        ops = needed_ops(_without(pruned, session.root.block.ops, results, method), results)
        used = {*results, *(value for op in ops for value in op.inputs)}.difference(arguments)
        held = session.inputs.cells.values()
        reads = [(param, h.cell) for h in held for param in (h.staged, h.as_leaf) if param in used]
        params = [*(param for param in arguments if param not in pruned), *(p for p, _ in reads)]
        self._weights.learn_names(session)
        kept = [index for index in range(len(arguments)) if index not in method.pruned]

        def named(reference: Any) -> Any:
            if isinstance(reference, tuple):
                return [reference[0], named(reference[1])]
            if isinstance(reference, Tensor):
                return self._weights.name_of(reference)
            return None if reference is None else kept.index(reference)

        positions = iter(range(len(self.results), len(results)))
        blocks.with_gradients = not self.trains
        return {
            "block": blocks.write(Block(params, ops), params, results),
            "reads": [named(references[id(cell)]) for _, cell in reads],
            "updates": [
                [named(references[id(cell)]), None if isinstance(value, Zero) else next(positions)]
                for cell, value in self.updates.items()
            ],
            "result": self.tree,
            "trains": self.trains,
        }

    def _references(self) -> dict[int, Any]:
        """By the id of each cell: a weight, an argument's position, None, or part of a grad."""
        session, found = self.session, dict[int, Any]()
        reached = [node.thing for node in session.guards.nodes.values()]
        for cell in (
            *reached,
            *(held.cell for held in session.inputs.cells.values()),
            *self.updates,
        ):
            if isinstance(cell, Tensor):
                found[id(cell)] = cell
        found |= {id(tensor): index for index, tensor in enumerate(self.arguments)}
        for owner in list(found.values()):
            tensor = self.arguments[owner] if isinstance(owner, int) else owner
            if tensor._slot is not None:
                found[id(tensor._slot.value)] = GRAD, owner
                found[id(tensor._slot.present)] = HAS_GRAD, owner
        if any(id(held.cell) not in found for held in session.inputs.cells.values()):
            raise StagingError(
                "backward() reaches a tensor that the saved function does not read.",
                "Call detach() on what was computed before the call.",
                session.location,
            )
        return found | {id(generator_state): None}

    def _check_update(self, cell: Cell, value: Value, reference: Any) -> None:
        if isinstance(reference, tuple) and isinstance(reference[1], int):
            del self.updates[cell]  # An argument's gradient lasts no longer than the call.
        elif isinstance(reference, Tensor):
            place = self.session.inputs.held(cell)
            if value.type != place.key.staged.type:
                before, after = (f"a {v.type} tensor" for v in (place.key.staged, value))
                raise changes_kind(self.write_of(place), before, after)


def _replacements(old: Any, new: Form) -> _Replacements | None:
    """Each tensor of `old` with what takes its place; or None, unless all else stays as it is."""
    if new.thing is old or (
        is_constant(old) and isinstance(new, OpaqueForm) and same(old, new.thing)
    ):
        return []
    if isinstance(old, Tensor):
        return [(old, new)]
    if not (isinstance(new, ContainerForm) and new.python_type is type(old) and not new.unordered):
        return None
    parts = parts_of(old)
    if parts is None or list(parts) != list(new.parts):
        return None
    found = [_replacements(parts[key], part) for key, part in new.parts.items()]
    return None if None in found else [pair for pairs in found for pair in pairs or ()]


def shares_tensor(write: Write, other: str) -> StagingError:
    return StagingError(
        f"`{write.name}` is replaced, but `{other}` holds the same tensor, and in a saved Program "
        "it would change too.",
        "Give each a clone of its own before saving.",
        write.line,
    )


def changes_kind(write: Write, before: str, after: str) -> StagingError:
    return StagingError(
        f"`{write.name}` is {before} before the call and {after} after it, but the state of a "
        "saved Program keeps its dtype and shape.",
        "Give it its lasting type before saving; or pass it in, and return its next value.",
        write.line,
    )


def _whole(place: Place) -> Place:
    """A write to a sequence is one to its Contents, whichever part is read."""
    return Contents(place.owner) if isinstance(place, (Item, Length)) else place


def _without(
    pruned: list[Variable], ops: list[Op], results: list[Variable], method: Method
) -> list[Op]:
    """The ops that do not depend on the `pruned` arguments, as the checks of a label do."""
    names = method.tensor_names()
    origins = {param: names[index] for param, index in zip(pruned, method.pruned, strict=True)}
    kept = []
    for op in ops:
        if needs := [origins[value] for value in op.inputs if value in origins]:
            origins |= dict.fromkeys(op.outputs, needs[0])
        else:
            kept.append(op)
    for name in (origins[result] for result in results if result in origins):
        raise ValueError(f"The input {name!r} cannot be left out: a result or a weight needs it.")
    return kept
