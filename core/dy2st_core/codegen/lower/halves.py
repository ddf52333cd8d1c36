"""Lowers what accumulates half floats as the same op on float32, so that no routine meets them.

    Before:  matmul(x, y)
    After:   cast(matmul(cast(x), cast(y)))

The casts are lazy, and each op has its own, so no float32 copy outlives the op that needs it.
Formulas need none of this: a loop nest widens what it loads, and rounds each result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dy2st_core.codegen.lower.nodes import Node, Scope
from dy2st_core.ir import Op, TensorType, Variable
from dy2st_core.ir.dtypes import DType, computed_in
from dy2st_core.ops.elementwise import cast
from dy2st_core.ops.indexing import scatter


def accumulates(op: Op) -> bool:
    """Whether `op` works on half floats, and has to keep more than one element's formula wide."""
    if op.primitive.c or not op.primitive.widens((x.dtype for x in op.inputs), op.attrs):
        return False
    # With one update for each place, a scatter can round as it goes, and so stay in place.
    return op.primitive is not scatter or op.inputs[1].ndim > op.attrs["batch"]


def in_float32(
    lower: Callable[[Op, Scope, list[Node]], Sequence[Node]],
    op: Op,
    scope: Scope,
    inputs: Sequence[Node],
) -> list[Node]:
    """The nodes of the results of `op`, given the way to `lower` an op on float32."""
    given, made = ([*map(_widened, side)] for side in (op.inputs, op.outputs))
    wide = Op(op.primitive, given, made, op.attrs, (), op.location)
    operands = [_as(scope, x, computed_in(x.type.dtype)) for x in inputs]
    for operand in set(operands) - set(inputs):
        operand.repeats = True  # Else it would be fused into its producer, however far back.
    results = lower(wide, scope, operands)
    return [_as(scope, x, output.dtype) for x, output in zip(results, op.outputs, strict=True)]


def _widened(x: Variable) -> Variable:
    return Variable(TensorType(computed_in(x.dtype), x.shape), label=x.label)


def _as(scope: Scope, x: Node, dtype: DType) -> Node:
    if x.type.dtype == dtype:
        return x
    return scope.lazy(cast, TensorType(dtype, x.type.shape), x, dtype=dtype)
