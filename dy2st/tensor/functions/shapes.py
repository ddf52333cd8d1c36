"""Changing a tensor's shape or the order of its dims. Most results are views of the operand."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dy2st.tensor.engine.dtypes import DTypeLike, as_dtype
from dy2st.tensor.engine.handle import distinct
from dy2st.tensor.engine.journal_hooks import staging
from dy2st.tensor.engine.promotion import as_tensor, unaliased
from dy2st.tensor.engine.views import viewing
from dy2st.tensor.functions import shape_helpers
from dy2st.tensor.functions.arguments import (
    Axes,
    ShapeLike,
    Size,
    api,
    as_axes,
    as_axis,
    as_int,
    as_sizes,
    compiled,
    known_shape,
    product,
    require,
    shown,
    spread,
    surely,
)
from dy2st.tensor.functions.shape_helpers import expanded, permuted, static_part
from dy2st.tensor.tensor import Tensor, apply
from dy2st_core.backward import origin
from dy2st_core.ir import Shape, Value, Variable, show_shape
from dy2st_core.ops import shapes
from dy2st_core.ops.shapes import reshape_to, size_of, sizes_of

FUNCTIONS_AND_METHODS = """
    atleast_1d atleast_2d atleast_3d broadcast_to=expand expand expand_as flatten flip
    matrix_transpose moveaxis permute ravel reshape reverse=flip rot90 squeeze swapaxes=transpose
    swapdims=transpose t transpose unflatten unsqueeze view view_as
"""
FUNCTIONS = "broadcast_shape broadcast_shapes broadcast_tensors"
LINALG = "matrix_transpose"
WITHOUT_ALIASES = """
    atleast_1d atleast_2d atleast_3d broadcast_shape broadcast_shapes broadcast_tensors
    matrix_transpose permute ravel t
