"""Outside state that hooks and `PyLayer.backward` read, which may change before backward runs.

The backward Program is staged with the forward one, on the state as it is then. So each call notes
what that state holds, and if backward finds it changed, backward is staged again on what it finds.
So it is if it writes such state, as a hook that keeps its gradient does: the writes are replayed.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from dy2st.jit.cache.matching import Matcher
from dy2st.jit.cache.outcome import Outcome
from dy2st.jit.cache.replay import Replay
from dy2st.jit.cache.tracing import stage_in, staging_lock
from dy2st.jit.merging.forms import Form
from dy2st.jit.state.inputs import Held
from dy2st.jit.state.kinds import same
from dy2st.jit.state.places import Place
from dy2st.jit.state.session import Session
from dy2st.tensor.engine.handle import Cell, Handle
from dy2st_core.ir import Array, StagingError, Variable

_Staged = TypeVar("_Staged")
_MOST_STAGINGS = 8
CHANGES_RESULT = (
    "A hook or a PyLayer's backward changes a tensor or an object that the compiled function has "
    "returned or stored, in a way that a compiled backward pass cannot follow.",
    "Use retain_grads(), or call backward() inside the compiled function.",
)


# Replays a backward pass's writes, given the results that its Program has for them.
Writes: TypeAlias = Callable[[Sequence[Any]], None]
# Stages backward. What it gives takes the params for outside state, and results to add.
_Stage: TypeAlias = Callable[[Session], Callable[[list[Variable], list[Variable]], _Staged]]


class Written(NamedTuple):
    """What the first staging of backward has written."""

    anything: bool  # that outlasts it
    left: Sequence[tuple[Form, Place]]  # in what the call makes and gives out
    made: Collection[int]  # the ids of all such objects


class LateReads(Generic[_Staged]):
    """`places` are what backward has read; `position` is that of each floating object.

    `left` are the places of what the call makes and gives out, which follows those objects.
    """

    def __init__(
        self,
        session: Session,
        places: Collection[Place],
        position: dict[int, int],
        left: Sequence[tuple[Form, Place]],
        written: Written,
    ) -> None:
        self._session = session.continued()  # the inputs hold what the tensors held while staging
        self._places = [
            (position.get(id(place.owner)), Held(place.owner) if type(place) is Held else place)
            for place in places
            if session.journal.is_outside(place.owner)
        ]
        self._left = [(place, place.owner is not form.thing) for form, place in left]
        self._all_places = [*(place for _, place in self._places), *(place for _, place in left)]
        found = {index: session.guards.nodes.get(key) for key, index in position.items()}
        self._tensors = {i: n.thing for i, n in found.items() if n and isinstance(n.thing, Handle)}
        self._writes, self._made, self._position = written.anything, written.made, position
        self._written = [(place, place.owner is not form.thing) for form, place in written.left]
        self._stagings: list[tuple[Matcher, _Staged, Callable[..., None]]] = []
        self._varying: set[str] = set()

    def look(self, floating: Sequence[Any]) -> list[list[Any]]:
        """What the places hold now, for the call that had these floating objects."""
        owners = [p.owner if index is None else floating[index] for index, p in self._places]
        owners += _owners(floating[len(floating) - len(self._left) :], self._left)
        return list(map(_held, owners, self._all_places))

    def is_needed(self, floating: Sequence[Any], seen: list[list[Any]]) -> bool:
        """Whether the backward Program that was staged with forward will not do."""
        changed = [not is_same for is_same in map(same, seen, self.look(floating))]
        if not any(changed) and not self._writes:
            return False
        # The hooks that were staged close over the objects of the first call.
        stuck = [
            place
            for index, place in self._places
            if index is not None and type(place) is not Held and floating[index] is not place.owner
        ]
        stuck += itertools.compress(
            (place for place, _ in self._left), changed[len(self._places) :]
        )
        if stuck:
            name = (
                self._session.heap.name_of(stuck[0]) if type(stuck[0]) is not Held else "a result"
            )
            raise StagingError(
                f"A hook or a PyLayer's backward reads {name or 'a result'}, and what it reads has "
                "changed since the compiled call.",
                "Keep what changes in an attribute of the model, or in a tensor made outside.",
                self._session.location,
            )
        return True

    def staged(
        self, floating: Sequence[Any], stage: _Stage[_Staged]
    ) -> tuple[_Staged, list[Array], Writes]:
        """Backward for the present state, the values of its params for that, and its writes."""
        tensors = [floating[index] for index in self._tensors]
        with staging_lock:
            for known in self._stagings:
                if type(found := known[0].match(tensors, {})) is tuple:
                    break
                self._varying.add(known[0].reasons[found])
            else:
                try:
                    known = self._stage(stage, self._varying)
                except StagingError:  # Python may need the value of a number
                    known = self._stage(stage, ())
                self._stagings = [known, *self._stagings[: _MOST_STAGINGS - 1]]
                if type(found := known[0].match(tensors, {})) is not tuple:
                    raise StagingError(
                        f"`{known[0].reasons[found]}` differs from call to call, and a hook or a "
                        "PyLayer's backward reads it after it has changed.",
                        "Change it before the compiled call.",
                        self._session.location,
                    )
        (_, staged, replay), given = known, len(self._position)
        made = _owners(floating[given : given + len(self._written)], self._written)
        objects = [*floating[:given], *made, *found[0]]
        return staged, found[1], lambda results: replay(results, objects)

    def _stage(
        self, stage: _Stage[_Staged], varying: Collection[str]
    ) -> tuple[Matcher, _Staged, Callable[..., None]]:
        session = self._session.continued(varying)
        session.guards.forget_reads()
        session.journal.originals.clear()  # what forward wrote is real by now

        def finish(session: Session, roots: Any, _: None) -> Any:
            with session.journal.level():
                complete = stage(session)
                outcome = Outcome(session, None, self._lasting(session))
                matcher = Matcher(session, roots, outcome.writes.keys(), varying)
                matcher.finish(all_per_call=True, read_only=True)
                keys = [*self._position, *(id(place.owner) for place, _ in self._written)]
                position = {key: index for index, key in enumerate([*keys, *matcher.position])}
                replay = Replay(session, outcome, position, set(), [], [])
                stored = [*map(session.root.lift, replay.results)]
            return matcher, complete(matcher.params, stored), replay.finish

        return stage_in(session, _nothing, list(self._tensors.values()), {}, None, finish)  # type: ignore[no-any-return]

    def _lasting(self, session: Session) -> list[Place]:
        """The places that backward has written, and that the user can see afterwards."""
        known = {id(place.owner) for place, _ in self._written}
        if any(
            id(p.owner) in self._made and id(p.owner) not in known
            for p in session.journal.changed()
        ):
            raise StagingError(*CHANGES_RESULT, session.location)
        is_outside = session.journal.is_outside
        return [p for p in session.journal.touched() if is_outside(p.owner) or id(p.owner) in known]


def _owners(made: Sequence[Any], places: Sequence[tuple[Place, bool]]) -> list[Any]:
    pairs = zip(made, places, strict=True)
    return [getattr(t, "__dict__", {}) if is_attribute else t for t, (_, is_attribute) in pairs]


def _nothing(*_: object) -> None:
    """Stands for the function, whose forward pass has been staged already."""


def _held(owner: Any, like: Place) -> list[Any]:
    held = owner if type(like) is Held else type(like)(owner, like.key).get()
    return [held, held._read() if isinstance(held, Cell) else None]
