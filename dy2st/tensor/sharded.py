"""Eager values that have a layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2st_core.ir import Array, Layout, Primitive, Type, Value


def evaluate(
    primitive: Primitive, operands: Sequence[Array], attrs: dict[str, Any], types: Sequence[Type]
) -> list[Array]:
    """Run one op of which an operand has a layout, or which has a `layout` attribute."""
    raise NotImplementedError("sharded eager ops")


def materialize(value: Value) -> Array:
    """This rank's block of a Deferred or a Zero."""
    raise NotImplementedError("sharded initialisers")


def global_array(value: Array) -> Any:
    """The whole value, as a NumPy array. Collective unless it is replicated."""
    if value.layout is None:
        return value.data
    raise NotImplementedError("gathering")


def from_global(array: Any, layout: Layout | None) -> Array:
    """This rank's block of an array that every rank holds."""
    if layout is None:
        return Array(array)
    raise NotImplementedError("sharding")
