"""Which elements of a run-time list a gradient reaches.

    items = [a, b, c]; items[i].backward()

gives `a`, `b` and `c` a gradient that is present only for the one at `i`. The ops' own VJPs move
the values, and the rules here move the marks in step with them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dy2st_core.backward.cotangent import Cotangent, Gradients, no_marks
from dy2st_core.ir import Op, Primitive, Value, bind, bind_all, literal
from dy2st_core.ir.dtypes import BOOL
from dy2st_core.ops import lists

_Presences = Sequence[Value | None]
_ABSENT = literal(False, BOOL)


def _bit(element: Cotangent | None) -> Value:
    """An element's mark. One that is a list, of a nested loop's residuals, has just one."""
    if element is None or element.is_marked:
        return literal(element is not None, BOOL)
    return element.bit()


def _push(op: Op[Value], given: Cotangent) -> _Presences:
    if not given.is_marked:
        return [given.present] * 2
    return bind_all(lists.list_pop_like, given.marks(), _ABSENT)


def _pop(op: Op[Value], rest: Cotangent | None, top: Cotangent | None) -> _Presences:
    if rest is not None and top is not None and rest.present is top.present:
        return [rest.present]
    below = no_marks() if rest is None else rest.marks()
    return [bind(lists.list_push, below, _bit(top))]


def _get(op: Op[Value], given: Cotangent) -> _Presences:
    return [bind(lists.list_single, _bit(given), lists.depth_of(*op.inputs))]


def _get_like(op: Op[Value], given: Cotangent) -> _Presences:
    return [bind(lists.list_single, _bit(given), op.inputs[1])]


def _single(op: Op[Value], given: Cotangent) -> _Presences:
    if not given.is_marked:
        return [given.present]
    return [bind(lists.list_get_like, given.marks(), op.inputs[1], _ABSENT)]


def _erase(op: Op[Value], given: Cotangent) -> _Presences:
    return [bind(lists.list_erase, given.marks(), op.inputs[1])]


def _drop(op: Op[Value], given: Cotangent) -> _Presences:
    return [given.marks()]


def _whole(op: Op[Value], given: Cotangent) -> _Presences:
    return [None if given.is_marked else given.present]


MARK_RULES: dict[Primitive, Callable[..., _Presences]] = {
    lists.list_push: _push,
    lists.list_pop: _pop,
    lists.list_pop_like: _pop,
    lists.list_get: _get,
    lists.list_get_like: _get_like,
    lists.list_single: _single,
    lists.list_erase: _erase,
    lists.list_drop: _drop,
    lists.list_join: _whole,
    lists.list_join_like: _whole,
    lists.list_split_like: _whole,
}


def pull_back(
    op: Op[Value], cotangents: Sequence[Cotangent | None], needs: Sequence[bool]
) -> Gradients:
    assert op.primitive.vjp is not None
    grads = [given and given.or_zeros() for given in cotangents]
    values: Any = op.primitive.vjp(op, grads, needs)
    presences = MARK_RULES[op.primitive](op, *cotangents)
    return [
        (operand, Cotangent(value, present))
        for operand, value, present in zip(op.inputs, values, presences, strict=False)
        if value is not None
    ]
