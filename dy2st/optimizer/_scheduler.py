"""The base class of learning-rate schedules, and the tensor that carries a rate to the update."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from dy2st.tensor import Tensor, zeros
from dy2st.tensor.engine.journal_hooks import lasting


class LRScheduler:
    """A learning rate that depends on `last_epoch`. A subclass defines `get_lr`.

    Optimizers read the rate from a 0-d tensor, which is rewritten whenever `last_lr` is set. So a
    compiled step follows the schedule without being staged again.
    """

    _rate_tensor: Tensor
    _rate_number: float

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Not in `__init__`, which a subclass with a `step` of its own may never call.
        self = super().__new__(cls)
        self._rate_tensor = lasting(zeros)([], "float64")
        return self

    def __init__(
        self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.base_lr = checked_rate(learning_rate)
        self.last_lr = self.base_lr
        self.last_epoch = last_epoch
        self.verbose = verbose
        self.step()

    @property
    def last_lr(self) -> float:
        """The current learning rate."""
        return self._rate_number

    @last_lr.setter
    def last_lr(self, rate: float) -> None:
        self._rate_number = rate
        lasting(self._rate_tensor.fill_)(rate)

    def __call__(self) -> float:
        """Return the current learning rate."""
        return self._rate_number

    def get_lr(self) -> float:
        """Compute the learning rate for `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr().")

    def step(self, epoch: int | None = None) -> None:
        """Move to the next epoch, or to `epoch`."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.last_lr = float(self.get_lr())
        if self.verbose:
            print("Epoch", self.last_epoch, "has the learning rate", self._rate_number)

    def state_keys(self) -> None:
        """Set `self.keys` to the names of the attributes that `state_dict` saves."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        """Return the schedule's position, as plain values."""
        self.state_keys()
        return {key: getattr(self, key) for key in self.keys}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from the result of `state_dict`."""
        self.state_keys()
        missing = [key for key in self.keys if key not in state_dict]
        if missing:
            raise ValueError(f"The state of {type(self).__name__} lacks {', '.join(missing)}.")
        for key in self.keys:
            setattr(self, key, state_dict[key])

    set_dict = set_state_dict


def checked_rate(rate: float) -> float:
    """Return `rate` as a float, if it can be a learning rate."""
    if not isinstance(rate, Tensor) and not hasattr(rate, "__float__"):
        raise TypeError(f"The learning rate must be a number, not {type(rate).__name__}.")
    value = float(rate)
    if not value >= 0:
        raise ValueError("The learning rate must be zero or more.")
    return value
