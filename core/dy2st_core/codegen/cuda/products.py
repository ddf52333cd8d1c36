"""Lowers matmul to products that cuBLAS can take as they lie in memory.

cuBLAS reads a matrix whose rows or columns are contiguous and do not overlap, so transposes and
slices cost nothing. It reads half floats too, and sums in float32. Any other operand is copied.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from dy2st_core.codegen.loops import indices
from dy2st_core.codegen.loops.nests import Buffer, collapse
from dy2st_core.codegen.loops.steps import Matrices, Product, Split
from dy2st_core.codegen.lower.nodes import NestBuilder, Node, Scope
from dy2st_core.codegen.lower.products import lower_matmul_by
from dy2st_core.ir import Op
from dy2st_core.ir.affine import Affine, total
from dy2st_core.ir.dtypes import FLOAT32, is_half
from dy2st_core.ir.extents import Size, Sizes, at_most, estimate
from dy2st_core.ir.types import sized_type
from dy2st_core.ops.elementwise import cast

_MOST_CALLS = 4  # for a batch that no single stride walks; beyond it, a copy is cheaper


def lower_product(scope: Scope, op: Op, x: Node, y: Node) -> Node:
    """`op` is on float32 if the one being lowered is on half floats, as `halves.py` has it."""
    narrow = [z.inputs[0] if z.primitive is cast and z.buffer is None else z for z in (x, y)]
    half, depth = narrow[0].type.dtype, x.shape[-2 if op.attrs["transpose_x"] else -1]
    if x.type.dtype == FLOAT32 and is_half(half) and narrow[1].type.dtype == half and depth != 1:
        x, y = narrow
    node = lower_matmul_by(_product, scope, op, x, y)
    own = scope.op if scope.op is not None and scope.op.primitive is op.primitive else op
    last, wanted = scope.steps[-1:], own.outputs[0].dtype
    is_whole = any(isinstance(step, Product) and step.c is node.buffer for step in last)
    if node.buffer is None or not (is_whole and wanted == x.type.dtype):
        return node
    node.buffer.dtype = wanted  # Nothing more is added to it, so cuBLAS may round it.
    return Node(sized_type(wanted, node.shape), scope, node.buffer)


def is_readable(shape: Sizes, strides: Sizes) -> bool:
    """Whether cuBLAS surely takes matrices that lie so."""
    (rows, columns), (down, across) = shape[-2:], strides[-2:]
    by_rows = (columns == 1 or across == 1) and (rows == 1 or at_most(columns, down))
    by_columns = (rows == 1 or down == 1) and (columns == 1 or at_most(rows, across))
    return (by_rows or by_columns) and all(at_most(0, stride) for stride in strides[:-2])


def batch_runs(batch: Sizes, *strides: Sizes) -> list[tuple[Size, Sizes]]:
    """The fewest loops that walk a batch, each with a step for every operand. The longest is last.

    One call of cuBLAS does that one, and the host the others.
    """
    runs: list[tuple[Size, Sizes]] = []
    for count, steps in zip(batch, zip(*strides, strict=False), strict=False):
        if runs and runs[-1][1] == tuple(count * step for step in steps):
            runs[-1] = runs[-1][0] * count, steps
        elif count != 1:
            runs.append((count, steps))
    return sorted(runs, key=lambda run: estimate(run[0])) or [(1, (0,) * len(strides))]


def count_calls(batch: Sizes, *operands: Matrices) -> Size:
    runs = batch_runs(batch, *(operand.strides for operand in operands))
    return math.prod(count for count, _ in runs[:-1])


def _product(
    scope: Scope, op: Op, a: Matrices, b: Matrices, _: Node, batch: Sizes, m: Size, n: Size, k: Size
) -> Buffer:
    is_scattered = estimate(count_calls(batch, a, b)) > _MOST_CALLS
    a, b = (
        x if _stays(x, shape, is_scattered) else _copied(scope, x, shape)
        for x, shape in ((a, (*batch, m, k)), (b, (*batch, k, n)))
    )
    c = Buffer(op.outputs[0].dtype, math.prod(batch) * m * n)
    reads, sizes = {a.buffer, b.buffer}, (batch, m, n, k)
    scope.steps.append(Product(reads, {c}, a, b, c, *sizes, Split.BATCH, False, origins=[op]))
    return c


def _stays(x: Matrices, shape: Sizes, is_scattered: bool) -> bool:
    """A copy does not mend a batch that is broadcast, unless it is as large as all its uses."""
    walked = list(zip(shape[:-2], x.strides, strict=False))
    is_broadcast = any(count != 1 and stride == 0 for count, stride in walked)
    gains = is_scattered and len(collapse(walked)) > 1 and not is_broadcast
    return is_readable(shape, x.strides) and not gains


def _copied(scope: Scope, x: Matrices, shape: Sequence[Size]) -> Matrices:
    batch = [n if stride else 1 for n, stride in zip(shape[:-2], x.strides, strict=False)]
    own = (*batch, *shape[-2:])
    nest, buffer = NestBuilder(own), Buffer(x.buffer.dtype, math.prod(own))
    at = total(Affine(x.offset), *map(Affine.scaled, nest.index, x.strides))
    source = Node(sized_type(buffer.dtype, (x.buffer.size,)), scope, x.buffer)
    nest.finish(scope, buffer, indices.flatten(nest.index, own), nest.element(source, (at,)))
    pairs = zip(own, indices.contiguous(own), strict=True)
    return Matrices(buffer, 0, tuple(0 if size == 1 else stride for size, stride in pairs))
