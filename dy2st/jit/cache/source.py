"""Writes the small Python functions that run on every compiled call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Source:
    """The text holds only generated names and ints: every object goes in by `name`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[int, str] = {}
        self._scope: dict[str, Any] = {"__name__": __name__}

    def name(self, thing: Any) -> str:
        if id(thing) not in self._names:
            self._names[id(thing)] = f"c{len(self._names)}"
            self._scope[self._names[id(thing)]] = thing
        return self._names[id(thing)]

    def assign(self, expression: str) -> str:
        variable = f"v{len(self.lines)}"
        self.lines.append(f"{variable} = {expression}")
        return variable

    def function(self, parameters: str) -> Callable[..., Any]:
        text = "\n    ".join([f"def generated({parameters}):", *self.lines])
        exec(compile(text, "<dy2st>", "exec"), self._scope)
        return self._scope.pop("generated")  # type: ignore[no-any-return]
