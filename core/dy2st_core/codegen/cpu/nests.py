"""Renders a loop nest as a C function, in a shape that the compiler vectorises.

Each expression is placed in the outermost loop that it can be. The text names no buffer and no
op, and takes offsets and most floats as arguments. So the layers of a model, and the trips of an
unrolled loop, share their functions.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dy2st_core.codegen import tuning
from dy2st_core.codegen.loops.expressions import (
    Expressions,
    assignment,
    braced,
    combination,
    combiner,
    indented,
    known_monoids,
    literal,
)
from dy2st_core.codegen.loops.nests import (
    Buffer,
    Expr,
    Load,
    Nest,
    Position,
    Runs,
    Store,
    extents_of,
)
from dy2st_core.ir import Monoid
from dy2st_core.ir.dtypes import FLOAT64, INT64, DType, c_type, is_float
from dy2st_core.ir.extents import (
    Atom,
    Extent,
    Size,
    at_most,
    atoms_of,
    ceil_divide,
    divides,
    estimate,
    is_symbolic,
)
from dy2st_core.ir.primitive import LIBRARY_CYCLES
from dy2st_core.ops.reductions import SUM
from dy2st_core.ops.summation import MAX_SERIAL_TERMS

_SIMD = "#pragma omp simd"
_FEWEST_LANES = 4
_BYTE_LANES = 64  # a loop that touches bytes takes this many at once, or gets narrow vectors


class Function(NamedTuple):
    """`text` is a definition without its type and name. It takes `buffers`, then `numbers`."""

    text: str
    buffers: list[Buffer]
    numbers: Sequence[str | Atom] = ()


def monoid_macros() -> str:
    """The definitions that reduce.h combines elements by."""
    lines = []
    for name, monoid in known_monoids().items():
        for suffix, text in (("", monoid.c), ("_QUADS", monoid.c_quads)):
            if text is not None:
                guarded = re.sub(r"\b[xy]\b", r"(\g<0>)", text)
                lines.append(f"#define {name}{suffix}(x, y) ({guarded})\n")
    return "".join(lines)


def render_nest(nest: Nest, rows: Size | None) -> Function:
    """With `rows`, the function runs rows [begin, end), and starts its reductions if `first`."""
    return _NestRenderer(nest, rows).function()


class _NestRenderer(Expressions):
    def __init__(self, nest: Nest, rows: Size | None) -> None:
        self.nest, self.tiled = nest, rows is not None
        cuts = set(nest.cuts)
        self.scale: Size = 1
        if rows is not None:
            self.scale = nest.rows // rows
            if cuts or divides(tuning.LANES, self.scale):  # else one long loop vectorises better
                cuts.add(nest.size // rows)
                self.scale = 1
        super().__init__(extents_of(nest.size, cuts))
        # For each level: what comes after the next loop in.
        self.after: list[list[str]] = [[] for _ in range(self.depth + 1)]
        self.accumulators = 0
        self.if_empty: list[str] = []  # what starts its reductions if it has no points
        self.drains: list[str] = []  # what empties the lanes of long sums, now and then
        self.numbers: dict[tuple[DType, str], str] = {}
        inner = estimate(self.extents[-1]) if self.depth else 1
        touches_bytes = any(
            b.dtype.itemsize == 1 and b.nbytes >= inner for b in nest.reads | nest.writes
        )
        self.lanes = _BYTE_LANES if touches_bytes and inner >= _BYTE_LANES else tuning.LANES
        is_short = not is_symbolic(*self.extents[-1:])
        while is_short and self.lanes >= 2 * inner and self.lanes > _FEWEST_LANES:
            self.lanes //= 2
        self.independent = True  # whether the innermost loop's trips may run side by side

    @property
    def is_vectorisable(self) -> bool:
        return self.independent and self.nest.cost < LIBRARY_CYCLES

    def function(self) -> Function:
        for store in self.nest.stores:
            value = self.stored[store.access.buffer] = self._term(store.value)
            if store.access.buffer in self.nest.writes:
                self._store(store, value.text)
        lines = ["u32 groups = 0;"] * bool(self.drains) + self._level(0)
        if unknown := dict.fromkeys(self._size(Extent(1, (a,))) for a in atoms_of(self.extents)):
            # A load that is hoisted out of a loop with no trips may have nothing to read.
            lines[:0] = braced(f"if (!({' && '.join(unknown)}))", [*self.if_empty, "return;"])
        params = ["i64 begin, i64 end, i64 first"] if self.tiled else []
        for buffer, name in self.pointers.items():
            const = "" if buffer in self.nest.writes else "const "
            params.append(f"{const}{c_type(buffer.dtype)} *{name}")
        params += [f"{c_type(dtype)} {name}" for (dtype, _), name in self.numbers.items()]
        params += [f"i64 {name}" for name in self.atoms.values()]
        body = "\n".join(indented(lines))
        numbers: list[str | Atom] = [*(text for _, text in self.numbers), *self.atoms]
        return Function(f"({', '.join(params)}) {{\n{body}\n}}", list(self.pointers), numbers)

    def _number(self, dtype: DType, text: str) -> str:
        return self.numbers.setdefault((dtype, text), f"n{len(self.numbers)}")

    # ---- Stores and reductions ----

    def _store(self, store: Store, value: str) -> None:
        buffer, offset, runs = store.access
        target = f"{self._pointer(buffer)}[{self._address(offset, runs, store.indirect).text}]"
        if any(self._term(index).level == self.depth for index, _ in store.indirect):
            self.independent = False
        if store.combine is None:
            self.after[self.depth].append(assignment(target, value, buffer.dtype))
        elif store.indirect:
            combine = combiner(store.combine, buffer.dtype)
            self.after[self.depth].append(combination(target, combine, value, buffer.dtype))
        else:
            self._reduce(store, target, value, store.combine)

    def _reduce(self, store: Store, target: str, value: str, monoid: Monoid) -> None:
        """Reduced inner loops accumulate in lanes, and reduced outer loops in the buffer."""
        dtype, strides = store.access.buffer.dtype, self._strides(store.access.runs)
        start = literal(monoid.identity(dtype), dtype)
        level = max((axis + 1 for axis, stride in enumerate(strides) if stride), default=0)
        outermost = strides.index(0)
        if is_symbolic(*(n for n, step in zip(self.extents, strides, strict=True) if not step)):
            fill = [f"{target} = {start};"]
            for axis in reversed(range(level)):
                fill = self._loop(axis, fill) if strides[axis] else fill
            self.if_empty += braced("if (first)", fill) if self.tiled and not outermost else fill
        if level < self.depth:
            value = self._accumulate(level, _dtype_of(store.value), start, monoid, value)
        if outermost < level or (self.tiled and level == 0):
            fill = [f"{target} = {start};"]
            for axis in reversed(range(outermost, level)):
                fill = self._loop(axis, fill) if strides[axis] else fill
            self.before[outermost] += (
                braced("if (first)", fill) if self.tiled and not outermost else fill
            )
            value = f"{combiner(monoid, dtype)}({target}, {value})"
        if store.drains is None:
            self.after[level].append(f"{target} = {value};")
        else:
            self._drain(store.drains, store.access.runs, target)

    def _drain(self, buffer: Buffer, runs: Runs, total: str) -> None:
        """After every few trips of the reduced loops, move the sums in `buffer` to their totals."""
        recent = f"{self._pointer(buffer)}[{self._address(0, runs).text}]"
        reduced = [axis for axis, stride in enumerate(self._strides(runs)) if not stride]
        trip = f"i{reduced[0]}"
        for axis in reduced[1:]:
            trip = f"({trip} * {self._size(self.extents[axis])} + i{axis})"
        lines = [f"{total} += {recent};", f"{recent} = 0;"]
        for axis in reversed(range(reduced[-1] + 1, self.depth)):
            lines = self._loop(axis, lines)
        due = f"if (({trip} + 1) % {MAX_SERIAL_TERMS} == 0)"
        self.after[reduced[-1] + 1] += braced(due, lines)

    def _accumulate(self, level: int, dtype: DType, start: str, monoid: Monoid, value: str) -> str:
        name, type, combine = f"r{self.accumulators}", c_type(dtype), combiner(monoid, dtype)
        self.accumulators += 1
        self.before[level].append(f"DY_LANES({type}, {name}, {self.lanes}, {start});")
        self.after[self.depth].append(f"{name}[lane] = {combine}({name}[lane], {value});")
        groups = math.prod(self.extents[level:-1]) * ceil_divide(self.extents[-1], self.lanes)
        is_long = monoid is SUM and is_float(dtype) and not at_most(groups, MAX_SERIAL_TERMS)
        if is_long and isinstance(groups, Extent):
            return self._maybe_long_sum(level, name, dtype, groups)
        if is_long:
            dtype = dtype if groups <= tuning.DRAIN_PERIOD * tuning.MAX_FLOAT32_DRAINS else FLOAT64
            recent, name, type = name, f"{name}_drained", c_type(dtype)
            self.before[level].append(f"DY_LANES({type}, {name}, {self.lanes}, 0);")
            self.drains.append(f"DY_DRAIN({recent}, {name});")
            self.after[level].append(self.drains[-1])
        self.after[level].append(f"{type} {name}_total = {self._fold(name, dtype, monoid)};")
        return f"{name}_total"

    def _maybe_long_sum(self, level: int, name: str, dtype: DType, groups: Size) -> str:
        """It drains into float64 only if it turns out to be long."""
        is_long, wide = f"{self._size(groups)} > {MAX_SERIAL_TERMS}", f"{name}_drained"
        self.before[level].append(f"DY_LANES(f64, {wide}, {self.lanes}, 0);")
        self.drains.append(f"if ({is_long}) DY_DRAIN({name}, {wide});")
        long, short = self._fold(wide, FLOAT64, SUM), self._fold(name, dtype, SUM)
        total = f"f64 {name}_total = {is_long} ? {long} : {short};"
        self.after[level] += [self.drains[-1], total]
        return f"{name}_total"

    def _fold(self, lanes: str, dtype: DType, monoid: Monoid) -> str:
        by_quads = monoid.c_quads and dtype == np.float32 and self.lanes > _FEWEST_LANES
        return f"DY_FOLD{'_F32' if by_quads else ''}({lanes}, {combiner(monoid, dtype)})"

    # ---- Loops ----

    def _level(self, level: int) -> list[str]:
        if level == self.depth:
            return self.before[level] + self.after[level]
        body = self._level(level + 1)
        loop = (self._inner_loop if level + 1 == self.depth else self._loop)(level, body)
        return self.before[level] + loop + self.after[level]

    def _bounds(self, axis: int) -> tuple[str, str]:
        if axis or not self.tiled:
            return "0", self._size(self.extents[axis])
        scale = "" if self.scale == 1 else f" * {self._size(self.scale)}"
        return f"begin{scale}", f"end{scale}"

    def _loop(self, axis: int, body: Sequence[str]) -> list[str]:
        start, stop = self._bounds(axis)
        loop = braced(f"for (i64 i{axis} = {start}; i{axis} < {stop}; i{axis}++)", body)
        return [_SIMD, *loop] if axis + 1 == self.depth and self.independent else loop

    def _prefetches(self, axis: int) -> list[str]:
        """Ask early for buffers too large to be in cache, which the loops walk in order."""
        if not self.is_vectorisable or estimate(self.extents[axis]) < self.lanes:
            return []
        lines = []
        uses: list[Load | Store] = [*self.nest.loads, *self.nest.stores]
        for use in uses:
            buffer, _, runs = use.access
            is_far = buffer.nbytes >= tuning.MIN_PREFETCHED_BYTES and buffer in self.pointers
            if is_far and use.access.is_whole and not use.indirect:
                at = self._address(0, runs).text.replace(f"i{axis}", "at")
                ahead = tuning.PREFETCH_BYTES // buffer.dtype.itemsize
                place = f"{self._pointer(buffer)} + {at} + {ahead}"
                lines.append(f"__builtin_prefetch({place}, {int(isinstance(use, Store))});")
        return list(dict.fromkeys(lines))

    def _inner_loop(self, axis: int, body: Sequence[str]) -> list[str]:
        """Whole groups of lanes, then what is left over."""
        start, stop = self._bounds(axis)
        extent = self.extents[axis]
        rest = extent % self.lanes if isinstance(extent, int) else 0
        is_ragged = isinstance(extent, Extent) and not divides(self.lanes, extent)
        is_masked = self.is_vectorisable and (
            self.lanes != _BYTE_LANES if is_ragged else rest & (rest - 1) != 0
        )

        def group(first: object, count: object, only: object = 0) -> list[str]:
            lines = [f"i64 i{axis} = {first} + lane;", *body]
            lines = braced(f"if ((i32)lane < {only})", lines) if only else lines
            lines = [_SIMD, *braced(f"for (i64 lane = 0; lane < {count}; lane++)", lines)]
            due = f"if (++groups % {tuning.DRAIN_PERIOD} == 0)"
            return lines + braced(due, self.drains) if self.drains else lines

        ahead = self._prefetches(axis) if start == "0" else []
        if not (self.accumulators or ahead or (is_masked and start == "0")):
            return self._loop(axis, body)
        heading = f"for (i64 at = {start}; at + {self.lanes} <= {stop}; at += {self.lanes})"
        whole = braced(heading, ahead + group("at", self.lanes))
        if start != "0":
            left = f"({stop} - {start}) % {self.lanes}"
            return whole + group(f"{stop} - {left}", left)
        if is_ragged:
            left, half = f"(i32)({stop} % {self.lanes})", self.lanes // 2
            if not is_masked:
                return whole + group(f"{stop} - {left}", left)
            wide, narrow = (group(f"{stop} - {left}", count, left) for count in (self.lanes, half))
            return (
                whole + braced(f"if ({left} > {half})", wide) + braced(f"else if ({left})", narrow)
            )
        done = extent - rest
        # One vector with lanes masked off beats a narrower one followed by scalar code.
        tail = group(done, 1 << rest.bit_length(), rest) if is_masked else group(done, rest)
        return (whole if done else []) + (tail if rest else [])


def _dtype_of(expr: Expr) -> DType:
    if isinstance(expr, Load):
        return expr.access.buffer.dtype
    return INT64 if isinstance(expr, Position) else expr.dtype
