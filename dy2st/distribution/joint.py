"""Distributions of several numbers at once."""

from __future__ import annotations

from collections.abc import Sequence

import dy2st.tensor as ops
from dy2st import linalg
from dy2st.distribution.base import Distribution, Given, as_parameters, as_point, register_kl
from dy2st.distribution.continuous import LOG_ROOT_TAU
from dy2st.nn._checks import sizes_differ
from dy2st.tensor import Tensor
from dy2st.tensor.functions.arguments import shown


class Independent(Distribution):
    """`base`, with its last `reinterpreted_batch_rank` batch axes taken as one event."""

    def __init__(self, base: Distribution, reinterpreted_batch_rank: int) -> None:
        batch, rank = base.batch_shape, reinterpreted_batch_rank
        if not 0 < rank <= len(batch):
            raise ValueError(f"A batch of {len(batch)} axes has no last {rank} to reinterpret.")
        self._base, self._axes = base, tuple(range(-rank, 0))
        super().__init__(batch[:-rank], [*batch[-rank:], *base.event_shape])

    @property
    def mean(self) -> Tensor:
        return self._base.mean

    @property
    def variance(self) -> Tensor:
        return self._base.variance

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._base.sample(shape)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._base.rsample(shape)

    def log_prob(self, value: Given) -> Tensor:
        return self._base.log_prob(value).sum(self._axes)

    def entropy(self) -> Tensor:
        return self._base.entropy().sum(self._axes)


class MultivariateNormal(Distribution):
    """The normal distribution of vectors about `loc`. Give one of the three matrices.

    `scale_tril` is the lower Cholesky factor of the covariance, and the precision is its inverse.
    """

    def __init__(
        self,
        loc: Given,
        covariance_matrix: Given | None = None,
        precision_matrix: Given | None = None,
        scale_tril: Given | None = None,
    ) -> None:
        given = [m for m in (covariance_matrix, precision_matrix, scale_tril) if m is not None]
        if len(given) != 1:
            raise ValueError("Give one of covariance_matrix, precision_matrix and scale_tril.")
        self.loc = as_parameters(loc)[0]
        if self.loc.ndim == 0:
            self.loc = self.loc.unsqueeze(0)
        matrix, width = as_point(given[0], self.loc.dtype), self.loc.shape[-1]
        if sizes_differ(matrix.shape[-2:], [width, width]):
            raise ValueError(
                f"A matrix of shape {shown(matrix)} does not fit a loc of shape {shown(self.loc)}."
            )
        if precision_matrix is not None:
            matrix = linalg.inv(matrix)
        self.scale_tril = matrix if scale_tril is not None else linalg.cholesky(matrix)
        super().__init__(self.mean.shape[:-1], [width])

    @property
    def covariance_matrix(self) -> Tensor:
        """The covariance of each pair of elements."""
        return self.scale_tril.tril() @ self.scale_tril.tril().mT

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        return linalg.inv(self.covariance_matrix)

    @property
    def mean(self) -> Tensor:
        return as_parameters(self.loc, self.scale_tril[..., 0])[0]

    @property
    def variance(self) -> Tensor:
        return as_parameters(self.loc, self.scale_tril.tril().square().sum(-1))[1]

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        noise = ops.randn([*self._extend_shape(shape), 1], self.loc.dtype)
        return self.loc + (self.scale_tril.tril() @ noise).squeeze(-1)

    def _whitened_square(self, columns: Tensor) -> Tensor:
        return linalg.triangular_solve(self.scale_tril, columns, upper=False).square().sum([-2, -1])

    def _log_normalizer(self) -> Tensor:
        return (self.scale_tril.diagonal(0, -2, -1).log() + LOG_ROOT_TAU).sum(-1)

    def log_prob(self, value: Given) -> Tensor:
        offset = (as_point(value, self.loc.dtype) - self.loc).unsqueeze(-1)
        return -self._whitened_square(offset) / 2 - self._log_normalizer()

    def entropy(self) -> Tensor:
        return (self._log_normalizer() + self.event_shape[0] / 2).expand(self.batch_shape)


@register_kl(Independent, Independent)
def _between_independents(p: Independent, q: Independent) -> Tensor:
    if p._axes != q._axes:
        raise ValueError("The two distributions must reinterpret as many axes as each other.")
    # A divergence of Categoricals ends in an axis of size 1, which the reshape drops.
    batch = as_parameters(p._base.entropy(), q._base.entropy())[0].shape
    return Distribution.kl_divergence(p._base, q._base).reshape(batch).sum(p._axes)


@register_kl(MultivariateNormal, MultivariateNormal)
def _between_multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    return q._whitened_square(p.scale_tril.tril()) / 2 - q.log_prob(p.loc) - p.entropy()
