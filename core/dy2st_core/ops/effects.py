"""Ops that are run for what they do. They keep their order, and are never dropped."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dy2st_core.ir import PREDICATE, Attr, Primitive, Purity, Type


@dataclass(frozen=True)
class Failure:
    """The `error` of a check whose message is known while staging."""

    kind: type[BaseException]
    message: str

    def __call__(self) -> BaseException:
        return self.kind(self.message)

    def __str__(self) -> str:
        return f"{self.kind.__name__}({self.message!r})"


def _check_type(holds: Type, *shown: Type, error: object) -> tuple[()]:
    if holds != PREDICATE:
        raise TypeError(f"check takes a bool scalar, not {holds}")
    return ()


def _check(xp: Any, holds: Any, *shown: Any, error: Callable[..., BaseException]) -> tuple[()]:
    if not holds:
        raise error(*shown)
    return ()


# Raises `error(*other operands)` unless the first operand holds.
check = Primitive(
    "check",
    infer=_check_type,
    kernel=_check,
    purity=Purity.EFFECT,
    multiple=True,
    attributes={"error": Attr.ERROR},
)


def _print(xp: Any, *shown: Any, write: Callable[..., None]) -> tuple[()]:
    write(*shown)
    return ()


print_ = Primitive(
    "print", infer=lambda *shown, write: (), kernel=_print, purity=Purity.EFFECT, multiple=True
)


# Gives `function(*arrays)`: new arrays of `types`, from the user's Python. Its `__name__` is
# what the user knows it by. A size of None in a type is for the run to decide.
host_call = Primitive(
    "host_call",
    infer=lambda *operands, function, types: types,
    kernel=lambda xp, *operands, function, types: function(*operands),
    purity=Purity.EFFECT,
    multiple=True,
)
