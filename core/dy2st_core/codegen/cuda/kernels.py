"""Renders each launch as a CUDA C kernel.

As on the CPU, the text names no buffer and no op, so launches that differ only in their buffers
share one kernel. Known sizes are constants, which turns each division into a multiplication. The
others are int64 arguments, and any of them may be 0. So a kernel is launched only if it has a kept
position, and it divides by folded sizes, and loads, only within the loop over its terms.

A body knows its `block` among so many `blocks`, which in a batch are only a range of the grid.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dy2st_core.codegen.cuda.batches import Batch, grid_of
from dy2st_core.codegen.cuda.launches import THREADS, DeviceStep, Fixed, Map, Reduction
from dy2st_core.codegen.cuda.points import Arguments, Point, counter_for
from dy2st_core.codegen.cuda.reductions import ReductionRenderer
from dy2st_core.codegen.cuda.scatters import SPAN, Phase, Scatter
from dy2st_core.codegen.loops.expressions import (
    assignment,
    braced,
    combiner,
    literal,
)
from dy2st_core.codegen.loops.nests import Buffer
from dy2st_core.ir.dtypes import c_type
from dy2st_core.ir.extents import Atom, Size, divides


class Rendered(NamedTuple):
    """`text` is a definition without its name. It takes pointers to `buffers`, then `sizes`."""

    kind: str
    text: str
    buffers: list[Buffer]
    sizes: list[Atom]
    blocks: Size  # 0 if there is nothing to launch


class Renderer:
    """For the kernels of one source. They need the `headers`, and call the `functions`."""

    def __init__(self) -> None:
        self.headers: set[str] = set()
        self.functions: dict[str, str] = {}  # the name for each text

    def kernel(self, step: DeviceStep) -> Rendered:
        arguments = Arguments(step.writes)
        kind, lines = self._body(step, arguments)
        if not isinstance(step, (Batch, Fixed)):
            lines.insert(0, "const u32 block = blockIdx.x, blocks = gridDim.x;")
        rounds = ["i64 stage"] if step.halves is not None else []
        text = _definition([*arguments.declarations(), *rounds], lines)
        return Rendered(kind, text, arguments.buffers, list(arguments.atoms), grid_of(step))

    def _body(self, step: DeviceStep, arguments: Arguments) -> tuple[str, list[str]]:
        if isinstance(step, Map):
            return "map", _map(step, arguments)
        if isinstance(step, Reduction):
            return "reduce" if step.is_light else "chain", ReductionRenderer(
                step, arguments
            ).lines()
        if isinstance(step, Scatter):
            self.headers.update(["sort"] if step.order else [])
            return step.phase.value, _scatter(step, arguments)
        if isinstance(step, Fixed):
            self.headers.add(step.routine.library.header)
            return step.routine.function, [_call(step, arguments)]
        assert isinstance(step, Batch)
        lines = ["u32 block = blockIdx.x;"]
        for member in step.members:
            blocks, own = arguments.size(grid_of(member)), Arguments(member.writes)
            kind, body = self._body(member, own)
            text = _definition(["u32 block", "u32 blocks", *own.declarations()], body)
            name = self.functions.setdefault(text, f"{kind}_of_batch_{len(self.functions)}")
            given = ", ".join(
                [*map(arguments.pointer, own.buffers), *map(arguments.atom, own.atoms)]
            )
            lines.append(f"if (block < {blocks}) return {name}(block, {blocks}, {given});")
            lines.append(f"block -= {blocks};")
        return "batch", lines[:-1]


def _definition(params: Sequence[str], lines: Sequence[str]) -> str:
    return "\n".join(braced(f"({', '.join(params)})", lines))


def _call(step: Fixed, arguments: Arguments) -> str:
    routine = step.routine
    arguments.exchange(routine.writes)
    given = [*map(arguments.pointer, routine.buffers)]
    for number in routine.numbers:
        is_group = isinstance(number, tuple)
        texts = ", ".join(map(arguments.size, number if isinstance(number, tuple) else [number]))
        given.append(f"{{{texts}}}" if is_group else texts)
    given += ["stage"] if step.halves is not None else []
    template = routine.library.type and f"<{routine.library.type}>"
    return f"dy_{routine.function}{template}({', '.join(given)});"


def _over_grid(count: Size, arguments: Arguments, body: list[str], each: int = 1) -> list[str]:
    """Runs `body` for every `at` below `count`. A block takes `each` times THREADS at a time."""
    counter, limit, tile = counter_for(count), arguments.size(count), THREADS * each
    at = "at" if each == 1 else "first"
    trips = f"{at} = block * {tile} + threadIdx.x; {at} < {limit}; {at} += blocks * {tile}"
    if each > 1:
        turn = [f"const {counter} at = first + turn * {THREADS};"]
        turn += body if divides(tile, count) else braced(f"if (at < {limit})", body)
        body = ["#pragma unroll", *braced(f"for (int turn = 0; turn < {each}; turn++)", turn)]
    return braced(f"for ({counter} {trips})", body)


def _map(step: Map, arguments: Arguments) -> list[str]:
    nest, point = step.nest, Point(step.nest, arguments)
    point.compute()
    writes = [point.write(store) for store in nest.stores if store.access.buffer in nest.writes]
    scalars = point.statements(1) if nest.size != 1 else []
    body = [*point.counters("at", range(point.depth)), *point.statements(), *writes]
    return scalars + _over_grid(nest.size, arguments, body, step.points_each)


def _scatter(step: Scatter, arguments: Arguments) -> list[str]:
    point, [store] = Point(step.nest, arguments), step.nest.stores
    terms, counter = arguments.size(step.count(step.folded)), counter_for(step.nest.size)
    if step.phase is Phase.SERIAL:
        point.compute()
        write = point.write(store)
        term = [*point.counters("term", step.folded), *point.statements(), write]
        loop = braced(f"for ({counter} term = 0; term < {terms}; term++)", term)
        body = [*point.counters("at", step.kept), *loop]
    elif step.phase is Phase.PLACES:
        assert step.places is not None
        write = f"{arguments.pointer(step.places)}[at] = {point.total(step.index)};"
        body = [*point.counters("at", step.indexed + step.folded), *point.statements(), write]
    else:
        body = _sorted_writes(step, point, terms, counter)
    return _over_grid(step.threads, arguments, body)


def _sorted_writes(step: Scatter, point: Point, terms: str, counter: str) -> list[str]:
    """A `slot` is a position in the sorted order of the terms."""
    assert step.places is not None and step.order is not None
    [store], pointer = step.nest.stores, point.arguments.pointer
    dtype, kept = store.access.buffer.dtype, point.arguments.size(step.count(step.kept))
    type = c_type(dtype)
    sorting = [
        f"const i64 line = ({point.position(step.indexed)}) * {terms};",
        f"const dy_sorted<{c_type(step.places.dtype)}> place = "
        f"{{{pointer(step.places)} + line, {pointer(step.order)} + line}};",
    ]
    point.compute()
    value, target = (
        point.value(store),
        point.target(store, f"(i64)place[slot] * {point.arguments.size(step.scale)}"),
    )
    term = [f"const {counter} term = place.order[next];", *point.counters("term", step.folded)]
    term += point.statements()
    first = [*point.counters("at", range(point.depth)), *sorting]
    first.append(f"const i64 slot = {point.position(step.folded)};")
    if store.combine is None:  # the last write wins
        first.append(f"if (slot + 1 < {terms} && place[slot + 1] == place[slot]) continue;")
        return first + braced(
            "", ["const i64 next = slot;", *term, assignment(target, value, dtype)]
        )
    combine = f"{combiner(store.combine, dtype)}()"
    term.append(f"total = {combine}(total, ({type}){value});")
    gathering = ["#pragma unroll 4", *braced("for (; next < stop; next++)", term)]
    if step.phase is Phase.SPANS:
        assert step.spans is not None
        return [
            f"const {counter} kept = at % {kept};",
            *point.counters("kept", step.kept),
            *sorting,
            f"i64 next = at / {kept} * {SPAN}, stop = next + {SPAN};",
            "if (place[next] != place[stop - 1]) continue;",
            f"{type} total = {literal(store.combine.identity(dtype), dtype)};",
            *gathering,
            f"{pointer(step.spans)}[at] = total;",
        ]
    if step.spans is None:
        gathering.insert(0, "const i64 stop = end;")
    else:
        span = f"{pointer(step.spans)}[next / {SPAN} * {kept} + {point.position(step.kept)}]"
        stretch = [
            f"const i64 stop = dy_minimum(end, (next / {SPAN} + 1) * {SPAN});",
            f"if (stop - next == {SPAN}) total = {combine}(total, {span}), next = stop;",
        ]
        gathering = braced("while (next < end)", stretch + gathering)
    return [
        *first,
        "if (slot && place[slot - 1] == place[slot]) continue;",
        f"i64 next = slot, end = place.end_of_run(slot, {terms});",
        f"{type} total = {target};",
        *gathering,
        f"{target} = total;",
    ]
