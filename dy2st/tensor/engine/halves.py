"""Functions of several ops that take half floats as one op does: in float32, rounded once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from dy2st.tensor.engine.conversion import common_dtype
from dy2st.tensor.engine.journal_hooks import staging
from dy2st.tensor.engine.promotion import as_tensor
from dy2st.tensor.tensor import Tensor
from dy2st_core.backward.recomputing import enclose
from dy2st_core.ir import Segment, context
from dy2st_core.ir.dtypes import FLOAT32, DType, computed_in, is_half

_P = ParamSpec("_P")
_R = TypeVar("_R")


def widened(x: Tensor) -> Tensor:
    """Return `x` in the dtype to compute in: float32, if it is a half float."""
    return as_tensor(x, computed_in(x.dtype))


def in_float32(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Widen the half tensors among the arguments, and round results to the dtype they all meet in.

    `function` must not write to an argument.
    """
    return _widening(function, common_dtype)


def in_float32_like_input(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """As `in_float32`, but a half input gives a half result, though weights or labels are wider."""
    return _widening(function, lambda tensors: tensors[0].dtype)


def _widening(
    function: Callable[_P, _R], choose: Callable[[list[Tensor]], DType]
) -> Callable[_P, _R]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for x in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(x, Tensor) and is_half(x._peek().type.dtype):
                break
        else:
            return function(*args, **kwargs)
        # In the order of the parameters, however the call spells them.
        given = [*args, *(kwargs[name] for name in function.__code__.co_varnames if name in kwargs)]
        dtype = choose([as_tensor(x) for x in given if isinstance(x, (Tensor, np.ndarray))])
        builder = staging.session and context.builder
        start = len(builder.block.ops) if builder else 0
        result = function(*map(_wide, args), **{name: _wide(x) for name, x in kwargs.items()})
        if builder:  # Backward keeps the half arguments, and none of the float32 values.
            enclose(builder.block.ops[start:], Segment())
        return _rounded(result, dtype) if is_half(dtype) else result

    return call


def _wide(x: Any) -> Any:
    return widened(x) if isinstance(x, Tensor) else x


def _rounded(result: Any, dtype: DType) -> Any:
    if type(result) in (tuple, list):
        return type(result)(_rounded(part, dtype) for part in result)
    is_wide = isinstance(result, Tensor) and result.dtype == FLOAT32
    return as_tensor(result, dtype) if is_wide else result
