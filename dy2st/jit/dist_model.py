"""`dist.to_static`: a layer, its loss and its optimizer as one compiled call for each mode."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, Literal

from dy2st._nested import listed
from dy2st.autograd import no_grad
from dy2st.jit import to_static as compile_function
from dy2st.nn import Layer
from dy2st.optimizer import Optimizer
from dy2st_core.ir import Program

_Mode = Literal["train", "eval", "predict"]
_Part = Literal["param", "opt", "all"]
_GROUPS = ("sharding", "gradient_merge", "pipeline", "amp", "fused_passes")


class Strategy:
    """Paddle's switches for `dist.to_static`. None can be enabled: layouts say everything here."""

    sharding: SimpleNamespace
    gradient_merge: SimpleNamespace
    pipeline: SimpleNamespace
    amp: SimpleNamespace
    fused_passes: SimpleNamespace

    def __init__(self, config: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        if not isinstance(config := config or {}, Mapping) or set(config) - set(_GROUPS):
            raise ValueError(f"`config` is a dict with some of the keys {_GROUPS}, not {config!r}.")
        for group in _GROUPS:
            setattr(self, group, SimpleNamespace(**{"enable": False, **config.get(group, {})}))


class DistModel:
    """What `dist.to_static` returns. A call does what the current mode says.

    After `train()`, `model(*inputs, label)` takes one optimizer step and returns the loss. After
    `eval()` it returns the loss alone, and after `predict()`, `model(*inputs)` gives the outputs.
    """

    def __init__(
        self, layer: Layer, loss: Callable[..., Any] | None, optimizer: Optimizer | None
    ) -> None:
        self._layer, self._loss, self._optimizer = layer, loss, optimizer
        self._compiled = _compile_modes(layer, loss, optimizer)
        self._enter("predict" if loss is None else "eval" if optimizer is None else "train")

    def train(self) -> None:
        """Make each call a training step."""
        if self._loss is None or self._optimizer is None:
            raise RuntimeError("Training needs the `loss` and the `optimizer` of dist.to_static.")
        self._enter("train")

    def eval(self) -> None:
        """Make each call compute the loss."""
        if self._loss is None:
            raise RuntimeError("Evaluation needs the `loss` of dist.to_static.")
        self._enter("eval")

    def predict(self) -> None:
        """Make each call compute the outputs."""
        self._enter("predict")

    def __call__(self, *arguments: Any) -> Any:
        """Run the current mode's Program."""
        if self._mode != "predict" and len(arguments) < 2:
            raise TypeError(f"In {self._mode} mode, pass the inputs and then the label.")
        return self._compiled[self._mode](*arguments)

    def state_dict(self, mode: _Part = "all") -> dict[str, Any]:
        """The live tensors of the layer ("param"), of the optimizer ("opt"), or of both."""
        if mode not in ("param", "opt", "all"):
            raise ValueError(f'`mode` must be "param", "opt" or "all", not {mode!r}.')
        state: dict[str, Any] = {} if mode == "opt" else dict(self._layer.state_dict())
        if mode != "param" and self._optimizer is not None:
            state |= self._optimizer.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy in the result of `state_dict`, in any of its modes."""
        own = self._layer.state_dict()
        rest = {key: value for key, value in state_dict.items() if key not in own}
        if rest:
            if self._optimizer is None:
                raise ValueError(f"The model has no entries {list(rest)}.")
            self._optimizer.set_state_dict(rest)
        if len(rest) < len(state_dict):
            self._layer.set_state_dict({key: state_dict[key] for key in own if key in state_dict})

    def dist_main_program(self, mode: _Mode | None = None) -> Program:
        """This rank's Program for a mode in which the model has been called."""
        program: Program = self._compiled[mode or self._mode].partitioned_program
        return program

    def _enter(self, mode: _Mode) -> None:
        self._mode = mode
        self._layer.train(mode == "train")


def _compile_modes(layer: Any, loss: Any, optimizer: Any) -> dict[str, Any]:
    def objective(arguments: tuple[Any, ...]) -> Any:
        outputs, label = layer(*_fields(arguments[:-1])), arguments[-1]
        return loss(*_fields((outputs, label)))

    def train(*arguments: Any) -> Any:
        value = objective(arguments)
        value.backward()
        optimizer.step()
        optimizer.clear_grad()
        return value

    def evaluate(*arguments: Any) -> Any:
        with no_grad():
            return objective(arguments)

    def predict(*inputs: Any) -> Any:
        with no_grad():
            return layer(*_fields(inputs))

    modes = {"train": train, "eval": evaluate, "predict": predict}
    return {mode: compile_function(function) for mode, function in modes.items()}


def _fields(values: tuple[Any, ...]) -> list[Any]:
    """A field of a batch may be a list of tensors, which are then separate arguments."""
    return [x for value in values for x in listed(value)]


def to_static(
    layer: Layer,
    loader: Any = None,
    loss: Callable[..., Any] | None = None,
    optimizer: Optimizer | None = None,
    strategy: Strategy | None = None,
    input_spec: Any = None,
) -> DistModel:
    """Compile a distributed layer with its loss and its optimizer.

    Shapes and layouts are those of each call, so `loader` is never read.
    """
    if not isinstance(layer, Layer):
        raise TypeError(f"dist.to_static takes a Layer, not {type(layer).__name__}.")
    if input_spec is not None:
        raise NotImplementedError("dist.to_static takes shapes from each call, not `input_spec`.")
    if enabled := [group for group in _GROUPS if strategy and getattr(strategy, group).enable]:
        raise NotImplementedError(
            f"dist.to_static does not support the strategies {enabled}. For ZeRO use "
            "dist.shard_optimizer, for amp call the model under amp.auto_cast, and for a pipeline "
            "put the stages on separate meshes."
        )
    return DistModel(layer, loss, optimizer)
