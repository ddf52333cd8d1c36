"""Spread, order statistics and histograms."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from dy2st.tensor.engine.halves import in_float32
from dy2st.tensor.engine.promotion import as_tensor, floating, inexact, integers
from dy2st.tensor.functions import reductions
from dy2st.tensor.functions.arguments import (
    Axes,
    IntLike,
    api,
    as_axes,
    as_axis,
    as_size,
    check_choice,
    into,
    larger,
    require,
    shown,
    variant,
)
from dy2st.tensor.functions.complexes import squared_size
from dy2st.tensor.functions.creation import linspace, ones, zeros
from dy2st.tensor.functions.gathering import take_along_axis
from dy2st.tensor.functions.joining import concat
from dy2st.tensor.functions.logic import isnan, where
from dy2st.tensor.functions.scattering import index_add
from dy2st.tensor.functions.search import argsort, sort
from dy2st.tensor.functions.shape_helpers import reshaped, transposed
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir.dtypes import (
    FLOAT32,
    FLOAT64,
    INT64,
    is_complex,
    is_differentiable,
    real_of,
)

FUNCTIONS_AND_METHODS = """
    bincount cumulative_trapezoid histogram histogram_bin_edges median nanmedian nanquantile
    quantile std trapezoid var
"""
METHODS = "corrcoef cov"
LINALG = "corrcoef cov"
WITHOUT_ALIASES = "histogram histogram_bin_edges median nanmedian"


@api
@in_float32
def var(
    x: Tensor,
    axis: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    correction: float = 1,
) -> Tensor:
    """Return the variance, dividing by the count less `correction`, or less 0 if not `unbiased`."""
    if unbiased is not None:
        if correction != 1:
            raise ValueError("var takes either unbiased or correction.")
        correction = int(unbiased)
    x = inexact(x)
    centred = x - reductions.mean(x, axis, True)
    count = reductions.count(x, as_axes(axis, x))
    squares = reductions.sum(squared_size(centred), axis, None, keepdim)
    return (squares / larger(count - correction, 0)).astype(real_of(x.dtype))  # type: ignore[arg-type]


@api
@in_float32
def std(
    x: Tensor,
    axis: Axes = None,
    unbiased: bool = True,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return the standard deviation, the square root of `var`."""
    return var(x, axis, unbiased, keepdim).sqrt()


def _rows(name: str, x: Tensor, axis: Axes, keepdim: bool) -> tuple[Tensor, list[IntLike]]:
    """Merge the reduced dims into a last one, and return the reduction's shape too."""
    axes, shape = as_axes(axis, x), x.shape
    kept = [other for other in range(x.ndim) if other not in axes]
    count = reductions.count(x, axes)
    require(count > 0, ValueError, f"{name} needs elements, but got the shape {shown(x)}.")
    rows = reshaped(transposed(x, [*kept, *axes]), [*(shape[i] for i in kept), count])
    return rows, [1 if i in axes else n for i, n in enumerate(shape) if keepdim or i in kept]


@in_float32
def _quantile(
    x: Tensor,
    q: float | Sequence[float] | Tensor,
    axis: Axes,
    keepdim: bool,
    interpolation: str,
    skip_nan: bool,
) -> Tensor:
    methods = ("linear", "lower", "higher", "midpoint", "nearest")
    check_choice("interpolation", interpolation, methods)
    rows, shape = _rows("quantile", floating(x), axis, keepdim)
    levels = as_tensor(q, FLOAT64)
    if levels.ndim > 1:
        raise ValueError(f"q is a number or a vector, not of shape {shown(levels)}.")
    require(((levels >= 0) & (levels <= 1)).all(), ValueError, "q must lie in [0, 1].")
    valid = (~isnan(rows)).sum(-1, keepdim=True)
    position = (valid - 1).clip(0) * levels.flatten()
    rows = sort(rows)  # NaN sorts last.

    def at(index: Tensor) -> Tensor:
        return take_along_axis(rows, index.astype(INT64), -1)

    if interpolation in ("linear", "midpoint"):
        low, high = at(position.floor()), at(position.ceil())
        fraction = (position - position.floor()).astype(rows.dtype)
        weight = fraction if interpolation == "linear" else 0.5
        result = where(fraction == 0, low, low * (1 - weight) + high * weight)
    else:
        rounding = {"lower": Tensor.floor, "higher": Tensor.ceil, "nearest": Tensor.round}
        result = at(rounding[interpolation](position))  # type: ignore[operator]
    if not skip_nan:
        result = where(valid < rows.shape[-1], math.nan, result)
    single = isinstance(q, (list, tuple)) and len(q) == 1
    leading = [] if single else levels.shape
    return reshaped(result.moveaxis(-1, 0), [*leading, *map(as_size, shape)])


