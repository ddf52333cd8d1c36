"""Relatives of dropout, as layers."""

from __future__ import annotations

from dy2st.nn import functional as F
from dy2st.nn.layer._forwarding import Forwarding, forwarded, forwards_to
from dy2st.tensor import Tensor

__all__ = ["AlphaDropout", "FeatureAlphaDropout", "RReLU"]


class _AlphaDropout(Forwarding):
    def forward(self, input: Tensor) -> Tensor:
        return forwarded(self, input, training=self.training)


@forwards_to(F.alpha_dropout)
class AlphaDropout(_AlphaDropout):
    p: float = 0.5
    name: str | None = None


@forwards_to(F.feature_alpha_dropout)
class FeatureAlphaDropout(_AlphaDropout):
    p: float = 0.5
    name: str | None = None


@forwards_to(F.rrelu)
class RReLU(Forwarding):
    lower: float = 1 / 8
    upper: float = 1 / 3
    name: str | None = None

    def forward(self, x: Tensor) -> Tensor:
        return forwarded(self, x, training=self.training)
