"""Relatives of dropout, as layers."""

from __future__ import annotations

from dy2st.nn import functional as F
from dy2st.nn.layer._forwarding import OfInput, Unary, forwards_to

__all__ = ["AlphaDropout", "FeatureAlphaDropout", "RReLU"]


@forwards_to(F.alpha_dropout)
class AlphaDropout(OfInput):
    p: float = 0.5
    name: str | None = None


@forwards_to(F.feature_alpha_dropout)
class FeatureAlphaDropout(OfInput):
    p: float = 0.5
    name: str | None = None


@forwards_to(F.rrelu, prefix="_")
class RReLU(Unary):
    lower: float = 1 / 8
    upper: float = 1 / 3
    name: str | None = None
