"""The control flow behind `flow`. This module is converted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def loop(count: Any, make: Callable[[Any], Any], join: Callable[[Any], Any] | None) -> Any:
    items = [make(index) for index in range(count)]
    return items if join is None else join(items)


def branch(holds: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    return then() if holds else otherwise()
