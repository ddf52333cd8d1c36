"""Sorting, searching and finding. Sorts are stable, and NaN counts as the largest."""

from __future__ import annotations

import itertools
from typing import Any, Literal, NamedTuple, overload

from dy2st.tensor.engine.dtypes import DTypeLike
from dy2st.tensor.engine.promotion import as_tensor, comparable
from dy2st.tensor.functions.arguments import (
    IntLike,
    Size,
    as_size,
    check_choice,
    known_shape,
    product,
    require,
    shown,
)
from dy2st.tensor.functions.creation import zeros
from dy2st.tensor.functions.gathering import axis_back, axis_last, take_along_axis
from dy2st.tensor.functions.indexing import updated
from dy2st.tensor.functions.joining import stack
from dy2st.tensor.functions.reductions import along, index_dtype
from dy2st.tensor.functions.shape_helpers import flattened, positions, reshaped, window
from dy2st.tensor.tensor import Tensor, apply
from dy2st_core.ir.dtypes import BOOL, INT32, INT64
from dy2st_core.ops import elementwise, indexing, search

FUNCTIONS_AND_METHODS = """
    argsort argwhere bucketize combinations isin kthvalue mode msort nonzero sort topk unique
    unique_consecutive
"""
FUNCTIONS = "searchsorted"
WITHOUT_ALIASES = "argwhere sort"


class Selection(NamedTuple):
    """Elements chosen along an axis, and where they were."""

    values: Tensor
    indices: Tensor


