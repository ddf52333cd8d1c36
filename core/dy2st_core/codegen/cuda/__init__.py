"""From a sized Program to CUDA C. Loop nests, fusion and memory planning are the CPU's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from dy2st_core.codegen.cuda.batches import cut_batches
from dy2st_core.codegen.cuda.checks import Check, Status, defer_checks
from dy2st_core.codegen.cuda.gates import Gates, Moves, gated, hold_conditions, place_gates
from dy2st_core.codegen.cuda.kernels import Renderer
from dy2st_core.codegen.cuda.launches import THREADS as THREADS
from dy2st_core.codegen.cuda.launches import DeviceStep, suits_gpu
from dy2st_core.codegen.cuda.planning import plan_launches
from dy2st_core.codegen.cuda.rules import CudaLowering
from dy2st_core.codegen.cuda.source import source_of
from dy2st_core.codegen.cuda.stacks import with_device_stacks
from dy2st_core.codegen.loops.fusion import fuse
from dy2st_core.codegen.loops.nests import Buffer, Step
from dy2st_core.codegen.loops.steps import (
    Branch,
    Callback,
    Copy,
    Declare,
    Loop,
    Product,
    Require,
    Reserve,
    SetSizes,
    View,
    Widen,
    walk,
)
from dy2st_core.codegen.loops.storage import Storage, plan_storage
from dy2st_core.codegen.lower.program import lower
from dy2st_core.ir import Program
from dy2st_core.ir.extents import Atom, Size, symbols_of

# No contraction: generated arithmetic then rounds as the CPU's does.
OPTIONS = ("--std=c++17", "--fmad=false")

# All that a plan may hold. `generate` gives no other, and mypy sees that the frame runs each.
SizeStep = SetSizes | Require | Reserve | Widen
GpuStep = DeviceStep | Product | Copy | Callback | Branch | Loop | SizeStep


class Call(NamedTuple):
    """How to launch a step: a kernel of the source, on so many blocks of THREADS."""

    name: str
    buffers: list[Buffer]
    sizes: list[Atom]
    blocks: Size


@dataclass(frozen=True)
class GeneratedCuda:
    """A Program's kernels, and the steps by which the host drives them."""

    source: str
    steps: list[Step]
    calls: dict[Step, Call]
    params: list[View]
    results: list[View]  # those that are not updates
    storage: Storage
    status: Status
    gates: dict[Step, Gates]
    capacities: frozenset[Atom]  # the symbols for how many trips' residuals there is room

    @property
    def has_symbols(self) -> bool:
        is_open = any(view.type.is_symbolic for view in self.params)
        return is_open or any(isinstance(step, SizeStep) for step in walk(self.steps))


def generate(program: Program, arguments: int, for_graphs: bool = False) -> GeneratedCuda:
    """The first `arguments` params are passed in each call, and the others are resident."""
    may_run_again = all(param >= arguments for param in program.updates.values())
    program, rooms = with_device_stacks(program) if for_graphs and may_run_again else (program, [])
    lowered = lower(program, arguments, CudaLowering(program))
    lowered.steps[:0] = [Declare(set(), {room.buffer}) for room in rooms]
    steps = plan_launches(fuse(lowered.steps, suits_gpu))
    held = hold_conditions(steps)
    storage = plan_storage(lowered, steps)
    cut_batches(steps)
    defer_checks(steps, status := Status(storage.arena_bytes))
    gates = place_gates(steps, held, status.word)
    renderer, names = Renderer(), dict[str, str]()
    calls: dict[Step, Call] = {}
    for step in walk(steps):
        if not isinstance(step, GpuStep):
            raise TypeError(f"lowering for the GPU gave a {type(step).__name__}, which it lacks")
        if isinstance(step, DeviceStep):
            kernel = step.render() if isinstance(step, (Check, Moves)) else renderer.kernel(step)
            kind, text, buffers, sizes, blocks = gated(kernel, gates.get(step, ()))
            name = names.setdefault(text, f"{kind}_{len(names)}")
            calls[step] = Call(name, buffers, sizes, blocks)
    source = source_of(renderer.headers, renderer.functions, names)
    memory = lowered.params, lowered.results, storage._replace(arena_bytes=status.end)
    capacities = symbols_of(*(room.type.shape[0] for room in rooms))
    return GeneratedCuda(source, steps, calls, *memory, status, gates, capacities)
