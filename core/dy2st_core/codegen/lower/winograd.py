"""Lowers `conv3x3` to winograd.h: one routine transforms the filters, and another convolves."""

from __future__ import annotations

import math

from dy2st_core.codegen import tuning
from dy2st_core.codegen.loops import indices
from dy2st_core.codegen.loops.nests import Buffer
from dy2st_core.codegen.loops.steps import PACKED_COLUMNS, Library, Routine
from dy2st_core.codegen.lower.nodes import Node, Scope, store, view
from dy2st_core.ir import Op
from dy2st_core.ir.dtypes import c_type
from dy2st_core.ir.extents import Size, ceil_divide, estimate

_POINTS = 16  # of a transformed tile or filter
_PADDING = 16  # elements: as DY_LINE in winograd.h


def _padded(size: Size) -> Size:
    return ceil_divide(size, _PADDING) * _PADDING


def _transformed(scope: Scope, op: Op, filters: Node) -> Buffer:
    _, source, offset, strides = view(filters)
    home = filters.base.scope if filters.base.scope.is_prologue else scope
    if (key := (source, offset, strides, filters.shape)) not in home.packed:
        inputs, outputs = filters.shape[2:]
        target = home.packed[key] = Buffer(source.dtype, _POINTS * inputs * _padded(outputs))
        step = Routine(
            reads={source},
            writes={target},
            library=Library("winograd", c_type(source.dtype)),
            function=f"dy2st_winograd_filters_{c_type(source.dtype)}",
            buffers=[target, source],
            numbers=[inputs, outputs, (offset, *(strides or indices.contiguous(filters.shape)))],
            count=ceil_divide(outputs, PACKED_COLUMNS) * inputs,
            length=PACKED_COLUMNS,
            cost=9 * tuning.STRIDED_CYCLES,
            shared=[target, source],
            origins=[op],
        )
        home.steps.append(step)
    return home.packed[key]


def lower_conv3x3(scope: Scope, op: Op, x: Node, filters: Node) -> Node:
    """A row is a block of tiles. With too few for the threads, it takes a share of the filters."""
    out, dtype = Node(op.outputs[0].type, scope), x.type.dtype
    if 0 in (out.size, x.size):
        return scope.literal(0, dtype, out.shape)
    (batch, height, width, outputs), inputs = out.shape, x.shape[3]
    tiles = batch * ceil_divide(height, 2) * ceil_divide(width, 2)
    is_few = estimate(tiles) < scope.threads * tuning.WINOGRAD_TILES // 2
    groups, shares = (1, scope.threads) if is_few else (scope.threads, 1)
    blocks = ceil_divide(tiles, tuning.WINOGRAD_TILES * groups) * groups
    _, raw, offset, strides = view(filters)
    operands = [store(x), _transformed(scope, op, filters), raw]
    out.buffer = Buffer(dtype, out.size)
    each = tuning.WINOGRAD_TILES * (_padded(inputs) + PACKED_COLUMNS) + 2 * _PADDING
    spare = Buffer(dtype, _POINTS * each + _padded(inputs))
    sizes = (*x.shape, height, width, outputs, *op.attrs["padding"][::2], blocks, shares)
    step = Routine(
        reads={*operands},
        writes={out.buffer, spare},
        library=Library("winograd", c_type(dtype)),
        function=f"dy2st_winograd_{c_type(dtype)}",
        buffers=[out.buffer, *operands, spare],
        numbers=[sizes, (offset, *(strides or indices.contiguous(filters.shape)))],
        count=blocks * shares,
        length=math.prod((tuning.WINOGRAD_TILES, inputs, outputs)),
        cost=_POINTS * dtype.itemsize * tuning.CYCLES_PER_PRODUCT_BYTE,
        shared=[out.buffer, *operands],
        spare=[spare],
        origins=[op],
    )
    scope.steps.append(step)
    return out
