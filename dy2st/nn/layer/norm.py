"""Normalisation layers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dy2st.nn import functional as F
from dy2st.nn._checks import Sizes, check_device, check_positive, refuse
from dy2st.nn.functional.activation import activation_named
from dy2st.nn.initializer import Constant
from dy2st.nn.layer._forwarding import OfInput, forwards_to
from dy2st.nn.layer.base import Layer
from dy2st.nn.parameters import Attr, ParamAttr
from dy2st.tensor import Parameter, Tensor
from dy2st.tensor.engine.dtypes import DTypeLike
from dy2st.tensor.functions.arguments import api, check_choice, shown

__all__ = [
    "BatchNorm", "BatchNorm1D", "BatchNorm2D", "BatchNorm3D", "GroupNorm", "InstanceNorm1D",
    "InstanceNorm2D", "InstanceNorm3D", "LayerNorm", "LocalResponseNorm",
]  # fmt: skip

_NO_AFFINE = (False, False)


class _Norm(Layer):
    def _gain_and_bias(self, size: int, gain: Attr, bias: Attr) -> tuple[Parameter, Parameter]:
        self._weight_attr, self._bias_attr = gain, bias
        weight = self.create_parameter([size], gain, default_initializer=Constant(1.0))
        return weight, self.create_parameter([size], bias, is_bias=True)


class _ChannelNorm(_Norm):
    _ranks: tuple[int, ...]
    _formats: tuple[str, ...]

    def __init__(self, num_features: int, epsilon: float, data_format: str | None) -> None:
        super().__init__()
        self._num_features, self._epsilon = num_features, epsilon
        self._data_format = data_format or self._formats[0]
        check_choice("data_format", self._data_format, self._formats)

    def _check_rank(self, x: Tensor) -> None:
        if x.ndim not in self._ranks:
            owner, wanted = type(self).__name__, " or ".join(map(str, self._ranks))
            raise ValueError(f"{owner} needs {wanted} axes, not the shape {shown(x)}.")


class LayerNorm(_Norm):
    """Standardise over the last axes, whose sizes are `normalized_shape`; then scale and shift."""

    _nn_shown = ("_normalized_shape", "_epsilon")

    @api
    def __init__(
        self,
        normalized_shape: Sizes,
        epsilon: float = 1e-05,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: object = None,
        dtype: DTypeLike | None = None,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        check_device(device)
        sizes = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        self._normalized_shape, self._epsilon = tuple(sizes), epsilon
        attrs = (weight_attr, bias_attr if bias else False) if elementwise_affine else _NO_AFFINE
        self.weight, self.bias = self._gain_and_bias(math.prod(sizes), *attrs)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)


class GroupNorm(_Norm):
    """Standardise each sample over groups of channels; then scale and shift each channel."""

    _nn_shown = ("_num_groups", "_num_channels", "_epsilon")

    @api
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-05,
        *,
        affine: bool = True,
        device: object = None,
        dtype: DTypeLike | None = None,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        check_device(device)
        check_positive(num_groups=num_groups, num_channels=num_channels)
        if num_channels % num_groups:
            raise ValueError(f"{num_groups} groups do not divide {num_channels} channels.")
        self._num_groups, self._num_channels = num_groups, num_channels
        self._epsilon, self._data_format = epsilon, data_format
        attrs = (weight_attr, bias_attr) if affine else _NO_AFFINE
        self.weight, self.bias = self._gain_and_bias(num_channels, *attrs)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(
            input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format
        )


class _BatchNorm(_ChannelNorm):
    _nn_shown = ("_num_features", "_momentum", "_epsilon")

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str | None = None,
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, epsilon, data_format)
        self._momentum, self._use_global_stats, self._name = momentum, use_global_stats, name
        self.weight, self.bias = self._gain_and_bias(num_features, weight_attr, bias_attr)
        # Frozen parameters rather than buffers, as in Paddle's state dicts and parameter lists.
        self._mean = self._statistic(0.0)
        self._variance = self._statistic(1.0)

    def _statistic(self, start: float) -> Parameter:
        attr = ParamAttr(initializer=Constant(start), trainable=False)
        return self.create_parameter([self._num_features], attr)

    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        tensors = self._mean, self._variance, self.weight, self.bias
        settings = self._momentum, self._epsilon, self._data_format, self._use_global_stats
        return F.batch_norm(input, *tensors, self.training, *settings)


class BatchNorm1D(_BatchNorm):
    """Batch normalisation of rows or signals; see `functional.batch_norm`."""

    _ranks, _formats = (2, 3), ("NCL", "NLC", "NC")


class BatchNorm2D(_BatchNorm):
    """Batch normalisation of images; see `functional.batch_norm`."""

    _ranks, _formats = (4,), ("NCHW", "NHWC")


class BatchNorm3D(_BatchNorm):
    """Batch normalisation of volumes; see `functional.batch_norm`."""

    _ranks, _formats = (5,), ("NCDHW", "NDHWC")


class BatchNorm(_BatchNorm):
    """Batch normalisation of an input of any rank, followed by the activation named `act`."""

    _ranks, _formats = (2, 3, 4, 5), ("NCHW", "NHWC")

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        param_attr: Attr = None,
        bias_attr: Attr = None,
        dtype: DTypeLike = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        # As in Paddle's eager mode, `is_test` and `in_place` have no effect.
        refuse("BatchNorm", trainable_statistics=trainable_statistics)
        super().__init__(num_channels, momentum, epsilon, param_attr, bias_attr, data_layout)
        self._use_global_stats = use_global_stats or None
        self._param_attr, self._act, self._data_layout = param_attr, act, data_layout
        self.to(dtype=dtype)
        self._mean.name = moving_mean_name or self._mean.name
        self._variance.name = moving_variance_name or self._variance.name
        self._activation = None if act is None else activation_named(act)

    def forward(self, input: Tensor) -> Tensor:
        out = super().forward(input)
        return out if self._activation is None else self._activation(out)


class _InstanceNorm(_ChannelNorm):
    _nn_shown = ("_num_features", "_epsilon")

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-05,
        momentum: float = 0.9,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        refuse(type(self).__name__, momentum=momentum != 0.9)
        super().__init__(num_features, epsilon, data_format)
        self.scale, self.bias = self._gain_and_bias(num_features, weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        self._check_rank(input)
        eps, form = self._epsilon, self._data_format
        return F.instance_norm(input, None, None, self.scale, self.bias, eps=eps, data_format=form)


class InstanceNorm1D(_InstanceNorm):
    """Standardise each channel of each signal; then scale and shift it."""

    _ranks, _formats = (3,), ("NCL", "NLC")


class InstanceNorm2D(_InstanceNorm):
    """Standardise each channel of each image; then scale and shift it."""

    _ranks, _formats = (4,), ("NCHW", "NHWC")


class InstanceNorm3D(_InstanceNorm):
    """Standardise each channel of each volume; then scale and shift it."""

    _ranks, _formats = (5,), ("NCDHW", "NDHWC")


@forwards_to(F.local_response_norm)
class LocalResponseNorm(OfInput):
    size: int
    alpha: float = 0.0001
    beta: float = 0.75
    k: float = 1.0
    data_format: str = "NCHW"
    name: str | None = None
