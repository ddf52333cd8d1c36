"""A compiled call as one node of the eager tape: a forward Program, and a backward one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2st.jit.entries.lowering import Lowered, Lowerings, extract
from dy2st.tensor.eager import materialize
from dy2st.tensor.handle import FALSE, TRUE
from dy2st.tensor.journal_hooks import not_staging
from dy2st_core.backward import Cotangent, Gradients, walk
from dy2st_core.backward.residuals import GradBuilder
from dy2st_core.backward.walk import PULLBACKS
from dy2st_core.ir import (
    PREDICATE,
    Array,
    Builder,
    ListType,
    Op,
    Primitive,
    Program,
    Value,
    Variable,
    Zero,
    context,
    grad_mode,
)
from dy2st_core.ops.effects import print_
from dy2st_core.ops.layout import move
from dy2st_core.ops.lists import stack_of
from dy2st_core.runtime.gpu.devices import CPU, device_of


def _never_staged(*_: object, **__: object) -> Any:
    raise TypeError("a compiled call is only ever a node of the eager tape")


compiled_call = Primitive("compiled_call", _never_staged, None, multiple=True)
PULLBACKS[compiled_call] = lambda op, cotangents: op.attrs["pull_back"](op, cotangents)


class Backward:
    """The gradients of `outputs`, staged in `builder` from one cotangent param for each."""

    def __init__(self, builder: Builder, root: Builder, outputs: Sequence[Variable]) -> None:
        self.params: list[Variable] = []
        seeds: Gradients = []
        for output in outputs:
            value = builder.param(output.type, output.layout, context.grad_enabled)
            bit = builder.param(PREDICATE) if len(outputs) > 1 else None
            seeds.append((output, Cotangent(value, bit)))
            self.params += [value] if bit is None else [value, bit]
        for param in root.block.params:
            param.sink = None  # the eager walk gathers the gradients, and runs the leaves' hooks
        with builder:
            self.reached = dict(walk(seeds))
            self.inputs = [param for param in root.block.params if param in self.reached]
            self.results = [builder.lift(self.reached[p].or_zeros()) for p in self.inputs]
            bits = [self.reached[param].bit() for param in self.inputs]
            self.results += [builder.lift(move(bit, None) if bit.layout else bit) for bit in bits]


class FirstOrder:
    """`Backward` in a block of its own, which reads `residuals` of the forward one."""

    def __init__(self, root: Builder, outputs: Sequence[Variable]) -> None:
        with root, grad_mode(False):
            self.builder: GradBuilder = GradBuilder(root.block, self._param_for)
            self.backward = Backward(self.builder, root, outputs)
        self.outputs = outputs

    def _param_for(self, residual: Variable) -> Variable:
        return self.builder.param(residual.type, residual.layout)


class TapedProgram:
    """Runs on Values, and records a node through which backward reaches them."""

    def __init__(
        self,
        root: Builder,
        params: Sequence[Variable],
        results: Sequence[Variable],
        first: FirstOrder,
        device: int,
        quiet: bool = False,
    ) -> None:
        self._root, self._params, self._count = root, list(params), len(results)
        self._outputs = list(first.outputs)
        self._tracked = [results.index(output) for output in self._outputs]
        position = {param: index for index, param in enumerate(params)}
        fetched, backward = first.builder.fetched, first.backward
        self._reached = [position[param] for param in backward.inputs]
        self._saved_inputs = [position[v] for v in fetched if v in position]
        kept = [v for v in fetched if v not in position]
        forward = extract(root.block, params, [*results, *kept])
        for block in forward.blocks if quiet else ():
            block.ops = [op for op in block.ops if op.primitive is not print_]
        self.forward = Lowerings(forward, len(params), device)
        reads = [fetched[v] for v in (*(v for v in fetched if v in position), *kept)]
        program = extract(first.builder.block, [*reads, *backward.params], backward.results)
        self.backward = Lowerings(program, len(program.block.params), device)
        self._twins = {
            index: results.index(v) for index, v in enumerate(results) if v.requires_grad
        }

    @functools.cached_property
    def whole(self) -> Program:
        """The forward Program followed by the backward one, to be looked at."""
        forward, backward = self.forward.program.block, self.backward.program.block
        builder = Builder()
        inputs = [builder.param(p.type, p.layout, label=p.label) for p in forward.params]
        results = _inline(builder, self.forward.program, inputs)
        reads = [*(inputs[index] for index in self._saved_inputs), *results[self._count :]]
        seeds = [
            builder.param(p.type, p.layout, label="grad") for p in backward.params[len(reads) :]
        ]
        gradients = _inline(builder, self.backward.program, [*reads, *seeds])
        return Program(builder.close([*results[: self._count], *gradients]))

    def expected_backward(self, forward: Lowered, inputs: Sequence[Any]) -> Lowered:
        """The backward Program, if each gradient comes in the layout of its result."""
        kinds = [*(inputs[index] for index in self._saved_inputs), *forward.results[self._count :]]
        for type, layout in map(forward.results.__getitem__, self._tracked):
            kinds.append((type, layout and layout.reduced()))
            kinds += [(PREDICATE, None)] * (len(self._tracked) > 1)
        return self.backward.for_inputs(kinds)

    def __call__(self, inputs: Sequence[Array]) -> list[Any]:
        """The results: an Array each, or a list of them for a run-time list."""
        lowered = self.forward.for_values(inputs)
        arrays = lowered.call(inputs)
        results = [unpacked(array) for array in arrays[: self._count]]
        groups = [
            r if isinstance(r, list) else [r] for r in map(results.__getitem__, self._tracked)
        ]
        outputs = [array for group in groups for array in group]
        if not outputs:
            return results
        saved = [inputs[index] for index in self._saved_inputs]
        kinds = [(value.type, value.layout) for value in saved] + lowered.results[self._count :]
        saved += arrays[self._count :]
        pull_back = functools.partial(
            self._pull_back, lowered, saved, kinds, list(map(len, groups))
        )
        op = Op(compiled_call, inputs, [a.untracked() for a in outputs], {"pull_back": pull_back})
        op.attrs["inside"] = [[v for v, g in zip(self._outputs, groups, strict=True) for _ in g]]
        for index, array in enumerate(outputs):
            array.requires_grad, array.op, array.index = True, op, index
        for index, first in self._twins.items():
            if index != first:  # one value, given twice
                results[index] = results[first]
        return results

    def _pull_back(
        self,
        forward: Lowered,
        saved: list[Array],
        kinds: list[Any],
        counts: list[int],
        op: Op,
        cotangents: Sequence[Cotangent | None],
    ) -> Gradients:
        seeds: list[Array] = []
        start = 0
        for index, count in zip(self._tracked, counts, strict=True):
            given = [c and materialize(c.value) for c in cotangents[start : start + count]]
            type, _ = forward.results[index]
            if isinstance(type, ListType):
                if context.grad_enabled:
                    raise NotImplementedError("create_graph through a returned run-time list")
                layout = next((array.layout for array in given if array), None)
                seed = Array(stack_of(array and array.data for array in given), type, layout)
            else:
                seed = given[0] or materialize(Zero(op.outputs[start].type))
            seeds += [seed, TRUE if any(given) else FALSE] if len(counts) > 1 else [seed]
            kinds = [*kinds, (type, seed.layout), *([(PREDICATE, None)] * (len(counts) > 1))]
            start += count
        if context.grad_enabled:
            results = self._next_order([*op.inputs, *seeds])
        else:
            results = self.backward.for_inputs(kinds).call([*saved, *seeds])
        pairs = zip(self._reached, results, results[len(self._reached) :], strict=False)
        return [(op.inputs[i], Cotangent(grad)) for i, grad, present in pairs if present.data.all()]

    @functools.cached_property
    def _next_order(self) -> Callable[[Sequence[Array]], list[Any]]:
        """The gradients as a differentiable function of the inputs. It runs forward again."""
        with not_staging(), grad_mode(True):
            backward = Backward(self._root, self._root, self._outputs)
            outputs = list(dict.fromkeys(v for v in backward.results if v.requires_grad))
            first = FirstOrder(self._root, outputs)
        params = [*self._params, *backward.params]
        device = self.forward.device
        return TapedProgram(self._root, params, backward.results, first, device, quiet=True)


def unpacked(array: Array) -> Any:
    if not isinstance(array.type, ListType):
        return array
    element = array.type.element if array.type.element.is_static else None
    return [Array(_copy(data), element, array.layout) for data in array.data.elements()]


def _copy(data: Any) -> Any:
    return np.array(data) if device_of(data) == CPU else data.copy()


def _inline(builder: Builder, program: Program, inputs: Sequence[Value]) -> list[Variable]:
    block = extract(program.block, program.block.params, program.block.results).block
    given = dict(zip(block.params, inputs, strict=True))
    for op in block.ops:
        op.inputs = [given.get(value, value) for value in op.inputs]
        for output in op.outputs:
            output.block = builder.block
    builder.block.ops += block.ops
    return [builder.lift(given.get(result, result)) for result in block.results]
