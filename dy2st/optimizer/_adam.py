"""Adam and its relatives.

Bias corrections are worked out on float64 scalars, which leaves one elementwise chain, and so one
fused kernel, for each parameter.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from dy2st.nn._checks import refuse
from dy2st.nn._fields import declared
from dy2st.nn.clip import ClipGradBase
from dy2st.optimizer._base import Decay, Group, Optimizer, Parameters
from dy2st.optimizer._scheduler import LRScheduler
from dy2st.optimizer._update import Changes, Rule, State, descended
from dy2st.regularizer import L1Decay, L2Decay
from dy2st.tensor import Tensor, maximum, sqrt, where

_MOMENTS = ("step", "moment1", "moment2")


def _next_moments(
    grad: Tensor, state: State, beta1: float, beta2: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The step, the running mean and the running mean square, once `grad` is counted."""
    step, mean, square = state[:3]
    return step + 1, beta1 * mean + (1 - beta1) * grad, beta2 * square + (1 - beta2) * (grad * grad)


def _advanced(
    grad: Tensor, state: State, rate: Tensor | float, beta1: float, beta2: float, epsilon: float
) -> tuple[Tensor, ...]:
    """`rate * mean / (sqrt(mean square) + epsilon)`, and then the next state."""
    step, mean, *squares = _next_moments(grad, state, beta1, beta2)
    correction = sqrt(1 - beta2**step)
    size: Tensor = (rate * correction / (1 - beta1**step)).astype(grad.dtype)
    floor: Tensor = (epsilon * correction).astype(grad.dtype)
    if len(state) > len(_MOMENTS):  # AMSGrad
        squares.append(maximum(state[3], squares[0]))
    return size * mean / (sqrt(squares[-1]) + floor), step, mean, *squares


def _adam_settings(group: Group) -> tuple[float, float, float]:
    return group["beta1"], group["beta2"], group["epsilon"]


@declared(via="_start", amsgrad="_amsgrad")
class Adam(Optimizer):
    """Descend along the running mean of the gradient, over the root of its running mean square."""

    _amsgrad = False
    learning_rate: float | LRScheduler = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-08
    parameters: Parameters = None
    weight_decay: Decay = None
    grad_clip: ClipGradBase | None = None
    lazy_mode: bool = False
    multi_precision: bool = False
    use_multi_tensor: bool = False
    amsgrad: bool = False
    name: str | None = None

    def _accept_settings(self) -> None:
        self._state_names = (*_MOMENTS, "moment2_max") if self._amsgrad else _MOMENTS

    def _rule(self, parameter: Tensor, state: State, group: Group) -> Rule:
        return _adam, state, _adam_settings(group)


def _adam(parameter: Tensor, state: State, grad: Tensor, rate: Tensor, *settings: float) -> State:
    move, *moments = _advanced(grad, state, rate, *settings)
    return parameter - move, *moments


class AdamW(Adam):
    """Adam, whose `weight_decay` shrinks the parameter instead of joining the gradient.

    `apply_decay_param_fun(parameter.name)` says whether a parameter decays, and
    `lr_ratio(parameter)` scales its learning rate.
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-08,
        parameters: Parameters = None,
        weight_decay: float = 0.01,
        use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: ClipGradBase | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        refuse("AdamW", use_lowprecision_moment=use_lowprecision_moment)
        adam = (learning_rate, beta1, beta2, epsilon, parameters, weight_decay, grad_clip)
        super().__init__(*adam, lazy_mode, multi_precision, amsgrad=amsgrad)
        for group in self._param_groups:
            if isinstance(group["weight_decay"], L1Decay | L2Decay | None):
                raise TypeError(f"AdamW's weight_decay is a number, not {group['weight_decay']}.")
        self._lr_ratio = lr_ratio
        self._apply_decay_param_fun = apply_decay_param_fun

    def _changes(self, penalty: Decay, group: Group) -> Changes:
        return [] if penalty is None else Adam._changes(self, penalty, group)

    def _rule(self, parameter: Tensor, state: State, group: Group) -> Rule:
        ratio = None if self._lr_ratio is None else self._lr_ratio(parameter)
        if self._apply_decay_param_fun is None or self._apply_decay_param_fun(parameter.name):
            return _adamw, state, (ratio, group["weight_decay"], *_adam_settings(group))
        return _adamw, state, (ratio, None, *_adam_settings(group))


def _adamw(parameter: Tensor, state: State, grad: Tensor, rate: Tensor, *given: Any) -> State:
    ratio, decay, *settings = given
    rate = rate if ratio is None else rate * ratio
    move, *moments = _advanced(grad, state, rate, *settings)
    if decay is not None:
        kept: Tensor = 1 - rate * decay
        parameter = parameter * kept.astype(move.dtype)
    return parameter - move, *moments


@declared(via="_start")
class _WithBetas(Optimizer):
    learning_rate: float | LRScheduler = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-08
    parameters: Parameters = None
    weight_decay: Decay = None
    grad_clip: ClipGradBase | None = None
    name: str | None = None


class Adamax(_WithBetas):
    """Adam, with a decaying maximum of the gradient's size in place of its mean square."""

    _state_names = ("step", "moment", "inf_norm")

    def _rule(self, parameter: Tensor, state: State, group: Group) -> Rule:
        return _adamax, state, _adam_settings(group)


