"""Takes out of a recurrence the matrix products that do not wait for its state.

    Before:  for t:  h = tanh(x[t] @ w + h @ u)
    After:   p = x @ w;  for t:  h = tanh(p[t] + h @ u)

A product of a few rows costs what it takes to read its weight. With the rows of many trips, that
is read once. In backward, the same serves the gradients of inputs and of weights.

It runs once sizes have names, since only then is it known that a batch keeps its size.
"""

from __future__ import annotations

from collections.abc import Iterator

from dy2st_core.ir import Block, Op, Program
from dy2st_core.ir.extents import Atom
from dy2st_core.passes.dce import remove_dead_code
from dy2st_core.passes.products import Joiner
from dy2st_core.passes.recurrence.fission import split_loop
from dy2st_core.passes.recurrence.masking import mask_operands, masked_products
from dy2st_core.passes.recurrence.phases import mentioned, plan_phases
from dy2st_core.passes.recurrence.separation import Separator
from dy2st_core.passes.recurrence.unrolled import batch_unrolled, repeated_weights


def batch_products(program: Program) -> Program:
    if not _may_gain(program):
        return program
    program = remove_dead_code(program, is_sized=True)  # a copy to work on
    carried = {op.blocks[0]: op.carried for op in program.all_ops() if op.is_loop}
    for block in program.blocks:
        if block in carried:
            mask_operands(block)
        Joiner(block).run()  # for the sums whose sizes had no names before
        Separator(block, carried.get(block, 0)).run()
    program = remove_dead_code(program, is_sized=True)
    for block in program.blocks:
        batch_unrolled(block)
    for block, op, known in [*_loops(program.block, set())]:
        if phases := plan_phases(op, known):
            split_loop(block, op, phases)
    return remove_dead_code(program, is_sized=True)


def _may_gain(program: Program) -> bool:
    return any(map(repeated_weights, program.blocks)) or any(
        Separator(op.blocks[0], op.carried).joins
        or masked_products(op.blocks[0])
        or plan_phases(op, known)
        for _, op, known in _loops(program.block, set())
    )


def _loops(block: Block, known: set[Atom]) -> Iterator[tuple[Block, Op, set[Atom]]]:
    """Each loop, after those within it, with the symbols that have a value before it."""
    known = known | mentioned(block.params)
    for op in block.ops:
        for inner in op.blocks:
            yield from _loops(inner, known)
        if op.is_loop:
            yield block, op, {*known}
        known |= mentioned(op.outputs, op.attrs.get("symbol"))
