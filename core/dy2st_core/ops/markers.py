"""Ops that compute nothing: they steer backward, or stand where no value is needed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2st_core.ir import Attr, ListType, Op, Primitive, Type, Value
from dy2st_core.ir.rule import along
from dy2st_core.ops.lists import EMPTY

detach = Primitive("detach", infer=lambda x: x, kernel=lambda xp, x: x, is_identity=True)

# Its operand, as a value of which passes know nothing. So what is computed from it is neither
# merged with earlier ops on that operand, nor moved up to them.
barrier = Primitive(
    "barrier",
    infer=lambda x: x,
    kernel=lambda xp, x: x,
    sharding=lambda x: along((), x),
    keeps_zeros=True,
    only_copies=True,
)


def _custom_vjp(op: Op[Value], grads: Sequence[Value | None], wanted: Sequence[bool]) -> list[Any]:
    count = op.attrs["count"]
    gradients = op.attrs["vjp"](grads, op.outputs, op.inputs[count:], wanted[count:])
    return [None] * count + list(gradients)


# Gives its first `count` operands, which were computed from the others without being recorded.
# Their gradient is `vjp(grads, results, others, wanted)`, one for each of the others.
custom = Primitive(
    "custom",
    infer=lambda *operands, count, vjp: operands[:count],
    kernel=lambda xp, *operands, count, vjp: operands[:count],
    vjp=_custom_vjp,
    multiple=True,
    attributes={"count": Attr.COUNT},
    is_identity=True,
)


def _undefined(xp: Any, type: Type) -> Any:
    if isinstance(type, ListType):
        return EMPTY
    return xp.broadcast_to(xp.zeros((), type.dtype), [size or 0 for size in type.shape])


# A value that nothing depends on, such as the residual of an arm that was not taken.
undefined = Primitive(
    "undefined",
    infer=lambda type: type,
    kernel=_undefined,
    attributes={"type": Attr.TYPE},
    is_source=True,
)
