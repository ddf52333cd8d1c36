"""Linear systems, determinants and factorisations of stacks of matrices."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from dy2st.tensor.engine.dtypes import finfo
from dy2st.tensor.engine.journal_hooks import staging
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.promotion import (
    apply_many,
    as_tensor,
    inexact,
    promoted,
    unaliased,
)
from dy2st.tensor.functions.arguments import (
    Size,
    as_int,
    check_choice,
    known_shape,
    larger,
    require,
    same_sizes,
    shown,
    smaller,
    surely,
)
from dy2st.tensor.functions.complexes import adjoint, squared_size
from dy2st.tensor.functions.creation import eye, zeros
from dy2st.tensor.functions.joining import stack
from dy2st.tensor.functions.logic import where
from dy2st.tensor.functions.matrices import tril, triu
from dy2st.tensor.functions.products import matmul
from dy2st.tensor.functions.shape_helpers import broadcast_shapes, expanded
from dy2st.tensor.tensor import Tensor, apply
from dy2st_core.ir.dtypes import INT32, is_half, is_int, real_of
from dy2st_core.ir.refusals import UnsupportedDType, called_name
from dy2st_core.ops import linalg as primitives

FUNCTIONS_AND_METHODS = "cholesky eigvalsh inverse=inv"
METHODS = """
    cholesky_inverse cholesky_solve eig eigvals lstsq lu lu_unpack matrix_power pinv qr slogdet
    solve
"""
LINALG = """
    cholesky cholesky_inverse cholesky_solve det eig eigh eigvals eigvalsh inv lstsq lu lu_solve
    lu_unpack matrix_exp matrix_power matrix_rank multi_dot pinv qr slogdet solve svd svdvals
    triangular_solve
