"""Makes the steps that call the templates in include/."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dy2st_core.codegen.cuda.launches import Fixed
from dy2st_core.codegen.loops.nests import Buffer
from dy2st_core.codegen.loops.steps import Library, Routine
from dy2st_core.ir import Op
from dy2st_core.ir.extents import Size, Sizes


def call(
    header: str,
    function: str,
    arguments: str,
    *,
    results: Sequence[Buffer],
    operands: Sequence[Buffer],
    numbers: Sequence[Size | Sizes],
    blocks: Size,
    points: tuple[Size, Size],
    origins: Sequence[Op],
    patched: Iterable[Buffer] = (),
) -> Fixed:
    """`dy_<function><arguments>(*results, *operands, *numbers)`, with each tuple in braces.

    It keeps some of what is in those results that are `patched`. `points` is for reports.
    """
    reads, writes, library = {*operands, *patched}, set(results), Library(header, arguments)
    buffers = [*results, *operands]
    routine = Routine(reads, writes, library, function, buffers, numbers, *points)
    routine.origins += origins
    return Fixed(set(reads), set(writes), routine, blocks)
