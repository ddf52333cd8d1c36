"""`if`, `assert`, and the code that follows a jump which the run decides.

Before:  if x.sum() < 0: return x     After:  if x.sum() < 0: result = x     # a conditional op
         return f(x)                          else: result = f(x)
"""

from __future__ import annotations

import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

from dy2st.jit.merging.exits import Exit, Flag
from dy2st.jit.semantics.cases import branch_on
from dy2st.jit.semantics.truth import not_, truth_of
from dy2st.jit.semantics.variables import touch_written
from dy2st.jit.state.session import Session
from dy2st.tensor.engine.number import Number
from dy2st_core.converted.control_flow import Return

# Code after a jump that may happen nests in the arm that did not jump, up to this depth.
_MOST_NESTED_STEPS = 12

Step = Callable[[], Any]


def journaled(session: Session, block: Callable[..., Any] | None) -> Callable[..., Any]:
    """`block`, such that the variables that it binds are journaled first."""

    def enter(*item: Any) -> Any:
        if block is None:
            return None
        if isinstance(block, types.FunctionType):
            touch_written(session, block)
        return block(*item)

    return enter


def jump_branch(session: Session, test: Flag, then: Step, orelse: Step) -> Any:
    """A branch whose arms give jumps."""
    merged = branch_on(session, test, lambda: Exit.of(then()), lambda: Exit.of(orelse()))
    return merged.as_jump()


def run_steps(session: Session, jump: Any, steps: Iterator[Step]) -> Any:
    """Carry on after `jump`: do each of `steps` on the paths where none before it has jumped."""
    pending: list[Step] = []

    def any_left() -> bool:
        pending.extend(itertools.islice(steps, 1 - len(pending)))
        return bool(pending)

    def unless_jumped(exit: Exit, depth: int) -> Any:
        return jump_branch(session, exit.jumped(), exit.given_jumped, lambda: go_on(depth))

    def go_on(depth: int) -> Any:
        while any_left():
            jump = pending.pop()()
            if isinstance(jump, Exit) and depth < _MOST_NESTED_STEPS and any_left():
                return unless_jumped(jump, depth + 1)
            if jump is not None:
                return jump
        return None

    jump = go_on(0) if jump is None else jump
    while isinstance(jump, Exit) and any_left():
        jump = unless_jumped(jump, 1)
    return jump


def if_(session: Session, test: Any, then: Step, orelse: Step | None = None, /) -> Any:
    holds = truth_of(session, test)
    if isinstance(holds, Number):
        return jump_branch(session, holds, journaled(session, then), journaled(session, orelse))
    return journaled(session, then if holds else orelse)()


def run(session: Session, *parts: Step) -> Any:
    return run_steps(session, None, (journaled(session, part) for part in parts))


def resume(session: Session, jump: Any, part: Step, /) -> Any:
    return run_steps(session, jump, iter([journaled(session, part)]))


def result(session: Session, jump: Any, /) -> Any:
    if isinstance(jump, Exit):
        return branch_on(session, jump.returned, lambda: jump.value, lambda: None)
    return jump.value if isinstance(jump, Return) else None


def assert_(session: Session, test: Any, message: Step | None, /) -> None:
    def fail() -> None:
        raise AssertionError() if message is None else AssertionError(message())

    branch_on(session, not_(session, test), fail, lambda: None)
