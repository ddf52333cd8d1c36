"""Runs any Program one op at a time. It is the reference that generated code is tested against."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np

from dy2st_core.control import CONDITIONALS
from dy2st_core.ir import Block, Op, Primitive, Program, locate
from dy2st_core.ir.extents import Atom, evaluated
from dy2st_core.ir.types import carried_symbol

# Runs a primitive on another library's arrays. None stands for its own kernel, on NumPy.
Kernels: TypeAlias = Callable[[Primitive, Sequence[Any], dict[str, Any]], Any] | None
# Is entered around each op that has no blocks.
Timer: TypeAlias = Callable[[Op], AbstractContextManager[None]] | None


def interpret(
    program: Program, arguments: Sequence[Any], kernels: Kernels = None, timer: Timer = None
) -> list[Any]:
    """All the results of `program`, updates included. They may share memory with anything."""
    block = program.block
    if block.params and carried_symbol(block.params[0].type):
        carriers = zip((carried_symbol(p.type) for p in block.params), arguments, strict=True)
        block = _with_numbers(block, {symbol: len(x) for symbol, x in carriers if symbol})
    with np.errstate(all="ignore"):
        return run_block(block, arguments, kernels, timer)


def _with_numbers(block: Block, sizes: dict[Atom, int]) -> Block:
    """A rank's block with open dims, with one call's sizes in its attributes."""
    ops = [copy.copy(op) for op in block.ops]
    for op in ops:
        op.attrs = {name: evaluated(value, sizes) for name, value in op.attrs.items()}
        op.blocks = [_with_numbers(inner, sizes) for inner in op.blocks]
    return Block(block.params, ops, block.results)


def run_block(
    block: Block, arguments: Sequence[Any], kernels: Kernels = None, timer: Timer = None
) -> list[Any]:
    return block.evaluate(arguments, lambda op, operands: run_op(op, operands, kernels, timer))


def run_op(
    op: Op, operands: Sequence[Any], kernels: Kernels = None, timer: Timer = None
) -> Sequence[Any]:
    if op.primitive in CONDITIONALS:
        return run_block(op.blocks[0 if operands[0] else 1], operands[1:], kernels, timer)
    if op.body:
        return run_block(op.body.block, operands, kernels, timer)
    if op.blocks:
        count = op.carried
        repeat, carried, invariants = operands[0], operands[1 : 1 + count], operands[1 + count :]
        while repeat:
            repeat, *carried = run_block(op.blocks[0], [*carried, *invariants], kernels, timer)
        return carried
    if timer is not None:
        with timer(op):
            return run_op(op, operands, kernels)
    assert op.primitive.kernel is not None
    try:
        if kernels is None:
            result = op.primitive.kernel(np, *operands, **op.attrs)
        else:
            result = kernels(op.primitive, operands, op.attrs)
    except Exception as error:
        raise locate(error, op.location)  # noqa: B904 - it is the same error
    if op.primitive.multiple:
        return result  # type: ignore[no-any-return]
    return (np.asarray(result) if isinstance(result, np.generic) else result,)
