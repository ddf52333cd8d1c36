"""Callbacks that act when a score of the evaluation stops improving."""

from __future__ import annotations

import math
import os

import numpy as np

from dy2st.hapi._callbacks import Callback, Logs
from dy2st.nn._fields import declared
from dy2st.tensor.functions.arguments import check_choice


class _Monitor(Callback):
    def __init__(
        self, monitor: str, mode: str, min_delta: float, baseline: float | None = None
    ) -> None:
        check_choice("mode", mode, ("auto", "min", "max"))
        rises = any(word in monitor for word in ("acc", "auc", "precision", "recall"))
        self._sign = 1 if mode == "max" or (mode == "auto" and rises) else -1
        self.monitor, self.min_delta = monitor, abs(min_delta)
        self._baseline = -self._sign * math.inf if baseline is None else baseline
        self.on_train_begin()

    def on_train_begin(self, logs: Logs = None) -> None:
        self.best_value, self.wait_epoch = self._baseline, 0

    def _improves(self, logs: Logs) -> bool:
        """Whether this is a new best. If not, one more evaluation has been waited."""
        if logs is None or self.monitor not in logs:
            raise KeyError(f"{self.monitor!r} is not among the scores {self.params['metrics']}.")
        score = float(np.ravel(logs[self.monitor])[0])
        if self._sign * (score - self.best_value) > self.min_delta:
            self.best_value, self.wait_epoch = score, 0
            return True
        self.wait_epoch += 1
        return False


@declared()
class EarlyStopping(_Monitor):
    """End `fit` once `patience` evaluations in a row fail to improve `monitor` by `min_delta`.

    With `save_best_model`, each new best is saved as "best_model" in the `save_dir` of `fit`.
    """

    monitor: str = "loss"
    mode: str = "auto"
    patience: int = 0
    verbose: int = 1
    min_delta: float = 0
    baseline: float | None = None
    save_best_model: bool = True

    def on_eval_end(self, logs: Logs = None) -> None:
        if self._improves(logs):
            if self.save_best_model and self.params["save_dir"]:
                self.model.save(os.path.join(self.params["save_dir"], "best_model"))
        elif self.wait_epoch >= self.patience:
            self.model.stop_training = True
            if self.verbose:
                print(f"Stopping early. The best {self.monitor} was {self.best_value:.4f}.")


@declared()
class ReduceLROnPlateau(_Monitor):
    """Multiply the learning rate by `factor` once `patience` evaluations fail to improve `monitor`.

    The wait starts again with the last of the `cooldown` evaluations that follow.
    """

    monitor: str = "loss"
    factor: float = 0.1
    patience: int = 10
    verbose: int = 1
    mode: str = "auto"
    min_delta: float = 0.0001
    cooldown: int = 0
    min_lr: float = 0

    def _accept_settings(self) -> None:
        if not 0 <= self.factor < 1:
            raise ValueError(f"factor must be at least 0 and below 1, not {self.factor}.")

    def on_train_begin(self, logs: Logs = None) -> None:
        super().on_train_begin(logs)
        self._cooling = 0

    def on_eval_end(self, logs: Logs = None) -> None:
        optimizer = self.model._optimizer
        if self._cooling:
            self._cooling, self.wait_epoch = self._cooling - 1, 0
        if self._improves(logs) or self._cooling or self.wait_epoch < self.patience:
            return
        if optimizer is not None and optimizer.get_lr() > self.min_lr:
            optimizer.set_lr(max(optimizer.get_lr() * self.factor, self.min_lr))
            self._cooling, self.wait_epoch = self.cooldown, 0
            if self.verbose:
                print(f"The learning rate is now {optimizer.get_lr():g}.")
