"""The arithmetic of recurrent cells, which the cells and the multi-layer networks share.

A step takes its input already projected, so that a network can project all times in one product.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2st.nn._checks import sizes_differ
from dy2st.nn.functional.activation import relu
from dy2st.tensor import Tensor, matmul, sigmoid, split, tanh, zeros
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.standard import is_marking, standard
from dy2st.tensor.functions.arguments import Size, known_shape, shown
from dy2st_core.ir import context, literal
from dy2st_core.ir.dtypes import INT64

_MOST_UNROLLED_STEPS = 16  # more would be slow to stage and to compile


def check_sequences(inputs: Tensor, lengths: Tensor | None, time_axis: int) -> None:
    """Raise unless there is a time step to take, and a length for each sequence."""
    if inputs.ndim < 2 or inputs._type.shape[time_axis] == 0:
        raise ValueError(
            f"An input of shape {shown(inputs)} has no time steps on axis {time_axis}."
        )
    if lengths is not None and sizes_differ(lengths.shape, [inputs.shape[1 - time_axis]]):
        raise ValueError(
            f"sequence_length has the shape {shown(lengths)}, and not one element for each "
            f"sequence in the shape {shown(inputs)}."
        )


def first_trip(steps: Size) -> Size:
    """Zero. While many steps are staged it is a run-time number, so that the loop stays one."""
    is_long = isinstance(steps, int) and steps > _MOST_UNROLLED_STEPS
    return Number(literal(0, INT64)) if is_long and context.builder is not None else 0


def with_length(outputs: Tensor, time_axis: int, inputs: Tensor) -> Tensor:
    """What a loop has stacked, with the length that `inputs` is known to have."""
    steps = known_shape(inputs)[time_axis]
    if steps is None or known_shape(outputs)[time_axis] == steps:
        return outputs
    return outputs.reshape([steps if i == time_axis else n for i, n in enumerate(outputs.shape)])


def state_of_cell(states: Tensor, index: int, cells: int, shape: list[int]) -> Tensor:
    """One cell's part of a network's initial states."""
    if sizes_differ(states.shape, [cells, *shape]):
        raise ValueError(
            f"Initial states must be [layers * directions, batch, width], which is "
            f"{[cells, *shape]}, not {shown(states)}."
        )
    return states[index]


def project(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x @ weight.T + bias`: recurrent weights are stored as `[out, in]`."""
    out = matmul(x, weight, transpose_y=True)
    return out if bias is None else out + bias


def _carried(state: Tensor, before: Tensor) -> Tensor:
    """Under `auto_cast` a state keeps its dtype, as a staged loop needs."""
    return state if context.autocast is None else state.astype(before.dtype)


def tanh_step(
    projected: Tensor, h: Tensor, weight: Tensor, bias: Tensor | None, _: None
) -> tuple[Tensor, Tensor]:
    """One step of a simple network with tanh."""
    h = _carried(tanh(projected + project(h, weight, bias)), h)
    return h, h


def relu_step(
    projected: Tensor, h: Tensor, weight: Tensor, bias: Tensor | None, _: None
) -> tuple[Tensor, Tensor]:
    """One step of a simple network with ReLU."""
    h = _carried(relu(projected + project(h, weight, bias)), h)
    return h, h


def lstm_step(
    projected: Tensor,
    states: tuple[Tensor, Tensor],
    weight: Tensor,
    bias: Tensor | None,
    output_weight: Tensor | None,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """One step of an LSTM."""
    h, c = states
    admit, forget, candidate, emit = split(projected + project(h, weight, bias), 4, -1)
    c = sigmoid(forget) * c + sigmoid(admit) * tanh(candidate)
    h = sigmoid(emit) * tanh(c)
    if output_weight is not None:
        h = matmul(h, output_weight)
    h, c = _carried(h, states[0]), _carried(c, states[1])
    return h, (h, c)


def gru_step(
    projected: Tensor, h: Tensor, weight: Tensor, bias: Tensor | None, _: None
) -> tuple[Tensor, Tensor]:
    """One step of a GRU."""
    x_reset, x_update, x_candidate = split(projected, 3, -1)
    h_reset, h_update, h_candidate = split(project(h, weight, bias), 3, -1)
    candidate = tanh(x_candidate + sigmoid(x_reset + h_reset) * h_candidate)
    h = _carried(candidate + sigmoid(x_update + h_update) * (h - candidate), h)
    return h, h


_KINDS = {tanh_step: "tanh_rnn", relu_step: "relu_rnn", lstm_step: "lstm", gru_step: "gru"}


def marked_run(
    step: Any, run: tuple[Tensor, Any], x: Tensor, weights: Sequence[Any], first: Any, **attrs: Any
) -> tuple[Tensor, Any]:
    """The outputs and last states of `step` over all of `x`, marked as a standard op's."""
    if not is_marking():
        return run
    (weight_ih, weight_hh, *biases, weight_ho), is_pair = weights, isinstance(first, tuple)
    if weight_ho is not None or context.autocast is not None:
        return run
    biases = [zeros(weight_hh.shape[:1], x.dtype) if bias is None else bias for bias in biases]
    operands = x, weight_ih, weight_hh, *biases, *(first if is_pair else [first])
    outputs, *last = (
        standard(_KINDS[step], result, *operands, output=index, **attrs)
        for index, result in enumerate([run[0], *(run[1] if is_pair else [run[1]])])
    )
    return outputs, tuple(last) if is_pair else last[0]
