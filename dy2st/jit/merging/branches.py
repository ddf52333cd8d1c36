"""Stages both arms of a branch, and merges what they leave behind.

    Before:  if x.sum() > 0:            After:  %y, %steps = conditional_block(%test, %x)
                 y = x * 2                        block(%x): yield multiply(%x, 2), 1
                 self.steps += 1                  block(%x): yield negative(%x), 0
             else:
                 y = -x

Each arm is staged and then undone. Every place that either wrote gets the join of its two forms.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dy2st.jit.merging.carrying import Carrier, write_place
from dy2st.jit.merging.describing import Describer, describe_place
from dy2st.jit.merging.exits import Exit
from dy2st.jit.merging.forms import ConflictForm, EitherForm, OpaqueForm
from dy2st.jit.merging.joining import Joiner
from dy2st.jit.state.messages import Raising
from dy2st.jit.state.places import UNSET, Closure, DictEntry, Place
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import Conflict
from dy2st.tensor.engine.handle import FALSE
from dy2st.tensor.engine.placeholders import hide_placeholders
from dy2st_core.control import current_builder, emit_conditional
from dy2st_core.ir import PREDICATE, Builder, StagingError, Value, bind_all, constant_of
from dy2st_core.ir.location import raised_at, user_location
from dy2st_core.ops.effects import Failure, check

MOST_NESTED_BLOCKS = 64


@dataclass
class Arm:
    builder: Builder
    writes: dict[Place, Any] = field(default_factory=dict)
    result: Any = None
    failed: bool = False


def branch(
    session: Session, predicate: Value, then: Callable[[], Any], orelse: Callable[[], Any]
) -> Any:
    """`then() if predicate else orelse()`, decided at run time."""
    known = session.path.known(predicate)
    if known is not None:
        return then() if known else orelse()
    check_nesting(session)
    arms, began = [], session.journal.now
    for holds, function, other in ((True, then, orelse), (False, orelse, then)):
        arms.append(arm := _stage_arm(session, predicate, holds, function))
        if arm.failed:  # the run goes on only through the other arm, which so needs no block
            builders = [arm.builder, Builder(current_builder())]
            emit_conditional(predicate, builders if holds else builders[::-1], [[], []])
            session.path.assume(predicate, not holds)
            return other()
    return _merge(session, predicate, arms, began)


def check_nesting(session: Session) -> None:
    if session.journal.depth >= MOST_NESTED_BLOCKS:
        raise StagingError(
            f"Branches and loops on tensors are nested over {MOST_NESTED_BLOCKS} deep.",
            "Both arms of a branch are staged, so recursion that a tensor ends goes on for ever. "
            "Write it as a `while` loop.",
        )


def _stage_arm(session: Session, predicate: Value, holds: bool, function: Callable[[], Any]) -> Arm:
    arm = Arm(Builder(current_builder()))
    with session.region(arm.builder):
        session.path.assume(predicate, holds)
        try:
            arm.result = function()
            arm.writes = session.journal.touched()
        except (Exception, SystemExit) as error:
            stage_failure(session, error)
            arm.failed = True
    return arm


def stage_failure(session: Session, error: BaseException) -> None:
    """Raise at run time what staging has just raised: the path may never be taken."""
    if isinstance(error, (StagingError, RecursionError, MemoryError)):
        raise error
    if isinstance(error, (TypeError, AttributeError)):  # it may be a run-time number's doing
        session.inputs.guess(f"Some path raises {type(error).__name__}.")
    has_message = len(error.args) == 1 and isinstance(error.args[0], str)
    text = error.args[0] if has_message else ""
    values, render = session.texts.template(text)
    builder = current_builder()
    outer, builder.location = builder.location, raised_at(error)
    error = error.with_traceback(None)
    hide_placeholders(error)

    def raised(*arrays: Any) -> BaseException:
        try:
            fresh = copy.copy(error)
        except TypeError:  # its class cannot be made again from its args
            fresh = error
        if values:
            fresh.args = (render(*arrays),)
        return fresh

    raised.__name__ = type(error).__name__
    made: Callable[..., BaseException] = raised
    if session.texts.as_data:
        values, pieces = session.texts.pieces(text)
        made = Raising(pieces, type(error)) if values else Failure(type(error), str(error))
    bind_all(check, FALSE, *values, error=made)
    builder.location, session.stages_failures = outer, True


def _merge(session: Session, predicate: Value, arms: list[Arm], began: int) -> Any:
    before = {place: place.get() for arm in arms for place in arm.writes}
    places = []
    for place, value in before.items():
        if all(place.unchanged(value, arm.writes.get(place, value)) for arm in arms):
            session.journal.record(place)
        else:
            places.append(place)
    _compare_new_keys(session, before, arms)
    names = [*map(session.heap.name_of, places), "the result"]
    described = []
    for arm in arms:
        with arm.builder, session.journal.showing(arm.writes):
            describe = Describer(session)
            forms = [describe_place(session, describe, place, before[place]) for place in places]
            described.append([*forms, describe(arm.result)])

    joiner = Joiner(_conflict, functools.partial(session.journal.surely_predates, began))
    forms = [joiner.join(a, b, name) for a, b, name in zip(*described, names, strict=True)]
    for index, place in enumerate(places):
        for arm, own in zip(arms, described, strict=True):
            returned = isinstance(arm.result, Exit) and arm.result.returned is True
            disagree = isinstance(forms[index], (ConflictForm, EitherForm))
            if returned and disagree and isinstance(place, Closure):
                # The code that follows is for the other arm, so its value is the one to keep.
                own[index] = OpaqueForm(UNSET)
                forms[index] = joiner.join(described[0][index], described[1][index], names[index])

    carrier = Carrier(session, forms)
    leaves = []
    for arm, own in zip(arms, described, strict=True):
        with arm.builder:
            leaves.append(carrier.flatten(own))
    *values, result = carrier.build(_choose(predicate, arms, list(zip(*leaves, strict=True))))
    for place, value in zip(places, values, strict=False):
        write_place(session, place, value, before[place])
    return result


def _compare_new_keys(session: Session, before: dict[Place, Any], arms: list[Arm]) -> None:
    """A dict gets the arms' new keys in the order of `before`, which may not be each arm's."""
    new = [place for place, old in before.items() if isinstance(place, DictEntry) and old is UNSET]
    positions: dict[Place, int] = {place: position for position, place in enumerate(new)}
    for arm in arms:
        last: dict[int, int] = {}
        for place in filter(positions.__contains__, arm.writes):
            if positions[place] < last.get(id(place.owner), 0):
                session.key_orders.note_disagreement(place.owner)
            last[id(place.owner)] = positions[place]


def _choose(predicate: Value, arms: list[Arm], pairs: list[tuple[Value, ...]]) -> list[Value]:
    """Add the op, and return what stands for each pair of values after it."""
    chosen: dict[tuple[Value, ...], Value] = {}
    for pair in pairs:
        first, second = map(constant_of, pair)
        if pair[0] is pair[1]:
            chosen[pair] = pair[0]
        elif first is not None and second is not None and pair[0].type == pair[1].type == PREDICATE:
            # Flags and presence bits stay the predicate itself, so later tests of them can fold.
            agree = first == second
            chosen[pair] = pair[0] if agree else predicate if first else ~predicate
    needed = list(dict.fromkeys(pair for pair in pairs if pair not in chosen))
    results = [[pair[side] for pair in needed] for side in (0, 1)]
    outputs = emit_conditional(predicate, [arm.builder for arm in arms], results)
    chosen.update(zip(needed, outputs, strict=True))
    return [chosen[pair] for pair in pairs]


def _conflict(name: str, first: str, second: str) -> Conflict:
    where = user_location()
    subject, use = subject_of(name)
    return Conflict(
        f"{subject} is {first} if the condition at {where} holds, and {second} if not.",
        "The condition is a tensor, so it is decided at run time, when only tensors of one dtype "
        "and rank, numbers and None can be chosen between for every use.\n"
        f"Move {use} into both arms of the `if`, or give both arms the same kind of value."
        + advice_on_precision(first, second),
        where,
    )


def advice_on_precision(first: str, second: str) -> str:
    """The user's code may name no dtype at all, if `auto_cast` has chosen one of these."""
    if all(dtype in first + second for dtype in ("float16[", "float32[")):
        return '\nUnder amp.auto_cast, cast the half-precision one with `.astype("float32")`.'
    return ""


def subject_of(name: str) -> tuple[str, str]:
    """How a message begins with a place's name, and how it speaks of a use of it."""
    if name.startswith("the result"):
        return "The result", "the use of the result"
    if not name or " " in name:
        return (name or "a container that is changed in place").capitalize(), "its use"
    return f"`{name}`", f"the use of `{name}`"
