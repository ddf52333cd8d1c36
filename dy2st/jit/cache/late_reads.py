"""Outside state that hooks and `PyLayer.backward` read, which may change before backward runs.

The backward Program is staged with the forward one, on the state as it is then. So each call notes
what that state holds, and if backward finds it changed, backward is staged again on what it finds.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, TypeVar

from dy2st.jit.cache.matching import Matcher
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
        self._stagings: list[tuple[Matcher, _Staged]] = []
        self._varying: set[str] = set()

    def look(self, floating: Sequence[Any]) -> list[list[Any]]:
        """What the places hold now, for the call that had these floating objects."""
        owners = [p.owner if index is None else floating[index] for index, p in self._places]
        made = floating[len(floating) - len(self._left) :]
        owners += [
            getattr(t, "__dict__", {}) if is_attribute else t
            for t, (_, is_attribute) in zip(made, self._left, strict=True)
        ]
        return list(map(_held, owners, self._all_places))

    def have_changed(self, floating: Sequence[Any], seen: list[list[Any]]) -> bool:
        changed = [not is_same for is_same in map(same, seen, self.look(floating))]
        if not any(changed):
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
        self,
        floating: Sequence[Any],
        stage: Callable[[Session], Callable[[list[Variable]], _Staged]],
    ) -> tuple[_Staged, list[Array]]:
        """Backward for the present state, and the values of the params that it has for that state.

        `stage` stages it, and gives a function from those params to the result.
        """
        tensors = [floating[index] for index in self._tensors]
        with staging_lock:
            for matcher, staged in self._stagings:
                if type(found := matcher.match(tensors, {})) is tuple:
                    return staged, found[1]
                self._varying.add(matcher.reasons[found])
            try:
                matcher, staged = self._stage(stage, self._varying)
            except StagingError:  # Python may need the value of a number
                matcher, staged = self._stage(stage, ())
            self._stagings = [(matcher, staged), *self._stagings[: _MOST_STAGINGS - 1]]
            if type(found := matcher.match(tensors, {})) is not tuple:
                raise StagingError(
                    f"`{matcher.reasons[found]}` differs from call to call, and a hook or a "
                    "PyLayer's backward reads it after it has changed.",
                    "Change it before the compiled call.",
                    self._session.location,
                )
            return staged, found[1]

    def _stage(
        self,
        stage: Callable[[Session], Callable[[list[Variable]], _Staged]],
        varying: Collection[str],
    ) -> tuple[Matcher, _Staged]:
        session = self._session.continued(varying)
        session.guards.forget_reads()
        session.journal.originals.clear()  # what forward wrote is real by now

        def finish(session: Session, roots: Any, _: None) -> tuple[Matcher, _Staged]:
            complete = stage(session)
            matcher = Matcher(session, roots, (), varying)
            matcher.finish(all_per_call=True, read_only=True)
            return matcher, complete(matcher.params)

        return stage_in(session, _nothing, list(self._tensors.values()), {}, None, finish)


def _nothing(*_: object) -> None:
    """Stands for the function, whose forward pass has been staged already."""


def _held(owner: Any, like: Place) -> list[Any]:
    held = owner if type(like) is Held else type(like)(owner, like.key).get()
    return [held, held._read() if isinstance(held, Cell) else None]
