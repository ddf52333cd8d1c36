"""Distributions of a choice."""

from __future__ import annotations

from collections.abc import Sequence

import dy2st.tensor as ops
from dy2st.distribution.base import (
    Distribution,
    Given,
    as_parameters,
    as_point,
    fine_uniform,
    register_kl,
)
from dy2st.nn import functional as F
from dy2st.nn.functional._primitives import in_range
from dy2st.tensor import Tensor
from dy2st.tensor.functions.arguments import require, shown
from dy2st_core.ir.dtypes import is_int


class Categorical(Distribution):
    """A choice along the last axis, with the probabilities `softmax(logits)`."""

    def __init__(self, logits: Given, name: str | None = None) -> None:
        (self.logits,) = as_parameters(logits)
        if self.logits.ndim == 0:
            raise ValueError("Categorical needs logits with an axis of classes, not a scalar.")
        super().__init__(self.logits.shape[:-1])

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        # Gumbel's trick. In float64, a draw of exactly 0 is too rare to matter.
        noise = ops.rand([*self._extend_shape(shape), self.logits.shape[-1]], "float64")
        return (self.logits.detach().astype("float64") - (-noise.log()).log()).argmax(-1)

    def log_prob(self, value: Given) -> Tensor:
        """The log-probabilities of the classes that the last axis of `value` lists.

        For one class in each row of a batch, give `value` a last axis of size 1. As in Paddle, a
        vector is looked up in every row.
        """
        ids = value if isinstance(value, Tensor) else ops.to_tensor(value)
        if not is_int(ids.dtype):
            raise TypeError(f"Categorical needs integer classes, not {ids.dtype}.")
        ids, table = in_range(ids.astype("int64"), self.logits.shape[-1]), self._log_table()
        if table.ndim == 1:
            return table[ids]
        if ids.ndim == 1:
            return table[..., ids]
        if ids.ndim != table.ndim:
            raise ValueError(
                f"Classes of shape {shown(ids)} do not fit logits of shape {shown(table)}. "
                "Give one axis, or as many as the logits have."
            )
        return ops.take_along_axis(table, ids, -1)

    def _log_table(self) -> Tensor:
        return F.log_softmax(self.logits, -1)

    def _expected(self, values: Tensor) -> Tensor:
        """The mean of a value for each class, to which a masked class adds 0 and not NaN."""
        chances = F.softmax(self.logits, -1)
        return (chances * ops.where(chances == 0, 0.0, values)).sum(-1)

    def entropy(self) -> Tensor:
        return self._expected(-self._log_table())


class Bernoulli(Distribution):
    """1 with the probability `probs`, and else 0."""

    probs: Tensor  # type: ignore[assignment]

    def __init__(self, probs: Given, name: str | None = None) -> None:
        (self.probs,) = as_parameters(probs)
        valid = ((self.probs >= 0) & (self.probs <= 1)).all()
        require(valid, ValueError, "A probability lies in [0, 1].")
        super().__init__(self.probs.shape)

    def _inside(self) -> Tensor:
        """`probs`, kept off 0 and 1 so that a saturated sigmoid gives a finite loss."""
        margin = float(ops.finfo(self.probs.dtype).eps)
        return self.probs.clip(margin, 1 - margin)

    @property
    def logits(self) -> Tensor:
        """The logarithm of the odds of a 1."""
        return self._inside().logit()

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        drawn = fine_uniform(self._extend_shape(shape), self.probs)
        return (drawn < as_point(self.probs, drawn.dtype)).astype(self.probs.dtype)

    def rsample(self, shape: Sequence[int] = (), temperature: float = 1.0) -> Tensor:
        """Draw logits whose sigmoid nears a draw of 0 or 1 as `temperature` falls."""
        noise = Bernoulli(fine_uniform(self._extend_shape(shape), self.probs)).logits
        return (self.logits + as_point(noise, self.probs.dtype)) / temperature

    def log_prob(self, value: Given) -> Tensor:
        point, p = as_point(value, self.probs.dtype), self._inside()
        return point * p.log() + (1 - point) * (-p).log1p()

    def entropy(self) -> Tensor:
        return -self.log_prob(self._inside())

    def cdf(self, value: Given) -> Tensor:
        """The probability of a draw of at most `value`."""
        point = as_point(value, self.probs.dtype)
        return ops.where(point < 0, 0.0, ops.where(point < 1, 1 - self.probs, 1.0))


class Multinomial(Distribution):
    """How often each class comes in `total_count` draws, with chances in proportion to `probs`."""

    probs: Tensor  # type: ignore[assignment]

    def __init__(self, total_count: int, probs: Given) -> None:
        (weights,) = as_parameters(probs)
        if total_count < 1 or weights.ndim == 0:
            raise ValueError("Multinomial needs a positive count, and an axis of classes.")
        self.total_count, self.probs = total_count, weights / weights.sum(-1, keepdim=True)
        super().__init__(weights.shape[:-1], weights.shape[-1:])

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        drawn = Categorical(self.probs.log()).sample([self.total_count, *shape])
        return F.one_hot(drawn, self.probs.shape[-1]).sum(0).astype(self.probs.dtype)

    def log_prob(self, value: Given) -> Tensor:
        counts = as_point(value, self.probs.dtype)
        terms = counts * ops.where(counts == 0, 1.0, self.probs).log() - (counts + 1).lgamma()
        return (counts.sum(-1) + 1).lgamma() + terms.sum(-1)


@register_kl(Categorical, Categorical)
def _between_categoricals(p: Categorical, q: Categorical) -> Tensor:
    return p._expected(p._log_table() - q._log_table()).unsqueeze(-1)  # Paddle keeps the axis


@register_kl(Bernoulli, Bernoulli)
def _between_bernoullis(p: Bernoulli, q: Bernoulli) -> Tensor:
    return -q.log_prob(p._inside()) - p.entropy()
