"""Penalties on the size of parameters, applied by adding their gradient."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class L1Decay:
    """The penalty `coeff * abs(parameter).sum()`."""

    coeff: float = 0.0


@dataclass(frozen=True)
class L2Decay:
    """The penalty `coeff * (parameter ** 2).sum() / 2`."""

    coeff: float = 0.0
