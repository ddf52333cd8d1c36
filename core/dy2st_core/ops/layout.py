"""Ops that change where a value lives, and never what it is.

Their kernels are those of one process. The partitioner replaces them by slices and collectives.
"""

from __future__ import annotations

import math

from dy2st_core.ir import Array, Layout, Primitive, TensorType, Value, Variable, bind, context, each
from dy2st_core.ir.mesh import Partial, ReduceType
from dy2st_core.ops.elementwise import masked
from dy2st_core.ops.markers import detach


def move(x: Value, layout: Layout | None) -> Value:
    """`x` in `layout`, or as a plain tensor if that is None."""
    return bind(reshard, x, layout=layout)


def _reshard_vjp(grad: Value, out: Value, x: Value, layout: Layout | None) -> Value:
    return align(grad, None) if x.layout is None else move(grad, x.layout.reduced())


reshard = Primitive(
    "reshard",
    infer=lambda x, layout: x,
    kernel=lambda xp, x, layout: x,
    vjp=each(_reshard_vjp),
    keeps_zeros=True,
)

# A reshard whose target is settled late, by `gradient_layout`, from its operand's final layout.
# The primal may follow as an operand, and then its final layout counts in place of `layout`.
# If `layout` merely `is_guess`, as a loop's first trip gives, no blocks are gathered to suit it.
align_gradient = Primitive(
    "align_gradient",
    infer=lambda x, *primal, **how: x,
    kernel=lambda xp, x, *primal, **how: x,
    vjp=each(lambda grad, out, x, *primal, **how: grad),
    shape_only=(1,),
    keeps_zeros=True,
)


def gradient_layout(gradient: Layout | None, primal: Layout | None) -> Layout | None:
    """Where a gradient belongs: sharded as its tensor is, and still Partial along other dims."""
    if primal is None:
        if gradient is None:
            return None
        primal = Layout.replicated(gradient.mesh)
    target = primal.reduced()
    if gradient is None or gradient.mesh != primal.mesh:
        return target
    for dim, placement in enumerate(gradient.placements):
        if placement.is_partial() and primal.placements[dim].is_replicated():
            target = target.with_placement(dim, placement)
    return target


def align(gradient: Value, layout: Layout | None) -> Value:
    """A finished gradient, laid out to suit its tensor, whose layout is `layout`."""
    if not isinstance(gradient.type, TensorType):
        return gradient
    if isinstance(gradient, Array) and gradient_layout(gradient.layout, layout) == gradient.layout:
        return gradient
    return bind(align_gradient, gradient, layout=layout)


def align_to(gradient: Value, primal: Value) -> Value:
    """`align`, for a primal whose layout is only a guess if it was staged with open dims."""
    if isinstance(primal, Variable) and not primal.type.is_static and primal.sink is None:
        if context.builder is None or primal.block is not context.builder.block:
            # To name it would be to keep it as a residual.
            return bind(align_gradient, gradient, layout=primal.layout, is_guess=True)
        return bind(align_gradient, gradient, bind(detach, primal), layout=primal.layout)
    return align(gradient, primal.layout)


def blocks_along(layout: Layout, dim: int) -> int:
    """Into how many blocks `layout` cuts a tensor's `dim`."""
    cuts = zip(layout.placements, layout.mesh.shape, strict=True)
    return math.prod(count for placement, count in cuts if placement.is_shard(dim))


def _from_local_type(x: TensorType, layout: Layout) -> TensorType:
    sizes = (size and size * blocks_along(layout, dim) for dim, size in enumerate(x.shape))
    return TensorType(x.dtype, tuple(sizes))


def _to_local_type(x: TensorType, layout: Layout) -> TensorType:
    sizes = (size and size // blocks_along(layout, dim) for dim, size in enumerate(x.shape))
    return TensorType(x.dtype, tuple(sizes))


def _from_local_vjp(grad: Value, out: Value, x: Value, layout: Layout) -> Value:
    own = bind(to_local, grad, layout=layout.reduced())
    kinds = {p.reduce_type() for p in layout.placements if isinstance(p, Partial)}
    if kinds in ({ReduceType.kRedMax}, {ReduceType.kRedMin}):
        wins = x.equals(bind(to_local, out, layout=layout.reduced()))
        terms = (Partial() if p.is_partial() else p for p in layout.placements)
        ties = bind(from_local, wins.astype(x.dtype), layout=Layout(layout.mesh, tuple(terms)))
        return masked(wins, own / bind(to_local, ties, layout=layout.reduced()))
    if not kinds <= {ReduceType.kRedSum, ReduceType.kRedAvg}:
        raise NotImplementedError(f"dtensor_from_local has no gradient for {layout.placements}.")
    cuts = zip(layout.placements, layout.mesh.shape, strict=True)
    averaged = math.prod(n for placement, n in cuts if placement == Partial(ReduceType.kRedAvg))
    return own if averaged == 1 else own / averaged


# Each rank's plain operand becomes its block, or its term. The blocks are of one size.
from_local = Primitive(
    "from_local",
    infer=_from_local_type,
    kernel=lambda xp, x, layout: x,
    vjp=each(_from_local_vjp),
)

# This rank's block in `layout`, which cuts evenly, as a plain tensor.
to_local = Primitive(
    "to_local",
    infer=_to_local_type,
    kernel=lambda xp, x, layout: x,
    vjp=each(lambda grad, out, x, layout: bind(from_local, grad, layout=layout)),
)

# The copy of a plain integer that the first rank of `layout`'s mesh has, for that mesh's ranks.
first_copy = Primitive("first_copy", infer=lambda x, layout: x, kernel=lambda xp, x, layout: x)
