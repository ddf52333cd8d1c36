"""Relatives of dropout."""

from __future__ import annotations

import dy2st.tensor as ops
from dy2st.nn.functional._arguments import takes_arrays
from dy2st.nn.functional._axes import check_float
from dy2st.nn.functional.common import dropout
from dy2st.tensor import Tensor
from dy2st.tensor.engine.halves import in_float32
from dy2st.tensor.engine.promotion import unaliased
from dy2st.tensor.functions.arguments import require, shown
from dy2st.tensor.functions.random import drawn_for

__all__ = ["alpha_dropout", "dropout1d", "feature_alpha_dropout", "rrelu"]

_SELU_FLOOR = -1.7580993408473766  # its limit at minus infinity


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of `[batch, channels, length]` or `[channels, length]`."""
    if input.ndim not in (2, 3):
        raise ValueError(f"dropout1d needs 2 or 3 axes, not the shape {shown(input)}.")
    return dropout(input, p, list(range(input.ndim - 1)), training, inplace)


@in_float32
def _saturated(x: Tensor, p: float, training: bool, varying_axes: int) -> Tensor:
    check_float("alpha_dropout", x)
    require((p >= 0) & (p <= 1), ValueError, "The probability of dropout must be between 0 and 1.")
    if not training:
        return unaliased(x)
    with drawn_for(x._layout):
        kept = ops.rand([*x.shape[:varying_axes], *[1] * (x.ndim - varying_axes)], "float32") >= p
    # At p = 1 the result is zero; the added term only keeps the scale finite.
    scale: float = ((1 - p) * (1 + p * _SELU_FLOOR**2) + (p == 1)) ** -0.5
    return (ops.where(kept, x, _SELU_FLOOR) - p * _SELU_FLOOR) * scale


def alpha_dropout(
    x: Tensor, p: float = 0.5, training: bool = True, name: str | None = None
) -> Tensor:
    """Dropout for SELU networks, which keeps a mean of 0 and a variance of 1."""
    return _saturated(x, p, training, x.ndim)


def feature_alpha_dropout(
    x: Tensor, p: float = 0.5, training: bool = True, name: str | None = None
) -> Tensor:
    """`alpha_dropout` of whole channels, which are on axis 1."""
    if x.ndim < 2:
        raise ValueError(f"feature_alpha_dropout needs channels, which {shown(x)} lacks.")
    return _saturated(x, p, training, 2)


@takes_arrays
@in_float32
def rrelu(
    x: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = True,
    name: str | None = None,
) -> Tensor:
    """`leaky_relu` with slopes drawn between `lower` and `upper`; outside training, their mean."""
    check_float("rrelu", x)
    if not 0 <= lower <= upper <= 1:
        raise ValueError(f"rrelu needs 0 <= lower <= upper <= 1, not {lower} and {upper}.")
    with drawn_for(x._layout):
        slope = ops.uniform(x.shape, x.dtype, lower, upper) if training else (lower + upper) / 2
    return ops.where(x >= 0, x, x * slope)
