"""The reverse walk, which serves the eager tape and staged programs alike."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

from dy2st_core.backward import lists
from dy2st_core.backward.cotangent import Cotangent, Gradients, accumulate, either
from dy2st_core.backward.recomputing import Twins
from dy2st_core.ir import Array, Op, StagingError, TensorType, Value, Variable, context
from dy2st_core.ir.dtypes import is_differentiable
from dy2st_core.ops.layout import align_to
from dy2st_core.ops.shapes import reshape_to, sizes_of


class UserCode:
    """A hook or a `custom` op's VJP that may have effects, and so must know of absent gradients."""

    present: Value | None = None

    def only_if(self, present: Value | None) -> Self:
        told = copy.copy(self)
        told.present = present
        return told


def origin(value: Value) -> Value:
    """The outer variable that a block in the making has captured as `value`."""
    while type(value) is Variable and value.source is not None:
        value = value.source
    return value


def key_of(value: Value) -> Hashable:
    """What identifies a value's gradient. All versions of a leaf share one."""
    value = origin(value)
    if value.op is not None:
        return value.op, value.index
    return value if value.sink is None else value.sink


def walk(
    seeds: Gradients, targets: Sequence[Value] | None = None, release: bool = False
) -> Gradients:
    """The gradients of `targets`, or else of every value at which history ends, if reached.

    Gradient ops run or are staged like any others, and are themselves recorded if grad mode is on.
    With `release`, the ops passed cannot be walked again, and let go of what they saved.
    """
    if (autocast := context.autocast) is not None:  # A gradient has the dtypes that forward chose.
        try:
            context.autocast = None
            return walk(seeds, targets, release)
        finally:
            context.autocast = autocast
    wanted = None if targets is None else {key_of(target) for target in targets}
    ops, live = _history([value for value, _ in seeds], wanted)
    pending: dict[Hashable, tuple[Value, Cotangent]] = {}
    found: Gradients = []
    # Recorded gradients keep what they read, so to compute that again would save nothing.
    twins = None if context.builder is None or context.grad_enabled else Twins(context.builder)

    def deliver(gradients: Gradients) -> None:
        for value, cotangent in gradients:
            if value.requires_grad:
                if type(cotangent.value) is Variable:
                    cotangent = _narrowed(cotangent, value)
                key = key_of(value := origin(value))
                if key in pending:
                    cotangent = accumulate(pending[key][1], cotangent)
                pending[key] = value, cotangent

    def visit(op: Op[Value]) -> None:
        cotangents: list[Cotangent | None] = [None] * len(op.outputs)
        for index in range(len(cotangents)):
            if (entry := pending.pop((op, index), None)) is not None:
                value, cotangent = entry
                if op.hooks or value.layout or cotangent.value.layout:
                    cotangent = _finished(value, cotangent, (op.hooks or {}).get(index, ()))
                if type(value) is Array and value.sink is not None:  # a leaf made of a leaf
                    cotangent = _finished(value, cotangent, value.sink.hooks)
                    found.extend([(value, cotangent)] if wanted is None else [])
                cotangents[index] = cotangent
                if wanted and (op, index) in wanted:
                    found.append((value, cotangent))
                elif op.released and not op.inputs:  # both arms may walk a staged op
                    raise RuntimeError(
                        "backward has already run through this graph and freed it; "
                        "pass retain_graph=True to the first call to run it again"
                    )
        if len(cotangents) > 1 and (wanted or op.hooks):
            _check_whole(op, cotangents, wanted or set())
        needs = [v.requires_grad and (live is None or key_of(v) in live) for v in op.inputs]
        if any(cotangents) and (any(needs) or op.blocks):
            if twins is not None and op.segments:
                deliver(_pull_back_twin(op, twins, cotangents, needs))
            else:
                deliver(_pull_back(op, cotangents, needs))
            if release:
                _release(op)

    def visit_staged(op: Op[Value]) -> None:
        with _located_like(op):
            visit(op)

    deliver(seeds)
    step = visit if context.builder is None else visit_staged
    if (watcher := (context.builder or context).watcher) is not None:
        watcher.walk(ops, step, lambda value: pending.get(key_of(value), (None, None))[1])
    while ops:
        step(ops.pop())
    for key, (value, cotangent) in pending.items():
        if wanted is None or key in wanted:
            found.append((value, _finished(value, cotangent, getattr(value.sink, "hooks", ()))))
    return found


def _depends_on(value: Value, other: Value) -> bool:
    """Whether a gradient of `value` would reach `other`."""
    ops, _ = _history([value], None)
    return key_of(other) in {key_of(value), *(key_of(v) for op in ops for v in op.inputs)}


def _inner_results(op: Op[Value]) -> Sequence[Sequence[Value]]:
    """What an op's outputs are within it: for each block, or within a compiled call."""
    return [block.results[-len(op.outputs) :] for block in op.blocks] or op.attrs.get("inside", ())


def _check_whole(
    op: Op[Value], cotangents: Sequence[Cotangent | None], wanted: set[Hashable]
) -> None:
    """An output's gradient is only part of the truth if another output was computed from it."""
    watched = [i for i in range(len(cotangents)) if (op, i) in wanted or (op.hooks or {}).get(i)]
    for results, index in itertools.product(_inner_results(op), watched):
        others = (v for i, v in enumerate(results) if i != index and cotangents[i] is not None)
        if any(_depends_on(other, results[index]) for other in others):
            raise StagingError(
                "The gradient of this tensor cannot be taken or hooked: it left a compiled call, "
                "a branch or a loop together with a tensor that was computed from it there.",
                "Take the gradient, or register the hook, in the place where it is computed.",
            )


