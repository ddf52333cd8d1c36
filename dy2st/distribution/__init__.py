"""Probability distributions: draws, densities, entropies and divergences."""

from dy2st.distribution.base import Distribution, kl_divergence, register_kl
from dy2st.distribution.continuous import (
    Cauchy,
    Exponential,
    Gumbel,
    Laplace,
    LogNormal,
    Normal,
    Uniform,
)
from dy2st.distribution.discrete import Bernoulli, Categorical, Multinomial
from dy2st.distribution.gammas import Beta, Chi2, Dirichlet, Gamma, StudentT
from dy2st.distribution.joint import Independent, MultivariateNormal
from dy2st.distribution.transforms import (
    AffineTransform,
    ChainTransform,
    ExpTransform,
    IndependentTransform,
    PowerTransform,
    SigmoidTransform,
    TanhTransform,
    Transform,
    TransformedDistribution,
)

__all__ = [
    "AffineTransform", "Bernoulli", "Beta", "Categorical", "Cauchy", "ChainTransform", "Chi2",
    "Dirichlet", "Distribution", "ExpTransform", "Exponential", "Gamma", "Gumbel", "Independent",
    "IndependentTransform", "Laplace", "LogNormal", "Multinomial", "MultivariateNormal", "Normal",
    "PowerTransform", "SigmoidTransform", "StudentT", "TanhTransform", "Transform",
    "TransformedDistribution", "Uniform", "kl_divergence", "register_kl",
]  # fmt: skip
