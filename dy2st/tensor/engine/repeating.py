"""Making one thing for each index, in code that is not converted, up to a run-time count."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from dy2st.tensor.engine import _loops
from dy2st.tensor.engine.journal_hooks import converted, staging
from dy2st.tensor.engine.number import Number
from dy2st_core.ir import literal
from dy2st_core.ir.dtypes import INT64

_T = TypeVar("_T")


def listed(count: int | Number, make: Callable[[Any], _T]) -> list[_T]:
    """`[make(0), make(1), ...]`, which is a run-time list if the run decides `count`."""
    run = converted(_loops.run) if isinstance(count, Number) else _loops.run
    return run(count, make)  # type: ignore[no-any-return]


def rolled(count: int | Number, make: Callable[[Any], _T], join: Callable[[Any], _T]) -> _T:
    """`join(listed(count, make))`, staged as a loop even if `count` is known."""
    if isinstance(count, int) and count > 1 and staging.session is not None:
        count = Number(literal(count, INT64))
    run = converted(_loops.run) if isinstance(count, Number) else _loops.run
    return run(count, make, join)  # type: ignore[no-any-return]
