"""Strings that show staged values. They hold placeholders, which the run fills in."""

from __future__ import annotations

import contextlib
import itertools
import operator
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, TextIO, TypeAlias

from dy2st.tensor.engine.placeholders import CLOSING, OPENING, PLACEHOLDER, Field
from dy2st_core.ir import StagingError, Value

# What only the run can make: staged values, and a function from their arrays to it
LateValue: TypeAlias = tuple[Sequence[Value], Callable[..., Any]]


def is_staged_text(value: Any) -> bool:
    return type(value) is str and OPENING in value


def may_be_empty(value: Any) -> bool:
    return is_staged_text(value) and not PLACEHOLDER.sub("", value)


def refuse_staged_text(*values: Any) -> None:
    if any(map(is_staged_text, values)):
        raise StagingError(
            "This string shows a value that only the run knows, so Python cannot look into it.",
            "Such a string can be joined to others, printed, raised, stored or returned.",
        )


def together(parts: Sequence[LateValue]) -> LateValue:
    """The list of `parts`. Its function holds on to none of the staged values."""
    makers = [(len(values), make) for values, make in parts]

    def make_all(*arrays: Any) -> list[Any]:
        remaining = iter(arrays)
        return [make(*itertools.islice(remaining, count)) for count, make in makers]

    return [value for values, _ in parts for value in values], make_all


class Texts:
    def __init__(self) -> None:
        self._fields: list[LateValue] = []
        self.as_data = False  # for a saved Program, which can keep only a Field

    def placeholder(self, values: Sequence[Value], show: Callable[..., str]) -> str:
        self._fields.append((values, show))
        return f"{OPENING}{len(self._fields) - 1}{CLOSING}"

    def template(self, text: str) -> LateValue:
        """The values that `text` shows, and a function from their arrays to the true string."""
        first, *rest = PLACEHOLDER.split(text)
        values, show = together([self._fields[int(number)] for number in rest[::2]])

        def render(*arrays: Any) -> str:
            return first + "".join(map(operator.add, show(*arrays), rest[1::2]))

        return values, render

    def pieces(self, text: str) -> tuple[list[Value], tuple[str | Field, ...]]:
        """`template` as plain data, with `?` for what no Field can show."""
        first, *rest = PLACEHOLDER.split(text)
        values: list[Value] = []
        pieces: list[str | Field] = [first]
        for number, after in zip(rest[::2], rest[1::2], strict=True):
            shown, show = self._fields[int(number)]
            values += shown if isinstance(show, Field) else ()
            pieces += [show if isinstance(show, Field) else "?", after]
        return values, tuple(filter(None, pieces))


class _Printed(threading.local):
    characters = 0


printed = _Printed()  # by compiled code, to standard output


class _Skipping:
    def __init__(self, stream: TextIO, characters: int) -> None:
        self._stream, self._left = stream, characters

    def write(self, text: str) -> int:
        skipped = min(self._left, len(text))
        self._left -= skipped
        return skipped + self._stream.write(text[skipped:])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def skipping_output(characters: int) -> contextlib.AbstractContextManager[Any]:
    """Swallow what a failed call has printed already, while it runs again eagerly."""
    if not characters:
        return contextlib.nullcontext()
    return contextlib.redirect_stdout(_Skipping(sys.stdout, characters))
