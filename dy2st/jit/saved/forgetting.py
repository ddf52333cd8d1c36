"""Proves that the Python state which a saved Program drops would not have changed a later call.

    self.inputs = x                                  no call reads what an earlier one left
    if self.table is None: self.table = positions()  it does, and would have computed the same
    self.calls += 1                                  it matters: the number becomes a weight
    self.h = x if self.h is None else self.h + x     it matters, and is refused

Where one call writes what another reads, the two are staged in a row. The second must then compute
from its arguments and the weights just what it does alone, and leave the same constants behind.
"""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2st.jit.cache.tracing import call_in
from dy2st.jit.merging.forms import Form, OpaqueForm
from dy2st.jit.saved.calls import Call, Staged, put
from dy2st.jit.saved.weights import Write
from dy2st.jit.state.inputs import Held
from dy2st.jit.state.kinds import is_constant, parts_of
from dy2st.jit.state.places import DictEntry, Place
from dy2st.jit.state.session import Session
from dy2st.tensor import Tensor
from dy2st_core.ir import Block, Body, Op, StagingError, Value, Zero


class _Behaviour(NamedTuple):
    computed: Any  # digests of the results and the updates
    left: dict[Place, Any]  # the constants and the structure of each write that is dropped


class Forgetting:
    def __init__(self) -> None:
        self._alone: dict[Call, _Behaviour] = {}

    def obstacles(self, first: Call, second: Call, suspects: Sequence[Place]) -> list[Place]:
        """Those of the `suspects`, which `first` writes and `second` reads, that matter."""
        if second not in self._alone:
            self._alone[second] = _behaviour(second)
        alone = self._alone[second]

        def differing(undone: Collection[Place]) -> list[Place] | None:
            try:
                after = _behaviour(second, first, undone)
            except Exception:  # the second call fails on what the first has left
                return []
            places = [*alone.left, *(after.left if first is second else ())]
            found = [p for p in dict.fromkeys(places) if alone.left.get(p) != after.left.get(p)]
            return found if found or after.computed != alone.computed else None

        if (found := differing(())) is None:
            return []
        if found := [place for place in found if place in suspects]:
            return found
        for place in suspects if len(suspects) > 1 else ():
            if differing([other for other in suspects if other != place]) is not None:
                return [place]
        return list(suspects)


def refusal(write: Write) -> StagingError:
    return StagingError(
        f"`{write.name}` is changed here, and a later call depends on that. Such Python state is "
        "not part of a saved Program.",
        "If only the first call sets it, make one call before saving. Otherwise keep it in a "
        "tensor of a fixed shape from the start; or pass it in, and return it.",
        write.line,
    )


def _behaviour(
    call: Call, earlier: Call | None = None, undone: Collection[Place] = ()
) -> _Behaviour:
    renewed: dict[int, Value] = {}  # by the id of a cell, what stands for it after `earlier`
    arguments, given_earlier = earlier.arguments() if earlier else ([], [])

    def before(session: Session) -> None:
        assert earlier is not None
        session.guesser, method = earlier.guesser.again(), earlier.method
        _set_flags(session, earlier, call)
        call_in(session, method.function, arguments, {}, method.specs)
        _set_flags(session, call, earlier)
        renewed.clear()
        renewed.update(_renew_state(session, call, undone))

    def finish(staged: Staged) -> _Behaviour:
        session = staged.session
        cells = session.inputs.cells
        labels = {renewed.get(key, held.staged): f"state {key}" for key, held in cells.items()}
        for index, tensor in enumerate(staged.arguments):
            if id(tensor) in cells:
                labels[cells[id(tensor)].staged] = f"argument {index}"
        block = staged.program().block
        given = [labels.get(param, "another") for param in session.root.block.params]
        digests = iter(_digests(block, given))
        results = [next(digests) for _ in staged.results]
        updates = {
            labels.get(renewed.get(id(cell)) or session.inputs.held(cell).key.staged): (
                "zeros" if isinstance(value, Zero) else next(digests)
            )
            for cell, value in staged.updates.items()
        }
        updates = {label: new for label, new in updates.items() if label and label != new}
        older = call.weights.needed - {*map(id, (*staged.arguments, *given_earlier))}
        left = {place: _outline(session, form, older) for place, form in staged.writes.items()}
        return _Behaviour((staged.tree, results, updates), left)

    again = dataclasses.replace(call, guesser=call.guesser.again())
    return again.stage(finish, before if earlier else None)


def _set_flags(session: Session, call: Call, other: Call) -> None:
    for (layer, training), (_, otherwise) in zip(call.flags, other.flags, strict=False):
        if training != otherwise:
            put(session, DictEntry(vars(layer), "training"), training)


def _renew_state(session: Session, call: Call, undone: Collection[Place]) -> dict[int, Value]:
    """Give each weight that has been updated a new param, of which nothing is known."""
    journal, weights = session.journal, call.weights
    cells = [held.tensor for held in weights.numbers.values()]
    for place in journal.changed():
        old = journal.before(place)
        if isinstance(place, Held):
            cells.append(place.owner)
        elif place in weights.rebound:
            cells += _tensors_in(old)
            place.set(old)
        elif place in undone:
            place.set(old)
    renewed: dict[int, Value] = {}
    for cell in cells:
        held = session.inputs.held(cell)
        like = held.key.staged
        renewed[id(cell)] = param = session.root.param(like.type, like.layout, like.requires_grad)
        param.sink = like.sink
        journal.write(held, param)
    return renewed


def _tensors_in(thing: Any) -> list[Tensor]:
    if isinstance(thing, Tensor):
        return [thing]
    return [tensor for part in (parts_of(thing) or {}).values() for tensor in _tensors_in(part)]


def _digests(block: Block, params: Iterable[str]) -> list[str]:
    """For each result, a name that it shares with whatever is computed in the same way."""

    def attribute(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        return inner(value.block) if isinstance(value, Body) else callable(value) or value

    def inner(block: Block) -> list[str]:
        return _digests(block, map(str, range(len(block.params))))

    def apply(op: Op, inputs: list[str]) -> list[str]:
        attrs = {name: attribute(value) for name, value in op.attrs.items()}
        text = repr((op.type, inputs, attrs, [*map(inner, op.blocks)]))
        digest = hashlib.sha256(text.encode()).hexdigest()
        return [f"{digest} {index}" for index in range(len(op.outputs))]

    return block.evaluate(params, apply)


def _outline(session: Session, form: Form, older: Collection[int]) -> Any:
    """All of a value but its tensors. Had those mattered, the digests would show it."""
    thing = form.thing
    if isinstance(thing, Tensor):  # one from before the calls would move along a queue
        return id(thing) if id(thing) in older else Tensor
    if not isinstance(form, OpaqueForm):
        return type(form), {key: _outline(session, part, older) for key, part in form.parts.items()}
    if is_constant(thing):
        return repr(thing)
    if isinstance(thing, np.ndarray):
        return thing.shape, thing.tobytes()
    return id(thing) if session.journal.is_outside(thing) else type(thing)
