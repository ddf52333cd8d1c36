"""Passes on conditionals that share a predicate. They change the Program that they are given."""

from __future__ import annotations

from collections import defaultdict

from dy2st_core.control import CONDITIONALS
from dy2st_core.ir import Block, Op, Program, Purity, Variable, append_op
from dy2st_core.ops.markers import undefined


def merge_conditionals(program: Program) -> bool:
    """Join conditionals on one predicate if only pure ops that ignore the first lie between.

    Returns whether any were joined. The result needs simplifying, which restores its bookkeeping.
    """
    merged, pending = False, [program.block]
    while pending:
        block = pending.pop()
        merged |= _merge_in(block)
        # Only now: an absorbed arm shares its ops with the one that took them.
        pending += [inner for op in block.ops for inner in op.blocks]
    return merged


def _merge_in(block: Block) -> bool:
    ops: list[Op] = []
    pending: Op | None = None  # held back, to sink to the next conditional
    positions: dict[Variable, int] = {}  # of its outputs
    for op in block.ops:
        if pending is not None and op.primitive in CONDITIONALS:
            if op.inputs[0] is pending.inputs[0]:
                _absorb(pending, positions, op)
                continue
        if pending is not None and (
            op.blocks or op.purity is not Purity.PURE or any(v in positions for v in op.inputs)
        ):
            ops.append(pending)
            pending = None
        if op.primitive in CONDITIONALS:
            pending, positions = op, {output: i for i, output in enumerate(op.outputs)}
        else:
            ops.append(op)
    count = len(block.ops)
    block.ops = ops if pending is None else [*ops, pending]
    return len(block.ops) < count


def _absorb(first: Op, positions: dict[Variable, int], second: Op) -> None:
    operands = second.inputs[1:]
    for arm, later in zip(first.blocks, second.blocks, strict=True):
        pairs = list(zip(later.params, operands, strict=True))
        passed = {param: arm.results[positions[v]] for param, v in pairs if v in positions}
        arm.params += [param for param, _ in pairs if param not in passed]
        for op in later.ops:
            op.inputs = [passed.get(variable, variable) for variable in op.inputs]
        arm.ops += later.ops
        arm.results += [passed.get(variable, variable) for variable in later.results]
    first.inputs += [operand for operand in operands if operand not in positions]  # type: ignore[operator]
    positions.update((output, i) for i, output in enumerate(second.outputs, len(first.outputs)))
    first.outputs += second.outputs  # type: ignore[operator]


def drop_unseen_results(program: Program) -> None:
    """Leave an arm's result undefined if it is read only where the other arm was taken.

    The gradient of a parameter that an untaken arm would have used is zeros, and its update is
    under the same predicate. So the zeros need not be made.
    """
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
                        blank = append_op(arm, undefined, (), {"type": output.type})
                        arm.results[index] = blank.outputs[0]
