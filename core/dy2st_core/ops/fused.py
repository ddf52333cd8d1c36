"""Ops that other primitives define, and that the CPU has a routine for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2st_core.ir import Array, Builder, Primitive, Value, context


def may_fuse() -> bool:
    """Whether ops bound now may reach generated code. Elsewhere their parts are quicker."""
    return context.builder is not None and not context.builder.runs_on_numpy


class _AtOnce(Builder):
    """Runs each op's kernel, where it would stage the op."""

    def emit(
        self, primitive: Primitive, operands: Sequence[Any], attrs: Any, blocks: Any = ()
    ) -> Any:
        assert primitive.kernel is not None
        return [Array(np.asarray(primitive.kernel(np, *(x.data for x in operands), **attrs)))]


def fused(name: str, composed: Callable[..., Sequence[Value]], **facts: Any) -> Primitive:
    def kernel(xp: Any, *arrays: Any, **attrs: Any) -> list[Any]:
        with _AtOnce():
            results: Any = composed(*map(Array, arrays), **attrs)
        return [result.data for result in results]

    return Primitive(name, kernel=kernel, composed=composed, multiple=True, **facts)
