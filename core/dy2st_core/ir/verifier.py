"""Checks that a Program is well formed."""

from __future__ import annotations

from dy2st_core.ir.builder import result_types
from dy2st_core.ir.program import Block, Op, Program
from dy2st_core.ir.types import fits
from dy2st_core.ir.values import Variable


class InvalidProgramError(ValueError):
    pass


def verify(program: Program) -> Program:
    """Return `program` if every variable is defined once, before use, with the right type."""
    block = program.block
    for each in (block, *(body.block for body in program.bodies)):
        _verify_block(each, set())
    for result, param in program.updates.items():
        if not (0 <= result < len(block.results) and 0 <= param < len(block.params)):
            raise InvalidProgramError(f"an update names result {result} and param {param}")
        if block.results[result].type != block.params[param].type:
            raise InvalidProgramError(
                f"{block.results[result]} cannot update {block.params[param]}"
            )
    return program


def _verify_block(block: Block, everywhere: set[Variable]) -> None:
    defined: set[Variable] = set()

    def define(variable: Variable) -> None:
        if variable in everywhere:
            raise InvalidProgramError(f"{variable} is defined twice")
        defined.add(variable)
        everywhere.add(variable)

    for param in block.params:
        define(param)
    for op in block.ops:
        if not defined.issuperset(op.inputs):
            raise InvalidProgramError(f"an input is not defined in its block before `{op}`")
        for inner in op.blocks:
            _verify_block(inner, everywhere)
        _verify_types(op)
        for output in op.outputs:
            define(output)
    if not defined.issuperset(block.results):
        raise InvalidProgramError("a block's result is not defined in it")


def _verify_types(op: Op) -> None:
    try:
        types = result_types(op.primitive, [v.type for v in op.inputs], op.attrs, op.blocks)
    except (TypeError, ValueError, IndexError) as error:
        raise InvalidProgramError(f"`{op}`: {error}") from error
    declared = [output.type for output in op.outputs]
    if len(types) != len(declared) or not all(map(fits, types, declared)):
        raise InvalidProgramError(f"`{op}` gives {', '.join(map(str, types))}")
