"""Gives a cell's input a product of its own, where it shares one with the state.

    Before:  concat(x, h) @ w              (g @ w.T)[:, :n], (g @ w.T)[:, n:]
    After:   x @ w[:n] + h @ w[n:]         g @ w[:n].T, g @ w[n:].T

Only the state's product then has to wait for the trip before.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from dy2st_core.ir import Block, Op, Variable
from dy2st_core.ops.elementwise import add
from dy2st_core.ops.markers import detach
from dy2st_core.ops.products import matmul
from dy2st_core.ops.shapes import concat, slice_
from dy2st_core.passes.recurrence.graphs import postorder, reversed_edges
from dy2st_core.passes.recurrence.stacking import (
    FEWEST_TRIPS,
    Scope,
    elements,
    is_product,
    rows_of,
    steady_values,
)
from dy2st_core.passes.rewrite import made_by

_NARROWEST_PART, _MOST_PARTS = 16, 4


class Separator:
    """For a block, which is a loop's body if it has `carried` values."""

    def __init__(self, block: Block, carried: int = 0) -> None:
        self.block, self.carried = block, carried
        self.joins: dict[Op, Sequence[Variable]] = {}  # products, with their operand's parts
        self.cuts: dict[Op, Op] = {}  # slices, with their product
        self._parts: dict[Any, Variable] = {}
        by_weight = defaultdict[tuple[Variable, bool], list[Op]](list)
        for op in filter(is_product, block.ops):
            if not op.attrs["transpose_x"]:
                by_weight[op.inputs[1], op.attrs["transpose_y"]].append(op)
        steady = steady_values(block, carried) if carried and by_weight else set()
        for (weight, _), ops in by_weight.items():
            if weight in steady or len(ops) >= FEWEST_TRIPS:
                self._find([op for op in ops if rows_of(op, 0)])

    @functools.cached_property
    def _sources(self) -> dict[Variable, Sequence[Variable]]:
        block, count = self.block, self.carried
        sources: dict[Variable, Sequence[Variable]] = dict.fromkeys(block.params, ())
        sources |= {
            p: [end] for p, end in zip(block.params[:count], block.results[1:], strict=False)
        }
        return sources | {output: op.inputs for op in block.ops for output in op.outputs}

    @functools.cached_property
    def _users(self) -> dict[Variable, list[Variable]]:
        return reversed_edges(self._sources)

    def _find(self, ops: Sequence[Op]) -> None:
        """Look among one weight's products for parts of which only some are the state."""
        results = [op.outputs[0] for op in ops]
        if joins := {op: parts for op in ops if (parts := _joined_parts(op.inputs[0]))}:
            later = {*postorder(results, self._users, set())}
            self.joins |= {op: parts for op, parts in joins.items() if _straddle(parts, later)}
        elif cuts := {op: parts for op in ops if (parts := self._cut_parts(op.outputs[0]))}:
            earlier = {*postorder(results, self._sources, set())}
            for op, parts in cuts.items():
                if _straddle(parts, earlier):
                    self.cuts |= {part.producer: op for part in parts if part.producer}

    def _cut_parts(self, x: Variable) -> Sequence[Variable]:
        """Slices of its columns, if nothing else reads `x`."""
        for part in (parts := self._users[x]):
            *rows, columns = op.attrs["bounds"] if (op := made_by(part, slice_)) else [None]
            if any(rows) or not columns or columns[2] != 1:
                return ()
        return parts if _are_parts(parts) and sum(map(elements, parts)) <= elements(x) else ()

    def run(self) -> None:
        ops, self.block.ops = self.block.ops, []
        for op in ops:
            if op in self.joins or op in self.cuts:
                made = self._separate(Scope(op.location, self.block), op)
                op.primitive, op.inputs, op.attrs = detach, [made], {}
            self.block.ops.append(op)

    def _separate(self, scope: Scope, op: Op) -> Variable:
        if product := self.cuts.get(op):
            axis = -2 if product.attrs["transpose_y"] else -1
            return self._times(scope, product, product.inputs[0], axis, *op.attrs["bounds"][-1][:2])
        axis, stop, terms = -1 if op.attrs["transpose_y"] else -2, 0, []
        for part in self.joins[op]:
            start, stop = stop, stop + (part.shape[-1] or 0)
            terms.append(self._times(scope, op, part, axis, start, stop))
        return functools.reduce(functools.partial(scope.make, add), terms)

    def _times(self, scope: Scope, product: Op, x: Variable, *part: Any) -> Variable:
        if (key := (product.inputs[1], *part)) not in self._parts:
            self._parts[key] = scope.part(product.inputs[1], *part)
        return scope.make(matmul, x, self._parts[key], **product.attrs)


def _straddle(parts: Iterable[Variable], values: set[Variable]) -> bool:
    return len({part in values for part in parts}) == 2


def _are_parts(parts: Sequence[Variable]) -> bool:
    are_wide = (type(n := part.shape[-1]) is int and n >= _NARROWEST_PART for part in parts)
    return 2 <= len(parts) <= _MOST_PARTS and all(are_wide)


def _joined_parts(x: Variable) -> Sequence[Variable]:
    op = made_by(x, concat)
    return op.inputs if op and op.attrs["axis"] == x.ndim - 1 and _are_parts(op.inputs) else ()
