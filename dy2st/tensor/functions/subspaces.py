"""Orthonormal bases: from Householder reflections, and of a matrix's dominant range."""

from __future__ import annotations

from dy2st.tensor.engine.promotion import inexact, promoted
from dy2st.tensor.functions.arguments import Size, as_size, both, require, shown, smaller
from dy2st.tensor.functions.complexes import adjoint
from dy2st.tensor.functions.creation import eye
from dy2st.tensor.functions.decompositions import qr, svd, triangular_solve
from dy2st.tensor.functions.matrices import tril
from dy2st.tensor.functions.random import randn
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir.dtypes import real_of

METHODS = LINALG = "householder_product ormqr pca_lowrank svd_lowrank"
WITHOUT_ALIASES = ""


def _reflected(name: str, x: Tensor, tau: Tensor, y: Tensor, undo: bool) -> Tensor:
    """`Q @ y`, with all reflections at once: `Q` is `I - V @ T @ V.mH` for a triangular `T`."""
    x, tau, y = promoted(inexact(x), inexact(tau), inexact(y))
    message = f"{name} cannot apply the reflections {shown(x)} and {shown(tau)} to {shown(y)}."
    require(x.ndim == tau.ndim + 1 >= 2 and y.ndim >= 2, ValueError, message)
    (rows, columns), count = x.shape[-2:], tau.shape[-1]
    require(both(count <= smaller(rows, columns), y.shape[-2] == rows), ValueError, message)
    vectors = tril(x[..., :count], -1) + eye(rows, count, x.dtype)
    scaled = adjoint(vectors) * (tau.conj() if undo else tau).unsqueeze(-1)
    shares = triangular_solve(scaled @ vectors, scaled @ y, not undo, unitriangular=True)
    return y - vectors @ shares


def householder_product(x: Tensor, tau: Tensor, name: str | None = None) -> Tensor:
    """Return the leading columns of the product of the reflections `I - tau[i] * v @ v.mH`.

    Each `v` is zeros, a one on the diagonal, and then the rest of column `i` of `x`.
    """
    x = inexact(x)
    message = f"householder_product takes square or tall matrices, not the shape {shown(x)}."
    require(x.ndim >= 2 and x.shape[-2] >= x.shape[-1], ValueError, message)
    return _reflected("householder_product", x, tau, eye(x.shape[-2], x.shape[-1], x.dtype), False)


def ormqr(
    x: Tensor,
    tau: Tensor,
    y: Tensor,
    left: bool = True,
    transpose: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return `Q @ y`, or `y @ Q`, where `Q` is a whole `householder_product` or its adjoint."""
    if left:
        return _reflected("ormqr", x, tau, y, bool(transpose))
    return adjoint(_reflected("ormqr", x, tau, adjoint(y), not transpose))


def svd_lowrank(
    x: Tensor,
    q: int | None = None,
    niter: int = 2,
    M: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `u`, `s` and `v` of rank `q` (6 by default), with `u @ diag(s) @ v.mH` near `x - M`.

    It draws random numbers. This is algorithms 4.4 and 5.1 of Halko, Martinsson and Tropp (2011).
    """
    x = inexact(x) if M is None else inexact(x) - M
    if x.ndim < 2:
        raise ValueError(f"A low-rank factorisation takes matrices, not the shape {shown(x)}.")
    most = smaller(*x.shape[-2:])
    rank: Size = smaller(6, most) if q is None else as_size(q)
    message = f"q must be from 0 to the shorter side of {shown(x)}, and niter at least 0."
    require(both(rank >= 0, rank <= most, niter >= 0), ValueError, message)
    basis = qr(x @ randn([x.shape[-1], rank], real_of(x.dtype)).astype(x.dtype))[0]
    for _ in range(niter):
        basis = qr(x @ qr(adjoint(x) @ basis)[0])[0]
    u, s, vh = svd(adjoint(basis) @ x)
    return basis @ u, s, adjoint(vh)


def pca_lowrank(
    x: Tensor, q: int | None = None, center: bool = True, niter: int = 2, name: str | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of the rows of `x` less their mean. The columns of `v` are the components."""
    x = inexact(x)
    return svd_lowrank(x, q, niter, x.mean(-2, keepdim=True) if center and x.ndim > 1 else None)
