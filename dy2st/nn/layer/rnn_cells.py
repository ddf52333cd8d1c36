"""One step of a recurrent network."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from dy2st.nn._checks import check_positive
from dy2st.nn.functional.recurrent import gru_step, lstm_step, project, relu_step, tanh_step
from dy2st.nn.initializer import Uniform
from dy2st.nn.layer.base import Layer
from dy2st.nn.parameters import Attr
from dy2st.tensor import Tensor, full, get_default_dtype
from dy2st.tensor.engine.dtypes import DTypeLike
from dy2st.tensor.functions.arguments import check_choice
from dy2st_core.ir.dtypes import is_float

__all__ = ["GRUCell", "LSTMCell", "RNNCellBase", "SimpleRNNCell"]


def _filled(shape: Any, batch: int, value: float, dtype: DTypeLike) -> Any:
    if isinstance(shape[0], (list, tuple)):
        return tuple(_filled(part, batch, value, dtype) for part in shape)
    return full([batch, *(shape[1:] if shape[0] == -1 else shape)], value, dtype)


class RNNCellBase(Layer):
    """A cell maps `(inputs, states)` to `(outputs, states)`. A subclass sets `state_shape`."""

    state_shape: Any

    def get_initial_states(
        self,
        batch_ref: Tensor,
        shape: Any = None,
        dtype: DTypeLike | None = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """States filled with `init_value`, for a batch as large as that of `batch_ref`."""
        if dtype is None:
            dtype = batch_ref.dtype if is_float(batch_ref.dtype) else get_default_dtype()
        shape = self.state_shape if shape is None else shape
        return _filled(shape, batch_ref.shape[batch_dim_idx], init_value, dtype)


class _Cell(RNNCellBase):
    _nn_shown = ("input_size", "hidden_size")

    def __init__(
        self,
        gates: int,
        input_size: int,
        hidden_size: int,
        attrs: tuple[Attr, ...],
        proj_size: int = 0,
    ) -> None:
        super().__init__()
        check_positive(hidden_size=hidden_size)
        self.input_size, self.hidden_size = input_size, hidden_size
        self.state_shape = (hidden_size,)
        bound, rows = 1 / math.sqrt(hidden_size), gates * hidden_size
        start = Uniform(-bound, bound)
        self.weight_ih = self.create_parameter([rows, input_size], attrs[0], None, False, start)
        self.weight_hh = self.create_parameter(
            [rows, proj_size or hidden_size], attrs[1], None, False, start
        )
        self.bias_ih = self.create_parameter([rows], attrs[2], None, True, start)
        self.bias_hh = self.create_parameter([rows], attrs[3], None, True, start)
        self.weight_ho = self.create_parameter(
            [hidden_size, proj_size], attrs[1] if proj_size else False, None, False, start
        )

    _step: Callable[..., tuple[Tensor, Any]]

    def forward(self, inputs: Tensor, states: Any = None) -> tuple[Tensor, Any]:
        if states is None:
            states = self.get_initial_states(inputs)
        projected = project(inputs, self.weight_ih, self.bias_ih)
        return self._step(projected, states, self.weight_hh, self.bias_hh, self.weight_ho)


class SimpleRNNCell(_Cell):
    """`h = activation(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: str = "tanh",
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            1, input_size, hidden_size, (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        )
        self.activation = check_choice("activation", activation, ("tanh", "relu"))
        self._step = tanh_step if activation == "tanh" else relu_step


class LSTMCell(_Cell):
    """Long short-term memory, with states `(h, c)` and gates in the order i, f, g, o."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        if proj_size and not 0 < proj_size < hidden_size:
            raise ValueError(f"proj_size must be between 0 and {hidden_size}, not {proj_size}.")
        super().__init__(
            4,
            input_size,
            hidden_size,
            (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr),
            proj_size,
        )
        self.proj_size = proj_size
        self.state_shape = ((proj_size or hidden_size,), (hidden_size,))
        self._step = lstm_step


class GRUCell(_Cell):
    """A gated recurrent unit, with gates in the order reset, update, candidate."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            3, input_size, hidden_size, (weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)
        )
        self._step = gru_step
