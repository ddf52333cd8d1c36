"""`call`: run a body that other calls share. It is staged and differentiated once for them all.

    outputs = call(*operands, body=...)

Its gradient is a call too. What that reads of the forward body becomes a further output:

    Before:  y = call(x, body=f)                         f(x): t = tanh(x); yield t * 2
    After:   y, t = call(x, body=f)                      f(x): t = tanh(x); yield t * 2, t
             dx = call(dy, t, body=f_grad)               f_grad(dy, t): yield dy * 2 * (1 - t * t)
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from dy2st_core.backward import Cotangent, Gradients, walk
from dy2st_core.backward.residuals import GradBuilder, add_output
from dy2st_core.control.staging import current_builder
from dy2st_core.ir import Block, Body, Op, Primitive, Type, Value, Variable, context, needed_ops


def emit_call(body: Body, operands: Sequence[Value]) -> Sequence[Variable]:
    """Add a call to the current block."""
    outputs = current_builder().emit(call, operands, {"body": body})
    for output, result in zip(outputs, body.block.results, strict=True):
        if not result.requires_grad:
            output.requires_grad, output.op = False, None
    return outputs


def _call_types(*operands: Type, body: Body) -> list[Type]:
    if list(operands) != [param.type for param in body.block.params]:
        raise TypeError(f"the operands do not match the params of {body.name}")
    return [result.type for result in body.block.results]


class _Gradient(NamedTuple):
    """`body` takes a gradient for each seeded result, and then `residuals` of the forward body."""

    body: Body
    residuals: list[Variable]
    reached: list[int]  # the forward params whose gradients it gives


def _differentiate(body: Body, grads: Sequence[Value | None], wanted: Sequence[bool]) -> _Gradient:
    def param_for(like: Value, requires_grad: bool) -> Variable:
        return builder.param(like.type, like.layout, requires_grad and context.grad_enabled)

    params, forward = body.block.params, body.block.results[0].block
    assert forward is not None
    builder: GradBuilder = GradBuilder(forward, lambda read: param_for(read, read.requires_grad))
    builder.watcher = None  # A body holds no checks. Its call is watched as a whole.
    pairs = zip(body.block.results, grads, strict=False)
    given = [(result, param_for(grad, True)) for result, grad in pairs if grad is not None]
    seeds: Gradients = [(result, Cotangent(seed)) for result, seed in given]
    with builder:
        found = dict(walk(seeds, [p for p, want in zip(params, wanted, strict=True) if want]))
        reached = [index for index, param in enumerate(params) if param in found]
        block = builder.close([found[params[index]].value for index in reached])
    block.ops = needed_ops(block.ops, block.results)
    used = {*block.results, *(value for op in block.ops for value in op.inputs)}
    residuals = {read: param for read, param in builder.fetched.items() if param in used}
    block.params = [*(seed for _, seed in given), *residuals.values()]
    return _Gradient(Body(f"{body.name}_grad", block), list(residuals), reached)


def _residual(op: Op, body: Body, variable: Variable) -> Variable:
    """What holds a variable of the body after the call."""
    params, results = body.block.params, body.block.results
    if variable in params:
        return op.inputs[params.index(variable)]
    if variable in results:
        return op.outputs[results.index(variable)]
    wider = Block(params, body.block.ops, [*results, variable])
    op.attrs = {"body": body.derive(variable, lambda: body.with_block(wider))}
    return add_output(op, variable)


def _vjp(op: Op[Any], grads: Sequence[Value | None], wanted: Sequence[bool]) -> list[Value | None]:
    body: Body = op.attrs["body"]
    key = (context.grad_enabled, *wanted, *(grad and (grad.type, grad.layout) for grad in grads))
    gradient = body.derive(key, lambda: _differentiate(body, grads, wanted))
    residuals = [_residual(op, op.attrs["body"], variable) for variable in gradient.residuals]
    outputs = emit_call(gradient.body, [*filter(None, grads), *residuals])
    found = dict(zip(gradient.reached, outputs, strict=True))
    return [found.get(index) for index in range(len(wanted))]


call = Primitive("call", _call_types, None, multiple=True, vjp=_vjp)
