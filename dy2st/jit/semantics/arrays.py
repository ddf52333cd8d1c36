"""NumPy arrays that depend on the run: their operators, subscripts, writes and conversions.

Before:  if x.numpy()[0] > table[step]: ...
After:   if x[0] > gather(constant(table), step): ...     # in the dtype that NumPy would choose
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dy2st._nested import leaves, listed
from dy2st.jit.merging.sequences import as_index
from dy2st.jit.semantics import opaque
from dy2st.jit.semantics.arguments import call_opaque, for_tensor_code
from dy2st.jit.semantics.cases import branch_on
from dy2st.jit.state.arrays import (
    StagedArray,
    array_of,
    assigned,
    index_of,
    is_staged,
    may_be_shared,
)
from dy2st.jit.state.numpy_functions import refuse, supported
from dy2st.jit.state.session import Session
from dy2st.tensor import full
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.number import Number, require
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import StagingError

_MAKERS: tuple[Any, ...] = (np.array, np.asarray)
_FILLS: dict[Any, int] = {np.zeros: 0, np.empty: 0, np.ones: 1}


def binary(session: Session, native: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """An operator with a staged array. Beside a tensor it is the tensor's operator."""
    if not (isinstance(left, Handle) or isinstance(right, Handle)):
        return call_opaque(session, native, left, right)
    array, tensor = (left, right) if isinstance(left, StagedArray) else (right, left)
    if mixed := session.mixed.of(tensor):
        mixed.require_tensor()

    def taking(is_scalar: bool) -> Any:
        given = (StagedArray(x.tensor, is_scalar) if x is array else x for x in (left, right))
        return native(*(for_tensor_code(session, each) for each in given))

    return branch_on(session, array.is_scalar, lambda: taking(True), lambda: taking(False))


def is_staged_lookup(table: Any, key: Any) -> bool:
    """Whether a real array is indexed by something that only the run knows."""
    if type(table) is not np.ndarray:
        return False
    parts = ((x.start, x.stop, x.step) if isinstance(x, slice) else x for x in leaves(key))
    return any(map(is_staged, leaves([*parts])))


def get_item(session: Session, array: Any, key: Any) -> Any:
    opaque.reach(session, [array, key], through_objects=0)
    if not isinstance(array, StagedArray):
        if not any(isinstance(part, (Tensor, StagedArray)) for part in leaves(key)):
            session.inputs.need_fixed_sizes("A number that may be a size indexes a NumPy array.")
        array = StagedArray.of_table(array)
    return session.heap.new(array[key])


def set_item(session: Session, array: StagedArray, key: Any, value: Any) -> None:
    if array.surely_scalar():
        raise TypeError(f"'numpy.{array.dtype}' object does not support item assignment")
    if any(map(may_be_shared, session.aliases.candidates([array.tensor]).values())):
        raise StagingError(
            "This writes to a NumPy array that may share its memory with another: it was "
            "reshaped, or is part of an array from outside.",
            "Write to a `copy()` of it.",
        )
    opaque.reach(session, [key, value], through_objects=0)
    array.tensor[index_of(key)] = assigned(session.path.use(value), array.dtype)


def updated(session: Session, array: StagedArray, result: Any) -> Any:
    """`array += x`, given `array + x`."""
    if not isinstance(result, StagedArray):
        refuse("This operator")
    if not np.can_cast(result.dtype, array.dtype, "same_kind"):
        raise TypeError(f"Cannot cast the result from {result.dtype} to {array.dtype} in place.")
    set_item(session, array, ..., result)
    return array


def is_conversion(function: Any) -> bool:
    is_scalar_type = isinstance(function, type) and issubclass(function, (np.number, np.bool_))
    return is_scalar_type or any(function is each for each in (*_MAKERS, *_FILLS))


def convert(session: Session, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """`np.array`, `np.zeros` of run-time sizes, a scalar type such as `np.float32`, or the like."""
    data = session.path.use(arguments[0])
    opaque.refuse_undecided(session, data)
    opaque.reach(session, [data], through_objects=0)
    if len(arguments) > 2 or keywords.keys() - {"dtype"}:
        refuse(f"This call of `numpy.{function.__name__}`")
    is_maker = not isinstance(function, type)
    dtype = (*arguments[1:], keywords.get("dtype"))[0] if is_maker else function
    if function in _FILLS:
        sizes = [Number(as_index(session.path.use(size))) for size in listed(data)]
        for size in sizes:
            require(size.value >= 0, ValueError, "negative dimensions are not allowed")
        return session.heap.new(StagedArray(full(sizes, _FILLS[function], supported(dtype))))
    if function is np.asarray and isinstance(data, StagedArray) and not data.surely_scalar():
        if dtype is None or dtype == data.dtype:
            return data
    made = array_of(data, dtype)
    return session.heap.new(StagedArray(made.tensor, not is_maker and not made.ndim))


def holds_arrays(value: Any) -> bool:
    """Whether NumPy would take some of `value` from a tensor or a staged array."""
    return any(is_staged(part) and not isinstance(part, Number) for part in leaves(value))
