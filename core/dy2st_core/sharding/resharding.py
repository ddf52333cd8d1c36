"""Turns a reshard into one rank's slices and collectives."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from dy2st_core.ir import (
    Array,
    Layout,
    ListType,
    Op,
    Shape,
    TensorType,
    Type,
    Value,
    bind,
    bind_all,
)
from dy2st_core.ir.extents import is_symbolic
from dy2st_core.ir.mesh import Partial, Placement, ReduceType, Shard
from dy2st_core.ir.types import count_elements
from dy2st_core.ops import collectives
from dy2st_core.ops.extents import resized
from dy2st_core.ops.layout import reshard
from dy2st_core.ops.lists import list_new
from dy2st_core.ops.shapes import concat, full, reshape_to, size_of, sizes_of, slice_, window
from dy2st_core.sharding.plan import ReshardStep, plan_exchange, plan_reshard, relative

# What the other ranks hold when the first holds the value. Under the rest, all hold the value.
_IDENTITIES = {ReduceType.kRedSum: 0, ReduceType.kRedProd: 1}


@functools.lru_cache(4096)
def local_type(type: Type, layout: Layout | None, rank: int) -> Type:
    """The type of what `rank` holds."""
    if layout is None:
        return type
    if isinstance(type, ListType):
        return ListType(local_type(type.element, layout, rank))
    return TensorType(type.dtype, layout.local_shape(type.shape, rank))


def placeholder(type: Type) -> Value:
    """What a rank outside a mesh holds, given its local type."""
    if isinstance(type, ListType):
        return bind(list_new, element=type.element)
    return Array(np.empty(0, type.dtype))


def known(shape: Shape) -> tuple[int, ...]:
    """`shape` with 0 for each size that has no formula. Such dims are never cut."""
    return tuple(size or 0 for size in shape)


def with_sizes(block: Value, shape: Shape) -> Value:
    """`block`, whose sizes equal those of `shape`, under these names for them."""
    if block.shape == shape or not is_symbolic(*block.shape, *shape):
        return block
    if None not in block.shape:
        flat = reshape_to(block, [count_elements(block.shape)])
        block = bind(resized, flat, shape=(count_elements(shape),), stretched=())
        return reshape_to(block, known(shape))
    sizes = (bind(size_of, block, axis=i) if n is None else n for i, n in enumerate(shape))
    return reshape_to(block, list(sizes))


def steps_of(source: Layout, target: Layout, shape: Shape) -> Sequence[ReshardStep]:
    """The plan for a tensor. One of run-time shape crosses meshes whole, with its shape."""
    if source.mesh == target.mesh or None not in shape:
        return plan_reshard(source, target)
    crossing = ReshardStep(
        "exchange", Layout.replicated(source.mesh), Layout.replicated(target.mesh)
    )
    before = plan_reshard(source, crossing.source)
    return (*before, crossing, *plan_reshard(crossing.target, target))


def lower_step(block: Value, step: ReshardStep, shape: Shape, rank: int) -> Value:
    """This rank's block after `step`, for a tensor of this global shape."""
    if step.kind == "exchange":
        return _cross(block, step, shape, rank)
    if not step.source.mesh.contains(rank):
        return block
    ranks = step.source.mesh._group(step.mesh_dims, rank)
    own = ranks.index(rank)
    before, after = (layout.placements[step.mesh_dims[0]] for layout in (step.source, step.target))

    def cut(layout: Layout, placement: Placement) -> tuple[int, tuple[int, ...]]:
        assert isinstance(placement, Shard)
        spans = (layout.region(known(shape), peer)[placement.get_dim()] for peer in ranks)
        return placement.get_dim(), tuple(stop - start for start, stop in spans)

    match step.kind:
        case "slice":
            return _cut_out(block, step, shape, rank)
        case "to_partial":
            identity = _IDENTITIES.get(_reduction(after))
            keeps = own == 0 or identity is None
            return block if keeps else full(sizes_of(block), identity, block.dtype)
        case "all_reduce":
            return lower_bucket([block], step, rank)[0]
        case "all_gather":
            axis, sizes = cut(step.source, before)
            return bind(collectives.all_gather, block, ranks=ranks, axis=axis, sizes=sizes)
        case "reduce_scatter":
            axis, sizes = cut(step.target, after)
            how = {"axis": axis, "sizes": sizes, "reduce": _reduction(before)}
            return bind(collectives.reduce_scatter, block, ranks=ranks, own=own, **how)
    route = dict(zip(("split_axis", "split_sizes"), cut(step.target, after), strict=True))
    route.update(zip(("join_axis", "join_sizes"), cut(step.source, before), strict=True))
    return bind(collectives.all_to_all, block, ranks=ranks, own=own, **route)


