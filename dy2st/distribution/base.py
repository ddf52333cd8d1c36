"""What all distributions share, and the table of divergences between them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

import dy2st.tensor as ops
from dy2st.tensor import Tensor
from dy2st.tensor.engine.dtypes import promote
from dy2st_core.ir.dtypes import computed_in, is_float
from dy2st_core.ir.refusals import require_real

# A parameter or a point: a tensor, an array, a number or a list.
Given = Tensor | np.ndarray | float | Sequence[Any]
_Rule = TypeVar("_Rule", bound=Callable[..., Tensor])


def as_parameters(*given: Given) -> list[Tensor]:
    """Float tensors of one shape and dtype. Python numbers take the dtype of the others."""
    require_real("A distribution", *(x.dtype for x in given if isinstance(x, (Tensor, np.ndarray))))
    typed = [x for x in given if isinstance(x, (Tensor, np.ndarray)) and is_float(x.dtype)]
    dtype = (
        functools.reduce(promote, [x.dtype for x in typed]) if typed else ops.get_default_dtype()
    )
    tensors = [as_point(x, dtype) for x in given]
    return list(ops.broadcast_tensors(tensors)) if len(tensors) > 1 else tensors


def as_point(value: Given, dtype: Any) -> Tensor:
    if not isinstance(value, Tensor):
        return ops.to_tensor(value, dtype)
    # The very tensor, if possible, so that a distribution follows a parameter as it trains.
    return value if value.dtype == dtype else value.astype(dtype)


def fine_uniform(shape: Sequence[int], like: Tensor) -> Tensor:
    """Draws from [0, 1) for a parameter. A half float has too few values to give rare events."""
    return ops.rand(shape, computed_in(like.dtype))


class Distribution:
    """A batch of distributions. A draw has the shape `[*shape, *batch_shape, *event_shape]`."""

    def __init__(self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = ()) -> None:
        self._batch_shape, self._event_shape = tuple(batch_shape), tuple(event_shape)

    @property
    def batch_shape(self) -> Sequence[int]:
        """The axes along which the distributions differ."""
        return self._batch_shape

    @property
    def event_shape(self) -> Sequence[int]:
        """The shape of one draw from one distribution."""
        return self._event_shape

    def _extend_shape(self, shape: Sequence[int]) -> list[int]:
        if not isinstance(shape, (list, tuple)):
            raise TypeError(f"The shape of a sample is a list, not a {type(shape).__name__}.")
        return [*shape, *self.batch_shape, *self.event_shape]

    def _lacks(self, member: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {member}.")

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def variance(self) -> Tensor:
        """The expected squared distance from the mean, for each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The root of the variance."""
        return self.variance.sqrt()

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        """Draw values that have no gradient."""
        return self.rsample(shape).detach()

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        """Draw values that can be differentiated by the parameters."""
        raise self._lacks("rsample")

    def log_prob(self, value: Given) -> Tensor:
        """The logarithm of the density, or of the mass, at `value`."""
        raise self._lacks("log_prob")

    def prob(self, value: Given) -> Tensor:
        """The density, or the mass, at `value`."""
        return self.log_prob(value).exp()

    def probs(self, value: Given) -> Tensor:
        """The same as `prob`."""
        return self.prob(value)

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        raise self._lacks("entropy")

    def kl_divergence(self, other: Distribution) -> Tensor:
        """The same as `kl_divergence(self, other)`."""
        return kl_divergence(self, other)


_rules: dict[tuple[type, type], Callable[..., Tensor]] = {}


def register_kl(cls_p: type[Distribution], cls_q: type[Distribution]) -> Callable[[_Rule], _Rule]:
    """Decorate `rule(p, q)`, which `kl_divergence` then uses for these classes and subclasses."""
    if not (issubclass(cls_p, Distribution) and issubclass(cls_q, Distribution)):
        raise TypeError("register_kl takes two subclasses of Distribution.")

    def register(rule: _Rule) -> _Rule:
        _rules[cls_p, cls_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` over draws from `p`, in closed form."""
    for first in type(p).__mro__:
        for second in type(q).__mro__:
            if (first, second) in _rules:
                return _rules[first, second](p, q)
    raise NotImplementedError(
        f"No divergence is known between {type(p).__name__} and {type(q).__name__}. "
        "Give one with register_kl."
    )
