"""Shortens eager calls that keep recurring with the same shapes and options.

On small tensors a composite such as layer norm spends most of its time in Python: it checks its
arguments, and binds and records each primitive. All of that depends on the signature alone. So a
frequent signature is staged once, with its gradient, and from then on runs as a *trace*: the same
NumPy kernels in the same order, with one node on the tape. No bit of a result or its gradient
changes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

from dy2st.tensor.engine.dtypes import default_float
from dy2st.tensor.engine.eager import quiet
from dy2st.tensor.engine.journal_hooks import replaced
from dy2st.tensor.engine.signatures import call_on_stand_ins, describe
from dy2st.tensor.tensor import Tensor
from dy2st_core import ir
from dy2st_core.backward import Cotangent, walk
from dy2st_core.ir import Array, Op, Value, Variable, context
from dy2st_core.ops.markers import custom
from dy2st_core.runtime.cuda import devices
from dy2st_core.runtime.straight_line import straight_line

_P = ParamSpec("_P")
_R = TypeVar("_R")

_CALLS_BEFORE_STAGING = 32  # staging costs about what so many calls by trace save
_MOST_SIGNATURES = 1024  # of one function


class _Usage:
    """How often a signature was met, and its trace if that is due and it can have one."""

    calls = 0
    trace: _Trace | None = None


def composite(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Let frequent eager calls of `function` run as traces.

    It must return new tensors, and read only its arguments, the default dtype and `auto_cast`.
    """
    usage_of = functools.lru_cache(_MOST_SIGNATURES)(lambda *signature: _Usage())

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if context.builder is not None or devices.in_use or context.watcher is not None:
            return function(*args, **kwargs)
        parts: list[Any] = [context.grad_enabled, default_float(), context.autocast, *kwargs]
        values: list[Array] = []
        if not describe((*args, *kwargs.values()) if kwargs else args, parts, values):
            return function(*args, **kwargs)
        usage = usage_of(*parts)
        if usage.trace is not None:
            return usage.trace.run(values)
        if usage.calls == _CALLS_BEFORE_STAGING:
            usage.trace = _staged(function, args, kwargs, values)
        usage.calls += 1
        return function(*args, **kwargs)

    return call


class _TraceBuilder(ir.Builder):
    """Gives each use of an input a variable of its own, and so a gradient of its own.

    The tape then adds them up in the order in which it would have without a trace.
    """

    runs_on_numpy = True

    def __init__(self) -> None:
        super().__init__()
        self.inputs: dict[Tensor, Variable] = {}
        self.uses: dict[Variable, Variable] = {}  # each use -> its input

    def stand_in(self, value: Value) -> Tensor:
        param = self.param(value.type, requires_grad=value.requires_grad)
        self.inputs[tensor := Tensor._wrap(param)] = param
        return tensor

    def lift(self, value: Value) -> Variable:
        variable = super().lift(value)
        if not variable.requires_grad or variable not in self.inputs.values():
            return variable
        use = Variable(variable.type)
        use.block, use.requires_grad = self.block, True
        self.uses[use] = variable
        return use


def _staged(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], values: list[Array]
) -> _Trace | None:
    try:
        # What it is refused is no business of a compiled caller.
        with replaced((context, "refusals", None)), _TraceBuilder() as builder:
            result = call_on_stand_ins(function, args, kwargs, map(builder.stand_in, values))
            tensors = result if type(result) is tuple else (result,)
            if any(type(t) is not Tensor or t._view or t in builder.inputs for t in tensors):
                return None
            trace = _Trace(builder, [builder.lift(t._read()) for t in tensors], tensors is result)
    except Exception:  # It needs a tensor's values; or the call is wrong, and will now say so.
        return None
    unchanged = all(tensor._value is param for tensor, param in builder.inputs.items())
    ops = builder.block.ops
    is_static = all(output.type.is_static for op in ops for output in op.outputs)
    has_effects = any(op.purity == ir.Purity.EFFECT for op in ops)
    return trace if unchanged and is_static and not has_effects else None


class _Trace:
    def __init__(self, builder: _TraceBuilder, results: list[Variable], is_tuple: bool) -> None:
        self._types = [result.type for result in results]
        self._is_tuple = is_tuple
        self._inputs = list(builder.inputs.values())
        self._uses, self._ops = builder.uses, builder.block.ops
        self._is_recorded = any(result.requires_grad for result in results)
        if not self._is_recorded:
            self._forward = straight_line(self._ops, self._inputs, results, self._uses)
            return
        (result,) = self._results = results
        count = len(self._ops)
        self._seed = builder.param(result.type, requires_grad=True)
        found = walk([(result, Cotangent(self._seed))])
        self._owners = [self._inputs.index(self._uses[use]) for use, _ in found]  # type: ignore[index]
        self._gradients = [builder.lift(cotangent.value) for _, cotangent in found]
        backward = ir.needed_ops(self._ops[count:], self._gradients)
        made = {self._seed, *(output for op in backward for output in op.outputs)}
        read = [*(value for op in backward for value in op.inputs), *self._gradients]
        saved = [value for value in dict.fromkeys(read) if value not in made]
        self._forward = straight_line(self._ops[:count], self._inputs, [result, *saved], self._uses)
        self._backward = straight_line(backward, [self._seed, *saved], self._gradients, {})

    def run(self, values: list[Array]) -> Any:
        arrays = quiet.run(self._forward, *[value.data for value in values])
        if self._is_tuple:
            return tuple(map(Tensor._wrap, map(Array, arrays, self._types)))
        result = Array(arrays[0], self._types[0])
        if self._is_recorded:
            output = Array(arrays[0], self._types[0])
            vjp = functools.partial(self._pull_back, values, arrays[1:])
            inputs = [output, *[values[owner] for owner in self._owners]]
            result.op = Op(custom, inputs, [output], {"count": 1, "vjp": vjp})
            result.requires_grad = True
        return Tensor._wrap(result)

    def _pull_back(
        self,
        values: list[Array],
        saved: Sequence[Any],
        grads: Sequence[Value],
        outputs: Sequence[Value],
        inputs: Sequence[Value],
        wanted: Sequence[bool],
    ) -> Iterable[Value | None]:
        grad = grads[0]
        ordinary = not (context.grad_enabled or context.builder or devices.in_use)
        if not (ordinary and type(grad) is Array and grad.layout is None and all(wanted)):
            return self._bound(values, outputs[0], grad, wanted)
        arrays = quiet.run(self._backward, grad.data, *saved)
        return [Array(array, value.type) for array, value in zip(arrays, inputs, strict=True)]

    def _bound(
        self, values: list[Array], output: Value, grad: Value, wanted: Sequence[bool]
    ) -> Iterator[Value | None]:
        """The gradients op by op, from the inputs on, so that they can be differentiated again."""
        held: dict[Variable, Value] = dict(zip(self._inputs, values, strict=True))
        held |= {use: held[variable] for use, variable in self._uses.items()}
        held[self._results[0]], held[self._seed] = output, grad
        results = [result for result, want in zip(self._gradients, wanted, strict=True) if want]
        for op in ir.needed_ops(self._ops, results, given=held):
            recorded = context.grad_enabled and any(v.requires_grad for v in op.outputs)
            with ir.grad_mode(recorded):
                outputs = ir.bind_all(op.primitive, *[held[v] for v in op.inputs], **op.attrs)
            held = dict(zip(op.outputs, outputs, strict=True)) | held
        return (held[g] if want else None for g, want in zip(self._gradients, wanted, strict=True))