def quantile(
    x: Tensor,
    q: float | Sequence[float] | Tensor,
    axis: Axes = None,
    keepdim: bool = False,
    interpolation: str = "linear",
    name: str | None = None,
) -> Tensor:
    """Return the `q`-th quantile. Several `q` give a new first dim."""
    return _quantile(x, q, axis, keepdim, interpolation, skip_nan=False)


def nanquantile(
    x: Tensor,
    q: float | Sequence[float] | Tensor,
    axis: Axes = None,
    keepdim: bool = False,
    interpolation: str = "linear",
) -> Tensor:
    """Return the `q`-th quantile of the elements that are not NaN."""
    return _quantile(x, q, axis, keepdim, interpolation, skip_nan=True)


def _median(
    x: Tensor, axis: Axes, keepdim: bool, mode: str, skip_nan: bool
) -> Tensor | tuple[Tensor, Tensor]:
    check_choice("mode", mode, ("avg", "min"))
    if mode == "avg":
        return _quantile(x, 0.5, axis, keepdim, "midpoint", skip_nan)
    rows, shape = _rows("median", as_tensor(x), axis, keepdim)
    valid = (~isnan(rows)).sum(-1, keepdim=True)
    rank = (valid - 1).clip(0) // 2
    if not skip_nan:
        rank = where(valid < rows.shape[-1], valid, rank)
    index = take_along_axis(argsort(rows), rank, -1)
    sizes = [*map(as_size, shape)]
    values = reshaped(take_along_axis(rows, index, -1), sizes)
    return (values, reshaped(index, sizes)) if isinstance(axis, int) else values


