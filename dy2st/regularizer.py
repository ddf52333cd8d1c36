"""Penalties for an optimizer's `weight_decay`, or for the `regularizer` of a `ParamAttr`."""

from dataclasses import dataclass

__all__ = ["L1Decay", "L2Decay"]


@dataclass(frozen=True)
class L1Decay:
    """The penalty `coeff * abs(parameter).sum()`."""

    coeff: float = 0.0


@dataclass(frozen=True)
class L2Decay:
    """The penalty `coeff * (parameter ** 2).sum() / 2`."""

    coeff: float = 0.0
