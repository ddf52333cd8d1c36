"""One parameter's update, as one function of tensors. So all of one shape share a body.

A *rule* is `rule(parameter, state, grad, rate, *settings)`, with a float64 `rate`. It gives the
next parameter and then the next state, and reads nothing but its arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dy2st.tensor import Tensor, sign
from dy2st.tensor.engine.journal_hooks import converted
from dy2st.tensor.engine.named_calls import named_call

State = tuple[Tensor, ...]
# A rule, the state that it advances, and its settings.
Rule = tuple[Callable[..., State], State, tuple[Any, ...]]
# What becomes of a gradient first: pairs of a `change(grad, parameter, setting)` and its setting.
Changes = list[tuple[Callable[[Tensor, Tensor, Any], Tensor], Any]]


def update(parameter: Tensor, grad: Tensor, rate: Tensor, changes: Changes, rule: Rule) -> None:
    advance, state, settings = rule
    values = _updated(parameter, state, grad, rate, changes, advance, settings)
    for tensor, value in zip((parameter, *state), values, strict=True):
        tensor.set_value(value)


@named_call("update", in_place=True)
def _updated(
    parameter: Tensor,
    state: State,
    grad: Tensor,
    rate: Tensor,
    changes: Changes,
    rule: Callable[..., State],
    settings: tuple[Any, ...],
) -> State:
    for change, setting in changes:
        grad = change(grad, parameter, setting)
    # Converted for a setting that only the run knows, with which there is no shared body.
    return converted(rule)(parameter, state, grad, rate, *settings)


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
