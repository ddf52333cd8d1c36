"""Kernels for the LAPACK routines that NumPy lacks. SciPy is slow to import, so that waits."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

# Up to here, one general solve of a whole stack beats a call from Python for each matrix.
_SMALL = 32


@functools.cache
def _scipy() -> Any:
    """SciPy brings a BLAS of its own, which is held to the threads that NumPy's has been given."""
    from threadpoolctl import ThreadpoolController

    before = ThreadpoolController().select(user_api="blas").lib_controllers
    import scipy.linalg

    if threads := min((blas.num_threads or 0 for blas in before), default=0):
        ThreadpoolController().limit(limits=threads, user_api="blas")
    return scipy.linalg


def solve_triangular(xp: Any, a: Any, b: Any, upper: bool, unit: bool) -> Any:
    size = a.shape[-1]
    if xp is not np or size <= _SMALL or not b.size:
        steps = xp.arange(size)
        depth = steps[:, None] - steps
        a = xp.where(depth > 0 if upper else depth < 0, xp.full((), 0, a.dtype), a)
        return xp.linalg.solve(xp.where(depth == 0, xp.full((), 1, a.dtype), a) if unit else a, b)
    if not (unit or a.diagonal(0, -2, -1).all()):
        raise np.linalg.LinAlgError("Singular matrix")
    result = np.empty(b.shape, b.dtype)
    for at in np.ndindex(a.shape[:-2]):
        result[at] = _scipy().solve_triangular(
            a[at], b[at], lower=not upper, unit_diagonal=unit, check_finite=False
        )
    return result


def lu(xp: Any, x: Any, pivot: bool) -> list[Any]:
    batch, rank = x.shape[:-2], min(x.shape[-2:])
    packed, pivots = x.copy(), np.tile(np.arange(1, rank + 1, dtype=np.int32), (*batch, 1))
    if not x.size:
        return [packed, pivots, np.zeros(batch, np.int32)]
    if pivot:
        factor = _scipy().get_lapack_funcs("getrf", (x,))
        for at in np.ndindex(batch):
            packed[at], from_zero, _ = factor(x[at])
            pivots[at] = from_zero + 1
    else:  # LAPACK always pivots.
        with np.errstate(all="ignore"):
            for i in range(rank):
                column, row = packed[..., i + 1 :, i, None], packed[..., None, i, i + 1 :]
                np.divide(column, packed[..., i, i, None, None], out=column, where=column != 0)
                packed[..., i + 1 :, i + 1 :] -= column * row
    is_zero = packed.diagonal(0, -2, -1) == 0
    return [packed, pivots, np.where(is_zero.any(-1), is_zero.argmax(-1) + 1, 0).astype(np.int32)]


def swap_rows(xp: Any, x: Any, pivots: Any, undo: bool) -> Any:
    rows, count = x.shape[-2], pivots.shape[-1]
    if count > rows or ((pivots < 1) | (pivots > rows)).any():
        raise ValueError(f"Matrices of {rows} rows take up to {rows} pivots, from 1 to {rows}.")
    orders = []
    for partners in (pivots - 1).reshape(math.prod(x.shape[:-2]), count).tolist():
        orders.append(order := list(range(rows)))
        for row in reversed(range(count)) if undo else range(count):
            order[row], order[partners[row]] = order[partners[row]], order[row]
    return np.take_along_axis(x, np.array(orders, np.intp).reshape(*x.shape[:-1], 1), -2)
