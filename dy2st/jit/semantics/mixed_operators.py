"""The class of an operator's result, where the run decides that of an operand.

Before:  total = x if c else 0; total + 0.5
After:   a tensor addition, whose level is `max(level of total, FLOAT)`: a float unless `c`
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from dy2st.jit.state import mixed
from dy2st.jit.state.mixed import level_of, levels_of
from dy2st.jit.state.session import Session
from dy2st.tensor.engine.number import Number, number_value
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import Value, bind, literal
from dy2st_core.ir.dtypes import FLOAT64, INT64, is_complex, is_half, kind_of
from dy2st_core.ops.elementwise import maximum, where

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_LEAST = {"truediv": mixed.FLOAT} | dict.fromkeys(("and", "or", "xor"), mixed.BOOL)
_EXACT = ("add", "sub", "mul", "truediv", "neg")
_CLASSES = (*mixed.CLASSES, Tensor)


def with_class(session: Session, name: str, result: Any, *operands: Any) -> Any:
    """`result`, of the operator `name`, noted as mixed if its operands make it so."""
    if not session.mixed.by_id:
        return result
    known = [session.mixed.of(operand) for operand in operands]
    varying = [each for each in known if each is not None and each.level is not None]
    compares = name in _COMPARISONS
    if not varying or (isinstance(result, Number) and (compares or result.python_type is complex)):
        return result
    least = _LEAST.get(name, mixed.INT)
    is_float = max(least, *(min(levels_of(each.classes)) for each in varying)) >= mixed.FLOAT
    for operand, own in zip(operands, known, strict=True):
        if own is not None and own.level is not None:
            continue
        if isinstance(operand, Tensor) and _decides(operand, result, compares or is_float):
            return result
        kind = operand.python_type if isinstance(operand, Number) else type(operand)
        least = max(least, min(level_of(kind), mixed.BROADCAST))
    levels = {max(least, level) for each in varying for level in levels_of(each.classes)}
    level: Value = literal(least, INT64)
    for each in varying:
        level = bind(maximum, level, each.staged_level())
    if least == mixed.BROADCAST:
        # It was staged for the widest class of the other operand, and is exact only there.
        widest = varying[0].staged_level().equals(max(levels_of(varying[0].classes)))
        level = bind(where, widest, literal(mixed.TENSOR, INT64), level)
        levels.add(mixed.TENSOR)
    if compares:
        level = bind(where, level <= mixed.FLOAT, literal(mixed.BOOL, INT64), level)
        levels = {mixed.BOOL if each <= mixed.FLOAT else each for each in levels}
    if len(levels) == 1:
        return result
    classes = frozenset(_CLASSES[each] for each in levels)
    return session.mixed.note(result, classes, level, _exact(session, name, result, operands))


def _exact(session: Session, name: str, result: Any, operands: Sequence[Any]) -> Value | None:
    """What Python would compute, on the paths where the operands are numbers."""
    if name not in _EXACT or not isinstance(result, Tensor):
        return None
    numbers = []
    for operand in operands:
        own = session.mixed.of(operand) if isinstance(operand, Tensor) else None
        number = own.number(operand._read()) if own else number_value(operand)
        if number is None or is_complex(number.dtype):
            return None
        numbers.append(number.astype(FLOAT64))
    return getattr(operator, name)(*numbers)  # type: ignore[no-any-return]


def _decides(operand: Tensor, result: Tensor, any_dtype: bool) -> bool:
    """Whether a tensor gives the result its type, whatever class the other operand has."""
    own, made = operand._type, result._type
    if is_half(own.dtype) and kind_of(made.dtype) == "f" and made.dtype != own.dtype:
        return False  # a number would have left it in half precision
    return own.shape == made.shape and (any_dtype or kind_of(own.dtype) == kind_of(made.dtype))
