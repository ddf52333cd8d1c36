"""Reading elements by index. Negative indices count from the end, and others out of range raise."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

from dy2st.tensor.engine.promotion import as_tensor, integers
from dy2st.tensor.functions.arguments import (
    IntLike,
    ShapeLike,
    Size,
    as_axis,
    as_int,
    as_size,
    as_sizes,
    both,
    check_choice,
    into,
    known_shape,
    require,
    shown,
)
from dy2st.tensor.functions.joining import stack, unbind
from dy2st.tensor.functions.logic import as_mask, where
from dy2st.tensor.functions.shape_helpers import (
    broadcast_shapes,
    checked_index,
    expanded,
    flattened,
    positions,
    size_along,
    static_part,
    transposed,
    window,
)
from dy2st.tensor.functions.shapes import broadcast_tensors
from dy2st.tensor.tensor import Tensor, apply
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ops import indexing

FUNCTIONS_AND_METHODS = """
    as_strided gather gather_nd index_sample index_select masked_select narrow shard_index slice
    strided_slice take take_along_axis take_along_dim=take_along_axis unfold
"""
FUNCTIONS = "crop multiplex"
WITHOUT_ALIASES = """
    as_strided crop gather index_sample multiplex narrow shard_index slice strided_slice unfold
"""


def index_list(name: str, index: Any) -> Tensor:
    """Read an index that is a scalar, a vector or a column."""
    index = integers(name, index)
    if known_shape(index)[1:] not in ((), (1,)):
        raise ValueError(f"{name} takes a vector of indices, not the shape {shown(index)}.")
    return flattened(index) if index.ndim == 2 else index


def _select(name: str, x: Tensor, index: Tensor, axis: IntLike) -> Tensor:
    x = as_tensor(x)
    if not x.ndim:
        raise ValueError(f"{name} cannot index a 0-d tensor.")
    axis = as_axis(axis, x)
    index = checked_index(name, index, size_along(x, axis))
    return apply(indexing.gather, x, index, axis=axis, batch=0)


def gather(
    x: Tensor,
    index: Tensor | int,
    axis: IntLike | None = None,
    name: str | None = None,
    out: Tensor | None = None,
    *,
    dim: int | None = None,
) -> Tensor:
    """Return the slices at `index` along `axis`. `gather(x, dim, index)` takes single elements."""
    if dim is not None:
        if axis is not None:
            raise TypeError("gather takes either axis or dim.")
        index, axis = dim, as_tensor(index)
    if isinstance(index, int) and isinstance(axis, Tensor):
        return into(out, take_along_axis(x, axis, index, broadcast=False))
    return into(out, _select("gather", x, index_list("gather", index), 0 if axis is None else axis))


def index_select(x: Tensor, index: Tensor, axis: int = 0, name: str | None = None) -> Tensor:
    """Return the slices at a vector of indices along `axis`."""
    if isinstance(index, int) and isinstance(axis, Tensor):
        index, axis = axis, index
    return _select("index_select", x, flattened(index_list("index_select", index)), axis)


def nd_key(name: str, x: Tensor, index: Tensor) -> tuple[Tensor, ...]:
    index = integers(name, index)
    if not index.ndim or as_int(index.shape[-1]) > x.ndim:
        raise ValueError(f"{name} cannot index {shown(x)} by indices of shape {shown(index)}.")
    return tuple(unbind(index, -1))


def gather_nd(x: Tensor, index: Tensor, name: str | None = None) -> Tensor:
    """Index the leading dims of `x` by the coordinates in the last dim of `index`."""
    x, index = as_tensor(x), as_tensor(index)
    key = nd_key("gather_nd", x, index)
    return x[key] if key else expanded(x, index.shape[:-1] + x.shape)


def axis_last(x: Tensor, axis: int) -> Tensor:
    if axis == x.ndim - 1:
        return x
    return transposed(x, [*range(axis), *range(axis + 1, x.ndim), axis])


def axis_back(x: Tensor, axis: int) -> Tensor:
    """Undo `axis_last`."""
    if axis == x.ndim - 1:
        return x
    return transposed(x, [*range(axis), x.ndim - 1, *range(axis, x.ndim - 1)])


def aligned(name: str, x: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, Tensor, int]:
    """Check an index that has an entry for each element taken, and move `axis` last in both."""
    x, indices = as_tensor(x), integers(name, indices)
    if x.ndim != indices.ndim or not x.ndim:
        raise ValueError(f"{name} needs as many dims in {shown(indices)} as in {shown(x)}.")
    axis = as_axis(axis, x)
    indices = checked_index(name, indices, size_along(x, axis))
    return axis_last(x, axis), axis_last(indices, axis), axis


def corner(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    """Return the start of each leading dim, as far as `sizes` reach."""
    for axis, size in enumerate(sizes):
        message = f"The index is larger than {shown(x)} along a dim that it does not select from."
        require(size <= x.shape[axis], ValueError, message)
        if not isinstance(size, int) or size != known_shape(x)[axis]:
            x = window(x, axis, 0, size)
    return x


def with_batch(x: Tensor, batch: Sequence[Size]) -> Tensor:
    same = None not in known_shape(x)[:-1] and known_shape(x)[:-1] == static_part(batch)
    return x if same else expanded(x, [*batch, x.shape[-1]])


def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    """Take one element along `axis` for each of `indices`, which has as many dims as `arr`."""
    x, index, axis = aligned("take_along_axis", arr, indices, axis)
    if broadcast:
        batch = broadcast_shapes(x.shape[:-1], index.shape[:-1])
        x, index = with_batch(x, batch), with_batch(index, batch)
    else:
        x = corner(x, index.shape[:-1])
    return axis_back(apply(indexing.gather, x, index, axis=x.ndim - 1, batch=x.ndim - 1), axis)


def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """Take from each row of a matrix the columns in that row of `index`."""
    return take_along_axis(x, index, 1)


def take(x: Tensor, index: Tensor, mode: str = "raise", name: str | None = None) -> Tensor:
    """Index the flattened tensor. An index out of range may "raise", "wrap" or "clip"."""
    check_choice("mode", mode, ("raise", "wrap", "clip"))
    x, index = flattened(as_tensor(x)), as_tensor(integers("take", index), INT64)
    if mode != "raise":
        index = index % x.shape[0] if mode == "wrap" else index.clip(0, x.shape[0] - 1)
    return _select("take", x, index, 0)


def masked_select(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """Return, as a vector, the elements where `mask` holds. The two broadcast."""
    x, mask = broadcast_tensors([x, as_mask("masked_select", mask)])
    return x[mask]


def multiplex(inputs: Sequence[Tensor], index: Tensor, name: str | None = None) -> Tensor:
    """Take row `i` from `inputs[index[i]]`."""
    chosen = index_list("multiplex", index)
    return stack(inputs)[chosen, positions(chosen.shape, 0)]


def slice_key(
    x: Tensor, axes: Sequence[int], starts: ShapeLike, ends: ShapeLike, strides: ShapeLike
) -> tuple[builtins.slice, ...]:
    bounds = [as_sizes(part) for part in (starts, ends, strides)]
    dims = [as_axis(axis, x) for axis in axes]
    if {len(part) for part in bounds} != {len(set(dims))} or len(set(dims)) < len(dims):
        raise ValueError(f"Slicing needs a start, an end and a stride for each of the axes {axes}.")
    chosen = {dim: builtins.slice(*bound) for dim, *bound in zip(dims, *bounds, strict=True)}
    return tuple(chosen.get(axis, builtins.slice(None)) for axis in range(x.ndim))


def slice(input: Tensor, axes: Sequence[int], starts: ShapeLike, ends: ShapeLike) -> Tensor:
    """Return a view from `starts` to `ends` along `axes`."""
    return strided_slice(input, axes, starts, ends, [1] * len(axes))


def strided_slice(
    x: Tensor,
    axes: Sequence[int],
    starts: ShapeLike,
    ends: ShapeLike,
    strides: ShapeLike,
    name: str | None = None,
) -> Tensor:
    """Return a view from `starts` to `ends` in steps of `strides` along `axes`."""
    x = as_tensor(x)
    return x[slice_key(x, axes, starts, ends, strides)]


def narrow(input: Tensor, dim: int, start: IntLike, length: IntLike) -> Tensor:
    """Return a view of `length` elements from `start` along `dim`."""
    x, first, count = as_tensor(input), as_size(start), as_size(length)
    size = x.shape[as_axis(dim, x)]
    first = first + size * (first < 0)
    fits = (first >= 0) & (count >= 0) & (first + count <= size)
    require(fits, IndexError, f"The window does not lie within axis {dim} of {shown(x)}.")
    return slice(x, [dim], [first], [first + count])


def crop(
    x: Tensor,
    shape: ShapeLike | None = None,
    offsets: ShapeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Return the block of `shape` at `offsets`. A size of -1 reaches to the end."""
    sizes = [-1] * x.ndim if shape is None else as_sizes(shape)
    starts = [0] * x.ndim if offsets is None else as_sizes(offsets)
    for axis, own, size, start in zip(range(x.ndim), x.shape, sizes, starts, strict=True):
        x = narrow(x, axis, start, own - start if isinstance(size, int) and size == -1 else size)
    return x.clone()


