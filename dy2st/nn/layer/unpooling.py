"""Layers that undo max pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from dy2st.nn import functional as F
from dy2st.nn._checks import DEFAULT_FORMAT, Sizes
from dy2st.nn._fields import declared
from dy2st.nn.layer._forwarding import Forwarding, forwards_to
from dy2st.tensor import Tensor

__all__ = ["MaxUnPool1D", "MaxUnPool2D", "MaxUnPool3D"]


@declared(kernel_size="ksize")
class _MaxUnPool(Forwarding):
    _axes: ClassVar[int]
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Sizes = 0
    data_format: str | None = None
    output_size: Sequence[int] | None = None
    name: str | None = None

    def _accept_settings(self) -> None:
        self.data_format = self.data_format or DEFAULT_FORMAT[self._axes]

    def forward(self, x: Tensor, indices: Tensor) -> Tensor: ...


@forwards_to(F.max_unpool1d)
class MaxUnPool1D(_MaxUnPool):
    _axes = 1


@forwards_to(F.max_unpool2d)
class MaxUnPool2D(_MaxUnPool):
    _axes = 2


@forwards_to(F.max_unpool3d)
class MaxUnPool3D(_MaxUnPool):
    _axes = 3
