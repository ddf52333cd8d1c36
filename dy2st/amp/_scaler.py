"""Loss scaling. This is converted like a user's code, so a skipped step is a tensor `if`.

All that changes from step to step is in tensors, so that a compiled step is staged once.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dy2st.amp._unscaling import scaled, unscale
from dy2st.optimizer import Optimizer
from dy2st.tensor import Tensor, full, isfinite, where, zeros
from dy2st.tensor.engine.autocast import uncast
from dy2st.tensor.engine.journal_hooks import building_by_hand

_LEAST_SCALE = 2.0**-126  # whose reciprocal is finite


class GradScaler:
    """Multiplies the loss, so that small float16 gradients survive, and skips steps that overflow.

    The scale is multiplied by `incr_ratio` after `incr_every_n_steps` good steps in a row, and by
    `decr_ratio` after `decr_every_n_nan_or_inf` skipped ones. With `enable=False`, the loss and the
    step pass through.
    """

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 65536.0,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        self._enable = bool(enable)
        self._is_dynamic = self._enable and bool(use_dynamic_loss_scaling)
        self._scale = full([], 1.0, "float32")
        self._incr_count, self._decr_count = zeros([], "int64"), zeros([], "int64")
        # By id, the optimizers that have been unscaled and have stepped since the last `update`
        self._overflowed: dict[int, Tensor] = {}
        self._stepped: tuple[int, ...] = ()
        self.set_init_loss_scaling(init_loss_scaling if enable else 1.0)
        self.set_incr_ratio(incr_ratio if enable else 2.0)
        self.set_decr_ratio(decr_ratio if enable else 0.5)
        self.set_incr_every_n_steps(incr_every_n_steps)
        self.set_decr_every_n_nan_or_inf(decr_every_n_nan_or_inf)

    def scale(self, var: Tensor) -> Tensor:
        """Return `var` times the scale, in float32 at least."""
        return scaled(var, self._scale) if self._enable else var

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale now, to read or clip them before `step`."""
        if not self._enable:
            return
        key = id(optimizer)
        if key in self._overflowed:
            done = "step()" if key in self._stepped else "unscale_()"
            raise RuntimeError(f"{done} has already been called since the last update().")
        overflowed = unscale(optimizer._parameter_list, self._scale)
        self._overflowed = {**self._overflowed, key: overflowed}

    def step(self, optimizer: Optimizer) -> None:
        """Unscale the gradients, and call `optimizer.step()` if they are finite on all ranks."""
        if not self._enable:
            optimizer.step()
        elif not self._overflows(optimizer):
            optimizer.step()

    def _overflows(self, optimizer: Optimizer) -> Tensor:
        """Whether to skip the step that is now due."""
        key = id(optimizer)
        if key not in self._overflowed or key in self._stepped:
            self.unscale_(optimizer)
        overflowed = self._overflowed[key]
        if self._is_dynamic:
            self._stepped = (*self._stepped, key)
        else:  # A fixed scale needs no `update`.
            self._overflowed = {k: found for k, found in self._overflowed.items() if k != key}
        return overflowed

    def minimize(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        """`step` and then `update`. It takes the scaled loss, as `optimizer.minimize` does."""
        if not self._enable:
            optimizer.minimize(*args, **kwargs)
            return
        if building_by_hand():
            raise NotImplementedError("GradScaler needs eager mode or to_static, to skip a step.")
        if not self._overflows(optimizer):
            optimizer.minimize(*args, **kwargs)
        self.update()

    def update(self) -> None:
        """Adjust the scale by whether any optimizer has had to skip its step."""
        found = list(self._overflowed.values())
        if not found:
            return
        self._overflowed, self._stepped = {}, ()
        if not self._is_dynamic:
            return
        overflowed = found[0]
        for also in found[1:]:
            overflowed = overflowed | also
        with uncast():
            good = where(overflowed, 0, self._incr_count + 1)
            bad = where(overflowed, self._decr_count + 1, 0)
            grows, shrinks = good >= self._incr_every_n_steps, bad >= self._decr_every_n_nan_or_inf
            larger = self._scale * self._incr_ratio
            smaller = (self._scale * self._decr_ratio).clip(min=_LEAST_SCALE)
            unless_shrunk = where(grows & isfinite(larger), larger, self._scale)
            self._scale.set_value(where(shrinks, smaller, unless_shrunk))
            self._incr_count.set_value(where(grows, 0, good))
            self._decr_count.set_value(where(shrinks, 0, bad))

    def is_enable(self) -> bool:
        """Return whether the loss is scaled."""
        return self._enable

    def is_use_dynamic_loss_scaling(self) -> bool:
        """Return whether `update` changes the scale."""
        return self._is_dynamic

    def get_init_loss_scaling(self) -> float:
        """Return the scale that was last set or loaded. `state_dict` has the present one."""
        return self._init_loss_scaling

    def set_init_loss_scaling(self, new_init_loss_scaling: float) -> None:
        """Start again from this scale."""
        _check_between("init_loss_scaling", new_init_loss_scaling, 0, 2.0**128)
        self._init_loss_scaling = float(new_init_loss_scaling)
        self._scale.fill_(self._init_loss_scaling)

    def get_incr_ratio(self) -> float:
        """Return the factor by which the scale grows."""
        return self._incr_ratio

    def set_incr_ratio(self, new_incr_ratio: float) -> None:
        """Set the factor by which the scale grows."""
        _check_between("incr_ratio", new_incr_ratio, 1, math.inf)
        self._incr_ratio = float(new_incr_ratio)

    def get_decr_ratio(self) -> float:
        """Return the factor by which the scale shrinks."""
        return self._decr_ratio

    def set_decr_ratio(self, new_decr_ratio: float) -> None:
        """Set the factor by which the scale shrinks."""
        _check_between("decr_ratio", new_decr_ratio, 0, 1)
        self._decr_ratio = float(new_decr_ratio)

    def get_incr_every_n_steps(self) -> int:
        """Return after how many good steps in a row the scale grows."""
        return self._incr_every_n_steps

    def set_incr_every_n_steps(self, new_incr_every_n_steps: int) -> None:
        """Set after how many good steps in a row the scale grows."""
        _check_between("incr_every_n_steps", new_incr_every_n_steps, 0, math.inf)
        self._incr_every_n_steps = int(new_incr_every_n_steps)

    def get_decr_every_n_nan_or_inf(self) -> int:
        """Return after how many skipped steps in a row the scale shrinks."""
        return self._decr_every_n_nan_or_inf

    def set_decr_every_n_nan_or_inf(self, new_decr_every_n_nan_or_inf: int) -> None:
        """Set after how many skipped steps in a row the scale shrinks."""
        _check_between("decr_every_n_nan_or_inf", new_decr_every_n_nan_or_inf, 0, math.inf)
        self._decr_every_n_nan_or_inf = int(new_decr_every_n_nan_or_inf)

    def state_dict(self) -> dict[str, Any]:
        """Return the scale, as an array of one element, the counts and the settings."""
        if not self._enable:
            return {}
        return {
            "scale": self._scale.numpy().reshape(1),
            "incr_ratio": self._incr_ratio,
            "decr_ratio": self._decr_ratio,
            "incr_every_n_steps": self._incr_every_n_steps,
            "decr_every_n_nan_or_inf": self._decr_every_n_nan_or_inf,
            "incr_count": int(self._incr_count),
            "decr_count": int(self._decr_count),
            "use_dynamic_loss_scaling": self._is_dynamic,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take on the result of `state_dict`, unless this scaler is disabled."""
        if not self._enable:
            return
        if not state_dict:
            raise RuntimeError("The state dict is empty, as that of a disabled GradScaler is.")
        if missing := [key for key in self.state_dict() if key not in state_dict]:
            raise ValueError(f"This state does not fit a GradScaler: it lacks {missing}.")
        self.set_init_loss_scaling(np.asarray(state_dict["scale"]).item())
        self.set_incr_ratio(state_dict["incr_ratio"])
        self.set_decr_ratio(state_dict["decr_ratio"])
        self.set_incr_every_n_steps(state_dict["incr_every_n_steps"])
        self.set_decr_every_n_nan_or_inf(state_dict["decr_every_n_nan_or_inf"])
        self._incr_count.fill_(int(state_dict["incr_count"]))
        self._decr_count.fill_(int(state_dict["decr_count"]))
        self._is_dynamic = bool(state_dict["use_dynamic_loss_scaling"])


def _check_between(name: str, value: float, low: float, high: float) -> None:
    if not low < value < high:
        below = "" if high == math.inf else f" and below {high:g}"
        raise ValueError(f"{name} must be above {low}{below}, not {value}.")
