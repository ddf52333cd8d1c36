"""Checks of arguments that layers, functions and optimizers share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2st.tensor import Tensor
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.places import is_current
from dy2st.tensor.functions.arguments import as_size, as_sizes, both, require
from dy2st_core.ir.dtypes import is_int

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


def positive(name: str, value: Any) -> Any:
    """An integer argument that must be above zero, as an int, or a Number if the run decides it."""
    size = as_size(value)
    require(size > 0, ValueError, lambda: f"{name} must be positive, not {size}.")
    return size


def spelt_out(name: str, value: Any, count: int) -> list[Any]:
    """The items of an argument that is one number for all spatial axes, or one for each."""
    if isinstance(value, (Tensor, np.ndarray)) and value.ndim:
        if isinstance(length := value.shape[0], Number):
            message = f"{name} must be one number or {count}."
            require((length == 1) | (length == count), ValueError, message)
            return [value[index % length] for index in range(count)]
    elif not isinstance(value, (list, tuple)):
        return [value] * count
    return [*value] * count if len(value) == 1 else [*value]


def per_axis(name: str, value: Any, count: int, minimum: int | None = 1) -> tuple[int, ...]:
    """Spell out an argument that is one integer for all spatial axes, or one for each.

    Those that the run decides are Numbers.
    """
    if type(value) is int and (minimum is None or value >= minimum):
        return (value,) * count
    items = spelt_out(name, value, count)

    def message() -> str:
        bound = "" if minimum is None else f", each at least {minimum}"
        return f"{name} must be one integer or {count}{bound}, not {value!r}."

    require(len(items) == count and all(map(_is_integer, items)), ValueError, message)
    sizes: list[Any] = as_sizes(items)
    if minimum is not None:
        require(both(*[size >= minimum for size in sizes]), ValueError, message)
    return tuple(sizes)


def _is_integer(item: Any) -> bool:
    if isinstance(item, Tensor):
        return is_int(item.dtype)
    if isinstance(item, Number):
        return item.python_type is not float
    return isinstance(item, _INTEGERS)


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
