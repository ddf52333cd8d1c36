"""`argmax` and `argmin` along a sharded axis, as two reductions in place of a gather."""

from __future__ import annotations

from dy2st_core.ir import Block, Builder, Op, Variable, bind, grad_mode
from dy2st_core.ops.elementwise import where
from dy2st_core.ops.reductions import argmax, argmin, reduce_max, reduce_min
from dy2st_core.ops.shapes import iota_of, reshape_to, size_value

_EXTREMES = {argmax: reduce_max, argmin: reduce_min}


def as_reductions(op: Op, x: Variable) -> Block | None:
    """A block that computes `op` from its one operand, if that is cut along the op's axis."""
    if op.primitive not in _EXTREMES or x.layout is None:
        return None
    axis = op.attrs["axis"]
    size, pairs = x.shape[axis], zip(x.layout.placements, x.layout.mesh.shape, strict=True)
    if size is None or not any(p.is_shard(axis) and count > 1 for p, count in pairs):
        return None
    with Builder() as builder, grad_mode(False):
        builder.location = op.location
        rows = builder.param(x.type)
        best = bind(_EXTREMES[op.primitive], rows, axes=(axis,), keepdim=True)
        # A row with a NaN has that as its extreme, which nothing equals.
        wins = rows.equals(best) | ~rows.equals(rows)
        indices = reshape_to(iota_of([size], 0), [size, *[1] * (x.ndim - axis - 1)])
        candidates = bind(where, wins, indices, size_value(size))
        return builder.close([bind(reduce_min, candidates, axes=(axis,), keepdim=False)])
