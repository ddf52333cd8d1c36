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
from dy2st.jit.state.undecided import EitherType, OneOf
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.staged_containers import Maybe

_MOST_OPEN_TYPES = 4  # among the operands of one call, since each doubles its code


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
    if isinstance(value, EitherType):
        first, second = value.options
        return branch(session, value.is_first, lambda: use(first), lambda: use(second))
    if isinstance(value, OneOf):
        return pick(session, value.index, value.options, use)
    if isinstance(value, Maybe):
        return if_present(session, value, lambda held: cases(session, held, use))
    return use(value)


def _parts(value: Any) -> Iterable[Any]:
    if type(value) is slice:
        return value.start, value.stop, value.step
    return value if type(value) in (list, tuple) else [value]


def has_open_type(key: Any) -> bool:
    return any(isinstance(x, EitherType) for item in _parts(key) for x in _parts(item))


def known_key(session: Session, key: Any) -> Any:
    """A subscript, on a path that knows the types in it."""
    if type(key) not in (slice, tuple):
        return session.path.in_its_type(key)
    parts = [known_key(session, part) for part in _parts(key)]
    return slice(*parts) if type(key) is slice else tuple(parts)


def in_each_type(session: Session, operands: Iterable[Any], use: Callable[[], Any]) -> Any:
    """`use()`, on paths that know the types of `operands`, also within lists and slices."""
    items = (x for each in operands for item in _parts(each) for x in _parts(item))
    open_ = {
        x.is_first: x
        for x in items
        if isinstance(x, EitherType) and session.path.known(x.is_first) is None
    }
    if len(open_) > _MOST_OPEN_TYPES:
        next(iter(open_.values())).refuse()
    for is_first in open_:
        use = functools.partial(branch, session, is_first, use, use)
    return use()
