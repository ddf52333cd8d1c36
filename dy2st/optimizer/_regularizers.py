"""Penalties on the size of parameters, applied by adding their gradient."""

from __future__ import annotations

from dataclasses import dataclass

from dy2st.tensor import Tensor, sign


@dataclass(frozen=True)
class L1Decay:
    """The penalty `coeff * abs(parameter).sum()`."""

    coeff: float = 0.0

    def _gradient(self, parameter: Tensor) -> Tensor:
        return self.coeff * sign(parameter)


@dataclass(frozen=True)
class L2Decay:
    """The penalty `coeff * (parameter ** 2).sum() / 2`."""

    coeff: float = 0.0

    def _gradient(self, parameter: Tensor) -> Tensor:
        return self.coeff * parameter
