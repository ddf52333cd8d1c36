"""Lowers matmul: finds strides for its operands, and chooses by size how to split and pack it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from dy2st_core.codegen import tuning
from dy2st_core.codegen.loops import indices
from dy2st_core.codegen.loops.nests import Buffer, Nest, Runs, Step, collapse
from dy2st_core.codegen.loops.steps import PACKED_COLUMNS, Matrices, Pack, Product, Split
from dy2st_core.codegen.lower.nodes import Node, Scope, store, view
from dy2st_core.codegen.lower.tensors import reduce
from dy2st_core.ir import Op
from dy2st_core.ir.dtypes import FLOAT32, computed_in, is_differentiable, is_half
from dy2st_core.ir.extents import Size, Sizes, ceil_divide, estimate, is_symbolic
from dy2st_core.ir.types import sized_type
from dy2st_core.ops import elementwise
from dy2st_core.ops.reductions import SUM
from dy2st_core.ops.shapes import constant, transpose

_CACHE_LINE = 64
_LAST_STEPS = 4  # among which are those that store a product's operands

# Adds a target's steps for (scope, op, a, b, the node of b, batch, m, n, k), and gives the result.
Multiply = Callable[[Scope, Op, Matrices, Matrices, Node, Sizes, Size, Size, Size], Buffer]


def lower_matmul(scope: Scope, op: Op, x: Node, y: Node) -> Node:
    """For the CPU's register tiles, which widen a right operand of half floats as they read it."""
    is_widened = y.primitive is elementwise.cast and y.buffer is None and y.type.dtype == FLOAT32
    depth = x.shape[-2 if op.attrs["transpose_x"] else -1]
    if is_widened and is_half(y.inputs[0].type.dtype) and depth != 1:
        y = y.inputs[0]
    return lower_matmul_by(_product, scope, op, x, y)


def lower_matmul_by(multiply: Multiply, scope: Scope, op: Op, x: Node, y: Node) -> Node:
    """What all targets share. It adds only loop nests, and leaves the rest to `multiply`."""
    type = op.outputs[0].type
    if x.size == 0 or y.size == 0:
        return scope.lazy(constant, type, value=0)
    x = _transposed(scope, x) if op.attrs["transpose_x"] else x
    y = _transposed(scope, y) if op.attrs["transpose_y"] else y
    batch = tuple(b if a == 1 else a for a, b in zip(x.shape[:-2], y.shape[:-2], strict=True))
    (m, k), n = x.shape[-2:], y.shape[-1]
    summed = tuple(range(len(batch))) if op.attrs.get("sum_batch") else ()
    if k == 1:  # an outer product, which can fuse with its users
        view(x), view(y)
        return reduce(scope, scope.apply(elementwise.multiply, x, y), summed, SUM)
    if not is_differentiable(type.dtype):
        return _by_loops(scope, x, y, summed, type.shape)
    a, b = _matrices(x), _matrices(y)
    if summed and x.shape[:-2] == y.shape[:-2]:  # the batch may only lengthen the sums
        products = estimate(math.prod(batch) * m * n)
        if products > estimate(x.size) + estimate(y.size):  # copies are then the smaller
            a = a if len(_depths(a, x.shape, -1)) == 1 else _stored_transposed(scope, x)
            b = b if len(_depths(b, y.shape, -2)) == 1 else _matrices(_stored(y))
        along_a, along_b = _depths(a, x.shape, -1), _depths(b, y.shape, -2)
        if len(along_a) == len(along_b) == 1:
            a = a._replace(strides=(a.strides[-2], along_a[0][1]))
            b = b._replace(strides=(along_b[0][1], b.strides[-1]))
            return Node(type, scope, multiply(scope, op, a, b, y, (), m, n, along_a[0][0]))
    shape = (*batch, m, n)
    rows = collapse(zip((*batch, m), a.strides[:-1], strict=True))
    if len(rows) <= 1 and not any(b.strides[:-2]):  # the batch only adds rows
        m, stride = rows[0] if rows else (1, 0)
        a, b = a._replace(strides=(stride, a.strides[-1])), b._replace(strides=b.strides[-2:])
        batch = ()
    node = Node(sized_type(type.dtype, shape), scope, multiply(scope, op, a, b, y, batch, m, n, k))
    return reduce(scope, node, summed, SUM) if summed else node


def _by_loops(scope: Scope, x: Node, y: Node, summed: Sizes, shape: Any) -> Node:
    """For integers, whose sums are exact. The inner loop is over the columns, or the depth."""
    rank = len(x.shape)
    is_narrow = estimate(y.shape[-1]) < min(estimate(x.shape[-1]), tuning.LANES)
    y = _stored(_transposed(scope, y) if is_narrow else y)
    left = _with_unit_axis(scope, _stored(x), rank - 1 if is_narrow else rank)
    terms = scope.apply(elementwise.multiply, left, _with_unit_axis(scope, y, rank - 2))
    return reduce(scope, terms, (*summed, rank if is_narrow else rank - 1), SUM, shape)


def _with_unit_axis(scope: Scope, x: Node, axis: int) -> Node:
    return Node(sized_type(x.type.dtype, (*x.shape[:axis], 1, *x.shape[axis:])), scope, x.buffer)


