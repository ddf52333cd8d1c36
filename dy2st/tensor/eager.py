"""Runs each op as it is bound, and records the tape."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2st.tensor import placing, sharded
from dy2st_core.ir import (
    Array,
    Deferred,
    Op,
    Primitive,
    Type,
    Value,
    Variable,
    context,
    result_types,
)
from dy2st_core.ir.builder import escaped
from dy2st_core.ir.context import set_eager_evaluator
from dy2st_core.runtime.gpu import devices

_MOST_REMEMBERED_TYPES = 20_000
_remembered_types: dict[Any, Sequence[Type]] = {}


def materialize(value: Value) -> Array:
    """Run an initialiser. With a layout, only this rank's block is made."""
    if isinstance(value, Array):
        return value
    if isinstance(value, Variable):
        raise escaped(value)
    if value.layout is not None:
        array = sharded.materialize(value)
    elif isinstance(value, Deferred):
        array = Array(sharded.run_initialiser(value.program), value.type)
    else:
        array = Array(np.zeros(value.shape, value.dtype), value.type)
    if devices.in_use:
        array = placing.fresh(array)
    array.requires_grad, array.sink = value.requires_grad, value.sink
    return array


def _types(primitive: Primitive, types: list[Type], attrs: dict[str, Any]) -> Sequence[Type]:
    if primitive.multiple or not types:  # their attributes may be closures or arrays
        return result_types(primitive, types, attrs)
    key = (primitive, *types, *attrs, *attrs.values())
    found = _remembered_types.get(key)
    if found is None:
        if len(_remembered_types) > _MOST_REMEMBERED_TYPES:
            _remembered_types.clear()
        found = _remembered_types[key] = result_types(primitive, types, attrs)
    return found


class _Quiet(threading.local):
    """Runs a kernel with NumPy's warnings off, at a twentieth of the cost of `np.errstate`."""

    def __init__(self) -> None:
        with np.errstate(all="ignore"):
            self.run = contextvars.copy_context().run


_quiet = _Quiet()


def evaluate(
    primitive: Primitive, operands: Sequence[Any], attrs: dict[str, Any]
) -> Sequence[Value]:
    arrays, types = [], []
    tracked, laid_out = False, "layout" in attrs
    for operand in operands:
        if type(operand) is not Array:
            return evaluate(primitive, [materialize(value) for value in operands], attrs)
        arrays.append(operand.data)
        types.append(operand.type)
        tracked = tracked or operand.requires_grad
        laid_out = laid_out or operand.layout is not None
    inferred = _types(primitive, types, attrs)
    if devices.in_use:
        operands, outputs = placing.evaluate(primitive, operands, attrs, inferred)
    elif laid_out:
        with np.errstate(all="ignore"):
            outputs = sharded.evaluate(primitive, operands, attrs, inferred)
    else:
        result = _quiet.run(primitive.kernel, np, *arrays, **attrs)  # type: ignore[arg-type]
        if primitive.multiple:
            outputs = [Array(np.asarray(data)) for data in result]
        else:
            known = inferred[0]
            outputs = [Array(np.asarray(result), None if None in known.shape else known)]
    if tracked and primitive.vjp is not None and context.grad_enabled:
        record(primitive, operands, outputs, attrs)
    return outputs


def record(
    primitive: Primitive, inputs: Sequence[Value], outputs: Sequence[Array], attrs: dict[str, Any]
) -> None:
    # The node keeps twins of its outputs: the outputs themselves would make a cycle.
    op = Op(primitive, inputs, [output.untracked() for output in outputs], attrs)
    for index, output in enumerate(outputs):
        if output.type.dtype.kind == "f":
            output.requires_grad, output.op, output.index = True, op, index


set_eager_evaluator(evaluate)
