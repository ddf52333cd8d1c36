"""Gives float64 totals to the float32 sums that would add to one element of a buffer too often.

A sum along rows reaches its buffer once a row or a tile, so the buffer can simply be wide. A sum
down columns reaches it with every term, and converting each would double its time. It keeps a
float32 buffer, which it drains into the wide one now and then; the result is the two together.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dy2st_core.codegen import tuning
from dy2st_core.codegen.loops.nests import Buffer, Literal, Nest, Step, Store
from dy2st_core.codegen.lower.nodes import NestBuilder, Node, Scope
from dy2st_core.ir.dtypes import FLOAT64
from dy2st_core.ir.extents import at_most, estimate
from dy2st_core.ir.types import sized_type
from dy2st_core.ops.elementwise import add, cast
from dy2st_core.ops.reductions import SUM
from dy2st_core.ops.summation import MAX_SERIAL_TERMS


def widen_long_sums(steps: Sequence[Step]) -> list[Step]:
    """Takes nests that are not yet fused, and so have one store each."""
    scope = Scope()
    for step in steps:
        for body in step.bodies:
            body[:] = widen_long_sums(body)
        scope.steps.append(step)
        if isinstance(step, Nest) and _is_long_sum(step.stores[0]):
            _widen(scope, step)
    return scope.steps


def _is_long_sum(store: Store) -> bool:
    buffer, _, runs = store.access
    if store.combine is not SUM or store.indirect or buffer.dtype != np.float32:
        return False
    if buffer.size == 1:
        return not at_most(math.prod(count for count, _ in runs), tuning.LANES * MAX_SERIAL_TERMS)
    terms = math.prod(count for count, stride in runs[:-1] if not stride)
    return not at_most(terms, MAX_SERIAL_TERMS)


def _widen(scope: Scope, nest: Nest) -> None:
    (store,) = nest.stores
    result, _, runs = access = store.access
    wide = Buffer(FLOAT64, result.size)
    total = Node(sized_type(FLOAT64, (result.size,)), scope, wide)
    type = sized_type(result.dtype, total.shape)
    count, stride = runs[-1]
    if stride and estimate(count) > tuning.MAX_UNDRAINED_COLUMNS:
        recent = Buffer(result.dtype, result.size)
        store.access = access._replace(buffer=recent)
        nothing = Literal(FLOAT64, 0)
        nest.stores.append(Store(access._replace(buffer=wide), nothing, SUM, drains=recent))
        total = scope.apply(add, total, scope.lazy(cast, total.type, Node(type, scope, recent)))
    else:
        store.access = access._replace(buffer=wide)
    nest.writes = {each.access.buffer for each in nest.stores}
    rounding = NestBuilder(total.shape)
    value = rounding.element(scope.lazy(cast, type, total), rounding.index)
    rounding.finish(scope, result, rounding.index[0], value).origins += nest.origins[-1:]
