"""Norms of vectors and matrices, and distances."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dy2st.tensor.engine.dtypes import DTypeLike
from dy2st.tensor.engine.flow import preferring
from dy2st.tensor.engine.halves import in_float32, widened
from dy2st.tensor.engine.promotion import as_tensor, floating, inexact, promoted
from dy2st.tensor.functions import reductions
from dy2st.tensor.functions.arguments import (
    Axes,
    api,
    as_axes,
    as_axis,
    both,
    check_choice,
    into,
    shown,
)
from dy2st.tensor.functions.complexes import squared_size
from dy2st.tensor.functions.decompositions import inv, svdvals
from dy2st.tensor.functions.logic import where
from dy2st.tensor.functions.matrices import triu_indices
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir.dtypes import real_of

FUNCTIONS_AND_METHODS = "cdist dist norm renorm renorm_"
FUNCTIONS = "pdist"
METHODS = "cond"
LINALG = "cond matrix_norm norm vector_norm"
WITHOUT_ALIASES = ""


def vector_norm(
    x: Tensor,
    p: float = 2.0,
    axis: Axes = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Return the p-norm over `axis`, whose dims count as one vector. At zero its gradient is 0."""
    if not isinstance(p, (int, float)):
        raise ValueError(f"The order of a vector norm is a number, not {p!r}.")
    x = inexact(as_tensor(x, dtype))
    if p == 0:
        return reductions.sum(x != 0, axis, real_of(x.dtype), keepdim)
    if math.isinf(p):
        return (reductions.max if p > 0 else reductions.min)(abs(x), axis, keepdim)
    if p == 1:
        return reductions.sum(abs(x), axis, None, keepdim)
    wide = widened(x)
    powers = squared_size(wide) if p == 2 else _power_flat_at_zero(abs(wide), p)
    total = reductions.sum(powers, axis, None, keepdim)
    return as_tensor(_power_flat_at_zero(total, 1 / p), real_of(x.dtype))


def _power_flat_at_zero(x: Tensor, exponent: float) -> Tensor:
    if exponent >= 1:
        return x**exponent
    zero = x == 0
    return where(zero, 0.0 if exponent > 0 else math.inf, where(zero, 1.0, x) ** exponent)


def matrix_norm(
    x: Tensor,
    p: float | str = "fro",
    axis: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return the Frobenius ("fro"), nuclear ("nuc") or induced (±1, ±2, ±inf) norm."""
    check_choice("p", p, ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf))
    x = inexact(x)
    if x.ndim < 2 or len(as_axes(axis, x)) != 2:
        raise ValueError(f"A matrix norm needs two axes, but got {axis} of the shape {shown(x)}.")
    rows, columns = (as_axis(item, x) for item in axis)
    if p == "fro":
        return vector_norm(x, 2, [rows, columns], keepdim)
    extreme = reductions.max if isinstance(p, str) or p > 0 else reductions.min
    if p in ("nuc", 2, -2):
        values = svdvals(x.moveaxis([rows, columns], [-2, -1]))
        result = reductions.sum(values, -1) if p == "nuc" else extreme(values, -1)
        return result.unsqueeze(sorted([rows, columns])) if keepdim else result
    sums = reductions.sum(abs(x), rows if p in (1, -1) else columns, None, True)
    return extreme(sums, [rows, columns], keepdim)


def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Axes = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Return a matrix norm over two axes, or else a vector norm; by default the Euclidean one."""
    x = as_tensor(x, dtype)
    if p is None or p == "fro":
        return into(out, vector_norm(x, 2, axis, keepdim))
    if isinstance(axis, (list, tuple)) and len(axis) == 2:
        return into(out, matrix_norm(x, p, [as_axis(i, x) for i in axis], keepdim))
    if isinstance(p, str):
        if axis is not None or x.ndim != 2:
            raise ValueError(f"The norm {p!r} needs two axes, but got {axis} of {shown(x)}.")
        return into(out, matrix_norm(x, p, keepdim=keepdim))
    return into(out, vector_norm(x, p, axis, keepdim))


def cond(x: Tensor, p: float | str | None = None, name: str | None = None) -> Tensor:
    """Return the condition number of matrices in the norm `p`, by default the spectral one."""
    if p is None or p in (2, -2):
        values = svdvals(x)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    return matrix_norm(x, p) * matrix_norm(inv(x), p)


@api
@in_float32
def dist(x: Tensor, y: Tensor, p: float = 2, name: str | None = None) -> Tensor:
    """Return the p-norm of `x - y`."""
    return vector_norm(as_tensor(x) - y, p)


@api
@in_float32
def cdist(
    x: Tensor,
    y: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
    name: str | None = None,
) -> Tensor:
    """Return the distance from each row of `x` to each row of `y`."""
    always, never = "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"
    check_choice("compute_mode", compute_mode, (always + "_if_necessary", always, never))
    x, y = promoted(floating(x), floating(y))
    if x.ndim < 2 or y.ndim < 2:
        raise ValueError(f"cdist takes matrices, not the shapes {shown(x)} and {shown(y)}.")

    def by_product() -> Tensor:
        squares = (x * x).sum(-1, keepdim=True) + (y * y).sum(-1).unsqueeze(-2)
        return _power_flat_at_zero((squares - 2 * x.matmul(y, False, True)).clip(0), 0.5)

    def by_differences() -> Tensor:
        return vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), p, -1)

    if p != 2 or compute_mode == never:
        return by_differences()
    # The product is faster, but loses small distances to rounding.
    is_small = both(compute_mode != always, x.shape[-2] <= 25, y.shape[-2] <= 25)
    return preferring(is_small, by_differences, by_product)


@api
@in_float32
def pdist(x: Tensor, p: float = 2.0, name: str | None = None) -> Tensor:
    """Return the distance between each pair of rows of a matrix."""
    x = as_tensor(x)
    if x.ndim != 2:
        raise ValueError(f"pdist takes a matrix, not the shape {shown(x)}.")
    pairs = triu_indices(x.shape[0], x.shape[0], 1)
    return vector_norm(x[pairs[0]] - x[pairs[1]], p, -1)


@api
@in_float32
def renorm(x: Tensor, p: float, axis: int, max_norm: float) -> Tensor:
    """Scale down each slice along `axis` whose p-norm exceeds `max_norm`."""
    x = inexact(x)
    others = [other for other in range(x.ndim) if other != as_axis(axis, x)]
    norms = vector_norm(x, p, others, True) if others else abs(x)
    large = norms > max_norm
    return x * where(large, max_norm / where(large, norms, 1.0), 1.0)
