"""Sums and scans of NumPy arrays that are accurate in any memory order.

NumPy adds pairwise along the axis that is innermost in memory, but one term after another along the
others, where a million float32 terms lose four digits. So those are folded a few slabs at a time.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dy2st_core.ir.dtypes import COMPLEX128, FLOAT64, DType, is_complex, is_differentiable

MAX_SERIAL_TERMS = 32  # that one float32 may take one after another
_SLABS = 16  # that a fold adds
_MAX_WIDENED_SIZE = 4096  # up to here one pass in float64 is quicker than a fold
_SCANNED_AT_ONCE = 8192  # elements, so that their float64 copies stay in cache
_LEAST_STEP = 16  # of a scan's pieces: a cache line of float32

_Ints = tuple[int, ...]
_reduce: Callable[..., Any] = np.add.reduce


def _doubled(dtype: DType) -> DType:
    return COMPLEX128 if is_complex(dtype) else FLOAT64


def accurate_sum(xp: Any, x: Any, axes: _Ints, keepdim: bool) -> Any:
    """The sum over `axes`, in the dtype of `x`."""
    dtype = x.dtype
    if xp is not np:  # CuPy adds in a tree already
        return x.sum(axes, dtype, keepdims=keepdim)
    while shorten := _shortening(x.shape, x.strides, x.dtype, axes):
        x = shorten(x)
    return _reduce(x, axes, dtype, None, keepdim)


@functools.lru_cache(4096)
def _shortening(
    shape: _Ints, strides: _Ints, dtype: DType, axes: _Ints
) -> Callable[[Any], Any] | None:
    """What gives fewer terms with the same sum, if NumPy would add too many in a row."""
    pairwise = _innermost_run(shape, strides, dtype.itemsize, axes)
    serial = [axis for axis in axes if axis not in pairwise]
    if (
        not is_differentiable(dtype)
        or math.prod(shape[axis] for axis in serial) <= MAX_SERIAL_TERMS
    ):
        return None
    if math.prod(shape) <= _MAX_WIDENED_SIZE:
        return lambda x: _reduce(x, axes, _doubled(dtype), None, True)
    if pairwise:
        return lambda x: _reduce(x, pairwise, None, None, True)
    return _fold(shape, max(serial, key=shape.__getitem__))


def _innermost_run(shape: _Ints, strides: _Ints, itemsize: int, axes: _Ints) -> _Ints:
    """Those of `axes` that NumPy takes as one row of neighbours. Broadcasting leaves none."""
    run, reach = [], itemsize
    for _, axis in sorted((abs(strides[i]), i) for i, size in enumerate(shape) if size > 1):
        if axis not in axes or strides[axis] != reach:
            break
        run.append(axis)
        reach *= shape[axis]
    return tuple(run)


def _fold(shape: _Ints, axis: int) -> Callable[[Any], Any]:
    """Cuts an array into slabs along `axis`, and adds them."""
    slabs = min(_SLABS, shape[axis])
    length, rest = divmod(shape[axis], slabs)
    stacked = (*shape[:axis], slabs, length, *shape[axis + 1 :])
    if not rest:
        return lambda x: _reduce(x.reshape(stacked), axis)
    whole, left_over, first = (
        (*[slice(None)] * axis, part) for part in (slice(-rest), slice(-rest, None), slice(1))
    )

    def fold(x: Any) -> Any:
        total = _reduce(x[whole].reshape(stacked), axis)
        total[first] += _reduce(x[left_over], axis, None, None, True)
        return total

    return fold


def accurate_scan(combine: np.ufunc, x: Any, axis: int) -> Any:
    """Running totals of floats, kept in float64: each builds on the last, and on its error."""
    double = _doubled(x.dtype)
    if x.dtype == double or x.size <= _SCANNED_AT_ONCE:
        return combine.accumulate(x, axis, double).astype(x.dtype, copy=False)
    # NumPy scans one line at a time, so pieces keep lines whole where that leaves them small.
    others = [other for other in range(x.ndim) if other != axis]
    cut = axis if x.shape[axis] > _SCANNED_AT_ONCE else max(others, key=x.shape.__getitem__)
    step = max(_LEAST_STEP, _SCANNED_AT_ONCE * x.shape[cut] // x.size)
    result, carried, before = np.empty(x.shape, x.dtype), None, [slice(None)] * cut
    for start in range(0, x.shape[cut], step):
        piece = (*before, slice(start, start + step))
        wide = x[piece].astype(double)
        if carried is not None:
            first = wide[(*before, slice(1))]
            combine(carried, first, out=first)
        result[piece] = wide = combine.accumulate(wide, axis)
        carried = wide[(*before, slice(-1, None))] if cut == axis else None
    return result
