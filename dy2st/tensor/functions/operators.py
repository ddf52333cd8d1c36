"""The members of Tensor that wrap a function: its operators, properties and casts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from dy2st.tensor.engine.autocast import call_cast
from dy2st.tensor.engine.conversion import WEAK
from dy2st.tensor.engine.journal_hooks import converted
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st.tensor.functions import (
    arithmetic,
    complexes,
    indexing,
    logic,
    memory,
    pointwise,
    products,
    shapes,
)
from dy2st.tensor.functions.arguments import Operand, named
from dy2st.tensor.functions.creation import converted_to
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import context

METHODS = "apply apply_"

_T = TypeVar("_T")
_Binary = Callable[[Any, Any], Tensor]
_OPERANDS = (Tensor, *WEAK, np.ndarray, np.generic, Maybe, list, tuple)


def operator(function: _Binary, name: str = "") -> Callable[[Tensor, Operand], Tensor]:
    """`name` is that of the public function, if `auto_cast` is to treat the operator as that."""

    def method(self: Tensor, other: Operand) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        if context.autocast is None or not name:
            return function(self, other)
        return call_cast(function, name, "arithmetic", self, other)

    return method


def reflected(function: _Binary, name: str = "") -> Callable[[Tensor, Operand], Tensor]:
    def swapped(x: Tensor, y: Operand) -> Tensor:
        return function(y, x)

    return operator(swapped, name)


def cast_to(name: str) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor) -> Tensor:
        return converted_to(self, name)

    return named(method, name, f"Return the tensor as {name}: itself, if it is.")


def attribute(getter: Callable[[Tensor], _T]) -> _T:
    """Return a property, which type checkers see as the value that it gives."""
    return property(getter)  # type: ignore[return-value]


def contains(x: Tensor, element: Operand) -> bool:
    return bool((x == element).any())


def apply(x: Tensor, func: Callable[[Tensor], Tensor]) -> Tensor:
    """Return `func(x)`."""
    return converted(func)(x)


class Operators:
    """Tensor gets a copy of each of these."""

    __add__ = operator(arithmetic.plus, "add")
    __radd__ = reflected(arithmetic.plus, "add")
    __sub__ = operator(arithmetic.minus, "subtract")
    __rsub__ = reflected(arithmetic.minus, "subtract")
    __mul__ = operator(arithmetic.times, "multiply")
    __rmul__ = reflected(arithmetic.times, "multiply")
    __truediv__ = operator(arithmetic.over, "divide")
    __rtruediv__ = reflected(arithmetic.over, "divide")
    __floordiv__ = operator(arithmetic.floor_divide, "floor_divide")
    __rfloordiv__ = reflected(arithmetic.floor_divide, "floor_divide")
    __mod__ = operator(arithmetic.remainder, "remainder")
    __rmod__ = reflected(arithmetic.remainder, "remainder")
    __pow__ = operator(arithmetic.power, "pow")
    __rpow__ = reflected(arithmetic.power, "pow")
    __matmul__ = operator(products.matrix_product, "matmul")
    __rmatmul__ = reflected(products.matrix_product, "matmul")
    __xor__ = operator(logic.bitwise_xor)
    __rxor__ = reflected(logic.bitwise_xor)
    __lshift__ = operator(logic.bitwise_left_shift)
    __rlshift__ = reflected(logic.bitwise_left_shift)
    __rshift__ = operator(logic.bitwise_right_shift)
    __rrshift__ = reflected(logic.bitwise_right_shift)
    __and__ = operator(logic.bitwise_and)
    __rand__ = reflected(logic.bitwise_and)
    __or__ = operator(logic.bitwise_or)
    __ror__ = reflected(logic.bitwise_or)
    __eq__ = operator(logic.equal)  # type: ignore[assignment]
    __ne__ = operator(logic.not_equal)  # type: ignore[assignment]
    __lt__ = operator(logic.less_than)
    __le__ = operator(logic.less_equal)
    __gt__ = operator(logic.greater_than)
    __ge__ = operator(logic.greater_equal)
    __neg__ = pointwise.neg
    __pos__ = pointwise.positive
    __abs__ = pointwise.abs
    __invert__ = logic.bitwise_not
    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    __contains__ = contains

    T = attribute(shapes.reversed_dims)
    mH = attribute(complexes.adjoint)
    mT = attribute(shapes.matrix_transpose)
    offset = attribute(memory.offset)
    strides = attribute(memory.stride)

    bfloat16 = cast_to("bfloat16")
    bool = cast_to("bool")
    byte = cast_to("uint8")
    cdouble = cast_to("complex128")
    cfloat = cast_to("complex64")
    char = cast_to("int8")
    complex128 = cast_to("complex128")
    complex64 = cast_to("complex64")
    double = cast_to("float64")
    float = cast_to("float32")
    float16 = cast_to("float16")
    float32 = cast_to("float32")
    float64 = cast_to("float64")
    half = cast_to("float16")
    int = cast_to("int32")
    int16 = cast_to("int16")
    int32 = cast_to("int32")
    int64 = cast_to("int64")
    int8 = cast_to("int8")
    long = cast_to("int64")
    short = cast_to("int16")
    uint8 = cast_to("uint8")
