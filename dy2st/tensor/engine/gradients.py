"""A leaf's gradient: gathering it in backward, reading it and clearing it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dy2st.tensor.engine.device_dispatch import beside
from dy2st.tensor.engine.handle import FALSE, TRUE, GradSlot, Handle, standing_in, untracked
from dy2st.tensor.engine.journal_hooks import depend_on, staging
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st_core.backward import Cotangent, key_of, walk
from dy2st_core.ir import StagingError, TensorType, Value, Zero, constant_of, context, grad_mode
from dy2st_core.ir.dtypes import computed_in
from dy2st_core.runtime.cuda import devices


def run_backward(
    roots: Sequence[Value], seeds: Sequence[Value], retain_graph: bool, create_graph: bool = False
) -> None:
    """Add the gradients of `roots`, weighted by `seeds`, to the leaves behind them."""
    with grad_mode(create_graph):
        for leaf, cotangent in walk(_seeded(roots, seeds), release=not retain_graph):
            if leaf.sink is None:
                raise StagingError(
                    "backward() reaches a tensor that was computed before the compiled call, "
                    "or by an earlier trip of this loop.",
                    "Call detach() on that tensor, or call backward() outside.",
                )
            if devices.in_use:
                cotangent = Cotangent(beside(cotangent.or_zeros(), leaf), cotangent.present)
            add_to_slot(leaf.sink, cotangent)
            if leaf.op is None and leaf.sink.pass_on is not None:
                leaf.sink.pass_on(cotangent)


def _seeded(roots: Sequence[Value], seeds: Sequence[Value]) -> list[tuple[Value, Cotangent]]:
    if staging.session is not None:
        staging.session.before_backward()
    return [(root, Cotangent(beside(seed, root))) for root, seed in zip(roots, seeds, strict=True)]


def gradients_of(
    roots: Sequence[Value],
    seeds: Sequence[Value],
    targets: Sequence[Value],
    retain_graph: bool,
    create_graph: bool,
) -> list[tuple[Value, Value | None] | None]:
    """For each target: None if unreached, else its gradient and, if it may be absent, its bit."""
    with grad_mode(create_graph):
        given = _seeded(roots, seeds)
        found = {
            key_of(value): (_kept(cotangent.or_zeros()), cotangent.present)
            for value, cotangent in walk(given, targets, release=not retain_graph)
        }
    return [found.get(key_of(target)) for target in targets]


def _kept(gradient: Value) -> Value:
    return gradient if context.grad_enabled else untracked(gradient)


def gather_in_float32(handle: Handle) -> None:
    """From now on, the gradient of this leaf is float32 if the leaf is of half precision."""
    slot = handle._grad_slot()
    slot.is_wide = True
    if isinstance(slot.value._peek(), Zero):
        clear_grad(handle, set_to_zero=True)
    else:
        slot.value._write(_as_gathered(slot, slot.value._read()))


def _as_gathered(slot: GradSlot, gradient: Value) -> Value:
    return gradient.astype(computed_in(gradient.dtype)) if slot.is_wide else gradient


def add_to_slot(slot: GradSlot, cotangent: Cotangent) -> None:
    depend_on(slot.hooks)
    gradient = _kept(_as_gathered(slot, cotangent.or_zeros()))
    if not isinstance(slot.value._peek(), Zero):
        gradient = slot.value._read() + gradient
    slot.value._write(gradient)
    if cotangent.present is None:
        slot.present._write(TRUE)
    elif (known := constant_of(before := slot.present._read())) is None:
        slot.present._write(before | cotangent.present)
    elif not known:
        slot.present._write(cotangent.present)


def read_grad(handle: Handle, wrap: Callable[[Value], Handle]) -> Any:
    """`.grad`: None, or a tensor through which in-place ops reach the gradient.

    While staging it may be a Maybe of that tensor.
    """
    if handle._slot is None and context.builder is None:
        return None
    slot = handle._grad_slot()
    present = slot.present._read()
    known = constant_of(present)
    if known is not None and not known:
        return None
    value = slot.value._peek()
    gradient = wrap(value if isinstance(value, Zero) else slot.value._read())
    gradient._grad_cell, gradient._grad_was_zero = slot.value, isinstance(value, Zero)
    return Maybe(present, gradient) if known is None else gradient


def write_grad(handle: Handle, gradient: Value | None) -> None:
    if gradient is None:
        clear_grad(handle, set_to_zero=False)
    else:
        slot = handle._grad_slot()
        slot.value._write(untracked(_as_gathered(slot, gradient)))
        slot.present._write(TRUE)


def clear_grad(handle: Handle, set_to_zero: bool) -> None:
    """Leave zeros that have no buffer; or, without `set_to_zero`, no gradient at all."""
    if handle._slot is None and context.builder is None:
        return
    slot, like = handle._grad_slot(), handle._peek()
    gathered = TensorType(computed_in(like.dtype), like.shape) if slot.is_wide else like.type
    slot.value._write(Zero(gathered, like.layout))
    if not set_to_zero:
        slot.present._write(FALSE)


def hooks_of(handle: Handle) -> list[Callable[[Value], Value | None]]:
    """The hooks that backward runs on this tensor's finished gradient, to add to."""
    value, session = handle._peek(), staging.session
    if session is not None and not session.is_local(handle):
        raise StagingError(
            "A hook can be staged only on a tensor that is computed in the same function call, "
            "branch or loop body.",
            "Register it where the tensor is made, or on a tensor computed from this one.",
        )
    if value.sink is not None:
        return value.sink.hooks  # type: ignore[no-any-return]
    if value.op is None:  # what a loop carries: it needs an op of its own, to hold the hook
        value = standing_in(value, value)
        handle._write(value)
    assert value.op is not None
    value.op.hooks = value.op.hooks or {}
    return value.op.hooks.setdefault(value.index, [])
