"""Automatic mixed precision, which is not supported. Code that switches it off still runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

__all__ = ["GradScaler", "auto_cast", "decorate"]


def _refuse(name: str) -> NoReturn:
    raise NotImplementedError(
        f"amp.{name} is not supported: dy2st computes in float32 and float64. Remove it."
    )


def auto_cast(
    enable: bool = True,
    custom_white_list: Iterable[str] | None = None,
    custom_black_list: Iterable[str] | None = None,
    level: str = "O1",
    dtype: str = "float16",
    use_promote: bool = True,
) -> contextlib.AbstractContextManager[None]:
    """Return a context that does nothing if `enable` is False or `level` is "O0"; else raise."""
    if enable and level.upper() != "O0":
        _refuse("auto_cast")
    return _unchanged()


@contextlib.contextmanager
def _unchanged() -> Iterator[None]:
    yield


def decorate(*args: Any, **kwargs: Any) -> NoReturn:
    """Refuse to cast a model to half precision."""
    _refuse("decorate")


def GradScaler(*args: Any, **kwargs: Any) -> NoReturn:
    """Refuse to scale a loss, which only half precision needs."""
    _refuse("GradScaler")
