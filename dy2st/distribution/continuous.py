"""Distributions of one real number."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import dy2st.tensor as ops
from dy2st.distribution.base import (
    Distribution,
    Given,
    as_parameters,
    as_point,
    fine_uniform,
    register_kl,
)
from dy2st.nn._checks import refuse
from dy2st.tensor import Tensor

LOG_ROOT_TAU = 0.5 * math.log(math.tau)


class _Shifted(Distribution):
    """The distribution of `loc + scale * x`, for a fixed one of `x`."""

    def __init__(self, loc: Given, scale: Given) -> None:
        # Kept as given where they are tensors: broadcast now, they would miss later updates.
        both = as_parameters(loc, scale)
        self._loc, self._scale = as_point(loc, both[0].dtype), as_point(scale, both[0].dtype)
        super().__init__(both[0].shape)

    @property
    def loc(self) -> Tensor:
        """The centre, in the batch's shape."""
        return self._loc.expand(self.batch_shape)

    @property
    def scale(self) -> Tensor:
        """The width, in the batch's shape."""
        return self._scale.expand(self.batch_shape)

    @property
    def mean(self) -> Tensor:
        return self.loc

    def _standardized(self, value: Given) -> Tensor:
        return (as_point(value, self._loc.dtype) - self._loc) / self._scale


class Normal(_Shifted):
    """The normal distribution with the mean `loc` and the standard deviation `scale`."""

    def __init__(self, loc: Given, scale: Given, name: str | None = None) -> None:
        super().__init__(loc, scale)

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def sample(self, shape: Sequence[int] = (), seed: int = 0) -> Tensor:
        refuse("Normal.sample", seed=seed)
        return super().sample(shape)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._loc + self._scale * ops.randn(self._extend_shape(shape), self._loc.dtype)

    def log_prob(self, value: Given) -> Tensor:
        return -0.5 * self._standardized(value).square() - self._scale.log() - LOG_ROOT_TAU

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + LOG_ROOT_TAU)


class LogNormal(_Shifted):
    """The distribution of `exp(x)`, for `x` from `Normal(loc, scale)`."""

    @property
    def mean(self) -> Tensor:
        return (self._loc + self._scale.square() / 2).exp()

    @property
    def variance(self) -> Tensor:
        return self._scale.square().expm1() * self.mean.square()

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return Normal(self._loc, self._scale).rsample(shape).exp()

    def log_prob(self, value: Given) -> Tensor:
        point = as_point(value, self._loc.dtype)
        exponent = ops.where(point <= 0, 1.0, point).log()
        inside = Normal(self._loc, self._scale).log_prob(exponent) - exponent
        return ops.where(point <= 0, -math.inf, inside)

    def entropy(self) -> Tensor:
        return Normal(self._loc, self._scale).entropy() + self._loc


class Laplace(_Shifted):
    """The distribution whose density falls as `exp(-abs(x - loc) / scale)`."""

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        # The difference of two exponential draws, which unlike `icdf` is never infinite.
        waits = (-fine_uniform([2, *self._extend_shape(shape)], self._loc)).log1p()
        return self._loc + self._scale * as_point(waits[0] - waits[1], self._loc.dtype)

    def log_prob(self, value: Given) -> Tensor:
        return -self._standardized(value).abs() - (2 * self._scale).log()

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()

    def cdf(self, value: Given) -> Tensor:
        """The probability of a draw below `value`."""
        z = self._standardized(value)
        tail = 0.5 * ops.where(z < 0, z, -z).exp()
        return ops.where(z < 0, tail, 1 - tail)

    def icdf(self, value: Given) -> Tensor:
        """The inverse of `cdf`."""
        p = as_point(value, self._loc.dtype)
        z = (2 * ops.where(p < 0.5, p, 1 - p)).log()
        return self._loc + self._scale * ops.where(p < 0.5, z, -z)


