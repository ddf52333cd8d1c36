"""Python's control flow as functions of blocks. A readable dump imports this as `_jst`.

Nothing here hands over to a stager, which could not see what an uninstrumented block does.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, Final, TypeAlias, TypeVar

# How a block left: None if it ran to its end, BREAK, CONTINUE or a Return. A stager has an object
# of its own for "perhaps jumped", so converted code only ever passes a jump on.
Jump: TypeAlias = Any
Block: TypeAlias = Callable[[], Jump]
Thunk: TypeAlias = Callable[[], Any]

_Function = TypeVar("_Function", bound=Callable[..., Any])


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


def if_(test: Any, then: Block, orelse: Block | None = None) -> Jump:
    """`if test: then() else: orelse()`."""
    if test:
        return then()
    return None if orelse is None else orelse()


def while_(test: Thunk, body: Block, orelse: Block | None = None) -> Jump:
    """`while test(): body() else: orelse()`. Consumes the body's BREAK and CONTINUE."""
    while test():
        jump = body()
        if jump is not None and jump is not CONTINUE:
            return None if jump is BREAK else jump
    return None if orelse is None else orelse()


def for_(iterable: Any, body: Callable[[Any], Jump], orelse: Block | None = None) -> Jump:
    """`for item in iterable: body(item) else: orelse()`. Consumes BREAK and CONTINUE likewise."""
    for item in iterable:
        jump = body(item)
        if jump is not None and jump is not CONTINUE:
            return None if jump is BREAK else jump
    return None if orelse is None else orelse()


def run(*parts: Block) -> Jump:
    """Run blocks in turn, until one jumps."""
    for part in parts:
        if (jump := part()) is not None:
            return jump
    return None


def resume(jump: Jump, part: Block) -> Jump:
    """Run `part`, the `else` of a `try`, unless the body jumped."""
    return part() if jump is None else jump


def result(jump: Jump) -> Any:
    """What a function returns when its body ends with `jump`."""
    return None if jump is None else jump.value


def named(qualname: str) -> Callable[[_Function], _Function]:
    """Give back its `__qualname__` to a function that now stands inside a generated one."""

    def rename(function: _Function) -> _Function:
        function.__qualname__ = qualname
        return function

    return rename
