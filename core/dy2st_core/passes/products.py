"""Joins a sum of shallow matrix products into one deep product.

    Before:  a1 @ b1 + a2 @ b2 + a3 @ b3
    After:   concat(a1, a2, a3, axis=1) @ concat(b1, b2, b3, axis=0)

A weight that each trip of an unrolled loop uses, as in a recurrent network, gets such a gradient.
Each term writes a whole weight for a few rows of input. Joined, they write it once.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from dy2st_core.ir import Block, Op, Primitive, Program, Variable, append_op
from dy2st_core.ir.dtypes import is_half
from dy2st_core.ir.extents import estimate
from dy2st_core.ir.types import count_elements
from dy2st_core.ops.elementwise import add
from dy2st_core.ops.markers import detach
from dy2st_core.ops.products import matmul
from dy2st_core.ops.shapes import concat
from dy2st_core.passes.dce import remove_dead_code
from dy2st_core.sharding import is_sharded

_FEWEST_TERMS = 3


def join_products(program: Program) -> Program:
    # Before partitioning, to join operands could be to gather them.
    if is_sharded(program) or not any(Joiner(block).sums for block in program.blocks):
        return program
    program = remove_dead_code(program)  # a copy to work on
    for block in program.blocks:
        Joiner(block).run()
    return remove_dead_code(program)


class Joiner:
    def __init__(self, block: Block) -> None:
        self.block = block
        self.uses = Counter([*block.results, *(v for op in block.ops for v in op.inputs)])
        sums = [op for op in block.ops if _is_plain_sum(op)]
        inner = {v.producer for op in sums for v in op.inputs if self._is_partial_sum(v)}
        # The sums that are worth joining, each with its terms by kind.
        self.sums = {op: terms for op in sums if op not in inner and (terms := self._terms(op))}

    def run(self) -> None:
        ops, self.block.ops = self.block.ops, []
        for op in ops:
            if op in self.sums:
                self._join(op, self.sums[op])
            self.block.ops.append(op)

    def _is_partial_sum(self, value: Variable) -> bool:
        return (
            self.uses[value] == 1 and value.producer is not None and _is_plain_sum(value.producer)
        )

    def _terms(self, root: Op) -> dict[Hashable, list[Variable]]:
        groups: dict[Hashable, list[Variable]] = defaultdict(list)
        pending = list(root.inputs)
        while pending:
            if self._is_partial_sum(term := pending.pop()) and term.producer:
                pending += term.producer.inputs
            else:
                groups[_kind(term) if self.uses[term] == 1 else None].append(term)
        gains = any(kind and len(group) >= _FEWEST_TERMS for kind, group in groups.items())
        return groups if gains else {}

    def _join(self, root: Op, groups: dict[Hashable, list[Variable]]) -> None:
        terms: list[Variable] = []
        for kind, group in groups.items():
            terms += [self._deep(group, root)] if kind and len(group) >= _FEWEST_TERMS else group
        total = terms[0]
        for term in terms[1:]:
            total = self._append(add, [total, term], {}, root)
        root.primitive, root.inputs = detach, [total]

    def _deep(self, terms: Sequence[Variable], root: Op) -> Variable:
        products = [term.producer for term in terms if term.producer]
        attrs = products[0].attrs
        axes = (0 if attrs["transpose_x"] else 1, 1 if attrs["transpose_y"] else 0)
        operands = [
            self._append(concat, [op.inputs[side] for op in products], {"axis": axis}, root)
            for side, axis in enumerate(axes)
        ]
        return self._append(matmul, operands, attrs, root)

    def _append(
        self, primitive: Primitive, inputs: Sequence[Variable], attrs: dict[str, Any], root: Op
    ) -> Variable:
        op = append_op(self.block, primitive, inputs, attrs, location=root.location)
        return op.outputs[0]


def _is_plain_sum(op: Op) -> bool:
    if op.primitive is not add or op.outputs[0].ndim != 2 or not op.outputs[0].type.is_static:
        return False
    # In half floats, each term is visibly rounded.
    return all(v.type == op.outputs[0].type and not is_half(v.dtype) for v in op.inputs)


def _kind(term: Variable) -> Hashable:
    """Equal for products that can be joined, and None for any term that is better left."""
    op = term.producer
    if op is None or op.primitive is not matmul or not all(v.type.is_static for v in op.inputs):
        return None
    copied = sum(estimate(count_elements(value.shape)) for value in op.inputs)
    is_shallow = copied < estimate(count_elements(term.shape))
    return (op.attrs["transpose_x"], op.attrs["transpose_y"]) if is_shallow else None
