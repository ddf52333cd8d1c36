"""Turns long arms that are alike into calls of one body, so that later stages see it once.

    Before:  if p: <layer on x, w1>;   if q: <layer on y, w2>;   ...
    After:   if p: call(x, w1);        if q: call(y, w2);        ...        body: <layer>

Nothing fuses across the edge of an arm, so a call loses nothing there. Arms in loops stay, since
work is hoisted out of them; and so do those that write over state or patch an operand in place.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable

from dy2st_core.control import CONDITIONALS
from dy2st_core.control.call import call
from dy2st_core.ir import Block, Body, Op, Program, Variable
from dy2st_core.ops.indexing import scatter
from dy2st_core.ops.shapes import update_slice
from dy2st_core.passes.dce import extract, remove_dead_code
from dy2st_core.passes.simplify import FEWEST_SHARED_CALLS, key_of

_FEWEST_OPS = 64


def outline_arms(program: Program) -> Program:
    root = program.block
    updates = {root.results[index] for index in program.updates}
    alike: defaultdict[Hashable, list[Block]] = defaultdict(list)
    for op in root.ops:
        if op.primitive in CONDITIONALS and updates.isdisjoint(op.outputs):
            for arm in filter(_is_worth_sharing, op.blocks):
                alike[_structure(arm)].append(arm)
    calling: dict[Block, Block] = {}
    for first, *others in (arms for arms in alike.values() if len(arms) >= FEWEST_SHARED_CALLS):
        body = Body("arm", extract(first, *_interface(first)).block, stays=True)
        for arm in (first, *others):
            op = Op(call, *_interface(arm), {"body": body}, location=arm.ops[-1].location)
            calling[arm] = Block(arm.params, [op], arm.results)
    if not calling:
        return program
    ops = [
        Op(
            op.primitive,
            op.inputs,
            op.outputs,
            op.attrs,
            [calling.get(b, b) for b in op.blocks],
            op.location,
        )
        for op in root.ops
    ]
    return remove_dead_code(Program(Block(root.params, ops, root.results), program.updates))


def _is_worth_sharing(arm: Block) -> bool:
    if len(arm.ops) < _FEWEST_OPS or not arm.is_plain or any(op.body for op in arm.ops):
        return False
    return all(op.inputs[0].producer for op in arm.ops if op.primitive in (scatter, update_slice))


def _interface(arm: Block) -> tuple[list[Variable], list[Variable]]:
    """The params that its ops read, in that order, and the results that they compute."""
    read = dict.fromkeys(value for op in arm.ops for value in op.inputs if value.producer is None)
    return list(read), [result for result in dict.fromkeys(arm.results) if result.producer]


def _structure(arm: Block) -> Hashable:
    """Equal for arms that do the same to their operands."""
    params, results = _interface(arm)
    values = (*params, *(output for op in arm.ops for output in op.outputs))
    place = dict(zip(values, itertools.count())).__getitem__
    keys = (
        (key_of(op.primitive, [*map(place, op.inputs)], op.attrs) or op, op.location)
        for op in arm.ops
    )
    return *(param.type for param in params), *keys, *map(place, results)
