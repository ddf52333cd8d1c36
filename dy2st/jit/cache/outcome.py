"""All that leaves a staged call: its result, and its writes to outside state."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from dy2st.jit.cache.sharing import Sharing
from dy2st.jit.merging.describing import Describer
from dy2st.jit.merging.forms import ContainerForm, Form, ListForm, TensorForm
from dy2st.jit.semantics.chosen import is_itself
from dy2st.jit.state.inputs import Held, Input
from dy2st.jit.state.kinds import same
from dy2st.jit.state.places import Contents, Place
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import Conflict
from dy2st.tensor.engine.handle import FALSE, GradSlot, Handle
from dy2st.tensor.engine.number import require
from dy2st.tensor.functions.backward import Retain
from dy2st_core.ir import Block, StagingError, Value


class Outcome:
    """The result and the writes of a staged call, taken apart before staging is undone."""

    def __init__(
        self, session: Session, result: Any, places: Iterable[Place] | None = None
    ) -> None:
        """`places` are those of the journal's level whose writes count, by default all."""
        self.describe = describe = Describer(session, keep_outside=True)
        self.result = describe(result)
        self.writes: dict[Place, Form] = {}
        self.appends: dict[Place, Form] = {}
        self.cells: dict[Input, Value] = {}
        for place in session.journal.touched() if places is None else places:
            before, value = session.journal.before(place), place.get()
            if isinstance(place, Held):
                if isinstance(value, Conflict):
                    value.refuse_at_origin()
                if not same(before, value):
                    self.cells[place.key] = value
            elif place.unchanged(before, value):
                session.heap.observe(place)  # it may have been given the value that it had
            elif (added := _appended(session, place, before)) is not None:
                self.appends[place] = describe(added)
            elif isinstance(place, Contents):
                self.writes[place] = describe(session.heap.observe(place))
            else:
                self.writes[place] = describe(value)
        self.reordered: list[tuple[Any, dict[Any, Value]]] = []
        for mapping in filter(session.journal.is_outside, session.key_orders.undecided.values()):
            session.guards.note_whole(mapping)
            self.reordered.append((mapping, session.key_orders.ranks(mapping)))
        seen: set[Form] = set()
        roots = (self.result, *self.writes.values(), *self.appends.values())
        self._forms = [form for root in roots for form in root.walk(seen)]
        outer, session.root.location = session.root.location, session.location
        for form in self._forms:
            if mixed := session.mixed.of(form.thing):
                mixed.require_true_shape()
        for chosen, options, position, wanted in session.identities.flags:
            # A new leaf is one in its own right, so an outside tensor would miss its gradient.
            if wanted and _has_or_awaits_gradient(chosen, self._forms):
                own = is_itself(chosen, options, position)
                require(own, TypeError, "on the path taken, an outside tensor gets a gradient here")
        session.root.location = outer
        self.retained: list[GradSlot] = []
        self._keep_retained(session, describe)
        self.sharing = Sharing(session, self._forms)
        for view in self.sharing.views.values():
            if not session.journal.is_outside(view.base):
                self._forms += describe(view.base).walk(seen)
                self.sharing.visible[id(view.base)] = describe(view.base)

    def _keep_retained(self, session: Session, describe: Describer) -> None:
        """A result may be a tensor whose `grad` a later backward() is to fill in."""
        top, *inner = (
            {hook.slot for *_, hook in retaining(block)} for block in session.root.block.nested()
        )
        if not top and not any(inner):
            return
        leaving = [form.thing for form in self._forms if isinstance(form, (TensorForm, ListForm))]
        sources = session.aliases.sources(leaving)
        found = (*leaving, *session.identities.candidates(sources).values())
        for tensor in {id(thing): thing for thing in found}.values():
            if getattr(tensor, "_slot", None) is None:
                continue
            if any(tensor._slot in slots for slots in inner):
                raise StagingError(
                    "A tensor leaves the compiled function whose retain_grads() was called inside "
                    "a branch or a loop on a tensor.",
                    "Call it after the branch or loop.",
                    session.location,
                )
            if tensor._slot in top:
                self.retained.append(tensor._slot)
                self._forms += [] if describe(tensor) in self._forms else [describe(tensor)]

    def new_leaves(self) -> list[Form]:
        """The tensors that the call makes, gives `stop_gradient = False`, and gives out."""
        return [f for f in self._forms if isinstance(f, TensorForm) and is_leaf(f.thing, f.value)]

    def made(self) -> dict[int, Form]:
        """What the call makes and gives out, by the id of each object and of its `__dict__`."""
        made = [form for form in self._forms if form.sources]
        owners: dict[int, Form] = {
            id(vars(f.thing)): f
            for f in made
            if isinstance(f, ContainerForm) and hasattr(f.thing, "__dict__")
        }
        return owners | {id(form.thing): form for form in made}

    def holding(self, places: Iterable[Place]) -> list[tuple[Form, Place]]:
        """Those of `places` that belong to something made by the call that leaves it."""
        owners = self.made()
        return [(owners[id(place.owner)], place) for place in places if id(place.owner) in owners]

    def tensors(self) -> Iterator[Value]:
        """The values that leave as tensors with a history."""
        for form in self._forms:
            view = self.sharing.views.get(form)
            if isinstance(form, (TensorForm, ListForm)) and (view is None or view.is_computed):
                if has_history(form.thing, form.value):
                    yield form.value
        yield from (value for held, value in self.cells.items() if has_history(held.cell, value))


def retaining(block: Block) -> Iterator[tuple[list[Any], int, Retain]]:
    """The hooks of `retain_grads` on a block's ops, each with the list and position that it has."""
    for op in block.ops:
        for hooks in (op.hooks or {}).values():
            yield from ((hooks, i, hook) for i, hook in enumerate(hooks) if type(hook) is Retain)


def _appended(session: Session, place: Place, before: Any) -> list[Any] | None:
    if session.journal.is_outside(place.owner) or not isinstance(place.owner, list):
        return session.heap.appended(place)
    now = place.get()  # of a list that the call has made, and that its later backward adds to
    return now[len(before) :] if place.unchanged(before, now[: len(before)]) else None


def _has_or_awaits_gradient(leaf: Handle, forms: Iterable[Form]) -> bool:
    if leaf._slot is not None and leaf._slot.present._value is not FALSE:
        return True
    return any(form.thing is leaf for form in forms)


def is_leaf(cell: Any, value: Value) -> bool:
    return value.sink is not None and value.sink is getattr(cell, "_slot", None)


def has_history(cell: Any, value: Value) -> bool:
    return value.requires_grad and not is_leaf(cell, value)
