"""Ops that make values or move elements without computing on them.

A `shape` attribute may hold None: each is filled, in order, by a trailing int64 scalar operand.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from dy2st_core.ir import (
    REGISTRY,
    SIZE,
    Attr,
    Op,
    Primitive,
    Shape,
    TensorType,
    Value,
    bind,
    each,
    literal,
    show_shape,
)
from dy2st_core.ir.affine import Index, broadcast
from dy2st_core.ir.dtypes import INT64, DType
from dy2st_core.ir.extents import is_symbolic
from dy2st_core.ir.rule import Rule, Site, along, broadcast_into
from dy2st_core.ir.types import agree
from dy2st_core.ops.summation import accurate_sum

Size: TypeAlias = int | Value


def sizes_of(x: Value) -> list[Size]:
    """Each dimension: an int, or a scalar value where it is known only at run time."""
    return [
        bind(size_of, x, axis=axis) if size is None else size for axis, size in enumerate(x.shape)
    ]


def size_value(size: Size) -> Value:
    if is_symbolic(size):
        return bind(REGISTRY["extent"], value=size)
    return size if isinstance(size, Value) else literal(size, INT64)


def _split(sizes: Sequence[Size]) -> tuple[Shape, list[Value]]:
    shape: list[int | None] = []
    operands = []
    for size in sizes:
        if isinstance(size, Value):
            operands.append(size)
            shape.append(None)
        else:
            shape.append(size)
    return tuple(shape), operands


def reshape_to(x: Value, sizes: Sequence[Size]) -> Value:
    shape, operands = _split(sizes)
    return x if shape == x.shape and not operands else bind(reshape, x, *operands, shape=shape)


def expand_to(x: Value, sizes: Sequence[Size]) -> Value:
    shape, operands = _split(sizes)
    return x if shape == x.shape and not operands else bind(expand, x, *operands, shape=shape)


def full(sizes: Sequence[Size], fill: Any, dtype: DType) -> Value:
    return expand_to(literal(fill, dtype), sizes)


def iota_of(sizes: Sequence[Size], axis: int | None) -> Value:
    shape, operands = _split(sizes)
    return bind(iota, *operands, shape=shape, axis=axis)


def unbroadcast(grad: Value, x: Value) -> Value:
    """Sum `grad` over the axes along which `x` was broadcast."""
    shape = x.type.shape
    if None in shape:
        return bind(sum_like, grad, x)
    if grad.type.shape == shape:
        return grad
    axes = broadcast_axes(grad.shape, x.shape)
    if axes:
        grad = bind(REGISTRY["reduce_sum"], grad, axes=axes, keepdim=grad.ndim == x.ndim)
    return reshape_to(grad, sizes_of(x))


def broadcast_axes(wide: Shape, narrow: Shape) -> tuple[int, ...]:
    added = len(wide) - len(narrow)
    stretched = (i for i, size in enumerate(narrow, added) if size == 1 and wide[i] != 1)
    return (*range(added), *stretched)


def _checked(shape: Shape, sizes: Sequence[TensorType]) -> Shape:
    if list(sizes) != [SIZE] * shape.count(None):
        raise TypeError(f"shape {show_shape(shape)} needs an int64 scalar for each unknown size")
    if any(size is not None and size < 0 for size in shape):
        raise ValueError(f"shape {show_shape(shape)} has a negative size")
    return shape


def _filled(shape: Shape, sizes: Sequence[Any]) -> Any:
    if not sizes:
        return shape
    remaining = iter(sizes)
    return tuple(int(next(remaining)) if size is None else size for size in shape)


def view(name: str, **fields: Any) -> Primitive:
    """An op that only gives other strides to its operand. Its `index` is all its generated code."""
    return Primitive(name, is_view=True, keeps_zeros=True, only_copies=True, **fields)


constant = Primitive(
    "constant",
    infer=lambda value: TensorType(value.dtype, value.shape),
    kernel=lambda xp, value: xp.asarray(value),
    is_source=True,
    only_copies=True,
)


def _with_axes(type: TensorType, shape: Shape, *axes: int | None) -> TensorType:
    if any(axis is not None and not 0 <= axis < len(shape) for axis in axes):
        raise ValueError(f"shape {show_shape(shape)} lacks one of the axes {list(axes)}")
    return type


size_of = Primitive(
    "size_of",
    infer=lambda x, axis: _with_axes(SIZE, x.shape, axis),
    kernel=lambda xp, x, axis: xp.asarray(x.shape[axis], INT64),
    attributes={"axis": Attr.AXIS},
    shape_only=(0,),
    only_copies=True,
)


def _iota(xp: Any, *sizes: Any, shape: Shape, axis: int | None) -> Any:
    known = _filled(shape, sizes)
    if axis is None:
        return xp.arange(math.prod(known), dtype=INT64).reshape(known)
    line = xp.arange(known[axis], dtype=INT64).reshape(known[axis], *[1] * (len(known) - axis - 1))
    return xp.broadcast_to(line, known)


def _local_iota(site: Site, shape: Shape, axis: int | None) -> Value:
    """A block of the global indices."""
    region, sizes = site.results[0], site.result_shapes[0]
    local = tuple(stop - start for start, stop in region)
    if axis is not None:
        return iota_of(local, axis) + size_value(region[axis][0])
    strides = [math.prod(sizes[dim + 1 :]) for dim in range(len(sizes))]
    first = sum(start * stride for (start, _), stride in zip(region, strides, strict=True))
    positions = iota_of(local, None) + size_value(first)
    # Each step along a dim also skips what other ranks hold of the next one.
    for dim in range(len(local) - 1):
        skipped = strides[dim] - math.prod(local[dim + 1 :])
        if skipped:
            positions = positions + iota_of(local, dim) * size_value(skipped)
    return positions


def _iota_sharding(*sizes: TensorType, shape: Shape, axis: int | None) -> Rule:
    if sizes:
        return Rule([()] * len(sizes), [[None] * len(shape)])
    return Rule([], [range(len(shape))], local=_local_iota)


# Each element's index along `axis`, or its row-major position if `axis` is None.
iota = Primitive(
    "iota",
    infer=lambda *sizes, shape, axis: _with_axes(
        TensorType(INT64, _checked(shape, sizes)), shape, axis
    ),
    kernel=_iota,
    sharding=_iota_sharding,
    attributes={"shape": Attr.SHAPE, "axis": Attr.AXIS},
    is_source=True,
)


def _reshape_type(x: TensorType, *sizes: TensorType, shape: Shape) -> TensorType:
    _checked(shape, sizes)
    before, after = [n for n in x.shape if n is not None], [n for n in shape if n is not None]
    if x.is_static and not sizes and math.prod(before) != math.prod(after):
        raise ValueError(f"cannot reshape {show_shape(x.shape)} to {show_shape(shape)}")
    return TensorType(x.dtype, shape)


def _starts(shape: Shape) -> list[tuple[int | None, int | None]]:
    """For each dim, the sizes of what comes before it and of the rest, where those are known."""

    def size(part: Shape) -> int | None:
        return None if None in part else math.prod(n or 0 for n in part)

    return [(size(shape[:axis]), size(shape[axis:])) for axis in range(len(shape))]


def _reshape_sharding(x: TensorType, *sizes: TensorType, shape: Shape) -> Rule:
    """Two dims share a factor if they begin at the same place in row-major order."""
    before: list[int | None] = [None] * len(x.shape)
    after: list[int | None] = [None] * len(shape)
    for i, (head, rest) in enumerate(_starts(x.shape)):
        for j, (new_head, new_rest) in enumerate(_starts(shape)):
            level = bool(head and head == new_head) or bool(rest and rest == new_rest)
            if level and (x.shape[i] == 1) == (shape[j] == 1) and 0 not in x.shape:
                if before[i] is None and after[j] is None:
                    before[i] = after[j] = i
    return Rule([before, *[()] * len(sizes)], [after], linear=[[0]])


# It has no `index`: whether that takes a division depends on the loops that read it.
reshape = view(
    "reshape",
    infer=_reshape_type,
    kernel=lambda xp, x, *sizes, shape: x.reshape(_filled(shape, sizes) if sizes else shape),
    vjp=each(lambda grad, out, x, *sizes, shape: reshape_to(grad, sizes_of(x))),
    sharding=_reshape_sharding,
    attributes={"shape": Attr.SHAPE},
)


def _expand_type(x: TensorType, *sizes: TensorType, shape: Shape) -> TensorType:
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if len(x.shape) > len(shape) or any(b is not None and a not in (1, None, b) for a, b in pairs):
        raise ValueError(f"cannot expand {show_shape(x.shape)} to {show_shape(shape)}")
    return TensorType(x.dtype, _checked(shape, sizes))


expand = view(
    "expand",
    infer=_expand_type,
    kernel=lambda xp, x, *sizes, shape: xp.broadcast_to(x, _filled(shape, sizes)),
    vjp=each(lambda grad, out, x, *sizes, shape: unbroadcast(grad, x)),
    sharding=lambda x, *sizes, shape: Rule(
        [broadcast_into(x.shape, shape), *[()] * len(sizes)], [range(len(shape))], linear=[[0]]
    ),
    index=lambda index, sizes, shape: broadcast(index, sizes),
    attributes={"shape": Attr.SHAPE},
)


def _sum_like(xp: Any, x: Any, like: Any) -> Any:
    if x.shape == like.shape:
        return x
    return accurate_sum(xp, x, broadcast_axes(x.shape, like.shape), False).reshape(like.shape)


def _sum_like_sharding(x: TensorType, like: TensorType) -> Rule:
    kept = broadcast_into(like.shape, x.shape)
    return Rule([range(len(x.shape)), kept], [kept], linear=[[0]])


# Undoes broadcasting when only the run can tell which dimensions of `like` were 1.
sum_like = Primitive(
    "sum_like",
    infer=lambda x, like: TensorType(x.dtype, like.shape),
    kernel=_sum_like,
    computes=True,
    vjp=each(lambda grad, out, x, like: expand_to(grad, sizes_of(x))),
    sharding=_sum_like_sharding,
    shape_only=(1,),
)


def _transpose_type(x: TensorType, perm: tuple[int, ...]) -> TensorType:
    if sorted(perm) != list(range(len(x.shape))):
        raise ValueError(f"{list(perm)} is not an order of the axes of {show_shape(x.shape)}")
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in perm))


transpose: Primitive = view(
    "transpose",
    infer=_transpose_type,
    kernel=lambda xp, x, perm: x.transpose(perm),
    vjp=each(
        lambda grad, out, x, perm: bind(
            transpose, grad, perm=tuple(map(perm.index, range(len(perm))))
        )
    ),
    sharding=lambda x, perm: Rule([range(len(perm))], [perm], linear=[[0]]),
    index=lambda index, sizes, perm: tuple(index[perm.index(i)] for i in range(len(perm))),
    attributes={"perm": Attr.COUNTS},
)

flip: Primitive = view(
    "flip",
    infer=lambda x, axes: _with_axes(x, x.shape, *axes),
    kernel=lambda xp, x, axes: xp.flip(x, axes),
    vjp=each(lambda grad, out, x, axes: bind(flip, grad, axes=axes)),
    sharding=lambda x, axes: along(axes, x),
    index=lambda index, sizes, axes: tuple(
        at.scaled(-1, sizes[axis] - 1) if axis in axes else at for axis, at in enumerate(index)
    ),
    attributes={"axes": Attr.COUNTS},
)

# For each axis (start, stop, step), in range and with a positive step; or None for all of it.
Bounds: TypeAlias = tuple[tuple[int, int, int] | None, ...]


def _slice_type(x: TensorType, bounds: Bounds) -> TensorType:
    shape = []
    for size, bound in zip(x.shape, bounds, strict=True):
        if bound and (size is None or not (0 <= bound[0] <= bound[1] <= size and bound[2] > 0)):
            raise ValueError(f"slice {bounds} does not lie within {show_shape(x.shape)}")
        shape.append(size if bound is None else -((bound[0] - bound[1]) // bound[2]))
    return TensorType(x.dtype, tuple(shape))


def _key(bounds: Bounds) -> tuple[slice, ...]:
    return tuple(slice(None) if bound is None else slice(*bound) for bound in bounds)


def within(index: Index, bounds: Bounds) -> Index:
    """From an index into a slice to the index into the whole."""
    pairs = zip(index, bounds, strict=True)
    return tuple(at.scaled(bound[2], bound[0]) if bound else at for at, bound in pairs)


def _window_sharding(*operands: TensorType, bounds: Bounds) -> Rule:
    return along([axis for axis, bound in enumerate(bounds) if bound], *operands)


slice_ = view(
    "slice",
    infer=_slice_type,
    kernel=lambda xp, x, bounds: x[_key(bounds)],
    vjp=each(
        lambda grad, out, x, bounds: bind(
            update_slice, full(sizes_of(x), 0, x.dtype), grad, bounds=bounds
        )
    ),
    sharding=_window_sharding,
    index=lambda index, sizes, bounds: within(index, bounds),
    attributes={"bounds": Attr.BOUNDS},
)


def _update_slice_type(x: TensorType, update: TensorType, bounds: Bounds) -> TensorType:
    window = _slice_type(x, bounds)
    if update.dtype != x.dtype or not agree(update.shape, window.shape):
        raise ValueError(f"cannot write {update} into a slice of type {window}")
    return x


def _update_slice(xp: Any, x: Any, update: Any, bounds: Bounds) -> Any:
    result = x.copy()
    result[_key(bounds)] = update
    return result


update_slice: Primitive = Primitive(
    "update_slice",
    infer=_update_slice_type,
    kernel=_update_slice,
    vjp=each(
        lambda grad, out, x, update, bounds: bind(
            update_slice, grad, full(sizes_of(update), 0, x.dtype), bounds=bounds
        ),
        lambda grad, out, x, update, bounds: bind(slice_, grad, bounds=bounds),
    ),
    sharding=_window_sharding,
    attributes={"bounds": Attr.BOUNDS},
    only_copies=True,
)


def _concat_type(*parts: TensorType, axis: int) -> TensorType:
    rest = [part.shape[:axis] + part.shape[axis + 1 :] for part in parts]
    shape: list[int | None] = []
    for part, other in zip(parts, rest, strict=True):
        if part.dtype != parts[0].dtype or axis >= len(part.shape) or not agree(other, rest[0]):
            raise ValueError(f"cannot join {', '.join(map(str, parts))} along axis {axis}")
    for column in zip(*rest, strict=True):
        shape.append(next((size for size in column if size is not None), None))
    lengths = [n for part in parts if (n := part.shape[axis]) is not None]
    shape.insert(axis, sum(lengths) if len(lengths) == len(parts) else None)
    return TensorType(parts[0].dtype, tuple(shape))


def window(x: Value, axis: int, start: Size, length: Size) -> Value:
    """`length` elements from `start` along `axis`, which must all be in range."""
    if isinstance(start, int) and isinstance(length, int) and x.shape[axis] is not None:
        bounds = tuple((start, start + length, 1) if i == axis else None for i in range(x.ndim))
        return bind(slice_, x, bounds=bounds)
    positions = iota_of([length], 0) + size_value(start)
    return bind(REGISTRY["gather"], x, positions, axis=axis, batch=0)


def _concat_vjp(
    op: Op[Value], grads: Sequence[Value], wanted: Sequence[bool]
) -> list[Value | None]:
    axis = op.attrs["axis"]
    start: Size = 0
    pieces: list[Value | None] = []
    for part, want in zip(op.inputs, wanted, strict=True):
        length = sizes_of(part)[axis]
        pieces.append(window(grads[0], axis, start, length) if want else None)
        start = start + length
    return pieces


concat = Primitive(
    "concat",
    infer=_concat_type,
    kernel=lambda xp, *parts, axis: xp.concatenate(parts, axis),
    vjp=_concat_vjp,
    sharding=lambda *parts, axis: along([axis], *parts),
    attributes={"axis": Attr.AXIS},
    only_copies=True,
)
