"""Gives a name to every size that only the run knows, so that generated code can work with it.

    Before:  x: f32[?, 4], y: f32[?, 4];  z: f32[?, 4] = concat(x + y, x);  sum_like(z, z)
    After:   x: f32[n, 4], y: f32[m, 4];  require(n == m);  z: f32[2*n, 4] = concat(x + y, x);  z

Sizes that must match, and cannot be proved to, get a `require`. From there on they are one size, no
op can fail by its shapes, and so all of `simplify` applies, in the same walk.

Two sizes that broadcast are nearly always equal, and code that may count on that is much quicker.
So it is *guessed*. A run that finds otherwise raises WrongGuess before it has changed anything, and
the Program is built once more, with no guesses.
"""

from __future__ import annotations

from collections.abc import Sequence

from dy2st_core.ir import Program, Purity, Shape
from dy2st_core.ir.program import every_op
from dy2st_core.ops.effects import check
from dy2st_core.passes.dce import remove_dead_code
from dy2st_core.passes.sizes.control import ControlSizer
from dy2st_core.passes.sizes.knowledge import Guessing


def name_sizes(
    program: Program, likely: Sequence[Shape] = (), *, guess: bool = True, keep_order: bool = False
) -> Program:
    """`likely` has typical shapes for the leading params, to tune the code for.

    Their sizes are checked first of all; or with `keep_order`, after any `check` of sizes before.
    """
    values = (v for block in program.blocks for op in block.ops for v in op.outputs)
    if not any(None in v.shape or v.type.is_symbolic for v in (*program.block.params, *values)):
        return program
    effects = {op.primitive for op in every_op(program) if op.primitive.purity is Purity.EFFECT}
    guessing = Guessing.AT_THE_START if effects - {check} else Guessing.ANYWHERE
    sizer = ControlSizer(set(program.bodies), guessing if guess else Guessing.NEVER)
    sizer.keeps_order = keep_order
    types = sizer.param_types(program.block.params, likely)
    sized = sizer.program(program, types)
    if sizer.equal_params:  # Ops before the one that found them equal have two names for one size.
        sized = sizer.again().program(program, types)
    return remove_dead_code(sized, is_sized=True)
