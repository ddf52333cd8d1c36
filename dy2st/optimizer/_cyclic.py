"""Schedules that rise as well as fall."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from dy2st.nn._checks import check_positive
from dy2st.nn._fields import declared
from dy2st.optimizer._scheduler import LRScheduler
from dy2st.tensor.functions.arguments import check_choice


def cosine_between(start: float, end: float, progress: float) -> float:
    """Follow half a cosine wave from `start` to `end`, as `progress` goes from 0 to 1."""
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


class LinearWarmup(LRScheduler):
    """Rise from `start_lr` to `end_lr`, then follow `learning_rate`: a number or a schedule."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        check_positive(warmup_steps=warmup_steps)
        self.learning_rate = learning_rate
        self.warmup_steps = warmup_steps
        self.start_lr = start_lr
        self.end_lr = end_lr
        super().__init__(start_lr, last_epoch, verbose)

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
        return cosine_between(self.base_lr, self.eta_min, epoch / period)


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
                    rate = cosine_between(start, end, progress)
                else:
                    rate = start + (end - start) * progress
        return rate
