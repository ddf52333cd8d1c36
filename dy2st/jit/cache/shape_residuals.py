"""Spares the forward pass the residuals of which a later backward pass reads only the shape.

Before:  forward gives  h: f32[?, 256];           backward has  sum_like(g, h)
After:   forward gives  e: f32[?, 0], no bytes;   backward has  sum_like(g, zeros([len(e), 256]))

With open dims that is most operands of a broadcast. Keeping them would also stop their fusion.
"""

from __future__ import annotations

from collections.abc import Sequence

from dy2st_core.backward.residuals import GradBuilder
from dy2st_core.ir import Block, Builder, TensorType, Variable, grad_mode
from dy2st_core.ops.shapes import constant, full, size_of, sizes_of, sum_like

_SHAPE_OPERANDS = {(size_of, 0), (sum_like, 1)}


def keep_shapes_only(root: Builder, backward: GradBuilder, results: Sequence[Variable]) -> None:
    """Edits both blocks, and `backward.fetched`. `results` are those of the backward one."""
    block = backward.block
    needed = _data_needed(block, results)
    stand_ins, count = {}, len(block.ops)
    for residual, param in list(backward.fetched.items()):
        is_open = isinstance(param.type, TensorType) and not param.type.is_static
        if not is_open or param in needed or residual.producer is None:
            continue
        with root, grad_mode(False):
            sizes = [size for size in sizes_of(residual) if not isinstance(size, int)]
            empty = root.lift(full([*sizes, 0], 0, param.dtype))
        del backward.fetched[residual]
        given = backward.fetched[empty] = backward.param(empty.type)
        with backward, grad_mode(False):
            found = iter(sizes_of(given))
            shape = [next(found) if size is None else size for size in param.shape]
            stand_ins[param] = backward.lift(full(shape, 0, param.dtype))
    for op in block.ops[:count]:
        op.inputs = [stand_ins.get(value, value) for value in op.inputs]
    if stand_ins:  # They come first, but for the constants that they share with the rest.
        ops = block.ops[count:] + block.ops[:count]
        block.ops = sorted(ops, key=lambda op: op.primitive is not constant)


def _data_needed(block: Block, results: Sequence[Variable]) -> set[Variable]:
    uses = ((op.primitive, i, value) for op in block.ops for i, value in enumerate(op.inputs))
    return {*results, *(value for *use, value in uses if tuple(use) not in _SHAPE_OPERANDS)}
