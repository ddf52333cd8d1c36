"""Lowers a product of complex matrices as four of real ones, for which the CPU has its tiles.

Before:  matmul(a + ib, c + id)
After:   complex(matmul(a, c) - matmul(b, d), matmul(a, d) + matmul(b, c))

Three products would do, but they lose a small part beside a large one.
"""

from __future__ import annotations

from dy2st_core.codegen.lower.nodes import Node, Scope, store
from dy2st_core.codegen.lower.products import lower_matmul
from dy2st_core.ir import Op, Primitive, TensorType, Variable
from dy2st_core.ir.dtypes import is_complex, real_of
from dy2st_core.ops.complexes import complex_, imag, real
from dy2st_core.ops.elementwise import add, subtract
from dy2st_core.ops.shapes import transpose


def lower_any_matmul(scope: Scope, op: Op, x: Node, y: Node) -> Node:
    depth = x.shape[-2 if op.attrs["transpose_x"] else -1]
    if not is_complex(x.type.dtype) or depth == 1 or 0 in (x.size, y.size):  # it needs no tiles
        return lower_matmul(scope, op, x, y)
    given, made = (
        [Variable(TensorType(real_of(v.dtype), v.shape)) for v in side]
        for side in (op.inputs, op.outputs)
    )
    on_parts = Op(op.primitive, given, made, op.attrs, (), op.location)
    left, right = ([_part(scope, z, part) for part in (real, imag)] for z in (x, y))
    ac, ad, bc, bd = (lower_matmul(scope, on_parts, p, q) for p in left for q in right)
    return scope.apply(complex_, scope.apply(subtract, ac, bd), scope.apply(add, ad, bc))


def _part(scope: Scope, z: Node, part: Primitive) -> Node:
    """Stored in the order that `z` has in memory, and outside the loops that do not change `z`."""
    if z.primitive is transpose and z.buffer is None:
        inner = _part(scope, z.inputs[0], part)
        return scope.lazy(transpose, TensorType(inner.type.dtype, z.type.shape), inner, **z.attrs)
    home = inside = scope
    while inside is not z.scope and inside.parent is not None:
        home, inside = inside.parent if inside.is_loop else home, inside.parent
    made = home.apply(part, z)
    store(made)
    return made