def unfold(x: Tensor, axis: int, size: int, step: int, name: str | None = None) -> Tensor:
    """Return the windows of `size` elements, `step` apart along `axis`, as a new last dim."""
    x = as_tensor(x)
    axis, width, stride = as_axis(axis, x), as_size(size), as_size(step)
    message = f"Cannot take windows of {width}, {stride} apart, along axis {axis} of {shown(x)}."
    require(x.ndim and both(stride > 0, width >= 0, width <= x.shape[axis]), ValueError, message)
    sizes = [(x.shape[axis] - width) // stride + 1, width]
    index = positions(sizes, 0) * stride + positions(sizes, 1)
    return axis_last(apply(indexing.gather, x, index, axis=axis, batch=0), axis + 1)


def as_strided(
    x: Tensor, shape: Sequence[int], stride: Sequence[int], offset: int = 0, name: str | None = None
) -> Tensor:
    """Return a copy of the elements at steps of `stride` from the byte `offset` of a dense `x`."""
    x, sizes = as_tensor(x), as_sizes(shape)
    if len(sizes) != len(stride) or offset % x.itemsize or not x.is_contiguous():
        raise ValueError(
            "as_strided takes a contiguous tensor, a stride for each size, and an offset in bytes."
        )
    index = as_tensor(offset // x.itemsize, INT64)
    for axis, step in enumerate(stride):
        index = index + positions(sizes, axis) * step
    return flattened(x)[checked_index("as_strided", index, x.size, wrap=False)]


def shard_index(
    input: Tensor, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1
) -> Tensor:
    """Renumber the indices that fall in one of `nshards` equal ranges, and blank the others."""
    total, count, own = as_sizes([index_num, nshards, shard_id])
    require(both(own >= 0, own < count), ValueError, f"There is no shard {own} of {count}.")
    index = as_tensor(checked_index("shard_index", input, total, wrap=False), input.dtype)
    size = -(-total // count)
    return where(index // size == own, index % size, ignore_value)
