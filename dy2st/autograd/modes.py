"""Turning the recording of gradients on and off."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, overload

from dy2st.tensor.engine.journal_hooks import converted, replaced
from dy2st_core.ir import context

_Function = TypeVar("_Function", bound=Callable[..., Any])


def is_grad_enabled() -> bool:
    """Return whether ops are recorded for backward, in this thread."""
    return context.grad_enabled


class Mode:
    """A context manager, and a decorator, under which a setting of this thread has a value."""

    def __init__(self, value: object, setting: str = "grad_enabled") -> None:
        self._setting, self._value = setting, value
        self._outer: list[object] = []

    def __enter__(self) -> None:
        self._outer.append(getattr(context, self._setting))
        setattr(context, self._setting, self._value)

    def __exit__(self, *exception: object) -> None:
        setattr(context, self._setting, self._outer.pop())

    def __call__(self, function: _Function) -> _Function:
        setting = context, self._setting, self._value

        def call(*args: Any, **kwargs: Any) -> Any:
            with replaced(setting):
                return converted(function)(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from _resumed_under(setting, converted(function)(*args, **kwargs)))

        wrapper = generate if inspect.isgeneratorfunction(function) else call
        return functools.wraps(function)(wrapper)  # type: ignore[return-value]


def _resumed_under(
    setting: tuple[Any, str, Any], steps: Generator[Any, Any, Any]
) -> Generator[Any, Any, Any]:
    """The mode holds while the generator runs, and not while its caller does."""
    resume: Callable[[Any], Any] = steps.send
    sent: Any = None
    while True:
        try:
            with replaced(setting):
                item = resume(sent)
        except StopIteration as stop:
            return stop.value
        try:
            resume, sent = steps.send, (yield item)
        except BaseException as error:
            resume, sent = steps.throw, error


@overload
def no_grad() -> Mode: ...
@overload
def no_grad(func: _Function) -> _Function: ...
def no_grad(func: Any = None) -> Any:
    """Record nothing for backward, in a `with` block or in a decorated function."""
    return Mode(False) if func is None else Mode(False)(func)


@overload
def enable_grad() -> Mode: ...
@overload
def enable_grad(func: _Function) -> _Function: ...
def enable_grad(func: Any = None) -> Any:
    """Record for backward again, in a `with` block or in a decorated function."""
    return Mode(True) if func is None else Mode(True)(func)


class set_grad_enabled(Mode):
    """Turn recording on or off at once. As a `with` block or a decorator, only for its extent."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        if not self._outer:
            super().__enter__()

    def __call__(self, function: _Function) -> _Function:
        if self._outer:
            self.__exit__()
        return super().__call__(function)
