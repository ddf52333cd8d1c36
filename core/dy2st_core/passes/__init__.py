"""Functions from a Program to an equal Program. None changes the one that it is given."""

from __future__ import annotations

from dy2st_core.ir import Program
from dy2st_core.passes.conditionals import drop_unseen_results, merge_conditionals
from dy2st_core.passes.dce import extract, remove_dead_code
from dy2st_core.passes.decomposition import decompose
from dy2st_core.passes.outlining import outline_arms
from dy2st_core.passes.products import join_products
from dy2st_core.passes.recurrence import batch_products
from dy2st_core.passes.shapes import specialize
from dy2st_core.passes.simplify import simplify
from dy2st_core.passes.sizes import name_sizes
from dy2st_core.passes.sums import sink_totals
from dy2st_core.passes.updates import delay_updates
from dy2st_core.passes.windows import carry_windows

# Each leaves no dead code, and all but the first give their argument if they find nothing to do.
PASSES = (
    simplify,
    carry_windows,
    merge_conditionals,
    drop_unseen_results,
    join_products,
    outline_arms,
    delay_updates,
)


def optimize(program: Program) -> Program:
    program = sink_totals(program)
    for run in PASSES:
        program = run(program)
    return program
