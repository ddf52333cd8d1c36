"""The detection ops as layers."""

from __future__ import annotations

import math
from collections.abc import Callable

from dy2st import nn
from dy2st.nn._checks import Sizes, check_positive, per_axis
from dy2st.nn.layer.conv import _Filters
from dy2st.nn.parameters import Attr
from dy2st.tensor import Tensor
from dy2st.vision.ops.deformable import deform_conv2d
from dy2st.vision.ops.regions import psroi_pool, roi_align, roi_pool


class DeformConv2D(_Filters):
    """A learned deformable convolution; see `deform_conv2d`."""

    _axes = 2
    _padding: Sizes

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        deformable_groups: int = 1,
        groups: int = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
    ) -> None:
        super().__init__()
        self._nn_set_channels(in_channels, out_channels, groups)
        self._nn_set_window(kernel_size, stride, dilation)
        check_positive(deformable_groups=deformable_groups)
        self._padding, self._deformable_groups = padding, deformable_groups
        shape = [out_channels, in_channels // groups, *self._kernel_size]
        he = nn.initializer.Normal(0.0, math.sqrt(2 / (in_channels * math.prod(self._kernel_size))))
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=he)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        window = self._stride, self._padding, self._dilation
        groups = self._deformable_groups, self._groups
        return deform_conv2d(x, offset, self.weight, self.bias, *window, *groups, mask)


class _Regions(nn.Layer):
    _nn_shown = ("_output_size", "_spatial_scale")

    def __init__(self, output_size: Sizes, spatial_scale: float = 1.0) -> None:
        super().__init__()
        self._output_size, self._spatial_scale = output_size, spatial_scale


class RoIAlign(_Regions):
    """`roi_align` as a layer."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor, aligned: bool = True) -> Tensor:
        return roi_align(x, boxes, boxes_num, self._output_size, self._spatial_scale, -1, aligned)


class RoIPool(_Regions):
    """`roi_pool` as a layer."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return roi_pool(x, boxes, boxes_num, self._output_size, self._spatial_scale)


class PSRoIPool(_Regions):
    """`psroi_pool` as a layer."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        return psroi_pool(x, boxes, boxes_num, self._output_size, self._spatial_scale)


class ConvNormActivation(nn.Sequential):
    """A convolution that by default keeps the size, then a norm and an activation, unless None."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = 3,
        stride: Sizes = 1,
        padding: Sizes | str | None = None,
        groups: int = 1,
        norm_layer: Callable[[int], nn.Layer] | None = nn.BatchNorm2D,
        activation_layer: Callable[[], nn.Layer] | None = nn.ReLU,
        dilation: int = 1,
        bias: bool | None = None,
    ) -> None:
        if padding is None:
            padding = [
                (size - 1) // 2 * dilation for size in per_axis("kernel_size", kernel_size, 2)
            ]
        window = kernel_size, stride, padding, dilation, groups
        has_bias = norm_layer is None if bias is None else bias
        layers: list[nn.Layer] = [nn.Conv2D(in_channels, out_channels, *window, bias=has_bias)]
        layers += [norm_layer(out_channels)] if norm_layer else []
        super().__init__(*layers, *([activation_layer()] if activation_layer else []))
