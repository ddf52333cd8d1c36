"""Which products gain by being stacked, and the one product that stands for a stack of them."""

from __future__ import annotations

import math
from typing import Any

from dy2st_core.ir import Block, Location, Op, Primitive, Variable, result_types
from dy2st_core.ir.dtypes import is_differentiable
from dy2st_core.ir.extents import Size, estimate
from dy2st_core.ops.products import matmul
from dy2st_core.ops.shapes import reshape, slice_, transpose
from dy2st_core.passes.rewrite import OpenBlock

FEWEST_TRIPS = 4
_ROWS = 512  # of a stacked product. More gain nothing, and leave the cache.
_MOST_TRIPS = 128
_FREE_ELEMENTS = 1 << 20  # Stacks may hold this many, or else as many as the weights do.


class Scope(OpenBlock):
    """Adds ops to a new block, or to the end of one that exists."""

    def __init__(self, location: Location | None, block: Block | None = None) -> None:
        super().__init__()
        self.block, self.location = block or self.block, location

    def make(self, primitive: Primitive, *inputs: Variable, **attrs: Any) -> Variable:
        types = result_types(primitive, [value.type for value in inputs], attrs)
        return self.append(primitive, inputs, attrs, types, self.location).outputs[0]

    def part(self, x: Variable, axis: int, start: Size, stop: Size) -> Variable:
        bounds = tuple((start, stop, 1) if i == axis % x.ndim else None for i in range(x.ndim))
        return self.make(slice_, x, bounds=bounds)

    def swapped(self, x: Variable) -> Variable:
        return self.make(transpose, x, perm=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def elements(x: Variable) -> int:
    return math.prod(estimate(size or 0) for size in x.shape)


def trips_in_stack(rows: int, stacked: int, weights: int) -> int:
    """How many trips to stack, if each has so many `rows` and elements to be `stacked`."""
    if not 0 < stacked < weights:  # The copies would cost more than is saved.
        return 0
    most = min(_ROWS // max(rows, 1), max(_FREE_ELEMENTS, weights) // stacked, _MOST_TRIPS)
    return most if most >= FEWEST_TRIPS else 0


def is_product(op: Op) -> bool:
    is_sized = op.primitive is matmul and all(x.type.is_static for x in op.inputs)
    return is_sized and is_differentiable(op.outputs[0].dtype)


def rows_of(op: Op, side: int) -> int:
    """The rows of a product's operand `side`, if the other is a weight; or 0 for no gain."""
    x, weight = op.inputs[side], op.inputs[1 - side]
    if op.attrs.get("sum_batch") or any(size != 1 for size in weight.shape[:-2]):
        return 0
    depth = x.shape[-2 if _is_flipped(op, side) else -1]
    rows = elements(x) // max(estimate(depth or 0), 1)
    gains = trips_in_stack(rows, elements(x) + elements(op.outputs[0]), elements(weight))
    return rows if gains else 0


def _is_flipped(op: Op, side: int) -> bool:
    """Whether the summed axis of this operand is not its last."""
    return bool(op.attrs[("transpose_x", "transpose_y")[side]] != bool(side))


def stacked_product(scope: Scope, op: Op, side: int, stack: Variable, weight: Variable) -> Variable:
    """The stack of `op`'s results, given that of its operand `side`."""
    stack = scope.swapped(stack) if _is_flipped(op, side) else stack
    *leading, depth = stack.shape
    rows = scope.make(reshape, stack, shape=(math.prod(leading), depth))  # type: ignore[arg-type]
    weight = scope.make(reshape, weight, shape=weight.shape[-2:])
    flags = {"transpose_x": False, "transpose_y": not _is_flipped(op, 1 - side)}
    product = scope.make(matmul, rows, weight, **flags)
    result = scope.make(reshape, product, shape=(*leading, product.shape[1]))
    return scope.swapped(result) if side else result


def steady_values(body: Block, carried: int) -> set[Variable]:
    """What is the same in every trip of a loop, and free to make again."""
    steady = set(body.params[carried:])
    for op in body.ops:
        if op.primitive.is_free and steady.issuperset(op.inputs):
            steady.update(op.outputs)
    return steady
