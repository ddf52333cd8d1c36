"""Lowers running totals to scan.h. A few long lines are cut into parts, and take two passes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from dy2st_core.codegen.cuda import launches
from dy2st_core.codegen.cuda.fixed import call
from dy2st_core.codegen.cuda.launches import THREADS, WARP
from dy2st_core.codegen.loops.expressions import combiner
from dy2st_core.codegen.loops.nests import Buffer
from dy2st_core.codegen.lower.nodes import Node, Scope, store
from dy2st_core.ir import Op, Primitive
from dy2st_core.ir.dtypes import INT64, c_type
from dy2st_core.ir.extents import ceil_divide, estimate, maximum, minimum
from dy2st_core.ops import scans
from dy2st_core.ops.shapes import constant

_TOTAL_WORDS = 2  # int64s, for the widest total in scan.h
_NARROW = 8  # Fewer columns are each scanned as a row is: their neighbours share the cache lines.


def _kind(op: Op) -> str:
    dtype = op.inputs[0].dtype
    element = c_type(dtype)
    if monoid := op.primitive.scans:
        # Each total keeps the error of the one before, so it is wider.
        total = {"f32": "f64", "c64": "c128"}.get(element, element)
        identity = int(monoid.identity(dtype))
        return f"dy_running<{element}, {total}, {combiner(monoid, dtype)}, {identity}>"
    flag = f", {int(op.attrs['largest'])}" if "largest" in op.attrs else ""
    return f"dy_{op.primitive.name}<{element}{flag}>"


def _scan(scope: Scope, op: Op, *inputs: Node) -> Node:
    x, axis, type = inputs[0], op.attrs["axis"], op.outputs[0].type
    if x.size == 0:
        return scope.lazy(constant, type, value=0)
    length, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    lines, operands = math.prod(x.shape[:axis]) * inner, [store(x), store(inputs[-1])]
    # Along many columns, a thread for each is coalesced already.
    team = 1 if estimate(inner) >= _NARROW else WARP if estimate(length) <= THREADS else THREADS
    groups = ceil_divide(lines * team, THREADS)
    to_fill = launches.BUSY_BLOCKS // maximum(groups, 1)
    parts = maximum(minimum(to_fill, length // (team * launches.MIN_PART_TERMS)), 1)
    target = Buffer(type.dtype, x.size)
    totals = Buffer(INT64, _TOTAL_WORDS * (1 if parts == 1 else lines * parts))
    shared: dict[str, Any] = {"points": (lines, length), "origins": [op]}
    shared["numbers"] = [(lines, length, inner, parts, int(op.attrs.get("reverse", False)))]
    how, blocks = f"{_kind(op)}, {team}", groups * parts
    if parts != 1:
        shared["blocks"] = groups * (parts - 1)
        scope.steps.append(
            call("scan", "scan_parts", how, results=[totals], operands=operands, **shared)
        )
    operands.append(totals if parts != 1 else operands[0])
    shared["blocks"] = blocks
    scope.steps.append(
        call("scan", "scan_lines", how, results=[target], operands=operands, **shared)
    )
    return Node(type, scope, target)


RULES: dict[Primitive, Callable[..., Node]] = dict.fromkeys(
    (scans.cumsum, scans.cumprod, scans.discounted_sum, scans.logcumsumexp, scans.running_best),
    _scan,
)
