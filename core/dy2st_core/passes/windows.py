"""Lets a loop that only shrinks a tensor carry its bounds, and copy nothing.

    Before:  x = while(x):  use(x[0]);  x = x[1:]
    After:   at, n = while(0, len(x)):  use(x[at : at + n][0]);  at, n = at + 1, n - 1

The gradient of a tensor that a loop extends by `concat` shrinks in this way.
"""

from __future__ import annotations

from collections.abc import Iterator

from dy2st_core.ir import SIZE, Block, Builder, Op, Program, Variable, bind, literal
from dy2st_core.ops.elementwise import add
from dy2st_core.ops.indexing import gather
from dy2st_core.ops.shapes import iota, size_of, window
from dy2st_core.passes.dce import remove_dead_code
from dy2st_core.passes.rewrite import made_by
from dy2st_core.passes.simplify import simplify


def carry_windows(program: Program) -> Program:
    if not any(_shrinking(program)):
        return program
    program = remove_dead_code(program)  # a copy to work on
    for block, op, index in [*_shrinking(program)]:
        _carry_window(block, op, index)
    return simplify(program)  # which finds that the tensor no longer changes


def _shrinking(program: Program) -> Iterator[tuple[Block, Op, int]]:
    for block in program.blocks:
        for op in block.ops:
            for index in range(op.carried):
                param, end = op.blocks[0].params[index], op.blocks[0].results[1 + index]
                taken = made_by(end, gather)
                if taken and taken.inputs[0] is param and not taken.attrs["batch"]:
                    if _range_of(taken.inputs[1]) and param.layout is None:
                        yield block, op, index


def _range_of(index: Variable) -> tuple[Variable | None, Variable] | None:
    """The start (None for 0) and the length, if `index` is a slice's that only the run knows.

    Those lie within their axis, as no `check_index` stands between them and their use.
    """
    start = None
    if (shifted := made_by(index, add)) and shifted.inputs[1].type == SIZE:
        index, start = shifted.inputs
    op = made_by(index, iota)
    return (start, op.inputs[0]) if op and op.attrs["shape"] == (None,) else None


def _carry_window(block: Block, op: Op, index: int) -> None:
    [body], count = op.blocks, op.carried
    taken = body.results[1 + index].producer
    assert taken is not None
    axis, found = taken.attrs["axis"], _range_of(taken.inputs[1])
    assert found is not None
    bounds = [_added(body, body.params, count + i) for i in range(2)]
    whole = _replace(body, body.params, index, 0, axis, bounds)
    with Builder(block=body) as inside:
        inside.location = taken.location
        first, length = found
        ends = bounds[0] if first is None else bounds[0] + first, length
        body.results[1 + index] = whole
        body.results += map(inside.lift, ends)

    position = block.ops.index(op)
    block.ops, later = block.ops[:position], block.ops[position:]
    with Builder(block=block) as before:
        before.location = op.location
        starts = literal(0, SIZE.dtype), bind(size_of, op.starts[index], axis=axis)
        op.inputs = [op.inputs[0], *op.starts, *map(before.lift, starts), *op.invariants]
    position, block.ops = len(block.ops), block.ops + later
    op.attrs, op.outputs = {"carried": count + 2}, (outputs := [*op.outputs])
    finals = [_added(block, outputs, count + i) for i in range(2)]
    _replace(block, outputs, index, position + 1, axis, finals)


def _added(block: Block, variables: list[Variable], index: int) -> Variable:
    variables.insert(index, made := Variable(SIZE))
    made.block = block
    return made


def _replace(
    block: Block, defined: list[Variable], index: int, position: int, axis: int, at: list[Variable]
) -> Variable:
    """Define a new whole there. An op at `position` then gives the old variable, as its window."""
    old, whole = defined[index], Variable(defined[index].type)
    defined[index], whole.block = whole, block
    block.ops, later = block.ops[:position], block.ops[position:]
    with Builder(block=block):
        window(whole, axis, *at)
    block.ops[-1].outputs = [old]
    block.ops += later
    return whole