def _history(
    roots: Sequence[Value], wanted: set[Hashable] | None
) -> tuple[list[Op[Value]], set[Hashable] | None]:
    """The ops behind `roots`, oldest first; and, given `wanted`, the values that depend on it."""
    seen: set[Op[Value]] = set()
    frontier = list(roots)
    while frontier:
        op = origin(frontier.pop()).op
        if op is not None and op not in seen:
            seen.add(op)
            frontier += op.inputs
    ops = sorted(seen, key=operator.attrgetter("serial"))
    if wanted is None:
        return ops, None
    live, kept = set(wanted), []
    for op in ops:
        outputs = [(op, index) for index in range(len(op.outputs))]
        # The siblings of a wanted output count too, so that `_check_whole` sees their use.
        watched = _inner_results(op) and not wanted.isdisjoint(outputs)
        if watched or op.released or any(v.requires_grad and key_of(v) in live for v in op.inputs):
            live.update(outputs)
        if not live.isdisjoint(outputs):
            kept.append(op)
    return kept, live


def _pull_back(
    op: Op[Value], cotangents: Sequence[Cotangent | None], needs: Sequence[bool]
) -> Gradients:
    if pullback := op.primitive.pullback:
        return pullback(op, cotangents)  # type: ignore[no-any-return]
    if op.primitive in lists.MARK_RULES:
        return lists.pull_back(op, cotangents, needs)
    vjp = op.primitive.vjp
    assert vjp is not None
    given = [*filter(None, cotangents)]
    present = given[0].present
    grads: list[Value | None] = [given[0].value]
    if len(cotangents) > 1:
        present = functools.reduce(either, [cotangent.present for cotangent in given])
        grads = [None if c is None else _under(present, c) for c in cotangents]
    if present is not None and isinstance(rule := op.attrs.get("vjp"), UserCode):
        op = Op(op.primitive, op.inputs, op.outputs, {**op.attrs, "vjp": rule.only_if(present)})
    results = vjp(_attached(op) if context.grad_enabled else op, grads, needs)
    # Only a gradient that is passed on untouched is still known to be zero when absent.
    clean = given[0].value if given[0].clean else None
    return [
        (value, Cotangent(grad, present, grad is clean))
        for value, grad, need in zip(op.inputs, results, needs, strict=False)
        if need and grad is not None
    ]


def _pull_back_twin(
    op: Op[Any], twins: Twins, cotangents: Sequence[Cotangent | None], needs: Sequence[bool]
) -> Gradients:
    twin: Op[Any] = twins.of(op)
    originals = dict(zip(twin.inputs, op.inputs, strict=True))
    return [(originals[value], found) for value, found in _pull_back(twin, cotangents, needs)]


def _under(present: Value | None, cotangent: Cotangent) -> Value:
    """The gradient, for a use that is skipped unless `present`."""
    return cotangent.value if cotangent.present is present else cotangent.or_zeros()


def _attached(op: Op[Any]) -> Op[Value]:
    """A tape node whose outputs lead back to it; those it stores do not, to avoid a cycle."""
    if not isinstance(op.outputs[0], Array):
        return op
    outputs = [output.untracked() for output in op.outputs]
    for index, output in enumerate(outputs):
        if is_differentiable(output.dtype):
            output.op, output.index, output.requires_grad = op, index, True
    return Op(op.primitive, op.inputs, outputs, op.attrs)


def _narrowed(cotangent: Cotangent, value: Value) -> Cotangent:
    """Tell a gradient the dimensions that its value knows."""
    own, its = value.type, cotangent.value.type
    if own == its or not isinstance(own, TensorType):
        return cotangent
    if any(a is not None and b is None for a, b in zip(own.shape, its.shape, strict=True)):
        return replace(cotangent, value=reshape_to(cotangent.value, sizes_of(value)))
    return cotangent


def _finished(value: Value, cotangent: Cotangent, hooks: Iterable[Any]) -> Cotangent:
    if (value.layout or cotangent.value.layout) and isinstance(value.type, TensorType):
        cotangent = replace(cotangent, value=align_to(cotangent.value, value))
    for hook in [*hooks]:
        if cotangent.present is not None and isinstance(hook, UserCode):
            hook = hook.only_if(cotangent.present)
        replacement = hook(cotangent.or_zeros())
        if replacement is not None:
            cotangent = Cotangent(replacement, cotangent.present, clean=False)
    return cotangent


def _release(op: Op[Any]) -> None:
    if isinstance(op.outputs[0], Array) and op.outputs[0].sink is not None:
        return  # It made a leaf of a leaf, as shard_tensor does, and every pass may come this way.
    op.released = True
    if isinstance(op.outputs[0], Array):
        op.inputs, op.outputs, op.attrs = (), [None] * len(op.outputs), {}


@contextlib.contextmanager
def _located_like(op: Op[Value]) -> Iterator[None]:
    """Give staged gradient ops the line of the op that they differentiate."""
    builder = context.builder
    assert builder is not None
    before, builder.location = builder.location, op.location
    try:
        yield
    finally:
        builder.location = before
