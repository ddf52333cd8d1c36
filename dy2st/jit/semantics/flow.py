"""Python's statements while staging: each runs in Python until a tensor decides its way."""

from __future__ import annotations

import itertools
import operator
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from dy2st.jit.merging.exits import Exit, Flag, either
from dy2st.jit.merging.loops import stage_loop
from dy2st.jit.merging.sequences import (
    StagedSequence,
    as_staged_sequence,
    has_staged_length,
    staged_range,
)
from dy2st.jit.semantics.opaque import iterators_behind, refuse_older_iterator
from dy2st.jit.semantics.variables import touch_written
from dy2st.jit.state.places import Closure
from dy2st.jit.state.undecided import Conflict
from dy2st.tensor.engine.number import Number, number_value
from dy2st.tensor.engine.size import Size
from dy2st_core.control import current_builder
from dy2st_core.ir import StagingError, Value, context

if TYPE_CHECKING:
    from dy2st.jit.semantics.stager import Stager

MOST_UNROLLED_OPS = 100_000
_TRIPS_TO_JUDGE_BY = 200
# Code after a jump that may happen nests in the arm that did not jump, up to this depth.
_MOST_NESTED_STEPS = 12
_ENDLESS = 2**62

Step = Callable[[], Any]


def jump_branch(stager: Stager, test: Flag, then: Step, orelse: Step) -> Any:
    """A branch whose arms give jumps."""
    merged = stager.branch(test, lambda: Exit.of(then()), lambda: Exit.of(orelse()))
    return merged.as_jump()


def run_steps(stager: Stager, jump: Any, steps: Iterator[Step]) -> Any:
    """Carry on after `jump`: do each of `steps` on the paths where none before it has jumped."""
    pending: list[Step] = []

    def any_left() -> bool:
        pending.extend(itertools.islice(steps, 1 - len(pending)))
        return bool(pending)

    def unless_jumped(exit: Exit, depth: int) -> Any:
        return jump_branch(stager, exit.jumped(), exit.given_jumped, lambda: run(depth))

    def run(depth: int) -> Any:
        while any_left():
            jump = pending.pop()()
            if isinstance(jump, Exit) and depth < _MOST_NESTED_STEPS and any_left():
                return unless_jumped(jump, depth + 1)
            if jump is not None:
                return jump
        return None

    jump = run(0) if jump is None else jump
    while isinstance(jump, Exit) and any_left():
        jump = unless_jumped(jump, 1)
    return jump


def _trip_exit(jump: Any) -> Any:
    """A trip's jump as the loop sees it: `continue` is just the end of the trip."""
    return None if jump is None else Exit.of(jump)._replace(continued=False).as_jump()


def _leave(stager: Stager, jump: Any, orelse: Step | None) -> Any:
    """What follows a loop's last trip: its `else`, unless the trip broke or returned."""
    exit = Exit.of(jump)
    after = exit._replace(broke=False)
    if orelse is None:
        return after.as_jump()
    stopped = after if exit.broke is not False else after.given_jumped()
    return jump_branch(stager, either(exit.returned, exit.broke), lambda: stopped, orelse)


def _as_predicate(flag: Flag) -> Value:
    value = number_value(flag)
    assert value is not None
    return value


class HiddenVariable(Closure):
    """A variable of the compiler's own, which branches and loops carry like the user's."""

    def __init__(self, stager: Stager, name: str, value: Any) -> None:
        super().__init__(types.CellType(value), name)
        self.journal = stager.session.journal
        self.journal.born(self.owner)

    def assign(self, value: Any) -> None:
        self.journal.write(self, value)


