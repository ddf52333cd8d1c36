"""Renders stages and tiled kernels as C functions, and keeps one copy of each function."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from dy2st_core.codegen.cpu.nests import Function, render_nest
from dy2st_core.codegen.loops.expressions import size_text
from dy2st_core.codegen.loops.nests import Buffer, Nest, Stage
from dy2st_core.codegen.loops.steps import (
    PACKED_COLUMNS,
    Kernel,
    Library,
    Matrices,
    Pack,
    Product,
    Routine,
    Split,
)
from dy2st_core.ir.dtypes import c_type
from dy2st_core.ir.extents import Atom, Size, is_symbolic

_RANGE = "i64 begin, i64 end, i64 first"

Argument = Buffer | Atom


class Functions:
    """The functions of one Program, by their text."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.libraries: set[Library] = set()

    def call(self, stage: Stage, rows: Size | None, spell: Callable[[Argument], str]) -> str:
        """A statement that runs `stage`: whole, or rows [begin, end) out of `rows`."""
        if isinstance(stage, Nest):
            kind, function = "loops", render_nest(stage, rows)
        elif isinstance(stage, Product):
            kind, function = "product", _Wrapper(stage, rows).product(stage)
            self.libraries.add(Library("matmul", c_type(stage.b.buffer.dtype)))
        elif isinstance(stage, Routine):
            kind, function = "routine", _Wrapper(stage, rows).routine(stage)
            self.libraries.add(stage.library)
        else:
            assert isinstance(stage, Pack)
            kind, function = "pack", _Wrapper(stage, rows).pack(stage)
            self.libraries.add(Library("matmul", c_type(stage.b.buffer.dtype)))
        arguments = [] if rows is None else ["begin, end, begin == start"]
        arguments += map(spell, function.buffers)
        arguments += (x if isinstance(x, str) else spell(x) for x in function.numbers)
        return f"{self._name(kind, function.text)}({', '.join(arguments)});"

    def task(self, kernel: Kernel) -> tuple[str, list[Argument]]:
        """The function that runs one part of a tiled kernel, and what it takes in `buffers`."""
        slots: dict[Argument, int] = {}
        whole = {b for stage in kernel.stages for b in (*stage.accumulated(), *stage.scratch())}

        def size(size: Size) -> str:
            return size_text(size, spell)

        def spell(item: Argument) -> str:
            if isinstance(item, Atom):
                return f"(i64)buffers[{slots.setdefault(item, len(slots))}]"
            slabs = kernel.private.get(item)
            base = f"buffers[{slots.setdefault(slabs or item, len(slots))}]"
            if slabs is None:
                return base
            slab = f"({c_type(item.dtype)} *){base} + part * {size(slabs.size // kernel.parts)}"
            # The stages index a whole buffer, of which the slab holds the rows from `begin` on.
            return slab if item in whole else f"{slab} - begin * {size(item.size // kernel.rows)}"

        calls = "".join(f"    {self.call(stage, kernel.rows, spell)}\n" for stage in kernel.stages)
        rows, parts, tile = map(size, (kernel.rows, kernel.parts, kernel.tile))
        # With no rows, reductions must still be started.
        more = "begin < stop" + " || begin == start" * is_symbolic(kernel.rows)
        text = (
            "(void *const *buffers, i64 part) {\n"
            f"  i64 start = {rows} * part / {parts}, stop = {rows} * (part + 1) / {parts};\n"
            f"  for (i64 begin = start; {more}; begin += {tile}) {{\n"
            f"    i64 end = begin + {tile} < stop ? begin + {tile} : stop;\n"
            f"{calls}  }}\n}}"
        )
        return self._name("kernel", text), list(slots)

    def _name(self, kind: str, text: str) -> str:
        return self.names.setdefault(text, f"{kind}_{len(self.names)}")


def _definition(params: Sequence[str], lines: Sequence[str]) -> str:
    body = "".join(f"  {line}\n" for line in lines)
    return f"({', '.join(params)}) {{\n{body}}}"


