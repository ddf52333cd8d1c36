"""Pooling layers, and those that undo max pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from dy2st.nn import functional as F
from dy2st.nn._checks import DEFAULT_FORMAT, Sizes
from dy2st.nn._fields import declared
from dy2st.nn.functional._windows import Padding
from dy2st.nn.functional.pooling import Pooled
from dy2st.nn.layer._forwarding import Forwarding, Unary, forwards_to
from dy2st.tensor import Tensor

__all__ = [
    "AdaptiveAvgPool1D", "AdaptiveAvgPool2D", "AdaptiveAvgPool3D", "AdaptiveMaxPool1D",
    "AdaptiveMaxPool2D", "AdaptiveMaxPool3D", "AvgPool1D", "AvgPool2D", "AvgPool3D", "MaxPool1D",
    "MaxPool2D", "MaxPool3D", "MaxUnPool1D", "MaxUnPool2D", "MaxUnPool3D",
]  # fmt: skip


class _MaxPool(Forwarding):
    def forward(self, x: Tensor) -> Pooled: ...


@forwards_to(F.max_pool1d)
class MaxPool1D(_MaxPool):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Padding = 0
    return_mask: bool = False
    ceil_mode: bool = False
    name: str | None = None


@forwards_to(F.max_pool2d, kernel_size="ksize")
class MaxPool2D(_MaxPool):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Padding = 0
    return_mask: bool = False
    ceil_mode: bool = False
    data_format: str = "NCHW"
    name: str | None = None


@forwards_to(F.max_pool3d, kernel_size="ksize")
class MaxPool3D(_MaxPool):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Padding = 0
    return_mask: bool = False
    ceil_mode: bool = False
    data_format: str = "NCDHW"
    name: str | None = None


@forwards_to(F.avg_pool1d)
class AvgPool1D(Unary):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Padding = 0
    exclusive: bool = True
    ceil_mode: bool = False
    name: str | None = None


@forwards_to(F.avg_pool2d, kernel_size="ksize", divisor_override="divisor")
class AvgPool2D(Unary):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Padding = 0
    ceil_mode: bool = False
    exclusive: bool = True
    divisor_override: float | None = None
    data_format: str = "NCHW"
    name: str | None = None


@forwards_to(F.avg_pool3d, kernel_size="ksize", divisor_override="divisor")
class AvgPool3D(Unary):
    kernel_size: Sizes
    stride: Sizes | None = None
    padding: Padding = 0
    ceil_mode: bool = False
    exclusive: bool = True
    divisor_override: float | None = None
    data_format: str = "NCDHW"
    name: str | None = None


@forwards_to(F.adaptive_avg_pool1d)
class AdaptiveAvgPool1D(Unary):
    output_size: Sizes
    name: str | None = None


@forwards_to(F.adaptive_avg_pool2d, prefix="_")
class AdaptiveAvgPool2D(Unary):
    output_size: Sizes
    data_format: str = "NCHW"
    name: str | None = None


@forwards_to(F.adaptive_avg_pool3d, prefix="_")
class AdaptiveAvgPool3D(Unary):
    output_size: Sizes
    data_format: str = "NCDHW"
    name: str | None = None


@forwards_to(F.adaptive_max_pool1d)
class AdaptiveMaxPool1D(_MaxPool):
    output_size: Sizes
    return_mask: bool = False
    name: str | None = None


@forwards_to(F.adaptive_max_pool2d, prefix="_")
class AdaptiveMaxPool2D(_MaxPool):
    output_size: Sizes
    return_mask: bool = False
    name: str | None = None


@forwards_to(F.adaptive_max_pool3d, prefix="_")
class AdaptiveMaxPool3D(_MaxPool):
    output_size: Sizes
    return_mask: bool = False
    name: str | None = None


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
