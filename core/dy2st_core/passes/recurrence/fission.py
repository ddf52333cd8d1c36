"""Splits a loop into its phases, which take turns at a stretch of trips. So memory stays bounded.

    Before:  while t < T:  h = tanh(x[t] @ w + h @ u);  t += 1
    After:   while t < T:
                 n = 0;  while t < T and n < 16:  xs[n] = x[t];  t += 1;  n += 1
                 p = xs[:n] @ w
                 for k in range(n):  h = tanh(p[k] + h @ u)

A product that is only added to a total, as for a weight's gradient, is one deep product a stretch.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dy2st_core.ir import Block, Op, TensorType, Variable, append_param, extents
from dy2st_core.ops.elementwise import add, bitwise_and, less_than
from dy2st_core.ops.extents import define_symbol
from dy2st_core.ops.indexing import gather, scatter
from dy2st_core.ops.markers import undefined
from dy2st_core.ops.products import matmul
from dy2st_core.ops.shapes import constant, reshape, slice_, update_slice
from dy2st_core.passes.recurrence.phases import Phases, Term
from dy2st_core.passes.recurrence.stacking import Scope, stacked_product

_ROW = {"axis": 0, "batch": 0}


def split_loop(block: Block, loop: Op, phases: Phases) -> None:
    position = block.ops.index(loop)
    block.ops, later = block.ops[:position], block.ops[position + 1 :]
    outside = Scope(loop.location, block)
    stretch = _Stretch(outside, loop, phases)
    # The op keeps its outputs, and so its users.
    loop.inputs = [loop.inputs[0], *loop.starts, *stretch.scope.captures]
    loop.blocks = [stretch.scope.block]
    block.ops += [loop, *later]


class _Stretch:
    """The new body of the loop."""

    def __init__(self, outside: Scope, loop: Op, phases: Phases) -> None:
        [self.old], self.loop, self.phases = loop.blocks, loop, phases
        self.scope = scope = Scope(loop.location)
        self.steady = dict(zip(self.old.params[loop.carried :], loop.invariants, strict=True))
        for op in self.old.ops:
            if not phases.steady.isdisjoint(op.outputs):  # Each block that uses it repeats it.
                inputs = [self.steady[value] for value in op.inputs]
                [self.steady[op.outputs[0]]] = _repeated(outside, op, inputs)
        self.state = {p: scope.param(p.type, p) for p in self.old.params[: loop.carried]}
        self.stacks: dict[Variable, Variable] = {}
        symbol = extents.symbol(phases.trips)
        self.length = extents.minimum(symbol, phases.trips)

        trips, repeat = self._phase(0, None)
        scope.make(define_symbol, trips, symbol=symbol)
        for phase in range(1, max(phases.of.values()) + 1):
            for op, side in phases.products.items():
                if phases.of[op] == phase - 1:
                    scope.location, weight = op.location, self.steady[op.inputs[1 - side]]
                    rows = self._filled(op.inputs[side])
                    self.stacks[op.outputs[0]] = stacked_product(scope, op, side, rows, weight)
            self._phase(phase, trips)
        for term in phases.terms:
            self._add(term)
        scope.block.results = [repeat, *self.state.values()]

    def _filled(self, value: Variable) -> Variable:
        stack = self.stacks[value]
        return stack if stack.shape[0] == self.length else self.scope.part(stack, 0, 0, self.length)

    def _phase(self, phase: int, trips: Variable | None) -> Sequence[Variable]:
        """Add its loop. The first counts the `trips`, and returns them and whether more follow."""
        phases, inner = self.phases, Scope(self.loop.location)
        starts: list[Variable] = []

        def carry(start: Variable) -> Variable:
            starts.append(start)
            return append_param(inner.block, start.type)

        def number(value: int | bool) -> Variable:
            return self.scope.make(constant, value=np.asarray(value))

        trip, _ = carry(number(0)), carry(number(True))
        ends = dict(zip(self.state, self.old.results[1:], strict=True))
        without = {term.adding: term.without for term in phases.terms}
        own = [p for p in self.state if phases.of[p] == phase and not _stays(p, ends[p], without)]
        values = self.steady | self.state | {p: carry(self.state[p]) for p in own}
        values = {old: new for old, new in values.items() if phases.of.get(old, phase) == phase}
        written = [v for v in phases.stacked if v not in self.stacks and self._gives(phase, v)]
        types = (TensorType(v.dtype, (phases.trips, *v.shape)) for v in written)
        stacks = [carry(self.scope.make(undefined, type=type)) for type in types]

        def read(value: Variable) -> Variable:
            if value not in values:
                values[value] = inner.make(gather, self.stacks[value], trip, **_ROW)
            return values[value]

        later = {*phases.products, *(term.product for term in phases.terms)}
        for op in self.old.ops:
            if phases.of.get(op) == phase and op not in later:
                if op in without:
                    values[op.outputs[0]] = read(without[op])
                else:
                    made = _repeated(inner, op, [*map(read, op.inputs)])
                    values.update(zip(op.outputs, made, strict=True))
        filled = [
            inner.make(scatter, stack, trip, read(value), **_ROW, mode="set")
            for stack, value in zip(stacks, written, strict=True)
        ]
        after = inner.make(add, trip, number(1))
        more = number(True) if trips else read(self.old.results[0])
        has_room = inner.make(less_than, after, trips or number(phases.trips))
        repeat = has_room if trips else inner.make(bitwise_and, more, has_room)
        results = [repeat, after, more, *(read(ends[param]) for param in own), *filled]
        inner.block.results = [*map(inner.lift, results)]
        outputs = self.scope.append(
            self.loop.primitive,
            [number(True), *starts, *inner.captures],
            {"carried": len(starts)},
            [start.type for start in starts],
            self.loop.location,
            [inner.block],
        ).outputs
        self.state.update(zip(own, outputs[2:], strict=False))
        self.stacks.update(zip(written, outputs[2 + len(own) :], strict=True))
        return outputs[:2]

    def _gives(self, phase: int, value: Variable) -> bool:
        is_own = self.phases.of[value.producer or value] == phase
        return is_own and value.producer not in self.phases.products

    def _add(self, term: Term) -> None:
        scope, product, param = self.scope, term.product, self.old.params[term.total]
        scope.location, attrs = product.location, product.attrs | {"sum_batch": True}
        summed = scope.make(matmul, *map(self._filled, product.inputs), **attrs)
        summed, total = scope.make(reshape, summed, shape=summed.shape[1:]), self.state[param]
        for view in term.views:
            summed = scope.make(view.primitive, summed, **view.attrs)
        if term.window is None:
            self.state[param] = scope.make(add, total, summed)
        else:
            summed = scope.make(add, scope.make(slice_, total, bounds=term.window), summed)
            self.state[param] = scope.make(update_slice, total, summed, bounds=term.window)


def _repeated(scope: Scope, op: Op, inputs: Sequence[Variable]) -> Sequence[Variable]:
    types = [output.type for output in op.outputs]
    return scope.append(op.primitive, inputs, op.attrs, types, op.location, op.blocks).outputs


def _stays(param: Variable, end: Variable, without: dict[Op, Variable]) -> bool:
    """Whether it is a total of which no term is left in the trips."""
    while end.producer in without:
        end = without[end.producer]
    return end is param
