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
from dy2st_core.ir import ListType, Value, bind, literal
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ops.lists import list_add, list_full, list_get_like, list_join, list_len, list_push
from dy2st_core.ops.reductions import reduce_sum
from dy2st_core.ops.shapes import size_value


class Histories:
    """The bits are int64. A list has one for each item, which is odd if that item has a history.
    The last one also holds twice the number of earlier items that have.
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
    return _at(bit, 0).differs(0).astype(INT64) if isinstance(bit.type, ListType) else bit


def _at(bits: Value, depth: Value | int) -> Value:
    return bind(list_get_like, bits, size_value(depth), literal(0, INT64))


def _count(bits: Value) -> Value:
    return (_at(bits, 0) + 1) // 2


def _recounted(bits: Value, count: Value) -> Value:
    last = _at(bits, 0)
    change = 2 * count - (last & 1) - last
    return bind(
        list_add, bits, bind(list_full, bind(list_len, bits).differs(0).astype(INT64), change)
    )


def as_item(bit: Value, earlier: Value) -> Value:
    """What a list holds for a tensor's bit, after the `earlier` ones."""
    return bit + 2 * _count(earlier)


def for_each_item(length: Value, bit: Value) -> Value:
    """Those of a list whose items are all alike."""
    return _recounted(bind(list_full, length, bit), length * bit)


def counted(bits: Value) -> Value:
    """Those of a saved Program's list, which may say only whether any earlier item has one."""
    every = bind(list_join, bind(list_push, bits, literal(0, INT64)), axis=0, stack=True)
    return _recounted(bits, bind(reduce_sum, every & 1, axes=(0,), keepdim=False))


def without_item(before: Value, depth: Value | int, after: Value) -> Value:
    """`after`, which has the bits of `before` but for the one at `depth`, with the right count."""
    return _recounted(after, _count(before) - (_at(before, depth) & 1))
