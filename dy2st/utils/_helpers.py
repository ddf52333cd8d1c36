"""Optional imports, deprecation, and nested lists, tuples and dicts."""

from __future__ import annotations

import functools
import importlib
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from dy2st._nested import leaves, map_leaves


def try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    """Import a module, or raise an ImportError with this message."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ImportError(err_msg or f"{module_name} is needed here. Install it.") from error


def deprecated(
    update_to: str = "", since: str = "", reason: str = "", level: int = 0
) -> Callable[[Any], Any]:
    """Mark a function as deprecated. A call warns at `level` 1, and raises at 2."""

    def decorate(function: Any) -> Any:
        parts = (since and f" since {since}", update_to and f"; use {update_to}")
        message = f"{function.__name__} is deprecated{''.join(parts)}. {reason}".strip()

        @functools.wraps(function)
        def marked(*args: Any, **kwargs: Any) -> Any:
            if level == 2:
                raise RuntimeError(message)
            warnings.warn(message, DeprecationWarning, stacklevel=2)
            return function(*args, **kwargs)

        return marked if level else function

    return decorate


def flatten(nest: Any) -> list[Any]:
    """Return the leaves of nested lists, tuples and dicts, the last in the order of their keys."""
    if isinstance(nest, dict):
        nest = [nest[key] for key in sorted(nest)]
    if not isinstance(nest, (list, tuple)):
        return [nest]
    return [leaf for item in nest for leaf in flatten(item)]


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    """Undo `flatten`: return `structure` with these for its leaves."""
    numbers = iter(range(count := len(list(leaves(structure)))))
    if count != len(flat_sequence):
        raise ValueError(f"The structure has {count} leaves, not {len(flat_sequence)}.")
    numbered = map_leaves(lambda _: next(numbers), structure)
    items = dict(zip(flatten(numbered), flat_sequence, strict=True))
    return map_leaves(lambda number: items[number], numbered)


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """Call `func` on the corresponding leaves of these structures, and nest the results alike."""
    results = [func(*items) for items in zip(*map(flatten, structure), strict=True)]
    return pack_sequence_as(structure[0], results)
