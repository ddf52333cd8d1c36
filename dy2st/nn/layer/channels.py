"""Layers that mix the channels of each position."""

from __future__ import annotations

from dy2st.nn import functional as F
from dy2st.nn.layer.base import Layer
from dy2st.tensor import Tensor
from dy2st.tensor.functions.arguments import shown


class LocalResponseNorm(Layer):
    """`functional.local_response_norm` as a layer."""

    _nn_shown = ("_size", "_alpha", "_beta", "_k", "_data_format")

    def __init__(
        self,
        size: int,
        alpha: float = 0.0001,
        beta: float = 0.75,
        k: float = 1.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._size = size
        self._alpha = alpha
        self._beta = beta
        self._k = k
        self._data_format = data_format

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(
            input,
            size=self._size,
            alpha=self._alpha,
            beta=self._beta,
            k=self._k,
            data_format=self._data_format,
        )


class Maxout(Layer):
    """`functional.maxout` as a layer."""

    _nn_shown = ("_groups", "_axis")

    def __init__(self, groups: int, axis: int = 1, name: str | None = None) -> None:
        super().__init__()
        self._groups = groups
        self._axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return F.maxout(x, groups=self._groups, axis=self._axis)


class Softmax2D(Layer):
    """Softmax over the channels of an image, or of a batch of them."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim not in (3, 4):
            raise ValueError(f"Softmax2D needs 3 or 4 axes, not the shape {shown(x)}.")
        return F.softmax(x, -3)
