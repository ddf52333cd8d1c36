"""Lowers attention and its gradient to attention.h, which reads and writes tensors in any order."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dy2st_core.codegen import tuning
from dy2st_core.codegen.loops import indices
from dy2st_core.codegen.loops.nests import Buffer
from dy2st_core.codegen.loops.steps import Library, Routine
from dy2st_core.codegen.lower.nodes import Node, Scope, store, view
from dy2st_core.codegen.lower.tensors import reduce
from dy2st_core.ir import Op, Primitive
from dy2st_core.ir.dtypes import BOOL, c_type
from dy2st_core.ir.extents import Size, Sizes, ceil_divide, estimate, minimum
from dy2st_core.ir.types import sized_type
from dy2st_core.ops.attention import SAVED, Operands, attention, attention_grad, named
from dy2st_core.ops.reductions import SUM
from dy2st_core.ops.shapes import constant, transpose

# As in attention.h
QUERY_BLOCK, KEY_BLOCK, WIDEST_STRIP = 256, 128, 64


class Strided(NamedTuple):
    buffer: Buffer
    offset: Size
    strides: Sizes  # along the batch, heads, group, time and width


def _strided(buffer: Buffer, offset: Size, shape: Sizes, strides: Sizes) -> Strided:
    moving = [0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)]
    return Strided(buffer, offset, (*moving[:2], *[0] * (5 - len(shape)), *moving[2:]))


def read(x: Node, needs_rows: bool = True) -> Strided:
    """If it `needs_rows`, they are contiguous."""
    _, buffer, offset, strides = view(x)
    if strides is None or (needs_rows and x.shape[-1] != 1 and strides[-1] != 1):
        buffer, offset, strides = store(x), 0, indices.contiguous(x.shape)
    return _strided(buffer, offset, x.shape, strides)


def room_for(
    scope: Scope, like: Node, order: Strided, shape: Sizes, shares: int = 1
) -> tuple[Strided, Callable[[], Node]]:
    """Room for a result whose time and heads lie as in `order`, and what then gives its node."""
    rank, dtype = len(shape), like.type.dtype
    is_time_major = estimate(order.strides[3]) > estimate(order.strides[1]) > 0
    axes = (0, rank - 2, *range(1, rank - 2), rank - 1) if is_time_major else tuple(range(rank))
    stored, back = tuple(shape[axis] for axis in axes), tuple(map(axes.index, range(rank)))
    buffer, strides = Buffer(dtype, shares * math.prod(shape)), indices.contiguous(stored)

    def node() -> Node:
        total = reduce(scope, Node(sized_type(dtype, (shares, *stored)), scope, buffer), (0,), SUM)
        whole = Node(sized_type(dtype, stored), scope, store(total))
        return scope.lazy(transpose, sized_type(dtype, shape), whole, perm=back)

    return _strided(buffer, 0, shape, tuple(strides[axis] for axis in back)), node


def _call(
    scope: Scope,
    op: Op,
    x: Operands[Node],
    results: Sequence[Strided],
    operands: Sequence[Strided],
    count: Size,
    shares: int = 1,
) -> None:
    """`operands` begin with q, k and v."""
    (batch, heads, *group, queries, width), (keys, value_width) = x.q.shape, x.v.shape[-2:]
    dtype, scale, is_gradient = x.q.type.dtype, store(x.scale), op.primitive is attention_grad
    absent = Strided(scale, 0, (0,) * 5)
    mask = absent if x.mask is None else read(x.mask, needs_rows=False)
    key, firsts, least = map(store, x.dropout) if x.dropout else [scale] * 3
    mask_kind = 0 if x.mask is None else 1 if x.mask.type.dtype == BOOL else 2
    sizes = heads, math.prod(group), queries, keys, width, value_width, batch, shares
    flags = int(op.attrs["causal"]), mask_kind, int(op.attrs["drops"])
    tensors = [*results, *operands, mask]
    padded = (
        width + value_width + WIDEST_STRIP
    )  # Rows are padded, and each query has three numbers.
    room = padded * (KEY_BLOCK + (3 if is_gradient else 1) * QUERY_BLOCK) + keys
    spare = Buffer(dtype, room + 2 * KEY_BLOCK * WIDEST_STRIP)
    buffers = [*(tensor.buffer for tensor in tensors), scale, key, firsts, least]
    places = [number for tensor in tensors for number in (tensor.offset, *tensor.strides)]
    length = (queries if is_gradient else minimum(queries, QUERY_BLOCK)) * keys
    cycles = estimate(x.k.size * math.prod(group)) * tuning.product_cycles(estimate(queries))
    cycles *= (5 if is_gradient else 2) * dtype.itemsize
    scope.steps.append(
        Routine(
            reads=set(buffers[len(results) :]),
            writes={*buffers[: len(results)], spare},
            library=Library("attention", c_type(dtype)),
            function=f"dy2st_{op.primitive.name}_{c_type(dtype)}",
            buffers=[*buffers, spare],
            numbers=[(*sizes, *flags), tuple(places)],
            count=count,
            length=length,
            cost=cycles / max(1, estimate(count * length)),
            shared=buffers,
            spare=[spare],
            origins=[op],
        )
    )


def zeros(scope: Scope, op: Op) -> list[Node]:
    return [scope.lazy(constant, output.type, value=0) for output in op.outputs]


def _attention(scope: Scope, op: Op, *inputs: Node) -> Sequence[Node]:
    x = named(inputs, **op.attrs)
    *batch, queries, _ = x.q.shape
    if 0 in (*batch, queries):
        return zeros(scope, op)
    q, k, v = map(read, x[:3])
    out, node = room_for(scope, x.q, q, (*batch, queries, x.v.shape[-1]))
    rows = [
        Node(v.type, scope, Buffer(v.dtype, math.prod(batch) * queries)) for v in op.outputs[1:]
    ]
    count = math.prod(batch) * ceil_divide(queries, QUERY_BLOCK)
    _call(scope, op, x, [out, *map(read, rows)], [q, k, v], count)
    return [node(), *rows]


def _attention_grad(scope: Scope, op: Op, *inputs: Node) -> Sequence[Node]:
    """A row is a key head. With too few for the threads, each is several shares of its queries."""
    x = named(inputs[SAVED:], **op.attrs)
    if 0 in x.q.shape[:-1]:
        return zeros(scope, op)
    operands = [*map(read, (x.q, x.k, x.v, *inputs[:SAVED]))]
    heads = x.q.shape[0] * x.q.shape[1]
    blocks = math.prod(map(estimate, (*x.q.shape[2:-2], ceil_divide(x.q.shape[-2], QUERY_BLOCK))))
    is_few = estimate(heads) < 3 * scope.threads
    shares = min(scope.threads // math.gcd(scope.threads, estimate(heads)), blocks) if is_few else 1
    made = [
        room_for(scope, node, order, node.shape, count)
        for node, order, count in zip((x.q, x.k, x.v), operands, (1, shares, shares), strict=False)
    ]
    _call(scope, op, x, [room for room, _ in made], operands, heads * shares, shares)
    return [node() for _, node in made]


RULES: dict[Primitive, Callable[..., Sequence[Node]]] = {
    attention: _attention,
    attention_grad: _attention_grad,
}
