"""From an optimized Program to C: lower to loop nests, fuse, tile, plan memory, and render."""

from __future__ import annotations

from dataclasses import dataclass

from dy2st_core.codegen.cpu.driver import Driver
from dy2st_core.codegen.cpu.long_sums import widen_long_sums
from dy2st_core.codegen.cpu.tiling import tile
from dy2st_core.codegen.loops.fusion import fuse
from dy2st_core.codegen.loops.steps import View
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
    steps = tile(fuse(widen_long_sums(lowered.steps)), threads)
    arena_bytes, object_slots = plan_storage(lowered, steps)
    driver = Driver(steps, arguments + len(lowered.results))
    return Generated(driver, lowered.params, lowered.results, arena_bytes, object_slots)
