"""What the `amp_configs` of `Model.prepare` ask for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dy2st import amp
from dy2st._nested import listed
from dy2st.nn import Layer
from dy2st.optimizer import Optimizer
from dy2st.tensor import Tensor
from dy2st_core.ir.dtypes import FLOAT16, computed_in

_CASTING = ("level", "dtype", "custom_white_list", "custom_black_list")
_SCALING = (
    "init_loss_scaling", "incr_ratio", "decr_ratio", "incr_every_n_steps",
    "decr_every_n_nan_or_inf", "use_dynamic_loss_scaling",
)  # fmt: skip


class Precision:
    def __init__(
        self, configs: str | Mapping[str, Any] | None, network: Layer, optimizer: Optimizer | None
    ) -> None:
        is_table = configs and isinstance(configs, Mapping)
        given: Any = configs if is_table else {"level": configs or "O0"}
        if unknown := sorted(set(given) - {*_CASTING, *_SCALING}):
            raise ValueError(f"amp_configs takes the keys {_CASTING + _SCALING}, not {unknown}.")
        casting = {key: given[key] for key in _CASTING if key in given}
        self._casting = amp.auto_cast(**casting)
        self._level = casting.get("level", "O1").upper()
        with self._casting:
            is_on, dtype = amp.is_autocast_enabled(), amp.get_autocast_dtype()
        scaling = {key: given[key] for key in _SCALING if key in given}
        self.scaler = amp.GradScaler(is_on and dtype == FLOAT16.name, **scaling)
        if self._level == "O2":
            amp.decorate(network, optimizer, "O2", dtype)

    def outputs(self, network: Layer, inputs: Sequence[Tensor]) -> list[Any]:
        """As in Paddle, only training is cast, unless the weights are. Losses get float32."""
        if self._level == "O0" or not (network.training or self._level == "O2"):
            return _listed(network(*inputs))
        with self._casting:
            outputs = _listed(network(*inputs))
        return [x.astype(computed_in(x.dtype)) if isinstance(x, Tensor) else x for x in outputs]


def _listed(outputs: Any) -> list[Any]:
    return [] if outputs is None else listed(outputs)
