"""Builds Programs by hand, and checks generated code against the interpreter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2st_core.control import LoopBuilder, current_builder, emit_conditional
from dy2st_core.ir import REGISTRY, Builder, Program, TensorType, Value, bind, verify
from dy2st_core.ops.lists import Stack
from dy2st_core.pipeline import Compilation
from dy2st_core.runtime.cuda.devices import CPU
from dy2st_core.runtime.executable import Executable
from dy2st_core.runtime.interpreter import interpret


def op(name: str, *operands: Value, **attrs: Any) -> Value:
    return bind(REGISTRY[name], *operands, **attrs)


def matmul(x: Value, y: Value, flip_x: bool = False, flip_y: bool = False, **attrs: Any) -> Value:
    return op("matmul", x, y, transpose_x=flip_x, transpose_y=flip_y, **attrs)


def total(x: Value, *axes: int, name: str = "reduce_sum") -> Value:
    """Over `axes`, which are kept; or over everything."""
    return op(name, x, axes=axes or tuple(range(x.ndim)), keepdim=bool(axes))


def stage(function: Callable[..., Any], *inputs: Any, updates: dict | None = None) -> Program:
    """The Program of `function`, for inputs that are arrays or types."""
    types = [x if isinstance(x, tuple) else TensorType(x.dtype, x.shape) for x in inputs]
    with Builder() as builder:
        results = function(*map(builder.param, types))
        builder.close([results] if isinstance(results, Value) else results)
    return verify(Program(builder.block, updates))


def compile_program(program: Program, arguments: int, device: int = CPU) -> Executable:
    return Compilation(program, arguments, device).executable


def branch(predicate: Value, then: Callable, otherwise: Callable) -> Sequence[Value]:
    arms, results = [Builder(current_builder()), Builder(current_builder())], []
    for arm, function in zip(arms, (then, otherwise), strict=True):
        with arm:
            results.append(function())
    return emit_conditional(predicate, arms, results)


def loop(test: Callable, body: Callable, *starts: Value, types: Sequence = ()) -> list[Value]:
    builder = LoopBuilder(Builder(current_builder()))
    pairs = zip(starts, types or [start.type for start in starts], strict=True)
    params = [builder.carry(start, type, False) for start, type in pairs]
    with builder.body:
        ends = body(*params)
        repeat = test(*ends)
    builder.ends.update(zip(params, ends, strict=True))
    return list(builder.emit(test(*starts), repeat).values())


def assert_same(actual: Any, expected: Any, tolerance: float = 0, note: str = "") -> None:
    if isinstance(expected, Stack):
        for pair in zip(actual.elements(), expected.elements(), strict=True):
            assert_same(*pair, tolerance, note)
    elif tolerance and expected.dtype.kind == "f":
        np.testing.assert_allclose(
            actual, expected, tolerance, tolerance, err_msg=note, strict=True
        )
    elif expected.dtype.name == "bfloat16":  # NumPy's testing does not know its NaN.
        assert actual.dtype == expected.dtype, note
        assert_same(actual.astype("float32"), expected.astype("float32"), tolerance, note)
    else:
        np.testing.assert_array_equal(actual, expected, note, strict=True)


def check(
    program: Program, *arrays: Any, arguments: int | None = None, tolerance: float = 0
) -> Executable:
    """Compile `program`, and compare its results and updates with the interpreter's."""
    count = len(arrays) if arguments is None else arguments
    expected = interpret(program, arrays)
    executable = compile_program(program, count)
    verify(executable.program)
    residents = [array.copy() for array in arrays[count:]]
    before = [array.copy() if isinstance(array, np.ndarray) else array for array in arrays]
    fresh = iter(executable.bind(residents)(*arrays[:count]))
    inputs = [*arrays[:count], *residents]
    for index, wanted in enumerate(expected):
        actual = inputs[program.updates[index]] if index in program.updates else next(fresh)
        assert_same(actual, wanted, tolerance, f"result {index}")
    for index, array in enumerate(inputs):
        if index not in program.updates.values():
            assert_same(array, before[index], note=f"input {index} was changed")
    return executable
