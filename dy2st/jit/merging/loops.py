"""Stages a loop as one `while` op. It makes passes over the body until its forms are stable.

    Before:  total = 0                  After:  %x2, %total2 = while(%enter, %x0, %zeros)
             while x.sum() > 1:                   block(%x, %total):
                 x = x / 2                          ...
                 total = total + x                  yield %more, %next_x, %next_total

The first pass carries nothing, and finds that a trip writes `x` and `total`. The second carries
both, `total` as the join of 0 and a tensor. It widens nothing, so it is the one that is kept.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from dy2st.jit.merging.branches import advice_on_precision, check_nesting, stage_failure, subject_of
from dy2st.jit.merging.carrying import Carrier, write_place
from dy2st.jit.merging.describing import Describer, describe_place
from dy2st.jit.merging.forms import ConflictForm, Form, forms_in, signature
from dy2st.jit.merging.joining import Joiner
from dy2st.jit.merging.memory import Guess, LoopMemory, reachable
from dy2st.jit.policy import is_converted
from dy2st.jit.state.places import Place
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import Conflict
from dy2st.tensor.engine.handle import FALSE
from dy2st.tensor.engine.journal_hooks import replaced
from dy2st_core.control import LoopBuilder, current_builder
from dy2st_core.ir import SIZE, Builder, StagingError, Value, context, user_location
from dy2st_core.ir.location import raised_at

_MOST_PASSES = 32


def stage_loop(session: Session, enter: Value, trip: Callable[[], Value]) -> None:
    """If `enter` holds, do `trip()` until it gives false. What it writes is carried."""
    check_nesting(session)
    is_nested = session.loop_memory is not None
    memory = session.loop_memory.inner() if is_nested else LoopMemory()
    objects = reachable(session, trip) if is_nested else {}
    with replaced((session, "loop_memory", memory)):
        loop = _Loop(session, trip)
        if not (memory.forms and loop.settles_from_guess(objects)):
            memory.forget_inner()
            loop = _Loop(session, trip)
            loop.settle()
    memory.objects, memory.stale = objects, dict(session.aliases.stale)
    memory.forms = dict(zip(loop.before, loop.forms, strict=True))
    loop.emit(enter)


class _Loop:
    def __init__(self, session: Session, trip: Callable[[], Value]) -> None:
        self.session, self.trip = session, trip
        self.memory: LoopMemory = session.loop_memory
        self.before: dict[Place, Any] = {}
        self.describe_start = Describer(session)
        self.starts: list[Form] = []  # these three have an item for each place in `before`
        self.ends: list[Form] = []
        self.forms: list[Form] = []
        self.is_first_trip = True
        self.began = session.journal.now
        self.surely_predates = functools.partial(session.journal.surely_predates, self.began)
        self.rules = _conflict, self.surely_predates, self._lasts

    def settle(self) -> None:
        for _ in range(_MOST_PASSES):
            if self._stage_body():
                return
        raise StagingError(
            "What this loop carries changes its structure on every trip.",
            "Keep the nesting of its lists, tuples and dicts the same from trip to trip.",
        )

    def settles_from_guess(self, objects: dict[Any, Any]) -> bool:
        """Whether the remembered forms lead to stable ones, and to none wider than is needed."""
        guess = Guess(self.session, self.memory, objects, self.describe_start, *self.rules)
        stale, refusals = dict(self.session.aliases.stale), len(context.refusals or ())
        known = {guess.place(old): form for old, form in self.memory.forms.items()}
        self.is_first_trip = False
        try:
            for place in filter(None, known):
                self._carry(place)
            with self.session.journal.level():  # its stand-ins are to count as made in a trip
                remembered = [guess.form(known[place]) for place in self.before]
            self.forms = self._join(guess, remembered, self.starts)
            self.settle()
            needed = self._join(Joiner(*self.rules), self.starts, self.ends)
            # A conflict feeds itself, so `needed` would not show that the guess had caused it.
            conflicts = _count_conflicts(self.forms) - _count_conflicts(known.values())
            if conflicts <= 0 and all(map(_is_no_wider, self.forms, needed)):
                return True
        except StagingError:  # if the guess is not to blame, it is raised again without it
            pass
        del (context.refusals or [])[refusals:]
        self.session.aliases.stale = stale
        return False

    def _carry(self, place: Place) -> None:
        self.before[place] = before = place.get()
        self.starts.append(describe_place(self.session, self.describe_start, place, before))

    def _join(self, joiner: Joiner, first: list[Form], second: list[Form]) -> list[Form]:
        names = map(self.session.heap.name_of, self.before)
        return [joiner.join(*item) for item in zip(first, second, names, strict=True)]

    def _predates(self, thing: Any) -> bool:
        return self.session.journal.birth(thing) <= self.began

    def _lasts(self, function: Any) -> bool:
        """Whether every pass will see this very function."""
        module = getattr(function, "__module__", None)
        return self.session.journal.is_outside(function) or not is_converted(module)

    def _stage_body(self) -> bool:
        """Stage one trip on the present forms. True if they held, else they are widened."""
        session = self.session
        self.memory.begin_pass()
        self.builder = LoopBuilder(Builder(current_builder()))
        carrier = Carrier(session, self.forms)
        params = [
            self.builder.carry(start, leaf.type, leaf.requires_grad)
            for leaf, start in zip(carrier.leaves, carrier.flatten(self.starts), strict=True)
        ]
        trip = self.builder.carry(session.identities.first_trip(), SIZE, False)
        session.loop_starts.update(self.builder.starts.items())
        with session.region(self.builder.body), session.identities.within(trip) as following:
            self.builder.ends[trip] = following
            stale = session.aliases.count_stale(self._predates)
            self._write(carrier.build(params))
            self.repeat = self._run_trip()
            touched = session.journal.touched()
            describe = Describer(session)
            before = session.journal.before
            ends = {at: describe_place(session, describe, at, before(at)) for at in touched}
            newly_stale = session.aliases.count_stale(self._predates) > stale

        if self.memory.forget_mismatched():
            return False
        stable, self.is_first_trip = self._signature(), False
        for place, end in touched.items():
            if place in self.before:
                continue
            if place.unchanged(place.get(), end):
                session.journal.record(place)
            else:
                self._carry(place)
        self.ends = list(map(ends.get, self.before, self.starts))
        known = self.forms + self.starts[len(self.forms) :]
        self.forms = self._join(Joiner(*self.rules), known, self.ends)
        if self._signature() != stable or newly_stale:
            return False
        self.carrier = Carrier(session, self.forms)
        with self.builder.body:
            self.builder.ends.update(zip(params, self.carrier.flatten(self.ends), strict=True))
        return True

    def _signature(self) -> Any:
        """What a value may be counts too, since `a, b = b, weight` takes two trips to show it.

        So does which two values may be one, since a write to either must then be kept from both.
        """
        sources = (form.sources + form.item_sources for form in forms_in(self.forms))
        candidates = [self.session.aliases.candidates(each) for each in sources if each]
        older = [sum(map(self.surely_predates, each.values())) for each in candidates]
        sharers = defaultdict(list)
        for index, each in enumerate(candidates):
            for key in each:
                sharers[key].append(index)
        groups = set(map(tuple, sharers.values()))
        pairs = {pair for group in groups for pair in itertools.combinations(group, 2)}
        return signature(self.forms), older, pairs

    def _run_trip(self) -> Value:
        try:
            return self.trip()
        except (Exception, SystemExit) as error:
            if not self.is_first_trip and not isinstance(error, StagingError):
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


def _is_no_wider(form: Form, needed: Form) -> bool:
    if needed.kept:  # A `def` gives one object in one pass, but conflicts with that of the next.
        return form.kept or isinstance(form, ConflictForm)
    own, wanted = ((type(each), each.widths(), len(each.parts)) for each in (form, needed))
    return own == wanted and all(map(_is_no_wider, form.parts.values(), needed.parts.values()))


def _count_conflicts(forms: Iterable[Form]) -> int:
    return sum(isinstance(form, ConflictForm) for form in forms_in(forms))


def _conflict(name: str, first: str, second: str) -> Conflict:
    where = user_location()
    return Conflict(
        f"{subject_of(name)[0]} is {first} before a trip of the loop at {where}, "
        f"and {second} after.",
        "A tensor decides how long the loop runs, so it can carry only numbers, None, tensors that "
        "keep their dtype and rank, and containers of these.\n"
        "Give it its final kind of value before the loop." + advice_on_precision(first, second),
        where,
    )