"""
WITHOUT_ALIASES = "multi_dot"


def _matrices(name: str, x: Tensor, square: bool = True) -> Tensor:
    x = inexact(x)
    if x.ndim < 2 or (square and len({*known_shape(x)[-2:]} - {None}) > 1):
        kind = "square matrices" if square else "matrices"
        raise ValueError(f"{name} takes {kind}, not the shape {shown(x)}.")
    if is_half(x.dtype):
        raise UnsupportedDType(f"{called_name(name)} does not support {x.dtype}. Cast to float32.")
    if square and None in known_shape(x)[-2:]:
        message = f"{name} takes square matrices, not the shape {shown(x)}."
        require(x.shape[-2] == x.shape[-1], ValueError, message)
    return x


def _identity_like(x: Tensor) -> Tensor:
    return expanded(eye(x.shape[-1], dtype=x.dtype), x.shape)


def solve(x: Tensor, y: Tensor, left: bool = True, name: str | None = None) -> Tensor:
    """Solve `x @ result = y`, or with `left=False`, `result @ x = y`. A singular `x` raises."""
    x, y = promoted(_matrices("solve", x), inexact(y))
    if not left:
        return solve(x.mT, y) if y.ndim == 1 else solve(x.mT, y.mT).mT
    if y.ndim == 1 or _has_vector_for_each(x, y):
        return _solve_matrices(x, y.unsqueeze(-1)).squeeze(-1)
    return _solve_matrices(x, y)


def _has_vector_for_each(x: Tensor, y: Tensor) -> bool:
    """The rank of the solution depends on this, so where only the run knows, it is guessed."""
    verdict = same_sizes(y.shape, x.shape[:-1])
    if not isinstance(verdict, Number):
        return bool(verdict)
    guess = not surely(y.shape[-2] == x.shape[-1]) or known_shape(y) == known_shape(x)[:-1]
    message = f"solve guessed wrongly whether {shown(y)} has a vector for each of {shown(x)}."
    require(verdict == guess, ValueError, message)
    if staging.session is not None:
        staging.session.guess("The rank of the solution depends on whether sizes are equal.")
    return guess


def _solve_matrices(x: Tensor, y: Tensor, **triangle: bool) -> Tensor:
    x, y = promoted(x, y)
    if y.ndim < 2 or len({known_shape(x)[-1], known_shape(y)[-2]} - {None}) > 1:
        raise ValueError(f"Cannot solve a system of shape {shown(x)} for the shape {shown(y)}.")
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    x, y = expanded(x, [*batch, *x.shape[-2:]]), expanded(y, [*batch, *y.shape[-2:]])
    return apply(primitives.solve_triangular if triangle else primitives.solve, x, y, **triangle)


def inv(x: Tensor, name: str | None = None) -> Tensor:
    """Invert matrices. A singular one raises."""
    x = _matrices("inv", x)
    return apply(primitives.solve, x, _identity_like(x))


def triangular_solve(
    x: Tensor,
    y: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    name: str | None = None,
) -> Tensor:
    """Solve `x @ result = y`, reading only one triangle of `x`."""
    x = _matrices("triangular_solve", x)
    x, upper = (x.mT, not upper) if transpose else (x, bool(upper))
    return _solve_matrices(x, inexact(y), upper=upper, unit=bool(unitriangular))


def lu(
    x: Tensor, pivot: bool = True, get_infos: bool = False, name: str | None = None
) -> tuple[Tensor, ...]:
    """Factor matrices as `P @ L @ U`. Return `L` and `U` in one matrix, and the pivots.

    Row `i` was swapped with row `pivots[i] - 1`. With `get_infos`, a third result is 0, or else
    the place of the first zero on the diagonal of `U`, counted from 1.
    """
    found = apply_many(primitives.lu, _matrices("lu", x, square=False), pivot=bool(pivot))
    return tuple(found if get_infos else found[:2])


def _swapped(name: str, x: Tensor, pivots: Tensor, count: Size, undo: bool) -> Tensor:
    pivots = as_tensor(pivots)
    if not is_int(pivots.dtype):
        raise TypeError(f"{name} takes the integer pivots that lu gives, not {pivots.dtype}.")
    message = f"{name} cannot use pivots of shape {shown(pivots)} on the shape {shown(x)}."
    require(pivots.ndim > 0 and pivots.shape[-1] == count, ValueError, message)
    batch = broadcast_shapes(x.shape[:-2], pivots.shape[:-1])
    x, pivots = expanded(x, [*batch, *x.shape[-2:]]), expanded(pivots, [*batch, count])
    return apply(primitives.swap_rows, x, pivots.astype(INT32), undo=undo)


def lu_unpack(
    x: Tensor,
    y: Tensor,
    unpack_ludata: bool = True,
    unpack_pivots: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `P`, `L` and `U` from the results of `lu`. What is not asked for is empty."""
    x = _matrices("lu_unpack", x, square=False)
    *batch, rows, columns = x.shape
    rank, (order, lower, upper) = smaller(rows, columns), (zeros([0], x.dtype) for _ in range(3))
    if unpack_pivots:
        identity = expanded(eye(rows, dtype=x.dtype), [*batch, rows, rows])
        order = _swapped("lu_unpack", identity, y, rank, undo=True)
    if unpack_ludata:
        lower = tril(x[..., :rank], -1) + eye(rows, rank, x.dtype)
        upper = triu(x[..., :rank, :])
    return order, lower, upper


def lu_solve(
    b: Tensor, lu: Tensor, pivots: Tensor, trans: str = "N", name: str | None = None
) -> Tensor:
    """Solve `a @ result = b`, given `lu(a)`. `trans` "T" transposes `a`, and "C" conjugates too."""
    check_choice("trans", trans, ("N", "T", "C"))
    lu, b = _matrices("lu_solve", lu), _matrices("lu_solve", b, square=False)
    message = f"Cannot solve a system of shape {shown(lu)} for the shape {shown(b)}."
    require(b.shape[-2] == lu.shape[-1], ValueError, message)
    if trans == "N":
        b = _swapped("lu_solve", b, pivots, lu.shape[-1], undo=False)
        return triangular_solve(lu, triangular_solve(lu, b, False, unitriangular=True))
    turned = adjoint(lu) if trans == "C" else lu.mT
    b = triangular_solve(turned, triangular_solve(turned, b, False), unitriangular=True)
    return _swapped("lu_solve", b, pivots, lu.shape[-1], undo=True)


