"""The statements that `static.nn` stands for. This module is converted like the user's code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


def first_that_holds(pairs: Sequence[Any], default: Callable[[], Any]) -> Any:
    for test, function in pairs:
        if test:
            return function()
    return default()


def loop(test: Callable[..., Any], body: Callable[..., Any], given: Sequence[Any]) -> list[Any]:
    carried = tuple(given)
    while test(*carried):
        result = body(*carried)
        carried = tuple(result) if isinstance(result, (list, tuple)) else (result,)
        if len(carried) != len(given):
            raise ValueError("while_loop's body must return as many values as loop_vars has.")
    return list(carried)
