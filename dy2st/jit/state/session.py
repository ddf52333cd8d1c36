"""The state of one staging: its inputs, its journal, its guards and what it knows of the path."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dy2st.jit.state.aliases import Aliases
from dy2st.jit.state.guards import Guards, Read
from dy2st.jit.state.histories import Histories
from dy2st.jit.state.identities import Identities
from dy2st.jit.state.iterators import Streams
from dy2st.jit.state.journal import Journal
from dy2st.jit.state.key_orders import KeyOrders
from dy2st.jit.state.mixed import Mixed, MixedNumber, as_found
from dy2st.jit.state.places import Answer, Attributes, Contents, Entry, Place, drafting
from dy2st.jit.state.text import Texts
from dy2st.jit.state.undecided import Choice, Conflict, Unbound
from dy2st.jit.state.view_paths import root_of
from dy2st.tensor.engine import placing
from dy2st.tensor.engine.handle import Cell, Handle, standing_in
from dy2st.tensor.engine.journal_hooks import not_staging, replaced
from dy2st.tensor.engine.number import Maybe, Number, StagedList, number_value
from dy2st_core.backward import origin
from dy2st_core.ir import (
    Builder,
    Location,
    StagingError,
    Type,
    Value,
    Variable,
    Zero,
    constant_of,
    context,
)
from dy2st_core.ir.builder import escaped
from dy2st_core.ops.elementwise import bitwise_and, bitwise_not, bitwise_or
from dy2st_core.runtime.cuda import devices
from dy2st_core.sharding import propagate


@dataclass(eq=False)
class Input:
    """An outside cell that staging has read."""

    cell: Cell
    seen: Value  # what it held
    staged: Value  # a param of the Program; or the same Zero, which needs none
    current: Any  # what it holds at this point of the function
    as_leaf: Variable | None = None  # a param to gather its gradient, if it becomes a leaf inside


class Held(Place):
    """The value of a tensor cell. An outside cell is never written: its Input is, as the key."""

    def get(self) -> Any:
        return self.owner._value if self.key is None else self.key.current

    def set(self, value: Any) -> None:
        if self.key is None:
            self.owner._value = value
        else:
            self.key.current = value

    def describe(self, owner: str) -> str:
        return owner or "a tensor that is changed in place"


class grad_mode_kept:
    """Whether gradients are recorded is fixed at each op, so the run can have no say in it."""

    def __init__(self, within: str) -> None:
        self._within, self._before = within, context.grad_enabled

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: object, *_: object) -> None:
        found, context.grad_enabled = context.grad_enabled, self._before
        if failure is None and found != self._before:
            raise StagingError(
                f"Gradients are switched on or off inside {self._within}, and not switched back.",
                "Use `with dy2st.no_grad():` around whole statements.",
            )


class Session:
    """`varying` has the paths of the outside Python numbers that are to be inputs."""

    def __init__(self, varying: Collection[str] = (), root: Builder | None = None) -> None:
        self.root = root or Builder(propagate=propagate)
        self.guards = Guards()
        self.journal = Journal(self.guards.is_outside)
        self.drafts = self.guards.drafts
        self.aliases = Aliases(self.journal.is_outside)
        self.texts = Texts()
        self.inputs: dict[int, Input] = {}
        self.declared_types: dict[int, Type] = {}  # from InputSpec, by the id of the tensor
        self.identities = Identities(self.journal)
        self.histories = Histories()
        self.key_orders = KeyOrders(self.journal)
        self.mixed: dict[int, Mixed] = {}  # by id, the values whose class the run decides
        self.has_mixed = False  # whether a value or a run-time list's item has a level
        # (a chosen tensor, its options, which it is, the `requires_grad` that it was given)
        self.flags: list[tuple[Handle, list[Any], Number, bool]] = []
        self.spent: dict[int, Any] = {}  # by id, the iterators whose position the run decides
        self.streams = Streams()
        self.generators: list[Any] = []  # the generator functions that have been called
        self.guarding: set[Any] = set()  # unconverted functions whose reads are being guarded
        self.location: Location | None = None  # of the function, for errors with no better line
        self.by_hand = False  # built under static.program_guard, rather than by to_static
        self.stages_failures = False  # whether some path is known to raise
        self.varying = varying
        # Once the Entry is made: its Program's params, and the ids of what each call gives anew.
        self.params: list[Variable] = []
        self.floating: Collection[int] = ()
        self._known: dict[Value, bool] = {}

    def roll_back(self) -> None:
        """Undo all that staging has written. It can be done again, if it was interrupted."""
        with replaced((drafting, "drafts", self.drafts)):
            self.journal.unwind(0)
        self.drafts.discard()

    # What tensors report

    @property
    def birth(self) -> int:
        return self.journal.now

    def device(self) -> int:
        found = self.locations(self.inputs.values()) if devices.in_use else set()
        if len(found) > 1:
            raise StagingError(placing.mixing("The compiled function", found), "", self.location)
        return found.pop() if found else placing.current

    @staticmethod
    def locations(inputs: Iterable[Input]) -> set[int]:
        return placing.locations(held.seen for held in inputs if not held.cell._roams)

    def read(self, cell: Cell) -> Value:
        if self.aliases.stale:
            self.aliases.check(cell)
        value: Value | Conflict = self.held(cell).get()
        if isinstance(value, Conflict):
            value.refuse()
        return value

    def write(self, cell: Cell, value: Value) -> None:
        place = self.held(cell)
        if place.key is not None and value.sink is not None and value.op is None:
            value = standing_in(value, self._leaf_param(place.key, value))
        self.journal.write(place, value)

    def _leaf_param(self, held: Input, leaf: Value) -> Value:
        """Where the gradient of an outside tensor goes once the function has made it a leaf."""
        if held.staged.sink is leaf.sink:
            return held.staged
        if held.as_leaf is None:
            held.as_leaf = self.root.param(held.staged.type, held.staged.layout, requires_grad=True)
            held.as_leaf.sink = leaf.sink
        return held.as_leaf

    def held(self, cell: Cell) -> Held:
        self.guards.watch(place := Held(cell))
        if not self.journal.is_outside(cell):
            return place
        if id(cell) not in self.inputs:
            with not_staging():  # a view may have to be taken again
                seen = staged = cell._peek()
            if isinstance(seen, Variable):
                raise escaped(seen)
            if not isinstance(seen, Zero) or seen.requires_grad:
                node = self.guards.nodes.get(id(cell))
                type = self.declared_types.get(id(cell), seen.type)
                label = node.path.removeprefix("self.").replace("._nn_items", "") if node else None
                staged = self.root.param(type, seen.layout, seen.requires_grad, label)
                staged.sink = seen.sink
            self.inputs[id(cell)] = Input(cell, seen, staged, staged)
        return Held(cell, self.inputs[id(cell)])

    def is_outside(self, cell: Cell) -> bool:
        return self.journal.is_outside(cell)

    def is_local(self, cell: Cell) -> bool:
        return not self.journal.is_older(cell)

    def before_mutation(self, handle: Handle) -> None:
        self.aliases.before_write(handle)

    def depend_on(self, container: Any, key: Any = None) -> None:
        if key is not None:
            self.guards.adopt(container, "")
            self.drafts.publish_place(Entry(container, key))
            self.observe(Entry(container, key))
        elif not self.journal.knows(container):
            self.guards.adopt(container, "a tensor's hooks")
            self.guards.note_whole(container)

    def converted(self, function: Any) -> Any:
        """A Stager takes this over. Without one, as in `dy2st.static`, nothing is converted."""
        return function

    def in_backward(
        self, present: Value | None, run: Callable[[], Any], skipped: Callable[[], Any]
    ) -> Any:
        """A Stager takes this over too."""
        return run()

    def before_gradient(self, handle: Handle, roots: Sequence[Value] | None) -> None:
        """And this."""

    def placeholder(self, value: Value, show: Callable[[Any], str]) -> str:
        return self.texts.placeholder([value], show)

    def detached(self, twin: Handle, handle: Handle, view: Callable[[], Handle]) -> None:
        if self.identities.chosen(root_of(handle)) is None:
            return
        self.identities.choose(twin, self.identities.of(as_view := view()))
        self.identities.paths[self.identities.number(as_view)].needs_leaf = True
        options = self.identities.candidates(self.aliases.sources([handle])).values()
        leaves = [
            t for t in options if isinstance(t, Handle) and self.is_outside(t) and t._value.sink
        ]
        self.aliases.may_follow(twin, handle, leaves)

    def mixed_text(self, handle: Handle, show: Callable[[Any], str]) -> str | None:
        if (mixed := self.mixed.get(id(handle))) is None or mixed.level is None:
            return None
        return self.texts.placeholder(mixed.parts(handle._read()), lambda *a: show(as_found(*a)))

    # Python state

    def observe(self, place: Place) -> Any:
        """Read a place, and guard it if the value came from outside."""
        value = place.get()
        self.guards.watch(place)
        if not self.journal.is_outside(place.owner):
            return value
        if isinstance(place, Contents):
            self.guards.note_whole(place.owner)
        elif self.journal.originals.get(place, value) is value:
            return self.as_input(self.guards.note(place, value))
        return value

    def as_input(self, read: Read) -> Any:
        """A read's value; or a Number for it, if it is a number that keeps changing."""
        if read.number is None and read.path in self.varying and type(read.value) in (int, float):
            known = number_value(read.value)
            if known is not None:
                read.number = Number(self.root.param(known.type, label=read.path))
        return read.value if read.number is None else read.number

    def ask_again(self, function: Any, arguments: Any, keywords: Any, answer: Any) -> Any:
        """`answer`, which a library gave from state of its own, and must give before each run."""
        for place, before in self.journal.originals.items():
            if type(place) is not Held and not place.unchanged(before, place.load()):
                return answer  # it may rest on the function's own write, which no guard comes after
        return self.as_input(self.guards.note(Answer(function, (arguments, keywords)), answer))

    def attributes(self, thing: Any) -> dict[str, Any]:
        """An object's `__dict__`, which is as old as the object."""
        mapping: dict[str, Any] = thing.__dict__
        if self.journal.is_outside(thing):
            self.guards.note(Attributes(thing), mapping)
        else:
            self.journal.born(mapping, like=thing)
        return mapping

    def before_write(self, container: Any, place: Place) -> None:
        """Journal `place`, which belongs to `container`."""
        self.aliases.before_write(container)
        if isinstance(place, (Contents, Entry)) and self.journal.is_outside(place.owner):
            self.guards.keep_original(place.owner)
        self.journal.record(place)

    def publish(self, thing: Any) -> None:
        """Code that is not converted is about to read the attributes of `thing`."""
        if self.drafts.values and self.journal.is_outside(thing):
            self.drafts.publish(thing)
            self.drafts.publish(getattr(thing, "__dict__", thing))

    def appended(self, place: Place) -> list[Any] | None:
        """The new items of an outside list that has been appended to and never read."""
        node = self.guards.nodes.get(id(place.owner))
        if node is None or node.guarded_whole or not isinstance(place.owner, list):
            return None
        original, now = self.guards.keep_original(place.owner), place.get()
        return now[len(original) :] if place.unchanged(original, now[: len(original)]) else None

    def name_of(self, place: Place) -> str:
        node = self.guards.nodes.get(id(place.owner))
        if node is None and isinstance(place, Entry) and isinstance(place.key, str):
            return place.key
        return place.describe(node.path if node else "")

    def mix(
        self, thing: Any, classes: frozenset[type], level: Value | None, exact: Value | None = None
    ) -> Any:
        """A new number or tensor, which in eager mode has one of `classes`."""
        if level is not None and isinstance(thing, Number):
            thing = MixedNumber(thing.value, level, self.texts)
        self.journal.born(thing)
        self.mixed[id(thing)] = Mixed(classes, level, exact)
        self.has_mixed |= level is not None
        return thing

    def classes_of(self, thing: Any) -> frozenset[type]:
        """The classes that `thing` may have, if the run decides that."""
        return self.mixed[id(thing)].classes if id(thing) in self.mixed else frozenset()

    # What is known on the path that is being staged

    def known(self, predicate: Value) -> bool | None:
        if (data := constant_of(predicate)) is not None:
            return bool(data)
        predicate = origin(predicate)
        op = getattr(predicate, "producer", None)
        if op is not None and op.primitive is bitwise_not:
            opposite = self.known(op.inputs[0])
            return None if opposite is None else not opposite
        return self._known.get(predicate)

    def assume(self, predicate: Value, holds: bool) -> None:
        predicate = origin(predicate)
        self._known[predicate] = holds
        op = getattr(predicate, "producer", None)
        if op is not None and op.primitive in (bitwise_not, bitwise_and if holds else bitwise_or):
            for operand in op.inputs:
                self.assume(operand, holds != (op.primitive is bitwise_not))

    def region(self, builder: Builder) -> contextlib.ExitStack:
        """Stage an arm or a loop body. Its writes are undone, and what it learnt is forgotten."""
        stack = contextlib.ExitStack()
        stack.enter_context(replaced((self, "_known", dict(self._known))))
        stack.enter_context(builder)
        stack.enter_context(self.journal.level())
        stack.enter_context(grad_mode_kept("a branch or loop on a tensor"))
        return stack

    def settle(self, value: Any) -> Any:
        """A value that has just been loaded. It may still be None-or-something."""
        if isinstance(value, (Conflict, StagedList)):
            iter(value)  # raises
        while isinstance(value, Maybe):
            present = self.known(value.present)
            if isinstance(value, Unbound):
                value = self._unwrap(value)
            elif present is None:
                break
            else:
                value = value.item if present else None
        if self.aliases.stale and not isinstance(value, Handle):
            self.aliases.check(value)
        return value

    def fetch(self, value: Any) -> Any:
        """`settle`, for a read whose result may still be a Choice."""
        if isinstance(value, Unbound) and isinstance(value.item, Choice):
            if not self.known(value.present):
                value.unwrap()
            return value.item
        return value if isinstance(value, Choice) else self.settle(value)

    def use(self, value: Any) -> Any:
        """A value that is about to be used in a way that would fail on None."""
        value = self.settle(value)
        return self.use(self._unwrap(value)) if isinstance(value, Maybe) else value

    def _unwrap(self, maybe: Maybe) -> Any:
        if not self.known(maybe.present):
            maybe.unwrap()
            self.assume(maybe.present, True)
        if isinstance(maybe.item, Conflict):
            maybe.item.refuse()
        return maybe.item
