"""Binary search."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2st_core.ir import Primitive, TensorType
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ir.rule import Rule, axes_of
from dy2st_core.ops.shapes import agree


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
    "searchsorted", infer=_searchsorted_type, kernel=_searchsorted, sharding=_searchsorted_sharding
)