def _transposed(scope: Scope, x: Node) -> Node:
    rank = len(x.shape)
    perm = (*range(rank - 2), rank - 1, rank - 2)
    type = sized_type(x.type.dtype, tuple(x.shape[axis] for axis in perm))
    if x.primitive is not transpose:
        view(x)  # or it would be stored in transposed order, which is slower to write
    return scope.lazy(transpose, type, x, perm=perm)


def _depths(operand: Matrices, shape: Sizes, axis: int) -> Runs:
    """The walk over the batch and then along `axis`."""
    dimensions = list(zip(shape, operand.strides, strict=True))
    return collapse([*dimensions[:-2], dimensions[axis]])


def _stored(x: Node) -> Node:
    return Node(x.type, x.scope, store(x))


def _stored_transposed(scope: Scope, x: Node) -> Matrices:
    return _matrices(_transposed(scope, _stored(_transposed(scope, x))))


def _matrices(x: Node) -> Matrices:
    _, buffer, offset, strides = view(x)
    pairs = zip(x.shape, strides or indices.contiguous(x.shape), strict=True)
    return Matrices(buffer, offset, tuple(0 if size == 1 else stride for size, stride in pairs))


def _product(
    scope: Scope, op: Op, a: Matrices, b: Matrices, y: Node, batch: Sizes, m: Size, n: Size, k: Size
) -> Buffer:
    c = Buffer(a.buffer.dtype, math.prod(batch) * m * n)
    waiting = [step for step in scope.steps[-_LAST_STEPS:] if _waits_for(step, a, b)]
    streams_b = any(b.buffer in step.writes for step in waiting) and b.strides[-1] == 1
    likely = estimate(m), estimate(n), estimate(k)
    is_deep = streams_b and not batch and likely[2] == max(likely)
    split = Split.DEPTH if is_deep else _split(b, batch, *likely)
    home = None if batch else _where_to_pack(scope, y, b, split, *likely)
    if home is not None:
        b = Matrices(_packed(home, op, b, n, k), 0, (0, 0))
    reads = {a.buffer, b.buffer}
    for step in waiting:  # next to the product, it can join its kernel
        if step.writes <= reads:
            scope.steps.remove(step)
            scope.steps.append(step)
    product = Product(reads, {c}, a, b, c, batch, m, n, k, split, home is not None, origins=[op])
    scope.steps.append(product)
    return c


def _waits_for(step: Step, *operands: Matrices) -> bool:
    is_waiting = isinstance(step, Nest) and step.waits
    return is_waiting and any(operand.buffer in step.writes for operand in operands)


def _split(b: Matrices, batch: Sizes, m: int, n: int, k: int) -> Split:
    """Split so that each thread reads only its share of the larger operand."""
    if batch:
        return Split.BATCH
    if m == 1 and b.strides[1] == 1:
        return Split.DEPTH  # each share of b is then contiguous
    if max(m, n) < tuning.SHARED_PACK_MIN_ROWS and k >= max(tuning.MIN_SPLIT_DEPTH, 2 * (m + n)):
        return Split.DEPTH
    if m < min(n, tuning.SHARED_PACK_MIN_ROWS) and n >= 2 * PACKED_COLUMNS:
        return Split.COLUMNS
    return Split.ROWS


def _where_to_pack(
    scope: Scope, y: Node, b: Matrices, split: Split, m: int, n: int, k: int
) -> Scope | None:
    """Where b is packed ahead of the product, if that saves packing it again and again."""
    if min(m, n) <= tuning.DOT_MAX_ROWS or split is Split.DEPTH:
        return None
    is_row_major = b.strides[1] == 1
    is_large = n * k * b.buffer.dtype.itemsize > tuning.SHARED_PACK_MIN_BYTES
    has_tiles = split is Split.ROWS and m >= tuning.SHARED_PACK_MIN_ROWS
    if is_row_major and not (is_large and m >= tuning.PACK_MIN_ROWS):
        return None
    base, outside, inner = y.base, None, scope
    is_whole = base.buffer is b.buffer and not is_symbolic(b.offset, *b.strides, *y.shape)
    if base.scope.is_prologue and is_whole:
        return base.scope
    # The sizes of a view may mean nothing outside its own block.
    limit = y.scope if is_symbolic(b.offset, *b.strides, *y.shape) else base.scope
    while base.buffer is b.buffer and inner is not limit and inner.parent is not None:
        outside = inner.parent if inner.is_loop else outside
        inner = inner.parent
    return outside or (scope if has_tiles else None)


def _packed(scope: Scope, op: Op, b: Matrices, n: Size, k: Size) -> Buffer:
    if (b, n, k) not in scope.packed:
        dtype = computed_in(b.buffer.dtype)
        per_line = _CACHE_LINE // dtype.itemsize
        packed = Buffer(dtype, k * ceil_divide(n, per_line) * per_line)
        scope.steps.append(Pack({b.buffer}, {packed}, b, packed, n, k, origins=[op]))
        scope.packed[b, n, k] = packed
    return scope.packed[b, n, k]
