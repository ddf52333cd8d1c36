"""Private parts of Paddle that models have come to depend on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

import dy2st
from dy2st.nn import functional as F
from dy2st.nn._checks import Sizes, refuse
from dy2st.nn.layer.conv import _Conv
from dy2st.nn.layer.transformer import _for_each_block
from dy2st.nn.parameters import Attr, ParamAttr
from dy2st.tensor import Parameter, Tensor
from dy2st.tensor.engine.dtypes import DTypeLike, as_dtype
from dy2st_core.ir.dtypes import is_float

# Tables of dtypes name these. No tensor can have one.
uint16 = np.dtype("uint16")
float8_e4m3fn, float8_e5m2 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e5m2)


class DataType:
    BOOL, UINT8, INT8, INT16 = dy2st.bool, dy2st.uint8, dy2st.int8, dy2st.int16
    INT32, INT64, COMPLEX64, COMPLEX128 = dy2st.int32, dy2st.int64, dy2st.cfloat, dy2st.cdouble
    FP16 = FLOAT16 = dy2st.float16
    BF16 = BFLOAT16 = dy2st.bfloat16
    FP32 = FLOAT32 = dy2st.float32
    FP64 = FLOAT64 = dy2st.float64
    DENSE_TENSOR = LOD_TENSOR = "dense"


class VarDesc:
    VarType = DataType


convert_np_dtype_to_dtype_ = as_dtype


def convert_dtype(dtype: DTypeLike) -> str:
    """Its name. As in Paddle, that of bfloat16 is "uint16"."""
    return as_dtype(dtype).name.replace("bfloat16", "uint16")


def check_type(input: Any, input_name: str, expected_type: Any, op_name: str, *_: str) -> None:
    """Eagerly, Paddle leaves such checks to the op, and so does dy2st."""


check_dtype = check_variable_and_dtype = check_type


class _Alias(type):
    """Has the instances of another class, and keeps to itself the methods that zoos set on it."""

    instances: type

    def __instancecheck__(cls, thing: object) -> bool:
        return isinstance(thing, cls.instances)


class Variable(metaclass=_Alias):
    instances = Tensor


class EagerParamBase(metaclass=_Alias):
    instances = Parameter

    def __new__(cls, shape: Sequence[int], dtype: DTypeLike, **settings: Any) -> Any:
        return cls.from_tensor(dy2st.zeros(shape, dtype), **settings)

    @staticmethod
    def from_tensor(tensor: Tensor, **settings: Any) -> Parameter:
        parameter = Parameter(tensor)
        for name, value in settings.items():
            setattr(parameter, name, value)
        return parameter


def _convert_attention_mask(attn_mask: Tensor | None, dtype: DTypeLike) -> Tensor | None:
    """A mask to add to the scores."""
    if attn_mask is None or attn_mask.dtype == as_dtype(dtype):
        return attn_mask
    return (
        attn_mask.astype(dtype)
        if is_float(attn_mask.dtype)
        else ((attn_mask.astype(dtype) - 1.0) * 1e9)
    )


def _convert_param_attr_to_list(param_attr: Any, n: int) -> list[Attr]:
    return [ParamAttr._to_attr(attr) for attr in _for_each_block(param_attr, n)]


class _ConvNd(_Conv):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        transposed: bool,
        dims: int,
        stride: Sizes = 1,
        padding: Any = 0,
        padding_mode: str = "zeros",
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
    ) -> None:
        refuse("_ConvNd", transposed=transposed, output_padding=output_padding)
        self._axes = dims
        super().__init__(
            *(in_channels, out_channels, kernel_size, stride, padding, dilation, groups),
            padding_mode=padding_mode,
            weight_attr=weight_attr,
            bias_attr=bias_attr,
            data_format=data_format,
        )


def _conv_nd(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Any = 0,
    padding_algorithm: str | None = None,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str | None = "NCHW",
    channel_dim: int = 1,
    op_type: str = "conv2d",
    use_cudnn: bool = True,
    name: str | None = None,
) -> Any:
    if padding_algorithm in ("SAME", "VALID"):
        padding = padding_algorithm
    convolve = getattr(F, f"conv{weight.ndim - 2}d")
    data_format = data_format or ("NCL", "NCHW", "NCDHW")[weight.ndim - 3]
    return convolve(x, weight, bias, stride, padding, dilation, groups, data_format=data_format)


def argsort(x: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    """The sorted values and their indices. Older callers put each setting's name before it."""
    if settings and isinstance(settings[0], str):
        order = dy2st.argsort(x, **dict(zip(settings[::2], settings[1::2], strict=True)))
        axis = settings[settings.index("axis") + 1] if "axis" in settings else -1
    else:
        order, axis = dy2st.argsort(x, *settings), (*settings, -1)[0]
    return dy2st.take_along_axis(x, order, axis), order


def fill_constant(
    shape: Any,
    dtype: DTypeLike,
    value: Any,
    force_cpu: bool = False,
    out: Tensor | None = None,
    place: Any = None,
    name: str | None = None,
) -> Tensor:
    """`full`, with its arguments in an older order."""
    shape = [shape] if isinstance(shape, int) else shape
    made = dy2st.full(shape, value, dtype, device="cpu" if force_cpu else place)
    return made if out is None else dy2st.assign(made, out)
