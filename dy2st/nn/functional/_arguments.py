"""What public functions take beyond their signatures: NumPy arrays, and second keyword names."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from dy2st.tensor.engine.promotion import as_tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])


def takes_arrays(function: _Function) -> _Function:
    """Let a NumPy array stand for each argument that is annotated as a Tensor."""
    code, hints = function.__code__, function.__annotations__
    names = code.co_varnames[: code.co_argcount]
    tensors = {name: at for at, name in enumerate(names) if hints[name].startswith("Tensor")}
    tensors.pop("out", None)  # a result written to a temporary would be lost

    @functools.wraps(function)
    def converting(*args: Any, **kwargs: Any) -> Any:
        for name, position in tensors.items():
            given = args[position] if position < len(args) else kwargs.get(name)
            if not isinstance(given, (np.ndarray, list, tuple)):
                continue
            if not isinstance(given, np.ndarray):
                raise TypeError(f"{name} must be a Tensor, not a {type(given).__name__}.")
            if position < len(args):
                args = (*args[:position], as_tensor(given), *args[position + 1 :])
            else:
                kwargs[name] = as_tensor(given)
        return function(*args, **kwargs)

    return cast("_Function", converting)
