"""The signature of a call: all that a function can see of it, short of its tensors' elements."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from dy2st.tensor.engine.size import Size
from dy2st.tensor.tensor import Tensor

_PLAIN = frozenset({int, bool, str, type(None), type(...), type, FunctionType})


def describe(
    arguments: Iterable[Any], parts: list[Any], values: list[Any], sharded: bool = False
) -> bool:
    """Add the arguments' signature to `parts`, and their tensors to `values`, if they have one.

    Unless `sharded`, a tensor with a layout has none.
    """
    for argument in arguments:
        if isinstance(argument, Tensor):
            value = argument._read()
            if value.layout is not None:
                if not sharded:
                    return False
                # Meshes that differ only in their names are equal, but results keep the names.
                parts += value.layout, value.layout.mesh._names
            values.append(value)
            parts += value.type, value.requires_grad
        elif (kind := type(argument)) in _PLAIN or isinstance(argument, np.dtype):
            parts += kind, argument
        elif kind is float:
            parts += kind, argument or repr(argument)  # since 0.0 == -0.0
        elif kind in (tuple, list, Size, slice):
            items = (argument.start, argument.stop, argument.step) if kind is slice else argument
            parts += kind, len(items)
            if not describe(items, parts, values, sharded):
                return False
        else:
            return False
    return True


def call_on_stand_ins(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    stand_ins: Iterator[Tensor],
) -> Any:
    """Call `function` with each tensor replaced, in the order in which `describe` lists them."""

    def replaced(argument: Any) -> Any:
        if isinstance(argument, Tensor):
            return next(stand_ins)
        if type(argument) is slice:
            return slice(*map(replaced, (argument.start, argument.stop, argument.step)))
        if type(argument) in (tuple, list, Size):
            return type(argument)(map(replaced, argument))
        return argument

    return function(*[*map(replaced, args)], **{k: replaced(v) for k, v in kwargs.items()})