"""

_Steps: TypeAlias = tuple[Callable[[Value], Value], Callable[[Value, Value], Value]]  # take, put

_INT = frozenset({int})

# A saved Program knows by these words that it should try another case.
WRONG_RANK = "squeeze guessed wrongly whether it is 1"


def view_of(
    x: Tensor, take: Callable[[Value], Value], put: Callable[[Value, Value], Value]
) -> Tensor:
    if x._retired is None:
        x._retired = []
    retired = x._retired

    def take_distinct(base: Value) -> Value:
        base = retired[0] if retired else base
        taken = take(base)
        return distinct(base) if taken is base else taken

    def put_back(base: Value, part: Value) -> Value:
        if retired:
            raise RuntimeError(
                "This view cannot be written to, since its base has changed its shape or dtype in "
                "place. Take the view again."
            )
        return put(base, part)

    return viewing(Tensor, x, take_distinct, put_back)


def _reshaping(sizes: Sequence[Size]) -> _Steps:
    target = compiled(sizes)
    return lambda base: reshape_to(base, target), lambda base, new: reshape_to(new, sizes_of(base))


def _reshaped_view(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    return view_of(x, *_reshaping(sizes))


def _transposed_view(x: Tensor, order: Sequence[int]) -> Tensor:
    return view_of(
        x,
        lambda base: permuted(base, order),
        lambda base, new: permuted(new, [order.index(axis) for axis in range(len(order))]),
    )


def _identity(size: Size) -> object:
    """Return a key that is equal for sizes that are sure to be."""
    if isinstance(size, int):
        return size
    value = origin(size.value)
    op = value.producer if isinstance(value, Variable) else None
    return (origin(op.inputs[0]), op.attrs["axis"]) if op and op.primitive is size_of else value


def resolved(shape: Shape, own: Sequence[Size], wanted: Sequence[Size]) -> list[Size]:
    """Replace a -1 among `wanted` by the size that makes their product that of `own`.

    `own` is all or part of a tensor's sizes, and errors show its whole `shape`.
    """
    sizes, known = list(wanted), static_part(wanted)

    def mismatch() -> str:
        return f"Cannot reshape {show_shape(shape)} to {show_shape(known)}."

    is_valid = known.count(-1) <= 1 and all(size is None or size >= -1 for size in known)
    require(is_valid, ValueError, mismatch)
    given = [size for size, n in zip(sizes, known, strict=True) if n != -1]
    rest, divisors = list(own), given
    if None in known + static_part(own) or (0 in known and -1 in known):
        rest, divisors = _cancelled(own, given)
    total, divisor = product(rest), product(divisors)
    if -1 not in known:
        # A run may not need the result, as when it returns a view, which Python takes again.
        is_empty = len(given) > len(divisors) and not surely(total == divisor) and product(own) == 0
        require(is_empty | (total == divisor), ValueError, mismatch)
    elif surely(divisor == 1):
        sizes[known.index(-1)] = total
    else:
        require(not surely(divisor == 0) and total % divisor == 0, ValueError, mismatch)
        sizes[known.index(-1)] = total // divisor
    return sizes


def _cancelled(own: Sequence[Size], given: Sequence[Size]) -> tuple[list[Size], list[Size]]:
    """Drop the sizes on both sides, so [batch, -1] is known even if batch is unknown or zero."""
    rest, divisors = list(own), []
    for size in given:
        keys = [_identity(other) for other in rest]
        if _identity(size) in keys:
            del rest[keys.index(_identity(size))]
        else:
            divisors.append(size)
    return rest, divisors


@api
def reshape(x: Tensor, shape: ShapeLike, *more: Any, name: str | None = None) -> Tensor:
    """Return a view with another shape. A -1 is inferred, and a 0 keeps the size of that dim."""
    x = as_tensor(x)
    sizes = shape if isinstance(shape, (list, tuple)) and not more else (shape, *more)
    if not _INT.issuperset(map(type, sizes)) or None in (own := known_shape(x)):
        return _reshaped_view(x, _target(x.shape, spread(shape, more)))
    return view_of(x, *_static_reshaping(own, *sizes))


@functools.lru_cache(4096)
def _static_reshaping(own: tuple[int, ...], *sizes: int) -> _Steps:
    return _reshaping(_target(own, list(sizes)))


def _target(own: Sequence[Size], sizes: list[Size]) -> list[Size]:
    shape, known = static_part(own), static_part(sizes)
    if 0 in known:
        kept = [own[i] if n == 0 and i < len(own) else sizes[i] for i, n in enumerate(known)]
        if 0 not in shape or 0 in static_part(kept) or -1 in known:
            sizes = kept
    return resolved(shape, own, sizes)


def view(
    x: Tensor, shape_or_dtype: ShapeLike | DTypeLike, *more: Any, name: str | None = None
) -> Tensor:
    """Return a view with another shape, as `reshape` does."""
    if not isinstance(shape_or_dtype, (str, type, np.dtype)):
        return reshape(x, shape_or_dtype, *more)
    if as_dtype(shape_or_dtype) != x.dtype:
        raise NotImplementedError("Viewing the bits as another dtype is not supported. Use cast.")
    return _reshaped_view(x, x.shape)


def view_as(x: Tensor, other: Tensor, name: str | None = None) -> Tensor:
    """Return a view with the shape of `other`."""
    return reshape(x, other.shape)


@api
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1, name: str | None = None) -> Tensor:
    """Return a view in which the dims from `start_axis` to `stop_axis`, inclusive, are one."""
    x = as_tensor(x)
    start, stop, sizes = as_axis(start_axis, x), as_axis(stop_axis, x) + 1, x.shape
    if start >= stop:
        raise ValueError(f"Cannot flatten {shown(x)} from axis {start_axis} to {stop_axis}.")
    return _reshaped_view(x, [*sizes[:start], product(sizes[start:stop]), *sizes[stop:]])


def ravel(input: Tensor) -> Tensor:
    """Return a view with one dim."""
    return flatten(input)


def unflatten(x: Tensor, axis: int, shape: ShapeLike, name: str | None = None) -> Tensor:
    """Return a view in which `axis` is split into `shape`."""
    x = as_tensor(x)
    axis, sizes = as_axis(axis, x), x.shape
    parts = resolved(known_shape(x), sizes[axis : axis + 1], as_sizes(shape))
    return _reshaped_view(x, [*sizes[:axis], *parts, *sizes[axis + 1 :]])


@api
def squeeze(x: Tensor, axis: Axes = None, name: str | None = None) -> Tensor:
    """Return a view without the dims of size 1 among `axis`, by default among all."""
    x = as_tensor(x)
    axes, sizes, known = as_axes(axis, x), x.shape, known_shape(x)
    named = axis is not None and bool(as_sizes(axis))
    dropped = {i for i in axes if known[i] == 1}
    for unknown in (i for i in axes if known[i] is None):
        # The rank is fixed while staging: a named axis is usually 1, and any other is not.
        is_one = named if staging.session is None else staging.session.takes_for_one(unknown, named)
        dropped |= {unknown} if is_one else set()
        message = (
            f"The size of axis {unknown} of {shown(x)} was unknown while staging, and "
            f"{WRONG_RANK}. Name the axes that are sure to be 1, and no others."
        )
        require((sizes[unknown] == 1) == is_one, ValueError, message)
        if staging.session is not None:
            staging.session.guess("The rank of the result depends on whether a size is 1.")
    return _reshaped_view(x, [n for i, n in enumerate(sizes) if i not in dropped])


@api
def unsqueeze(x: Tensor, axis: int | Sequence[int] | Tensor, name: str | None = None) -> Tensor:
    """Return a view with a dim of size 1 put in at each of `axis`, one after another."""
    x = as_tensor(x)
    sizes = x.shape
    for count, position in enumerate(as_sizes(axis), 1):
        sizes.insert(as_axis(position, x, count), 1)
    return _reshaped_view(x, sizes)


@api
def transpose(x: Tensor, perm: Sequence[int] | int, *other: Any, name: str | None = None) -> Tensor:
    """Return a view with the dims in the order `perm`; or, given two axes, with those swapped."""
    x = as_tensor(x)
    if isinstance(perm, (list, tuple, range, np.ndarray)):
        return permute(x, perm)
    axes = [as_axis(axis, x) for axis in spread(perm, other)]
    if len(axes) != 2:
        raise TypeError("transpose takes a list of all the axes, or two axes to swap.")
    swap = dict(zip(axes, axes[::-1], strict=True))
    return _transposed_view(x, [swap.get(axis, axis) for axis in range(x.ndim)])


def permute(input: Tensor, dims: ShapeLike, *more: int) -> Tensor:
    """Return a view with the dims in the order `dims`."""
    x = as_tensor(input)
    order = [as_axis(axis, x) for axis in spread(dims, more)]
    if sorted(order) != list(range(x.ndim)):
        raise ValueError(f"{order} is not an order of the axes of the shape {shown(x)}.")
    return _transposed_view(x, order)


def t(input: Tensor, name: str | None = None) -> Tensor:
    """Return the transpose of a matrix, as a view. Vectors and 0-d tensors stay as they are."""
    if as_tensor(input).ndim > 2:
        raise ValueError(f"t takes at most 2 dims, not the shape {shown(input)}. Use transpose.")
    return reversed_dims(input)


def reversed_dims(x: Tensor) -> Tensor:
    """A view with the dims in reverse order."""
    x = as_tensor(x)
    return _transposed_view(x, range(x.ndim)[::-1])


def matrix_transpose(x: Tensor, name: str | None = None) -> Tensor:
    """Return a view with the last two dims swapped."""
    return transpose(x, -2, -1)


def moveaxis(
    x: Tensor,
    source: int | Sequence[int],
    destination: int | Sequence[int],
    name: str | None = None,
) -> Tensor:
    """Return a view with the dims `source` at `destination`, and the others in their order."""
    x = as_tensor(x)
    moved, places = ([as_axis(i, x) for i in as_sizes(axes)] for axes in (source, destination))
    if not len(set(moved)) == len(moved) == len(places) == len(set(places)):
        raise ValueError(f"Cannot move the axes {source} of {shown(x)} to {destination}.")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return _transposed_view(x, order[: x.ndim])


def expand(x: Tensor, shape: ShapeLike, *more: Any, name: str | None = None) -> Tensor:
    """Repeat the dims of size 1, and add leading ones, to reach `shape`. A -1 keeps a dim."""
    x, sizes = as_tensor(x), spread(shape, more)
    own, added = x.shape, len(sizes) - x.ndim
    kept = static_part(sizes)
    if added < 0 or -1 in kept[:added]:
        raise ValueError(f"Cannot expand {shown(x)} to {show_shape(kept)}.")
    return expanded(x, [own[i - added] if n == -1 else sizes[i] for i, n in enumerate(kept)])


def expand_as(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Expand `x` to the shape of `y`."""
    return expand(x, as_tensor(y).shape)


