"""Functions from a Program to an equal Program."""

from __future__ import annotations

from dy2st_core.ir import Program
from dy2st_core.passes.conditionals import drop_unseen_results, merge_conditionals
from dy2st_core.passes.dce import remove_dead_code
from dy2st_core.passes.products import join_products
from dy2st_core.passes.shapes import specialize
from dy2st_core.passes.simplify import simplify
from dy2st_core.passes.updates import delay_updates
from dy2st_core.sharding import is_sharded

__all__ = ["optimize", "remove_dead_code", "simplify", "specialize"]


def optimize(program: Program) -> Program:
    """All the passes that come before code generation. `program` is left as it is."""
    program = remove_dead_code(simplify(program))
    if any(op.blocks for op in program.block.ops):
        if merge_conditionals(program):
            program = remove_dead_code(simplify(program))
        drop_unseen_results(program)
        program = remove_dead_code(program)
    # Before partitioning, to join operands could be to gather them.
    if not is_sharded(program) and join_products(program):
        program = remove_dead_code(program)
    delay_updates(program)
    return program
