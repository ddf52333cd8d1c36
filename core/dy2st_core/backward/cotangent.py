"""Gradients that may be absent at run time.

Eager mode gives no gradient to what only an untaken arm uses, which differs from a zero one: an
optimizer skips it, and it cannot turn into NaN on the way. So a cotangent carries a presence bit.

The gradient of a run-time list may reach some elements only. It then has *marks* in place of the
bit: a list of bits, lined up with it from the top, in which what is missing is false.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from dy2st_core.ir import PREDICATE, ListType, Value, bind, literal
from dy2st_core.ir.dtypes import BOOL
from dy2st_core.ops.elementwise import masked
from dy2st_core.ops.lists import list_add, list_full, list_len, list_new


@dataclass(slots=True, eq=False)
class Cotangent:
    value: Value
    present: Value | None = None  # None: surely present
    clean: bool = True  # whether `value` is known to be zero when absent

    def or_zeros(self) -> Value:
        # A list's elements are masked as they go into it.
        if self.present is None or self.clean or isinstance(self.value.type, ListType):
            return self.value
        return masked(self.present, self.value)

    def bit(self) -> Value:
        return literal(True, BOOL) if self.present is None else self.present

    @property
    def is_marked(self) -> bool:
        return self.present is not None and isinstance(self.present.type, ListType)

    def marks(self) -> Value:
        """For each element of a list's gradient, whether it is present."""
        if self.is_marked:
            return self.bit()
        return bind(list_full, bind(list_len, self.value), self.bit())


Gradients: TypeAlias = list[tuple[Value, Cotangent]]


def no_marks() -> Value:
    return bind(list_new, element=PREDICATE)


def add_gradients(first: Value, second: Value) -> Value:
    return bind(list_add, first, second) if isinstance(first.type, ListType) else first + second


def either(first: Value | None, second: Value | None) -> Value | None:
    if first is None or second is None:
        return None
    return first if first is second else first | second


def accumulate(first: Cotangent, second: Cotangent) -> Cotangent:
    if first.present is second.present:
        total = add_gradients(first.value, second.value)
        return Cotangent(total, first.present, first.clean and second.clean)
    total = add_gradients(first.or_zeros(), second.or_zeros())
    if first.present and second.present and (first.is_marked or second.is_marked):
        return Cotangent(total, bind(list_add, first.marks(), second.marks()))
    return Cotangent(total, either(first.present, second.present))
