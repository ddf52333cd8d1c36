"""Sorting, binary search, and finding what is true."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2st_core.ir import Attr, Primitive, TensorType
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ir.rule import Rule, along, axes_of
from dy2st_core.ir.types import agree
from dy2st_core.ops.reductions import check_axes

_KEYED_LENGTHS = range(1024, 2**32)


def _searchsorted_type(rows: TensorType, values: TensorType, right: bool) -> TensorType:
    paired = len(rows.shape) == 1 or (rows.shape and agree(rows.shape[:-1], values.shape[:-1]))
    if rows.dtype != values.dtype or not paired:
        raise ValueError(f"cannot search the rows of {rows} for {values}")
    return TensorType(INT64, values.shape)


def _searchsorted(xp: Any, rows: Any, values: Any, right: bool) -> Any:
    found = xp.empty(values.shape, INT64)
    for row in np.ndindex(rows.shape[:-1]):
        found[row] = xp.searchsorted(rows[row], values[row], "right" if right else "left")
    return found


def _searchsorted_sharding(rows: TensorType, values: TensorType, right: bool) -> Rule:
    return Rule([axes_of(rows, whole=[len(rows.shape) - 1]), axes_of(values)], [axes_of(values)])


# Where each value would be inserted into its sorted row. A single row serves every value.
searchsorted = Primitive(
    "searchsorted",
    infer=_searchsorted_type,
    kernel=_searchsorted,
    sharding=_searchsorted_sharding,
    attributes={"right": Attr.FLAG},
)


def _argsort_float32(x: Any, axis: int, descending: bool) -> Any:
    """NumPy vectorises only its unstable sort. Keys that end in their position have no ties."""
    x = x.swapaxes(axis, -1)
    bits = (x + np.float32(0)).view(np.int32)  # -0.0 ties with 0.0
    largest = 0x7FFFFFFF
    ranks = np.where(x != x, largest, bits ^ ((bits >> 31) & largest))
    keys = (~ranks if descending else ranks).astype(INT64, order="C") << 32
    keys |= np.arange(x.shape[-1])
    keys.sort()
    return (keys & 0xFFFFFFFF).swapaxes(axis, -1)


def _argsort(xp: Any, x: Any, axis: int, descending: bool) -> Any:
    if xp is np and x.dtype == np.float32 and x.shape[axis] in _KEYED_LENGTHS:
        return _argsort_float32(x, axis, descending)
    if not descending:
        return xp.argsort(x, axis, kind="stable")
    backwards = xp.argsort(xp.flip(x, axis), axis, kind="stable")
    return x.shape[axis] - 1 - xp.flip(backwards, axis)


def _argsort_type(x: TensorType, axis: int, descending: bool) -> TensorType:
    check_axes(x, axis)
    return TensorType(INT64, x.shape)


# Stable in both directions. NaN counts as the largest.
argsort = Primitive(
    "argsort",
    infer=_argsort_type,
    kernel=_argsort,
    sharding=lambda x, axis, descending: along([axis], x, linear=False),
    attributes={"axis": Attr.AXIS, "descending": Attr.FLAG},
)

# The row-major positions of the true elements.
nonzero = Primitive(
    "nonzero", infer=lambda x: TensorType(INT64, (None,)), kernel=lambda xp, x: xp.flatnonzero(x)
)
