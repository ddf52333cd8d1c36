"""Sorting, selection, binary search, and finding what is true."""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2st_core.ir import Attr, Primitive, TensorType
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ir.refusals import require_real
from dy2st_core.ir.rule import Rule, along, axes_of
from dy2st_core.ir.types import agree
from dy2st_core.ops.reductions import check_axes

_KEYED_LENGTHS = range(1024, 2**32)
# Shorter rows, and smaller arrays, are sorted sooner than they are partitioned.
_LEAST_PARTITIONED_ROW, _LEAST_PARTITIONED = 32, 1024


def _searchsorted_type(rows: TensorType, values: TensorType, right: bool) -> TensorType:
    require_real("searchsorted", rows.dtype)
    paired = len(rows.shape) == 1 or (rows.shape and agree(rows.shape[:-1], values.shape[:-1]))
    if rows.dtype != values.dtype or not paired:
        raise ValueError(f"cannot search the rows of {rows} for {values}")
    return TensorType(INT64, values.shape)


def _searchsorted(xp: Any, rows: Any, values: Any, right: bool) -> Any:
    if rows.ndim > 1 and rows.shape[:-1] != values.shape[:-1]:
        raise ValueError(f"cannot search rows of shape {rows.shape} for {values.shape}")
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
    computes=True,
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
    require_real("argsort", x.dtype)
    check_axes(x, axis)
    return TensorType(INT64, x.shape)


# Stable in both directions. NaN counts as the largest.
argsort = Primitive(
    "argsort",
    infer=_argsort_type,
    kernel=_argsort,
    computes=True,
    sharding=lambda x, axis, descending: along([axis], x, linear=False),
    attributes={"axis": Attr.AXIS, "descending": Attr.FLAG},
)


def _candidates(rows: Any, k: int, descending: bool) -> Any:
    """For each row, positions among which are its first `k`. Those that tie are in order."""
    at = rows.shape[1] - k if descending else k - 1
    bar = np.partition(rows, at)[:, at, None]
    behind = rows < bar if descending else rows > bar  # never, if either is NaN
    reached = np.flatnonzero(~behind)
    if reached.size == k * len(rows):
        return reached.reshape(-1, k) % rows.shape[1]
    return np.argsort(behind, kind="stable")[:, : rows.shape[1] - behind.sum(1).min()]


def _top_k(xp: Any, x: Any, like: Any, axis: int, descending: bool) -> Any:
    (k,), x = like.shape, x.swapaxes(axis, -1)
    *batch, n = x.shape
    if xp is np and k and x.size >= _LEAST_PARTITIONED and n >= max(4 * k, _LEAST_PARTITIONED_ROW):
        rows = x.reshape(-1, n)
        each, places = np.arange(len(rows))[:, None], _candidates(rows, k, descending)
        order = _argsort(np, rows[each, places], 1, descending)
        found = places[each, order[:, :k]].reshape(*batch, k)
    else:
        found = _argsort(xp, x, len(batch), descending)[..., :k]
    if k > n:
        found = xp.concatenate([found, xp.zeros((*batch, k - n), INT64)], -1)
    return found.swapaxes(axis, -1)


def _top_k_type(x: TensorType, like: TensorType, axis: int, descending: bool) -> TensorType:
    require_real("top_k", x.dtype)
    check_axes(x, axis)
    if len(like.shape) != 1:
        raise ValueError(f"top_k takes its count from a vector, not from {like}")
    return TensorType(INT64, x.shape[:axis] + like.shape + x.shape[axis + 1 :])


def _top_k_sharding(x: TensorType, like: TensorType, axis: int, descending: bool) -> Rule:
    factors = axes_of(x, whole=[axis])
    return Rule([factors, [None]], [factors])


# The start of `argsort`, as long as the vector `like`. Zeros follow if the axis is shorter.
top_k = Primitive(
    "top_k",
    infer=_top_k_type,
    kernel=_top_k,
    computes=True,
    sharding=_top_k_sharding,
    shape_only=(1,),
    attributes={"axis": Attr.AXIS, "descending": Attr.FLAG},
)


def _lexsort(xp: Any, rows: Any) -> Any:
    order = xp.arange(rows.shape[0])
    for column in reversed(range(rows.shape[1])):
        order = order[_argsort(xp, rows[:, column][order], 0, False)]
    return order


def _lexsort_type(rows: TensorType) -> TensorType:
    require_real("lexsort", rows.dtype)
    if len(rows.shape) != 2:
        raise ValueError(f"lexsort takes a matrix, not {rows}")
    return TensorType(INT64, rows.shape[:1])


# The stable order of a matrix's rows, as in a dictionary.
lexsort = Primitive("lexsort", infer=_lexsort_type, kernel=_lexsort, computes=True)

# The row-major positions of the true elements.
nonzero = Primitive(
    "nonzero", infer=lambda x: TensorType(INT64, (None,)), kernel=lambda xp, x: xp.flatnonzero(x)
)
