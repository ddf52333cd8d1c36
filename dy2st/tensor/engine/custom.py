"""Composite functions with a gradient of their own, and initialisers that run later."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from dy2st.tensor.engine.eager import evaluate
from dy2st.tensor.engine.journal_hooks import interruptible, not_staging
from dy2st.tensor.tensor import Tensor
from dy2st_core import ir
from dy2st_core.ir import Value, bind_all, context, grad_mode
from dy2st_core.ops.markers import custom

_FOLDED_ELEMENTS = 4  # enough for the random generator's state


def custom_vjp(
    forward: Callable[..., Any], backward: Callable[..., Sequence[Tensor | None]], *inputs: Tensor
) -> Any:
    """`forward(*inputs)`, a tensor or a tuple of them, whose gradient is given by `backward`.

    `backward(grads, outputs, inputs, wanted)` takes four lists, and returns a tensor or None for
    each input; a grad is None if its output went unused. It must use no other tensors: return what
    it needs as further outputs, and honour their grads too, or second derivatives will be wrong.
    """
    values = [tensor._read() for tensor in inputs]
    with grad_mode(False):
        result = forward(*inputs)
    if not (context.grad_enabled and any(value.requires_grad for value in values)):
        return result

    def vjp(grads: Any, outputs: Any, others: Any, wanted: Sequence[bool]) -> list[Value | None]:
        tensors = ([v and Tensor._wrap(v) for v in group] for group in (grads, outputs, others))
        return [None if grad is None else grad._read() for grad in backward(*tensors, wanted)]

    outputs = [tensor._read() for tensor in (result if isinstance(result, tuple) else [result])]
    marked = bind_all(custom, *outputs, *values, count=len(outputs), vjp=vjp)
    tensors = tuple(map(Tensor._wrap, marked))
    return tensors if isinstance(result, tuple) else tensors[0]


class _InitialiserBuilder(ir.Builder):
    """Runs tiny ops at once, so that the random generator advances now, as it would have."""

    def emit(
        self,
        primitive: ir.Primitive,
        operands: Sequence[Value],
        attrs: dict[str, Any],
        blocks: Sequence[ir.Block] = (),
    ) -> Sequence[Any]:
        if operands and all(isinstance(operand, ir.Array) for operand in operands):
            types = ir.result_types(primitive, [operand.type for operand in operands], attrs)
            if all(math.prod(n or 0 for n in t.shape) <= _FOLDED_ELEMENTS for t in types):
                with not_staging():
                    return evaluate(primitive, operands, attrs)
        return super().emit(primitive, operands, attrs, blocks)


@interruptible
def deferred(initialise: Callable[[], Tensor], layout: ir.Layout | None = None) -> ir.Deferred:
    """The value of `initialise()`, which is computed when it is first read: `Tensor._wrap` it.

    With a layout, a rank only ever makes its own block.
    """
    with not_staging(), grad_mode(False), _InitialiserBuilder() as builder:
        return ir.Deferred(ir.Program(builder.close([initialise()._read()])), layout)
