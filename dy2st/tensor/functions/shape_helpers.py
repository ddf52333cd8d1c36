"""Rearrangements with checked arguments, for composing. Results are new tensors, not views."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2st.tensor.engine.handle import distinct
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.promotion import as_tensor, integers
from dy2st.tensor.functions.arguments import Size, compiled, known_shape, product
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import Shape, Value, Variable, bind, constant_of
from dy2st_core.ir import broadcast_shapes as broadcast_known
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ops import elementwise, indexing, shapes
from dy2st_core.ops.shapes import expand_to, iota_of, reshape_to, size_value, sizes_of


def _result(value: Value, source: Value) -> Tensor:
    return Tensor._wrap(distinct(value) if value is source else value)


def static_part(sizes: Sequence[Size]) -> Shape:
    return tuple([None if isinstance(size, Number) else size for size in sizes])


def reshaped(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    value = x._read()
    return _result(reshape_to(value, compiled(sizes)), value)


def flattened(x: Tensor) -> Tensor:
    return Tensor._wrap(distinct(x._read())) if x.ndim == 1 else reshaped(x, [product(x.shape)])


def expanded(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    value = x._read()
    return _result(expand_to(value, compiled(sizes)), value)


def permuted(value: Value, order: Sequence[int]) -> Value:
    same = list(order) == list(range(value.ndim))
    return value if same else bind(shapes.transpose, value, perm=tuple(order))


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    value = x._read()
    return _result(permuted(value, order), value)


def with_rank(x: Tensor, rank: int) -> Tensor:
    """Put dims of size 1 in front of `x`. If it needs none, the result is `x` itself."""
    missing = rank - len(known_shape(x))
    return reshaped(x, [1] * missing + x.shape) if missing > 0 else x


def window(x: Tensor, axis: int, start: Size, length: Size) -> Tensor:
    """Return `length` elements from `start` along `axis`, which must all be in range."""
    return Tensor._wrap(shapes.window(x._read(), axis, *compiled([start, length])))


def positions(sizes: Sequence[Size], axis: int | None) -> Tensor:
    """Return each element's int64 index along `axis`, or with None its row-major position."""
    return Tensor._wrap(iota_of(compiled(sizes), axis))


def checked_index(name: str, index: Any, size: Size | Value, wrap: bool = True) -> Tensor:
    """Return `index` as int64 in [0, size). It raises IndexError if it lies outside."""
    limit = size_value(size.value if isinstance(size, Number) else size)
    value = as_tensor(integers(name, index), INT64)._read()
    return Tensor._wrap(bind(indexing.check_index, value, limit, wrap=wrap))


def size_along(x: Tensor, axis: int) -> Size:
    size = known_shape(x)[axis]
    return Number(size_value(sizes_of(x._read())[axis])) if size is None else size


def least_size(x: Value, axis: int) -> int:
    """Return what an open size is sure to reach, as that of `bincount(y, minlength=3)` is 3."""
    while isinstance(x, Variable) and (op := x.producer):
        if op.primitive in (shapes.expand, shapes.iota):
            return _least(op.inputs[-x.shape[axis:].count(None)])
        shaped = [operand for operand in op.inputs if operand.ndim]
        is_pointwise = op.primitive.c and len(shaped) == 1
        if not (is_pointwise or op.primitive.scans or op.primitive is indexing.scatter):
            break
        x = shaped[0]
    return 0


def _least(size: Value) -> int:
    op = size.producer if isinstance(size, Variable) else None
    floors = map(constant_of, op.inputs if op and op.primitive is elementwise.maximum else ())
    return max([0, *(int(floor) for floor in floors if floor is not None)])


def broadcast_shapes(*listed: Sequence[Size]) -> list[Size]:
    """Return the shape to which all of `listed` broadcast."""
    known = broadcast_known((), *map(static_part, listed))
    result: list[Size] = []
    for axis, size in enumerate(known, -len(known)):
        if size is None:
            column = [shape[axis] for shape in listed if len(shape) >= -axis]
            value, *others = (n.value for n in column if isinstance(n, Number))
            for other in others:
                value = bind(elementwise.where, value.equals(1), other, value)
            result.append(Number(value))
        else:
            result.append(size)
    return result
