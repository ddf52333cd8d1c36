"""Reductions and running totals along axes."""

from __future__ import annotations

import builtins

from dy2st.tensor.engine.composites import composite
from dy2st.tensor.engine.dtypes import DTypeLike, as_dtype
from dy2st.tensor.engine.halves import in_float32, widened
from dy2st.tensor.engine.promotion import as_tensor, floating, inexact, unaliased
from dy2st.tensor.engine.standard import is_marking, standard
from dy2st.tensor.functions.arguments import (
    Axes,
    Size,
    api,
    as_axes,
    as_axis,
    into,
    known_shape,
    larger,
    product,
    require,
    shown,
    variant,
)
from dy2st.tensor.functions.joining import concat
from dy2st.tensor.functions.logic import isfinite, isnan, where
from dy2st.tensor.functions.shape_helpers import flattened, reshaped, window
from dy2st.tensor.tensor import Tensor, apply
from dy2st_core.ir import Primitive
from dy2st_core.ir.dtypes import BOOL, INT32, INT64, DType, is_differentiable, is_half
from dy2st_core.ops import reductions, scans, shapes

FUNCTIONS_AND_METHODS = """
    all amax amin any argmax argmin count_nonzero cummax cummin cumprod cumprod_ cumsum cumsum_ diff
    logcumsumexp logsumexp max mean min nanmean nansum prod reduce_as sum
"""
WITHOUT_ALIASES = ""


def count(x: Tensor, axes: tuple[int, ...]) -> Size:
    """Return the number of elements that a reduction over `axes` combines."""
    shape = x.shape
    return product([shape[axis] for axis in axes])


def _reduce(primitive: Primitive, x: Tensor, axis: Axes, keepdim: bool) -> Tensor:
    axes = as_axes(axis, x)
    return apply(primitive, x, axes=axes, keepdim=bool(keepdim)) if axes else unaliased(x)


def _accumulated(primitive: Primitive, x: Tensor, axis: Axes, keepdim: bool) -> Tensor:
    # Widened here, and not by the op, so that the ranks' shares are not rounded before they meet.
    if is_half(x.dtype) or x.dtype == BOOL:
        wide = as_tensor(x, INT64) if x.dtype == BOOL else widened(x)
        return as_tensor(_reduce(primitive, wide, axis, keepdim), x.dtype)
    return _reduce(primitive, x, axis, keepdim)


def _summand(x: Tensor, dtype: DTypeLike | None) -> Tensor:
    x = as_tensor(x, dtype)
    return x if dtype is not None or is_differentiable(x.dtype) else as_tensor(x, INT64)


def _check_filled(name: str, x: Tensor, axes: tuple[int, ...]) -> None:
    sizes = known_shape(x)
    if 0 in sizes or None in sizes:
        message = f"{name} of no elements has no value: the shape is {shown(x)}."
        require(count(x, axes) > 0, ValueError, message)


