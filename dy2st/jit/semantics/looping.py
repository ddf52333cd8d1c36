"""`while` and `for`: each runs in Python until a tensor decides a trip, and the rest is one op.

Before:  for i in range(9):           After:  x = f(x); i = 1; broke = x.sum() > 1
             x = f(x)                         while not broke and i < 9:     # a while op
             if x.sum() > 1: break                x = f(x); i += 1; broke = x.sum() > 1
"""

from __future__ import annotations

import itertools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

from dy2st.jit.merging import sequences
from dy2st.jit.merging.exits import Exit, Flag, either
from dy2st.jit.merging.loops import stage_loop
from dy2st.jit.semantics.cases import branch_on
from dy2st.jit.semantics.flow import Step, journaled, jump_branch, run_steps
from dy2st.jit.semantics.iteration import iterate, source
from dy2st.jit.semantics.opaque import iterators_behind, refuse_older_iterator
from dy2st.jit.semantics.truth import truth_of
from dy2st.jit.semantics.variables import touch_written
from dy2st.jit.state.kinds import PLAIN_SEQUENCES
from dy2st.jit.state.places import Closure
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import Conflict
from dy2st.tensor.engine.number import Number, number_value
from dy2st_core.control import current_builder
from dy2st_core.converted.operators import call
from dy2st_core.ir import StagingError, Value, context

MOST_UNROLLED_OPS = 100_000
_TRIPS_TO_JUDGE_BY = 200
_ENDLESS = 2**62


def _trip_exit(jump: Any) -> Any:
    """A trip's jump as the loop sees it: `continue` is just the end of the trip."""
    return None if jump is None else Exit.of(jump)._replace(continued=False).as_jump()


def _leave(session: Session, jump: Any, orelse: Step | None) -> Any:
    """What follows a loop's last trip: its `else`, unless the trip broke or returned."""
    exit = Exit.of(jump)
    after = exit._replace(broke=False)
    if orelse is None:
        return after.as_jump()
    orelse = journaled(session, orelse)
    stopped = after if exit.broke is not False else after.given_jumped()
    return jump_branch(session, either(exit.returned, exit.broke), lambda: stopped, orelse)


def _as_predicate(flag: Flag) -> Value:
    value = number_value(flag)
    assert value is not None
    return value


class HiddenVariable(Closure):
    """A variable of the compiler's own, which branches and loops carry like the user's."""

    def __init__(self, session: Session, name: str, value: Any) -> None:
        super().__init__(types.CellType(value), name)
        self.journal = session.journal
        self.journal.born(self.owner)

    def assign(self, value: Any) -> None:
        self.journal.write(self, value)


def _staged_trips(
    session: Session, jump: Any, test: Step, body: Step, enter: Flag | None = None
) -> Any:
    """The rest of a loop as one op, after a trip that gave `jump`. Returns the last trip's jump."""
    last = HiddenVariable(session, "the result", Exit.of(jump))
    tests: list[Flag] = [] if enter is None else [enter]

    def tested() -> Flag:
        tests.append(truth_of(session, test()))
        return tests[-1]

    def goes_on(exit: Exit) -> Value:
        stopped = either(exit.returned, exit.broke)
        return _as_predicate(branch_on(session, stopped, lambda: False, tested))

    def trip() -> Value:
        last.assign(Exit.of(_trip_exit(body())))
        return goes_on(last.get())

    stage_loop(session, goes_on(last.get()) if enter is None else _as_predicate(enter), trip)
    exit: Exit = session.path.settle(last.get())
    # `while True` ends only by a jump.
    return (exit.given_jumped() if all(each is True for each in tests) else exit).as_jump()


