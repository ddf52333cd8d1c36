"""Does something once for each thing that the run may find a value to be.

Before:  act = relu if c else tanh; act(x)
After:   relu(x) if c else tanh(x)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dy2st.jit.merging.branches import branch
from dy2st.jit.merging.exits import Flag
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import OneOf
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.staged_containers import Maybe


def branch_on(
    session: Session, test: Flag, then: Callable[[], Any], orelse: Callable[[], Any]
) -> Any:
    if isinstance(test, Number):
        return branch(session, test.value, then, orelse)
    return then() if test else orelse()


def pick(session: Session, index: Number, options: Sequence[Any], use: Callable[[Any], Any]) -> Any:
    """`use(options[index])`, for an index that is in range and not negative."""

    def among(start: int, stop: int) -> Any:
        if stop - start == 1:
            return use(options[start])
        middle = (start + stop) // 2
        return branch_on(
            session, index < middle, lambda: among(start, middle), lambda: among(middle, stop)
        )

    return among(0, len(options))


def if_present(session: Session, maybe: Maybe, use: Callable[[Any], Any]) -> Any:
    """`use` of the item where there is one, and of None elsewhere."""
    return branch(session, maybe.present, lambda: use(maybe.item), lambda: use(None))


def item_or(session: Session, maybe: Maybe, otherwise: Callable[[], Any]) -> Any:
    return branch(session, maybe.present, lambda: maybe.item, otherwise)


def cases(session: Session, value: Any, use: Callable[[Any], Any]) -> Any:
    """`use(value)`, once for each thing that the run may find `value` to be."""
    value = session.path.fetch(value)
    if isinstance(value, OneOf):
        return pick(session, value.index, value.options, use)
    if isinstance(value, Maybe):
        return if_present(session, value, lambda held: cases(session, held, use))
    return use(value)
