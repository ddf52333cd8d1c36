"""Activation functions as layers."""

from __future__ import annotations

from dy2st.nn import functional as F
from dy2st.nn.initializer import Constant
from dy2st.nn.layer._forwarding import Unary, forwards_to
from dy2st.nn.layer.base import Layer
from dy2st.nn.parameters import Attr
from dy2st.tensor import Tensor
from dy2st.tensor.functions.arguments import shown

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU",
    "LogSigmoid", "LogSoftmax", "Maxout", "Mish", "PReLU", "RReLU", "ReLU", "ReLU6", "SELU",
    "Sigmoid", "Silu", "Softmax", "Softmax2D", "Softplus", "Softshrink", "Softsign", "Swish",
    "Tanh", "Tanhshrink", "ThresholdedReLU",
]  # fmt: skip


@forwards_to(F.relu)
class ReLU(Unary):
    name: str | None = None


@forwards_to(F.relu6)
class ReLU6(Unary):
    name: str | None = None


@forwards_to(F.leaky_relu, prefix="_")
class LeakyReLU(Unary):
    negative_slope: float = 0.01
    name: str | None = None


@forwards_to(F.gelu, prefix="_")
class GELU(Unary):
    approximate: bool | str = False
    name: str | None = None


@forwards_to(F.silu, prefix="_")
class Silu(Unary):
    inplace: bool = False
    name: str | None = None


@forwards_to(F.swish)
class Swish(Unary):
    name: str | None = None


@forwards_to(F.mish)
class Mish(Unary):
    name: str | None = None


@forwards_to(F.sigmoid)
class Sigmoid(Unary):
    name: str | None = None


@forwards_to(F.log_sigmoid)
class LogSigmoid(Unary):
    name: str | None = None


@forwards_to(F.tanh)
class Tanh(Unary):
    name: str | None = None


@forwards_to(F.tanhshrink)
class Tanhshrink(Unary):
    name: str | None = None


@forwards_to(F.hardswish)
class Hardswish(Unary):
    name: str | None = None


@forwards_to(F.hardsigmoid)
class Hardsigmoid(Unary):
    name: str | None = None


@forwards_to(F.hardtanh, prefix="_")
class Hardtanh(Unary):
    min: float = -1.0
    max: float = 1.0
    name: str | None = None


@forwards_to(F.hardshrink, prefix="_")
class Hardshrink(Unary):
    threshold: float = 0.5
    name: str | None = None


@forwards_to(F.softshrink, prefix="_")
class Softshrink(Unary):
    threshold: float = 0.5
    name: str | None = None


@forwards_to(F.softsign)
class Softsign(Unary):
    name: str | None = None


@forwards_to(F.softplus, prefix="_")
class Softplus(Unary):
    beta: float = 1
    threshold: float = 20
    name: str | None = None


@forwards_to(F.elu, prefix="_")
class ELU(Unary):
    alpha: float = 1.0
    name: str | None = None


@forwards_to(F.celu, prefix="_")
class CELU(Unary):
    alpha: float = 1.0
    name: str | None = None


@forwards_to(F.selu, prefix="_")
class SELU(Unary):
    scale: float = 1.0507009873554805
    alpha: float = 1.6732632423543772
    name: str | None = None


@forwards_to(F.thresholded_relu, prefix="_")
class ThresholdedReLU(Unary):
    threshold: float = 1.0
    value: float = 0.0
    name: str | None = None


@forwards_to(F.glu, prefix="_")
class GLU(Unary):
    axis: int = -1
    name: str | None = None


@forwards_to(F.softmax, prefix="_")
class Softmax(Unary):
    axis: int = -1
    name: str | None = None


@forwards_to(F.log_softmax, prefix="_")
class LogSoftmax(Unary):
    axis: int = -1
    name: str | None = None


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


@forwards_to(F.rrelu, prefix="_")
class RReLU(Unary):
    lower: float = 1 / 8
    upper: float = 1 / 3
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
