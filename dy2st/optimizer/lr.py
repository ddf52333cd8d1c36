"""Learning-rate schedules. Pass one to an optimizer as its `learning_rate`, and `step()` it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dy2st.nn._checks import check_positive
from dy2st.nn._fields import declared
from dy2st.optimizer._scheduler import LRScheduler, checked_rate
from dy2st.tensor import Tensor
from dy2st.tensor.functions.arguments import check_choice

__all__ = [
    "CosineAnnealingDecay", "CosineAnnealingWarmRestarts", "CyclicLR", "ExponentialDecay",
    "InverseTimeDecay", "LRScheduler", "LambdaDecay", "LinearLR", "LinearWarmup", "MultiStepDecay",
    "MultiplicativeDecay", "NaturalExpDecay", "NoamDecay", "OneCycleLR", "PiecewiseDecay",
    "PolynomialDecay", "ReduceOnPlateau", "StepDecay",
]  # fmt: skip


def _increasing(name: str, epochs: Sequence[int]) -> tuple[int, ...]:
    if list(epochs) != sorted(set(epochs)):
        raise ValueError(f"{name} must increase, but are {list(epochs)}.")
    return tuple(epochs)


@declared()
class StepDecay(LRScheduler):
    """Multiply the rate by `gamma` every `step_size` epochs."""

    learning_rate: float
    step_size: int
    gamma: float = 0.1
    last_epoch: int = -1
    verbose: bool = False

    def _accept_settings(self) -> None:
        check_positive(step_size=self.step_size)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


@declared()
class MultiStepDecay(LRScheduler):
    """Multiply the rate by `gamma` at each of the `milestones`."""

    learning_rate: float
    milestones: Sequence[int]
    gamma: float = 0.1
    last_epoch: int = -1
    verbose: bool = False

    def _accept_settings(self) -> None:
        self.milestones = _increasing("milestones", self.milestones)

    def get_lr(self) -> float:
        passed = sum(1 for milestone in self.milestones if self.last_epoch >= milestone)
        return self.base_lr * self.gamma**passed


class PiecewiseDecay(LRScheduler):
    """Use `values[i]` before epoch `boundaries[i]`, and the last value after them all."""

    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if len(values) <= len(boundaries):
            raise ValueError(
                f"{len(boundaries)} boundaries need {len(boundaries) + 1} values, "
                f"not {len(values)}."
            )
        self.boundaries = _increasing("boundaries", boundaries)
        self.values = tuple(float(value) for value in values)
        super().__init__(values[0], last_epoch, verbose)

    def get_lr(self) -> float:
        for boundary, value in zip(self.boundaries, self.values, strict=False):
            if self.last_epoch < boundary:
                return value
        return self.values[-1]


class _GammaSchedule(LRScheduler):
    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        check_positive(gamma=gamma)
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)


class ExponentialDecay(_GammaSchedule):
    """`learning_rate * gamma ** epoch`."""

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class NaturalExpDecay(_GammaSchedule):
    """`learning_rate * exp(-gamma * epoch)`."""

    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class InverseTimeDecay(_GammaSchedule):
    """`learning_rate / (1 + gamma * epoch)`."""

    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


@declared()
class PolynomialDecay(LRScheduler):
    """Fall to `end_lr` over `decay_steps`; with `cycle`, over its next multiple each time."""

    learning_rate: float
    decay_steps: int
    end_lr: float = 0.0001
    power: float = 1.0
    cycle: bool = False
    last_epoch: int = -1
    verbose: bool = False

    def _accept_settings(self) -> None:
        check_positive(decay_steps=self.decay_steps, power=self.power)

    def get_lr(self) -> float:
        span = self.decay_steps
        if self.cycle:
            span *= max(1, math.ceil(self.last_epoch / span))
        remaining = 1 - min(self.last_epoch, span) / span
        return self.end_lr + (self.base_lr - self.end_lr) * math.pow(remaining, self.power)


@declared()
class LinearLR(LRScheduler):
    """Scale the rate by a factor that moves from `start_factor` to `end_factor`."""

    learning_rate: float
    total_steps: int
    start_factor: float = 1 / 3
    end_factor: float = 1.0
    last_epoch: int = -1
    verbose: bool = False

    def _accept_settings(self) -> None:
        check_positive(total_steps=self.total_steps, start_factor=self.start_factor)

    def get_lr(self) -> float:
        progress = min(self.last_epoch, self.total_steps) / self.total_steps
        return self.base_lr * (self.start_factor + (self.end_factor - self.start_factor) * progress)


@declared()
class CosineAnnealingDecay(LRScheduler):
    """Follow a cosine that reaches `eta_min` at epoch `T_max`."""

    learning_rate: float
    T_max: int
    eta_min: float = 0
    last_epoch: int = -1
    verbose: bool = False

    def _accept_settings(self) -> None:
        check_positive(T_max=self.T_max)
        self.eta_min = float(self.eta_min)

    def get_lr(self) -> float:
        return _cosine_between(self.base_lr, self.eta_min, self.last_epoch / self.T_max)


@declared()
class NoamDecay(LRScheduler):
    """Rise linearly for `warmup_steps`, then fall as the inverse square root of the epoch."""

    d_model: int
    warmup_steps: int
    learning_rate: float = 1.0
    last_epoch: int = -1
    verbose: bool = False

    def _accept_settings(self) -> None:
        check_positive(d_model=self.d_model, warmup_steps=self.warmup_steps)

    def get_lr(self) -> float:
        rising = self.last_epoch * math.pow(self.warmup_steps, -1.5)
        falling = 1 / math.sqrt(max(self.last_epoch, 1))
        return self.base_lr / math.sqrt(self.d_model) * min(rising, falling)


@declared()
class _FunctionSchedule(LRScheduler):
    learning_rate: float
    lr_lambda: Callable[[int], float]
    last_epoch: int = -1
    verbose: bool = False

    def _accept_settings(self) -> None:
        if not callable(self.lr_lambda):
            raise TypeError(f"lr_lambda must be a function, not {type(self.lr_lambda).__name__}.")


class LambdaDecay(_FunctionSchedule):
    """`learning_rate * lr_lambda(epoch)`."""

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class MultiplicativeDecay(_FunctionSchedule):
    """Multiply the rate by `lr_lambda(epoch)` at every epoch."""

    def get_lr(self) -> float:
        rate = self.base_lr
        for epoch in range(1, self.last_epoch + 1):
            rate *= self.lr_lambda(epoch)
        return rate


@declared(via="_begin")
class ReduceOnPlateau(LRScheduler):
    """Multiply the rate by `factor` when a metric has not improved for over `patience` epochs."""

    learning_rate: float
    mode: str = "min"
    factor: float = 0.1
    patience: int = 10
    threshold: float = 0.0001
    threshold_mode: str = "rel"
    cooldown: int = 0
    min_lr: float = 0
    epsilon: float = 1e-08
    verbose: bool = False

    def _begin(self, learning_rate: float, mode: str, threshold_mode: str, min_lr: float) -> None:
        self.mode = check_choice("mode", mode.lower(), ("min", "max"))
        self.threshold_mode = check_choice("threshold_mode", threshold_mode.lower(), ("rel", "abs"))
        if not 0 <= self.factor < 1:
            raise ValueError(f"factor must be at least 0 and below 1, not {self.factor}.")
        self.min_lr = float(min_lr)
        self.base_lr = self.last_lr = checked_rate(learning_rate)
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self.best: float | None = None

    def state_keys(self) -> None:
        self.keys = ["cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr"]

    def step(self, metrics: float | Tensor, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take note of this epoch's metric."""
        metric = float(metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
            return
        if self.best is None or self._improves(metric, self.best):
            self.best, self.num_bad_epochs = metric, 0
        else:
            self.num_bad_epochs += 1
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            reduced = max(self.last_lr * self.factor, self.min_lr)
            if self.last_lr - reduced > self.epsilon:
                self.last_lr = reduced
                if self.verbose:
                    print("Epoch", self.last_epoch, "has the learning rate", reduced)

    def _improves(self, metric: float, best: float) -> bool:
        margin = best * self.threshold if self.threshold_mode == "rel" else self.threshold
        return metric < best - margin if self.mode == "min" else metric > best + margin


def _cosine_between(start: float, end: float, progress: float) -> float:
    """Follow half a cosine wave from `start` to `end`, as `progress` goes from 0 to 1."""
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


@declared(via="_begin")
class LinearWarmup(LRScheduler):
    """Rise from `start_lr` to `end_lr`, then follow `learning_rate`: a number or a schedule."""

    learning_rate: float | LRScheduler
    warmup_steps: int
    start_lr: float
    end_lr: float
    last_epoch: int = -1
    verbose: bool = False

    def _begin(self, last_epoch: int, verbose: bool) -> None:
        check_positive(warmup_steps=self.warmup_steps)
        super().__init__(self.start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            progress = self.last_epoch / self.warmup_steps
            return self.start_lr + (self.end_lr - self.start_lr) * progress
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.step(self.last_epoch - self.warmup_steps)
            return self.learning_rate()
        return float(self.learning_rate)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if isinstance(self.learning_rate, LRScheduler):
            state["LinearWarmup_LR"] = self.learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(state_dict.get("LinearWarmup_LR", {}))
        super().set_state_dict(state_dict)

    set_dict = set_state_dict


@declared()
class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine decay that restarts after `T_0` epochs, each period `T_mult` times the last."""

    learning_rate: float
    T_0: int
    T_mult: int = 1
    eta_min: float = 0
    last_epoch: int = -1
    verbose: bool = False

    def _accept_settings(self) -> None:
        check_positive(T_0=self.T_0)
        if self.T_mult < 1:
            raise ValueError(f"T_mult must be at least 1, not {self.T_mult}.")

    def get_lr(self) -> float:
        epoch, period = self.last_epoch, self.T_0
        if self.T_mult == 1:
            epoch = epoch % period
        while epoch >= period:
            epoch, period = epoch - period, period * self.T_mult
        return _cosine_between(self.base_lr, self.eta_min, epoch / period)


class CyclicLR(LRScheduler):
    """Go up to `max_learning_rate` and back, in cycles whose height `mode` or `scale_fn` scales."""

    def __init__(
        self,
        base_learning_rate: float,
        max_learning_rate: float,
        step_size_up: int,
        step_size_down: int | None = None,
        mode: str = "triangular",
        exp_gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        step_size_down = step_size_up if step_size_down is None else step_size_down
        check_positive(step_size_up=step_size_up, step_size_down=step_size_down)
        check_choice("mode", mode, ("triangular", "triangular2", "exp_range"))
        check_choice("scale_mode", scale_mode, ("cycle", "iterations"))
        self.max_lr = max_learning_rate
        self.step_size_up = step_size_up
        self.step_size_down = step_size_down
        self.mode = mode
        self.gamma = exp_gamma
        self.scale_fn = scale_fn
        self.scale_mode = scale_mode
        super().__init__(base_learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        period = self.step_size_up + self.step_size_down
        cycle, offset = 1 + self.last_epoch // period, self.last_epoch % period
        height = min(offset / self.step_size_up, (period - offset) / self.step_size_down)
        if self.scale_fn is not None:
            height *= self.scale_fn(cycle if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode == "triangular2":
            height *= 0.5 ** (cycle - 1)
        elif self.mode == "exp_range":
            height *= self.gamma**self.last_epoch
        return self.base_lr + (self.max_lr - self.base_lr) * height


class OneCycleLR(LRScheduler):
    """Rise to `max_learning_rate` for `phase_pct` of the run, then fall to `end_learning_rate`."""

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        check_positive(total_steps=total_steps, divide_factor=divide_factor)
        check_choice("anneal_strategy", anneal_strategy, ("cos", "linear"))
        limit = 0.5 if three_phase else 1.0
        if not 0 <= phase_pct <= limit:
            raise ValueError(f"phase_pct must be between 0 and {limit}, not {phase_pct}.")
        self.total_steps = total_steps
        self.anneal_strategy = anneal_strategy
        initial, rise = max_learning_rate / divide_factor, phase_pct * total_steps
        # The rate passes through each (epoch, rate) in turn.
        corners = [(0.0, initial), (rise - 1, float(max_learning_rate))]
        if three_phase:
            corners.append((2 * rise - 2, initial))
        corners.append((total_steps - 1.0, float(end_learning_rate)))
        self._corners = tuple(corners)
        super().__init__(initial, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch > self.total_steps:
            raise ValueError("OneCycleLR was stepped more than total_steps times.")
        rate = self.base_lr
        for (first, start), (last, end) in zip(self._corners, self._corners[1:], strict=False):
            if last > first and self.last_epoch >= first:
                progress = (self.last_epoch - first) / (last - first)
                if self.anneal_strategy == "cos":
                    rate = _cosine_between(start, end, progress)
                else:
                    rate = start + (end - start) * progress
        return rate
