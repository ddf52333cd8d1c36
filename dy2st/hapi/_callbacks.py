"""The events of a training loop, and the callbacks that act on them."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from dy2st.nn._checks import check_positive
from dy2st.nn._fields import declared
from dy2st.optimizer import lr
from dy2st.tensor.functions.arguments import check_choice
from dy2st_core.runtime import mpi

if TYPE_CHECKING:
    from dy2st.hapi._model import Model

# "loss", as a list, is that of the last batch. Each metric, by its name, covers the pass so far.
Logs = dict[str, Any] | None


class Callback:
    """Override the events of interest. Setting `self.model.stop_training` ends `fit`."""

    model: Model
    params: dict[str, Any]

    def set_model(self, model: Model) -> None:
        """Learn which model is running."""
        self.model = model

    def set_params(self, params: dict[str, Any]) -> None:
        """Learn the loop's "epochs", "steps", "batch_size", "verbose", "metrics" and "save_dir"."""
        self.params = params

    def on_train_begin(self, logs: Logs = None) -> None:
        """`fit` starts."""

    def on_train_end(self, logs: Logs = None) -> None:
        """`fit` ends."""

    def on_eval_begin(self, logs: Logs = None) -> None:
        """A pass of evaluation starts."""

    def on_eval_end(self, logs: Logs = None) -> None:
        """A pass of evaluation ends."""

    def on_predict_begin(self, logs: Logs = None) -> None:
        """`predict` starts."""

    def on_predict_end(self, logs: Logs = None) -> None:
        """`predict` ends."""

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        """A pass of training starts."""

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """A pass of training ends, before its evaluation."""

    def on_train_batch_begin(self, step: int, logs: Logs = None) -> None:
        """A batch of training starts."""

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        """A batch of training ends."""

    def on_eval_batch_begin(self, step: int, logs: Logs = None) -> None:
        """A batch of evaluation starts."""

    def on_eval_batch_end(self, step: int, logs: Logs = None) -> None:
        """A batch of evaluation ends."""

    def on_predict_batch_begin(self, step: int, logs: Logs = None) -> None:
        """A batch of prediction starts."""

    def on_predict_batch_end(self, step: int, logs: Logs = None) -> None:
        """A batch of prediction ends."""


class ProgBarLogger(Callback):
    """Print the scores after each pass if `verbose` is 1, and every `log_freq` steps too if 2."""

    def __init__(self, log_freq: int = 1, verbose: int = 2) -> None:
        check_positive(log_freq=log_freq)
        self.log_freq, self.verbose = log_freq, check_choice("verbose", verbose, (0, 1, 2))

    def _show(self, level: int, title: str, logs: Logs) -> None:
        if self.verbose >= level and mpi.rank() == 0:
            scores = [
                f"{name}: {', '.join(f'{number:.4f}' for number in np.ravel(value))}"
                for name, value in (logs or {}).items()
                if name in self.params["metrics"]
            ]
            print(title, *scores, sep=" - ", flush=True)

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        if (step + 1) % self.log_freq == 0:
            self._show(2, f"step {step + 1}", logs)

    on_eval_batch_end = on_train_batch_end

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._show(1, f"Epoch {epoch + 1}/{self.params['epochs']}", logs)

    def on_eval_end(self, logs: Logs = None) -> None:
        self._show(1, "Evaluation", logs)


class ModelCheckpoint(Callback):
    """Save to `save_dir`: every `save_freq` epochs by the epoch's number, and then as "final"."""

    def __init__(self, save_freq: int = 1, save_dir: str | os.PathLike[str] | None = None) -> None:
        check_positive(save_freq=save_freq)
        self.save_freq, self.save_dir = save_freq, save_dir

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self.save_dir and epoch % self.save_freq == 0:
            self.model.save(os.path.join(self.save_dir, str(epoch)))

    def on_train_end(self, logs: Logs = None) -> None:
        if self.save_dir:
            self.model.save(os.path.join(self.save_dir, "final"))


class LRScheduler(Callback):
    """Advance the optimizer's schedule, if it has one, after each batch or after each epoch."""

    def __init__(self, by_step: bool = True, by_epoch: bool = False) -> None:
        if by_step and by_epoch:
            raise ValueError("by_step and by_epoch cannot both be true.")
        self.by_step, self.by_epoch = by_step, by_epoch

    def _advance(self) -> None:
        schedule = getattr(self.model._optimizer, "_learning_rate", None)
        if isinstance(schedule, lr.LRScheduler):
            schedule.step()

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        if self.by_step:
            self._advance()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self.by_epoch:
            self._advance()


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