def cholesky(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """Factor Hermitian positive definite matrices as `L @ L.mH`; return `L`, or `L.mH`."""
    x = _matrices("cholesky", x)
    return apply(primitives.cholesky, x.mT).mT if upper else apply(primitives.cholesky, x)


def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """Solve `a @ result = x`, where `y` is the Cholesky factor of `a`."""
    factor = _matrices("cholesky_solve", y)
    lower = adjoint(factor) if upper else factor
    return triangular_solve(adjoint(lower), triangular_solve(lower, x, upper=False))


def cholesky_inverse(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """Invert the matrix whose Cholesky factor is `x`."""
    return cholesky_solve(_identity_like(_matrices("cholesky_inverse", x)), x, upper)


def slogdet(x: Tensor, name: str | None = None) -> Tensor:
    """Return the determinant's sign and the log of its magnitude, stacked along a new first dim."""
    return stack(apply_many(primitives.slogdet, _matrices("slogdet", x)))


def det(x: Tensor, name: str | None = None) -> Tensor:
    """Return the determinants of matrices."""
    return apply(primitives.det, _matrices("det", x))


def eigh(x: Tensor, UPLO: str = "L", name: str | None = None) -> tuple[Tensor, Tensor]:
    """Return the ascending eigenvalues and the eigenvectors (columns) of Hermitian matrices."""
    check_choice("UPLO", UPLO, ("L", "U"))
    x = _matrices("eigh", x)
    values, vectors = apply_many(primitives.eigh, x if UPLO == "L" else adjoint(x))
    return values, vectors


def eigvalsh(x: Tensor, UPLO: str = "L", name: str | None = None) -> Tensor:
    """Return the ascending eigenvalues of Hermitian matrices."""
    return eigh(x, UPLO)[0]


def eig(x: Tensor, name: str | None = None) -> tuple[Tensor, Tensor]:
    """Return the complex eigenvalues, in no order, and the eigenvectors (columns) of matrices.

    Each vector has length 1, and its largest element is real. Gradients need distinct eigenvalues.
    """
    values, vectors = apply_many(primitives.eig, _matrices("eig", x))
    return values, vectors


def eigvals(x: Tensor, name: str | None = None) -> Tensor:
    """Return the complex eigenvalues of matrices, in no order."""
    return apply_many(primitives.eig, _matrices("eigvals", x))[0]


def svd(
    x: Tensor, full_matrices: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `u`, `s` and `vh`, with `x = u @ diag(s) @ vh` and `s` descending."""
    x = _matrices("svd", x, square=False)
    u, s, vh = apply_many(primitives.svd, x, full=bool(full_matrices))
    return u, s, vh


def svdvals(x: Tensor, name: str | None = None) -> Tensor:
    """Return the singular values of matrices, descending."""
    return svd(x)[1]


def qr(x: Tensor, mode: str = "reduced", name: str | None = None) -> tuple[Tensor, Tensor] | Tensor:
    """Factor matrices into an orthonormal `q` and an upper triangular `r`; mode "r" gives `r`."""
    check_choice("mode", mode, ("reduced", "complete", "r"))
    q, r = apply_many(primitives.qr, _matrices("qr", x, square=False), full=mode == "complete")
    return r if mode == "r" else (q, r)


def pinv(
    x: Tensor, rcond: float | Tensor = 1e-15, hermitian: bool = False, name: str | None = None
) -> Tensor:
    """Return the pseudo-inverse, dropping singular values up to `rcond` times the largest."""
    if hermitian:
        s, u = eigh(x)
        vh = adjoint(u)
    else:
        u, s, vh = svd(x)
    cutoff = abs(s).max(-1) * rcond
    kept = abs(s) > cutoff.unsqueeze(-1)
    inverse = where(kept, 1 / where(kept, s, 1.0), 0.0)
    return matmul(vh * inverse.unsqueeze(-1), u, True, True).conj()


def matrix_rank(
    x: Tensor,
    tol: float | Tensor | None = None,
    hermitian: bool = False,
    atol: float | Tensor | None = None,
    rtol: float | Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Count the singular values above `max(atol, rtol * largest)`. `tol` is the same as `atol`."""
    if tol is not None and (atol is not None or rtol is not None):
        raise ValueError("matrix_rank takes either tol, or atol and rtol.")
    x = _matrices("matrix_rank", x, square=hermitian).detach()
    s = abs(eigvalsh(x)) if hermitian else svdvals(x)
    absolute = as_tensor(next((v for v in (tol, atol) if v is not None), 0.0)).astype(s.dtype)
    if rtol is None:
        rounding = as_tensor(larger(*x.shape[-2:])).astype(s.dtype) * finfo(s.dtype).eps
        rtol = where(absolute > 0, 0.0, rounding)
    return (s > (s.max(-1) * rtol).maximum(absolute).unsqueeze(-1)).sum(-1)


def lstsq(
    x: Tensor,
    y: Tensor,
    rcond: float | None = None,
    driver: str | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Minimise `|x @ solution - y|`. Return solution, residuals, rank and singular values.

    As in Paddle, the driver "gelsy" (the default) leaves the second and fourth empty, and "gels"
    the last two. Every driver computes the solution from the singular values.
    """
    check_choice("driver", driver, (None, "gels", "gelsy", "gelsd", "gelss"))
    x = _matrices("lstsq", x, square=False)
    rows, columns = x.shape[-2:]
    rcond = finfo(x.dtype).eps * larger(rows, columns) if rcond is None else rcond
    solution, empty = pinv(x, rcond) @ y, zeros([0], real_of(x.dtype))
    tall, residuals = driver not in (None, "gelsy") and rows > columns, empty
    if isinstance(tall, Number) and solution.ndim == 2:
        residuals = squared_size(x @ solution - y).sum(-2)[: solution.shape[1] * tall]
    elif tall:
        residuals = squared_size(x @ solution - y).sum(-2)
    rank = (zeros([0]) if driver == "gels" else matrix_rank(x, rtol=rcond)).astype(INT32)
    return solution, residuals, rank, svdvals(x) if driver in ("gelsd", "gelss") else empty.clone()


def matrix_power(x: Tensor, n: int, name: str | None = None) -> Tensor:
    """Raise square matrices to an integer power."""
    x, n = as_tensor(x), as_int(n)
    _matrices("matrix_power", x)
    if n < 0:
        return matrix_power(inv(x), -n)
    if n < 2:
        return unaliased(x if n else _identity_like(x))
    half = matrix_power(x @ x, n // 2)
    return half @ x if n % 2 else half


def matrix_exp(x: Tensor, name: str | None = None) -> Tensor:
    """Return the exponential of square matrices, by scaling, a Taylor series and squaring."""
    x, most = _matrices("matrix_exp", x), 24
    size = abs(x.detach()).sum(-2, keepdim=True).max(-1, keepdim=True)
    require(~(size > 2.0**most).any(), ValueError, f"matrix_exp takes norms up to 2**{most}.")
    squarings = size.log2().ceil().clip(0)
    scaled, identity = x / 2.0**squarings, _identity_like(x)
    result = identity
    for term in range(18, 0, -1):  # With a norm of at most 1, the rest is below 1 / 19!.
        result = identity + scaled @ result / term
    for count in range(most):
        active = squarings > count
        result = result @ where(active, result, identity)
    return result


def multi_dot(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Multiply a chain of matrices in the cheapest order. The ends may be vectors."""
    chain = [as_tensor(item) for item in x]
    if len(chain) < 2 or any(m.ndim != 2 for m in chain[1:-1]):
        raise ValueError(f"multi_dot takes two or more matrices, not {[*map(shown, chain)]}.")
    shapes = [[size or 1 for size in known_shape(m)] for m in chain]
    sizes = [math.prod(shapes[0][:-1]), *(s[-1] for s in shapes[:-1]), math.prod(shapes[-1][1:])]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """Return the cost of `chain[start:stop]`, and where to split it."""
        options = (
            (
                cheapest(start, k)[0]
                + cheapest(k, stop)[0]
                + sizes[start] * sizes[k] * sizes[stop],
                k,
            )
            for k in range(start + 1, stop)
        )
        return min(options, default=(0, start))

    def product(start: int, stop: int) -> Tensor:
        split = cheapest(start, stop)[1]
        return chain[start] if split == start else product(start, split) @ product(split, stop)

    return product(0, len(chain))
