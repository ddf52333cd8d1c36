"""How a converted block says that it left by `break`, `continue` or `return`.

A block that runs to its end returns None. While staging, an operator may also return an object of
the stager's own for "perhaps jumped", so converted code only ever passes a jump on.
"""

from __future__ import annotations

import enum
from typing import Any, Final


class LoopJump(enum.Enum):
    """A jump that the innermost loop consumes."""

    BREAK = "break"
    CONTINUE = "continue"


BREAK: Final = LoopJump.BREAK
CONTINUE: Final = LoopJump.CONTINUE


class Return:
    """A jump out of the function, with its result."""

    __slots__ = ("value",)

    def __init__(self, value: Any = None) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"Return({self.value!r})"
