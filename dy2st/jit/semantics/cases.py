"""Does something once for each thing that the run may find a value to be.

Before:  act = relu if c else tanh; act(x)
After:   relu(x) if c else tanh(x)
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from dy2st.jit.merging.branches import branch
from dy2st.jit.merging.exits import Flag
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import EitherPrecision, OneOf
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.staged_containers import Maybe

_MOST_PRECISIONS = 4  # among the operands of one call, since each doubles its code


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
    if isinstance(value, EitherPrecision):
        half, full = value.options
        return branch(session, value.is_half, lambda: use(half), lambda: use(full))
    if isinstance(value, OneOf):
        return pick(session, value.index, value.options, use)
    if isinstance(value, Maybe):
        return if_present(session, value, lambda held: cases(session, held, use))
    return use(value)


def in_each_precision(session: Session, operands: Iterable[Any], use: Callable[[], Any]) -> Any:
    """`use()`, on paths that know the precision of `operands` and of the items of lists there."""
    items = (x for each in operands for x in (each if type(each) in (list, tuple) else [each]))
    open_ = {
        x.is_half: x
        for x in items
        if isinstance(x, EitherPrecision) and session.path.known(x.is_half) is None
    }
    if len(open_) > _MOST_PRECISIONS:
        next(iter(open_.values())).refuse()
    for is_half in open_:
        use = functools.partial(branch, session, is_half, use, use)
    return use()
