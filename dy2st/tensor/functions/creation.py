"""Making tensors: from data, filled, as ranges, and as copies."""

from __future__ import annotations

import math
import warnings
from typing import Any, TypedDict, Unpack

import numpy as np

from dy2st.tensor.engine.composites import composite
from dy2st.tensor.engine.conversion import fresh_value
from dy2st.tensor.engine.device_dispatch import beside
from dy2st.tensor.engine.dtypes import DTypeLike, as_dtype, default_float
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.places import Device, check_device, placed
from dy2st.tensor.engine.promotion import as_tensor, constant, copied, unaliased
from dy2st.tensor.functions.arguments import (
    IntLike,
    Operand,
    ShapeLike,
    Size,
    api,
    as_size,
    as_sizes,
    into,
    larger,
    require,
    shown,
    spread,
    variant,
)
from dy2st.tensor.functions.shape_helpers import expanded, positions, reshaped
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import Location, grad_mode, show_shape, user_location
from dy2st_core.ir.dtypes import (
    BOOL,
    COMPLEX128,
    FLOAT64,
    INT64,
    DType,
    is_float,
    is_int,
)
from dy2st_core.ir.dtypes import is_complex as holds_complex
from dy2st_core.ops.layout import move
from dy2st_core.runtime.cuda import devices

FUNCTIONS_AND_METHODS = "cast clone is_complex is_empty is_floating_point is_integer numel rank"
FUNCTIONS = """
    arange as_tensor=new_leaf assign empty=zeros empty_like=zeros_like eye full full_like is_tensor
    linspace logspace ones ones_like shape to_tensor tolist zeros zeros_like
"""
METHODS = """
    astype=cast dim element_size ndimension=dim new_empty=new_zeros new_full new_ones new_zeros
    type_as
"""
WITHOUT_ALIASES = """
    assign dim element_size is_complex is_floating_point is_integer is_tensor logspace new_full
    new_leaf rank shape to_tensor tolist type_as
"""
_warned: dict[str, dict[Any, Any]] = {}  # for each file, so that a line is told once


class Options(TypedDict, total=False):
    """The keywords that every function which makes a new tensor takes."""

    out: Tensor | None
    device: Device
    requires_grad: bool
    pin_memory: bool


def finished(x: Tensor, options: Options) -> Tensor:
    if not options and not devices.in_use:
        return x
    for keyword in options.keys() - Options.__optional_keys__:
        raise TypeError(f"Got an unexpected keyword argument {keyword!r}.")
    check_device(options.get("device"), options.get("pin_memory", False))
    if devices.in_use:
        x = Tensor._wrap(placed(x._read(), options.get("device")))
    x = into(options.get("out"), x)
    if options.get("requires_grad"):
        x.stop_gradient = False
    return x


def as_shape(shape: ShapeLike) -> list[Size]:
    sizes = as_sizes(shape)
    if any(isinstance(size, int) and size < 0 for size in sizes):
        known = tuple(size if isinstance(size, int) else None for size in sizes)
        raise ValueError(f"The shape {show_shape(known)} has a negative size.")
    return sizes


def shape_and_dtype(
    shape: ShapeLike, rest: tuple[Any, ...], dtype: DTypeLike | None
) -> tuple[list[Size], DType]:
    """Read `(shape, dtype, name)`, or sizes given as separate arguments."""
    if rest and isinstance(rest[0], (int, np.integer, Number, Tensor)):
        if isinstance(shape, (list, tuple)):
            raise TypeError(f"{rest[0]!r} is not a dtype.")
        shape, rest = [shape, *rest], ()  # type: ignore[list-item]
    if len(rest) > 2 or (rest and dtype is not None):
        raise TypeError("Expected a shape, a dtype and a name, or sizes alone.")
    return as_shape(shape), float_by_default(rest[0] if rest else dtype)


def float_by_default(dtype: DTypeLike | None) -> DType:
    return default_float() if dtype is None else as_dtype(dtype)


def to_tensor(
    data: Any, dtype: DTypeLike | None = None, place: Device = None, stop_gradient: bool = True
) -> Tensor:
    """Copy a number, an array, a tensor or nested lists of them into a new leaf.

    Python floats get the default dtype, Python ints int64, and arrays keep theirs.
    """
    result = Tensor._wrap(fresh_value(data, dtype, place))
    if not stop_gradient:
        result.stop_gradient = False
    return result