def broadcast_shape(x_shape: Sequence[int], y_shape: Sequence[int]) -> list[Any]:
    """Return the shape to which two shapes broadcast."""
    return broadcast_shapes(x_shape, y_shape)


def broadcast_shapes(*shapes: Sequence[int]) -> list[Any]:
    """Return the shape to which all the shapes broadcast."""
    given = [*map(as_sizes, shapes)]
    result: list[Any] = shape_helpers.broadcast_shapes(*given)
    for shape in given:
        for size, whole in zip(shape[::-1], result[::-1], strict=False):
            if not surely(size == 1):
                require((size == 1) | (size == whole), ValueError, "The shapes do not broadcast.")
    return result


def broadcast_tensors(input: Sequence[Tensor], name: str | None = None) -> list[Tensor]:
    """Expand tensors to their common shape."""
    tensors = [as_tensor(x) for x in input]
    sizes = shape_helpers.broadcast_shapes(*(x.shape for x in tensors))
    return [expanded(x, sizes) for x in tensors]


def _at_least(inputs: Sequence[Any], padded: Callable[[list[Size]], list[Size]]) -> Any:
    results = [_reshaped_view(x, padded(x.shape)) for x in map(as_tensor, inputs)]
    return results[0] if len(results) == 1 else results


def atleast_1d(*inputs: Any, name: str | None = None) -> Any:
    """Return a view of each input with at least one dim; a list, for several."""
    return _at_least(inputs, lambda sizes: sizes or [1])