def _staged_trips(
    stager: Stager, jump: Any, test: Step, body: Step, enter: Flag | None = None
) -> Any:
    """The rest of a loop as one op, after a trip that gave `jump`. Returns the last trip's jump."""
    last = HiddenVariable(stager, "the result", Exit.of(jump))
    tests: list[Flag] = [] if enter is None else [enter]

    def tested() -> Flag:
        tests.append(stager.truth_of(test()))
        return tests[-1]

    def goes_on(exit: Exit) -> Value:
        stopped = either(exit.returned, exit.broke)
        return _as_predicate(stager.branch(stopped, lambda: False, tested))

    def trip() -> Value:
        last.assign(Exit.of(_trip_exit(body())))
        return goes_on(last.get())

    stage_loop(stager.session, goes_on(last.get()) if enter is None else _as_predicate(enter), trip)
    exit: Exit = stager.session.path.settle(last.get())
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


def while_loop(stager: Stager, test: Step, body: Step, orelse: Step | None) -> Any:
    budget, jump = _Budget(), None
    while (go := stager.truth_of(test())) is True:
        if (jump := _trip_exit(body())) is not None:
            break
        budget.count_trip()
    if isinstance(go, Number):
        jump = _staged_trips(stager, None, test, body, go)
    elif isinstance(jump, Exit):
        jump = _staged_trips(stager, jump, test, body)
    return _leave(stager, jump, orelse)


def _staged_for(
    stager: Stager, jump: Any, items: StagedSequence, body: Callable[[Any], Any]
) -> Any:
    index = HiddenVariable(stager, "the loop's position", Number(_as_predicate(0)))  # type: ignore[arg-type]

    def trip() -> Any:
        position = index.get()
        index.assign(position + 1)
        return body(items.item(position))

    return _staged_trips(stager, jump, lambda: index.get() < items.length, trip)


def for_loop(stager: Stager, iterable: Any, body: Callable[[Any], Any], orelse: Step | None) -> Any:
    iterable = stager.source(iterable)
    if stager.session.iterators.can_push(iterable):
        return _leave(stager, _pushed_trips(stager, iterable, body), orelse)
    if has_staged_length(iterable):
        items = as_staged_sequence(stager.session, iterable)
        return _leave(stager, _staged_for(stager, None, items, body), orelse)
    iterator = stager.iterate(iterable)
    if isinstance(iterable, list):
        body = _watching(iterable, body)
    budget = _Budget(len(iterable) if type(iterable) in (range, list, tuple, Size) else 0)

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
                return _leave(stager, _staged_for(stager, jump, staged_range(*rest), body), orelse)
            except StagingError:  # the body needs a Python index, say: so unroll it
                if isinstance(iterable, itertools.count):
                    raise
                del (context.refusals or [])[mark:]
        advanced = iterators_behind(iterable)
        patience = stager.session.iterators.patience if advanced else None
        jump = run_steps(stager, jump, _later_trips(stager, iterator, body, patience))
        stager.session.iterators.spent |= advanced
    return _leave(stager, jump, orelse)


def _pushed_trips(stager: Stager, generator: Iterator[Any], body: Callable[[Any], Any]) -> Any:
    """Have the generator call `body` where it would yield. Returns the last trip's jump."""
    session = stager.session
    refuse_older_iterator(session, generator)
    last = HiddenVariable(stager, "the result", Exit())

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
        if has_staged_length(items) or any(type(first) is Conflict for first in items[:1]):
            raise StagingError(
                "This loop changes the list that it runs over, under a condition that is a tensor.",
                "Use a `while` loop with an index, or gather the new items in another list.",
            )
        return jump

    return trip


def _later_trips(
    stager: Stager, iterator: Iterator[Any], body: Callable[[Any], Any], patience: int | None
) -> Iterator[Step]:
    """The trips after one that may have jumped. Each takes its own item, as that may run code."""
    budget, exhausted = _Budget(), False

    def trip() -> Any:
        nonlocal exhausted
        for generator in stager.session.iterators.generators:
            touch_written(stager.session, generator)
        for item in iterator:
            return _trip_exit(body(item))
        exhausted = True
        return None

    while not exhausted and operator.length_hint(iterator, 1):
        budget.count_trip()
        if budget.done == patience:
            stager.session.iterators.ran_out = True  # so the call is staged again, another way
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