class Gumbel(_Shifted):
    """The distribution whose `cdf` is `exp(-exp(-(x - loc) / scale))`."""

    @property
    def mean(self) -> Tensor:
        return self._loc + self._scale * np.euler_gamma

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * (math.pi**2 / 6)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        # In float64, a draw of exactly 0 is too rare to matter.
        noise = -(-ops.rand(self._extend_shape(shape), "float64").log()).log()
        return self._loc + self._scale * as_point(noise, self._loc.dtype)

    def log_prob(self, value: Given) -> Tensor:
        z = self._standardized(value)
        return -z - (-z).exp() - self._scale.log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + np.euler_gamma)

    def cdf(self, value: Given) -> Tensor:
        """The probability of a draw below `value`."""
        return (-(-self._standardized(value)).exp()).exp()


class Cauchy(_Shifted):
    """The distribution whose density falls as `1 / (1 + ((x - loc) / scale) ** 2)`."""

    def __init__(self, loc: Given, scale: Given, name: str | None = None) -> None:
        super().__init__(loc, scale)

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        angle = math.pi * (fine_uniform(self._extend_shape(shape), self._loc) - 0.5)
        return self._loc + self._scale * as_point(angle.tan(), self._loc.dtype)

    def log_prob(self, value: Given) -> Tensor:
        return -self._standardized(value).square().log1p() - (math.pi * self._scale).log()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()

    def cdf(self, value: Given) -> Tensor:
        """The probability of a draw below `value`."""
        return self._standardized(value).atan() / math.pi + 0.5


class Uniform(Distribution):
    """The even distribution over `[low, high)`."""

    def __init__(self, low: Given, high: Given, name: str | None = None) -> None:
        both = as_parameters(low, high)
        self.low, self.high = as_point(low, both[0].dtype), as_point(high, both[0].dtype)
        super().__init__(both[0].shape)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def sample(self, shape: Sequence[int] = (), seed: int = 0) -> Tensor:
        refuse("Uniform.sample", seed=seed)
        return super().sample(shape)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        unit = ops.rand(self._extend_shape(shape), self.low.dtype)
        return self.low + unit * (self.high - self.low)

    def log_prob(self, value: Given) -> Tensor:
        point = as_point(value, self.low.dtype)
        return ops.where((self.low <= point) & (point < self.high), -self.entropy(), -math.inf)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class Exponential(Distribution):
    """The distribution of the wait for an event that comes `rate` times in a unit of time."""

    def __init__(self, rate: Given) -> None:
        (self.rate,) = as_parameters(rate)
        super().__init__(self.rate.shape)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def variance(self) -> Tensor:
        return 1 / self.rate.square()

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        waits = -(-fine_uniform(self._extend_shape(shape), self.rate)).log1p()
        return as_point(waits, self.rate.dtype) / self.rate

    def log_prob(self, value: Given) -> Tensor:
        point = as_point(value, self.rate.dtype)
        return ops.where(point < 0, -math.inf, self.rate.log() - self.rate * point)

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    def cdf(self, value: Given) -> Tensor:
        """The probability of a draw below `value`."""
        return -(-self.rate * as_point(value, self.rate.dtype).clip(min=0)).expm1()

    def icdf(self, value: Given) -> Tensor:
        """The inverse of `cdf`."""
        return -(-as_point(value, self.rate.dtype)).log1p() / self.rate


@register_kl(Normal, Normal)
@register_kl(LogNormal, LogNormal)
def _between_normals(p: _Shifted, q: _Shifted) -> Tensor:
    ratio = p._scale / q._scale
    return (ratio.square() + q._standardized(p._loc).square() - 1) / 2 - ratio.log()


@register_kl(Laplace, Laplace)
def _between_laplaces(p: Laplace, q: Laplace) -> Tensor:
    ratio, distance = p._scale / q._scale, (p._loc - q._loc).abs()
    return ratio * (-distance / p._scale).exp() + distance / q._scale - ratio.log() - 1


@register_kl(Uniform, Uniform)
def _between_uniforms(p: Uniform, q: Uniform) -> Tensor:
    return ops.where((q.low <= p.low) & (p.high <= q.high), q.entropy() - p.entropy(), math.inf)


@register_kl(Exponential, Exponential)
def _between_exponentials(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - ratio.log() - 1


@register_kl(Cauchy, Cauchy)
def _between_cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    apart = (p._scale + q._scale).square() + (p._loc - q._loc).square()
    return (apart / (4 * p._scale * q._scale)).log()
