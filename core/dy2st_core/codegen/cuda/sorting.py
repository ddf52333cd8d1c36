"""Lowers sorts and searches to sort.h and search.h.

A block sorts a tile in shared memory, and each further launch merges pairs of sorted runs. A small
top-k needs no merge: the best of each tile are the candidates for another round.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from dy2st_core.codegen.cuda.fixed import call
from dy2st_core.codegen.cuda.launches import BUSY_BLOCKS, THREADS
from dy2st_core.codegen.loops.nests import Buffer, Step
from dy2st_core.codegen.lower.nodes import Node, Scope, store
from dy2st_core.codegen.lower.routines import swapped
from dy2st_core.codegen.lower.tensors import patch, reduce
from dy2st_core.ir import Op, Primitive
from dy2st_core.ir.dtypes import BOOL, INT32, INT64, c_type
from dy2st_core.ir.extents import Size, ceil_divide, maximum, minimum
from dy2st_core.ir.types import sized_type
from dy2st_core.ops import search
from dy2st_core.ops.elementwise import cast
from dy2st_core.ops.reductions import SUM
from dy2st_core.ops.shapes import constant, slice_

TILE = 2048  # DY_SORT_TILE in sort.h
MAX_SELECTED = TILE // 4  # so that each round leaves at most a quarter


def sort_rows(
    steps: list[Step],
    origins: Sequence[Op],
    x: Buffer,
    rows: Size,
    n: Size,
    descending: bool = False,
    columns: Size | None = None,
    among: tuple[Buffer, Size] | None = None,
    keeps: int = 0,
) -> Buffer:
    """Add the steps that give the stable order of each row of `x`.

    With `columns`, an element is a row of so many. Only the positions `among` are sorted, if so
    many are given for each row. With `keeps`, the result has only the first of each tile.
    """
    element = c_type(x.dtype)
    by = f"dy_by_{'value' if columns is None else 'columns'}<{element}, {int(descending)}>"
    chosen, count = among or (x, n)
    width = _kept(count, keeps) if keeps else count
    order, tiles = Buffer(INT64, rows * width), rows * ceil_divide(count, TILE)
    pieces = 1 if keeps else ceil_divide(count, TILE)
    # Runs pass to and fro between two halves of the keys, and between the order and a spare one.
    room = 1 if pieces == 1 else rows * count
    is_wide = columns is not None or x.dtype.itemsize > INT32.itemsize
    results = [order, Buffer(INT64, room), Buffer(INT64 if is_wide else INT32, 2 * room)]
    shared: dict[str, Any] = {"results": results, "points": (rows, count), "origins": origins}
    steps.append(
        call(
            "sort",
            "sort_tiles",
            f"{by}, {int(among is not None)}",
            operands=[x, chosen],
            numbers=[rows, count, n, 1 if columns is None else columns, keeps],
            blocks=minimum(tiles, ceil_divide(2 * rows * count, TILE)),  # Short rows share a tile.
            **shared,
        )
    )
    shared |= {"operands": [x], "blocks": tiles, "patched": results}
    sizes = rows, count, 1 if columns is None else columns
    if isinstance(pieces, int):
        stages = range((pieces - 1).bit_length())
        steps += [call("sort", "merge_runs", by, numbers=[*sizes, i], **shared) for i in stages]
    else:
        steps.append(
            replace(call("sort", "merge_runs", by, numbers=sizes, **shared), merged=pieces)
        )
    return order


def _kept(count: Size, k: int) -> Size:
    return count // TILE * k + minimum(count % TILE, k)


def _top_k(scope: Scope, op: Op, x: Node, like: Node | None = None) -> Node:
    """Without `like`, all of the order."""
    axis, descending = op.attrs["axis"], op.attrs["descending"]
    if x.size == 0 or 0 in op.outputs[0].shape:
        return scope.lazy(constant, op.outputs[0].type, value=0)
    source = swapped(scope, x, axis)
    *batch, n = source.shape
    k, count, among = n if like is None else like.size, n, None
    given = scope.steps, [op], store(source), math.prod(batch), n, descending
    while isinstance(k, int) and isinstance(count, int) and k <= MAX_SELECTED and k < count:
        among = sort_rows(*given, among=among, keeps=k), (count := _kept(count, k))
    order = among[0] if among else sort_rows(*given)
    found = Node(sized_type(INT64, (*batch, count)), scope, order)
    if count != k:
        taken = minimum(k, count)
        bounds = (*[None] * len(batch), (0, taken, 1))
        found = scope.lazy(slice_, sized_type(INT64, (*batch, taken)), found, bounds=bounds)
        if taken != k:
            found = patch(scope, scope.literal(0, INT64, (*batch, k)), found, lambda at: at.index)
    return swapped(scope, found, axis)


def _lexsort(scope: Scope, op: Op, x: Node) -> Node:
    (n, columns), type = x.shape, op.outputs[0].type
    if n == 0:
        return scope.lazy(constant, type, value=0)
    return Node(type, scope, sort_rows(scope.steps, [op], store(x), 1, n, columns=columns))


def _searchsorted(scope: Scope, op: Op, rows: Node, values: Node) -> Node:
    if values.size == 0 or rows.size == 0:
        return scope.lazy(constant, op.outputs[0].type, value=0)
    each = values.size if len(rows.shape) == 1 else values.shape[-1]
    found, operands = Buffer(INT64, values.size), [store(rows), store(values)]
    scope.steps.append(
        call(
            "search",
            "searchsorted",
            f"{c_type(rows.type.dtype)}, {int(op.attrs['right'])}",
            results=[found],
            operands=operands,
            numbers=[values.size, rows.shape[-1], each],
            blocks=ceil_divide(values.size, THREADS),
            points=(values.size, 1),
            origins=[op],
        )
    )
    return Node(op.outputs[0].type, scope, found)


def _nonzero(scope: Scope, op: Op, x: Node) -> Node:
    """Each block counts a part. Once there is room, it fills from where those before it end."""
    type: Any = op.outputs[0].type
    mask = store(
        x if x.type.dtype == BOOL else scope.lazy(cast, sized_type(BOOL, x.shape), x, dtype=BOOL)
    )
    parts = maximum(minimum(ceil_divide(x.size, 4 * THREADS), 4 * BUSY_BLOCKS), 1)
    counts, found = Buffer(INT64, parts), Buffer(INT64, type.shape[0])
    shared: dict[str, Any] = {"numbers": [x.size, parts], "blocks": parts, "origins": [op]}
    shared["points"] = 1, x.size
    scope.steps.append(call("search", "count", "", results=[counts], operands=[mask], **shared))
    total = reduce(scope, Node(sized_type(INT64, (parts,)), scope, counts), (0,), SUM, ())
    scope.define(type.shape[0], total)
    fill = call("search", "nonzero", "", results=[found], operands=[mask, counts], **shared)
    scope.steps.append(fill)
    return Node(type, scope, found)


RULES: dict[Primitive, Callable[..., Node]] = {
    search.argsort: _top_k,
    search.top_k: _top_k,
    search.lexsort: _lexsort,
    search.searchsorted: _searchsorted,
    search.nonzero: _nonzero,
}
