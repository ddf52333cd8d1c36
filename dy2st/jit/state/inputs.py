"""The params of the Program: each outside tensor that is read, and the numbers that vary."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from dy2st.jit.state.guards import Guards, Read
from dy2st.jit.state.journal import Journal
from dy2st.jit.state.places import Place
from dy2st.nn.layer.containers import as_subscripted
from dy2st.tensor.engine import device_dispatch
from dy2st.tensor.engine.handle import Cell, Handle, standing_in
from dy2st.tensor.engine.journal_hooks import not_staging
from dy2st.tensor.engine.number import Number, number_value
from dy2st_core.ir import (
    Builder,
    Location,
    StagingError,
    Type,
    Value,
    Variable,
    Zero,
    user_location,
)
from dy2st_core.ir.builder import escaped


@dataclass(eq=False)
class Input:
    """An outside cell that staging has read."""

    cell: Cell
    seen: Value  # what it held
    staged: Value  # a param of the Program; or the same Zero, which needs none
    current: Any  # what it holds at this point of the function
    as_leaf: Variable | None = None  # a param to gather its gradient, if it becomes a leaf inside


class Opening(NamedTuple):
    """Sizes that nobody has declared, and that are to be open because they were seen to change."""

    types: dict[int, Type]  # by the id of the tensor
    paths: set[str]  # of those tensors, and of the ints
    usual: dict[int | None, int]  # for a size of this call, a larger one that it has had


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


class Inputs:
    """`varying` has the paths of the outside Python numbers that are to be inputs."""

    def __init__(
        self, root: Builder, guards: Guards, journal: Journal, varying: Collection[str]
    ) -> None:
        self._root, self._guards, self._journal, self.varying = root, guards, journal, varying
        self.cells: dict[int, Input] = {}  # by the id of the cell
        self.declared_types: dict[int, Type] = {}  # from InputSpec, likewise
        self.opening: Opening | None = None
        self.takes_zeros = False  # as params too, where no guard could tell that they have changed
        self.doubt: tuple[str, Location | None] | None = None  # the first `guess`

    def open(self, opening: Opening) -> None:
        self.opening, self.varying = opening, {*self.varying, *opening.paths}
        self.declared_types.update(opening.types)

    def need_fixed_sizes(self, problem: str) -> None:
        """Staging cannot tell if what follows would treat an open size as it does an int."""
        if self.opening is not None:
            raise StagingError(problem)

    def guess(self, problem: str) -> None:
        """What follows may fail a run on open sizes that it would not fail on fixed ones."""
        if self.opening is not None and self.doubt is None:
            self.doubt = problem, user_location()

    def held(self, cell: Cell) -> Held:
        self._guards.watch(place := Held(cell))
        if not self._journal.is_outside(cell):
            return place
        if id(cell) not in self.cells:
            with not_staging():  # a view may have to be taken again
                seen = staged = cell._peek()
            if isinstance(seen, Variable):
                raise escaped(seen)
            type = self.declared_types.get(id(cell), seen.type)
            if not type.is_static and isinstance(cell, Handle) and cell._slot is not None:
                self.declared_types[id(cell._slot.value)] = type  # its gradient has its shape
            is_known = isinstance(seen, Zero) and not self.takes_zeros
            if not is_known or seen.requires_grad or not type.is_static:
                node = self._guards.nodes.get(id(cell))
                label = as_subscripted(node.path.removeprefix("self.")) if node else None
                # Zeros get a buffer when they are read, and that is never Partial.
                layout = seen.layout
                if isinstance(seen, Zero) and layout:
                    layout = layout.reduced()
                staged = self._root.param(type, layout, seen.requires_grad, label)
                staged.sink = seen.sink
            self.cells[id(cell)] = Input(cell, seen, staged, staged)
        return Held(cell, self.cells[id(cell)])

    def write(self, cell: Cell, value: Value) -> None:
        place = self.held(cell)
        if place.key is not None and value.sink is not None and value.op is None:
            value = standing_in(value, self._leaf_param(place.key, value))
        self._journal.write(place, value)

    def _leaf_param(self, held: Input, leaf: Value) -> Value:
        """Where the gradient of an outside tensor goes once the function has made it a leaf."""
        if held.staged.sink is leaf.sink:
            return held.staged
        if held.as_leaf is None:
            held.as_leaf = self._root.param(
                held.staged.type, held.staged.layout, requires_grad=True
            )
            held.as_leaf.sink = leaf.sink
        return held.as_leaf

    def as_input(self, read: Read) -> Any:
        """A read's value; or a Number for it, if it is a number that keeps changing."""
        is_number = type(read.value) in (int, float, complex)
        if read.number is None and read.path in self.varying and is_number:
            known = number_value(read.value)
            if known is not None:
                read.number = Number(self._root.param(known.type, label=read.path))
        return read.value if read.number is None else read.number


def devices_of(inputs: Iterable[Input]) -> set[int]:
    return device_dispatch.locations(held.seen for held in inputs if not held.cell._follows_device)
