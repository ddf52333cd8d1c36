"""What the compiler knows about an operation, all in one record."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from dy2st_core.ir.program import Op
    from dy2st_core.ir.rule import Rule
    from dy2st_core.ir.values import Value

# (op, a gradient or None for each output, whether each input wants one) -> one for each input
Vjp: TypeAlias = Callable[["Op", Sequence[Any], Sequence[bool]], Sequence["Value | None"]]


class Purity(enum.IntEnum):
    PURE = 0
    MAY_FAIL = 1
    EFFECT = 2


REGISTRY: dict[str, Primitive] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    """Operands are positional, and static attributes go by keyword, in every rule."""

    name: str
    infer: Callable[..., Any]  # (*types, **attrs) -> type; raises on bad operands
    kernel: Callable[..., Any] | None  # (xp, *arrays, **attrs) -> array; None for ops with blocks
    vjp: Vjp | None = None  # None: no gradient flows through
    sharding: Callable[..., Rule] | None = None  # (*types, **attrs) -> Rule
    c: str | None = None  # an element's C expression, of {x}, {y} and {z}; {T} is the result type
    purity: Purity = Purity.PURE
    multiple: bool = False  # `infer` and `kernel` return sequences

    def __post_init__(self) -> None:
        if REGISTRY.setdefault(self.name, self) is not self:
            raise ValueError(f"there is already a primitive named {self.name!r}")

    def __repr__(self) -> str:
        return self.name


def each(*rules: Callable[..., Value] | None) -> Vjp:
    """A VJP from one rule `(grad, out, *inputs, **attrs)` for each leading input.

    Only the rules of inputs that want a gradient run.
    """

    def vjp(op: Op, grads: Sequence[Value], wanted: Sequence[bool]) -> list[Value | None]:
        return [
            rule(grads[0], op.outputs[0], *op.inputs, **op.attrs) if want and rule else None
            for rule, want in zip(rules, wanted, strict=False)
        ]

    return vjp
