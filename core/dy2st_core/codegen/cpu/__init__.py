"""From an optimized Program to C: lower to loop nests, fuse, tile, plan memory, and render."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from dy2st_core.codegen import tuning
from dy2st_core.codegen.cpu.driver import Driver
from dy2st_core.codegen.cpu.long_sums import widen_long_sums
from dy2st_core.codegen.cpu.tiling import tile
from dy2st_core.codegen.loops.fusion import fuse
from dy2st_core.codegen.loops.nests import Buffer
from dy2st_core.codegen.loops.steps import (
    Callback,
    Library,
    Lowered,
    Prologue,
    Subroutine,
    View,
    walk,
)
from dy2st_core.codegen.loops.storage import Storage, plan_storage
from dy2st_core.codegen.lower.program import Lowering, lower, needs_code
from dy2st_core.ir import Program
from dy2st_core.ir.extents import Atom, Extent, estimate
from dy2st_core.ir.types import count_elements


@dataclass(frozen=True)
class Tables:
    """A Program's C, and what a call must provide for it. It is all that the cache keeps."""

    units: list[str]
    libraries: set[Library]
    params: list[View]
    results: list[View]  # those that are not updates
    constants: list[Buffer]
    callbacks: list[Callback]
    slots: int
    storage: Storage
    sizes: dict[Atom | Extent, int]  # the slot of each
    has_prologue: bool


class Generated(NamedTuple):
    driver: Driver
    tables: Tables


def generate(
    program: Program, arguments: int, threads: int, lowering: Lowering | None = None
) -> Generated:
    """The first `arguments` params are passed in each call, and the others are resident."""
    lowered = lower(program, arguments, lowering, threads, _may_prepare(program, arguments))
    calls = [step for step in walk(lowered.steps) if isinstance(step, Subroutine)]
    arenas = {body: _plan(body, threads)[0] for body in dict.fromkeys(c.body for c in calls)}
    for call in calls:
        call.arena.size = arenas[call.body]
    storage = _plan(lowered, threads)
    driver = Driver(lowered, arguments + len(lowered.results))
    tables = Tables(
        units=driver.units(threads),
        libraries=driver.functions.libraries,
        params=lowered.params,
        results=lowered.results,
        constants=driver.constants,
        callbacks=driver.callbacks,
        slots=driver.slots,
        storage=storage,
        sizes=driver.sizes.slots,
        has_prologue=any(isinstance(step, Prologue) for step in lowered.steps),
    )
    return Generated(driver, tables)


def _may_prepare(program: Program, arguments: int) -> bool:
    """Whether what depends only on weights is worth keeping from call to call."""
    weights = (param.type for param in program.block.params[arguments:])
    size = sum(estimate(count_elements(type.shape)) * type.dtype.itemsize for type in weights)
    return not program.updates_weights and size <= tuning.MAX_PREPARED_BYTES


def _plan(lowered: Lowered, threads: int) -> Storage:
    """Turn its steps into kernels, and place their buffers."""
    lowered.steps = tile(fuse(widen_long_sums(lowered.steps)), threads)
    return plan_storage(lowered, lowered.steps)
