"""Relatives of dropout, as layers."""

from __future__ import annotations

from dy2st.nn import functional as F
from dy2st.nn.layer.base import Layer
from dy2st.tensor import Tensor


class AlphaDropout(Layer):
    """`functional.alpha_dropout` as a layer."""

    _nn_shown = ("_p",)

    def __init__(self, p: float = 0.5, name: str | None = None) -> None:
        super().__init__()
        self._p = p

    def forward(self, input: Tensor) -> Tensor:
        return F.alpha_dropout(input, p=self._p, training=self.training)


class FeatureAlphaDropout(Layer):
    """`functional.feature_alpha_dropout` as a layer."""

    _nn_shown = ("_p",)

    def __init__(self, p: float = 0.5, name: str | None = None) -> None:
        super().__init__()
        self._p = p

    def forward(self, input: Tensor) -> Tensor:
        return F.feature_alpha_dropout(input, p=self._p, training=self.training)


class RReLU(Layer):
    """`functional.rrelu` as a layer."""

    _nn_shown = ("_lower", "_upper")

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, name: str | None = None) -> None:
        super().__init__()
        self._lower = lower
        self._upper = upper

    def forward(self, x: Tensor) -> Tensor:
        return F.rrelu(x, lower=self._lower, upper=self._upper, training=self.training)
