"""Moves the ops that give new state behind all that may fail, so that they can work in place.

Before:  next_w = w - g;  check(ok);  update w <- next_w
After:   check(ok);  next_w = w - g;  update w <- next_w
"""

from __future__ import annotations

from dy2st_core.ir import Block, Op, Program, Purity, Variable
from dy2st_core.passes.dce import remove_dead_code


def delay_updates(program: Program) -> Program:
    """An update that a failing op depends on stays put."""
    ops = program.block.ops
    last = next((i for i in reversed(range(len(ops))) if _may_fail(ops[i])), -1)
    head, tail = ops[: last + 1], ops[last + 1 :]
    needed: set[Variable] = set()
    fixed = set()
    for op in reversed(head):
        if op.purity is not Purity.PURE or _may_fail(op) or not needed.isdisjoint(op.outputs):
            fixed.add(op)
            needed.update(op.inputs)
    updates = {program.block.results[index] for index in program.updates}
    late: set[Variable] = set()
    staying, moving = [], []
    for op in head:
        if op in fixed or (updates.isdisjoint(op.outputs) and late.isdisjoint(op.inputs)):
            staying.append(op)
        else:
            moving.append(op)
            late.update(op.outputs)
    if not moving:
        return program
    reordered = Block(program.block.params, staying + moving + tail, program.block.results)
    return remove_dead_code(Program(reordered, program.updates))


def _may_fail(op: Op) -> bool:
    if op.is_loop:  # by Ctrl-C
        return True
    if op.blocks:
        return any(_may_fail(inner) for block in op.blocks for inner in block.ops)
    return op.primitive.purity is not Purity.PURE and not op.primitive.is_collective
