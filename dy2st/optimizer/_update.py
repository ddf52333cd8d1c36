"""One parameter's update, as one function of tensors. So all of one shape share a body.

A *rule* is `rule(parameter, state, grad, rate, *settings)`, with a float64 `rate`. It gives the
next parameter and then the next state, and reads nothing but its arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dy2st.autograd import no_grad
from dy2st.tensor import Tensor, sign, where
from dy2st.tensor.engine.dist_tensor import laid_out
from dy2st.tensor.engine.halves import widened
from dy2st.tensor.engine.journal_hooks import converted
from dy2st.tensor.engine.named_calls import named_call
from dy2st.tensor.functions.complexes import paired, unpaired

State = tuple[Tensor, ...]
# A rule, the state that it advances, and its settings.
Rule = tuple[Callable[..., State], State, tuple[Any, ...]]
# What becomes of a gradient first: pairs of a `change(grad, parameter, setting)` and its setting.
Changes = list[tuple[Callable[[Tensor, Tensor, Any], Tensor], Any]]


def update(
    parameter: Tensor, master: State, grad: Tensor, rate: Tensor, changes: Changes, rule: Rule
) -> None:
    """`master` holds the float32 copy of the parameter, if it has one."""
    advance, state, settings = rule
    values = _updated(parameter, master, state, grad, rate, changes, advance, settings)
    for tensor, value in zip((parameter, *master, *state), values, strict=True):
        tensor.set_value(value)


def _in_step(master: Tensor, parameter: Tensor) -> Tensor:
    """`master`, where it still rounds to `parameter`.

    Elsewhere the parameter has been loaded or set since, or the master is new, and the parameter's
    value is the one that the user means.
    """
    return where(
        master.astype(parameter.dtype) == parameter, master, parameter.astype(master.dtype)
    )


def refresh(master: Tensor, parameter: Tensor) -> None:
    with no_grad():
        master.set_value(_in_step(master, laid_out(parameter, master._layout)))


@named_call("update", in_place=True)
def _updated(
    parameter: Tensor,
    master: State,
    state: State,
    grad: Tensor,
    rate: Tensor,
    changes: Changes,
    rule: Callable[..., State],
    settings: tuple[Any, ...],
) -> State:
    # A half parameter is rounded once. Its state is float32, which small changes still move.
    wide = _in_step(master[0], parameter) if master else widened(parameter)
    # The parts of a complex parameter move as two real ones would, as in PyTorch.
    wide, grad = paired(wide), paired(grad.astype(wide.dtype))
    for change, setting in changes:
        grad = change(grad, wide, setting)
    # Converted for a setting that only the run knows, with which there is no shared body.
    values = converted(rule)(wide, (*map(paired, state),), grad, rate, *settings)
    moved, *advanced = map(unpaired, values, (parameter, *state))
    return moved.astype(parameter.dtype), *[moved] * len(master), *advanced


def clipped(grad: Tensor, parameter: Tensor, clip: tuple[Callable[..., Tensor], Any]) -> Tensor:
    return clip[0](grad, clip[1])


def scaled(grad: Tensor, parameter: Tensor, factor: float) -> Tensor:
    return grad * factor


def with_l1_penalty(grad: Tensor, parameter: Tensor, coefficient: float) -> Tensor:
    return grad + coefficient * sign(parameter)


def with_l2_penalty(grad: Tensor, parameter: Tensor, coefficient: float | Tensor) -> Tensor:
    return grad + coefficient * parameter


def descended(parameter: Tensor, direction: Tensor, rate: Tensor) -> Tensor:
    return parameter - rate.astype(direction.dtype) * direction
