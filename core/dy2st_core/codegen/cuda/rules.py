"""Where lowering for the GPU differs from lowering for the CPU."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import MappingProxyType

from dy2st_core.codegen.cuda.launches import Scan
from dy2st_core.codegen.cuda.products import lower_product
from dy2st_core.codegen.cuda.stacks import lower_stack_op
from dy2st_core.codegen.loops.nests import Buffer
from dy2st_core.codegen.lower.nodes import Node, Scope, store
from dy2st_core.codegen.lower.program import Lowering
from dy2st_core.ir import ListType, Monoid, Op, Type
from dy2st_core.ir.dtypes import has_c_type
from dy2st_core.ir.extents import symbols_of
from dy2st_core.ops.products import matmul


class CudaLowering(Lowering):
    """cuBLAS packs for itself, scans have kernels, and lists stay on the host."""

    routines = MappingProxyType({})  # CuPy sorts and searches.

    def is_native(self, type: Type) -> bool:
        return not isinstance(type, ListType)

    def _op(self, op: Op, scope: Scope, inputs: list[Node]) -> Sequence[Node]:
        if op.body:  # The host makes each launch either way.
            return self.block(op.body.block, scope, inputs)
        if "room" in op.attrs:
            return lower_stack_op(scope, op, *inputs)
        is_sized = symbols_of(*(v.shape for v in op.outputs)) <= self._defined
        if is_sized and all(v.type.is_static and has_c_type(v.dtype) for v in op.inputs):
            if op.primitive is matmul:
                return [lower_product(scope, op, *inputs)]
            if op.primitive.scans:
                return [_scan(scope, op, op.primitive.scans, *inputs)]
        return super()._op(op, scope, inputs)


def _scan(scope: Scope, op: Op, monoid: Monoid, x: Node) -> Node:
    if x.size == 0:
        return x
    axis, source, target = op.attrs["axis"], store(x), Buffer(x.type.dtype, x.size)
    sizes = x.shape[axis], math.prod(x.shape[axis + 1 :])
    how = monoid, op.attrs.get("reverse", False)
    scope.steps.append(Scan({source}, {target}, target, source, *sizes, *how, op))
    return Node(x.type, scope, target)
