"""Joining, cutting and repeating tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from dy2st.tensor.engine.conversion import joined_list, stacked
from dy2st.tensor.engine.flow import listed
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.promotion import as_tensor, integers, promoted, unaliased
from dy2st.tensor.engine.staged_containers import StagedList
from dy2st.tensor.functions.arguments import (
    IntLike,
    ShapeLike,
    Size,
    as_axis,
    as_int,
    as_size,
    as_sizes,
    check_choice,
    known_shape,
    larger,
    product,
    require,
    shown,
    smaller,
    spread,
)
from dy2st.tensor.functions.shape_helpers import (
    expanded,
    flattened,
    positions,
    reshaped,
    static_part,
    window,
    with_rank,
)
from dy2st.tensor.functions.shapes import atleast_1d, atleast_2d, atleast_3d, broadcast_tensors
from dy2st.tensor.tensor import Tensor, apply
from dy2st_core.ir import show_shape
from dy2st_core.ops import indexing, search, shapes

FUNCTIONS_AND_METHODS = """
    chunk dsplit hsplit repeat_interleave roll split tensor_split tile unbind unstack vsplit
"""
FUNCTIONS = """
    cartesian_prod cat=concat column_stack concat concatenate=concat dstack hstack meshgrid
    row_stack=vstack stack vstack
"""
METHODS = "repeat"
WITHOUT_ALIASES = """
    cartesian_prod column_stack dsplit dstack hsplit hstack meshgrid repeat split vsplit vstack
"""


def _parts(name: str, x: Sequence[Any] | Tensor) -> list[Tensor]:
    parts = list(x)
    if not parts:
        raise ValueError(f"{name} needs at least one tensor.")
    return promoted(*parts)


def _joined_list(items: StagedList, axis: int, stack: bool) -> Tensor:
    element = Tensor._wrap(items.value)  # Only its type is read: a list has its elements' shape.
    return Tensor._wrap(joined_list(items, as_axis(axis, element, int(stack)), stack))


def concat(x: Sequence[Tensor] | StagedList, axis: IntLike = 0, name: str | None = None) -> Tensor:
    """Join tensors along an existing dim."""
    if isinstance(x, StagedList):
        return _joined_list(x, as_int(axis), stack=False)
    parts = _parts("concat", x)
    # An empty vector is the usual start of a running concat, and joins a tensor of any shape.
    if len({part.ndim for part in parts}) > 1:
        parts = [part for part in parts if known_shape(part) != (0,)]
    if not parts[0].ndim:
        raise ValueError("concat cannot join 0-d tensors. Use stack.")
    axis = as_axis(axis, parts[0])
    return apply(shapes.concat, *parts, axis=axis) if len(parts) > 1 else unaliased(parts[0])


def stack(x: Sequence[Tensor] | StagedList, axis: int = 0, name: str | None = None) -> Tensor:
    """Join tensors of one shape along a new dim."""
    if isinstance(x, StagedList):
        return _joined_list(x, axis, stack=True)
    parts = _parts("stack", x)
    return Tensor._wrap(stacked([part._read() for part in parts], as_axis(axis, parts[0], 1)))


def hstack(x: Sequence[Tensor] | StagedList, name: str | None = None) -> Tensor:
    """Join vectors end to end, and other tensors along their second dim."""
    if isinstance(x, StagedList):
        return concat(x, min(x.value.ndim - 1, 1)) if x.value.ndim else stack(x)
    parts = [atleast_1d(part) for part in _parts("hstack", x)]
    return concat(parts, min(parts[0].ndim - 1, 1))


def vstack(x: Sequence[Tensor] | StagedList, name: str | None = None) -> Tensor:
    """Join tensors along their first dim, with vectors as rows."""
    if isinstance(x, StagedList):
        return concat(x) if x.value.ndim > 1 else stack(x) if x.value.ndim else stack(x)[:, None]
    return concat([atleast_2d(part) for part in x])


def dstack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Join tensors along their third dim."""
    return concat([atleast_3d(part) for part in x], 2)