def atleast_2d(*inputs: Any, name: str | None = None) -> Any:
    """Return a view of each input with at least two dims; a list, for several."""
    return _at_least(inputs, lambda sizes: [1] * (2 - len(sizes)) + sizes)


def atleast_3d(*inputs: Any, name: str | None = None) -> Any:
    """Return a view of each input with at least three dims; a list, for several."""
    return _at_least(inputs, lambda s: s if len(s) > 2 else [*[1] * (2 - len(s)), *s, 1])


def flip(x: Tensor, axis: int | Sequence[int], name: str | None = None) -> Tensor:
    """Reverse the order of the elements along `axis`."""
    x = as_tensor(x)
    axes = as_axes(axis, x) if as_sizes(axis) else ()
    return apply(shapes.flip, x, axes=axes) if axes else unaliased(x)


def rot90(x: Tensor, k: int = 1, axes: Sequence[int] = (0, 1), name: str | None = None) -> Tensor:
    """Rotate by `k` quarter turns, from the first of `axes` towards the second."""
    x, turns = as_tensor(x), as_int(k) % 4
    if len(as_axes(axes, x)) != 2:
        raise ValueError(f"rot90 needs two axes, but got {axes} of the shape {shown(x)}.")
    flipped = flip(x, [[], [axes[1]], axes, [axes[0]]][turns])
    return transpose(flipped, *axes) if turns % 2 else flipped
