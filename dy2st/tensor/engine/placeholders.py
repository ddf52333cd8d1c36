"""What stands in a string for a value that only the run knows."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from dy2st.tensor.engine import printing

OPENING = "\N{MATHEMATICAL LEFT WHITE SQUARE BRACKET}staged "
CLOSING = "\N{MATHEMATICAL RIGHT WHITE SQUARE BRACKET}"
PLACEHOLDER = re.compile(rf"{OPENING}(\d+){CLOSING}")


@dataclass(frozen=True)
class Field:
    """How a value is shown, in a form that a saved Program can keep.

    number    `format(value, spec)`, of its one element
    percent   `spec % value`, likewise
    tensor    as a tensor prints, with `spec` for its details
    numbers   a list of run-time length, as Python prints it
    """

    kind: str
    spec: str = ""

    def __call__(self, held: Any) -> str:
        if self.kind == "tensor":
            return printing.describe(held, self.spec)
        if self.kind == "numbers":
            return str([array.item() for array in held.elements()])
        return self.spec % held.item() if self.kind == "percent" else format(held.item(), self.spec)


def without_placeholders(text: str) -> str:
    return PLACEHOLDER.sub("?", text)


def hide_placeholders(error: BaseException) -> None:
    """Show `?` in an error that no run will fill in, and in those that led to it."""

    def hidden(part: object) -> object:
        return without_placeholders(part) if type(part) is str else part

    seen: set[int] = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        seen.add(id(cause))
        cause.args = tuple(map(hidden, cause.args))
        vars(cause).update({name: hidden(part) for name, part in vars(cause).items()})
        cause = cause.__cause__ or cause.__context__
