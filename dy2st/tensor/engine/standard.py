"""Marks a function's result as that of a standard op, for exporters. See ops/standard.py."""

from __future__ import annotations

from typing import Any

from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import Purity, bind, context, grad_mode, literal
from dy2st_core.ir.dtypes import FLOAT64, is_float
from dy2st_core.ops.standard import stands_for


def is_marking() -> bool:
    """Whether `standard` leaves marks, so that operands which only they need are worth staging."""
    return context.marks_standard_ops and context.builder is not None


def ops_so_far() -> int:
    """For the `since` of `standard`."""
    return len(context.builder.block.ops) if context.builder else 0


def standard(
    kind: str, result: Tensor, *operands: Any, since: int | None = None, **attrs: Any
) -> Tensor:
    """`result`, marked as the op `kind` of the operands, unless the run decides a setting.

    An operand is a tensor or a Python number. Trailing ones may be None. The checks that were
    staged `since` then need not be exported, as the op makes its own.
    """
    if not is_marking() or not is_float(result.dtype):
        return result
    given = [x for x in operands if x is not None]
    attrs = {name: tuple(x) if isinstance(x, list) else x for name, x in attrs.items()}
    settings = [each for x in attrs.values() for each in (x if isinstance(x, tuple) else [x])]
    if not all(isinstance(x, (int, str)) for x in settings):
        return result
    if not all(isinstance(x, (Tensor, int, float)) for x in given):
        return result
    if since is not None and context.builder:
        attrs["covers"] = sum(op.purity > Purity.PURE for op in context.builder.block.ops[since:])
    value = result._read()
    values = [x._read() if isinstance(x, Tensor) else literal(x, FLOAT64) for x in given]
    with grad_mode(context.grad_enabled and value.requires_grad):
        return Tensor._wrap(bind(stands_for, value, *values, kind=kind, **attrs))
