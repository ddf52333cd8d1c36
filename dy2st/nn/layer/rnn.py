"""Recurrent networks: a cell run over time, in one or both directions and in several layers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from dy2st.nn import functional as F
from dy2st.nn._checks import check_positive
from dy2st.nn._fields import declared
from dy2st.nn.functional.recurrent import (
    check_sequences,
    first_trip,
    marked_run,
    project,
    state_of_cell,
    with_length,
)
from dy2st.nn.layer.base import Layer
from dy2st.nn.layer.rnn_cells import GRUCell, LSTMCell, RNNCellBase, SimpleRNNCell
from dy2st.nn.parameters import Attr
from dy2st.tensor import Tensor, arange, concat, stack, where, zeros
from dy2st.tensor.engine.standard import ops_so_far
from dy2st.tensor.functions.arguments import check_choice, shown

__all__ = ["BiRNN", "GRU", "LSTM", "RNN", "SimpleRNN"]

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_ho")


def _where_running(running: Tensor, new: Any, old: Any) -> Any:
    if isinstance(new, (list, tuple)):
        return tuple(_where_running(running, a, b) for a, b in zip(new, old, strict=True))
    return where(running.reshape([-1] + [1] * (new.ndim - 1)), new, old)


def _over_time(
    step: Callable[[Tensor, Any], tuple[Tensor, Any]],
    inputs: Tensor,
    states: Any,
    lengths: Tensor | None,
    time_axis: int,
    reverse: bool,
    may_loop: bool = False,
) -> tuple[Tensor, Any]:
    """Run `step` along `time_axis`. A sequence's state stops changing at its length.

    While staging it is one loop if the length is a run-time size, or is great and `may_loop`.
    """
    check_sequences(inputs, lengths, time_axis)
    steps = inputs.shape[time_axis]
    if isinstance(states, list):
        states = tuple(states)
    outputs = []
    count = first_trip(steps) if may_loop else 0
    while count < steps:
        time = steps - 1 - count if reverse else count
        output, stepped = step(inputs[:, time] if time_axis else inputs[time], states)
        states = stepped if lengths is None else _where_running(lengths > time, stepped, states)
        outputs.append(output)
        count = count + 1
    stacked = with_length(stack(outputs, time_axis), time_axis, inputs)
    return stacked.flip(time_axis) if reverse else stacked, states


@declared()
class RNN(Layer):
    """Run `cell` over `[batch, time, ...]`, and return its outputs and last states."""

    cell: RNNCellBase
    is_reverse: bool = False
    time_major: bool = False

    def forward(
        self,
        inputs: Tensor,
        initial_states: Any = None,
        sequence_length: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Tensor, Any]:
        return _run_cell(
            self.cell,
            inputs,
            initial_states,
            sequence_length,
            self.time_major,
            self.is_reverse,
            kwargs,
        )


def _run_cell(
    cell: RNNCellBase,
    inputs: Tensor,
    states: Any,
    lengths: Tensor | None,
    time_major: bool,
    reverse: bool,
    kwargs: dict[str, Any],
) -> tuple[Tensor, Any]:
    def step(x: Tensor, states: Any) -> Any:
        return cell(x, states, **kwargs)

    if states is None:
        states = cell.get_initial_states(inputs, batch_dim_idx=1 if time_major else 0)
    return _over_time(step, inputs, states, lengths, 0 if time_major else 1, reverse)


@declared()
class BiRNN(Layer):
    """Run one cell forwards and another backwards, and join their outputs."""

    cell_fw: RNNCellBase
    cell_bw: RNNCellBase
    time_major: bool = False

    def forward(
        self,
        inputs: Tensor,
        initial_states: Any = None,
        sequence_length: Tensor | None = None,
        **kwargs: Any,
    ) -> tuple[Tensor, tuple[Any, Any]]:
        first, second = (None, None) if initial_states is None else initial_states
        ahead, first = _run_cell(
            self.cell_fw, inputs, first, sequence_length, self.time_major, False, kwargs
        )
        behind, second = _run_cell(
            self.cell_bw, inputs, second, sequence_length, self.time_major, True, kwargs
        )
        return concat([ahead, behind], -1), (first, second)


class _Network(Layer):
    """Layers of one kind of cell, whose weights are named like `weight_ih_l0_reverse`.

    States are `[layers * directions, batch, width]`. Outputs past a sequence's length are zero.
    """

    _nn_shown = ("input_size", "hidden_size", "num_layers", "num_directions")
    _nn_cell: ClassVar[type[Any]]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        direction: str,
        time_major: bool,
        dropout: float,
        **of_cell: Any,
    ) -> None:
        super().__init__()
        check_positive(num_layers=num_layers)
        check_choice("direction", direction, ("forward", "bidirect", "bidirectional"))
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.num_directions = 1 if direction == "forward" else 2
        self.time_major, self.dropout = time_major, dropout
        names, width = [], input_size
        for layer in range(num_layers):
            for suffix in ("", "_reverse")[: self.num_directions]:
                cell = self._nn_cell(width, hidden_size, **of_cell)
                names.append(tuple(f"{weight}_l{layer}{suffix}" for weight in _WEIGHTS))
                for name, weight in zip(names[-1], _WEIGHTS, strict=True):
                    self.add_parameter(name, getattr(cell, weight))
            width = self.num_directions * cell.weight_hh.shape[1]
        self.proj_size = of_cell.get("proj_size", 0)
        if "activation" in of_cell:
            self.activation = of_cell["activation"]
        self._names = tuple(names)
        self._step = cell._step
        self._state_shape = cell.state_shape

    def _nn_own_state(self) -> Mapping[str, Tensor]:
        # Paddle's files hold each weight under its cell's name too, and a projection only there.
        state = {n: t for n, t in super()._nn_own_state().items() if not n.startswith("weight_ho")}
        cells = ("cell",) if self.num_directions == 1 else ("cell_fw", "cell_bw")
        for index, names in enumerate(self._names):
            layer, direction = divmod(index, self.num_directions)
            for name, weight in zip(names, _WEIGHTS, strict=True):
                if getattr(self, name) is not None:
                    state[f"{layer}.{cells[direction]}.{weight}"] = getattr(self, name)
        return state

    def flatten_parameters(self) -> None:
        """Nothing to do: no kernel here needs the weights in one buffer."""

    def _start(self, index: int, initial_states: Any, x: Tensor) -> Any:
        paired = isinstance(self._state_shape[0], tuple)
        batch = x.shape[1 if self.time_major else 0]
        shapes = [
            [batch, *shape] for shape in (self._state_shape if paired else [self._state_shape])
        ]
        if initial_states is None:
            states = tuple(zeros(shape, x.dtype) for shape in shapes)
        else:
            given = zip(initial_states if paired else [initial_states], shapes, strict=True)
            states = tuple(
                state_of_cell(state, index, len(self._names), shape) for state, shape in given
            )
        return states if paired else states[0]

    def _run(
        self, index: int, x: Tensor, initial_states: Any, lengths: Tensor | None
    ) -> tuple[Tensor, Any]:
        weights = [getattr(self, name) for name in self._names[index]]
        weight_ih, weight_hh, bias_ih, bias_hh, weight_ho = weights

        def step(projected: Tensor, states: Any) -> Any:
            return self._step(projected, states, weight_hh, bias_hh, weight_ho)

        states = self._start(index, initial_states, x)
        time_axis, reverse = 0 if self.time_major else 1, index % self.num_directions == 1
        projected, since = project(x, weight_ih, bias_ih), ops_so_far()
        run = _over_time(step, projected, states, lengths, time_axis, reverse, may_loop=True)
        if lengths is not None:
            return run
        settings = {"axis": time_axis, "reverse": reverse, "since": since}
        return marked_run(self._step, run, x, weights, states, **settings)

    def forward(
        self, inputs: Tensor, initial_states: Any = None, sequence_length: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        if inputs.ndim != 3:
            raise ValueError(f"{type(self).__name__} needs 3 axes, not the shape {shown(inputs)}.")
        x, finals = inputs, []
        for layer in range(self.num_layers):
            if layer:
                x = F.dropout(x, self.dropout, training=self.training)
            outputs = []
            for direction in range(self.num_directions):
                output, states = self._run(
                    layer * self.num_directions + direction, x, initial_states, sequence_length
                )
                outputs.append(output)
                finals.append(states)
            x = concat(outputs, -1) if len(outputs) > 1 else outputs[0]
        if sequence_length is not None:
            times = arange(x.shape[0 if self.time_major else 1])
            running = times < sequence_length.unsqueeze(1)
            x = where((running.t() if self.time_major else running).unsqueeze(2), x, 0.0)
        if isinstance(finals[0], tuple):
            return x, (stack([h for h, _ in finals]), stack([c for _, c in finals]))
        return x, stack(finals)


@declared()
class SimpleRNN(_Network):
    """Layers of `SimpleRNNCell` over `[batch, time, input_size]`; returns outputs and `h`."""

    _nn_cell = SimpleRNNCell
    input_size: int
    hidden_size: int
    num_layers: int = 1
    direction: str = "forward"
    time_major: bool = False
    dropout: float = 0.0
    activation: str = "tanh"
    weight_ih_attr: Attr = None
    weight_hh_attr: Attr = None
    bias_ih_attr: Attr = None
    bias_hh_attr: Attr = None
    name: str | None = None


@declared()
class LSTM(_Network):
    """Layers of `LSTMCell` over `[batch, time, input_size]`; returns outputs and `(h, c)`."""

    _nn_cell = LSTMCell
    input_size: int
    hidden_size: int
    num_layers: int = 1
    direction: str = "forward"
    time_major: bool = False
    dropout: float = 0.0
    weight_ih_attr: Attr = None
    weight_hh_attr: Attr = None
    bias_ih_attr: Attr = None
    bias_hh_attr: Attr = None
    proj_size: int = 0
    name: str | None = None


@declared()
class GRU(_Network):
    """Layers of `GRUCell` over `[batch, time, input_size]`; returns outputs and `h`."""

    _nn_cell = GRUCell
    input_size: int
    hidden_size: int
    num_layers: int = 1
    direction: str = "forward"
    time_major: bool = False
    dropout: float = 0.0
    weight_ih_attr: Attr = None
    weight_hh_attr: Attr = None
    bias_ih_attr: Attr = None
    bias_hh_attr: Attr = None
    name: str | None = None
