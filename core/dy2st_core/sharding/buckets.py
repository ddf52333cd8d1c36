"""Gathers a block's all-reduces into buckets, since each collective pays a latency of its own.

At the first all-reduce, every later one over the same ranks whose operand could be ready by then
is brought forward to join it. For data parallelism that is all gradients, at the update.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from dy2st_core.ir import Block, Op, Purity, TensorType, Variable
from dy2st_core.ops.layout import reshard
from dy2st_core.sharding.choice import elements
from dy2st_core.sharding.plan import Step, plan_reshard

BUCKET_BYTES = 32 << 20
# How many ops may be brought forward with an all-reduce, such as a scaling of its operand.
_MAX_HOISTED = 6


def sole_all_reduce(op: Op) -> Step | None:
    """The step of a reshard that is one all-reduce and nothing else."""
    if op.primitive is not reshard or not (op.inputs[0].layout and op.outputs[0].layout):
        return None
    steps = plan_reshard(op.inputs[0].layout, op.outputs[0].layout)
    alone = len(steps) == 1 and steps[0].kind == "all_reduce"
    return steps[0] if alone else None


def schedule(block: Block) -> Iterator[list[Op]]:
    """The ops of a completed block in the order to run them. Several together are a bucket."""
    peers: dict[Hashable, list[Op]] = {}
    keys = {op: _key(op, step) for op in block.ops if (step := sole_all_reduce(op))}
    for op, key in keys.items():
        peers.setdefault(key, []).append(op)
    done: set[Op] = set()
    for op in block.ops:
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


def _can_hoist(value: Variable, done: set[Op], needed: list[Op], depth: int = 0) -> bool:
    """Whether a few local ops would make `value` ready. They are added to `needed`, in order."""
    op = value.producer
    if op is None or op in done or op in needed:
        return True
    if depth == _MAX_HOISTED or op.blocks or op.primitive is reshard:
        return False
    if op.primitive.purity != Purity.PURE:
        return False
    if not all(_can_hoist(operand, done, needed, depth + 1) for operand in op.inputs):
        return False
    needed.append(op)
    return len(needed) <= _MAX_HOISTED


def _key(op: Op, step: Step) -> Hashable:
    placement = step.source.placements[step.mesh_dims[0]]
    return step.source.mesh, step.mesh_dims, placement, op.inputs[0].dtype


def _bytes(op: Op) -> int:
    """The size of the largest block, which is the same figure on every rank."""
    value = op.inputs[0]
    layout = value.layout
    shape = layout.local_shape(value.shape, layout.mesh.process_ids[0]) if layout else value.shape
    return elements(TensorType(value.dtype, shape)) * int(value.dtype.itemsize)
