"""Probability distributions: draws, densities, entropies and divergences."""

from dy2st.distribution.base import Distribution, kl_divergence, register_kl
from dy2st.distribution.continuous import Exponential, Laplace, LogNormal, Normal, Uniform
from dy2st.distribution.discrete import Bernoulli, Categorical
from dy2st.distribution.joint import Independent, MultivariateNormal

__all__ = [
    "Bernoulli", "Categorical", "Distribution", "Exponential", "Independent", "Laplace",
    "LogNormal", "MultivariateNormal", "Normal", "Uniform", "kl_divergence", "register_kl",
]  # fmt: skip
