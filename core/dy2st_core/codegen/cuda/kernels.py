"""Renders a launch or a scan as a CUDA C kernel.

As on the CPU, the text names no buffer and no op, so launches that differ only in their buffers
share one kernel. Known sizes are constants, which turns each division into a multiplication. The
others are int64 arguments, and any of them may be 0. So a kernel is launched only if it has a kept
position, and it divides by folded sizes, and loads, only within the loop over its terms.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from dy2st_core.codegen.cuda import launches
from dy2st_core.codegen.cuda.launches import THREADS, Launch, Scan, folding
from dy2st_core.codegen.loops.expressions import (
    Expressions,
    assignment,
    braced,
    combination,
    combiner,
    literal,
)
from dy2st_core.codegen.loops.nests import Buffer, Store, extents_of
from dy2st_core.ir.dtypes import c_type
from dy2st_core.ir.extents import Atom, Size, at_most, ceil_divide, minimum
from dy2st_core.ops.reductions import SUM
from dy2st_core.ops.summation import MAX_SERIAL_TERMS

_MOST_32_BIT_POINTS = 2**30  # leaves a counter room to step past its end


class Rendered(NamedTuple):
    """`text` is a definition without its name. It takes pointers to `buffers`, then `sizes`."""

    kind: str
    text: str
    buffers: list[Buffer]
    sizes: list[Atom]
    blocks: Size  # 0 if there is nothing to launch


def render(step: Launch | Scan) -> Rendered:
    return (
        _ScanRenderer(()).kernel(step) if isinstance(step, Scan) else _LaunchRenderer(step).kernel()
    )


class _Renderer(Expressions):
    def _over_blocks(self, counter: str, count: Size, body: Sequence[str]) -> list[str]:
        """All the threads of a block take the same trips, as barriers and shuffles need."""
        trips = f"work = blockIdx.x; work < {self._size(count)}; work += gridDim.x"
        return braced(f"for ({counter} {trips})", body)

    def _kernel(
        self, kind: str, params: list[str], lines: list[str], buffers: list[Buffer], blocks: Size
    ) -> Rendered:
        params = params + [f"i64 {name}" for name in self.atoms.values()]
        text = "\n".join(braced(f"({', '.join(params)})", lines))
        return Rendered(kind, text, buffers, list(self.atoms), minimum(blocks, launches.MAX_BLOCKS))


class _LaunchRenderer(_Renderer):
    def __init__(self, launch: Launch) -> None:
        super().__init__(extents_of(launch.nest.size, launch.nest.cuts))
        self.launch, self.nest = launch, launch.nest
        self.counter = _counter(launch.nest.size * launch.parts)
        self.stores = [s for s in self.nest.stores if s.access.buffer in self.nest.writes]
        self.folded = [store for store in self.stores if folding(store)]
        strides = self._strides(self.folded[0].access.runs) if self.folded else [1] * self.depth
        self.kept_axes = [axis for axis, stride in enumerate(strides) if stride]
        self.folded_axes = [axis for axis, stride in enumerate(strides) if not stride]
        self.terms_each = self.nest.size // launch.kept

    def kernel(self) -> Rendered:
        launch = self.launch
        if not self.folded:
            kind, blocks, lines = "map", launch.groups, self._map()
        elif self.folded[0].indirect:
            kind, lines = "scatter", self._scatter(*self.folded)
            blocks = ceil_divide(launch.kept * launch.parts, THREADS)
        else:
            kind, blocks, lines = "reduce", launch.groups * launch.parts, self._reduce()
        if launch.combines is not None:
            blocks *= minimum(launch.combines - 1, 1)
        params = [
            f"{'' if buffer in launch.writes else 'const '}{c_type(buffer.dtype)} *{name}"
            for buffer, name in self.pointers.items()
        ]
        return self._kernel(kind, params, lines, list(self.pointers), blocks)

    def _map(self) -> list[str]:
        body = [*self._counters("at", self.kept_axes), *self._point(self.stores)]
        return self._over_grid(self.nest.size, body)

    def _scatter(self, store: Store) -> list[str]:
        """A thread makes all the writes to its places, in the order in which the CPU makes them."""
        launch = self.launch
        kept, parts, terms = map(self._size, (launch.kept, launch.parts, self.terms_each))
        [(index, _)] = store.indirect
        place = self._term(index).text
        point = [
            *self._counters("term", self.folded_axes),
            *self._statements(),
            f"if ((u32){place} % {parts} != part) continue;",
            *self._point([store]),
        ]
        body = [
            f"const {self.counter} kept = at % {kept}, part = at / {kept};",
            *self._counters("kept", self.kept_axes),
            *braced(f"for ({self.counter} term = 0; term < {terms}; term++)", point),
        ]
        return self._over_grid(launch.kept * launch.parts, body)

    def _reduce(self) -> list[str]:
        launch, counter = self.launch, self.counter
        team, stride = launch.team, launch.stride
        kept, groups, count = map(self._size, (launch.kept, launch.groups, self.terms_each))
        point = self._counters("term", self.folded_axes)
        point += self._point([store for store in self.stores if store not in self.folded])
        starts, totals, writes = [], [], []
        for number, store in enumerate(self.folded):
            buffer, how, name = store.access.buffer, store.combine, f"r{number}"
            assert how is not None
            type, combine = c_type(buffer.dtype), combiner(how, buffer.dtype)
            is_long = not at_most(self.terms_each, launch.parts * team * MAX_SERIAL_TERMS)
            type = "f64" if type == "f32" and how is SUM and is_long else type
            starts.append(f"{type} {name} = {literal(how.identity(buffer.dtype), buffer.dtype)};")
            point.append(f"{name} = {combine}()({name}, ({type}){self.stored[buffer].text});")
            totals.append(f"{name} = dy_reduce<{stride}, {team}>({name}, {combine}());")
            address = self._address(store.access.offset, store.access.runs).text
            writes.append(
                f"{self._totals(buffer)}[part * {self._size(buffer.size)} + {address}] = {name};"
            )
        step = self._size(launch.parts * team)
        first = f"part * {team} + member"
        terms = f"for ({counter} term = {first}; term < {count}; term += {step})"
        body = [
            f"const {counter} part = work / {groups};",
            f"const {counter} kept = work % {groups} * {THREADS // team} + team;",
            *self._counters("kept", self.kept_axes),
            *starts,
            *braced(f"if (kept < {kept}) {terms}", point),
            *totals,
            *braced(f"if (kept < {kept} && member == 0)", writes),
        ]
        return [
            f"const u32 member = threadIdx.x / {stride} % {team};",
            f"const u32 team = threadIdx.x / {stride * team} * {stride} + threadIdx.x % {stride};",
            *self._over_blocks(counter, launch.groups * launch.parts, body),
        ]

    def _totals(self, buffer: Buffer) -> str:
        """The pointer through which a part writes its share of a reduction."""
        parts, pointer = self.launch.parts, self._pointer(self.launch.partials.get(buffer, buffer))
        if isinstance(parts, int):
            return pointer
        return f"({self._size(parts)} > 1 ? {pointer} : {self._pointer(buffer)})"

    def _over_grid(self, count: Size, body: Sequence[str]) -> list[str]:
        first, step = f"blockIdx.x * {THREADS} + threadIdx.x", f"gridDim.x * {THREADS}"
        return braced(
            f"for ({self.counter} at = {first}; at < {self._size(count)}; at += {step})", body
        )

    def _counters(self, flat: str, axes: Sequence[int]) -> list[str]:
        """Take a row-major position among `axes` apart."""
        lines = []
        for order, axis in enumerate(axes):
            inner = math.prod(self.extents[later] for later in axes[order + 1 :])
            value = flat if inner == 1 else f"{flat} / {self._size(inner)}"
            value += f" % {self._size(self.extents[axis])}" if order else ""
            lines.append(f"const i64 i{axis} = {value};")
        return lines

    def _point(self, written: Sequence[Store]) -> list[str]:
        """All of one point's loads and arithmetic, and then the stores in `written`."""
        writes = []
        for store in self.nest.stores:
            buffer, offset, runs = store.access
            value = self._term(store.value).text
            self.stored[buffer] = self.terms[store.value]
            if store in written:
                address = self._address(offset, runs, store.indirect).text
                target = f"{self._pointer(buffer)}[{address}]"
                if store.combine and store.indirect:
                    combine = combiner(store.combine, buffer.dtype)
                    writes.append(combination(target, f"{combine}()", value, buffer.dtype))
                else:
                    writes.append(assignment(target, value, buffer.dtype))
        return self._statements() + writes

    def _statements(self) -> list[str]:
        """Those made since the last call. Hoisting is left to the compiler."""
        lines = [line for level in self.before for line in level]
        for level in self.before:
            level.clear()
        return lines


