"""Where lowering for the GPU differs from lowering for the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType

from dy2st_core.codegen.cuda import attention, scans, sorting
from dy2st_core.codegen.cuda.products import lower_product
from dy2st_core.codegen.cuda.stacks import lower_stack_op
from dy2st_core.codegen.lower.nodes import Node, Scope
from dy2st_core.codegen.lower.program import Lowering
from dy2st_core.ir import ListType, Op, Type
from dy2st_core.ir.dtypes import has_c_type
from dy2st_core.ir.extents import symbols_of
from dy2st_core.ops.products import matmul


class CudaLowering(Lowering):
    """cuBLAS packs for itself, routines are kernels, and lists stay on the host."""

    routines = MappingProxyType({**attention.RULES, **scans.RULES, **sorting.RULES})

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
        return super()._op(op, scope, inputs)
