"""Layers that undo max pooling."""

from __future__ import annotations

from collections.abc import Sequence

from dy2st.nn import functional as F
from dy2st.nn._checks import Sizes
from dy2st.nn.layer.base import Layer
from dy2st.tensor import Tensor

__all__ = ["MaxUnPool1D", "MaxUnPool2D", "MaxUnPool3D"]


class _MaxUnPool(Layer):
    _format: str
    _nn_shown = ("_kernel_size", "_stride", "_padding", "_output_size")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        data_format: str | None = None,
        output_size: Sequence[int] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._kernel_size, self._stride, self._padding = kernel_size, stride, padding
        self._data_format, self._output_size = data_format or self._format, output_size

    def _settings(self) -> tuple[Sizes, Sizes | None, Sizes, str, Sequence[int] | None]:
        return self._kernel_size, self._stride, self._padding, self._data_format, self._output_size


class MaxUnPool1D(_MaxUnPool):
    """`functional.max_unpool1d` as a layer."""

    _format = "NCL"

    def forward(self, x: Tensor, indices: Tensor) -> Tensor:
        return F.max_unpool1d(x, indices, *self._settings())


class MaxUnPool2D(_MaxUnPool):
    """`functional.max_unpool2d` as a layer."""

    _format = "NCHW"

    def forward(self, x: Tensor, indices: Tensor) -> Tensor:
        return F.max_unpool2d(x, indices, *self._settings())


class MaxUnPool3D(_MaxUnPool):
    """`functional.max_unpool3d` as a layer."""

    _format = "NCDHW"

    def forward(self, x: Tensor, indices: Tensor) -> Tensor:
        return F.max_unpool3d(x, indices, *self._settings())