def median(
    x: Tensor,
    axis: Axes = None,
    keepdim: bool = False,
    mode: str = "avg",
    name: str | None = None,
    *,
    out: Any = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Return the median. Mode "min" takes the lower middle, and along an axis its index too."""
    return into(out, _median(x, axis, keepdim, mode, skip_nan=False))


def nanmedian(
    x: Tensor, axis: Axes = None, keepdim: bool = False, mode: str = "avg", name: str | None = None
) -> Tensor | tuple[Tensor, Tensor]:
    """Return the median of the elements that are not NaN."""
    return _median(x, axis, keepdim, mode, skip_nan=True)


def bincount(
    x: Tensor, weights: Tensor | None = None, minlength: IntLike = 0, name: str | None = None
) -> Tensor:
    """Count each value of a vector of non-negative integers, or sum its weights."""
    x = integers("bincount", x)
    if x.ndim != 1:
        raise ValueError(f"bincount takes a vector, not the shape {shown(x)}.")
    require((x >= 0).all(), ValueError, "bincount takes no negative values.")
    require(as_size(minlength) >= 0, ValueError, "minlength must not be negative.")
    needed = concat([zeros([1], INT64), x.astype(INT64) + 1]).max()
    length = larger(as_size(needed), as_size(minlength))
    weights = ones(x.shape, INT64) if weights is None else as_tensor(weights)
    weights = weights if is_differentiable(weights.dtype) else weights.astype(INT64)
    return index_add(zeros([length], weights.dtype), x, 0, weights)


def _histogram_range(x: Tensor, low: float, high: float) -> tuple[Tensor, Tensor]:
    if low > high:
        raise ValueError(f"A histogram's min, {low}, must not exceed its max, {high}.")
    if low == high == 0:
        start, stop = x.min().astype(FLOAT64), x.max().astype(FLOAT64)
    else:
        start, stop = as_tensor(low, FLOAT64), as_tensor(high, FLOAT64)
    require((stop - start).isfinite(), ValueError, "A histogram's range must be finite.")
    return start, stop


def histogram(
    input: Tensor,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    weight: Tensor | None = None,
    density: bool = False,
    name: str | None = None,
) -> Tensor:
    """Count the elements in each of `bins` equal parts of [min, max], by default of their range."""
    require(bins > 0, ValueError, "A histogram needs at least one bin.")
    x = as_tensor(as_tensor(input).detach().flatten(), FLOAT64)
    low, high = _histogram_range(x, min, max)
    margin = low == high
    low, high = low - margin, high + margin
    inside = (x >= low) & (x <= high)
    index = where(inside, (x - low) * bins / (high - low), 0.0).astype(INT64).clip(0, bins - 1)
    if weight is None:
        counted = inside.astype(INT64)
    else:
        counted = where(inside, as_tensor(weight, FLOAT32).flatten(), 0.0)
    counts = index_add(zeros([bins], counted.dtype), index, 0, counted)
    return (counts * bins / (counts.sum() * (high - low))).astype(FLOAT32) if density else counts


def histogram_bin_edges(
    input: Tensor, bins: int = 100, min: float = 0.0, max: float = 0.0, name: str | None = None
) -> Tensor:
    """Return the `bins + 1` edges of a histogram."""
    low, high = _histogram_range(as_tensor(input).detach(), min, max)
    margin = (low == high) * 0.5
    return linspace(low - margin, high + margin, bins + 1)


@api
@in_float32
def cov(
    x: Tensor,
    rowvar: bool = True,
    ddof: bool = True,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Return the covariance matrix of the variables in the rows, or if not `rowvar` the columns."""
    x = inexact(x)
    if x.ndim not in (1, 2):
        raise ValueError(f"cov takes a vector or a matrix, not the shape {shown(x)}.")
    x = x.unsqueeze(0) if x.ndim == 1 else x if rowvar else x.T
    counts, reliability = (_weights(given, x) for given in (fweights, aweights))
    weights = counts * reliability
    total = weights.sum()
    centred = x - (x * weights).sum(1, keepdim=True) / total
    divisor = (total - (weights * reliability).sum() / total).clip(0) if ddof else total
    return ((centred * weights).matmul(centred.conj(), False, True) / divisor).squeeze()


def _weights(given: Tensor | None, x: Tensor) -> Tensor:
    if given is None:
        return ones(x.shape[1:], real_of(x.dtype))
    weights = as_tensor(given, real_of(x.dtype))
    message = f"cov needs a weight for each observation, but got {shown(weights)} for {shown(x)}."
    require(weights.ndim == 1 and weights.shape[0] == x.shape[1], ValueError, message)
    require((weights >= 0).all(), ValueError, "cov takes no negative weights.")
    return weights


@api
@in_float32
def corrcoef(x: Tensor, rowvar: bool = True, name: str | None = None) -> Tensor:
    """Return the matrix of correlation coefficients."""
    covariance = cov(x, rowvar)
    if covariance.ndim == 0:
        return covariance / covariance
    spread = covariance.diagonal().real().sqrt()
    ratios = covariance / spread.unsqueeze(1) / spread
    return ratios if is_complex(ratios.dtype) else ratios.clip(-1, 1)


def _trapezoids(
    total: Callable[[Tensor, int], Tensor],
    y: Tensor,
    x: Tensor | None = None,
    dx: float | Tensor | None = None,
    axis: int = -1,
    name: str | None = None,
) -> Tensor:
    if x is not None and dx is not None:
        raise ValueError("The trapezoid rule takes either x or dx.")
    y = inexact(y)
    axis = as_axis(axis, y)
    if x is not None:
        x = as_tensor(x)
        dx = x.diff().reshape([-1] + [1] * (y.ndim - axis - 1)) if x.ndim == 1 else x.diff(1, axis)
    before = (slice(None),) * axis
    return _areas(total, y[(*before, slice(1, None))], y[(*before, slice(-1))], dx, axis)


@in_float32
def _areas(
    total: Callable[[Tensor, int], Tensor], left: Tensor, right: Tensor, dx: Any, axis: int
) -> Tensor:
    return total((left + right) * (1 if dx is None else dx) / 2, axis)


trapezoid = variant(
    "trapezoid",
    _trapezoids,
    reductions.sum,
    "Integrate along `axis` by the trapezoid rule, at the points `x` or the spacing `dx`.",
)
cumulative_trapezoid = variant(
    "cumulative_trapezoid",
    _trapezoids,
    reductions.cumsum,
    "Return the running integral along `axis`, by the trapezoid rule.",
)
