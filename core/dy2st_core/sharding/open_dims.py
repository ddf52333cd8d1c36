"""What a completed Program says of its open dims: which should divide evenly, and at what cost."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from dy2st_core.ir import Program, extents
from dy2st_core.ir.extents import Extent, Size
from dy2st_core.ops.layout import blocks_along, reshard
from dy2st_core.sharding.choice import ASSUMED_SIZE, signature_of
from dy2st_core.sharding.lists import is_list_op
from dy2st_core.sharding.plan import plan_reshard


def wanted_divisors(completed: Program) -> list[tuple[Size, int]]:
    """The sizes that some op could leave sharded, if they were multiples of these numbers.

    To merge a sharded batch with a length, the blocks of both must end at the same row.
    """
    ops = list(completed.all_ops())
    cuts: dict[Size, set[int]] = {}
    for value in (*completed.block.params, *(output for op in ops for output in op.outputs)):
        for axis, size in enumerate(value.shape):
            if value.layout and isinstance(size, Extent):
                cuts.setdefault(size, set()).add(blocks_along(value.layout, axis))
    wanted: dict[tuple[Size, int], None] = {}
    for op in ops:
        if op.primitive.sharding is None or is_list_op(op):
            continue
        signature = signature_of(op)
        for factor in dict.fromkeys(name for names in signature.rule.operands for name in names):
            sizes: Any = signature.sizes(factor)
            if factor is None or None in sizes:
                continue
            blocks = math.lcm(*(count for size in sizes for count in cuts.get(size, ())))
            fixed = (size for size in sizes if isinstance(size, int))
            if signature.can_split(factor, blocks) or any(size % blocks for size in fixed):
                continue
            for size in sizes:  # A multiple of another divides when that does.
                if not any(extents.divides(other, size) for other in sizes if other != size):
                    wanted[size, blocks] = None
    return list(wanted)


def traffic(completed: Program, value_of: Callable[[Size], int]) -> int:
    """Roughly the bytes that its reshards move, if each runs once."""
    total = 0
    for op in completed.all_ops():
        if op.primitive is reshard and (source := op.inputs[0].layout):
            steps = plan_reshard(source, op.outputs[0].layout or source.replicated(source.mesh))
            sizes = (ASSUMED_SIZE if n is None else value_of(n) for n in op.inputs[0].shape)
            sent = sum(step.communicates for step in steps)
            total += sent * math.prod(sizes) * op.inputs[0].dtype.itemsize
    return total
