"""Reading and writing at positions that a tensor gives.

`index` is int64 and selects along `axis`. Its first `batch` dimensions pair with those of `x`;
the rest replace `axis`. Only `check_index` can fail: `gather` and `scatter` clamp, so they are
pure, and never leave their buffers whatever they are given.
"""

from __future__ import annotations

from typing import Any

from dy2st_core.ir import INT64, SIZE, Primitive, Purity, TensorType, Value, bind, each
from dy2st_core.ops.shapes import agree, full, sizes_of


def _check_index_type(index: TensorType, size: TensorType, wrap: bool) -> TensorType:
    if index.dtype != INT64 or size != SIZE:
        raise TypeError(f"check_index does not take {index} and {size}")
    return index


def _check_index(xp: Any, index: Any, size: Any, wrap: bool) -> Any:
    if not index.size:
        return index
    least, most = (index.min(), index.max()) if index.ndim else (index, index)
    if most >= size or least < (-size if wrap else 0):
        bad = most if most >= size else least
        raise IndexError(f"index {bad} is out of range for a dimension of size {size}")
    return xp.where(index < 0, index + size, index) if least < 0 else index


# With `wrap`, a negative index counts from the end; without, it is out of range.
check_index = Primitive(
    "check_index", infer=_check_index_type, kernel=_check_index, purity=Purity.MAY_FAIL
)


def _gather_type(x: TensorType, index: TensorType, axis: int, batch: int) -> TensorType:
    paired = 0 <= batch <= axis < len(x.shape) and agree(x.shape[:batch], index.shape[:batch])
    if index.dtype != INT64 or not paired:
        raise ValueError(f"cannot index axis {axis} of {x} with {index}")
    return TensorType(x.dtype, x.shape[:axis] + index.shape[batch:] + x.shape[axis + 1 :])


def _key(xp: Any, x: Any, index: Any, axis: int, batch: int) -> tuple[Any, ...]:
    index = xp.minimum(xp.maximum(index, 0), x.shape[axis] - 1)
    if batch == 0:
        return (*[slice(None)] * axis, index)
    own = index.shape[batch:]
    index = index.reshape(index.shape[:batch] + (1,) * (axis - batch) + own)
    leading = (
        xp.arange(size).reshape(size, *[1] * (axis - 1 - i + len(own)))
        for i, size in enumerate(x.shape[:axis])
    )
    return (*leading, index)


def _gather(xp: Any, x: Any, index: Any, axis: int, batch: int) -> Any:
    if x.shape[axis] == 0:
        return xp.zeros(x.shape[:axis] + index.shape[batch:] + x.shape[axis + 1 :], x.dtype)
    if batch == 0:
        return x.take(index, axis, mode="clip")
    return x[_key(xp, x, index, axis, batch)]


def _zeros(like: Value) -> Value:
    return full(sizes_of(like), 0, like.dtype)


gather = Primitive(
    "gather",
    infer=_gather_type,
    kernel=_gather,
    vjp=each(
        lambda grad, out, x, index, **at: bind(scatter, _zeros(x), index, grad, **at, mode="add")
    ),
)


def _scatter_type(
    x: TensorType, index: TensorType, updates: TensorType, axis: int, batch: int, mode: str
) -> TensorType:
    selected = _gather_type(x, index, axis, batch)
    if mode not in ("set", "add"):
        raise ValueError(f"scatter has no mode {mode!r}")
    if updates.dtype != x.dtype or not agree(updates.shape, selected.shape):
        raise ValueError(f"cannot write {updates} to a selection of type {selected}")
    return x


def _scatter(xp: Any, x: Any, index: Any, updates: Any, axis: int, batch: int, mode: str) -> Any:
    result = x.copy()
    if x.shape[axis] == 0:
        return result
    key = _key(xp, x, index, axis, batch)
    if mode == "set":
        result[key] = updates
    elif index.ndim == batch:  # no position repeats
        result[key] += updates
    else:
        # ufunc.at is quick only with a flat target and flat positions.
        positions = xp.arange(x.size).reshape(x.shape)[key]
        xp.add.at(result.reshape(-1), positions.ravel(), updates.ravel())
    return result


# `updates` has the shape that `gather` would give. With mode "set", the last of a repeat wins.
scatter = Primitive(
    "scatter",
    infer=_scatter_type,
    kernel=_scatter,
    vjp=each(
        lambda grad, out, x, index, updates, mode, **at: (
            grad if mode == "add" else bind(scatter, grad, index, _zeros(updates), **at, mode=mode)
        ),
        None,
        lambda grad, out, x, index, updates, mode, **at: bind(gather, grad, index, **at),
    ),
)
