"""Ops that other primitives define, and that the CPU has a routine for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2st_core.ir import Array, Builder, Primitive, Value, context

_Composed = Callable[..., Sequence[Value]]
_Run = Callable[[Primitive, Sequence[Any], dict[str, Any]], Any]


def may_fuse() -> bool:
    """Whether ops bound now may reach generated code. Elsewhere their parts are quicker."""
    return context.builder is not None and not context.builder.runs_on_numpy


class _AtOnce(Builder):
    """Runs each op, where it would stage it."""

    def __init__(self, run: _Run) -> None:
        super().__init__()
        self._run = run

    def emit(
        self, primitive: Primitive, operands: Sequence[Any], attrs: Any, blocks: Any = ()
    ) -> Any:
        return [Array(self._run(primitive, [x.data for x in operands], attrs))]


def by_parts(composed: _Composed, arrays: Sequence[Any], attrs: Any, run: _Run) -> list[Any]:
    """The arrays that `composed` gives, if `run(primitive, arrays, attrs)` runs each of its ops."""
    with _AtOnce(run):
        results: Any = composed(*map(Array, arrays), **attrs)
    return [result.data for result in results]


def _on_numpy(primitive: Primitive, arrays: Sequence[Any], attrs: dict[str, Any]) -> Any:
    assert primitive.kernel is not None
    return np.asarray(primitive.kernel(np, *arrays, **attrs))


def fused(name: str, composed: _Composed, **facts: Any) -> Primitive:
    def kernel(xp: Any, *arrays: Any, **attrs: Any) -> list[Any]:
        return by_parts(composed, arrays, attrs, _on_numpy)

    return Primitive(name, kernel=kernel, composed=composed, multiple=True, **facts)
