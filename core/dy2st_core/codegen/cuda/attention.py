"""Lowers attention and its gradient to attention.h, which reads half floats as they are stored."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from dy2st_core.codegen.cuda.fixed import call
from dy2st_core.codegen.loops.nests import Buffer
from dy2st_core.codegen.lower.attention import Strided, read, room_for, zeros
from dy2st_core.codegen.lower.nodes import Node, Scope, store
from dy2st_core.codegen.lower.tensors import reduce
from dy2st_core.ir import Op, Primitive
from dy2st_core.ir.dtypes import DType, c_type, is_half
from dy2st_core.ir.extents import Size, ceil_divide, estimate, maximum
from dy2st_core.ir.types import sized_type
from dy2st_core.ops.attention import SAVED, Operands, attention, attention_grad, named
from dy2st_core.ops.elementwise import cast, multiply
from dy2st_core.ops.reductions import SUM

TILE_ROWS = 128  # DY_TILE_ROWS in tiles.h
MAX_ALONE = 4  # With so few queries, each has a block to itself.
# The widest slice of a result. A thread holds half as many numbers for each result.
MAX_COLUMNS, MAX_COLUMNS_OF_TWO = 128, 64


def _narrow(x: Node) -> Node | None:
    """The half floats of which `x` is a widening, or a view of one."""
    if x.primitive is cast:
        return x.inputs[0] if is_half(x.inputs[0].type.dtype) else None
    if x.primitive is None or not x.primitive.is_view or not (inner := _narrow(x.inputs[0])):
        return None
    type = sized_type(inner.type.dtype, x.shape)
    return replace(x, type=type, buffer=None, inputs=[inner, *x.inputs[1:]])


def _as_stored(x: Operands[Node]) -> Operands[Node]:
    q, k, v = map(_narrow, x[:3])
    if q and k and v and q.type.dtype == k.type.dtype == v.type.dtype:
        x = x._replace(q=q, k=k, v=v)
    return x._replace(mask=x.mask and (_narrow(x.mask) or x.mask))


def _element(dtype: DType) -> str:
    """In C, both half types are just 16 bits, so tiles.h wraps them."""
    return f"dy_{c_type(dtype)}" if is_half(dtype) else c_type(dtype)


class _Calls:
    """The launches for one op. They all take its operands, after their own."""

    def __init__(self, scope: Scope, op: Op, x: Operands[Node]) -> None:
        self.scope, self.op, self.x = scope, op, x
        stored, scale = _as_stored(x), store(x.scale)
        absent = Strided(scale, 0, (0,) * 5)
        mask = read(stored.mask, needs_rows=False) if stored.mask else absent
        self.placed = [*map(read, stored[:3]), mask]
        self.others = [scale, *(map(store, x.dropout) if x.dropout else [scale] * 3)]
        dtypes = x.q.type.dtype, stored.q.type.dtype, mask.buffer.dtype
        flags = (str(int(op.attrs.get(f, False))) for f in ("causal", "masked", "drops", "halves"))
        self.head = f"dy_attending<{', '.join([*map(_element, dtypes), *flags])}>"

    def add(
        self,
        function: str,
        results: Sequence[Strided | Buffer],
        operands: Sequence[Strided | Buffer],
        tiles: Size,
        width: Size,
        most_columns: int = MAX_COLUMNS,
    ) -> None:
        """A block takes one of the `tiles` of results that have this `width`, or a slice of one."""
        (batch, heads, *group, queries, depth), (keys, values) = self.x.q.shape, self.x.v.shape[-2:]
        columns = min(most_columns, max(16, 1 << (estimate(width) - 1).bit_length()))
        placed = [*self.placed, *(x for x in (*results, *operands) if isinstance(x, Strided))]
        sizes = batch, heads, math.prod(group), queries, keys, depth, values
        step = call(
            "attention",
            function,
            f"{self.head}, {columns}",
            results=[*map(_buffer, results)],
            operands=[*map(_buffer, (*operands, *self.placed, *self.others))],
            numbers=[sizes, *((x.offset, *x.strides) for x in placed)],
            blocks=tiles * maximum(ceil_divide(width, columns), 1),
            points=(math.prod(self.x.q.shape[:-1]), keys),
            origins=[self.op],
        )
        self.scope.steps.append(step)


def _buffer(x: Strided | Buffer) -> Buffer:
    return x if isinstance(x, Buffer) else x.buffer


def _attention(scope: Scope, op: Op, *inputs: Node) -> Sequence[Node]:
    x = named(inputs, **op.attrs)
    (*heads, queries, _), width = x.q.shape, x.v.shape[-1]
    if 0 in (*heads, queries):
        return zeros(scope, op)
    calls = _Calls(scope, op, x)
    out, node = room_for(scope, x.q, calls.placed[0], (*heads, queries, width))
    rows = [Buffer(v.dtype, math.prod(heads) * queries) for v in op.outputs[1:]]
    # A number of queries that only the run knows may turn out large.
    if isinstance(queries, int) and queries <= MAX_ALONE:
        calls.add("attention_alone", [out, *rows], [], math.prod(heads) * queries, width)
    else:
        tiles = math.prod(heads) * ceil_divide(queries, TILE_ROWS)
        calls.add("attention", [out, *rows], [], tiles, width)
    return [node(), *(Node(v.type, scope, x) for v, x in zip(op.outputs[1:], rows, strict=True))]


def _attention_grad(scope: Scope, op: Op, *inputs: Node) -> Sequence[Node]:
    x, (grad, out, peak, inverse) = named(inputs[SAVED:], **op.attrs), inputs[:SAVED]
    (*heads, queries, width), (keys, value_width) = x.q.shape, x.v.shape[-2:]
    if 0 in (*heads, queries):
        return zeros(scope, op)
    calls, placed = _Calls(scope, op, x), read(grad)
    means = reduce(scope, scope.apply(multiply, grad, out), (len(heads) + 1,), SUM)
    saved: list[Strided | Buffer] = [placed, *map(store, (peak, inverse, means))]
    (dq, dk, dv), nodes = zip(
        *(
            room_for(scope, y, order, y.shape)
            for y, order in zip(x[:3], calls.placed, strict=False)
        ),
        strict=True,
    )
    tiles = math.prod(heads) * ceil_divide(queries, TILE_ROWS)
    calls.add("attention_dq", [dq], saved, tiles, width)
    tiles, widest = math.prod(heads[:2]) * ceil_divide(keys, TILE_ROWS), maximum(width, value_width)
    calls.add("attention_dkv", [dk, dv], saved, tiles, widest, MAX_COLUMNS_OF_TWO)
    return [node() for node in nodes]


RULES: dict[Primitive, Callable[..., Sequence[Node]]] = {
    attention: _attention,
    attention_grad: _attention_grad,
}
