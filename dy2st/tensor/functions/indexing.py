"""`x[key]` and `x[key] = value`.

A key becomes a chain of steps, each of which can take its part out of a value and put a new part
back. Reading runs the chain forwards. Writing runs it forwards and then backwards.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dy2st.tensor.engine.composites import composite
from dy2st.tensor.engine.handle import distinct
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.promotion import as_tensor
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st.tensor.functions.arguments import Size, as_size, known_shape, require, shown
from dy2st.tensor.functions.shape_helpers import checked_index, least_size, permuted
from dy2st.tensor.functions.shapes import view_of
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import Shape, TensorType, Value, Zero, bind, grad_mode, literal, show_shape
from dy2st_core.ir.dtypes import BOOL, INT64, is_differentiable
from dy2st_core.ops import elementwise, indexing, search, shapes
from dy2st_core.ops.shapes import expand_to, iota_of, reshape_to, size_value, sizes_of

_ALL = slice(None)
_PLAIN = frozenset({int, type(None), type(Ellipsis)})
_FAR = 2**62  # A bound beyond this is as good as none, and cannot overflow.


class _Step(NamedTuple):
    take: Callable[[Value], Value]
    put: Callable[[Value, Value], Value]  # (the whole, its new part) -> the new whole


@dataclass
class _Key:
    """A key with no ellipsis. Items are None, slices, sizes, and index or mask tensors."""

    items: list[Any]
    is_view: bool


def _item(item: Any) -> Any:
    if item is None or item is Ellipsis or type(item) in (int, slice):
        return item
    if isinstance(item, Maybe):
        return _item(item.unwrap())
    if isinstance(item, np.integer) or (isinstance(item, Number) and item.python_type is int):
        return as_size(item)
    if isinstance(item, (str, float)):
        raise IndexError(f"{item!r} is not an index: use integers, slices, masks, None or '...'.")
    empty = isinstance(item, (list, tuple, range)) and not item
    index = as_tensor(item, INT64 if empty else None)
    if is_differentiable(index.dtype):
        raise IndexError(f"A tensor index holds integers or booleans, not {index.dtype}.")
    return index


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype == BOOL


def _span(item: Any) -> int:
    """Return how many dims an item indexes."""
    return 0 if item is None or item is Ellipsis else item.ndim if _is_mask(item) else 1


def _parse(x: Tensor, key: Any) -> _Key:
    items = [_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    missing = x.ndim - sum(map(_span, items))
    ellipses = [i for i, item in enumerate(items) if item is Ellipsis]
    if missing < 0 or len(ellipses) > 1:
        raise IndexError(f"Too many indices for a tensor of shape {shown(x)}.")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [_ALL] * missing
    return _Key(items, not any(isinstance(item, Tensor) for item in items))


def _slicing(bounds: shapes.Bounds) -> _Step:
    return _Step(
        lambda x: bind(shapes.slice_, x, bounds=bounds),
        lambda x, part: bind(shapes.update_slice, x, part, bounds=bounds),
    )


def _flipping(axes: tuple[int, ...]) -> _Step:
    return _Step(
        lambda x: bind(shapes.flip, x, axes=axes),
        lambda x, part: bind(shapes.flip, part, axes=axes),
    )


def _reshaping(sizes: Callable[[list[Any]], list[Any]]) -> _Step:
    return _Step(
        lambda x: reshape_to(x, sizes(sizes_of(x))), lambda x, part: reshape_to(part, sizes_of(x))
    )


def _permuting(order: list[int]) -> _Step:
    back = [order.index(axis) for axis in range(len(order))]
    return _Step(lambda x: permuted(x, order), lambda x, part: permuted(part, back))


def _gathering(index: Value, axis: int, mode: str = "set") -> _Step:
    return _Step(
        lambda x: bind(indexing.gather, x, index, axis=axis, batch=0),
        lambda x, part: bind(indexing.scatter, x, index, part, axis=axis, batch=0, mode=mode),
    )


def _slice_bounds(item: slice) -> tuple[Size | None, Size | None, Size]:
    start, stop = (None if end is None else as_size(end) for end in (item.start, item.stop))
    step = 1 if item.step is None else as_size(item.step)
    if isinstance(step, int) and step == 0:
        raise ValueError("The step of a slice must not be zero.")
    return start, stop, step


def _slice_positions(start: Size | None, stop: Size | None, step: Size, size: Value) -> Value:
    """Compute at run time what `range(size)[start:stop:step]` holds."""
    if isinstance(step, Number):
        require(step > 0, ValueError, "A step that only the run knows must be positive.")
    forwards = isinstance(step, Number) or step > 0
    stride = step.value if isinstance(step, Number) else literal(step, INT64)
    low, high = (literal(0, INT64), size) if forwards else (literal(-1, INT64), size - 1)

    def clamped(end: Size | None, default: Value) -> Value:
        if end is None:
            return default
        if isinstance(end, Number):
            value = bind(elementwise.where, end.value < 0, end.value + size, end.value)
        else:
            value = size + max(end, -_FAR) if end < 0 else literal(min(end, _FAR), INT64)
        return bind(elementwise.minimum, bind(elementwise.maximum, value, low), high)

    first, last = (
        clamped(start, low if forwards else high),
        clamped(stop, high if forwards else low),
    )
    plain = isinstance(step, int) and step == 1
    length = last - first if plain else -((first - last) // stride)
    counted = iota_of([bind(elementwise.maximum, length, literal(0, INT64))], 0)
    return (counted if plain else counted * stride) + first


def _surely_within(x: Tensor, axis: int, start: Any, stop: Any, step: Size) -> range | None:
    """Return what a slice of an open dim selects, if that is the same at any size it may have."""
    bounds = (0 if start is None else start, stop, step)
    is_plain = all(type(bound) is int and bound >= 0 for bound in bounds)
    return range(*bounds) if is_plain and stop <= least_size(x._read(), axis) else None


def _basic_steps(x: Tensor, items: Sequence[Any]) -> list[_Step]:
    """Apply the scalars, slices and Nones. Dims that arrays index are left as they are."""
    known = known_shape(x)
    bounds: list[tuple[int, int, int] | None] = [None] * len(known)
    flipped: list[int] = []
    ranges: list[_Step] = []
    picks: list[_Step] = []
    kept: list[int | None] = []  # For each dim of the result: its axis after `picks`, or None.
    axis = 0
    for item in items:
        size, here = known[axis] if axis < len(known) else None, axis - len(picks)
        if item is None:
            kept.append(None)
        elif isinstance(item, slice):
            kept.append(here)
            start, stop, step = _slice_bounds(item)
            if any(isinstance(part, Number) for part in (start, stop, step)) or size is None:
                if start is None and stop is None and isinstance(step, int) and abs(step) == 1:
                    flipped += [axis] * (step < 0)
                elif size is None and (sure := _surely_within(x, axis, start, stop, step)):
                    counted = iota_of([len(sure)], 0) * sure.step + sure.start
                    ranges.append(_gathering(counted, here))
                else:
                    limit = size_value(sizes_of(x._read())[axis])
                    ranges.append(_gathering(_slice_positions(start, stop, step, limit), here))
            elif (chosen := range(size)[start:stop:step]) != range(size):
                ascending = chosen if chosen.step > 0 else chosen[::-1]
                bounds[axis] = (
                    (ascending[0], ascending[-1] + 1, ascending.step) if chosen else (0, 0, 1)
                )
                flipped += [axis] * (chosen.step < 0)
        elif isinstance(item, int) and size is not None:
            if not -size <= item < size:
                raise IndexError(f"index {item} is out of range for axis {axis} of {shown(x)}")
            bounds[axis] = (item % size, item % size + 1, 1)
        elif isinstance(item, Tensor) and (item.ndim or _is_mask(item)):
            kept += range(here, here + item.ndim if _is_mask(item) else here + 1) or [None]
        else:
            index = checked_index("An index", item, sizes_of(x._read())[axis])
            picks.append(_gathering(index._read(), here))
        axis += _span(item)
    steps = [_slicing(tuple(bounds))] if any(bounds) else []
    steps += [_flipping(tuple(flipped))] if flipped else []
    steps += picks + ranges
    if kept != list(range(len(known) - len(picks))):
        steps.append(_reshaping(lambda sizes: [1 if i is None else sizes[i] for i in kept]))
    return steps


def _arrays(items: Sequence[Any]) -> Iterator[tuple[Tensor, range]]:
    """Yield each index array and mask, with the dims that it indexes after the basic steps."""
    axis = 0
    for item in items:
        if isinstance(item, Tensor) and (item.ndim or _is_mask(item)):
            width = max(_span(item), 1)
            yield item, range(axis, axis + width)
            axis += width
        elif item is None or isinstance(item, slice):
            axis += 1


def _check_mask(mask: Tensor, sizes: Sequence[Any], x: Tensor) -> None:
    message = f"A mask of shape {shown(mask)} does not fit a tensor of shape {shown(x)}."
    for own, size in zip(mask.shape, sizes, strict=False):
        require(own == (Number(size) if isinstance(size, Value) else size), IndexError, message)


def _merged(sizes: Sequence[Any]) -> Any:
    return functools.reduce(operator.mul, sizes)


def _array_steps(x: Tensor, value: Value, items: Sequence[Any], mode: str) -> list[_Step]:
    """Merge the dims that arrays index into one, and gather from it by one combined index."""
    sizes, arrays = sizes_of(value), list(_arrays(items))
    combined: Value | None = None
    for array, dims in arrays:
        covered = [sizes[axis] for axis in dims]
        if _is_mask(array):
            _check_mask(array, covered, x)
            index = bind(search.nonzero, array._read())
        else:
            index = checked_index("An index", array, covered[0])._read()
        try:
            combined = index if combined is None else combined * _merged(covered) + index
        except ValueError:
            listed = " and ".join(shown(array) for array, _ in arrays)
            raise IndexError(f"Indices of shapes {listed} cannot be broadcast together.") from None
    assert combined is not None
    axes, steps = [axis for _, dims in arrays for axis in dims], []
    start, count = axes[0], len(axes)
    if axes[-1] - start >= count:  # As in NumPy, dims that are apart move to the front.
        steps.append(_permuting(axes + [axis for axis in range(value.ndim) if axis not in axes]))
        start = 0
    if count > 1:
        stop = start + count
        steps.append(_reshaping(lambda s: [*s[:start], _merged(s[start:stop]), *s[stop:]]))
    return [*steps, _gathering(combined, start, mode)]


def _take(steps: Sequence[_Step], value: Value) -> Value:
    for step in steps:
        value = step.take(value)
    return value


def _put(steps: Sequence[_Step], whole: Value, part: Value) -> Value:
    if not steps:
        return distinct(part)
    first, *rest = steps
    return first.put(whole, _put(rest, first.take(whole), part) if rest else part)


def _static_steps(x: Tensor, key: Any) -> list[_Step] | None:
    """Return the steps for a key of plain Python values, which are planned once for each shape."""
    if type(key) is Tensor:
        return None
    shape, parts = known_shape(x), []
    for item in key if type(key) is tuple else (key,):
        part = (item.start, item.stop, item.step) if type(item) is slice else (item,)
        if not _PLAIN.issuperset(map(type, part)):
            return None
        parts.append(part)
    return None if None in shape else _planned_steps(shape, *parts)


@functools.lru_cache(4096)
def _planned_steps(shape: Shape, *parts: tuple[Any, ...]) -> list[_Step]:
    """Slices have no hash before Python 3.12, so each comes as its three fields."""
    x = Tensor._wrap(Zero(TensorType(BOOL, shape), None))  # Only its shape is read.
    key = tuple(slice(*part) if len(part) == 3 else part[0] for part in parts)
    return _basic_steps(x, _parse(x, key).items)


def getitem(x: Tensor, key: Any) -> Tensor:
    """Index as in NumPy. With only ints, slices, None and '...', the result is a view."""
    if (steps := _static_steps(x, key)) is not None:
        return view_of(x, functools.partial(_take, steps), functools.partial(_put, steps))
    return _selected(x, key)


@composite
def _selected(x: Tensor, key: Any) -> Tensor:
    parsed = _parse(x, key)
    steps = _basic_steps(x, parsed.items)
    if parsed.is_view:
        return view_of(x, functools.partial(_take, steps), functools.partial(_put, steps))
    value = _take(steps, x._read())
    if any(_arrays(parsed.items)):
        value = _take(_array_steps(x, value, parsed.items, "set"), value)
    return Tensor._wrap(value)


def _fitted(part: Value, selection: Value) -> Value:
    extra = max(part.ndim - selection.ndim, 0)
    pairs = zip(part.shape[::-1], selection.shape[::-1], strict=False)
    if set(part.shape[:extra]) - {1} or any(
        b is not None and a not in (1, None, b) for a, b in pairs
    ):
        raise ValueError(
            f"Cannot assign a value of shape {show_shape(part.shape)} "
            f"to a selection of shape {show_shape(selection.shape)}."
        )
    return expand_to(
        reshape_to(part, sizes_of(part)[extra:]) if extra else part, sizes_of(selection)
    )


def _masked_put(x: Tensor, items: Sequence[Any], part: Value) -> Value | None:
    """If each selected position gets the same value, the result is a `where` of a static shape."""
    active = [i for i, item in enumerate(items) if not _is_whole(item)]
    if len(active) != 1 or not _is_mask(mask := items[active[0]]):
        return None
    whole, after = x._read(), len(items) - active[0] - 1
    if set(part.shape[: max(part.ndim - after, 0)]) - {1}:
        return None
    _check_mask(mask, sizes_of(whole)[active[0] :], x)
    condition = reshape_to(mask._read(), sizes_of(mask._read()) + [1] * after)
    if part.ndim > after:
        part = reshape_to(part, sizes_of(part)[part.ndim - after :])
    return bind(elementwise.where, condition, _fitted(part, whole) if part.ndim else part, whole)


def _is_whole(item: Any) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


@composite
def updated(x: Tensor, key: Any, value: Any, mode: str = "set") -> Tensor:
    """Return a copy of `x` with `value` at `key`. Mode "add" adds it to what is there."""
    items, whole = _parse(x, key).items, x._read()
    part = as_tensor(value, x.dtype)._read()
    if mode == "set" and (result := _masked_put(x, items, part)) is not None:
        return Tensor._wrap(result)
    if mode == "add" and not any(_arrays(items)):
        return updated(x, key, x[key] + value)
    steps = _basic_steps(x, items)
    with grad_mode(False):  # This pass only finds the selection's shape.
        selection = _take(steps, whole)
        if any(_arrays(items)):
            more = _array_steps(x, selection, items, mode)
            steps, selection = steps + more, _take(more, selection)
    return Tensor._wrap(_put(steps, whole, _fitted(part, selection)))


def setitem(x: Tensor, key: Any, value: Any) -> None:
    """Assign as in NumPy. `value` is cast to the dtype of `x`, and broadcast."""
    x._assign(updated(x, key, value)._read())
