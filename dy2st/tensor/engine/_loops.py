"""The loops behind `repeating`. This module is converted, so a staged count stages one loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def run(count: Any, make: Callable[[Any], Any], join: Callable[[Any], Any] | None = None) -> Any:
    items = [make(index) for index in range(count)]
    return items if join is None else join(items)
