"""Renders products and tiled kernels as C functions, and keeps one copy of each function."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from dy2st_core.codegen.cpu.nests import Function, render_nest
from dy2st_core.codegen.loops.nests import Buffer, Nest, Stage
from dy2st_core.codegen.loops.steps import PACKED_COLUMNS, Kernel, Matrices, Pack, Product, Split
from dy2st_core.ir.dtypes import c_type

_RANGE = "i64 begin, i64 end, i64 first"


class Functions:
    """The functions of one Program, by their text."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.matmul_types: set[str] = set()

    def call(self, stage: Stage, rows: int | None, pointer: Callable[[Buffer], str]) -> str:
        """A statement that runs `stage`: whole, or rows [begin, end) out of `rows`."""
        if isinstance(stage, Nest):
            kind, function = "loops", render_nest(stage, rows)
        elif isinstance(stage, Product):
            kind, function = "product", _product(stage, rows)
            self.matmul_types.add(c_type(stage.c.dtype))
        else:
            assert isinstance(stage, Pack)
            kind, function = "pack", _pack(stage, rows)
        arguments = [] if rows is None else ["begin, end, begin == start"]
        arguments += [*map(pointer, function.buffers), *function.numbers]
        return f"{self._name(kind, function.text)}({', '.join(arguments)});"

    def task(self, kernel: Kernel) -> tuple[str, list[Buffer]]:
        """The function that runs one part of a tiled kernel, and the buffers that it takes."""
        slots: dict[Buffer, int] = {}
        accumulated = {buffer for stage in kernel.stages for buffer in stage.accumulated()}

        def pointer(buffer: Buffer) -> str:
            slabs = kernel.private.get(buffer)
            base = f"buffers[{slots.setdefault(slabs or buffer, len(slots))}]"
            if slabs is None:
                return base
            slab = f"({c_type(buffer.dtype)} *){base} + part * {slabs.size // kernel.parts}"
            # The stages index a whole buffer, of which the slab holds the rows from `begin` on.
            return (
                slab if buffer in accumulated else f"{slab} - begin * {buffer.size // kernel.rows}"
            )

        calls = "".join(
            f"    {self.call(stage, kernel.rows, pointer)}\n" for stage in kernel.stages
        )
        rows, parts, tile = kernel.rows, kernel.parts, kernel.tile
        text = (
            "(void *const *buffers, i64 part) {\n"
            f"  i64 start = {rows} * part / {parts}, stop = {rows} * (part + 1) / {parts};\n"
            f"  for (i64 begin = start; begin < stop; begin += {tile}) {{\n"
            f"    i64 end = begin + {tile} < stop ? begin + {tile} : stop;\n"
            f"{calls}  }}\n}}"
        )
        return self._name("kernel", text), list(slots)

    def _name(self, kind: str, text: str) -> str:
        return self.names.setdefault(text, f"{kind}_{len(self.names)}")


def _function(
    rows: int | None, operands: Sequence[Matrices], result: Buffer, lines: Sequence[str]
) -> Function:
    type, buffers = c_type(result.dtype), [*(operand.buffer for operand in operands), result]
    names = ("a", "b", "c")[-len(buffers) :]
    params = ([] if rows is None else [_RANGE]) + [f"{type} *{name}" for name in names]
    params += [f"i64 {name}_offset" for name in names[:-1]]
    body = "".join(f"  {line}\n" for line in lines)
    offsets = [str(operand.offset) for operand in operands]
    return Function(f"({', '.join(params)}) {{\n{body}}}", buffers, offsets)


def _span(stage: Stage, rows: int | None, unit: int, total: int) -> str:
    """Declares the range [low, high) of a dimension of `total` that has `unit` to a row."""
    if rows is None:
        return f"const i64 low = 0, high = {total};"
    scale = stage.rows // rows * unit
    high = f"end * {scale} < {total} ? end * {scale} : {total}"
    return f"const i64 low = begin * {scale}, high = {high};"


def _product(product: Product, rows: int | None) -> Function:
    a, b, m, n, k = product.a, product.b, product.m, product.n, product.k
    (a_row, a_depth), (b_depth, b_column) = a.strides[-2:], b.strides[-2:]
    call = f"dy2st_matmul_{c_type(product.c.dtype)}(&strides, "
    at_a, at_b = "a + a_offset", "b + b_offset"
    if product.split is Split.BATCH:
        span = _span(product, rows, 1, product.rows)
        at_a, at_b = at_a + _item(a, product.batch), at_b + _item(b, product.batch)
        call += f"{m}, {n}, {k}, {at_a}, {at_b}, c + i * {m * n});"
        call = f"for (u64 i = low; i < high; i++) {call}"
    elif product.split is Split.ROWS:
        span = _span(product, rows, 1, m)
        call += f"high - low, {n}, {k}, {at_a} + low * {a_row}, {at_b}, c + low * {n});"
    elif product.split is Split.COLUMNS:
        span = _span(product, rows, PACKED_COLUMNS, n)
        step = k if product.packed else b_column
        call += f"{m}, high - low, {k}, {at_a}, {at_b} + low * {step}, c + low);"
    else:
        span = _span(product, rows, 1, k)
        call += f"{m}, {n}, high - low, {at_a} + low * {a_depth}, {at_b} + low * {b_depth}, c);"
    strides = f"{a_row}, {a_depth}, {b_depth}, {b_column}, {n}, {int(product.packed)}"
    adds = product.split is Split.DEPTH and rows is not None
    lines = [f"const dy_strides strides = {{{strides}, {'!first' if adds else 0}}};", span, call]
    return _function(rows, (a, b), product.c, lines)


def _item(operand: Matrices, batch: Sequence[int]) -> str:
    """The offset of the operand's matrix number `i`."""
    return "".join(
        f" + (i64)(i / {math.prod(batch[axis + 1 :])} % {size}) * {stride}"
        for axis, (size, stride) in enumerate(zip(batch, operand.strides, strict=False))
        if stride
    )


def _pack(pack: Pack, rows: int | None) -> Function:
    depth, column = pack.b.strides
    call = (
        f"dy2st_pack_{c_type(pack.packed.dtype)}(high - low, {pack.k}, "
        f"b + b_offset + low * {column}, {depth}, {column}, c + low * {pack.k});"
    )
    lines = [_span(pack, rows, PACKED_COLUMNS, pack.n), call]
    return _function(rows, (pack.b,), pack.packed, lines)