def lower_bucket(blocks: Sequence[Value], step: ReshardStep, rank: int) -> Sequence[Value]:
    """One collective for several blocks. A gather or a scatter must cut their rows evenly."""
    if not step.source.mesh.contains(rank):
        return blocks
    ranks = step.source.mesh._group(step.mesh_dims, rank)
    before = step.source.placements[step.mesh_dims[0]]
    if step.kind == "all_reduce":
        return bind_all(collectives.all_reduce, *blocks, ranks=ranks, reduce=_reduction(before))
    # They are packed into a matrix with one row for each rank's part.
    rows = 1 if step.kind == "all_gather" else len(ranks)
    shapes = [known(block.shape) for block in blocks]
    widths = [math.prod(shape) // rows for shape in shapes]
    parts = (reshape_to(block, [rows, width]) for block, width in zip(blocks, widths, strict=True))
    packed = bind(concat, *parts, axis=1)
    route = {"ranks": ranks, "axis": 0, "sizes": (1,) * len(ranks)}
    if step.kind == "all_gather":
        packed = bind(collectives.all_gather, packed, **route)
    else:
        route |= {"own": ranks.index(rank), "reduce": _reduction(before)}
        packed = bind(collectives.reduce_scatter, packed, **route)
    results, start = [], 0
    for (length, *rest), width in zip(shapes, widths, strict=True):
        shape = [length // rows * known(packed.shape)[0], *rest]
        results.append(reshape_to(window(packed, 1, start, width), shape))
        start += width
    return results


def _reduction(placement: Placement) -> ReduceType:
    assert isinstance(placement, Partial)
    return placement.reduce_type()


def _cut_out(block: Value, step: ReshardStep, shape: Shape, rank: int) -> Value:
    held, wanted = (layout.region(known(shape), rank) for layout in (step.source, step.target))
    spans = zip(relative(wanted, held), held, wanted, strict=True)
    bounds = tuple(None if had == want else (*span, 1) for span, had, want in spans)
    return bind(slice_, block, bounds=bounds) if any(bounds) else block


def _cross(block: Value, step: ReshardStep, shape: Shape, rank: int) -> Value:
    source, target = step.source.mesh, step.target.mesh
    nothing = Array(np.empty(0, block.dtype))
    if not step.communicates:
        return _cut_out(block, step, shape, rank) if target.contains(rank) else nothing
    if None in shape:
        root = source.process_ids[0]
        ranks = tuple(sorted({root, *target.process_ids}))
        if rank in ranks:
            block = bind(collectives.broadcast, block, ranks=ranks, root=root, shape=shape)
        return block if target.contains(rank) else nothing
    if not (source.contains(rank) or target.contains(rank)):
        return nothing
    sends, receives = plan_exchange(step, known(shape), rank)
    local = step.target.local_shape(shape, rank)
    return bind(collectives.exchange, block, sends=sends, receives=receives, shape=local)


def may_send(op: Op) -> bool:
    """Whether a completed op is a reshard that may take a collective, whatever ranks there are."""
    source = op.inputs[0].layout if op.primitive is reshard else None
    if source is None:
        return False
    target = op.outputs[0].layout
    return target is None or any(step.communicates for step in plan_reshard(source, target))
