"""What a saved Program prints and raises, as plain data: a file cannot hold a closure.

A message is `pieces`: strings, and a `Field` for each of the op's operands, in their order.
"""

from __future__ import annotations

import logging
import sys
import warnings
from dataclasses import dataclass
from typing import Any, TypeAlias

from dy2st.jit.state.text import printed
from dy2st.tensor.engine.placeholders import Field
from dy2st_core.ops.effects import Failure

Pieces: TypeAlias = tuple[str | Field, ...]
STREAMS = ("stdout", "stderr", "warning", "log")


def _rendered(pieces: Pieces, arrays: tuple[Any, ...]) -> str:
    remaining = iter(arrays)
    return "".join(p if isinstance(p, str) else p(next(remaining)) for p in pieces)


@dataclass(frozen=True)
class Printing:
    """The `write` of a `print` op."""

    pieces: Pieces
    stream: str  # one of STREAMS
    category: type[Warning] = UserWarning
    logger: str = ""
    level: int = 0

    def __call__(self, *arrays: Any) -> None:
        text = _rendered(self.pieces, arrays)
        if self.stream == "warning":
            warnings.warn(text, self.category, stacklevel=1)
        elif self.stream == "log":
            logging.getLogger(self.logger).log(self.level, "%s", text)
        else:
            print(text, end="", file=getattr(sys, self.stream), flush=True)
            printed.characters += len(text) if self.stream == "stdout" else 0

    def __str__(self) -> str:
        return self.stream


@dataclass(frozen=True)
class Raising:
    """The `error` of a `check` op that shows values."""

    pieces: Pieces
    kind: type[BaseException]

    def __call__(self, *arrays: Any) -> BaseException:
        return self.kind(_rendered(self.pieces, arrays))

    @property
    def failure(self) -> Failure:
        """The same with `?` for each value."""
        return Failure(self.kind, "".join(p if isinstance(p, str) else "?" for p in self.pieces))

    def __str__(self) -> str:
        return str(self.failure)
