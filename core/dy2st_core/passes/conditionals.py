"""Passes on conditionals that share a predicate."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator

from dy2st_core.control import CONDITIONALS
from dy2st_core.ir import Block, Op, Program, Purity, Type, Variable, append_op
from dy2st_core.ops.markers import undefined
from dy2st_core.passes.dce import remove_dead_code
from dy2st_core.passes.rewrite import made_by
from dy2st_core.passes.simplify import simplify


def merge_conditionals(program: Program) -> Program:
    """Join conditionals on one predicate if only pure ops that ignore the first lie between.

    Before:  a = if p: f() else: g();  c = exp(x);  b = if p: h(a, c) else: a
    After:   c = exp(x);  a, b = if p: (f(), h(f(), c)) else: (g(), g())
    """
    if all(len(_runs(block)) == len(block.ops) for block in program.blocks):
        return program
    program = remove_dead_code(program)  # a copy to work on
    pending = [program.block]
    while pending:
        block = pending.pop()
        block.ops = [functools.reduce(_absorb, run) for run in _runs(block)]
        # Only now: an absorbed arm shares its ops with the one that took them.
        pending += [inner for op in block.ops for inner in op.blocks]
    return simplify(program)  # which also tells each variable its new block and producer


def _runs(block: Block) -> list[list[Op]]:
    """The ops in their new order: each alone, or with the conditionals that it absorbs."""
    runs: list[list[Op]] = []
    held: list[Op] = []  # held back, to sink to the next conditional
    made: set[Variable] = set()  # by those
    for op in block.ops:
        is_conditional = op.primitive in CONDITIONALS
        if held and not (is_conditional and op.inputs[0] is held[0].inputs[0]):
            if op.blocks or op.purity is not Purity.PURE or not made.isdisjoint(op.inputs):
                runs.append(held)
                held, made = [], set()
        if is_conditional:
            held.append(op)
            made.update(op.outputs)
        else:
            runs.append([op])
    return [*runs, held] if held else runs


def _absorb(first: Op, second: Op) -> Op:
    positions = {output: index for index, output in enumerate(first.outputs)}
    operands = second.inputs[1:]
    for arm, later in zip(first.blocks, second.blocks, strict=True):
        pairs = list(zip(later.params, operands, strict=True))
        passed = {param: arm.results[positions[v]] for param, v in pairs if v in positions}
        arm.params += [param for param, _ in pairs if param not in passed]
        for op in later.ops:
            op.inputs = [passed.get(variable, variable) for variable in op.inputs]
        arm.ops += later.ops
        arm.results += [passed.get(variable, variable) for variable in later.results]
    first.inputs = [*first.inputs, *(operand for operand in operands if operand not in positions)]
    first.outputs = [*first.outputs, *second.outputs]
    return first


def drop_unseen_results(program: Program) -> Program:
    """Leave an arm's result undefined if it is read only where the other arm was taken.

    The gradient of a parameter that an untaken arm would have used is zeros, and its update is
    under the same predicate. So the zeros need not be made.

    Before:  g = if p: f() else: zeros;      w = if p: w - g else: w
    After:   g = if p: f() else: undefined;  w = if p: w - g else: w
    """
    if not any(_unseen_results(program)):
        return program
    program = remove_dead_code(program)  # a copy to work on
    for arm, index, type in _unseen_results(program):
        (arm.results[index],) = append_op(arm, undefined, (), {"type": type}).outputs
    return remove_dead_code(program)


def _unseen_results(program: Program) -> Iterator[tuple[Block, int, Type]]:
    for block in program.blocks:
        conditionals = [op for op in block.ops if op.primitive in CONDITIONALS]
        if len(conditionals) < 2:
            continue
        # For each variable: the (predicate, arm) pairs under which it is read.
        readers: defaultdict[Variable, set[tuple[Variable, int] | None]] = defaultdict(set)
        for op in block.ops:
            for variable in op.inputs[: 1 if op.primitive in CONDITIONALS else None]:
                readers[variable].add(None)
        for variable in block.results:
            readers[variable].add(None)
        for op in conditionals:
            for side, arm in enumerate(op.blocks):
                used = {*arm.results, *(v for inner in arm.ops for v in inner.inputs)}
                for param, operand in zip(arm.params, op.inputs[1:], strict=True):
                    if param in used:
                        readers[operand].add((op.inputs[0], side))
        for op in conditionals:
            for index, output in enumerate(op.outputs):
                for side, arm in enumerate(op.blocks):
                    if readers[output] == {(op.inputs[0], 1 - side)}:
                        if not made_by(arm.results[index], undefined):
                            yield arm, index, output.type
