"""Private methods of Paddle's tensors, which loaders and optimizers of the zoos call."""

from __future__ import annotations

from typing import Any

from dy2st.tensor import Tensor
from dy2st.tensor.engine.places import Device, to_device


class Storage:
    """What `get_tensor()` gives: the data, apart from its gradient."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._tensor.__array__(dtype, copy)

    def set(self, array: Any, place: Device = None, zero_copy: bool = False) -> None:
        self._tensor.data = Tensor(array, place)

    def _share_data_with(self, other: Storage) -> None:
        """Take on its values. Later writes to one do not show in the other."""
        self._tensor.data = other._tensor

    def _clear(self) -> None:
        """The memory goes when the tensor does."""


_METHODS = {
    "value": lambda self: self,
    "get_tensor": lambda self: Storage(self),
    "_copy_to": lambda self, place, blocking: to_device(self.detach().clone(), place),
    "_grad_ivar": lambda self: self.grad,
    "_is_initialized": lambda self: True,  # A lazy parameter fills itself when it is first read.
    "_numel": lambda self: self.size,
    "is_dense": lambda self: True,
    "is_selected_rows": lambda self: False,
    "is_sparse": lambda self: False,
}


def add_to_tensor() -> None:
    for name, method in _METHODS.items():
        if not hasattr(Tensor, name):
            setattr(Tensor, name, method)
