"""The gamma distribution, and those that are drawn by way of it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import dy2st.tensor as ops
from dy2st.distribution.base import Distribution, Given, as_parameters, as_point, register_kl
from dy2st.distribution.continuous import _Shifted
from dy2st.tensor import Tensor
from dy2st.tensor.functions.arguments import require

_PROPOSALS = 10  # Each is accepted at least 19 times in 20.
_NODES, _SPACING = 64, 0.1


def _positive(*given: Given) -> list[Tensor]:
    both = as_parameters(*given)
    for x in both:
        require((x > 0).all(), ValueError, "This distribution's parameters must be positive.")
    # Kept as given where they are tensors: broadcast now, they would miss later updates.
    return [as_point(x, both[0].dtype) for x in given]


def _log_gamma_draws(concentration: Tensor, shape: Sequence[int]) -> Tensor:
    """The logarithms of draws at rate 1, in float64, by Marsaglia and Tsang's method.

    It draws at `concentration + 1`, where the method holds, and a uniform power brings that down.
    """
    given = concentration.astype("float64").expand(shape)
    a = given.detach()
    d, z = a + 2 / 3, ops.randn([_PROPOSALS, *shape], "float64")
    cube = (1 + z / (9 * d).sqrt()).clip(min=1e-100) ** 3
    accepted = ops.rand(z.shape, "float64").log() < z * z / 2 + d * (1 - cube + cube.log())
    first = accepted.astype("int32").argmax(0, keepdim=True)
    drawn = (d * ops.take_along_axis(cube, first, 0)[0]).log()
    drawn = drawn + (-ops.rand(shape, "float64")).log1p() / a
    return drawn if given.stop_gradient else drawn + (given - a) * _slope(a, drawn)


def _slope(a: Tensor, log_x: Tensor) -> Tensor:
    """How `log_x` moves with `a` while its quantile stays: an integral over its nearer tail."""
    steps = (ops.arange(_NODES).astype("float64") - _NODES / 2) * _SPACING
    steps = steps.reshape([_NODES] + [1] * a.ndim)
    x = log_x.exp()
    side = ops.where(x < a + 1, -1.0, 1.0)
    u = side * (math.pi / 2 * steps.sinh()).exp() / ((a - x).abs() + x.sqrt())
    u = u.clip(max=100)  # long after the density has come to 0
    density = (a * u - x * u.expm1()).exp()
    terms = (log_x + u - a.digamma()) * density * u * steps.cosh()
    return terms.sum(0) * (math.pi / 2 * _SPACING)


def _above_zero(log_x: Tensor, like: Tensor) -> Tensor:
    return as_point(log_x.exp().clip(min=ops.finfo(like.dtype).tiny), like.dtype)


def _times_log(factor: Tensor, x: Tensor) -> Tensor:
    return factor * ops.where((factor == 0) & (x == 0), 1.0, x).log()


class Gamma(Distribution):
    """The distribution whose density goes as `x ** (concentration - 1) * exp(-rate * x)`."""

    def __init__(self, concentration: Given, rate: Given) -> None:
        self.concentration, self.rate = _positive(concentration, rate)
        super().__init__(self.mean.shape)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate.square()

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        drawn = _log_gamma_draws(self.concentration, self._extend_shape(shape))
        return _above_zero(drawn - self.rate.log(), self.rate)

    def log_prob(self, value: Given) -> Tensor:
        x, a = as_point(value, self.rate.dtype), self.concentration
        inside = a * self.rate.log() + _times_log(a - 1, x.abs()) - self.rate * x - a.lgamma()
        return ops.where(x < 0, -math.inf, inside)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()


class Chi2(Gamma):
    """The distribution of the sum of `df` squares of standard normal draws."""

    def __init__(self, df: Given) -> None:
        (self.df,) = as_parameters(df)
        super().__init__(self.df / 2, 0.5)


class Dirichlet(Distribution):
    """A distribution of probabilities along the last axis, in proportion to `concentration`."""

    def __init__(self, concentration: Given) -> None:
        (self.concentration,) = _positive(concentration)
        if self.concentration.ndim == 0:
            raise ValueError("Dirichlet needs a concentration with an axis of classes.")
        super().__init__(self.concentration.shape[:-1], self.concentration.shape[-1:])

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        drawn = _log_gamma_draws(self.concentration, self._extend_shape(shape))
        return _above_zero(drawn - drawn.logsumexp(-1, keepdim=True), self.concentration)

    def _log_normalizer(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _cross_entropy(self, other: Dirichlet) -> Tensor:
        a = self.concentration
        mean_log = a.digamma() - a.sum(-1, keepdim=True).digamma()
        return other._log_normalizer() - ((other.concentration - 1) * mean_log).sum(-1)

    def log_prob(self, value: Given) -> Tensor:
        x = as_point(value, self.concentration.dtype)
        return _times_log(self.concentration - 1, x).sum(-1) - self._log_normalizer()

    def entropy(self) -> Tensor:
        return self._cross_entropy(self)


class Beta(Distribution):
    """The distribution whose density goes as `x ** (alpha - 1) * (1 - x) ** (beta - 1)`."""

    def __init__(self, alpha: Given, beta: Given) -> None:
        self.alpha, self.beta = _positive(alpha, beta)
        super().__init__(self.mean.shape)

    def _pair(self) -> Dirichlet:
        return Dirichlet(ops.stack(as_parameters(self.alpha, self.beta), -1))

    @property
    def mean(self) -> Tensor:
        return self.alpha / (self.alpha + self.beta)

    @property
    def variance(self) -> Tensor:
        return self._pair().variance[..., 0]

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        # Below 1, where the density may be infinite.
        return self._pair().rsample(shape)[..., 0].clip(max=1 - ops.finfo(self.beta.dtype).eps / 2)

    def log_prob(self, value: Given) -> Tensor:
        x = as_point(value, self.alpha.dtype)
        inside = self._pair().log_prob(ops.stack([x, 1 - x], -1).abs())
        return ops.where((x < 0) | (x > 1), -math.inf, inside)

    def entropy(self) -> Tensor:
        return self._pair().entropy()


class StudentT(_Shifted):
    """Student's distribution with `df` degrees of freedom, scaled and shifted."""

    def __init__(self, df: Given, loc: Given, scale: Given, name: str | None = None) -> None:
        like = as_parameters(df, loc, scale)[0]
        super().__init__(as_point(loc, like.dtype), as_point(scale, like.dtype))
        (self.df,) = _positive(as_point(df, like.dtype))
        self._batch_shape = tuple(like.shape)

    @property
    def mean(self) -> Tensor:
        return ops.where(self.df > 1, self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / ops.where(self.df > 2, self.df - 2, 1.0)
        return ops.where(self.df > 2, finite, ops.where(self.df > 1, math.inf, self.mean))

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        sizes = self._extend_shape(shape)
        spread = ((self.df / 2).log() - _log_gamma_draws(self.df / 2, sizes)) / 2
        drawn = ops.randn(sizes, "float64") * spread.exp()
        return self._loc + self._scale * as_point(drawn, self._loc.dtype)

    def _log_normalizer(self) -> Tensor:
        gammas = (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()
        return self.scale.log() + (math.pi * self.df).log() / 2 + gammas

    def log_prob(self, value: Given) -> Tensor:
        falling = (self._standardized(value).square() / self.df).log1p()
        return -(self.df + 1) / 2 * falling - self._log_normalizer()

    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return half * (half.digamma() - (self.df / 2).digamma()) + self._log_normalizer()


@register_kl(Gamma, Gamma)
def _between_gammas(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() - a.lgamma() + b.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _between_dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    return p._cross_entropy(q) - p.entropy()


@register_kl(Beta, Beta)
def _between_betas(p: Beta, q: Beta) -> Tensor:
    return _between_dirichlets(p._pair(), q._pair())