def _adamax(parameter: Tensor, state: State, grad: Tensor, rate: Tensor, *settings: float) -> State:
    beta1, beta2, epsilon = settings
    step, mean = state[0] + 1, beta1 * state[1] + (1 - beta1) * grad
    largest = maximum(abs(grad), beta2 * state[2] + epsilon)
    size: Tensor = rate / (1 - beta1**step)
    return parameter - size.astype(grad.dtype) * mean / largest, step, mean, largest


@declared(via="_start", exclude_from_weight_decay_fn="_is_spared", always_adapt="always_adapt")
class Lamb(Optimizer):
    """AdamW, with each parameter's move rescaled to the parameter's own norm.

    A parameter that does not decay is not rescaled either, unless `always_adapt`.
    """

    _state_names = _MOMENTS
    _is_spared: ClassVar[Any]

    learning_rate: float | LRScheduler = 0.001
    lamb_weight_decay: float = 0.01
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-06
    parameters: Parameters = None
    grad_clip: ClipGradBase | None = None
    exclude_from_weight_decay_fn: Callable[[Tensor], bool] | None = None
    multi_precision: bool = False
    always_adapt: bool = False
    name: str | None = None

    def _rule(self, parameter: Tensor, state: State, group: Group) -> Rule:
        spared = self._is_spared is not None and self._is_spared(parameter)
        decay = 0.0 if spared else group["lamb_weight_decay"]
        return _lamb, state, (decay, self.always_adapt, *_adam_settings(group))


def _lamb(parameter: Tensor, state: State, grad: Tensor, rate: Tensor, *given: Any) -> State:
    decay, always_adapt, *settings = given
    move, *moments = _advanced(grad, state, 1.0, *settings)
    move = move + decay * parameter
    if decay or always_adapt:
        size, length = sqrt((parameter * parameter).sum()), sqrt((move * move).sum())
        move = move * where((size > 0) & (length > 0), size / length, 1.0)
    return descended(parameter, move, rate), *moments


@declared(via="_start")
class NAdam(Optimizer):
    """Adam that looks a step ahead, with a momentum that grows at the pace of `momentum_decay`."""

    _state_names = ("step", "moment1", "moment2", "mu_product")

    learning_rate: float | LRScheduler = 0.002
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-08
    momentum_decay: float = 0.004
    parameters: Parameters = None
    weight_decay: Decay = None
    grad_clip: ClipGradBase | None = None
    name: str | None = None

    def _new_state(self, parameter: Tensor, name: str, start: float = 0.0) -> Tensor:
        if name == "mu_product":  # a float64 scalar, like the step
            return super()._new_state(parameter, "step") + 1
        return super()._new_state(parameter, name, start)

    def _rule(self, parameter: Tensor, state: State, group: Group) -> Rule:
        return _nadam, state, (*_adam_settings(group), group["momentum_decay"])


def _nadam(parameter: Tensor, state: State, grad: Tensor, rate: Tensor, *settings: float) -> State:
    beta1, beta2, epsilon, pace = settings
    step, mean, square = _next_moments(grad, state, beta1, beta2)
    now = beta1 * (1 - 0.5 * 0.96 ** (step * pace))
    ahead = beta1 * (1 - 0.5 * 0.96 ** ((step + 1) * pace))
    product = state[3] * now
    of_grad: Tensor = (rate * (1 - now) / (1 - product)).astype(grad.dtype)
    of_mean: Tensor = (rate * ahead / (1 - product * ahead)).astype(grad.dtype)
    correction: Tensor = (1 - beta2**step).astype(grad.dtype)
    spread: Tensor = sqrt(square / correction) + epsilon
    return parameter - (of_grad * grad + of_mean * mean) / spread, step, mean, square, product


class RAdam(_WithBetas):
    """Adam that scales its steps by how far its mean square can be trusted; at first not at all."""

    _state_names = _MOMENTS

    def _rule(self, parameter: Tensor, state: State, group: Group) -> Rule:
        return _radam, state, _adam_settings(group)


def _radam(parameter: Tensor, state: State, grad: Tensor, rate: Tensor, *settings: float) -> State:
    beta1, beta2, epsilon = settings
    step, mean, square = _next_moments(grad, state, beta1, beta2)
    faded = beta2**step
    # How many gradients the mean square in effect averages: in the end, and by now.
    limit = 2 / (1 - beta2) - 1
    length = limit - 2 * step * faded / (1 - faded)
    trust = (length - 4) * (length - 2) * limit / (length * (limit - 4) * (limit - 2))
    adapts = length > 5
    size: Tensor = rate / (1 - beta1**step) * sqrt(where(adapts, trust * (1 - faded), 1.0))
    spread = where(adapts, sqrt(square) + epsilon, 1.0)
    return parameter - size.astype(grad.dtype) * mean / spread, step, mean, square
