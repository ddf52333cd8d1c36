"""Products of vectors and matrices."""

from __future__ import annotations

import math

from dy2st.tensor.engine.composites import composite
from dy2st.tensor.engine.halves import in_float32
from dy2st.tensor.engine.promotion import as_tensor, promoted
from dy2st.tensor.functions.arguments import (
    api,
    as_axis,
    both,
    known_shape,
    require,
    same_sizes,
    shown,
)
from dy2st.tensor.functions.joining import roll, stack, unstack
from dy2st.tensor.functions.reductions import sum as sum_over
from dy2st.tensor.functions.shape_helpers import reshaped, with_rank
from dy2st.tensor.tensor import Tensor, apply
from dy2st_core.ir.dtypes import BOOL, INT64
from dy2st_core.ops import products

FUNCTIONS_AND_METHODS = "addmm addmm_ baddbmm baddbmm_ bmm cross dot inner kron matmul mm mv outer"
FUNCTIONS = "ger=outer vecdot"
LINALG = "cross matmul vecdot"
WITHOUT_ALIASES = "addmm baddbmm mm"


def matmul(
    x: Tensor,
    y: Tensor,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Tensor:
    """Multiply matrices. Leading dims broadcast, and a vector counts as a row or a column."""
    return matrix_product(x, y, bool(transpose_x), bool(transpose_y))


@composite
def matrix_product(x: Tensor, y: Tensor, flip_x: bool = False, flip_y: bool = False) -> Tensor:
    x, y = promoted(x, y)
    left, right = known_shape(x), known_shape(y)
    flip_x, flip_y = flip_x and len(left) > 1, flip_y and len(right) > 1
    _check_product(x, y, flip_x, flip_y)
    if x.dtype == BOOL:
        return matrix_product(x.astype(INT64), y.astype(INT64), flip_x, flip_y) != 0
    if len(left) == len(right) > 1:
        return apply(products.matmul, x, y, transpose_x=flip_x, transpose_y=flip_y)
    if len(right) == 1:
        product = matrix_product(x, reshaped(y, [*y.shape, 1]), flip_x)
        return reshaped(product, product.shape[:-1])
    if len(left) == 1:
        product = matrix_product(reshaped(x, [1, *x.shape]), y, False, flip_y)
        return reshaped(product, [*product.shape[:-2], product.shape[-1]])
    rank = max(len(left), len(right))
    return apply(
        products.matmul,
        with_rank(x, rank),
        with_rank(y, rank),
        transpose_x=flip_x,
        transpose_y=flip_y,
    )


def _check_product(x: Tensor, y: Tensor, flip_x: bool, flip_y: bool) -> None:
    left, right = known_shape(x), known_shape(y)
    if not left or not right:
        problem = "neither may be 0-d"
    else:
        columns, rows = left[-2 if flip_x else -1], right[-1 if flip_y or len(right) == 1 else -2]
        if columns != rows and columns is not None and rows is not None:
            problem = f"the summed dims are {columns} and {rows}"
        elif left[:-2] != right[:-2] and any(
            len({a, b} - {1, None}) > 1 for a, b in zip(left[-3::-1], right[-3::-1], strict=False)
        ):
            problem = "their leading dims do not broadcast"
        else:
            return
    raise ValueError(f"matmul cannot multiply the shapes {shown(x)} and {shown(y)}: {problem}.")


def _check_ranks(name: str, x: Tensor, y: Tensor, ranks: tuple[int, int]) -> None:
    if (as_tensor(x).ndim, as_tensor(y).ndim) != ranks:
        raise ValueError(
            f"{name} takes a {ranks[0]}-d and a {ranks[1]}-d tensor, "
            f"not the shapes {shown(x)} and {shown(y)}."
        )


def mm(input: Tensor, mat2: Tensor, name: str | None = None) -> Tensor:
    """Multiply matrices, as `matmul` does."""
    return matrix_product(input, mat2)


def bmm(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Multiply two stacks of matrices, of shapes [b, m, k] and [b, k, n]."""
    _check_ranks("bmm", x, y, (3, 3))
    return matrix_product(x, y)


def mv(x: Tensor, vec: Tensor, name: str | None = None) -> Tensor:
    """Multiply a matrix by a vector."""
    _check_ranks("mv", x, vec, (2, 1))
    return matrix_product(x, vec)


@api
@in_float32
def dot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Return the inner product of two vectors, or of each pair of rows of two matrices."""
    x, y = promoted(x, y)
    require(
        x.ndim in (1, 2) and same_sizes(x.shape, y.shape),
        ValueError,
        lambda: f"dot takes vectors or matrices of one shape, not {shown(x)} and {shown(y)}.",
    )
    return sum_over(x * y, -1, x.dtype)


@api
@in_float32
def vecdot(x: Tensor, y: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """Return the inner products along `axis`, broadcasting the other dims. `x` is conjugated."""
    return sum_over(as_tensor(x).conj() * y, axis)


def inner(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Sum the products over the last dims, for every pair of leading positions."""
    x, y = promoted(x, y)
    if x.ndim == 0 or y.ndim == 0:
        return x * y
    *columns, size = y.shape
    product = matrix_product(x, reshaped(y, [math.prod(columns), size]), False, True)
    return reshaped(product, [*x.shape[:-1], *columns])


def outer(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Return the matrix of products of each element of `x` with each of `y`."""
    x, y = promoted(x, y)
    return reshaped(x, [math.prod(x.shape), 1]) * reshaped(y, [1, math.prod(y.shape)])


def kron(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """Return the Kronecker product: a block of `y` scaled by each element of `x`."""
    x, y = promoted(x, y)
    rank = max(x.ndim, y.ndim)
    pairs = list(zip(with_rank(x, rank).shape, with_rank(y, rank).shape, strict=True))
    x = reshaped(x, [size for a, _ in pairs for size in (a, 1)])
    y = reshaped(y, [size for _, b in pairs for size in (1, b)])
    return reshaped(x * y, [a * b for a, b in pairs])


@api
@in_float32
def cross(x: Tensor, y: Tensor, axis: int | None = 9, name: str | None = None) -> Tensor:
    """Return the cross product along `axis`; by default, along the first dim of size 3."""
    x, y = promoted(x, y)
    message = f"cross needs a dim of size 3, but got {shown(x)} and {shown(y)}."
    known, is_named = known_shape(x), axis is not None and axis != 9
    last = as_axis(axis, x) if is_named else known.index(3) if 3 in known else x.ndim
    axes = [last] if is_named else [i for i in range(x.ndim)[: last + 1] if known[i] in (3, None)]
    require(x.ndim == y.ndim > 0 and axes, ValueError, message)
    if len(axes) == 1:
        require(both(x.shape[axes[0]] == 3, y.shape[axes[0]] == 3), ValueError, message)
        a, b = unstack(x, axes[0], 3), unstack(y, axes[0], 3)
        return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axes[0])
    # The run decides which dim is the first of size 3. The others are rolled by nothing.
    chosen = [both(x.shape[i] == 3, *(x.shape[j] != 3 for j in axes if j < i)) for i in axes]
    fitting = sum(both(is_it, y.shape[i] == 3) for i, is_it in zip(axes, chosen, strict=True))
    require(fitting == 1, ValueError, message)

    def ahead(factor: Tensor, steps: int) -> Tensor:
        return roll(factor, [-steps * is_it for is_it in chosen], axes)

    return ahead(x, 1) * ahead(y, 2) - ahead(x, 2) * ahead(y, 1)


def addmm(
    input: Tensor,
    x: Tensor,
    y: Tensor,
    beta: float = 1.0,
    alpha: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """Return `beta * input + alpha * (x @ y)` for matrices."""
    _check_ranks("addmm", x, y, (2, 2))
    return _weighted_sum(input, beta, matrix_product(x, y), alpha)


def baddbmm(
    input: Tensor,
    x: Tensor,
    y: Tensor,
    beta: float = 1.0,
    alpha: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """Return `beta * input + alpha * (x @ y)` for stacks of matrices."""
    return _weighted_sum(input, beta, bmm(x, y), alpha)


def _weighted_sum(a: Tensor, beta: float, b: Tensor, alpha: float) -> Tensor:
    def weighted(x: Tensor, weight: float) -> Tensor:
        return x if isinstance(weight, (int, float)) and weight == 1 else x * weight

    return weighted(as_tensor(a), beta) + weighted(b, alpha)
