"""Runs each op as it is bound, and records the tape."""

from __future__ import annotations

import contextvars
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dy2st.tensor.engine import device_dispatch, sharded
from dy2st_core import ir
from dy2st_core.ir import Array, Op, Primitive, Type, Value, context
from dy2st_core.ir.builder import escaped
from dy2st_core.ir.context import set_eager_evaluator
from dy2st_core.ir.dtypes import DType, is_differentiable
from dy2st_core.runtime.cuda import devices
from dy2st_core.runtime.straight_line import numpy_kernel

# An op's result types, its kernel, and the type of its only result if the data cannot change it
_Plan: TypeAlias = tuple[Sequence[Type], Callable[..., Any], Type | None]


class WaitingCast(ir.Deferred):
    """A cast of a host array that has not run.

    It has a Program only once asked for one, since that is a cycle, and would keep `source` alive.
    """

    def __init__(self, source: Array, dtype: DType) -> None:
        Value.__init__(self, ir.TensorType(dtype, source.shape))
        self.source = source

    def __copy__(self) -> WaitingCast:
        return WaitingCast(self.source, self.dtype)

    @functools.cached_property
    def program(self) -> ir.Program:  # type: ignore[override]
        with ir.Builder() as builder:
            return ir.Program(builder.close([builder.lift(self.source.astype(self.dtype))]))


def materialize(value: Value) -> Array:
    """Run an initialiser. With a layout, only this rank's block is made."""
    if isinstance(value, Array):
        return value
    if isinstance(value, ir.Variable):
        raise escaped(value)
    if value.layout is not None:
        array = sharded.materialize(value)
    elif isinstance(value, WaitingCast):
        array = Array(value.source.data.astype(value.dtype), value.type)
    elif isinstance(value, ir.Deferred):
        array = Array(sharded.run_initialiser(value.program), value.type)
    else:
        array = Array(np.zeros(value.shape, value.dtype), value.type)
    if devices.in_use:
        array = device_dispatch.fresh(array)
    array.requires_grad, array.sink = value.requires_grad, value.sink
    return array


def _plan(primitive: Primitive, /, *types: Type, **attrs: Any) -> _Plan:
    inferred = ir.result_types(primitive, types, attrs)
    is_known = not primitive.multiple and None not in inferred[0].shape
    return inferred, numpy_kernel(primitive, types, attrs), inferred[0] if is_known else None


_cached_plan = functools.lru_cache(20_000)(_plan)


class _Quiet(threading.local):
    """Runs a kernel with NumPy's warnings off, at a twentieth of the cost of `np.errstate`."""

    def __init__(self) -> None:
        with np.errstate(all="ignore"):
            self.run = contextvars.copy_context().run


quiet = _Quiet()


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
    # An attribute of an op with no operand or several results may be an array, which has no hash.
    plan = _plan if primitive.multiple or not types else _cached_plan
    inferred, kernel, known = plan(primitive, *types, **attrs)
    if devices.in_use:
        operands, outputs = device_dispatch.evaluate(primitive, operands, attrs, inferred)
    elif laid_out:
        with np.errstate(all="ignore"):
            outputs = sharded.evaluate(primitive, operands, attrs, inferred)
    elif primitive.multiple:
        outputs = [Array(np.asarray(data)) for data in quiet.run(kernel, *arrays)]
    else:
        outputs = [Array(np.asarray(quiet.run(kernel, *arrays)), known)]
    if tracked and primitive.vjp is not None and context.grad_enabled:
        record(primitive, operands, outputs, attrs)
    return outputs


def record(
    primitive: Primitive, inputs: Sequence[Value], outputs: Sequence[Array], attrs: dict[str, Any]
) -> None:
    # The node keeps copies of its outputs: the outputs themselves would make a cycle.
    copies: list[Array] = []
    op = Op(primitive, inputs, copies, attrs)
    for index, output in enumerate(outputs):
        copies.append(output.untracked())
        if is_differentiable(output.type.dtype):
            output.requires_grad, output.op, output.index = True, op, index


set_eager_evaluator(evaluate)
