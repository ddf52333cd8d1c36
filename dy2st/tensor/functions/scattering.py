"""Copies of a tensor with elements written by index. Of writes to one place, the last wins."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2st.tensor.engine.promotion import as_tensor
from dy2st.tensor.functions.arguments import (
    IntLike,
    Operand,
    ShapeLike,
    Size,
    as_axis,
    as_size,
    check_choice,
    into,
    known_shape,
    product,
    require,
    shown,
)
from dy2st.tensor.functions.creation import full, ones, zeros
from dy2st.tensor.functions.gathering import (
    aligned,
    axis_back,
    axis_last,
    corner,
    index_list,
    nd_key,
    slice_key,
    with_batch,
)
from dy2st.tensor.functions.indexing import updated
from dy2st.tensor.functions.logic import as_mask, where
from dy2st.tensor.functions.shape_helpers import expanded, flattened, positions, reshaped, with_rank
from dy2st.tensor.tensor import Tensor, apply
from dy2st_core.ir.dtypes import INT64, is_differentiable
from dy2st_core.ir.refusals import require_real
from dy2st_core.ops import indexing

FUNCTIONS_AND_METHODS = """
    index_add index_add_ index_fill index_fill_ index_put index_put_ masked_scatter masked_scatter_
    put_along_axis scatter scatter_ scatter_add scatter_add_ scatter_nd_add scatter_reduce
    select_scatter slice_scatter
"""
FUNCTIONS = "scatter_nd"
METHODS = "put_along_axis_"
WITHOUT_ALIASES = "scatter scatter_add scatter_nd scatter_reduce"

_SCATTER_MODES = {
    "assign": "set",
    "add": "add",
    "mul": "mul",
    "multiply": "mul",
    "mean": "add",
    "amin": "min",
    "amax": "max",
}


def _key_along(x: Tensor, axis: int, item: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * as_axis(axis, x), item)


def scatter(
    x: Tensor,
    index: Tensor,
    updates: Tensor,
    overwrite: bool = True,
    name: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Replace the rows at `index` by `updates`; without `overwrite`, by the sum of theirs."""
    if isinstance(index, int):  # PyTorch's order: (x, dim, index, src).
        return into(out, put_along_axis(x, updates, overwrite, index, broadcast=False))
    x, index = as_tensor(x), index_list("scatter", index)
    if overwrite:
        return into(out, updated(x, index, updates))
    return into(out, updated(updated(x, index, 0), index, updates, "add"))


def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor, name: str | None = None) -> Tensor:
    """Add `updates` at the coordinates in the last dim of `index`."""
    x, index = as_tensor(x), as_tensor(index)
    key = nd_key("scatter_nd_add", x, index)
    if not key:
        return x + as_tensor(updates).reshape([product(index.shape[:-1]), *x.shape]).sum(0, x.dtype)
    return updated(x, key, updates, "add")


def scatter_nd(index: Tensor, updates: Tensor, shape: ShapeLike, name: str | None = None) -> Tensor:
    """Add `updates` to zeros of `shape`, at the coordinates in the last dim of `index`."""
    return scatter_nd_add(zeros(shape, dtype=updates.dtype), index, updates)


def index_add(
    x: Tensor, index: Tensor, axis: int, value: Tensor, alpha: float = 1, name: str | None = None
) -> Tensor:
    """Add `alpha * value` to the slices at `index` along `axis`."""
    if isinstance(index, int):  # PyTorch's order: (x, dim, index, source).
        index, axis = axis, index
    x, index = as_tensor(x), index_list("index_add", index)
    scaled = value if isinstance(alpha, int) and alpha == 1 else value * alpha
    return updated(x, _key_along(x, axis, index), scaled, "add")


def index_fill(
    x: Tensor, index: Tensor, axis: int, value: Operand, name: str | None = None
) -> Tensor:
    """Fill the slices at `index` along `axis` with one value."""
    x = as_tensor(x)
    return updated(x, _key_along(x, axis, index_list("index_fill", index)), value)


def index_put(
    x: Tensor,
    indices: Sequence[Tensor],
    value: Operand,
    accumulate: bool = False,
    name: str | None = None,
) -> Tensor:
    """Set `x[indices]` to `value`, or with `accumulate` add to it."""
    return updated(as_tensor(x), tuple(indices), value, "add" if accumulate else "set")


