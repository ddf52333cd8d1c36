"""Invertible functions, and the distribution of one's results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import dy2st.tensor as ops
from dy2st.distribution.base import Distribution
from dy2st.nn import functional as F
from dy2st.tensor import Tensor


def _summed(x: Tensor, axes: int) -> Tensor:
    return x.sum(list(range(-axes, 0))) if axes else x


class Transform:
    """A subclass defines `_forward`, `_inverse` and `_forward_log_det_jacobian`."""

    _event_rank = 0  # the last axes, which it takes as one

    def __call__(self, input: Any) -> Any:
        """Apply it to a tensor or a distribution. Given a transform, chain that after this one."""
        if isinstance(input, Distribution):
            return TransformedDistribution(input, [self])
        return (
            ChainTransform([self, input]) if isinstance(input, Transform) else self.forward(input)
        )

    def forward(self, x: Tensor) -> Tensor:
        """The function's result."""
        return self._forward(x)

    def inverse(self, y: Tensor) -> Tensor:
        """The `x` whose result is `y`."""
        return self._inverse(y)

    def forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        """The logarithm of how much the function stretches volume at `x`."""
        return self._forward_log_det_jacobian(x)

    def inverse_log_det_jacobian(self, y: Tensor) -> Tensor:
        """The same for the inverse, at `y`."""
        return -self.forward_log_det_jacobian(self.inverse(y))

    def _forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _forward().")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _inverse().")

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _forward_log_det_jacobian().")


class AffineTransform(Transform):
    """`loc + scale * x`."""

    def __init__(self, loc: Tensor, scale: Tensor) -> None:
        self.loc, self.scale = loc, scale

    def _forward(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self.scale.abs().log()


class ExpTransform(Transform):
    """`exp(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return x


class PowerTransform(Transform):
    """`x ** power`, for a positive `x`."""

    def __init__(self, power: Tensor) -> None:
        self.power = power

    def _forward(self, x: Tensor) -> Tensor:
        return x**self.power

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.power)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return (self.power * x ** (self.power - 1)).abs().log()


class SigmoidTransform(Transform):
    """`sigmoid(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return F.sigmoid(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log() - (-y).log1p()

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return F.log_sigmoid(x) + F.log_sigmoid(-x)


class TanhTransform(Transform):
    """`tanh(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return 2 * (math.log(2) - x + F.log_sigmoid(2 * x))


class IndependentTransform(Transform):
    """`base`, with `reinterpreted_batch_rank` more of the last axes taken as one event."""

    def __init__(self, base: Transform, reinterpreted_batch_rank: int) -> None:
        if reinterpreted_batch_rank <= 0:
            raise ValueError(f"The rank must be positive, not {reinterpreted_batch_rank}.")
        self._base, self._event_rank = base, base._event_rank + reinterpreted_batch_rank

    def _forward(self, x: Tensor) -> Tensor:
        return self._base.forward(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._base.inverse(y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return _log_stretch(self._base, x, self._event_rank)


def _log_stretch(transform: Transform, x: Tensor, rank: int) -> Tensor:
    """Of each event of `rank` axes. A constant stretch counts once for each element."""
    like = x[(..., *[0] * transform._event_rank)]
    stretch = transform.forward_log_det_jacobian(x) + ops.zeros_like(like)
    return _summed(stretch, rank - transform._event_rank)


class ChainTransform(Transform):
    """Each of `transforms` in turn."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        if not all(isinstance(transform, Transform) for transform in transforms):
            raise TypeError("Give a list of Transforms.")
        self.transforms = list(transforms)
        self._event_rank = max([0, *(transform._event_rank for transform in transforms)])

    def _forward(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform.forward(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for transform in reversed(self.transforms):
            y = transform.inverse(y)
        return y

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        total = _summed(ops.zeros_like(x), self._event_rank)
        for transform in self.transforms:
            total, x = total + _log_stretch(transform, x, self._event_rank), transform.forward(x)
        return total


class TransformedDistribution(Distribution):
    """The distribution of what `transforms` make of a draw from `base`."""

    def __init__(self, base: Distribution, transforms: Sequence[Transform]) -> None:
        self._base, self._chain = base, ChainTransform(transforms)
        own = [*base.batch_shape, *base.event_shape]
        shape = self._chain.forward(ops.ones(own)).shape
        if len(shape) != len(own):
            raise ValueError("The transforms' parameters have more axes than a draw of the base.")
        batch = len(shape) - max(len(base.event_shape), self._chain._event_rank)
        if batch < 0:
            raise ValueError("The transforms take more axes than a draw of the base has.")
        super().__init__(shape[:batch], shape[batch:])

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._chain.forward(self._base.sample(shape)).detach()

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._chain.forward(self._base.rsample(shape))

    def log_prob(self, value: Any) -> Tensor:
        x, rank = self._chain.inverse(value), len(self.event_shape)
        before = _summed(self._base.log_prob(x), rank - len(self._base.event_shape))
        return before - _log_stretch(self._chain, x, rank)
