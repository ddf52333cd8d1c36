"""`to_static` and its switches."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from dy2st import convert
from dy2st.jit.build_strategy import BuildStrategy
from dy2st.jit.function import StaticFunction, Switch
from dy2st.nn import Layer

_Layer = TypeVar("_Layer", bound=Layer)
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Specs = Sequence[Any] | None


@overload
def to_static(  # type: ignore[overload-overlap]
    function: _Layer,
    input_spec: _Specs = ...,
    build_strategy: BuildStrategy | None = ...,
    backend: str | None = ...,
    *,
    full_graph: bool = ...,
) -> _Layer: ...
@overload
def to_static(
    function: Callable[..., Any],
    input_spec: _Specs = ...,
    build_strategy: BuildStrategy | None = ...,
    backend: str | None = ...,
    *,
    full_graph: bool = ...,
) -> StaticFunction: ...
@overload
def to_static(
    function: None = ...,
    input_spec: _Specs = ...,
    build_strategy: BuildStrategy | None = ...,
    backend: str | None = ...,
    *,
    full_graph: bool = ...,
) -> Callable[[Any], Any]: ...
def to_static(
    function: Any = None,
    input_spec: _Specs = None,
    build_strategy: BuildStrategy | None = None,
    backend: str | None = "CINN",
    *,
    full_graph: bool = True,
) -> Any:
    """Compile a function or a method; or a layer's `forward`, in which case the layer is returned.

    `input_spec` has an `InputSpec` for each leading argument whose sizes may change between calls.
    Code that cannot be staged raises `StagingError`; with `full_graph=False` it warns once and
    runs eagerly. `backend` takes Paddle's two values, and both mean generated code.
    """
    if not isinstance(build_strategy, BuildStrategy | None) or backend not in (None, "CINN"):
        raise NotImplementedError("to_static takes no other build_strategy, and no other backend.")
    if input_spec is not None and not isinstance(input_spec, (list, tuple)):
        raise TypeError(f"input_spec must be a list or a tuple, not {type(input_spec).__name__}.")
    if function is None:
        return functools.partial(to_static, input_spec=input_spec, full_graph=full_graph)
    if isinstance(function, Layer):
        vars(function)["forward"] = to_static(function.forward, input_spec, full_graph=full_graph)
        return function
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(to_static(function.__func__, input_spec, full_graph=full_graph))
    if isinstance(function, StaticFunction):
        function = function.dygraph_function
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"to_static takes a function, a method or a layer, not {function!r}.")
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        raise TypeError("to_static cannot compile a generator or a coroutine: return a list.")
    convert.remember_source(function)
    return StaticFunction(function, input_spec, full_graph)


def not_to_static(func: _Function | None = None) -> Any:
    """Leave a function unconverted. Its tensor ops are still staged, but not its control flow."""
    if func is None:
        return not_to_static
    vars(getattr(func, "__func__", func))["_not_to_static"] = True
    return func


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, every compiled function runs eagerly, as for debugging."""
    if not isinstance(enable_to_static_bool, bool):
        raise TypeError(f"enable_to_static takes a bool, not {enable_to_static_bool!r}.")
    Switch.enabled = enable_to_static_bool
