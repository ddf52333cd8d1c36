"""`Model`: a network with its loss, optimizer and metrics, and the loops that drive them."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from dy2st import jit
from dy2st._nested import listed
from dy2st.autograd import no_grad
from dy2st.convert.signatures import signature_of
from dy2st.formats.state import load, save
from dy2st.hapi._callbacks import Callback, LRScheduler, ModelCheckpoint, ProgBarLogger
from dy2st.hapi._precision import Precision
from dy2st.hapi._summary import summary
from dy2st.io import DataLoader, Dataset, IterableDataset
from dy2st.metric import Metric
from dy2st.nn import Layer
from dy2st.nn._checks import check_positive
from dy2st.optimizer import Optimizer
from dy2st.tensor import Parameter, Tensor, add_n, to_tensor
from dy2st_core.runtime import mpi

_Path = str | os.PathLike[str]
_Callbacks = Callback | Sequence[Callback] | None


def _listed(value: Any) -> list[Any]:
    return [] if value is None else listed(value)


def _tensors(values: Any) -> list[Tensor]:
    return [x if isinstance(x, Tensor) else to_tensor(x) for x in _listed(values)]


def _batches(data: Any, size: int, workers: int, shuffle: bool = False, drop: bool = False) -> Any:
    """A loader for a data set. Anything else gives batches already."""
    if not isinstance(data, Dataset):
        return data
    shuffle = shuffle and not isinstance(data, IterableDataset)
    return DataLoader(data, batch_size=size, shuffle=shuffle, drop_last=drop, num_workers=workers)


def _length(batches: Any) -> int | None:
    try:
        return len(batches)
    except (TypeError, ValueError):  # a stream
        return None


def _announce(callbacks: list[Callback], event: str, *args: Any) -> None:
    for callback in callbacks:
        getattr(callback, f"on_{event}")(*args)


class Model:
    """Trains, evaluates and runs `network`, which may be compiled with `to_static`.

    A batch is the network's inputs and then the labels. `inputs` or `labels`, as `InputSpec`s,
    say how many there are; without them, there is an input for each argument of `forward`.
    """

    def __init__(self, network: Layer, inputs: Any = None, labels: Any = None) -> None:
        self.network, self.stop_training = network, False
        self._inputs = list(inputs.values()) if isinstance(inputs, dict) else _listed(inputs)
        self._labels = _listed(labels)
        self.prepare()

    def prepare(
        self,
        optimizer: Optimizer | None = None,
        loss: Callable[..., Any] | None = None,
        metrics: Metric | Sequence[Metric] | None = None,
        amp_configs: str | Mapping[str, Any] | None = None,
    ) -> None:
        """Set what training needs. `loss` and each metric get the outputs and then the labels.

        `amp_configs` is a level of mixed precision; or a dict of "level", "dtype", the custom lists
        of `amp.auto_cast` and the settings of `amp.GradScaler`. "O2" casts the network.
        """
        if not all(isinstance(metric, Metric) for metric in _listed(metrics)):
            raise TypeError("metrics must be instances of metric.Metric.")
        self._optimizer, self._loss, self._metrics = optimizer, loss, _listed(metrics)
        self._precision = Precision(amp_configs, self.network, optimizer)

    def parameters(self, *args: Any, **kwargs: Any) -> list[Parameter]:
        """The network's parameters."""
        return self.network.parameters(*args, **kwargs)

    def summary(self, input_size: Any = None, dtype: Any = None) -> dict[str, int]:
        """`dy2st.summary` of the network; by default, for the `inputs` that the model was given."""
        return summary(self.network, input_size or self._inputs or None, dtype)

    def _outputs(self, inputs: Any) -> list[Any]:
        return self._precision.outputs(self.network, _tensors(inputs))

    def _scored(self, inputs: Any, labels: Any) -> tuple[list[Tensor], Any]:
        """The losses of a batch; and what to report, which is their values and the metrics'."""
        both = [*self._outputs(inputs), *_tensors(labels)]
        losses = _listed(self._loss(*both)) if self._loss is not None else []
        with no_grad():
            scores = [m.update(*map(np.asarray, _listed(m.compute(*both)))) for m in self._metrics]
        values = [loss.numpy() for loss in losses]
        return losses, (values, scores) if values and scores else values or scores

    def train_batch(self, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        """Train on one batch; without `update`, only add to the gradients.

        Returns a list of losses; with metrics, a pair of that and what their `update` returns.
        """
        if self._optimizer is None or self._loss is None:
            raise RuntimeError("Training needs an optimizer and a loss. Give them to prepare().")
        self.network.train()
        losses, report = self._scored(inputs, labels)
        total = add_n([loss.sum() for loss in losses])
        if mpi.world_size() > 1 and not total.is_dist():
            raise NotImplementedError(
                "Model does not average gradients over ranks. Give it batches from "
                "distributed.shard_dataloader."
            )
        self._precision.scaler.scale(total).backward()
        if update:
            self._update()
        return report

    def _update(self) -> None:
        assert self._optimizer is not None
        self._precision.scaler.step(self._optimizer)
        self._precision.scaler.update()
        self.network.clear_gradients()
        self._optimizer.clear_grad()  # the loss may have parameters too

    def eval_batch(self, inputs: Any, labels: Any = None) -> Any:
        """What `train_batch` returns, in evaluation mode and with no training."""
        self.network.eval()
        with no_grad():
            return self._scored(inputs, labels)[1]

    def predict_batch(self, inputs: Any) -> list[np.ndarray]:
        """The network's outputs for one batch, in evaluation mode."""
        self.network.eval()
        with no_grad():
            return [output.numpy() for output in self._outputs(inputs)]

    def _split(self, batch: Any) -> tuple[list[Any], list[Any]]:
        fields = list(batch.values()) if isinstance(batch, dict) else _listed(batch)
        if self._inputs or self._labels:
            count = len(self._inputs) or len(fields) - len(self._labels)
        else:
            forward = getattr(self.network.forward, "dygraph_function", self.network.forward)
            arguments = signature_of(forward).parameters.values()
            count = max(sum(argument.kind < argument.VAR_POSITIONAL for argument in arguments), 1)
        return fields[:count], fields[count:]

    def _score_names(self) -> list[str]:
        names = [name for metric in self._metrics for name in _listed(metric.name())]
        return names if self._loss is None else ["loss", *names]

    def _callbacks(
        self, given: _Callbacks, defaults: list[Callback], **params: Any
    ) -> list[Callback]:
        """`given`, and those of `defaults` whose class it lacks."""
        callbacks = _listed(given)
        callbacks += [d for d in defaults if not any(isinstance(c, type(d)) for c in callbacks)]
        unset = dict.fromkeys(["epochs", "save_dir"])
        for callback in callbacks:
            callback.set_model(self)
            callback.set_params({**unset, "metrics": self._score_names(), **params})
        return callbacks

    def _pass(
        self,
        mode: str,
        batches: Iterable[Any],
        callbacks: list[Callback],
        run: Callable[[int, list[Any], list[Any]], Any],
    ) -> dict[str, Any]:
        """Call `run(step, inputs, labels)` for each batch, and return the last logs."""
        metrics = [] if mode == "predict" else self._metrics
        for metric in metrics:
            metric.reset()
        logs: dict[str, Any] = {}
        for step, batch in enumerate(batches):
            inputs, labels = self._split(batch)
            _announce(callbacks, f"{mode}_batch_begin", step, logs)
            report, logs = run(step, inputs, labels), {}
            if mode != "predict" and self._loss is not None:
                logs["loss"] = [float(loss.mean()) for loss in (report[0] if metrics else report)]
            for metric in metrics:
                logs.update(zip(_listed(metric.name()), _listed(metric.accumulate()), strict=True))
            logs.update(step=step, batch_size=len(inputs[0]))
            _announce(callbacks, f"{mode}_batch_end", step, logs)
            if mode == "train" and self.stop_training:
                break
        return logs

    def _evaluated(
        self, batches: Any, callbacks: list[Callback], limit: int | None = None
    ) -> dict[str, Any]:
        start = {"steps": _length(batches), "metrics": self._score_names()}
        _announce(callbacks, "eval_begin", start)
        some = itertools.islice(batches, limit)
        logs = self._pass("eval", some, callbacks, lambda _, x, y: self.eval_batch(x, y))
        if not logs:
            raise ValueError("The data to evaluate on has no batches.")
        _announce(callbacks, "eval_end", logs)
        return logs

    def fit(
        self,
        train_data: Any = None,
        eval_data: Any = None,
        batch_size: int | Sequence[int] = 1,
        epochs: int = 1,
        eval_freq: int = 1,
        log_freq: int = 10,
        save_dir: _Path | None = None,
        save_freq: int = 1,
        verbose: int = 2,
        drop_last: bool = False,
        shuffle: bool = True,
        num_workers: int = 0,
        callbacks: _Callbacks = None,
        accumulate_grad_batches: int = 1,
        num_iters: int | None = None,
    ) -> None:
        """Train for `epochs` passes, or for `num_iters` batches; evaluate every `eval_freq` passes.

        The data are loaders, or data sets, to which `batch_size` (one, or one for each) applies.
        An update sums the gradients of `accumulate_grad_batches` batches, or of those left over.
        """
        if train_data is None:
            raise ValueError("fit needs train_data.")
        check_positive(eval_freq=eval_freq, accumulate_grad_batches=accumulate_grad_batches)
        sizes = _listed(batch_size)
        training = _batches(train_data, sizes[0], num_workers, shuffle, drop_last)
        held_out = _batches(eval_data, sizes[-1], num_workers)
        steps, left = _length(training), num_iters
        if num_iters is not None and steps:
            epochs = -(-num_iters // steps)
        logger, saver = ProgBarLogger(log_freq, verbose), ModelCheckpoint(save_freq, save_dir)
        params = {"epochs": epochs, "steps": steps, "verbose": verbose, "save_dir": save_dir}
        defaults = [LRScheduler(), logger, saver]
        called = self._callbacks(callbacks, defaults, batch_size=sizes[0], **params)
        pending = False

        def train(step: int, inputs: list[Any], labels: list[Any]) -> Any:
            nonlocal pending
            pending = bool((step + 1) % accumulate_grad_batches) and step + 1 not in (steps, left)
            return self.train_batch(inputs, labels, update=not pending)

        self.stop_training, logs = False, {}
        _announce(called, "train_begin", None)
        for epoch in range(epochs):
            _announce(called, "epoch_begin", epoch, None)
            logs = self._pass("train", itertools.islice(training, left), called, train)
            if not logs:
                raise ValueError(f"train_data has no batches in epoch {epoch}.")
            if pending:  # a stream's end comes without notice
                self._update()
            left = None if left is None else left - logs["step"] - 1
            _announce(called, "epoch_end", epoch, logs)
            if held_out is not None and epoch % eval_freq == 0:
                logs = self._evaluated(held_out, called)
            if self.stop_training or left == 0:
                break
        _announce(called, "train_end", logs)

    def evaluate(
        self,
        eval_data: Any,
        batch_size: int = 1,
        log_freq: int = 10,
        verbose: int = 2,
        num_workers: int = 0,
        callbacks: _Callbacks = None,
        num_iters: int | None = None,
    ) -> dict[str, Any]:
        """Return each metric over the data by its name, and as "loss" the last batch's losses."""
        batches = _batches(eval_data, batch_size, num_workers)
        params = {"batch_size": batch_size, "steps": _length(batches), "verbose": verbose}
        called = self._callbacks(callbacks, [ProgBarLogger(log_freq, verbose)], **params)
        logs = self._evaluated(batches, called, num_iters)
        return {name: logs[name] for name in self._score_names()}

    def predict(
        self,
        test_data: Any,
        batch_size: int = 1,
        num_workers: int = 0,
        stack_outputs: bool = False,
        verbose: int = 1,
        callbacks: _Callbacks = None,
    ) -> list[Any]:
        """For each output of the network, an array for each batch; or with `stack_outputs`, one."""
        batches = _batches(test_data, batch_size, num_workers)
        steps, results = _length(batches), []
        called = self._callbacks(callbacks, [], batch_size=batch_size, steps=steps, verbose=verbose)
        _announce(called, "predict_begin", {"steps": steps})
        logs = self._pass(
            "predict", batches, called, lambda _, x, __: results.append(self.predict_batch(x))
        )
        _announce(called, "predict_end", logs)
        if verbose:
            print(f"Predicted {len(results)} batches")
        outputs = list(zip(*results, strict=True))
        return [np.concatenate(parts) for parts in outputs] if stack_outputs else outputs

    def save(self, path: _Path, training: bool = True) -> None:
        """Write `path.pdparams`, `.pdopt` and `.pdscaler`; or if not `training`, `jit.save`."""
        if not training:
            return jit.save(self.network, path, self._inputs or None)
        save(self.network.state_dict(), f"{os.fspath(path)}.pdparams")
        if self._optimizer is not None:
            save(self._optimizer.state_dict(), f"{os.fspath(path)}.pdopt")
            if scaling := self._precision.scaler.state_dict():
                save(scaling, f"{os.fspath(path)}.pdscaler")

    def load(self, path: _Path, skip_mismatch: bool = False, reset_optimizer: bool = False) -> None:
        """Read what `save` wrote. With `skip_mismatch`, weights that do not fit only warn."""
        stem = os.fspath(path).removesuffix(".pdparams").removesuffix(".pdopt")
        state, own = load(f"{stem}.pdparams"), self.network.state_dict()
        resumes = not reset_optimizer and os.path.exists(f"{stem}.pdopt")
        optimizer = self._optimizer if resumes else None
        progress = {} if optimizer is None else load(f"{stem}.pdopt")  # It too may be damaged.
        has_scale = optimizer is not None and os.path.exists(f"{stem}.pdscaler")
        scaling = load(f"{stem}.pdscaler") if has_scale else None
        wanted = {name: value for name, value in state.items() if name in own}
        self.network.load_state_dict(wanted or state, strict=not skip_mismatch)
        if optimizer is not None:
            optimizer.set_state_dict(progress)
        if scaling is not None:
            self._precision.scaler.load_state_dict(scaling)