def column_stack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Join tensors along their second dim, with vectors as columns."""
    return concat([p if p.ndim > 1 else p.reshape([-1, 1]) for p in map(as_tensor, x)], 1)


def _axis_to_cut(x: Tensor, axis: IntLike) -> int:
    if not x.ndim:
        raise ValueError("A 0-d tensor cannot be cut.")
    return as_axis(axis, x)


def split(
    x: Tensor,
    num_or_sections: IntLike | Sequence[IntLike] | StagedList,
    axis: IntLike = 0,
    name: str | None = None,
) -> list[Tensor]:
    """Cut along `axis` into that many equal pieces, or into the listed sizes, one of them -1."""
    x = as_tensor(x)
    axis = _axis_to_cut(x, axis)
    size = x.shape[axis]
    if isinstance(num_or_sections, StagedList):
        return _split_by(x, axis, integers("split", as_tensor(num_or_sections)))
    if isinstance(num_or_sections, (list, tuple)):
        lengths = as_sizes(num_or_sections)
        known = static_part(lengths)
        into_what = f"the sizes {show_shape(known)}"
        if known.count(-1) == 1:
            lengths[known.index(-1)] = size - sum(lengths) - 1
    elif isinstance(count := as_size(num_or_sections), Number):
        each = size // larger(count, 1)
        message = f"Cannot split axis {axis} of the shape {shown(x)} into ? equal pieces."
        require((count > 0) & (each * count == size), ValueError, message)
        return listed(count, lambda i: _piece(x, axis, i * each, each))
    else:
        into_what = f"{count} equal pieces"
        lengths = [size // count] * count if count > 0 else [-1]
    message = f"Cannot split axis {axis} of the shape {shown(x)} into {into_what}."
    for length in lengths:
        require(length >= 0, ValueError, message)
    require(sum(lengths) == size, ValueError, message)
    starts = itertools.accumulate(lengths, initial=0)
    return [_piece(x, axis, start, length) for start, length in zip(starts, lengths, strict=False)]


def _split_by(x: Tensor, axis: int, lengths: Tensor) -> list[Tensor]:
    """`split`, into as many pieces as a run-time list has sizes."""
    size, is_rest = x.shape[axis], lengths == -1
    lengths = lengths + is_rest.astype(lengths.dtype) * (size - lengths.sum())
    fits = (is_rest.sum() <= 1) & (lengths >= 0).all() & (lengths.sum() == size)
    require(fits, ValueError, f"Cannot split axis {axis} of the shape {shown(x)} into those sizes.")
    starts = lengths.cumsum() - lengths
    return listed(
        lengths.shape[0], lambda i: _piece(x, axis, as_size(starts[i]), as_size(lengths[i]))
    )


def _piece(x: Tensor, axis: int, start: Size, length: Size) -> Tensor:
    if isinstance(length, int) and (isinstance(start, Number) or known_shape(x)[axis] is None):
        return window(x, axis, start, length)  # Unlike a slice, it keeps the length static.
    return x[(*[slice(None)] * axis, slice(start, start + length))]


def chunk(x: Tensor, chunks: IntLike, axis: IntLike = 0, name: str | None = None) -> list[Tensor]:
    """Cut along `axis` into `chunks` equal pieces."""
    return split(x, as_size(chunks), axis)


def tensor_split(
    x: Tensor, num_or_indices: int | Sequence[int], axis: int = 0, name: str | None = None
) -> list[Tensor]:
    """Cut along `axis` into that many nearly equal pieces, or before each listed index."""
    x = as_tensor(x)
    axis = _axis_to_cut(x, axis)

    def between(start: Any, stop: Any) -> Tensor:
        return x[(*[slice(None)] * axis, slice(start, stop))]

    if isinstance(num_or_indices, StagedList):
        ends = concat([as_tensor([0]), as_tensor(num_or_indices), as_tensor([x.shape[axis]])])
        return listed(ends.shape[0] - 1, lambda i: between(ends[i], ends[i + 1]))
    if isinstance(num_or_indices, (list, tuple)):
        cuts = as_sizes(num_or_indices)
    else:
        count = as_size(num_or_indices)
        require(count > 0, ValueError, f"Cannot split into {count} pieces.")
        each, extra = divmod(x.shape[axis], count)

        def cut(i: Size) -> Any:
            return i * each + smaller(i, extra)

        if isinstance(count, Number):
            return listed(count, lambda i: between(cut(i), cut(i + 1)))
        cuts = [*map(cut, range(1, count))]
    return [between(start, stop) for start, stop in itertools.pairwise([None, *cuts, None])]


def vsplit(x: Tensor, num_or_indices: int | Sequence[int], name: str | None = None) -> list[Tensor]:
    """Cut along the first dim, as `tensor_split` does."""
    return tensor_split(x, num_or_indices, 0)


def hsplit(x: Tensor, num_or_indices: int | Sequence[int], name: str | None = None) -> list[Tensor]:
    """Cut along the second dim, or a vector along its first, as `tensor_split` does."""
    return tensor_split(x, num_or_indices, min(x.ndim - 1, 1))


def dsplit(x: Tensor, num_or_indices: int | Sequence[int], name: str | None = None) -> list[Tensor]:
    """Cut along the third dim, as `tensor_split` does."""
    return tensor_split(x, num_or_indices, 2)


def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    """Return the slices along `axis`, without that dim."""
    return unstack(input, axis)


def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """Return the slices along `axis`. `num`, if given, is checked to be their count."""
    x = as_tensor(x)
    axis = _axis_to_cut(x, axis)
    before = [slice(None)] * axis
    if num is not None:
        message = f"Cannot unstack axis {axis} of the shape {shown(x)} into {num} pieces."
        require(x.shape[axis] == num, ValueError, message)
    return listed(as_size(x.shape[axis] if num is None else num), lambda i: x[(*before, i)])


def tile(x: Tensor, repeat_times: ShapeLike, *more: Any, name: str | None = None) -> Tensor:
    """Repeat the whole tensor along each dim. The counts line up with the last dims."""
    counts = spread(repeat_times, more)
    x = with_rank(as_tensor(x), len(counts))
    return _repeated(x, [1] * (x.ndim - len(counts)) + counts, whole=True)


def _repeated(x: Tensor, counts: Sequence[Size], whole: bool) -> Tensor:
    """Repeat each dim `whole`, or element by element. A dim with a count of 1 is left alone."""
    narrow: list[Size] = []
    wide: list[Size] = []
    final: list[Size] = []
    for size, count in zip(x.shape, counts, strict=True):
        if isinstance(count, int) and count == 1:
            narrow, wide, final = [*narrow, size], [*wide, size], [*final, size]
            continue
        require(count >= 0, ValueError, f"Cannot repeat {shown(x)} a negative number of times.")
        narrow += (1, size) if whole else (size, 1)
        wide += (count, size) if whole else (size, count)
        final.append(product([size, count]))
    return reshaped(expanded(reshaped(x, narrow), wide), final)


def repeat(input: Tensor, repeats: ShapeLike, *more: Any) -> Tensor:
    """Repeat the whole tensor along each dim, as `tile` does."""
    return tile(input, repeats, *more)


def repeat_interleave(
    x: Tensor,
    repeats: IntLike,
    axis: int | None = None,
    name: str | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeat each element along `axis`, by one count or by a vector of counts."""
    x = as_tensor(x)
    x = flattened(x) if axis is None or not x.ndim else x
    axis = as_axis(axis or 0, x)
    if not isinstance(repeats, Tensor) or not set(known_shape(repeats)) - {1}:
        count = as_size(repeats)
        result = _repeated(x, [count if i == axis else 1 for i in range(x.ndim)], whole=False)
        total = result.shape[axis]
    else:
        counts = integers("repeat_interleave", repeats)
        if known_shape(counts) == (None,):  # one count serves all
            counts = expanded(counts, [x.shape[axis]])
        message = f"Cannot repeat axis {axis} of {shown(x)} by counts of shape {shown(counts)}."
        require(counts.ndim == 1 and counts.shape[0] == x.shape[axis], ValueError, message)
        require((counts >= 0).all(), ValueError, "repeat_interleave takes no negative counts.")
        total = as_size(counts.sum())
        places = positions([total if output_size is None else output_size], 0)
        index = apply(search.searchsorted, counts.cumsum(), places, right=True)
        result = apply(indexing.gather, x, index, axis=axis, batch=0)
    if output_size is not None:
        require(total == output_size, ValueError, "output_size is not the sum of the repeats.")
    return result