def new_leaf(
    data: Any,
    dtype: DTypeLike | None = None,
    device: Device = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Copy data into a new leaf, as `to_tensor` does."""
    check_device(device, pin_memory)
    return to_tensor(data, dtype, device, not requires_grad)


@composite
@api
def full(
    shape: ShapeLike,
    fill_value: Operand | str,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return a tensor filled with one value: a float one, unless that is a bool or complex."""
    if dtype is None:
        kind = fill_value.python_type if isinstance(fill_value, Number) else type(fill_value)
        dtype = BOOL if kind in (bool, np.bool_) else default_float()
        if issubclass(kind, (complex, np.complexfloating)):
            dtype = COMPLEX128  # as in Paddle
        elif isinstance(fill_value, Tensor) and holds_complex(fill_value.dtype):
            dtype = fill_value.dtype
    with grad_mode(False):
        fill = as_tensor(float(fill_value) if isinstance(fill_value, str) else fill_value, dtype)
        if set(fill._type.shape) - {1}:
            raise ValueError(f"A fill value has one element, not the shape {shown(fill)}.")
        result = expanded(reshaped(fill, []), as_shape(shape))
    return finished(result, options)


def _filled(
    value: int,
    shape: ShapeLike,
    *rest: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    **options: Unpack[Options],
) -> Tensor:
    sizes, dtype = shape_and_dtype(shape, rest, dtype)
    return finished(expanded(constant(value, dtype), sizes), options)


zeros = composite(
    variant("zeros", _filled, 0, "Return zeros: `zeros([2, 3], dtype)` or `zeros(2, 3)`.")
)
ones = variant("ones", _filled, 1, "Return ones: `ones([2, 3], dtype)` or `ones(2, 3)`.")


def full_like(
    x: Tensor,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return a tensor with the shape and dtype of `x`, filled with one value."""
    x = as_tensor(x)
    return finished(laid_out_like(full(x.shape, fill_value, dtype or x.dtype), x), options)


def laid_out_like(made: Tensor, x: Tensor) -> Tensor:
    layout = x._layout
    if devices.in_use:
        made = Tensor._wrap(beside(made._read(), x._peek()))
    return made if layout is None else Tensor._wrap(move(made._read(), layout.reduced()))


def _like(
    value: int,
    x: Tensor,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    **options: Unpack[Options],
) -> Tensor:
    return full_like(x, value, dtype, **options)


zeros_like = variant("zeros_like", _like, 0, "Return zeros with the shape and dtype of `x`.")
ones_like = variant("ones_like", _like, 1, "Return ones with the shape and dtype of `x`.")


def new_full(
    x: Tensor,
    size: ShapeLike,
    fill_value: Operand,
    *,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return a tensor of the same dtype, filled with one value."""
    if devices.in_use:
        options.setdefault("device", x.place)
    return full(size, fill_value, dtype or x.dtype, **options)


def _new(
    value: int,
    x: Tensor,
    size: ShapeLike,
    *more: int,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Tensor:
    return new_full(x, spread(size, more), value, dtype=dtype, **options)


new_zeros = variant("new_zeros", _new, 0, "Return zeros of the same dtype.")
new_ones = variant("new_ones", _new, 1, "Return ones of the same dtype.")


def _bound(value: Operand) -> Any:
    """Return the end or step of a range as a Python number, staged or not."""
    if isinstance(value, (Tensor, np.ndarray, np.generic)):
        whole = isinstance(value, Tensor) and is_int(value.dtype)
        return as_size(value) if whole else value.item()
    return value


def _is_float(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, Number) and value.python_type is float)


@composite
@api
def arange(
    start: Operand = 0,
    end: Operand | None = None,
    step: Operand = 1,
    dtype: DTypeLike | None = None,
    *,
    name: str | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return `start, start + step, ...`, short of `end`. With one bound, count from 0 to it."""
    first, stop, stride = map(_bound, (0, start, step) if end is None else (start, end, step))
    require(stride != 0, ValueError, "The step of arange must not be zero.")
    floats = any(map(_is_float, (first, stop, stride)))
    from_zero, by_one = (not isinstance(v, Number) and v == k for v, k in ((first, 0), (stride, 1)))
    span = stop if from_zero else stop - first
    length = math.ceil(span / stride) if floats else span if by_one else -(-span // stride)
    values = as_tensor(positions([larger(length, 0)], 0), FLOAT64 if floats else INT64)
    values = values if by_one else values * stride
    values = values if from_zero else values + first
    dtype = dtype or (default_float() if floats else INT64)
    return finished(as_tensor(values, dtype), options)


def linspace(
    start: Operand,
    stop: Operand,
    num: IntLike,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return `num` evenly spaced values from `start` to `stop`, both included."""
    first, last = (as_tensor(_bound(end), FLOAT64) for end in (start, stop))
    (count,) = as_shape([num])
    index = positions([count], 0)
    values = first + as_tensor(index, FLOAT64) * ((last - first) / larger(count - 1, 1))
    values = (index == larger(count - 1, 1)).where(last, values)
    return finished(as_tensor(values, float_by_default(dtype)), options)


def logspace(
    start: Operand,
    stop: Operand,
    num: IntLike,
    base: Operand = 10.0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Return `base` to the powers `linspace(start, stop, num)`."""
    return as_tensor(_bound(base) ** linspace(start, stop, num, FLOAT64), float_by_default(dtype))


def eye(
    num_rows: IntLike,
    num_columns: IntLike | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return a matrix with ones on the diagonal and zeros elsewhere."""
    sizes = as_shape([num_rows, num_rows if num_columns is None else num_columns])
    diagonal = positions(sizes, 0) == positions(sizes, 1)
    return finished(as_tensor(diagonal, float_by_default(dtype)), options)


def converted_to(x: Tensor, dtype: DTypeLike) -> Tensor:
    """`as_tensor`, for a cast that the user asked for. Only that may drop an imaginary part."""
    x, wanted = as_tensor(x), as_dtype(dtype)
    if holds_complex(x.dtype) and not (holds_complex(wanted) or wanted == BOOL):
        where = user_location() or Location(__file__, 0, "")
        message = f"A cast from {x.dtype} to {wanted} drops the imaginary part. Use real()."
        warnings.warn_explicit(
            message,
            np.exceptions.ComplexWarning,
            where.file,
            where.line,
            registry=_warned.setdefault(where.file, {}),
        )
        x = x.real()
    return as_tensor(x, wanted)


@composite
def _cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    result = as_tensor(x, as_dtype(dtype))
    return unaliased(result) if result is x else result


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Return `x` in another dtype. Floats become integers by rounding towards zero.

    Complex numbers become their real parts, with a warning.
    """
    is_lossy = isinstance(x, Tensor) and holds_complex(x.dtype)
    return _cast(converted_to(x, dtype) if is_lossy else x, dtype)


def type_as(x: Tensor, other: Tensor) -> Tensor:
    """Return the tensor with the dtype of `other`."""
    return converted_to(x, other.dtype)


def clone(x: Tensor, name: str | None = None) -> Tensor:
    """Return a copy, through which the gradient flows back to `x`."""
    return copied(as_tensor(x))


def assign(x: Operand | list[Any] | tuple[Any, ...], output: Tensor | None = None) -> Tensor:
    """Return a copy of `x`; or, given `output`, copy it there."""
    result = copied(as_tensor(x))
    if output is None or output.stop_gradient or not output.is_leaf:
        return into(output, result)
    output.set_value(result)
    return output


def shape(input: Tensor) -> Tensor:
    """Return the shape as an int64 vector."""
    return as_tensor(as_tensor(input).shape, INT64)


def numel(x: Tensor, name: str | None = None) -> Tensor:
    """Return the number of elements, as a 0-d int64 tensor."""
    return as_tensor(as_tensor(x).size, INT64)


def rank(input: Tensor) -> Tensor:
    """Return the number of dims, as a 0-d int32 tensor."""
    return as_tensor(as_tensor(input).ndim, "int32")


def is_empty(x: Tensor, name: str | None = None) -> Tensor:
    """Return whether `x` has no elements, as a 0-d tensor."""
    return as_tensor(as_tensor(x).size == 0)


def dim(x: Tensor) -> int:
    """Return the number of dims."""
    return x.ndim


def element_size(x: Tensor) -> int:
    """Return the bytes in one element."""
    return x.itemsize


def is_tensor(x: object) -> bool:
    """Return whether `x` is a Tensor."""
    return isinstance(x, Tensor)


def is_floating_point(x: Tensor) -> bool:
    """Return whether the dtype is a float."""
    return is_float(x.dtype)


def is_integer(x: Tensor) -> bool:
    """Return whether the dtype is an integer."""
    return is_int(x.dtype)


def is_complex(x: Tensor) -> bool:
    """Return whether the dtype is complex."""
    return holds_complex(x.dtype)


def tolist(x: Tensor) -> Any:
    """Return the values as nested lists of Python numbers."""
    return x.tolist()