@composite
@api
def sum(
    x: Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """Add up the elements over `axis`, by default all. Integers and booleans give int64."""
    if isinstance(dtype, bool):  # PyTorch's order: (x, dim, keepdim).
        dtype, keepdim = None, dtype
    return _accumulated(reductions.reduce_sum, _summand(x, dtype), axis, keepdim)


@composite
@api
def mean(
    x: Tensor,
    axis: Axes = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Average the elements over `axis`. Integers and booleans give a float."""
    x = inexact(as_tensor(x, dtype))
    axes = as_axes(axis, x)
    total = apply(reductions.reduce_sum, widened(x), axes=axes, keepdim=bool(keepdim))
    result = as_tensor(total / count(x, axes), x.dtype)
    if is_marking() and axes and builtins.all(known_shape(x)[axis] for axis in axes):
        return standard("mean", result, x, axes=axes)
    return result


def prod(
    x: Tensor,
    axis: Axes = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Multiply the elements over `axis`."""
    return into(out, _accumulated(reductions.reduce_prod, as_tensor(x, dtype), axis, keepdim))


@composite
def max(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Return the largest element over `axis`. NaN spreads, and ties share the gradient."""
    x = as_tensor(x)
    _check_filled("max", x, as_axes(axis, x))
    return _reduce(reductions.reduce_max, x, axis, keepdim)


@composite
def min(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Return the smallest element over `axis`. NaN spreads, and ties share the gradient."""
    x = as_tensor(x)
    _check_filled("min", x, as_axes(axis, x))
    return _reduce(reductions.reduce_min, x, axis, keepdim)


def peak(x: Tensor, axis: Axes) -> Tensor:
    """What to subtract before `exp`. Unlike `max`, it has a value where there is no element."""
    return _reduce(reductions.reduce_max, x, axis, True)


def amax(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Return the largest element over `axis`, as `max` does."""
    return max(x, axis, keepdim)


def amin(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Return the smallest element over `axis`, as `min` does."""
    return min(x, axis, keepdim)


def all(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Return whether every element over `axis` is nonzero."""
    return _reduce(reductions.reduce_min, as_tensor(x, BOOL), axis, keepdim)


def any(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Return whether any element over `axis` is nonzero."""
    return _reduce(reductions.reduce_max, as_tensor(x, BOOL), axis, keepdim)


def count_nonzero(
    x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """Count the nonzero elements over `axis`."""
    return sum(as_tensor(x, BOOL), axis, None, keepdim)


@composite
@api
@in_float32
def logsumexp(
    x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """Return `log(sum(exp(x)))` over `axis`, without overflow."""
    x = floating(x)
    highest = peak(x.detach(), axis)
    shift = where(isfinite(highest), highest, 0.0)
    total = sum((x - shift).exp(), axis, None, keepdim)
    return total.log() + reshaped(shift, total.shape)


def nansum(
    x: Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """Add up the elements that are not NaN."""
    return sum(where(isnan(x), 0, x), axis, dtype, keepdim)


@api
@in_float32
def nanmean(x: Tensor, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """Average the elements that are not NaN."""
    x = inexact(x)
    total = nansum(x, axis, None, keepdim)
    return as_tensor(total / sum(~isnan(x), axis, None, keepdim), x.dtype)


def reduce_as(x: Tensor, target: Tensor, name: str | None = None) -> Tensor:
    """Sum `x` down to the shape of `target`, which must broadcast to that of `x`."""
    x, target = as_tensor(x), as_tensor(target)
    pairs = zip(known_shape(x)[::-1], known_shape(target)[::-1], strict=False)
    if target.ndim > x.ndim or builtins.any(
        a is not None and b not in (1, None, a) for a, b in pairs
    ):
        raise ValueError(f"Cannot sum the shape {shown(x)} down to {shown(target)}.")
    return apply(shapes.sum_like, _summand(x, None), target.detach())


def along(x: Tensor, axis: int | Tensor | None) -> tuple[Tensor, int]:
    """Return `x` and a valid axis of it. With no axis, or no dims, `x` becomes a vector."""
    x = as_tensor(x)
    if axis is None:
        return flattened(x), 0
    axis = as_axis(axis, x)
    return x if x.ndim else flattened(x), axis


def index_dtype(dtype: DTypeLike) -> DType:
    dtype = as_dtype(dtype)
    if dtype not in (INT32, INT64):
        raise ValueError(f"Indices are int32 or int64, not {dtype}.")
    return dtype


def _position(
    primitive: Primitive,
    x: Tensor,
    axis: int | Tensor | None = None,
    keepdim: bool = False,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Tensor:
    x = as_tensor(x)
    axes = as_axes(axis, x)
    _check_filled(primitive.name, x, axes)
    line, axis = along(x, axis)
    found = apply(primitive, line, axis=axis)
    if keepdim:
        found = reshaped(found, [1 if i in axes else size for i, size in enumerate(x.shape)])
    return as_tensor(found, index_dtype(dtype))


argmax = composite(
    variant(
        "argmax",
        _position,
        reductions.argmax,
        "Return the index of the first largest element, or of the first NaN.",
    )
)
argmin = composite(
    variant(
        "argmin",
        _position,
        reductions.argmin,
        "Return the index of the first smallest element, or of the first NaN.",
    )
)


def _scan(primitive: Primitive, x: Tensor, axis: int | None) -> Tensor:
    line, dim = along(x, axis)
    wide = as_tensor(line, INT64) if x.dtype == BOOL else widened(line)
    result = as_tensor(apply(primitive, wide, axis=dim), x.dtype)
    return result if axis is None or x.ndim else reshaped(result, [])


def cumsum(
    x: Tensor, axis: int | None = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Return the running sum along `axis`, by default of the flattened tensor."""
    return _scan(scans.cumsum, _summand(x, dtype), axis)


def cumprod(
    x: Tensor, dim: int | None = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Return the running product along `dim`, by default of the flattened tensor."""
    return _scan(scans.cumprod, as_tensor(x, dtype), dim)


def _running_extreme(
    largest: bool,
    x: Tensor,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    line, dim = along(x, axis)
    index = apply(scans.running_best, line, axis=dim, largest=largest)
    shape = line.shape if axis is None else as_tensor(x).shape
    values = line.take_along_axis(index, dim)
    return reshaped(values, shape), as_tensor(reshaped(index, shape), index_dtype(dtype))


cummax = variant(
    "cummax", _running_extreme, True, "Return the running maximum, and where it last occurred."
)
cummin = variant(
    "cummin", _running_extreme, False, "Return the running minimum, and where it last occurred."
)


def logcumsumexp(
    x: Tensor, axis: int | None = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Return `log(cumsum(exp(x)))`, without overflow."""
    return _scan(scans.logcumsumexp, floating(as_tensor(x, dtype)), axis)


def diff(
    x: Tensor,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Subtract each element from the next along `axis`, `n` times."""
    x = as_tensor(x)
    if n < 1 or not x.ndim:
        raise ValueError(f"diff needs n >= 1 and a dim, but got n={n} and the shape {shown(x)}.")
    axis = as_axis(axis, x)
    if prepend is not None or append is not None:
        x = concat([part for part in (prepend, x, append) if part is not None], axis)
    for _ in range(n):
        length = larger(x.shape[axis] - 1, 0)
        later, earlier = window(x, axis, x.shape[axis] - length, length), window(x, axis, 0, length)
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x
