"""Constant folding, and the folding of what only shapes decide.

Before:  x: float32[3, 4];  size_of(x, 0) * constant(2)
After:   constant(6)
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2st_core.ir import Primitive, Purity, Shape, Type, Variable, constant_of
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ir.extents import symbols_of
from dy2st_core.ops.effects import check
from dy2st_core.ops.extents import extent
from dy2st_core.ops.reductions import reduce_sum
from dy2st_core.ops.shapes import broadcast_axes, reshape, size_of, sum_like
from dy2st_core.passes.rewrite import Rewriter

MAX_FOLDED_ELEMENTS = 4096


def fold(
    rewriter: Rewriter,
    primitive: Primitive,
    inputs: Sequence[Variable],
    attrs: dict[str, Any],
    types: Sequence[Type],
    most: int = MAX_FOLDED_ELEMENTS,
) -> Sequence[Variable] | None:
    """The op's outputs, if they are known now and have at `most` so many elements."""
    if primitive is size_of and (size := inputs[0].shape[attrs["axis"]]) is not None:
        is_number = isinstance(size, int)
        return [rewriter.constant(size, INT64) if is_number else rewriter.make(extent, value=size)]
    if primitive is sum_like and inputs[0].type.is_static and inputs[1].type.is_static:
        return _sum_to(rewriter, inputs[0], inputs[1].shape)
    if not inputs or (first := constant_of(inputs[0])) is None:
        return None
    if primitive is check:
        return [] if first else None
    values = [constant_of(variable) for variable in inputs]
    if (
        primitive.purity is Purity.EFFECT
        or primitive.kernel is None
        or "layout" in attrs
        or any(value is None for value in values)
        or not all(type.is_static and not type.is_symbolic for type in types)
        or symbols_of(*attrs.values())
    ):
        return None
    # A large constant costs memory and loads. A fill or a broadcast costs neither.
    largest = min(most, max(value.size for value in values if value is not None))
    if any(math.prod(type.shape) > largest for type in types):  # type: ignore[arg-type]
        return None
    try:
        with np.errstate(all="ignore"):
            result = primitive.kernel(np, *values, **attrs)
    except (IndexError, ValueError):  # to be raised if and when the op is run
        return None
    return [rewriter.constant(each) for each in (result if primitive.multiple else [result])]


def _sum_to(rewriter: Rewriter, x: Variable, shape: Shape) -> list[Variable] | None:
    axes = tuple(axis for axis in broadcast_axes(x.shape, shape) if x.shape[axis] != 1)
    if axes:
        x = rewriter.make(reduce_sum, x, axes=axes, keepdim=True)
    return [x if x.shape == shape else rewriter.make(reshape, x, shape=shape)]
