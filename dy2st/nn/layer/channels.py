"""Layers that mix the channels of each position."""

from __future__ import annotations

from dy2st.nn import functional as F
from dy2st.nn.layer._forwarding import OfInput, Unary, forwards_to
from dy2st.nn.layer.base import Layer
from dy2st.tensor import Tensor
from dy2st.tensor.functions.arguments import shown

__all__ = ["LocalResponseNorm", "Maxout", "Softmax2D"]


@forwards_to(F.local_response_norm)
class LocalResponseNorm(OfInput):
    size: int
    alpha: float = 0.0001
    beta: float = 0.75
    k: float = 1.0
    data_format: str = "NCHW"
    name: str | None = None


@forwards_to(F.maxout, prefix="_")
class Maxout(Unary):
    groups: int
    axis: int = 1
    name: str | None = None


class Softmax2D(Layer):
    """Softmax over the channels of an image, or of a batch of them."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim not in (3, 4):
            raise ValueError(f"Softmax2D needs 3 or 4 axes, not the shape {shown(x)}.")
        return F.softmax(x, -3)
