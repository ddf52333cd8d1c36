"""Fuses loop nests that visit the same points, so that values pass between them in registers.

Before:  for i: y[i] = exp(x[i]);   for i: total += y[i]
After:   for i: v = exp(x[i]); y[i] = v; total += v          (y is dropped if nothing reads it)
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from dy2st_core.codegen import tuning
from dy2st_core.codegen.loops.nests import Nest, Step, nestable
from dy2st_core.codegen.loops.scheduling import join_steps
from dy2st_core.codegen.loops.steps import walk
from dy2st_core.ir.extents import divides, estimate, is_symbolic


def fuse(steps: Sequence[Step], suits: Callable[[Nest, Nest], bool] | None = None) -> list[Step]:
    """Fuse within each block, and stop writing what no other step reads.

    `suits` says whether the target gains by joining two nests. The default is the CPU's.
    """
    fused = _fuse_block(steps, functools.partial(_join, suits or _suits_cpu))
    read = set().union(*(step.reads for step in walk(fused)))
    for step in walk(fused):
        if isinstance(step, Nest):
            step.writes &= read
    return fused


def _fuse_block(steps: Sequence[Step], join: Callable[[Nest, Nest], Nest | None]) -> list[Step]:
    for step in steps:
        for body in step.bodies:
            body[:] = _fuse_block(body, join)
    return join_steps(steps, Nest, join, sink=True)


def _join(suits: Callable[[Nest, Nest], bool], first: Nest, second: Nest) -> Nest | None:
    if first.size != second.size or first.is_patch or first.waits or second.waits:
        return None
    passed = first.writes & second.reads
    reads, writes = first.reads | (second.reads - passed), first.writes | second.writes
    cuts = first.cuts | second.cuts
    if (
        first.length + second.length > tuning.MAX_NEST_LENGTH
        or len(reads) + len(writes) > tuning.MAX_NEST_BUFFERS
        or not nestable(cuts)
        or not all(buffer.size == first.size and second.reads_in_step(buffer) for buffer in passed)
        or not suits(first, second)
    ):
        return None
    return Nest(
        reads=reads,
        writes=writes,
        size=first.size,
        stores=first.stores + second.stores,
        loads=first.loads + second.loads,
        cuts=cuts,
        cost=first.cost + second.cost,
        length=first.length + second.length,
        origins=first.origins + second.origins,
    )


def _suits_cpu(first: Nest, second: Nest) -> bool:
    return not (_spoils_inner_loop(first, second) or _spoils_inner_loop(second, first))


def _spoils_inner_loop(narrow: Nest, wide: Nest) -> bool:
    """Whether a costly nest would get an inner loop that leaves much to scalar code."""
    inner, lanes = estimate(narrow.inner), tuning.MIN_LANED_EXTENT
    is_ragged = is_symbolic(narrow.inner) and not divides(lanes, narrow.inner)
    leftover = (lanes / 2 if is_ragged else inner % lanes) / inner
    return inner < estimate(wide.inner) and leftover * wide.cost > tuning.MAX_SPOILED_CYCLES
