"""Pooling layers."""

from __future__ import annotations

from dy2st.nn import functional as F
from dy2st.nn._checks import Sizes
from dy2st.nn.functional._windows import Padding
from dy2st.nn.functional.pooling import Pooled
from dy2st.nn.layer.base import Layer
from dy2st.tensor import Tensor


class MaxPool1D(Layer):
    """`functional.max_pool1d` as a layer."""

    _nn_shown = ("_kernel_size", "_stride", "_padding", "_return_mask", "_ceil_mode")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._kernel_size = kernel_size
        self._stride = stride
        self._padding = padding
        self._return_mask = return_mask
        self._ceil_mode = ceil_mode

    def forward(self, x: Tensor) -> Pooled:
        return F.max_pool1d(
            x,
            kernel_size=self._kernel_size,
            stride=self._stride,
            padding=self._padding,
            return_mask=self._return_mask,
            ceil_mode=self._ceil_mode,
        )


class MaxPool2D(Layer):
    """`functional.max_pool2d` as a layer."""

    _nn_shown = (
        "_kernel_size",
        "_stride",
        "_padding",
        "_return_mask",
        "_ceil_mode",
        "_data_format",
    )

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._kernel_size = kernel_size
        self._stride = stride
        self._padding = padding
        self._return_mask = return_mask
        self._ceil_mode = ceil_mode
        self._data_format = data_format

    def forward(self, x: Tensor) -> Pooled:
        return F.max_pool2d(
            x,
            kernel_size=self._kernel_size,
            stride=self._stride,
            padding=self._padding,
            return_mask=self._return_mask,
            ceil_mode=self._ceil_mode,
            data_format=self._data_format,
        )


class MaxPool3D(Layer):
    """`functional.max_pool3d` as a layer."""

    _nn_shown = (
        "_kernel_size",
        "_stride",
        "_padding",
        "_return_mask",
        "_ceil_mode",
        "_data_format",
    )

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._kernel_size = kernel_size
        self._stride = stride
        self._padding = padding
        self._return_mask = return_mask
        self._ceil_mode = ceil_mode
        self._data_format = data_format

    def forward(self, x: Tensor) -> Pooled:
        return F.max_pool3d(
            x,
            kernel_size=self._kernel_size,
            stride=self._stride,
            padding=self._padding,
            return_mask=self._return_mask,
            ceil_mode=self._ceil_mode,
            data_format=self._data_format,
        )


class AvgPool1D(Layer):
    """`functional.avg_pool1d` as a layer."""

    _nn_shown = ("_kernel_size", "_stride", "_padding", "_exclusive", "_ceil_mode")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        exclusive: bool = True,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._kernel_size = kernel_size
        self._stride = stride
        self._padding = padding
        self._exclusive = exclusive
        self._ceil_mode = ceil_mode

    def forward(self, x: Tensor) -> Tensor:
        return F.avg_pool1d(
            x,
            kernel_size=self._kernel_size,
            stride=self._stride,
            padding=self._padding,
            exclusive=self._exclusive,
            ceil_mode=self._ceil_mode,
        )


class AvgPool2D(Layer):
    """`functional.avg_pool2d` as a layer."""

    _nn_shown = (
        "_kernel_size",
        "_stride",
        "_padding",
        "_ceil_mode",
        "_exclusive",
        "_divisor_override",
        "_data_format",
    )

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._kernel_size = kernel_size
        self._stride = stride
        self._padding = padding
        self._ceil_mode = ceil_mode
        self._exclusive = exclusive
        self._divisor_override = divisor_override
        self._data_format = data_format

    def forward(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(
            x,
            kernel_size=self._kernel_size,
            stride=self._stride,
            padding=self._padding,
            ceil_mode=self._ceil_mode,
            exclusive=self._exclusive,
            divisor_override=self._divisor_override,
            data_format=self._data_format,
        )


class AvgPool3D(Layer):
    """`functional.avg_pool3d` as a layer."""

    _nn_shown = (
        "_kernel_size",
        "_stride",
        "_padding",
        "_ceil_mode",
        "_exclusive",
        "_divisor_override",
        "_data_format",
    )

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._kernel_size = kernel_size
        self._stride = stride
        self._padding = padding
        self._ceil_mode = ceil_mode
        self._exclusive = exclusive
        self._divisor_override = divisor_override
        self._data_format = data_format

    def forward(self, x: Tensor) -> Tensor:
        return F.avg_pool3d(
            x,
            kernel_size=self._kernel_size,
            stride=self._stride,
            padding=self._padding,
            ceil_mode=self._ceil_mode,
            exclusive=self._exclusive,
            divisor_override=self._divisor_override,
            data_format=self._data_format,
        )


class AdaptiveAvgPool1D(Layer):
    """`functional.adaptive_avg_pool1d` as a layer."""

    _nn_shown = ("_output_size",)

    def __init__(self, output_size: Sizes, name: str | None = None) -> None:
        super().__init__()
        self._output_size = output_size

    def forward(self, x: Tensor) -> Tensor:
        return F.adaptive_avg_pool1d(x, output_size=self._output_size)


class AdaptiveAvgPool2D(Layer):
    """`functional.adaptive_avg_pool2d` as a layer."""

    _nn_shown = ("_output_size", "_data_format")

    def __init__(
        self, output_size: Sizes, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__()
        self._output_size = output_size
        self._data_format = data_format

    def forward(self, x: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(
            x, output_size=self._output_size, data_format=self._data_format
        )


class AdaptiveAvgPool3D(Layer):
    """`functional.adaptive_avg_pool3d` as a layer."""

    _nn_shown = ("_output_size", "_data_format")

    def __init__(
        self, output_size: Sizes, data_format: str = "NCDHW", name: str | None = None
    ) -> None:
        super().__init__()
        self._output_size = output_size
        self._data_format = data_format

    def forward(self, x: Tensor) -> Tensor:
        return F.adaptive_avg_pool3d(
            x, output_size=self._output_size, data_format=self._data_format
        )


class AdaptiveMaxPool1D(Layer):
    """`functional.adaptive_max_pool1d` as a layer."""

    _nn_shown = ("_output_size", "_return_mask")

    def __init__(
        self, output_size: Sizes, return_mask: bool = False, name: str | None = None
    ) -> None:
        super().__init__()
        self._output_size = output_size
        self._return_mask = return_mask

    def forward(self, x: Tensor) -> Pooled:
        return F.adaptive_max_pool1d(
            x, output_size=self._output_size, return_mask=self._return_mask
        )


class AdaptiveMaxPool2D(Layer):
    """`functional.adaptive_max_pool2d` as a layer."""

    _nn_shown = ("_output_size", "_return_mask")

    def __init__(
        self, output_size: Sizes, return_mask: bool = False, name: str | None = None
    ) -> None:
        super().__init__()
        self._output_size = output_size
        self._return_mask = return_mask

    def forward(self, x: Tensor) -> Pooled:
        return F.adaptive_max_pool2d(
            x, output_size=self._output_size, return_mask=self._return_mask
        )


class AdaptiveMaxPool3D(Layer):
    """`functional.adaptive_max_pool3d` as a layer."""

    _nn_shown = ("_output_size", "_return_mask")

    def __init__(
        self, output_size: Sizes, return_mask: bool = False, name: str | None = None
    ) -> None:
        super().__init__()
        self._output_size = output_size
        self._return_mask = return_mask

    def forward(self, x: Tensor) -> Pooled:
        return F.adaptive_max_pool3d(
            x, output_size=self._output_size, return_mask=self._return_mask
        )
