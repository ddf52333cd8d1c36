"""The layers of `paddle.incubate.nn`."""

from __future__ import annotations

from dy2st.compat._fused import fused_dropout_add, fused_linear
from dy2st.nn import Layer
from dy2st.nn._fields import declared
from dy2st.nn.parameters import Attr
from dy2st.tensor import Tensor

__all__ = ["FusedDropoutAdd", "FusedLinear"]


class FusedLinear(Layer):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        transpose_weight: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        shape = [out_features, in_features] if transpose_weight else [in_features, out_features]
        self.weight = self.create_parameter(shape, weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)
        self.transpose_weight, self.name = transpose_weight, name

    def forward(self, input: Tensor) -> Tensor:
        return fused_linear(input, self.weight, self.bias, self.transpose_weight)


@declared()
class FusedDropoutAdd(Layer):
    p: float = 0.5
    mode: str = "upscale_in_train"
    name: str | None = None

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return fused_dropout_add(x, y, self.p, self.training, self.mode)
