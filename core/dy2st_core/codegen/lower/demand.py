"""Decides which elementwise results are stored, because inlining them would repeat work."""

from __future__ import annotations

import math
from collections import Counter

from dy2st_core.codegen import tuning
from dy2st_core.ir import Block, Op, Variable
from dy2st_core.ir.dtypes import is_half
from dy2st_core.ir.extents import estimate
from dy2st_core.ir.primitive import LIBRARY_CYCLES
from dy2st_core.ops.convolution import windows
from dy2st_core.ops.elementwise import cast
from dy2st_core.ops.extents import extent
from dy2st_core.ops.indexing import gather
from dy2st_core.ops.markers import barrier
from dy2st_core.ops.shapes import constant, iota, transpose
from dy2st_core.passes.rewrite import made_by

_MANY = 2


def worth_storing(block: Block) -> set[Variable]:
    """The variables whose elements are asked for more than once, and are not free to repeat."""
    repeatable = _repeatable(block)
    demand = Counter(set(block.results))
    for op in reversed(block.ops):
        asked = demand[op.outputs[0]] if op in repeatable else _MANY if op.blocks else 1
        for operand in set(op.inputs):
            demand[operand] += _MANY if _stretches(op, operand) else asked
    return {op.outputs[0] for op in block.ops if op.outputs and op not in repeatable} & {
        variable for variable, count in demand.items() if count >= _MANY
    }


def worth_turning(block: Block) -> set[Variable]:
    """The transposes that a formula reads many times over. Stored, they are read by vectors."""
    return {
        operand
        for op in block.ops
        for operand in (op.inputs if op.primitive.c else ())
        if (turn := made_by(operand, transpose))
        and turn.attrs["perm"][-1] != operand.ndim - 1
        and _stretches(op, operand)
        and _bytes(op.outputs[0]) >= tuning.LANES * _bytes(operand)
    }


def widens(op: Op) -> bool:
    """Whether `op` takes windows, or gathers, and gives so much more than it reads that this tells.

    Reading again from the small operand then costs less than a trip of the result to memory.
    """
    values = (*op.inputs, *op.outputs)
    if op.primitive not in (windows, gather) or not all(v.type.is_static for v in values):
        return False
    read, made = (sum(map(_bytes, side)) for side in (op.inputs, op.outputs))
    return made >= max(tuning.MIN_REGATHERED_BYTES, tuning.MIN_WIDENING * read)


def _bytes(variable: Variable) -> int:
    return math.prod(estimate(size or 0) for size in variable.shape) * variable.dtype.itemsize


def _repeatable(block: Block) -> set[Op]:
    """Views, short formulas of positions, comparisons of what is in memory, and wide gathers."""
    users = Counter(operand for op in block.ops for operand in set(op.inputs))
    lengths: dict[Variable, int] = {}  # of the formulas
    inlined: set[Variable] = set()
    found = set()
    for op in block.ops:
        primitive = op.primitive
        if primitive in (constant, iota, extent):
            lengths[op.outputs[0]] = 0
            found.add(op)
        elif widens(op) or primitive is barrier:
            found.add(op)
        elif primitive.is_view or primitive.c:
            output = op.outputs[0]
            length = sum(lengths.get(v, tuning.MAX_RECOMPUTED) for v in op.inputs) + 1
            if length <= tuning.MAX_RECOMPUTED and primitive.cycles < LIBRARY_CYCLES:
                lengths[output] = length
            else:
                inlined.add(output)
            compares_stored = primitive.is_comparison and all(
                v not in inlined or users[v] > 1 for v in op.inputs
            )
            is_widened = primitive is cast and is_half(op.inputs[0].dtype)  # as any load is
            if primitive.is_view or output in lengths or compares_stored or is_widened:
                found.add(op)
    return found


def _stretches(op: Op, operand: Variable) -> bool:
    """Whether `op` reads elements of `operand` several times. A scalar is hoisted instead."""
    if not (op.primitive.c or op.primitive.is_view or op.primitive is gather):
        return False
    before, after = operand.shape, op.outputs[0].shape
    if before == after or None in before or None in after:
        return False
    return 1 < estimate(math.prod(before)) < estimate(math.prod(after))  # type: ignore[arg-type]
