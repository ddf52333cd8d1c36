"""Loops and branches on run-time numbers, for tensor functions, which are not converted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

from dy2st.tensor.engine import _flow
from dy2st.tensor.engine.journal_hooks import converted
from dy2st.tensor.engine.number import Number
from dy2st_core.converted import operators
from dy2st_core.ir import literal
from dy2st_core.ir.dtypes import INT64

_T = TypeVar("_T")


def _is_converting() -> bool:
    """Not so while a Program is built by hand."""
    return operators.active.stager is not None


def _staged(statement: Callable[..., Any], number: Any, *parts: Any) -> Any:
    return (converted(statement) if isinstance(number, Number) else statement)(number, *parts)


def listed(count: int | Number, make: Callable[[Any], _T]) -> list[_T]:
    """`[make(0), make(1), ...]`, which is a run-time list if the run decides `count`."""
    return cast("list[_T]", _staged(_flow.loop, count, make, None))


def rolled(count: int | Number, make: Callable[[Any], _T], join: Callable[[Any], _T]) -> _T:
    """`join(listed(count, make))`, staged as a loop even if `count` is known."""
    if isinstance(count, int) and count > 1 and _is_converting():
        count = Number(literal(count, INT64))
    return cast("_T", _staged(_flow.loop, count, make, join))


def preferring(holds: bool | Number, better: Callable[[], _T], usual: Callable[[], _T]) -> _T:
    """`better() if holds else usual()`, for two ways to one result; `usual()` if none can tell."""
    if isinstance(holds, Number) and not _is_converting():
        return usual()
    return cast("_T", _staged(_flow.branch, holds, better, usual))