class _Wrapper:
    """Renders a stage as a function that calls fixed code on a range of its rows."""

    def __init__(self, stage: Stage, rows: Size | None) -> None:
        self._stage, self._rows = stage, rows
        self._atoms: dict[Atom, str] = {}

    def _size(self, size: Size) -> str:
        return size_text(size, lambda atom: self._atoms.setdefault(atom, f"s{len(self._atoms)}"))

    def _function(
        self, operands: Sequence[Matrices], result: Buffer, lines: Sequence[str]
    ) -> Function:
        buffers = [*(operand.buffer for operand in operands), result]
        names = ("a", "b", "c")[-len(buffers) :]
        params = [] if self._rows is None else [_RANGE]
        params += [f"{c_type(b.dtype)} *{name}" for b, name in zip(buffers, names, strict=True)]
        numbers: list[str | Atom] = []
        for name, operand in zip(names, operands, strict=False):
            if is_symbolic(operand.offset):
                lines = [f"const i64 {name}_offset = {self._size(operand.offset)};", *lines]
            else:
                params.append(f"i64 {name}_offset")
                numbers.append(str(operand.offset))
        params += [f"i64 {name}" for name in self._atoms.values()]
        return Function(_definition(params, lines), buffers, [*numbers, *self._atoms])

    def _span(self, unit: int, total: Size) -> str:
        """Declares the range [low, high) of a dimension of `total` that has `unit` to a row."""
        whole = self._size(total)
        if self._rows is None:
            return f"const i64 low = 0, high = {whole};"
        scale = self._size(self._stage.rows // self._rows * unit)
        high = f"end * {scale} < {whole} ? end * {scale} : {whole}"
        return f"const i64 low = begin * {scale}, high = {high};"

    def product(self, product: Product) -> Function:
        a, b = product.a, product.b
        m, n, k = map(self._size, (product.m, product.n, product.k))
        a_row, a_depth, b_depth, b_column = map(self._size, (*a.strides[-2:], *b.strides[-2:]))
        call = f"dy2st_matmul_{c_type(b.buffer.dtype)}(&strides, "
        at_a, at_b = "a + a_offset", "b + b_offset"
        if product.split is Split.BATCH:
            span = self._span(1, product.rows)
            at_a, at_b = at_a + self._item(a, product.batch), at_b + self._item(b, product.batch)
            call += f"{m}, {n}, {k}, {at_a}, {at_b}, c + i * {self._size(product.m * product.n)});"
            call = f"for (u64 i = low; i < (u64)high; i++) {call}"
        elif product.split is Split.ROWS:
            span = self._span(1, product.m)
            call += f"high - low, {n}, {k}, {at_a} + low * {a_row}, {at_b}, c + low * {n});"
        elif product.split is Split.COLUMNS:
            span = self._span(PACKED_COLUMNS, product.n)
            step = k if product.packed else b_column
            call += f"{m}, high - low, {k}, {at_a}, {at_b} + low * {step}, c + low);"
        else:
            span = self._span(1, product.k)
            call += f"{m}, {n}, high - low, {at_a} + low * {a_depth}, {at_b} + low * {b_depth}, c);"
        strides = f"{a_row}, {a_depth}, {b_depth}, {b_column}, {n}, {int(product.packed)}"
        adds = "!first" if product.split is Split.DEPTH and self._rows is not None else 0
        lines = [f"const dy_strides strides = {{{strides}, {adds}}};", span, call]
        return self._function((a, b), product.c, lines)

    def _item(self, operand: Matrices, batch: Sequence[Size]) -> str:
        """The offset of the operand's matrix number `i`."""
        return "".join(
            " + (i64)(i / {} % {}) * {}".format(
                *map(self._size, (math.prod(batch[axis + 1 :]), size, stride))
            )
            for axis, (size, stride) in enumerate(zip(batch, operand.strides, strict=False))
            if stride
        )

    def routine(self, routine: Routine) -> Function:
        pointers = {f"p{i}": f"{c_type(b.dtype)} *" for i, b in enumerate(routine.buffers)}
        types, arguments = ["i64, i64", *["void *"] * len(pointers)], ["low, high", *pointers]
        for number in routine.numbers:
            if isinstance(number, tuple):
                types.append("const i64 *")
                arguments.append(f"(const i64[]){{{', '.join(map(self._size, number))}}}")
            else:
                types.append("i64")
                arguments.append(self._size(number))
        lines = [
            f"void {routine.function}({', '.join(types)});",
            self._span(1, routine.count),
            f"{routine.function}({', '.join(arguments)});",
        ]
        params = [_RANGE] * (self._rows is not None) + [t + name for name, t in pointers.items()]
        params += [f"i64 {name}" for name in self._atoms.values()]
        return Function(_definition(params, lines), [*routine.buffers], [*self._atoms])

    def pack(self, pack: Pack) -> Function:
        k, depth, column = map(self._size, (pack.k, *pack.b.strides))
        call = (
            f"dy2st_pack_{c_type(pack.b.buffer.dtype)}(high - low, {k}, "
            f"b + b_offset + low * {column}, {depth}, {column}, c + low * {k});"
        )
        return self._function((pack.b,), pack.packed, [self._span(PACKED_COLUMNS, pack.n), call])
