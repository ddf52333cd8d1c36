"""Tensors that have a history on some paths only.

Before:  y = x * 2 if c else zeros(3); y.stop_gradient
After:   y, bit = (x * 2, 1) if c else (zeros(3), 0); bit == 0

Such a tensor is staged as requiring a gradient, and has a bit beside it that says whether it would
in eager mode. Dead code elimination drops the bit unless it is asked for or leaves the call.
"""

from __future__ import annotations

import functools
import operator

from dy2st_core.backward import origin
from dy2st_core.ir import ListType, Value, bind_all, literal
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ops.lists import list_pop_like


class Histories:
    """The bits are int64. A list has one for each item, which is odd if that item has a history,
    and zero only if no item up to it has.
    """

    def __init__(self) -> None:
        self._bits: dict[Value, Value] = {}

    def note(self, value: Value, bit: Value) -> None:
        self._bits[value] = bit

    def bit_of(self, value: Value) -> Value | None:
        """Whether a tensor has a history, if that is for the run to decide."""
        if not self._bits or not value.requires_grad:
            return None
        bits, seen, frontier = [], {value}, [value]
        for each in map(origin, frontier):
            if each.sink is None and each in self._bits:
                bits.append(self._bits[each])
                continue
            if each.op is None or each.sink is not None or each.op.blocks:
                return None
            inputs = dict.fromkeys(each.op.inputs)
            earlier = [v for v in inputs if v.requires_grad and v not in seen]
            seen.update(earlier)
            frontier += earlier
        return functools.reduce(operator.or_, map(_of_any_item, bits))


def _of_any_item(bit: Value) -> Value:
    if not isinstance(bit.type, ListType):
        return bit
    return bind_all(list_pop_like, bit, literal(0, INT64))[1].differs(0).astype(INT64)


def as_item(bit: Value, earlier: Value) -> Value:
    """What a list holds for a tensor's bit, after the `earlier` ones."""
    return bit + 2 * _of_any_item(earlier)
