"""Gradient descent: plain, with momentum, and scaled by past gradients."""

from __future__ import annotations

from dy2st.nn._checks import refuse
from dy2st.nn.clip import ClipGradBase
from dy2st.optimizer._base import Decay, Group, Optimizer, Parameters, State
from dy2st.optimizer._scheduler import LRScheduler
from dy2st.tensor import Tensor, sqrt
from dy2st.tensor.engine.composites import composite


@composite
def _descended(parameter: Tensor, direction: Tensor, rate: Tensor) -> Tensor:
    return parameter - rate.astype(direction.dtype) * direction


class SGD(Optimizer):
    """`parameter -= learning_rate * grad`."""

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        self._start(
            learning_rate,
            parameters,
            multi_precision,
            weight_decay=weight_decay,
            grad_clip=grad_clip,
        )

    def _updated(
        self, parameter: Tensor, grad: Tensor, state: State, rate: Tensor, group: Group
    ) -> Tensor:
        return _descended(parameter, grad, rate)


class Momentum(Optimizer):
    """Descend along `velocity = momentum * velocity + grad`."""

    _state_names = ("velocity",)

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        refuse("Momentum", use_multi_tensor=use_multi_tensor)
        self._start(
            learning_rate,
            parameters,
            multi_precision,
            weight_decay=weight_decay,
            grad_clip=grad_clip,
            momentum=momentum,
            use_nesterov=use_nesterov,
            rescale_grad=rescale_grad,
        )

    def _penalised(self, parameter: Tensor, grad: Tensor, penalty: Decay, group: Group) -> Tensor:
        if group["rescale_grad"] != 1:
            grad = grad * group["rescale_grad"]
        return Optimizer._penalised(self, parameter, grad, penalty, group)

    def _updated(
        self, parameter: Tensor, grad: Tensor, state: State, rate: Tensor, group: Group
    ) -> Tensor:
        (velocity,) = state
        velocity.set_value(group["momentum"] * velocity + grad)
        direction = grad + group["momentum"] * velocity if group["use_nesterov"] else velocity
        return _descended(parameter, direction, rate)


class Adagrad(Optimizer):
    """Divide each gradient by the root of the sum of its past squares."""

    _state_names = ("moment",)

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        epsilon: float = 1e-06,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        self.initial_accumulator_value = initial_accumulator_value
        self._start(
            learning_rate,
            parameters,
            weight_decay=weight_decay,
            grad_clip=grad_clip,
            epsilon=epsilon,
        )

    def _new_state(self, parameter: Tensor, name: str, start: float = 0.0) -> Tensor:
        return super()._new_state(parameter, name, self.initial_accumulator_value)

    def _updated(
        self, parameter: Tensor, grad: Tensor, state: State, rate: Tensor, group: Group
    ) -> Tensor:
        (moment,) = state
        moment.set_value(moment + grad * grad)
        size: Tensor = sqrt(moment) + group["epsilon"]
        return parameter - rate.astype(grad.dtype) * grad / size


class RMSProp(Optimizer):
    """Divide each gradient by the root of its running mean square, or variance if `centered`."""

    _state_names = ("mean_square", "mean_grad", "momentum")

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        rho: float = 0.95,
        epsilon: float = 1e-06,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        self._start(
            learning_rate,
            parameters,
            weight_decay=weight_decay,
            grad_clip=grad_clip,
            rho=rho,
            epsilon=epsilon,
            momentum=momentum,
            centered=centered,
        )

    def _updated(
        self, parameter: Tensor, grad: Tensor, state: State, rate: Tensor, group: Group
    ) -> Tensor:
        (mean_square, mean_grad, velocity), rho = state, group["rho"]
        mean_square.set_value(rho * mean_square + (1 - rho) * grad * grad)
        spread = mean_square
        if group["centered"]:
            mean_grad.set_value(rho * mean_grad + (1 - rho) * grad)
            spread = mean_square - mean_grad * mean_grad
        move = rate.astype(grad.dtype) * grad / sqrt(spread + group["epsilon"])
        velocity.set_value(group["momentum"] * velocity + move)
        return parameter - velocity


class Adadelta(Optimizer):
    """Scale each gradient by the ratio of the sizes of past updates and past gradients."""

    _state_names = ("avg_squared_grad", "avg_squared_update")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        epsilon: float = 1e-06,
        rho: float = 0.95,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        self._start(
            learning_rate,
            parameters,
            weight_decay=weight_decay,
            grad_clip=grad_clip,
            rho=rho,
            epsilon=epsilon,
        )

    def _updated(
        self, parameter: Tensor, grad: Tensor, state: State, rate: Tensor, group: Group
    ) -> Tensor:
        (grads, updates), rho, epsilon = state, group["rho"], group["epsilon"]
        grads.set_value(rho * grads + (1 - rho) * grad * grad)
        move = sqrt((updates + epsilon) / (grads + epsilon)) * grad
        updates.set_value(rho * updates + (1 - rho) * move * move)
        return _descended(parameter, move, rate)
