"""The second names that Paddle 3 gives some keywords, after PyTorch's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


def also(**aliases: str) -> Callable[[_Function], _Function]:
    """Let a function take other keywords for its own, as in `@also(dim="axis")`."""

    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        def renamed(*args: Any, **kwargs: Any) -> Any:
            for alias in kwargs.keys() & aliases.keys():
                if aliases[alias] in kwargs:
                    raise TypeError(f"Give {aliases[alias]} or {alias}, not both.")
                kwargs[aliases[alias]] = kwargs.pop(alias)
            return function(*args, **kwargs)

        return cast("_Function", renamed)

    return decorate
