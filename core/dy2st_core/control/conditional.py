"""`conditional_block`: run one of two blocks. Only the taken arm runs, in both directions.

    outputs = conditional_block(predicate, *operands)

Each block has a param for every operand. `conditional_block_grad` means the same; its blocks are
the gradients of the forward op's arms. What they read of an arm becomes a further output:

    Before:  y = conditional_block(p):  (t = tanh(x); t * 2)  else  (-x)
    After:   y, t = conditional_block(p):  (t = tanh(x); t * 2, t)  else  (-x, undefined)
             dx = conditional_block_grad(p):  (dy * 2 * (1 - t * t))  else  (-dy)
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from dy2st_core.backward import Cotangent, Gradients, walk
from dy2st_core.backward.cotangent import no_marks
from dy2st_core.backward.residuals import GradBuilder, add_output
from dy2st_core.control.staging import current_builder, record
from dy2st_core.ir import (
    PREDICATE,
    Block,
    Builder,
    Op,
    Primitive,
    Type,
    Value,
    Variable,
    append_op,
    fits,
    join,
    literal,
)
from dy2st_core.ir.dtypes import BOOL
from dy2st_core.ops.lists import zeros_like
from dy2st_core.ops.markers import undefined


def _conditional_types(predicate: Type, *operands: Type, blocks: Sequence[Block]) -> list[Type]:
    if predicate != PREDICATE:
        raise TypeError(f"a predicate must be a bool scalar, not {predicate}")
    for block in blocks:
        if not all(fits(t, param.type) for t, param in zip(operands, block.params, strict=True)):
            raise TypeError("an arm's params do not match the operands")
    then, otherwise = blocks
    types = []
    for first, second in zip(then.results, otherwise.results, strict=True):
        joined = join(first.type, second.type)
        if joined is None:
            raise TypeError(f"one arm gives {first.type} and the other {second.type}")
        types.append(joined)
    return types


def emit_conditional(
    predicate: Value,
    arms: Sequence[Builder],
    results: Sequence[Sequence[Value]],
    primitive: Primitive | None = None,
) -> Sequence[Variable]:
    """Close two staged arms with their results, and add the op to the current block."""
    blocks = [arm.close(values) for arm, values in zip(arms, results, strict=True)]
    operands = list(dict.fromkeys(outer for arm in arms for outer in arm.captures))
    for arm in arms:
        arm.block.params = [
            arm.captures.get(outer) or arm.param(outer.type, outer.layout) for outer in operands
        ]
    builder = current_builder()
    outputs = builder.emit(primitive or conditional_block, [predicate, *operands], {}, blocks)
    for output, first, second in zip(outputs, blocks[0].results, blocks[1].results, strict=True):
        output.layout = first.layout or second.layout
        record(output, first.requires_grad or second.requires_grad)
    return outputs


def _residual(op: Op, arm: int, variable: Variable) -> Value:
    """What holds a variable of one arm after the op."""
    block, other = op.blocks[arm], op.blocks[1 - arm]
    if op.residuals is None:
        op.residuals = {
            param: operand
            for each in op.blocks
            for param, operand in zip(each.params, op.inputs[1:], strict=True)
        }
    if variable not in op.residuals:
        block.results.append(variable)
        filler = append_op(other, undefined, (), {"type": variable.type}, location=op.location)
        other.results += filler.outputs
        op.residuals[variable] = add_output(op, variable)
    return op.residuals[variable]


def _pull_back(op: Op, cotangents: Sequence[Cotangent | None]) -> Gradients:
    arms = [GradBuilder(op.blocks[i], functools.partial(_residual, op, i), op) for i in (0, 1)]
    reached: list[list[Cotangent | None]] = []
    for arm, block in zip(arms, op.blocks, strict=True):
        with arm:
            pairs = zip(block.results, cotangents, strict=False)
            ends = dict(walk([(result, given) for result, given in pairs if given is not None]))
        reached.append([ends.get(param) for param in block.params])

    predicate, *operands = op.inputs
    results: tuple[list[Value], list[Value]] = ([], [])
    plans = []
    for operand, *sides in zip(operands, *reached, strict=True):
        if not any(sides):
            continue
        decided = all(side is None or side.present is None for side in sides)
        marked = any(side.is_marked for side in sides if side)
        plans.append((operand, sides, decided))
        for arm, values, side in zip(arms, results, sides, strict=True):
            with arm:
                values.append(zeros_like(operand) if side is None else side.or_zeros())
                if marked:
                    values.append(no_marks() if side is None else side.marks())
                elif not decided:
                    values.append(literal(False, BOOL) if side is None else side.bit())
    if not plans:
        return []

    outputs = iter(emit_conditional(predicate, arms, results, conditional_block_grad))
    negation = functools.cache(lambda: ~predicate)
    gradients: Gradients = []
    for operand, sides, decided in plans:
        value = next(outputs)
        present: Value | None = None
        if not decided:
            present = next(outputs)
        elif not all(sides):
            present = predicate if sides[0] else negation()
        gradients.append((operand, Cotangent(value, present)))
    return gradients


CONDITIONALS = conditional_block, conditional_block_grad = tuple(
    Primitive(name, _conditional_types, None, multiple=True, pullback=_pull_back)
    for name in ("conditional_block", "conditional_block_grad")
)
