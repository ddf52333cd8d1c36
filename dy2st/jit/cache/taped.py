"""A compiled call as one node of the eager tape: a forward Program, and a backward one."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dy2st.jit.cache.compiled import Builds, Variants
from dy2st.jit.cache.late_reads import LateReads, Writes
from dy2st.jit.cache.outcome import retaining
from dy2st.jit.cache.shape_residuals import keep_shapes_only
from dy2st.jit.cache.tracing import staging_lock
from dy2st.jit.semantics.host_layers import running
from dy2st.tensor.engine.eager import materialize
from dy2st.tensor.engine.gradients import add_to_slot
from dy2st.tensor.engine.handle import FALSE, TRUE, GradSlot
from dy2st.tensor.engine.journal_hooks import interruptible, not_staging
from dy2st_core.backward import Cotangent, Gradients, UserCode, walk
from dy2st_core.backward.cotangent import accumulate
from dy2st_core.backward.residuals import GradBuilder
from dy2st_core.ir import (
    PREDICATE,
    Array,
    Block,
    Builder,
    ListType,
    Location,
    Op,
    Primitive,
    Program,
    StagingError,
    Type,
    Value,
    Variable,
    Zero,
    context,
    grad_mode,
)
from dy2st_core.ops.effects import host_call, print_
from dy2st_core.ops.layout import move
from dy2st_core.ops.lists import stack_of
from dy2st_core.passes import extract
from dy2st_core.runtime.cuda.devices import CPU, are_true, device_of
from dy2st_core.sharding import is_sharded


def _never_staged(*_: object, **__: object) -> Any:
    raise TypeError("a compiled call is only ever a node of the eager tape")


compiled_call = Primitive(
    "compiled_call",
    _never_staged,
    None,
    multiple=True,
    pullback=lambda op, cotangents: op.attrs["pull_back"](op, cotangents),
)


def _presence_type(output: Type, outputs: int) -> Type | None:
    """Of what says whether an output has a gradient. None if backward would not run without."""
    if isinstance(output, ListType):
        return ListType(PREDICATE)
    return PREDICATE if outputs > 1 else None


class _Noting(UserCode):
    """Stands in for the hook of `retain_grads`, whose tensor is made anew by each call."""

    def __init__(self, found: list[Cotangent]) -> None:
        self._found = found

    def __call__(self, gradient: Value) -> None:
        self._found.append(Cotangent(gradient, self.present))


class Backward:
    """The gradients of `outputs`, staged in `builder` from one cotangent param for each.

    The results are a gradient for each of `inputs` and of `retained`, and then a bit for each.
    """

    def __init__(
        self,
        builder: Builder,
        root: Builder,
        outputs: Sequence[Variable],
        slots: Sequence[GradSlot],
    ) -> None:
        self.params: list[Variable] = []
        seeds: Gradients = []
        for output in outputs:
            value = builder.param(output.type, output.layout, context.grad_enabled)
            presence = _presence_type(output.type, len(outputs))
            bit = None if presence is None else builder.param(presence)
            seeds.append((output, Cotangent(value, bit)))
            self.params += [value] if bit is None else [value, bit]
        for param in root.block.params:
            param.sink = None  # the eager walk gathers the gradients, and runs the leaves' hooks
        with builder, _noting(root.block, slots) as noted:
            self.reached = dict(walk(seeds))
            self.inputs = [param for param in root.block.params if param in self.reached]
            for slot, found in zip(slots, noted, strict=True):
                found += [g for value, g in self.reached.items() if value.sink is slot]
            self.retained = [index for index, found in enumerate(noted) if found]
            gradients = [self.reached[param] for param in self.inputs]
            gradients += [functools.reduce(accumulate, noted[index]) for index in self.retained]
            self.results = [builder.lift(gradient.or_zeros()) for gradient in gradients]
            bits = [gradient.bit() for gradient in gradients]
            self.results += [builder.lift(move(bit, None) if bit.layout else bit) for bit in bits]


@contextlib.contextmanager
def _noting(block: Block, slots: Sequence[GradSlot]) -> Iterator[list[list[Cotangent]]]:
    noted: dict[GradSlot, list[Cotangent]] = {slot: [] for slot in slots}
    replaced = list(retaining(block))
    for hooks, position, hook in replaced:
        hooks[position] = _Noting(noted.get(hook.slot, []))
    try:
        yield list(noted.values())
    finally:
        for hooks, position, hook in replaced:
            hooks[position] = hook


class FirstOrder:
    """`Backward` in a block of its own, which reads `residuals` of the forward one."""

    def __init__(
        self, root: Builder, outputs: Sequence[Variable], slots: Sequence[GradSlot] = ()
    ) -> None:
        with root, grad_mode(False):
            self.builder: GradBuilder = GradBuilder(root.block, self._param_for)
            self.backward = Backward(self.builder, root, outputs, slots)
        self.outputs, self.slots = outputs, slots

    def _param_for(self, residual: Variable) -> Variable:
        return self.builder.param(residual.type, residual.layout)


class _Gradients(NamedTuple):
    """What the results of a backward Program are the gradients of."""

    inputs: list[int]
    retained: list[int]

    @classmethod
    def of(cls, backward: Backward, params: Sequence[Variable]) -> _Gradients:
        position = {param: index for index, param in enumerate(params)}
        return cls([position[param] for param in backward.inputs], backward.retained)

    @property
    def results(self) -> int:
        return 2 * (len(self.inputs) + len(self.retained))

    def deliver(self, op: Op[Any], results: Sequence[Array]) -> Gradients:
        count = len(results) // 2
        bits = are_true([present.data for present in results[count:]])
        found = [
            Cotangent(gradient) if present else None
            for gradient, present in zip(results[:count], bits, strict=True)
        ]
        pairs = [*zip(self.inputs, found, strict=False)]
        for index, gradient in zip(self.retained, found[len(self.inputs) :], strict=True):
            if index in op.attrs["leaves"]:
                pairs.append((op.attrs["leaves"][index], gradient))
            elif gradient is not None and index in op.attrs["slots"]:
                add_to_slot(op.attrs["slots"][index], gradient)
        return [(op.inputs[index], gradient) for index, gradient in pairs if gradient is not None]


# Computes gradients from a call's inputs and seeds, by running forward again
_Recomputing: TypeAlias = tuple[Callable[[Sequence[Array]], list[Any]], _Gradients]


class TapedProgram:
    """Runs on Values, and records a node through which backward reaches them."""

    def __init__(
        self,
        root: Builder,
        params: Sequence[Variable],
        results: Sequence[Variable],
        first: FirstOrder,
        device: int,
        done: Collection[Any] = (),
        builds: Builds | None = None,
    ) -> None:
        """`done` are the `write`s of print ops that have had their run."""
        self.refusal: tuple[str, str, Location | None] | None = None  # of any backward pass
        self.late: LateReads[_Recomputing] | None = None
        self._restaged: dict[tuple[bool, bool], _Recomputing] = {}
        self._slots = first.slots
        self._root, self._params, self._count = root, list(params), len(results)
        self._outputs = list(first.outputs)
        self._tracked = [results.index(output) for output in self._outputs]
        position = {param: index for index, param in enumerate(params)}
        fetched, backward = first.builder.fetched, first.backward
        if not is_sharded(Program(root.block)):  # there a shape goes with a layout
            keep_shapes_only(root, first.builder, backward.results)
        self._gradients = _Gradients.of(backward, params)
        self._saved_inputs = [position[v] for v in fetched if v in position]
        kept = [v for v in fetched if v not in position]
        forward = _extract_once_more(root.block, params, [*results, *kept], done)
        self.forward = Variants(forward, len(params), device, builds)
        reads = [fetched[v] for v in (*(v for v in fetched if v in position), *kept)]
        program = extract(first.builder.block, [*reads, *backward.params], backward.results)
        builds = self.forward.builds.of_backward()
        self.backward = Variants(program, len(program.block.params), device, builds)
        self._twins = {
            index: results.index(v) for index, v in enumerate(results) if v.requires_grad
        }

    @functools.cached_property
    def whole(self) -> Program:
        """The forward Program followed by the backward one, to be looked at."""
        forward, backward = self.forward.program.block, self.backward.program.block
        builder = Builder()
        inputs = [builder.param(p.type, p.layout, label=p.label) for p in forward.params]
        results = builder.inline(forward, inputs)
        reads = [*(inputs[index] for index in self._saved_inputs), *results[self._count :]]
        seeds = [
            builder.param(p.type, p.layout, label="grad") for p in backward.params[len(reads) :]
        ]
        gradients = builder.inline(backward, [*reads, *seeds])
        return Program(builder.close([*results[: self._count], *gradients]))

    def backward_inputs(self, results: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
        """Their types and layouts, from forward's, if each gradient comes in that of its result."""
        kinds = [*(inputs[index] for index in self._saved_inputs), *results[self._count :]]
        for type, layout in map(results.__getitem__, self._tracked):
            kinds.append((type, layout and layout.reduced()))
            if (presence := _presence_type(type, len(self._tracked))) is not None:
                kinds.append((presence, None))
        return kinds

    def __call__(self, inputs: Sequence[Array]) -> list[Any]:
        return self.run(inputs)[0]

    def run(self, inputs: Sequence[Array]) -> tuple[list[Any], Op[Array] | None]:
        """The results, an Array each or a list of them for a run-time list, and their node."""
        compiled = self.forward.for_values(inputs)
        arrays = compiled.call(inputs)
        results = [unpacked(array) for array in arrays[: self._count]]
        groups = [
            r if isinstance(r, list) else [r] for r in map(results.__getitem__, self._tracked)
        ]
        outputs = [array for group in groups for array in group]
        if not outputs:
            return results, None
        saved = [inputs[index] for index in self._saved_inputs]
        given = compiled.results_for(inputs)
        kinds = [(value.type, value.layout) for value in saved] + given[self._count :]
        saved += arrays[self._count :]
        pull_back = functools.partial(self._pull_back, given, saved, kinds, list(map(len, groups)))
        op = Op(compiled_call, inputs, [a.untracked() for a in outputs], {"pull_back": pull_back})
        op.attrs.update(slots={}, leaves={}, contexts=running.contexts)
        op.attrs["inside"] = [[v for v, g in zip(self._outputs, groups, strict=True) for _ in g]]
        for index, array in enumerate(outputs):
            array.requires_grad, array.op, array.index = True, op, index
        for index, first in self._twins.items():
            if index != first:  # one value, given twice
                results[index] = results[first]
        return results, op

    def reach_leaves(self, op: Op[Array], leaves: Sequence[Any]) -> None:
        """Make inputs of the leaves that the call has made, which have the last of the slots."""
        first = len(self._slots) - len(leaves)
        for index, leaf in enumerate(leaves, first):
            if index in self._gradients.retained:
                op.attrs["leaves"][index], op.inputs = len(op.inputs), [*op.inputs, leaf._read()]

    @interruptible
    def _pull_back(
        self,
        forward_results: list[Any],
        saved: list[Array],
        kinds: list[Any],
        counts: list[int],
        op: Op[Any],
        cotangents: Sequence[Cotangent | None],
    ) -> Gradients:
        if self.refusal is not None:
            raise StagingError(*self.refusal)
        if op.attrs["leaves"] and context.grad_enabled:
            raise StagingError(
                "create_graph cannot reach a tensor that was made, and given a gradient, inside a "
                "compiled function.",
                "Make it outside and pass it in, or take the gradient inside.",
            )
        seeds: list[Array] = []
        start = 0
        for index, count in zip(self._tracked, counts, strict=True):
            given = [c and materialize(c.value) for c in cotangents[start : start + count]]
            type, _ = forward_results[index]
            if isinstance(type, ListType):
                if context.grad_enabled:
                    raise NotImplementedError("create_graph through a returned run-time list")
                layout = next((array.layout for array in given if array), None)
                seed = Array(stack_of(array and array.data for array in given), type, layout)
                marks = stack_of(np.asarray(array is not None) for array in given)
                presence = [Array(marks, ListType(PREDICATE))]
            else:
                seed = given[0] or materialize(Zero(op.outputs[start].type))
                presence = [TRUE if given[0] else FALSE] if len(counts) > 1 else []
            seeds += [seed, *presence]
            kinds = [*kinds, (type, seed.layout), *((each.type, None) for each in presence)]
            start += count
        recomputing, state, replay = self._recomputing(op)
        if recomputing is None:
            results = self.backward.for_inputs(kinds, values := [*saved, *seeds]).call(values)
            return self._gradients.deliver(op, results)
        (run, gradients), inputs = recomputing, op.inputs[: len(self._params)]
        results, count = run([*inputs, *seeds, *state]), gradients.results
        if replay is not None:
            replay(results[count:])
        return gradients.deliver(op, results[:count])

    def _recomputing(self, op: Op[Any]) -> tuple[_Recomputing | None, list[Array], Writes | None]:
        """What stands in for the backward Program, if that is outdated or must be recorded."""
        # The tensor checker's checks were staged before it was known that the loss is scaled.
        watcher = self._root.watcher
        mode = context.grad_enabled, watcher is not None and watcher.expects_overflow
        if self.late is not None:
            floating, seen = op.attrs["seen"]
            if self.late.is_needed(floating, seen) or any(mode):
                return self.late.staged(floating, lambda session: self._stage_again(session.root))
        if any(mode) and mode not in self._restaged:
            with staging_lock, not_staging():
                self._restaged[mode] = self._stage_again(self._root)([], [])
        return self._restaged.get(mode), [], None

    def _stage_again(
        self, root: Builder
    ) -> Callable[[list[Variable], list[Variable]], _Recomputing]:
        """The gradients as a function of the inputs, which is differentiable under create_graph."""
        for op in self.forward.program.all_ops():
            if op.primitive is host_call:
                raise StagingError(
                    f"This backward pass must repeat the forward one, which calls "
                    f"`{op.attrs['function'].__name__}` in Python. It does so for create_graph, "
                    "and for a hook that writes outside state or whose state has changed.",
                    "Call backward() inside the compiled function.",
                    op.location,
                )
        ops = (op for block in root.block.nested() for op in block.ops)
        done = {op.attrs["write"] for op in ops if op.primitive is print_}
        backward = Backward(root, root, self._outputs, self._slots)
        outputs = list(dict.fromkeys(v for v in backward.results if v.requires_grad))
        first = FirstOrder(root, outputs) if context.grad_enabled else None

        def complete(state: list[Variable], stored: list[Variable]) -> _Recomputing:
            results = [*backward.results, *stored]
            params, device = [*self._params, *backward.params, *state], self.forward.device
            gradients, builds = _Gradients.of(backward, params), self.backward.builds
            if first is not None:
                taped = TapedProgram(root, params, results, first, device, done, builds)
                return taped, gradients
            program = _extract_once_more(root.block, params, results, done)
            plain = Variants(program, len(params), device, builds)
            return lambda values: [*map(unpacked, plain.for_values(values).call(values))], gradients

        return complete


def _extract_once_more(
    block: Block, params: Sequence[Variable], results: Sequence[Variable], done: Collection[Any]
) -> Program:
    """`extract`, from a block that may also hold other backward passes, on other params."""
    own, defined = Block(), set(params)
    for op in block.ops:
        if defined.issuperset(op.inputs):
            own.ops.append(op)
            defined.update(op.outputs)
    program = extract(own, params, results)
    for each in program.blocks if done else ():
        each.ops = [
            op for op in each.ops if op.primitive is not print_ or op.attrs["write"] not in done
        ]
    return program


def unpacked(array: Array) -> Any:
    if not isinstance(array.type, ListType):
        return array
    element = array.type.element if array.type.element.is_static else None
    return [Array(_copy(data), element, array.layout) for data in array.data.elements()]


def _copy(data: Any) -> Any:
    return np.array(data) if device_of(data) == CPU else data.copy()
