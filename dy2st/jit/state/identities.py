"""Which tensor or container a branch, a loop or a run-time index has chosen.

    best = x if c else x * 2

`best` is staged as a new tensor, with a *tag* beside it: that of `x` if `c` holds. So a result can
be the very argument, parameter or view that it is in eager mode. Dead code elimination drops the
tag unless such a tensor leaves the call, or is asked for its gradient.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from dy2st.jit.state.aliases import storage_of
from dy2st.jit.state.journal import Journal
from dy2st.jit.state.view_paths import ViewPath, root_of
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.number import Number
from dy2st_core.ir import SIZE, Op, Value, bind, literal
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ops.elementwise import where
from dy2st_core.ops.markers import detach

# A tag is a tensor's number among those of this staging, plus a multiple of this for a loop's trip.
NUMBERS = 2**24
_TRIPS_APART = 1_000_003
_UNKNOWN_VIEW = NUMBERS - 1


class Provenance(NamedTuple):
    """0 is the tag of no tensor."""

    tag: Value
    root: Value | None = None  # for what may be a view: the tag of the tensor that owns the memory
    indices: tuple[Value, ...] = ()  # the run-time numbers with which the view was taken


def _value_in(thing: Any) -> Value | None:
    # Not by `_peek`, which would refuse a tensor that is stale, though it is not being used.
    return thing._value if isinstance(thing, Handle) else None


class Identities:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._things: dict[int, Any] = {}  # by number
        self.paths: dict[int, ViewPath] = {}  # by the number of a view
        self.attributes: set[str] = set()  # all that any of those tensors has of its own
        self._numbers: dict[int, int] = {}
        self._chosen: dict[int, tuple[Any, Value | None, Provenance]] = {}
        # (a chosen tensor, its options, which it is, the `requires_grad` that it was given)
        self.flags: list[tuple[Handle, list[Any], Number, bool]] = []
        self._counting: list[Op] = []
        self._trips: list[tuple[int, Value]] = []  # for each loop being staged: since when, which

    def choose(self, thing: Any, identity: Provenance) -> None:
        self._chosen[id(thing)] = thing, _value_in(thing), identity

    def chosen(self, thing: Any) -> Provenance | None:
        """What `thing` stands for, unless it has been changed since."""
        _, value, identity = self._chosen.get(id(thing), (None, None, None))
        return identity if identity is not None and _value_in(thing) is value else None

    def number(self, thing: Any) -> int:
        number = self._numbers.setdefault(id(thing), len(self._numbers) + 1)
        self._things[number] = thing
        self.attributes.update(vars(thing) if isinstance(thing, Handle) else ())
        return number

    def candidates(self, sources: Collection[int]) -> dict[int, Any]:
        """By number, the objects among `sources`, which are ids, and the views of those."""
        return {n: t for n, t in self._things.items() if id(storage_of(t)) in sources}

    def of(self, tensor: Any) -> Provenance:
        if (identity := self.chosen(tensor)) is not None:
            return identity
        number, birth = self.number(tensor), self._journal.birth(tensor)
        tag: Value = literal(number, INT64)
        trip = next((trip for since, trip in reversed(self._trips) if since <= birth), None)
        if not isinstance(tensor, Handle) or (root := root_of(tensor)) is tensor:
            return Provenance(tag if trip is None else trip + tag)
        if number not in self.paths:
            self.paths[number] = ViewPath(tensor, root)
        base = self.of(root)
        if base.root is not None:  # A view of a view that the run chose has no one path.
            tag = bind(where, base.tag.equals(base.root), tag, literal(_UNKNOWN_VIEW, INT64))
        indices = self.paths[number].indices
        if any(index.type != SIZE for index in indices):
            tag, indices = literal(_UNKNOWN_VIEW, INT64), ()
        return Provenance(tag if trip is None else trip + tag, base.root or base.tag, indices)

    def first_trip(self) -> Value:
        """What tells the tensors of a new loop's first trip from those of other trips."""
        return self._trips[-1][1] * _TRIPS_APART if self._trips else literal(0, INT64)

    @contextlib.contextmanager
    def within(self, trip: Value) -> Iterator[Value]:
        """Stage a loop's body. Gives what stands for the trip after `trip`."""
        self._trips.append((self._journal.now, trip))
        try:
            self._counting.append((following := trip + NUMBERS).producer)  # type: ignore[attr-defined]
            yield following
        finally:
            self._trips.pop()

    def stop_counting_trips(self) -> None:
        """Only two results can be confused, so without a pair the loops are spared the work."""
        for op in self._counting:
            op.primitive, op.inputs = detach, op.inputs[:1]