class _Budget:
    """Refuses a Python loop that stages too many ops, as soon as that is plain."""

    def __init__(self, trips: int = 0) -> None:
        self.planned, self.done = trips, 0
        self.first = current_builder().emitted[0]

    def count_trip(self) -> None:
        self.done += 1
        ops = current_builder().emitted[0] - self.first
        if self.done >= _TRIPS_TO_JUDGE_BY:
            ops = max(ops, ops * self.planned // self.done)
        if ops > MOST_UNROLLED_OPS:
            raise StagingError(
                f"This Python loop would unroll to more than {MOST_UNROLLED_OPS:,} ops.",
                "Make it a tensor loop, which is staged once: "
                "`for i in range(dy2st.to_tensor(n))`, or a `while` on a tensor.",
            )


def while_(session: Session, test: Step, body: Step, orelse: Step | None = None, /) -> Any:
    test, body = journaled(session, test), journaled(session, body)
    budget, jump = _Budget(), None
    while (go := truth_of(session, test())) is True:
        if (jump := _trip_exit(body())) is not None:
            break
        budget.count_trip()
    if isinstance(go, Number):
        jump = _staged_trips(session, None, test, body, go)
    elif isinstance(jump, Exit):
        jump = _staged_trips(session, jump, test, body)
    return _leave(session, jump, orelse)


def _staged_for(
    session: Session, jump: Any, items: sequences.StagedSequence, body: Callable[[Any], Any]
) -> Any:
    index = HiddenVariable(session, "the loop's position", Number(_as_predicate(0)))  # type: ignore[arg-type]

    def trip() -> Any:
        position = index.get()
        index.assign(position + 1)
        return body(items.item(position))

    return _staged_trips(session, jump, lambda: index.get() < items.length, trip)


def for_(
    session: Session, iterable: Any, body: Callable[[Any], Any], orelse: Step | None = None, /
) -> Any:
    iterable, body = source(session, iterable), journaled(session, body)
    if session.iterators.can_push(iterable):
        return _leave(session, _pushed_trips(session, iterable, body), orelse)
    if sequences.has_staged_length(iterable):
        items = sequences.as_staged_sequence(session, iterable)
        return _leave(session, _staged_for(session, None, items, body), orelse)
    iterator = iterate(session, iterable)
    if isinstance(iterable, list):
        body = _watching(iterable, body)
    budget = _Budget(len(iterable) if type(iterable) in (range, *PLAIN_SEQUENCES) else 0)

    def trip(item: Any) -> Any:
        jump = _trip_exit(body(item))
        if jump is None:
            budget.count_trip()
        return jump

    jump = None
    for item in iterator:
        if (jump := trip(item)) is not None:
            break
    if isinstance(jump, Exit):
        rest = _rest_of_range(iterable, budget.done + 1)
        if rest is not None:
            mark = len(context.refusals or ())
            try:
                last = _staged_for(session, jump, sequences.staged_range(*rest), body)
                return _leave(session, last, orelse)
            except StagingError:  # the body needs a Python index, say: so unroll it
                if isinstance(iterable, itertools.count):
                    raise
                del (context.refusals or [])[mark:]
        advanced = iterators_behind(iterable)
        patience = session.iterators.patience if advanced else None
        jump = run_steps(session, jump, _later_trips(session, iterator, body, patience))
        session.iterators.spent |= advanced
    return _leave(session, jump, orelse)


def fold(session: Session, iterable: Any, start: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """`functools.reduce` over a sequence whose length the run decides."""
    total = HiddenVariable(session, "the result", start)
    for_(session, iterable, lambda item: total.assign(combine(total.get(), item)))
    return session.path.settle(total.get())


def pushed(session: Session, push_form: Callable[..., Any], /, *arguments: Any) -> bool:
    iterators = session.iterators
    consumer, iterators.consumer = iterators.consumer, None
    if consumer is not None:
        call(push_form)(consumer, *arguments)
    return consumer is not None


def _pushed_trips(session: Session, generator: Iterator[Any], body: Callable[[Any], Any]) -> Any:
    """Have the generator call `body` where it would yield. Returns the last trip's jump."""
    refuse_older_iterator(session, generator)
    last = HiddenVariable(session, "the result", Exit())

    def trip(item: Any) -> Flag:
        last.assign(exit := Exit.of(_trip_exit(body(item))))
        return exit.jumped()

    session.iterators.consumer = trip
    next(generator, None)
    jump = session.path.settle(last.get()).as_jump()
    if jump is not None:
        session.iterators.spent[id(generator)] = generator
    return jump


def _watching(items: list[Any], body: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def trip(item: Any) -> Any:
        jump = body(item)
        if sequences.has_staged_length(items) or any(
            type(first) is Conflict for first in items[:1]
        ):
            raise StagingError(
                "This loop changes the list that it runs over, under a condition that is a tensor.",
                "Use a `while` loop with an index, or gather the new items in another list.",
            )
        return jump

    return trip


def _later_trips(
    session: Session, iterator: Iterator[Any], body: Callable[[Any], Any], patience: int | None
) -> Iterator[Step]:
    """The trips after one that may have jumped. Each takes its own item, as that may run code."""
    budget, exhausted = _Budget(), False

    def trip() -> Any:
        nonlocal exhausted
        for generator in session.iterators.generators:
            touch_written(session, generator)
        for item in iterator:
            return _trip_exit(body(item))
        exhausted = True
        return None

    while not exhausted and operator.length_hint(iterator, 1):
        budget.count_trip()
        if budget.done == patience:
            session.iterators.ran_out = True  # so the call is staged again, another way
            raise StagingError("This loop over an iterator is too long to unroll.")
        yield trip


def _rest_of_range(iterable: Any, done: int) -> tuple[int, int, int] | None:
    if isinstance(iterable, itertools.count):
        first, second = next(iterable), next(iterable)
        if type(first) is not int or type(second) is not int:
            raise StagingError("This endless loop does not count in ints.", "Use `while True`.")
        return first, first + (_ENDLESS if second > first else -_ENDLESS), second - first
    rest = iterable[done:] if isinstance(iterable, range) else None
    return (rest.start, rest.stop, rest.step) if rest else None
