"""Stages a loop's body again and again, until the form of what it carries is stable."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from dy2st.jit.merging.branches import check_nesting, stage_failure, subject_of
from dy2st.jit.merging.carrying import Carrier, write_place
from dy2st.jit.merging.describing import Describer, describe_place
from dy2st.jit.merging.forms import (
    Form,
    signature,
)
from dy2st.jit.merging.joining import Joiner
from dy2st.jit.policy import is_converted
from dy2st.jit.state.places import Place
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import Conflict
from dy2st.tensor.engine.handle import FALSE
from dy2st_core.control import LoopBuilder, current_builder
from dy2st_core.ir import SIZE, Builder, StagingError, Value, user_location
from dy2st_core.ir.location import raised_at

_MOST_PASSES = 32


def stage_loop(session: Session, enter: Value, trip: Callable[[], Value]) -> None:
    """If `enter` holds, do `trip()` until it gives false. What it writes is carried."""
    check_nesting(session)
    loop = _Loop(session, trip)
    for _ in range(_MOST_PASSES):
        if loop.stage_body():
            loop.emit(enter)
            return
    raise StagingError(
        "What this loop carries changes its structure on every trip.",
        "Keep the nesting of its lists, tuples and dicts the same from trip to trip.",
    )


class _Loop:
    def __init__(self, session: Session, trip: Callable[[], Value]) -> None:
        self.session, self.trip = session, trip
        self.before: dict[Place, Any] = {}
        self.describe_start = Describer(session)
        self.starts: list[Form] = []  # these two have an item for each place in `before`
        self.forms: list[Form] = []
        self.passes = 0
        self.began = session.journal.now

    def _predates(self, thing: Any) -> bool:
        return self.session.journal.birth(thing) <= self.began

    def _lasts(self, function: Any) -> bool:
        """Whether every pass will see this very function."""
        return self.session.journal.is_outside(function) or not is_converted(
            getattr(function, "__module__", None)
        )

    def stage_body(self) -> bool:
        """Stage one trip on the present forms. True if they held, else they are widened."""
        session = self.session
        self.passes += 1
        self.builder = LoopBuilder(Builder(current_builder()))
        self.carrier = carrier = Carrier(session, self.forms)
        params = [
            self.builder.carry(start, leaf.type, leaf.requires_grad)
            for leaf, start in zip(carrier.leaves, carrier.flatten(self.starts), strict=True)
        ]
        trip = self.builder.carry(session.identities.first_trip(), SIZE, False)
        with session.region(self.builder.body), session.identities.within(trip) as following:
            self.builder.ends[trip] = following
            stale = session.aliases.count_stale(self._predates)
            self._write(carrier.build(params))
            self.repeat = self._run_trip()
            touched = session.journal.touched()
            describe = Describer(session)
            ends = {
                place: describe_place(session, describe, place, session.journal.before(place))
                for place in touched
            }
            newly_stale = session.aliases.count_stale(self._predates) > stale

        count, stable = len(self.forms), self._signature(self.forms)
        for place, end in touched.items():
            if place in self.before:
                continue
            if place.unchanged(before := place.get(), end):
                session.journal.record(place)
                continue
            self.before[place] = before
            self.starts.append(describe_place(session, self.describe_start, place, before))
        predates = functools.partial(session.journal.surely_predates, self.began)
        joiner, known = Joiner(_conflict, predates, self._lasts), self.forms + self.starts[count:]
        last = [
            ends.get(place, start) for place, start in zip(self.before, self.starts, strict=True)
        ]
        names = map(session.heap.name_of, self.before)
        widened = [joiner.join(*item) for item in zip(known, last, names, strict=True)]
        if self._signature(widened) != stable or newly_stale:
            self.forms = widened
            return False
        self.carrier = Carrier(session, widened)
        with self.builder.body:
            self.builder.ends.update(zip(params, self.carrier.flatten(last), strict=True))
        return True

    def _signature(self, forms: list[Form]) -> Any:
        """What a value may be counts too, since `a, b = b, weight` takes two trips to show it."""
        seen, aliases = set[Form](), self.session.aliases
        carried = [part for form in forms for part in form.walk(seen) if not part.kept]
        older = functools.partial(self.session.journal.surely_predates, self.began)
        return signature(forms), [
            aliases.count_sources(f.sources + f.item_sources, older) for f in carried
        ]

    def _run_trip(self) -> Value:
        try:
            return self.trip()
        except (Exception, SystemExit) as error:
            if self.passes > 1 and not isinstance(error, StagingError):
                raise StagingError(
                    f"A later trip of this loop raises {type(error).__name__}: {error}",
                    "A tensor decides how long the loop runs, so one body must do for all trips.",
                    raised_at(error),
                ) from error
            stage_failure(self.session, error)
            self.session.journal.undo()
            return FALSE

    def emit(self, enter: Value) -> None:
        *carried, _ = self.builder.emit(enter, self.repeat).values()
        self._write(self.carrier.build(carried))

    def _write(self, values: list[Any]) -> None:
        for (place, before), value in zip(self.before.items(), values, strict=True):
            write_place(self.session, place, value, before)


def _conflict(name: str, first: str, second: str) -> Conflict:
    where = user_location()
    return Conflict(
        f"{subject_of(name)[0]} is {first} before a trip of the loop at {where}, "
        f"and {second} after.",
        "A tensor decides how long the loop runs, so it can carry only numbers, None, tensors that "
        "keep their dtype and rank, and containers of these.\n"
        "Give it its final kind of value before the loop.",
        where,
    )
