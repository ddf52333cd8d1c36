"""Lowers sorts, searches and scans to calls of the CPU's fixed C: sort.h, search.h and scan.h."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from dy2st_core.codegen import tuning
from dy2st_core.codegen.loops.nests import Buffer
from dy2st_core.codegen.loops.steps import Library, Routine
from dy2st_core.codegen.lower import attention
from dy2st_core.codegen.lower.nodes import Node, Scope, store
from dy2st_core.codegen.lower.tensors import reduce
from dy2st_core.codegen.lower.winograd import lower_conv3x3
from dy2st_core.ir import Op, Primitive, Type
from dy2st_core.ir.dtypes import BOOL, INT32, INT64, DType, c_type
from dy2st_core.ir.extents import Size, Sizes, at_most, estimate, minimum
from dy2st_core.ir.primitive import LIBRARY_CYCLES
from dy2st_core.ir.types import sized_type
from dy2st_core.ops import scans, search
from dy2st_core.ops.convolution import conv3x3
from dy2st_core.ops.elementwise import cast
from dy2st_core.ops.reductions import SUM
from dy2st_core.ops.shapes import constant, transpose

SELECTED_BLOCK = 32  # DY_BLOCK in sort.h


def _call(
    scope: Scope,
    header: str,
    name: str,
    type: Type,
    operands: Sequence[Node],
    numbers: Sizes,
    spare: Sequence[Buffer] = (),
    **rows: Any,
) -> Node:
    """The result, of `type`, of a routine for the dtype of the first operand."""
    made = Node(type, scope)
    if made.size == 0:
        return scope.lazy(constant, type, value=0)
    given, element = [*map(store, operands)], c_type(operands[0].type.dtype)
    made.buffer = Buffer(type.dtype, made.size)
    step = Routine(
        reads=set(given),
        writes={made.buffer, *spare},
        library=Library(header, element),
        function=f"dy2st_{name}_{element}",
        buffers=[made.buffer, *given, *spare],
        numbers=numbers,
        spare=spare,
        origins=[scope.op] if scope.op else [],
        **rows,
    )
    scope.steps.append(step)
    return made


def _as(scope: Scope, x: Node, dtype: DType) -> Node:
    return scope.lazy(cast, sized_type(dtype, x.shape), x, dtype=dtype)


# ---- Sorting ----


def swapped(scope: Scope, x: Node, axis: int) -> Node:
    """With `axis` and the last one exchanged."""
    perm = [*range(len(x.shape))]
    if axis == perm[-1]:
        return x
    perm[axis], perm[-1] = perm[-1], axis
    type = sized_type(x.type.dtype, tuple(x.shape[dim] for dim in perm))
    return scope.lazy(transpose, type, x, perm=tuple(perm))


def _keys(x: Node, room: Size) -> Buffer:
    return Buffer(INT64 if x.type.dtype.itemsize > INT32.itemsize else INT32, 2 * room)


def _top_k(scope: Scope, op: Op, x: Node, like: Node | None = None) -> Node:
    """Without `like`, all of the order."""
    rows = swapped(scope, x, op.attrs["axis"])
    *batch, n = rows.shape
    k = n if like is None else like.size
    room = n if like is None else minimum(n, 2 * k + SELECTED_BLOCK)
    spare = _keys(x, room), Buffer(INT64, room if at_most(room, k) else 2 * room)
    sorted_share = min(1, 3 * estimate(room) / max(estimate(n), 1))
    order = _call(
        scope,
        "sort",
        "top_k",
        sized_type(INT64, (*batch, k)),
        [rows],
        (n, k, room, int(op.attrs["descending"])),
        spare,
        count=math.prod(batch),
        length=n,
        cost=1 + tuning.SORT_CYCLES * sorted_share,
    )
    return swapped(scope, order, op.attrs["axis"])


def _lexsort(scope: Scope, op: Op, x: Node) -> Node:
    spare = _keys(x, x.shape[0]), Buffer(INT64, x.shape[0])
    work = {"length": x.size, "cost": tuning.SORT_CYCLES}
    return _call(scope, "sort", "lexsort", op.outputs[0].type, [x], x.shape, spare, **work)


# ---- Searching ----


def _searchsorted(scope: Scope, op: Op, rows: Node, values: Node) -> Node:
    n = rows.shape[-1]
    each = values.size if len(rows.shape) == 1 else values.shape[-1]
    return _call(
        scope,
        "search",
        "searchsorted",
        op.outputs[0].type,
        [rows, values],
        (n, each, int(op.attrs["right"])),
        count=values.size,
        cost=tuning.PROBE_CYCLES * (1 + estimate(n).bit_length()),
        shared=[store(rows)],
    )


def _nonzero(scope: Scope, op: Op, x: Node) -> Node:
    """Count, so that there is room for the result, and then fill it."""
    mask = x if x.type.dtype == BOOL else _as(scope, x, BOOL)
    store(mask)
    type: Any = op.outputs[0].type
    count = reduce(scope, _as(scope, mask, INT64), tuple(range(len(x.shape))), SUM, ())
    scope.define(type.shape[0], count)
    return _call(scope, "search", "nonzero", type, [mask], (x.size, *type.shape), length=x.size)


# ---- Scans ----


def _scan(scope: Scope, op: Op, *operands: Node) -> Node:
    x, axis, type = operands[0], op.attrs["axis"], op.outputs[0].type
    if type.dtype == BOOL:
        operands, type = (_as(scope, x, INT64),), sized_type(INT64, x.shape)
    n, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    flag = op.attrs["largest"] if op.primitive is scans.running_best else op.attrs.get("reverse")
    totals = _call(
        scope,
        "scan",
        op.primitive.name,
        type,
        operands,
        (n, inner, int(bool(flag))),
        count=math.prod(x.shape[:axis]),
        length=n * inner,
        cost=2 * LIBRARY_CYCLES if op.primitive is scans.logcumsumexp else tuning.SCAN_CYCLES,
    )
    return totals if type == op.outputs[0].type else _as(scope, totals, BOOL)


_SCANS = scans.cumsum, scans.cumprod, scans.discounted_sum, scans.logcumsumexp, scans.running_best
DEFINE_SIZES = frozenset({search.nonzero})  # Their rules set the new symbols of their results.
RULES: dict[Primitive, Callable[..., Node | Sequence[Node]]] = {
    **attention.RULES,
    conv3x3: lower_conv3x3,
    search.argsort: _top_k,
    search.top_k: _top_k,
    search.lexsort: _lexsort,
    search.searchsorted: _searchsorted,
    search.nonzero: _nonzero,
    **dict.fromkeys(_SCANS, _scan),
}
