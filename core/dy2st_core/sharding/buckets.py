"""Orders a block's collectives, and gathers them into buckets, since each pays its own latency.

At the first of a kind, every later one over the same ranks whose operand could be ready by then is
brought forward to join it. For data parallelism that is all gradients, at the update. ZeRO is there
to save memory, so only its small tensors wait for a bucket.

    Before:  all_reduce(g1);  w1 -= g1;  all_reduce(g2);  w2 -= g2
    After:   all_reduce(g1, g2);  w1 -= g1;  w2 -= g2
"""

from __future__ import annotations

import math
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence

from dy2st_core.ir import Block, Op, Purity, TensorType, Variable
from dy2st_core.ops.layout import reshard
from dy2st_core.ops.markers import barrier
from dy2st_core.sharding.choice import elements
from dy2st_core.sharding.plan import ReshardStep, plan_reshard

BUCKET_BYTES = 32 << 20
# Packing copies a block, which is worth it only below this size.
_SMALL_BYTES = 1 << 16
# How many ops may be brought forward with a collective, such as a scaling of its operand.
_MAX_HOISTED = 6


def sole_step(op: Op) -> ReshardStep | None:
    """The step of a reshard that takes just one."""
    if op.primitive is not reshard or not (op.inputs[0].layout and op.outputs[0].layout):
        return None
    steps = plan_reshard(op.inputs[0].layout, op.outputs[0].layout)
    return steps[0] if len(steps) == 1 else None


def schedule(block: Block) -> Iterator[list[Op]]:
    """The ops of a completed block in the order to run them. Several together are a bucket."""
    steps = {op: step for op in block.ops if (step := sole_step(op))}
    read = {value for op in block.ops for value in op.inputs}
    keys = {op: _key(op, step) for op, step in steps.items() if _may_share(op, step, read)}
    peers: dict[Hashable, list[Op]] = {}
    for op, key in keys.items():
        peers.setdefault(key, []).append(op)
    done: set[Op] = set()
    for op in _reordered(block.ops, steps, keys):
        if op in done:
            continue
        bucket, size = [op], _bytes(op) if op in keys else 0
        for other in peers[keys[op]] if op in keys else ():
            if other is op or other in done or size + _bytes(other) > BUCKET_BYTES:
                continue
            needed: list[Op] = []
            if _can_hoist(other.inputs[0], done, needed):
                done.update(needed)
                yield from ([hoisted] for hoisted in needed)
                bucket.append(other)
                size += _bytes(other)
        done.update(bucket)
        yield bucket


def _may_share(op: Op, step: ReshardStep, read: Container[Variable]) -> bool:
    """Whether a collective can join a bucket. `read` has the values that some op uses."""
    if step.kind == "all_reduce":
        return True
    if step.kind != "reduce_scatter" and (step.kind != "all_gather" or op.outputs[0] in read):
        return False
    # Blocks are packed side by side, which takes equal runs of rows.
    cut = step.source if step.kind == "all_gather" else step.target
    value, pairs = op.inputs[0], zip(cut.placements, cut.mesh.shape, strict=True)
    blocks = math.prod(count for placement, count in pairs if placement.is_shard(0))
    is_known = value.type.is_static and not value.type.is_symbolic
    by_rows = cut.placements[step.mesh_dims[0]].is_shard(0) and is_known
    return by_rows and (value.shape[0] or 0) % blocks == 0 and 0 < _bytes(op) < _SMALL_BYTES


def _reordered(
    ops: Sequence[Op], steps: Mapping[Op, ReshardStep], shared: Container[Op]
) -> list[Op]:
    """A large reduce-scatter runs as soon as it can, which frees its operand.

    The small gathers of results wait for each other at the end.
    """
    places: dict[Op, int] = {}
    for index, op in enumerate(ops):
        kind = steps[op].kind if op in steps else None
        places[op] = len(ops) if kind == "all_gather" and op in shared else index
        if kind == "reduce_scatter" and op not in shared and op.inputs[0].producer:
            places[op] = places[op.inputs[0].producer]
    return sorted(ops, key=places.__getitem__)


def _can_hoist(value: Variable, done: set[Op], needed: list[Op], depth: int = 0) -> bool:
    """Whether a few local ops would make `value` ready. They are added to `needed`, in order."""
    op = value.producer
    if op is None or op in done or op in needed:
        return True
    if depth == _MAX_HOISTED or op.blocks or op.primitive in (reshard, barrier):
        return False
    if op.primitive.purity != Purity.PURE:
        return False
    if not all(_can_hoist(operand, done, needed, depth + 1) for operand in op.inputs):
        return False
    needed.append(op)
    return len(needed) <= _MAX_HOISTED


def _key(op: Op, step: ReshardStep) -> Hashable:
    placement = step.source.placements[step.mesh_dims[0]]
    return step.kind, step.source.mesh, step.mesh_dims, placement, op.inputs[0].dtype


def _bytes(op: Op) -> int:
    """The size of the largest block, which is the same figure on every rank."""
    value = op.inputs[0]
    layout = value.layout
    shape = layout.local_shape(value.shape, layout.mesh.process_ids[0]) if layout else value.shape
    return elements(TensorType(value.dtype, shape)) * int(value.dtype.itemsize)
