"""What a nested loop carried when it was last staged, as a guess at what it carries now.

Each pass over a loop's body stages the loops in it anew. If they all began from nothing, loops
nested d deep would cost 2^d passes. From a good guess, a loop needs one.

Each pass also makes its variables and containers anew. So an object of the last time is matched
with the one that the same *access path*, such as `body, cell of x, contents`, leads to now. A poor
match costs only time, since `loops` checks what comes of a guess.
"""

from __future__ import annotations

import copy
import sys
import traceback
import types
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from dy2st.jit.merging.forms import Form, IrrelevantForm, OneOfForm, forms_in, is_new_leaf
from dy2st.jit.merging.joining import Joiner
from dy2st.jit.merging.sequences import StagedSequence
from dy2st.jit.state.kinds import is_constant, parts_of, wrapped_by
from dy2st.jit.state.places import Closure, Place
from dy2st.jit.state.session import Session
from dy2st.tensor.engine.handle import GradSlot, Handle
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st_core.ir.location import is_user_frame, location_of


class LoopMemory:
    """Of one loop, at one call path within the loop around it."""

    def __init__(self) -> None:
        self.objects: dict[Hashable, Any] = {}  # by access path
        self.forms: dict[Place, Form] = {}
        self.stale: dict[int, Any] = {}  # see state/aliases.py
        self._inner: defaultdict[Hashable, list[LoopMemory]] = defaultdict(list)
        self._met: Counter[Hashable] = Counter()  # in this pass
        self._expected: dict[Hashable, int] = {}

    def begin_pass(self) -> None:
        self._met, self._expected = Counter(), {path: len(m) for path, m in self._inner.items()}

    def inner(self) -> LoopMemory:
        """That of the loop which begins here. An unrolled `for` has several at one call path."""
        frames = traceback.walk_stack(sys._getframe())
        path = tuple(location_of(frame, line) for frame, line in frames if is_user_frame(frame))
        self._met[path] += 1
        if len(self._inner[path]) < self._met[path]:
            self._inner[path].append(LoopMemory())
        return self._inner[path][self._met[path] - 1]

    def forget_mismatched(self) -> bool:
        """Whether this pass met more or fewer loops at a path, and so took one for another."""
        paths = [path for path, met in self._met.items() if self._expected.get(path, met) != met]
        for path in paths:
            del self._inner[path]
        return bool(paths)

    def forget_inner(self) -> None:
        self._inner.clear()


class Guess(Joiner):
    """Joins remembered forms with those at the loop's start, in terms of the present `objects`."""

    def __init__(
        self,
        session: Session,
        memory: LoopMemory,
        objects: dict[Hashable, Any],
        describe: Callable[[Any], Form],
        *rules: Any,
    ) -> None:
        super().__init__(*rules)
        self._session, self._memory, self._describe = session, memory, describe
        self._now = {id(old): objects[at] for at, old in memory.objects.items() if at in objects}
        self._now |= {id(thing): thing for thing in objects.values()}
        groups = [g for f in forms_in(memory.forms.values()) for g in (f.sources, f.item_sources)]
        self._candidates = {id(group): session.aliases.candidates(group) for group in groups}
        self._stand_ins: defaultdict[Hashable, object] = defaultdict(object)
        self._moved: dict[Form, Form] = {}

    def place(self, old: Place) -> Place | None:
        if self._session.journal.is_outside(old.owner):
            return old
        place, orders = copy.copy(old), self._session.key_orders
        place.owner, place.key = self._now.get(id(old.owner)), self._thing(old.key)
        if isinstance(mapping := self._thing(orders.mapping_of(old.owner)), dict):
            place.owner = orders.table(mapping)
        return place if type(place.owner) is type(old.owner) else None

    def form(self, old: Form) -> Form:
        if old.kept:
            return old
        if old not in self._moved:
            self._moved[old] = form = old.but(
                parts={key: self.form(part) for key, part in old.parts.items()},
                sources=self._sources(old.sources),
                item_sources=self._sources(old.item_sources),
            )
            if isinstance(form, OneOfForm):
                form.options = tuple(map(self._thing, form.options))
        return self._moved[old]

    def _join(self, a: Form, b: Form, name: str) -> Form | None:
        if not a.kept:
            return super()._join(a, b, name)
        left_alone = self._describe(self._thing(a.thing)) if isinstance(b, IrrelevantForm) else b
        return left_alone.but(kept=True)

    def _thing(self, old: Any) -> Any:
        return self._now.get(id(old), old)

    def _sources(self, old: tuple[Any, ...]) -> tuple[Any, ...]:
        session, sources = self._session, {}
        for key, thing in self._candidates[id(old)].items():
            if key in self._now or session.journal.is_outside(thing) or is_new_leaf(thing):
                source = self._thing(thing)
            else:
                # An earlier trip of the outer loop may still hold it, so it must not be used again.
                # All that matters is which values share it, so few stand-ins are needed.
                sharers = tuple(key in each for each in self._candidates.values())
                source = session.heap.new(self._stand_ins[sharers, key in self._memory.stale])
            if key in self._memory.stale:  # or else it would take a pass to find that out again
                session.aliases.may_be(source, ())
                session.aliases.stale.setdefault(id(source), self._memory.stale[key])
            sources[id(source)] = source
        return tuple(sources.values())


def reachable(session: Session, trip: Callable[[], Any]) -> dict[Hashable, Any]:
    """By the hash of an access path, the objects of this staging that `trip` can get at."""
    frontier: list[tuple[Hashable, Any]] = [(None, trip)]
    frontier += [(place, place.get()) for place in session.journal.originals]
    found, seen = {}, set()
    for path, thing in frontier:
        while isinstance(thing, Maybe):
            thing = thing.item
        if not is_constant(thing) and not session.journal.is_outside(thing):
            found[path] = thing
            if id(thing) not in seen:
                seen.add(id(thing))
                frontier += [(hash((path, key)), part) for key, part in _referents(thing).items()]
    return found


def _referents(thing: Any) -> dict[Any, Any]:
    match thing:
        case types.FunctionType():
            return dict(zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True))
        case types.CellType():
            return {"contents": Closure(thing).get()}
        case Place():
            return {"owner": thing.owner}
        case Handle():
            return {"root": thing._root, "slot": thing._slot}
        case GradSlot() | StagedSequence():
            return vars(thing)
    if (parts := parts_of(thing)) is None:
        return dict(enumerate(wrapped_by(thing)))
    return {**parts, "__dict__": getattr(thing, "__dict__", None)}
