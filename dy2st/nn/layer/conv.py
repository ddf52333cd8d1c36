"""Convolution layers."""

from __future__ import annotations

import math

from dy2st.nn._checks import DEFAULT_FORMAT, Sizes, check_device, check_positive, per_axis
from dy2st.nn._fields import declared
from dy2st.nn.functional._windows import Padding
from dy2st.nn.functional.conv import convolve, convolve_transposed
from dy2st.nn.initializer import Normal
from dy2st.nn.layer.base import Layer
from dy2st.nn.parameters import Attr
from dy2st.tensor import Tensor
from dy2st.tensor.engine.autocast import autocasting
from dy2st.tensor.engine.dtypes import DTypeLike
from dy2st.tensor.functions.arguments import check_choice

__all__ = ["Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose"]

_CONVOLVE = {n: autocasting(convolve, f"conv{n}d", "conv") for n in (1, 2, 3)}
_TRANSPOSED = {
    n: autocasting(convolve_transposed, f"conv{n}d_transpose", "conv") for n in (1, 2, 3)
}


class _Filters(Layer):
    _axes: int
    _nn_shown = ("_in_channels", "_out_channels", "_kernel_size", "_stride", "_padding", "_groups")

    # What subclasses pass to Paddle's `_conv_nd`.
    _padding_algorithm, _op_type, _use_cudnn = "EXPLICIT", "conv", False
    _padding: Padding
    _data_format: str

    @property
    def _updated_padding(self) -> Padding:
        return self._padding

    @property
    def _channel_dim(self) -> int:
        return self._data_format.index("C")

    def _nn_set_channels(self, inputs: int, outputs: int, groups: int) -> None:
        check_positive(in_channels=inputs, out_channels=outputs, groups=groups)
        if inputs % groups or outputs % groups:
            raise ValueError(
                f"{groups} groups do not divide {inputs} input and {outputs} output channels."
            )
        self._in_channels, self._out_channels, self._groups = inputs, outputs, groups

    def _nn_set_window(self, size: Sizes, stride: Sizes, dilation: Sizes) -> None:
        self._kernel_size = per_axis("kernel_size", size, self._axes)
        self._stride = per_axis("stride", stride, self._axes)
        self._dilation = per_axis("dilation", dilation, self._axes)


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: object = None,
        dtype: DTypeLike | None = None,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        check_device(device)
        self._nn_set_channels(in_channels, out_channels, groups)
        check_choice("padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular"))
        self._nn_set_window(kernel_size, stride, dilation)
        self._padding, self._padding_mode = padding, padding_mode
        self._data_format = data_format or DEFAULT_FORMAT[self._axes]
        self._param_attr, self._bias_attr = weight_attr, bias_attr
        shape = [out_channels, in_channels // groups, *self._kernel_size]
        he = Normal(0.0, math.sqrt(2 / (in_channels * math.prod(self._kernel_size))))
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=he)
        self.bias = self.create_parameter([out_channels], bool(bias) and bias_attr, is_bias=True)

    def forward(self, x: Tensor) -> Tensor:
        window = self._stride, self._padding, self._dilation, self._groups
        return _CONVOLVE[self._axes](
            self._axes, x, self.weight, self.bias, *window, self._data_format, self._padding_mode
        )


class Conv1D(_Conv):
    """A learned convolution of signals, "NCL" by default; see `functional.conv1d`."""

    _axes = 1


class Conv2D(_Conv):
    """A learned convolution of images, "NCHW" by default; see `functional.conv2d`."""

    _axes = 2


class Conv3D(_Conv):
    """A learned convolution of volumes, "NCDHW" by default; see `functional.conv3d`."""

    _axes = 3


class _ConvTranspose(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__()
        self._nn_set_channels(in_channels, out_channels, groups)
        self._nn_set_window(kernel_size, stride, dilation)
        self._padding, self.output_padding = padding, output_padding
        self._data_format = data_format or DEFAULT_FORMAT[self._axes]
        self._param_attr, self._bias_attr = weight_attr, bias_attr
        shape = [in_channels, out_channels // groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, output_size: Sizes | None = None) -> Tensor:
        output_padding = self.output_padding if output_size is None else 0
        spread = self._stride, self._padding, output_padding, self._dilation, output_size
        return _TRANSPOSED[self._axes](
            self._axes, x, self.weight, self.bias, spread, self._groups, self._data_format
        )


@declared()
class Conv1DTranspose(_ConvTranspose):
    """A learned transposed convolution of signals; see `functional.conv1d_transpose`."""

    _axes = 1

    # Paddle puts `groups` before `dilation` here, and after it for images and volumes.
    in_channels: int
    out_channels: int
    kernel_size: Sizes
    stride: Sizes = 1
    padding: Padding = 0
    output_padding: Sizes = 0
    groups: int = 1
    dilation: Sizes = 1
    weight_attr: Attr = None
    bias_attr: Attr = None
    data_format: str = "NCL"


class Conv2DTranspose(_ConvTranspose):
    """A learned transposed convolution of images; see `functional.conv2d_transpose`."""

    _axes = 2


class Conv3DTranspose(_ConvTranspose):
    """A learned transposed convolution of volumes; see `functional.conv3d_transpose`."""

    _axes = 3
