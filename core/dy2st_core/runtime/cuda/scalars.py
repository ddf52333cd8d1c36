"""What the host knows of the device's scalars, so that it waits for none of them twice.

Backward branches on the predicates of forward, and a Python number was the host's to begin with.
Memory planning has merged buffers, so a scalar is known by its place, until a step writes there.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from dy2st_core.codegen.cuda import GeneratedCuda
from dy2st_core.codegen.cuda.gates import Moves
from dy2st_core.codegen.cuda.segments import decides
from dy2st_core.codegen.loops.nests import Buffer, Home, Step
from dy2st_core.codegen.loops.steps import Branch, Callback, Copy, Loop, SetSizes, walk
from dy2st_core.ir import Purity
from dy2st_core.ir.dtypes import BOOL, INT64
from dy2st_core.ops.lists import list_full

Place: TypeAlias = tuple[Home, int]


def place_of(buffer: Buffer) -> Place:
    return buffer.home, buffer.serial if buffer.home is Home.CONSTANT else buffer.place


def asked_by(step: Step) -> list[Buffer]:
    """The scalars without which the host cannot go on."""
    if isinstance(step, SetSizes):
        return [x for x in step.values.values() if isinstance(x, Buffer)]
    return [step.condition] if isinstance(step, (Branch, Loop)) and decides(step) else []


def needs_verdict(step: Callback) -> bool:
    """Whether it may not run after a check has failed: it would be seen, or trust a bad number."""
    op = step.op
    return op is not None and (op.primitive.purity is not Purity.PURE or op.primitive is list_full)


def _copies_of(step: Step) -> Sequence[Copy]:
    return step.copies if isinstance(step, Moves) else [step] if isinstance(step, Copy) else []


def _is_number(buffer: Buffer) -> bool:
    return buffer.size == 1 and buffer.dtype in (BOOL, INT64)


class Watch:
    """The places of a plan that the host may ask about, and what each step does to them."""

    def __init__(self, generated: GeneratedCuda) -> None:
        steps = list(walk(generated.steps))
        asked = {buffer for step in steps for buffer in asked_by(step)}
        self.word = generated.status.word
        self.params = [view.buffer for view in generated.params if view.buffer in asked]
        asked |= {self.word, *(step.condition for step in steps if isinstance(step, Branch))}
        moves = {
            step: [(place_of(c.target.buffer), c.source.buffer) for c in copies]
            for step in steps
            if step not in generated.gates and (copies := _copies_of(step))
        }
        self.places = set(map(place_of, asked))
        pairs = [(target, place_of(source)) for each in moves.values() for target, source in each]
        while more := {source for target, source in pairs if target in self.places} - self.places:
            self.places |= more
        # Each place that a step writes, in order, with the buffer that it copies there, if any.
        self.changes: dict[Step, Sequence[tuple[Place, Buffer | None]]] = {}
        for step in (step for step in steps if not step.bodies):
            written: Sequence[tuple[Place, Buffer | None]]
            written = moves.get(step) or [(place_of(buffer), None) for buffer in step.writes]
            if changes := [change for change in written if change[0] in self.places]:
                self.changes[step] = changes
        self.constants = {
            place_of(buffer): int(buffer.data.item())
            for buffer in (*asked, *(source for each in moves.values() for _, source in each))
            if buffer.home is Home.CONSTANT and _is_number(buffer)
        }

    def written_by(self, steps: Iterable[Step]) -> set[Place]:
        return {place for step in steps for place, _ in self.changes.get(step, ())}


class Knowledge(dict[Place, int]):
    """The values that the host has, at one point of a call."""

    def __init__(self, watch: Watch, arguments: Mapping[int, int]) -> None:
        """`arguments` are the scalars that came from the host, by their position."""
        super().__init__(watch.constants)
        self._watch, self[place_of(watch.word)] = watch, 0
        for position, value in arguments.items():
            if (Home.ARGUMENT, position) in watch.places:
                self[Home.ARGUMENT, position] = value

    def after(self, step: Step) -> None:
        for place, source in self._watch.changes.get(step, ()):
            if source is not None and place_of(source) in self:
                self[place] = self[place_of(source)]
            else:
                self.pop(place, None)

    def forget(self, places: Iterable[Place]) -> None:
        for place in places:
            self.pop(place, None)

    def to_fetch(self, buffers: Iterable[Buffer]) -> list[Buffer]:
        """What one wait should bring for these. The error word and other params come along."""
        missing = [buffer for buffer in buffers if place_of(buffer) not in self]
        if not missing:
            return []
        params = self._watch.params
        along = [self._watch.word, *(params if any(x in params for x in missing) else ())]
        return [x for x in dict.fromkeys([*missing, *along]) if place_of(x) not in self]