def roll(
    x: Tensor, shifts: ShapeLike, axis: int | Sequence[int] | None = None, name: str | None = None
) -> Tensor:
    """Shift the elements along `axis`, wrapping around; by default, of the flattened tensor."""
    x = as_tensor(x)
    if axis is None:
        return reshaped(roll(flattened(x), shifts, 0), x.shape)
    steps, axes = as_sizes(shifts), [as_axis(item, x) for item in as_sizes(axis)]
    if len(steps) != len(axes):
        raise ValueError(f"roll needs a shift for each of the axes {axes}, but got {len(steps)}.")
    x = unaliased(x)
    for step, dim in zip(steps, axes, strict=True) if x.ndim else ():
        size = x.shape[dim]
        moved = step % larger(size, 1)
        if isinstance(moved, Number):
            index = (positions([size], 0) - moved) % larger(size, 1)
            x = apply(indexing.gather, x, index, axis=dim, batch=0)
        elif moved:
            x = concat([window(x, dim, size - moved, moved), window(x, dim, 0, size - moved)], dim)
    return x


def meshgrid(*args: Any, indexing: str | None = None, name: str | None = None) -> list[Tensor]:
    """Expand each vector along all the others' dims. `indexing="xy"` swaps the first two."""
    check_choice("indexing", indexing, (None, "ij", "xy"))
    given = args[0] if len(args) == 1 and isinstance(args[0], (list, tuple)) else args
    vectors = [as_tensor(vector) for vector in given]
    if any(vector.ndim > 1 for vector in vectors):
        raise ValueError(f"meshgrid takes vectors, not {', '.join(map(shown, vectors))}.")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    return broadcast_tensors(
        [
            reshaped(vector, [product(vector.shape) if i == axis else 1 for i in range(len(axes))])
            for vector, axis in zip(vectors, axes, strict=True)
        ]
    )


def cartesian_prod(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Return every way to take one element from each vector, as rows."""
    columns = [flattened(grid) for grid in meshgrid(*x)]
    return columns[0] if len(columns) == 1 else stack(columns, 1)
