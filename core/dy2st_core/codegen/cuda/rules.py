"""Where lowering for the GPU differs from lowering for the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType

from dy2st_core.codegen.cuda import attention, scans, sorting
from dy2st_core.codegen.cuda.products import lower_product
from dy2st_core.codegen.cuda.stacks import lower_stack_op
from dy2st_core.codegen.lower.nodes import Node, Scope, store
from dy2st_core.codegen.lower.program import Lowering
from dy2st_core.ir import ListType, Op, Type, Variable
from dy2st_core.ir.dtypes import has_c_type
from dy2st_core.ir.extents import symbols_of
from dy2st_core.ir.types import count_elements
from dy2st_core.ops.elementwise import where
from dy2st_core.ops.products import matmul
from dy2st_core.ops.shapes import constant

_MOST_SELECTED = 1 << 22  # elements. To skip a larger update saves more than its launch costs.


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

    def _conditional(self, op: Op, scope: Scope, holds: Node, *operands: Node) -> Sequence[Node]:
        """A small update that may be skipped selects its old value, and so can join a batch.

        Before:  if present: w = w - g
        After:   w = where(present, w - g, w)
        """
        is_update = any(x.buffer is not None and x.buffer.updated for x in operands)
        is_skipped = any(not block.ops for block in op.blocks)
        if not (is_update and is_skipped and _is_formula(op)):
            return super()._conditional(op, scope, holds, *operands)
        store(holds)
        arms = [self.block(block, scope, operands) for block in op.blocks]
        return [scope.apply(where, holds, *pair) for pair in zip(*arms, strict=True)]


def _are_small(variables: Sequence[Variable]) -> bool:
    types = (v.type for v in variables)
    return all(
        type.is_static and not type.is_symbolic and count_elements(type.shape) <= _MOST_SELECTED
        for type in types
    )


def _is_formula(op: Op) -> bool:
    """Whether it is cheap, and safe to run on any operands."""
    if not _are_small((*op.inputs, *op.outputs)):
        return False
    if blocks := [op.body.block] if op.body else op.blocks:
        return not op.is_loop and all(_is_formula(x) for block in blocks for x in block.ops)
    return bool(op.primitive.c) or op.primitive.is_view or op.primitive is constant
