"""Adam with Nesterov's momentum, and Adam with a warm-up of its own."""

from __future__ import annotations

from dy2st.nn._fields import declared
from dy2st.nn.clip import ClipGradBase
from dy2st.optimizer._adam import adam_settings, next_moments
from dy2st.optimizer._base import Decay, Group, Optimizer, Parameters
from dy2st.optimizer._scheduler import LRScheduler
from dy2st.optimizer._update import Rule, State
from dy2st.tensor import Tensor, sqrt, where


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
        return _nadam, state, (*adam_settings(group), group["momentum_decay"])


def _nadam(parameter: Tensor, state: State, grad: Tensor, rate: Tensor, *settings: float) -> State:
    beta1, beta2, epsilon, pace = settings
    step, mean, square = next_moments(grad, state, beta1, beta2)
    now = beta1 * (1 - 0.5 * 0.96 ** (step * pace))
    ahead = beta1 * (1 - 0.5 * 0.96 ** ((step + 1) * pace))
    product = state[3] * now
    of_grad: Tensor = (rate * (1 - now) / (1 - product)).astype(grad.dtype)
    of_mean: Tensor = (rate * ahead / (1 - product * ahead)).astype(grad.dtype)
    correction: Tensor = (1 - beta2**step).astype(grad.dtype)
    spread: Tensor = sqrt(square / correction) + epsilon
    return parameter - (of_grad * grad + of_mean * mean) / spread, step, mean, square, product


@declared(via="_start")
class RAdam(Optimizer):
    """Adam that scales its steps by how far its mean square can be trusted; at first not at all."""

    _state_names = ("step", "moment1", "moment2")

    learning_rate: float | LRScheduler = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-08
    parameters: Parameters = None
    weight_decay: Decay = None
    grad_clip: ClipGradBase | None = None
    name: str | None = None

    def _rule(self, parameter: Tensor, state: State, group: Group) -> Rule:
        return _radam, state, adam_settings(group)


def _radam(parameter: Tensor, state: State, grad: Tensor, rate: Tensor, *settings: float) -> State:
    beta1, beta2, epsilon = settings
    step, mean, square = next_moments(grad, state, beta1, beta2)
    faded = beta2**step
    # How many gradients the mean square in effect averages: in the end, and by now.
    limit = 2 / (1 - beta2) - 1
    length = limit - 2 * step * faded / (1 - faded)
    trust = (length - 4) * (length - 2) * limit / (length * (limit - 4) * (limit - 2))
    adapts = length > 5
    size: Tensor = rate / (1 - beta1**step) * sqrt(where(adapts, trust * (1 - faded), 1.0))
    spread = where(adapts, sqrt(square) + epsilon, 1.0)
    return parameter - size.astype(grad.dtype) * mean / spread, step, mean, square
