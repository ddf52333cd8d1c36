"""The sliding windows of images whose channels come last, and the convolution that skips them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from dy2st_core.ir import Attr, Op, TensorType, Value, bind, each, show_shape
from dy2st_core.ir.affine import Index, total
from dy2st_core.ir.dtypes import is_float
from dy2st_core.ir.extents import Sizes, maximum
from dy2st_core.ir.rule import Rule
from dy2st_core.ir.types import agree, count_elements
from dy2st_core.ops.fused import fused
from dy2st_core.ops.indexing import scatter
from dy2st_core.ops.products import matmul
from dy2st_core.ops.shapes import (
    concat,
    flip,
    full,
    iota_of,
    reshape_to,
    sizes_of,
    transpose,
    update_slice,
    view,
)

_Counts = tuple[int, ...]


def _windows_shape(shape: Any, kernel: _Counts, strides: _Counts, dilations: _Counts) -> Any:
    counts = (
        None if size is None else maximum((size - (taps - 1) * gap - 1) // step + 1, 0)
        for size, taps, step, gap in zip(shape[1:-1], kernel, strides, dilations, strict=True)
    )
    return (shape[0], *counts, *kernel, shape[-1])


def _windows_type(x: TensorType, **sweep: _Counts) -> TensorType:
    if any(len(each) != len(x.shape) - 2 or 0 in each for each in sweep.values()):
        raise ValueError(f"there are no windows {sweep} of {show_shape(x.shape)}")
    return TensorType(x.dtype, _windows_shape(x.shape, **sweep))


def _windows(xp: Any, x: Any, kernel: _Counts, strides: _Counts, dilations: _Counts) -> Any:
    first, *space, last = x.strides
    steps = (a * b for each in (strides, dilations) for a, b in zip(each, space, strict=True))
    shape = _windows_shape(x.shape, kernel, strides, dilations)
    return xp.lib.stride_tricks.as_strided(x, shape, (first, *steps, last))


def _windows_index(
    index: Index, sizes: Sizes, kernel: _Counts, strides: _Counts, dilations: _Counts
) -> Index:
    starts, taps = index[1 : 1 + len(kernel)], index[1 + len(kernel) : -1]
    moves = zip(starts, strides, taps, dilations, strict=True)
    space = (total(start.scaled(step), tap.scaled(gap)) for start, step, tap, gap in moves)
    return (index[0], *space, index[-1])


def _overlaid(grad: Value, out: Value, x: Value, **sweep: _Counts) -> Value:
    batch, *space, channels = sizes = sizes_of(x)
    places = bind(windows, iota_of([1, *space, 1], None), **sweep)
    places = reshape_to(places, sizes_of(places)[1:-1])
    canvas = full([batch, math.prod(space), channels], 0, x.dtype)
    return reshape_to(bind(scatter, canvas, places, grad, axis=1, batch=0, mode="add"), sizes)


def _windows_sharding(x: TensorType, kernel: _Counts, **_: _Counts) -> Rule:
    whole = [None] * len(kernel)
    return Rule([["n", *whole, "c"]], [["n", *whole, *whole, "c"]], linear=[[0]])


# From [batch, *space, channels] to [batch, *counts, *kernel, channels]. Along each axis, tap `k` of
# window `o` is `x[o * stride + k * dilation]`.
windows = view(
    "windows",
    infer=_windows_type,
    kernel=_windows,
    vjp=each(_overlaid),
    sharding=_windows_sharding,
    index=_windows_index,
    attributes=dict.fromkeys(("kernel", "strides", "dilations"), Attr.COUNTS),
)


def _zero_padded(x: Value, padding: _Counts) -> Value:
    if x.type.is_static:
        shape: Any = x.shape
        spans = [(padding[2 * i], padding[2 * i] + shape[1 + i], 1) for i in range(2)]
        space = (stop + after for (_, stop, _), after in zip(spans, padding[1::2], strict=True))
        zeros = full([shape[0], *space, shape[3]], 0, x.dtype)
        return bind(update_slice, zeros, x, bounds=(None, *spans, None))
    for axis in (1, 2):
        sizes, margins = sizes_of(x), padding[2 * axis - 2 : 2 * axis]
        before, after = (full([*sizes[:axis], n, *sizes[axis + 1 :]], 0, x.dtype) for n in margins)
        x = bind(concat, before, x, after, axis=axis)
    return x


def _columns(x: Value, padding: _Counts) -> Value:
    """[batch, height, width, 9 * channels]"""
    taps = bind(windows, _zero_padded(x, padding), kernel=(3, 3), strides=(1, 1), dilations=(1, 1))
    *places, _, _, channels = sizes_of(taps)
    return reshape_to(taps, [*places, 9 * channels])


def _rows(x: Value) -> Value:
    batch, height, width, channels = sizes_of(x)
    return reshape_to(x, [batch, height * width, channels])


def _convolved(x: Value, filters: Value, padding: _Counts) -> list[Value]:
    columns, outputs = _columns(x, padding), sizes_of(filters)[3]
    *places, depth = sizes_of(columns)
    matrix = reshape_to(filters, [1, depth, outputs])
    product = bind(matmul, _rows(columns), matrix, transpose_x=False, transpose_y=False)
    return [reshape_to(product, [*places, outputs])]


def _conv_grad_x(grad: Value, out: Value, x: Value, filters: Value, padding: _Counts) -> Value:
    turned = bind(transpose, bind(flip, filters, axes=(0, 1)), perm=(0, 1, 3, 2))
    return bind(conv3x3, grad, turned, padding=tuple(2 - margin for margin in padding))


def _conv_grad_filters(grad: Value, out: Value, x: Value, filters: Value, padding: Any) -> Value:
    flags = {"transpose_x": True, "transpose_y": False, "sum_batch": True}
    product = bind(matmul, _rows(_columns(x, padding)), _rows(grad), **flags)
    return reshape_to(product, sizes_of(filters))


def _conv_type(x: TensorType, filters: TensorType, padding: _Counts) -> list[TensorType]:
    if x.dtype != filters.dtype or not is_float(x.dtype):
        raise TypeError(f"conv3x3 does not take {x} and {filters}")
    fits = len(x.shape) == len(filters.shape) == len(padding) == 4 and max(padding) <= 2
    if not (fits and filters.shape[:2] == (3, 3) and agree(x.shape[3:], filters.shape[2:3])):
        raise ValueError(f"conv3x3 cannot combine {x} and {filters} with the padding {padding}")
    space: Any = (
        None if size is None else maximum(size + sum(padding[2 * axis : 2 * axis + 2]) - 2, 0)
        for axis, size in enumerate(x.shape[1:3])
    )
    return [TensorType(x.dtype, (x.shape[0], *space, filters.shape[3]))]


def _conv_flops(op: Op) -> int:
    return 2 * count_elements((*op.outputs[0].shape, 9, op.inputs[0].shape[3]))


def _conv_sharding(*_: TensorType, padding: Sequence[int]) -> Rule:
    operands = [["n", None, None, "c"], [None, None, "c", "o"]]
    return Rule(operands, [["n", None, None, "o"]], linear=[[0], [1]])


# Correlates [batch, height, width, inputs] with [3, 3, inputs, outputs], at a stride of 1.
# `padding` has the zeros above, below, left and right. winograd.h is the CPU's routine.
conv3x3 = fused(
    "conv3x3",
    _convolved,
    infer=_conv_type,
    vjp=each(_conv_grad_x, _conv_grad_filters),
    sharding=_conv_sharding,
    attributes={"padding": Attr.COUNTS},
    flops=_conv_flops,
    computes=True,
)
