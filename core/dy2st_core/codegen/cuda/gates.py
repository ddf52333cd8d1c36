"""Has kernels test a condition themselves, so that the host need not wait for it.

    Before:  if present: launch(w -= g)                    (the host reads `present`)
    After:   launch(if not present or status: return; w -= g)

That suits a branch of a few kernels, whose untaken arm then costs some empty launches. And every
step that overwrites a param is gated by the error word, so that a call which fails changes nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from dy2st_core.codegen.cuda.batches import memory_of
from dy2st_core.codegen.cuda.checks import Check
from dy2st_core.codegen.cuda.kernels import Rendered
from dy2st_core.codegen.cuda.launches import MAX_BLOCKS, THREADS, DeviceStep
from dy2st_core.codegen.loops.expressions import braced, size_text
from dy2st_core.codegen.loops.nests import Buffer, Home, Step
from dy2st_core.codegen.loops.steps import (
    Branch,
    Callback,
    Copy,
    Declare,
    Fence,
    Loop,
    Product,
    walk,
)
from dy2st_core.ir.dtypes import c_type
from dy2st_core.ir.extents import Atom, ceil_divide, minimum

MOST_GATED_LAUNCHES = 8  # in both arms; so many empty ones cost about as much as a wait
_MOST_MOVES = 128  # in one kernel, whose arguments may take 4 KB

# A kernel runs only if each of these scalars is true, or false, as it says.
Gates: TypeAlias = tuple[tuple[Buffer, bool], ...]


@dataclass(eq=False)
class Gated(Branch):
    """Its kernels test the condition. A host that does not know it launches both arms."""


@dataclass(eq=False)
class Moves(DeviceStep):
    """One copy, or any number of scalars' in their order, as a kernel."""

    copies: Sequence[Copy]

    def render(self) -> Rendered:
        buffers = [view.buffer for copy in self.copies for view in (copy.target, copy.source)]
        params = [f"{c_type(buffer.dtype)} *p{i}" for i, buffer in enumerate(buffers)]
        atoms: dict[Atom, str] = {}
        size = self.copies[0].source.size
        if size == 1:
            lines = ["if (threadIdx.x) return;"]
            latest: dict[Hashable, str] = {}  # All loads go first, or each would wait for the last.
            for i in range(0, len(buffers), 2):
                lines.append(
                    f"const auto x{i} = {latest.get(memory_of(buffers[i + 1]), f'*p{i + 1}')};"
                )
                latest[memory_of(buffers[i])] = f"x{i}"
            lines += [f"*p{i} = x{i};" for i in range(0, len(buffers), 2)]
        else:
            count = size_text(size, lambda atom: atoms.setdefault(atom, f"s{len(atoms)}"))
            first, step = f"blockIdx.x * {THREADS} + threadIdx.x", f"gridDim.x * {THREADS}"
            lines = [f"for (i64 at = {first}; at < {count}; at += {step}) p0[at] = p1[at];"]
        params += [f"i64 {name}" for name in atoms.values()]
        text = "\n".join(braced(f"({', '.join(params)})", lines))
        blocks = minimum(ceil_divide(size, THREADS), MAX_BLOCKS)
        return Rendered("copy", text, buffers, list(atoms), blocks)


def hold_conditions(steps: list[Step]) -> set[Step]:
    """Before memory is planned: the branches that may be gated, whose conditions outlive them."""
    held: set[Step] = set()
    kinds = DeviceStep, Copy, Declare, Fence, Branch, Callback  # which may yet become a Check
    for position, step in reversed(list(enumerate(steps))):
        if isinstance(step, Branch) and all(isinstance(each, kinds) for each in walk([step])):
            steps.insert(position + 1, Declare({step.condition}, set()))
            held.add(step)
        held.update(*map(hold_conditions, step.bodies))
    return held


def place_gates(steps: list[Step], held: set[Step], word: Buffer) -> dict[Step, Gates]:
    """After memory is planned. `word` is the error word."""
    may_fail = any(isinstance(step, (Check, Loop)) for step in walk(steps))
    found: dict[Step, Gates] = {}

    def place(steps: list[Step], outer: Gates) -> None:
        steps[:] = _with_moves([step for step in steps if not isinstance(step, Declare)])
        for position, step in enumerate(steps):
            gates = (*outer, (word, False)) if may_fail and _is_update(step) else outer
            if isinstance(step, Branch) and step in held and _is_small(step):
                steps[position] = Gated(step.reads, step.writes, step.condition, *step.bodies)
                place(step.then, (*outer, (step.condition, True)))
                place(step.otherwise, (*outer, (step.condition, False)))
            elif step.bodies:
                for body in step.bodies:
                    place(body, outer)
            elif gates and isinstance(step, Product):  # cuBLAS tests nothing
                steps[position] = Branch(step.reads, step.writes, word, [], [step])
            elif gates:
                steps[position] = _moves([step]) if isinstance(step, Copy) else step
                found[steps[position]] = gates

    place(steps, ())
    return found


def _is_update(step: Step) -> bool:
    return any(buffer.home in (Home.ARGUMENT, Home.RESIDENT) for buffer in step.writes)


def _is_small(step: Branch) -> bool:
    """Then so is each branch within it, which the host may not know to be reached."""
    inner = [each for each in walk([step]) if not isinstance(each, (Declare, Branch))]
    is_plain = all(isinstance(each, (DeviceStep, Copy)) for each in inner)
    return is_plain and len(_with_moves(inner)) <= MOST_GATED_LAUNCHES


def _with_moves(steps: Sequence[Step]) -> list[Step]:
    """Neighbouring copies of scalars become one launch."""
    merged: list[Step] = []
    for are_scalars, group in itertools.groupby(steps, _copies_scalar):
        run = list(group)
        if are_scalars and len(run) > 1:
            run = [_moves(run[i : i + _MOST_MOVES]) for i in range(0, len(run), _MOST_MOVES)]
        merged += run
    return merged


def _copies_scalar(step: Step) -> bool:
    return isinstance(step, Copy) and step.source.size == 1


def _moves(steps: Sequence[Step]) -> Moves:
    copies = [step for step in steps if isinstance(step, Copy)]
    return Moves({c.source.buffer for c in copies}, {c.target.buffer for c in copies}, copies)


def gated(kernel: Rendered, gates: Gates) -> Rendered:
    """All threads take the same way, so barriers are no concern."""
    if not gates:
        return kernel
    params = "".join(f"const {c_type(x.dtype)} *gate{i}, " for i, (x, _) in enumerate(gates))
    closed = " || ".join(f"{'!' * wanted}*gate{i}" for i, (_, wanted) in enumerate(gates))
    heading, _, body = kernel.text.partition("\n")
    text = f"({params}{heading[1:]}\n  if ({closed}) return;\n{body}"
    return kernel._replace(text=text, buffers=[*(x for x, _ in gates), *kernel.buffers])
