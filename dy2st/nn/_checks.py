"""Checks of arguments that layers, functions and optimizers share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2st.tensor import Tensor
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.places import is_current
from dy2st.tensor.functions.arguments import require, shown

_INTEGERS = (int, np.integer)

Sizes = int | Sequence[int]
DEFAULT_FORMAT = {1: "NCL", 2: "NCHW", 3: "NCDHW"}  # by the number of spatial axes


def check_positive(**values: float) -> None:
    """Raise unless each named value is above zero."""
    for name, value in values.items():
        if not value > 0:
            raise ValueError(f"{name} must be positive, not {value}.")


def refuse(owner: str, **requested: object) -> None:
    """Raise if any of the named options, which dy2st does not have, was asked for."""
    for name, value in requested.items():
        if value:
            raise NotImplementedError(f"{owner}: the argument {name} is not supported.")


def check_device(device: object) -> None:
    """Layers are made on the current device."""
    named = device if isinstance(device, (list, tuple)) else [device]
    if not all(each is None or is_current(each) for each in named):
        raise NotImplementedError(
            f"device={device!r} is not supported here. Choose the device with dy2st.set_device."
        )


def per_axis(name: str, value: Any, count: int, minimum: int | None = 1) -> tuple[int, ...]:
    """Spell out an argument that is one integer for all spatial axes, or one for each."""
    items = list(value) if isinstance(value, (list, tuple, np.ndarray)) else [value]
    if len(items) == 1:
        items *= count
    if len(items) != count or not all(
        isinstance(item, _INTEGERS) and (minimum is None or item >= minimum) for item in items
    ):
        bound = "" if minimum is None else f", each at least {minimum}"
        raise ValueError(f"{name} must be one integer or {count}{bound}, not {value!r}.")
    return tuple(int(item) for item in items)


def sizes_differ(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two shapes that should be equal are known to differ.

    Sizes that only the run knows are checked then, or a 1 among them would silently broadcast.
    """
    if len(first) != len(second):
        return True
    verdicts = [a == b for a, b in zip(first, second, strict=True)]
    if not all(verdict for verdict in verdicts if not isinstance(verdict, Number)):
        return True
    for verdict in verdicts:
        require(verdict, ValueError, "Two sizes that must be equal differ at run time.")
    return False


def static_size(owner: str, x: Tensor, axis: int) -> int:
    """The size of an axis that must be known while staging."""
    size = x.shape[axis]
    if not isinstance(size, int):
        raise ValueError(
            f"{owner} needs a fixed size for axis {axis} of its input, whose shape is {shown(x)}."
        )
    return size
