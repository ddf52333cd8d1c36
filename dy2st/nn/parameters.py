"""Making parameters: their names, attributes and first values."""

from __future__ import annotations

import collections
import math
import operator
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dy2st.nn import initializer as initializers
from dy2st.nn._checks import refuse
from dy2st.nn._lazy import LazyGuard, transform
from dy2st.nn.initializer import Constant, Initializer, XavierUniform
from dy2st.tensor import Parameter, Tensor, arange, where
from dy2st.tensor.engine.dtypes import DTypeLike, as_dtype, default_float
from dy2st.tensor.engine.journal_hooks import building_by_hand, outside_staging
from dy2st_core.ir import TensorType, Zero
from dy2st_core.ir.dtypes import DType, is_differentiable

__all__ = ["LazyGuard", "ParamAttr", "create_parameter"]

_uses: collections.Counter[str] = collections.Counter()


@outside_staging
def unique_name(stem: str) -> str:
    """`stem_0`, then `stem_1`, and so on."""
    _uses[stem] += 1
    return f"{stem}_{_uses[stem] - 1}"


def names_so_far() -> dict[str, int]:
    return dict(_uses)


def restore_names(uses: dict[str, int]) -> None:
    """Take back the names given since `names_so_far`, unless another thread may have some."""
    if threading.active_count() == 1:
        _uses.clear()
        _uses.update(uses)


@dataclass
class ParamAttr:
    """How a layer is to make a parameter, and how optimizers are to treat it.

    `learning_rate` scales the optimizer's, `regularizer` replaces its `weight_decay`, and
    `need_clip=False` exempts the gradient from its `grad_clip`.
    """

    name: str | None = None
    initializer: Initializer | None = None
    learning_rate: float = 1.0
    regularizer: Any = None
    trainable: bool = True
    do_model_average: bool = True
    need_clip: bool = True

    def __post_init__(self) -> None:
        refuse("ParamAttr", do_model_average=not self.do_model_average)
        if self.initializer is not None and not callable(self.initializer):
            raise TypeError(f"{self.initializer!r} is not an initializer.")

    @staticmethod
    def _of(attr: Attr) -> ParamAttr:
        if isinstance(attr, ParamAttr):
            return attr
        if attr is None or attr is True:
            return ParamAttr()
        if isinstance(attr, str):
            return ParamAttr(name=attr)
        if isinstance(attr, Initializer):
            return ParamAttr(initializer=attr)
        raise TypeError(f"{attr!r} is not a ParamAttr, an initializer, a name or None.")

    @staticmethod
    def _to_attr(attr: Attr) -> ParamAttr | bool:
        return attr is not False and ParamAttr._of(attr)


# What a layer takes as `weight_attr` or `bias_attr`. False means no such parameter.
Attr = ParamAttr | Initializer | str | bool | None


def make_parameter(
    shape: Sequence[int],
    dtype: DTypeLike | None,
    name: str,
    attr: ParamAttr,
    is_bias: bool,
    default_initializer: Initializer | None,
) -> Parameter:
    """A parameter as `attr` describes it, named `name` unless that has a name."""
    if building_by_hand():
        for_real = outside_staging(make_parameter)
        return for_real(shape, dtype, name, attr, is_bias, default_initializer)
    sizes = tuple(operator.index(size) for size in shape)
    if any(size < 0 for size in sizes):
        raise ValueError(f"A parameter cannot have the shape {list(sizes)}.")
    fill = attr.initializer or initializers._global[bool(is_bias)] or default_initializer
    if isinstance(fill, initializers.Assign):
        # As in Paddle, a value that has other axes brings its own shape. PaddleClas counts on it.
        if fill._value.ndim > len(sizes) and fill._value.size != math.prod(sizes):
            sizes = fill._value.shape
    element = default_float() if dtype is None else as_dtype(dtype)
    parameter = Parameter._wrap(Zero(TensorType(element, sizes)))
    parameter.name = attr.name or name
    parameter.optimize_attr = {"learning_rate": attr.learning_rate}
    parameter.regularizer, parameter.need_clip = attr.regularizer, attr.need_clip
    if fill is None:
        fill = Constant(0) if is_bias or not is_differentiable(element) else XavierUniform()
    fill(parameter)
    parameter.stop_gradient = not attr.trainable
    return parameter


def create_parameter(
    shape: Sequence[int],
    dtype: DTypeLike,
    name: str | None = None,
    attr: Attr = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Parameter:
    """Make a parameter that belongs to no layer: Xavier-uniform, or zero if `is_bias`."""
    name = name or unique_name("parameter") + (".b_0" if is_bias else ".w_0")
    return make_parameter(shape, dtype, name, ParamAttr._of(attr), is_bias, default_initializer)


def zero_row(table: Tensor, row: int) -> None:
    """Zero one row of a matrix in place."""
    transform(table, lambda x: where(arange(x.shape[0]).unsqueeze(1) == row, 0.0, x))


def cast_in_place(tensor: Tensor, dtype: DType) -> None:
    """Change the dtype of a tensor and of its gradient."""
    if tensor.dtype == dtype:
        return
    grad = tensor.grad if isinstance(tensor, Parameter) else None
    transform(tensor, lambda x: x.astype(dtype))
    if isinstance(tensor, Parameter):
        tensor.clear_grad(False)
        if grad is not None:
            tensor.grad = grad.astype(dtype)
