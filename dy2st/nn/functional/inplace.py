"""Activations that write their result to their input."""

from __future__ import annotations

from dy2st.nn.functional import activation
from dy2st.nn.functional.activation import written_to
from dy2st.tensor import Tensor
from dy2st.tensor.engine.dtypes import DTypeLike

__all__ = ["elu_", "hardtanh_", "leaky_relu_", "softmax_", "tanh_", "thresholded_relu_"]


def elu_(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """`elu` in place."""
    return written_to(x, activation.elu(x, alpha))


def hardtanh_(x: Tensor, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Tensor:
    """`hardtanh` in place."""
    return written_to(x, activation.hardtanh(x, min, max))


def leaky_relu_(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """`leaky_relu` in place."""
    return written_to(x, activation.leaky_relu(x, negative_slope))


def softmax_(
    x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """`softmax` in place."""
    return written_to(x, activation.softmax(x, axis, dtype))


def tanh_(x: Tensor, name: str | None = None) -> Tensor:
    """`tanh` in place."""
    return written_to(x, activation.tanh(x))


def thresholded_relu_(
    x: Tensor, threshold: float = 1.0, value: float = 0.0, name: str | None = None
) -> Tensor:
    """`thresholded_relu` in place."""
    return written_to(x, activation.thresholded_relu(x, threshold, value))