def _taken(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """Return `take_along_axis` for an index that is sure to be in range."""
    last = x.ndim - 1
    rows = apply(indexing.gather, axis_last(x, axis), axis_last(index, axis), axis=last, batch=last)
    return axis_back(rows, axis)


def _shaped_as(result: Tensor, x: Tensor) -> Tensor:
    return result if as_tensor(x).ndim else reshaped(result, [])


def argsort(
    x: Tensor,
    axis: int = -1,
    descending: bool = False,
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return the indices that sort `x` along `axis`."""
    line, axis = along(x, axis)
    return _shaped_as(apply(search.argsort, line, axis=axis, descending=bool(descending)), x)


def sort(
    x: Tensor,
    axis: int = -1,
    descending: bool = False,
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return the elements in order along `axis`."""
    line, axis = along(x, axis)
    return _shaped_as(_taken(line, argsort(line, axis, descending), axis), x)


def msort(input: Tensor) -> Tensor:
    """Return the elements in order along the first dim."""
    return sort(input, 0)


def _ranked(name: str, x: Tensor, k: IntLike, axis: int | None, least: int) -> tuple[Any, ...]:
    line, axis = along(x, -1 if axis is None else axis)
    count = as_size(k)
    message = f"{name} got a k that is out of range for axis {axis} of the shape {shown(x)}."
    require((count >= least) & (count <= line.shape[axis]), ValueError, message)
    return line, axis, count


def _first(x: Tensor, count: Size, axis: int, descending: bool) -> Tensor:
    """Return the first `count` of the indices that `argsort` would."""
    return apply(search.top_k, x, positions([count], 0), axis=axis, descending=descending)


def topk(
    x: Tensor,
    k: IntLike,
    axis: int | None = None,
    largest: bool = True,
    sorted: bool = True,
    name: str | None = None,
) -> Selection:
    """Return the `k` largest or smallest elements along `axis`, in order, and their indices."""
    line, dim, count = _ranked("topk", x, k, axis, 0)
    index = _first(line, count, dim, bool(largest))
    return Selection(_shaped_as(_taken(line, index, dim), x), _shaped_as(index, x))


def _chosen(x: Tensor, line: Tensor, index: Tensor, axis: int, keepdim: bool) -> Selection:
    both = (_taken(line, index, axis), index)
    return Selection(*(t if keepdim and as_tensor(x).ndim else t.squeeze(axis) for t in both))


def kthvalue(
    x: Tensor, k: IntLike, axis: int | None = None, keepdim: bool = False, name: str | None = None
) -> Selection:
    """Return the `k`-th smallest element along `axis`, counting from 1, and its index."""
    line, dim, count = _ranked("kthvalue", x, k, axis, 1)
    return _chosen(
        x, line, window(_first(line, count, dim, False), dim, count - 1, 1), dim, keepdim
    )


def mode(x: Tensor, axis: int = -1, keepdim: bool = False, name: str | None = None) -> Selection:
    """Return the smallest of the most frequent elements along `axis`, and its last index."""
    line, dim = along(x, axis)
    rows = axis_last(line, dim).detach()
    order = argsort(rows)
    ordered = _taken(rows, order, rows.ndim - 1)
    run_lengths = positions(rows.shape, rows.ndim - 1) - searchsorted(ordered, ordered)
    index = _taken(order, run_lengths.argmax(-1, True), rows.ndim - 1)
    return _chosen(x, line, axis_back(index, dim), dim, keepdim)


def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: str | None = None,
    *,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Return where each value would go in the sorted last dim: before its equals, or `right`."""
    check_choice("side", side, (None, "right") if right else (None, "left", "right"))
    rows, values = comparable(sorted_sequence, values)
    if sorter is not None:
        rows = take_along_axis(rows, sorter, -1)
    found = apply(search.searchsorted, rows, values, right=bool(right) or side == "right")
    return as_tensor(found, INT32 if out_int32 else INT64)


def bucketize(
    x: Tensor,
    sorted_sequence: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return the index of each element's bucket, given the sorted vector of their boundaries."""
    if as_tensor(sorted_sequence).ndim != 1:
        raise ValueError(f"bucketize takes a vector of boundaries, not {shown(sorted_sequence)}.")
    return searchsorted(sorted_sequence, x, out_int32, right)


def isin(
    x: Tensor,
    test_x: Tensor,
    assume_unique: bool = False,
    invert: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return where the elements of `x` occur in `test_x`, or with `invert` where they do not."""
    x, known = as_tensor(x), sort(flattened(as_tensor(test_x)))
    found = (searchsorted(known, x, right=True) > searchsorted(known, x)) & ~x.isnan()
    return ~found if invert else found


@overload
def nonzero(x: Tensor, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(x: Tensor, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
def nonzero(x: Tensor, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """Return the coordinates of the nonzero elements: as rows, or as a vector for each dim."""
    x = as_tensor(x, BOOL)
    rest, coordinates = apply(search.nonzero, x), []
    for size in x.shape[:0:-1]:
        divisor = as_tensor(size, INT64).clip(1)
        coordinates.append(apply(elementwise.remainder, rest, divisor))
        rest = apply(elementwise.floor_divide, rest, divisor)
    found = (rest, *coordinates[::-1])
    if as_tuple:
        return found
    return stack(found, 1) if x.ndim else zeros([rest.shape[0], 0], INT64)


def argwhere(input: Tensor) -> Tensor:
    """Return the coordinates of the nonzero elements, as rows."""
    return nonzero(input)


def _as_rows(x: Tensor, axis: int) -> Tensor:
    """Return a matrix with a row for each slice along `axis`."""
    sizes = x.shape
    return reshaped(x.detach().moveaxis(axis, 0), [sizes.pop(axis), product(sizes)])


def _runs(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Find runs of equal rows. Return where each starts, each row's run, and their lengths."""
    count = rows.shape[0]
    place = positions([count], 0)
    previous = apply(indexing.gather, rows, place - 1, axis=0, batch=0)
    starts = (rows != previous).any(1) | (place == 0)
    first, run = apply(search.nonzero, starts), starts.cumsum() - 1
    return first, run, updated(zeros(first.shape, INT64), run, 1, "add")


def _requested(values: Tensor, dtype: DTypeLike, *extras: tuple[bool, Tensor]) -> Any:
    wanted = [as_tensor(extra, index_dtype(dtype)) for asked, extra in extras if asked]
    return (values, *wanted) if wanted else values


def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    sorted: bool = True,
    name: str | None = None,
) -> Any:
    """Return the distinct elements, or slices along `axis`, in order.

    If asked, also where each first occurs, which one each element is, and how often each occurs.
    """
    line, dim = along(x, axis)
    rows = _as_rows(line, dim)
    order = apply(search.lexsort, rows)
    first, run, counts = _runs(rows[order])
    index, inverse = order[first], updated(run, order, run)
    extras = (return_index, index), (return_inverse, inverse), (return_counts, counts)
    return _requested(line.detach().index_select(index, dim), dtype, *extras)


def unique_consecutive(
    x: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Any:
    """Keep the first of each run of equal elements, or of equal slices along `axis`."""
    line, dim = along(x, axis)
    first, run, counts = _runs(_as_rows(line, dim))
    extras = (return_inverse, run), (return_counts, counts)
    return _requested(line.detach().index_select(first, dim), dtype, *extras)


def _ascending(count: Size, length: int, strictly: bool) -> Tensor:
    """Return the rows of `length` ascending indices below `count`, in dictionary order."""
    following = positions([1, count], 1)
    columns = [positions([count], 0)]
    for _ in range(length - 1):
        kept, last = nonzero(following >= columns[-1].unsqueeze(1) + int(strictly), as_tuple=True)
        columns = [*(column[kept] for column in columns), last]
    return stack(columns, 1)


def combinations(
    x: Tensor, r: int = 2, with_replacement: bool = False, name: str | None = None
) -> Tensor:
    """Return every choice of `r` elements of a vector, as rows."""
    x = as_tensor(x)
    if x.ndim != 1 or r < 0:
        raise ValueError(f"combinations takes a vector and r >= 0, not {shown(x)} and {r}.")
    if not r:
        return zeros([0], x.dtype)
    if known_shape(x)[0] is None:
        return x[_ascending(x.shape[0], r, strictly=not with_replacement)]
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    rows = list(choose(range(len(x)), r))
    return x[as_tensor(rows, INT64).reshape([len(rows), r])]
