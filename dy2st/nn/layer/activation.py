"""Activation functions as layers."""

from __future__ import annotations

from dy2st.nn import functional as F
from dy2st.nn.initializer import Constant
from dy2st.nn.layer.base import Layer
from dy2st.nn.parameters import Attr
from dy2st.tensor import Tensor
from dy2st.tensor.functions.arguments import api


class ReLU(Layer):
    """`functional.relu` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x)


class ReLU6(Layer):
    """`functional.relu6` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.relu6(x)


class LeakyReLU(Layer):
    """`functional.leaky_relu` as a layer."""

    _nn_shown = ("_negative_slope",)

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__()
        self._negative_slope = negative_slope

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x, negative_slope=self._negative_slope)


class GELU(Layer):
    """`functional.gelu` as a layer."""

    _nn_shown = ("_approximate",)

    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        super().__init__()
        self._approximate = approximate

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(x, approximate=self._approximate)


class Silu(Layer):
    """`functional.silu` as a layer."""

    _nn_shown = ("_inplace",)

    def __init__(self, inplace: bool = False, name: str | None = None) -> None:
        super().__init__()
        self._inplace = inplace

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(x, inplace=self._inplace)


class Swish(Layer):
    """`functional.swish` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.swish(x)


class Mish(Layer):
    """`functional.mish` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.mish(x)


class Sigmoid(Layer):
    """`functional.sigmoid` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.sigmoid(x)


class LogSigmoid(Layer):
    """`functional.log_sigmoid` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.log_sigmoid(x)


class Tanh(Layer):
    """`functional.tanh` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.tanh(x)


class Tanhshrink(Layer):
    """`functional.tanhshrink` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.tanhshrink(x)


class Hardswish(Layer):
    """`functional.hardswish` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.hardswish(x)


class Hardsigmoid(Layer):
    """`functional.hardsigmoid` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.hardsigmoid(x)


class Hardtanh(Layer):
    """`functional.hardtanh` as a layer."""

    _nn_shown = ("_min", "_max")

    def __init__(self, min: float = -1.0, max: float = 1.0, name: str | None = None) -> None:
        super().__init__()
        self._min = min
        self._max = max

    def forward(self, x: Tensor) -> Tensor:
        return F.hardtanh(x, min=self._min, max=self._max)


class Hardshrink(Layer):
    """`functional.hardshrink` as a layer."""

    _nn_shown = ("_threshold",)

    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__()
        self._threshold = threshold

    def forward(self, x: Tensor) -> Tensor:
        return F.hardshrink(x, threshold=self._threshold)


class Softshrink(Layer):
    """`functional.softshrink` as a layer."""

    _nn_shown = ("_threshold",)

    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__()
        self._threshold = threshold

    def forward(self, x: Tensor) -> Tensor:
        return F.softshrink(x, threshold=self._threshold)


class Softsign(Layer):
    """`functional.softsign` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return F.softsign(x)


class Softplus(Layer):
    """`functional.softplus` as a layer."""

    _nn_shown = ("_beta", "_threshold")

    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__()
        self._beta = beta
        self._threshold = threshold

    def forward(self, x: Tensor) -> Tensor:
        return F.softplus(x, beta=self._beta, threshold=self._threshold)


class ELU(Layer):
    """`functional.elu` as a layer."""

    _nn_shown = ("_alpha",)

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__()
        self._alpha = alpha

    def forward(self, x: Tensor) -> Tensor:
        return F.elu(x, alpha=self._alpha)


class CELU(Layer):
    """`functional.celu` as a layer."""

    _nn_shown = ("_alpha",)

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__()
        self._alpha = alpha

    def forward(self, x: Tensor) -> Tensor:
        return F.celu(x, alpha=self._alpha)


class SELU(Layer):
    """`functional.selu` as a layer."""

    _nn_shown = ("_scale", "_alpha")

    def __init__(
        self,
        scale: float = 1.0507009873554805,
        alpha: float = 1.6732632423543772,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._scale = scale
        self._alpha = alpha

    def forward(self, x: Tensor) -> Tensor:
        return F.selu(x, scale=self._scale, alpha=self._alpha)


class ThresholdedReLU(Layer):
    """`functional.thresholded_relu` as a layer."""

    _nn_shown = ("_threshold", "_value")

    def __init__(self, threshold: float = 1.0, value: float = 0.0, name: str | None = None) -> None:
        super().__init__()
        self._threshold = threshold
        self._value = value

    def forward(self, x: Tensor) -> Tensor:
        return F.thresholded_relu(x, threshold=self._threshold, value=self._value)


class GLU(Layer):
    """`functional.glu` as a layer."""

    _nn_shown = ("_axis",)

    @api
    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__()
        self._axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return F.glu(x, axis=self._axis)


class Softmax(Layer):
    """`functional.softmax` as a layer."""

    _nn_shown = ("_axis",)

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__()
        self._axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return F.softmax(x, axis=self._axis)


class LogSoftmax(Layer):
    """`functional.log_softmax` as a layer."""

    _nn_shown = ("_axis",)

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__()
        self._axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return F.log_softmax(x, axis=self._axis)


class PReLU(Layer):
    """A leaky ReLU whose slope is learned: one in all, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._data_format = data_format
        self._weight = self.create_parameter(
            [num_parameters], weight_attr, default_initializer=Constant(init)
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.prelu(x, self._weight, self._data_format)
