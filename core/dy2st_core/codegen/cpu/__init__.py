"""From an optimized Program to C: lower to loop nests, fuse, tile, plan memory, and render."""

from __future__ import annotations

from dataclasses import dataclass

from dy2st_core.codegen.cpu.driver import Driver
from dy2st_core.codegen.cpu.long_sums import widen_long_sums
from dy2st_core.codegen.cpu.tiling import tile
from dy2st_core.codegen.loops.fusion import fuse
from dy2st_core.codegen.loops.steps import Lowered, Subroutine, View, walk
from dy2st_core.codegen.loops.storage import plan_storage
from dy2st_core.codegen.lower.program import lower, needs_code
from dy2st_core.ir import Program

__all__ = ["Generated", "generate", "needs_code"]


@dataclass(frozen=True)
class Generated:
    """A Program's C, and what a call must provide for it."""

    driver: Driver
    params: list[View]
    results: list[View]  # those that are not updates
    arena_bytes: int
    object_slots: int


def generate(program: Program, arguments: int, threads: int) -> Generated:
    """The first `arguments` params are passed in each call, and the others are resident."""
    lowered = lower(program, arguments)
    calls = [step for step in walk(lowered.steps) if isinstance(step, Subroutine)]
    arenas = {body: _plan(body, threads)[0] for body in dict.fromkeys(c.body for c in calls)}
    for call in calls:
        call.arena.size = arenas[call.body]
    arena_bytes, object_slots = _plan(lowered, threads)
    driver = Driver(lowered.steps, arguments + len(lowered.results))
    return Generated(driver, lowered.params, lowered.results, arena_bytes, object_slots)


def _plan(lowered: Lowered, threads: int) -> tuple[int, int]:
    """Turn its steps into kernels, and place their buffers. Returns what `plan_storage` does."""
    lowered.steps = tile(fuse(widen_long_sums(lowered.steps)), threads)
    return plan_storage(lowered, lowered.steps)
