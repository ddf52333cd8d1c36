"""Gradient descent: plain, with momentum, and scaled by past gradients."""

from __future__ import annotations

from dy2st.nn._fields import declared
from dy2st.nn.clip import ClipGradBase
from dy2st.optimizer._base import Decay, Group, Optimizer, Parameters
from dy2st.optimizer._scheduler import LRScheduler
from dy2st.optimizer._update import Changes, Rule, State, descended, scaled
from dy2st.tensor import Tensor, sqrt


@declared(via="_start")
class SGD(Optimizer):
    """`parameter -= learning_rate * grad`."""

    learning_rate: float | LRScheduler = 0.001
    parameters: Parameters = None
    weight_decay: Decay = None
    grad_clip: ClipGradBase | None = None
    multi_precision: bool = False
    name: str | None = None

    def _rule(self, parameter: Tensor, state: State, group: Group) -> Rule:
        return _sgd, state, ()


def _sgd(parameter: Tensor, state: State, grad: Tensor, rate: Tensor) -> State:
    return (descended(parameter, grad, rate),)


@declared(via="_start")
class Momentum(Optimizer):
    """Descend along `velocity = momentum * velocity + grad`."""

    _state_names = ("velocity",)

    learning_rate: float | LRScheduler = 0.001
    momentum: float = 0.9
    parameters: Parameters = None
    use_nesterov: bool = False
    weight_decay: Decay = None
    grad_clip: ClipGradBase | None = None
    multi_precision: bool = False
    rescale_grad: float = 1.0
    use_multi_tensor: bool = False
    name: str | None = None

    def _changes(self, penalty: Decay, group: Group) -> Changes:
        changes, factor = Optimizer._changes(self, penalty, group), group["rescale_grad"]
        return changes if factor == 1 else [(scaled, factor), *changes]

    def _rule(self, parameter: Tensor, state: State, group: Group) -> Rule:
        return _momentum, state, (group["momentum"], group["use_nesterov"])


def _momentum(
    parameter: Tensor, state: State, grad: Tensor, rate: Tensor, momentum: float, nesterov: bool
) -> State:
    velocity = momentum * state[0] + grad
    direction = grad + momentum * velocity if nesterov else velocity
    return descended(parameter, direction, rate), velocity


@declared(via="_start", initial_accumulator_value="initial_accumulator_value")
class Adagrad(Optimizer):
    """Divide each gradient by the root of the sum of its past squares."""

    _state_names = ("moment",)

    learning_rate: float | LRScheduler
    epsilon: float = 1e-06
    parameters: Parameters = None
    weight_decay: Decay = None
    grad_clip: ClipGradBase | None = None
    name: str | None = None
    initial_accumulator_value: float = 0.0

    def _new_state(self, parameter: Tensor, name: str, start: float = 0.0) -> Tensor:
        return super()._new_state(parameter, name, self.initial_accumulator_value)

    def _rule(self, parameter: Tensor, state: State, group: Group) -> Rule:
        return _adagrad, state, (group["epsilon"],)


def _adagrad(parameter: Tensor, state: State, grad: Tensor, rate: Tensor, epsilon: float) -> State:
    moment = state[0] + grad * grad
    return parameter - rate.astype(grad.dtype) * grad / (sqrt(moment) + epsilon), moment


@declared(via="_start")
class RMSProp(Optimizer):
    """Divide each gradient by the root of its running mean square, or variance if `centered`."""

    _state_names = ("mean_square", "mean_grad", "momentum")

    learning_rate: float | LRScheduler
    rho: float = 0.95
    epsilon: float = 1e-06
    momentum: float = 0.0
    centered: bool = False
    parameters: Parameters = None
    weight_decay: Decay = None
    grad_clip: ClipGradBase | None = None
    name: str | None = None

    def _rule(self, parameter: Tensor, state: State, group: Group) -> Rule:
        mean_square, mean_grad, velocity = state
        state = (mean_square, velocity, mean_grad) if group["centered"] else (mean_square, velocity)
        return _rms_prop, state, (group["rho"], group["epsilon"], group["momentum"])


def _rms_prop(
    parameter: Tensor, state: State, grad: Tensor, rate: Tensor, *settings: float
) -> State:
    rho, epsilon, momentum = settings
    mean_square = rho * state[0] + (1 - rho) * grad * grad
    means = [rho * mean + (1 - rho) * grad for mean in state[2:]]  # one, if centered
    spread = mean_square - means[0] * means[0] if means else mean_square
    velocity = momentum * state[1] + rate.astype(grad.dtype) * grad / sqrt(spread + epsilon)
    return parameter - velocity, mean_square, velocity, *means


@declared(via="_start")
class Adadelta(Optimizer):
    """Scale each gradient by the ratio of the sizes of past updates and past gradients."""

    _state_names = ("avg_squared_grad", "avg_squared_update")

    learning_rate: float | LRScheduler = 0.001
    epsilon: float = 1e-06
    rho: float = 0.95
    parameters: Parameters = None
    weight_decay: Decay = None
    grad_clip: ClipGradBase | None = None
    name: str | None = None

    def _rule(self, parameter: Tensor, state: State, group: Group) -> Rule:
        return _adadelta, state, (group["rho"], group["epsilon"])


def _adadelta(
    parameter: Tensor, state: State, grad: Tensor, rate: Tensor, rho: float, epsilon: float
) -> State:
    grads = rho * state[0] + (1 - rho) * grad * grad
    move = sqrt((state[1] + epsilon) / (grads + epsilon)) * grad
    return descended(parameter, move, rate), grads, rho * state[1] + (1 - rho) * move * move
