"""What public functions take beyond their signatures: NumPy arrays, and second keyword names."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import numpy as np

from dy2st.nn._checks import DEFAULT_FORMAT
from dy2st.tensor.engine.autocast import autocasting
from dy2st.tensor.engine.promotion import as_tensor
from dy2st.tensor.functions.arguments import variant

_Function = TypeVar("_Function", bound=Callable[..., Any])
_P = ParamSpec("_P")
_R = TypeVar("_R")

_INPUTS = {1: "signals", 2: "images", 3: "volumes"}
_SIZES = {1: "length", 2: "height, width", 3: "depth, height, width"}


def takes_arrays(function: _Function) -> _Function:
    """Let a NumPy array stand for each argument that is annotated as a Tensor."""
    bare = inspect.unwrap(function)
    code, hints = bare.__code__, bare.__annotations__
    names = code.co_varnames[inspect.ismethod(bare) : code.co_argcount]  # of a `variant`, too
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


@functools.cache  # A function may have two names.
def published(function: Any) -> Any:
    """`function` under `auto_cast`; and with `takes_arrays`, unless it is wrapped or in place."""
    name, home = function.__name__, function.__module__
    if not home.startswith(__package__):  # one of `dy2st`, which is published already
        return function
    is_ready = hasattr(function, "__wrapped__") or name.endswith("_")
    family = home.rpartition(".")[2]
    public = autocasting(function if is_ready else takes_arrays(function), name, family)
    setattr(sys.modules[home], name, public)  # where pickle looks for it
    return public


def spatial(
    family: Callable[Concatenate[int, _P], _R],
    axes: int,
    name: str,
    wrap: Callable[[Any], Any] = takes_arrays,
) -> Callable[_P, _R]:
    """The public form of `family` for `axes` spatial axes. Its docstring is their template."""
    doc = (family.__doc__ or "").format(n=axes, inputs=_INPUTS[axes], sizes=_SIZES[axes])
    return variant(name, family, axes, doc, wrap, data_format=DEFAULT_FORMAT[axes])