class _ScanRenderer(_Renderer):
    def kernel(self, scan: Scan) -> Rendered:
        dtype, team, count = scan.target.dtype, scan.team, scan.target.size // scan.length
        lines, length, inner = map(self._size, (count, scan.length, scan.inner))
        stored, counter = c_type(dtype), _counter(scan.target.size)
        # Each total keeps the error of the one before.
        type = {"f32": "f64", "c64": "c128"}.get(stored, stored)
        start, blocks = (
            literal(scan.combine.identity(dtype), dtype),
            ceil_divide(count * team, THREADS),
        )
        along = f"{self._size(scan.length - 1)} - term" if scan.reverse else "term"
        at = f"(line / {inner} * {length} + {along}) * {inner} + line % {inner}"
        piece = [
            f"const {counter} term = done + threadIdx.x % {team};",
            f"const bool inside = line < {lines} && term < {length};",
            f"const {counter} at = {at};",
            f"{type} x = inside ? source[at] : {start};",
            f"x = dy_scan<{team}>(x, carry, {combiner(scan.combine, dtype)}());",
            "if (inside) target[at] = x;",
        ]
        body = [
            f"const {counter} line = work * {THREADS // team} + threadIdx.x / {team};",
            f"{type} carry = {start};",
            *braced(f"for ({counter} done = 0; done < {length}; done += {team})", piece),
        ]
        params = [f"{stored} *target", f"const {stored} *source"]
        loop = self._over_blocks(counter, blocks, body)
        return self._kernel("scan", params, loop, [scan.target, scan.source], blocks)


def _counter(points: Size) -> str:
    return "u32" if isinstance(points, int) and points <= _MOST_32_BIT_POINTS else "u64"