def select_scatter(
    x: Tensor, values: Tensor, axis: int, index: IntLike, name: str | None = None
) -> Tensor:
    """Replace the slice at `index` along `axis`."""
    return updated(x, _key_along(x, axis, as_size(index)), values)


def slice_scatter(
    x: Tensor,
    value: Tensor,
    axes: Sequence[int],
    starts: ShapeLike,
    ends: ShapeLike,
    strides: ShapeLike,
    name: str | None = None,
) -> Tensor:
    """Replace the part that `strided_slice` would take."""
    return updated(x, slice_key(x, axes, starts, ends, strides), value)


def masked_scatter(x: Tensor, mask: Tensor, value: Tensor, name: str | None = None) -> Tensor:
    """Put the leading elements of `value`, in order, where `mask` holds."""
    x = as_tensor(x)
    chosen = flattened(expanded(as_mask("masked_scatter", mask), x.shape))
    source = flattened(as_tensor(value, x.dtype))
    message = "masked_scatter has fewer values than its mask selects."
    require(chosen.sum() <= source.shape[0], ValueError, message)
    taken = apply(indexing.gather, source, chosen.cumsum() - 1, axis=0, batch=0)
    return where(reshaped(chosen, x.shape), reshaped(taken, x.shape), x)


def _scatter_rows(x: Tensor, index: Tensor, values: Tensor, mode: str) -> Tensor:
    return apply(indexing.scatter, x, index, values, axis=x.ndim - 1, batch=x.ndim - 1, mode=mode)


def _divided(total: Tensor, count: Tensor) -> Tensor:
    is_exact = not is_differentiable(total.dtype)
    return as_tensor(total // count, total.dtype) if is_exact else total / count


def _reduce_rows(x: Tensor, index: Tensor, values: Tensor, how: str, include_self: bool) -> Tensor:
    mode = _SCATTER_MODES[how]
    if mode in ("max", "min"):
        require_real(how, x.dtype)
    if mode != "set" and not include_self:
        identity = indexing.COMBINING_MODES[mode].identity(x.dtype)
        x = _scatter_rows(x, index, full(index.shape, identity, x.dtype), "set")
    total = _scatter_rows(x, index, values, mode)
    if how != "mean":
        return total
    hits = _scatter_rows(zeros(x.shape, INT64), index, ones(index.shape, INT64), "add")
    return _divided(total, hits + 1 if include_self else hits.clip(1))


def _covering(source: Tensor, sizes: Sequence[Size]) -> Tensor:
    """Return the corner of `source` that has these sizes, or its only element repeated."""
    known = set(known_shape(source))
    if known == {1}:
        return expanded(source, sizes)
    if known - {1, None}:
        return corner(source, sizes)
    is_single = product(source.shape) == 1
    message = f"The index is larger than {shown(source)} along a dim that it does not select from."
    for axis, (size, own) in enumerate(zip(sizes, source.shape, strict=True)):
        require(is_single | (size <= own), ValueError, message)
        # A gather clamps its index, and so repeats.
        source = apply(indexing.gather, source, positions([size], 0), axis=axis, batch=0)
    return source


def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Operand,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    """Write one of `values` along `axis` for each of `indices`, or combine them by `reduce`."""
    check_choice("reduce", reduce, tuple(_SCATTER_MODES))
    x, index, axis = aligned("put_along_axis", arr, indices, axis)
    source = axis_last(with_rank(as_tensor(values, x.dtype), x.ndim), axis)
    if broadcast:
        index = with_batch(index, x.shape[:-1])
        result = _reduce_rows(x, index, expanded(source, index.shape), reduce, include_self)
        return axis_back(result, axis)
    source = _covering(source, index.shape)
    part = _reduce_rows(corner(x, index.shape[:-1]), index, source, reduce, include_self)
    return axis_back(updated(x, tuple(slice(size) for size in index.shape[:-1]), part), axis)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Add one element of `src` along `dim` for each of `index`."""
    return put_along_axis(input, index, src, dim, "add", broadcast=False)


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Combine one element of `src` along `dim` for each of `index`."""
    check_choice("reduce", reduce, ("sum", "prod", "mean", "amin", "amax"))
    how = {"sum": "add", "prod": "mul"}.get(reduce, reduce)
    return put_along_axis(input, index, src, dim, how, include_self, broadcast=False)
