"""Penalties for an optimizer's `weight_decay`, or for the `regularizer` of a `ParamAttr`."""

from dy2st.optimizer._regularizers import L1Decay, L2Decay

__all__ = ["L1Decay", "L2Decay"]
