"""Turns ops that have no blocks into one Python function, which calls their NumPy kernels."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dy2st_core.ir import Op, Primitive, Type, Variable, needed_ops
from dy2st_core.ops.shapes import constant


def numpy_kernel(
    primitive: Primitive, types: Sequence[Type], attrs: Mapping[str, Any]
) -> Callable[..., Any]:
    """The kernel as a function of NumPy arrays of these `types` alone."""
    assert primitive.kernel is not None
    if primitive.widens((type.dtype for type in types), attrs):
        return functools.partial(primitive.kernel, np, **attrs)
    return primitive.numpy or functools.partial(inspect.unwrap(primitive.kernel), np, **attrs)


def straight_line(
    ops: Sequence[Op],
    params: Sequence[Variable],
    results: Sequence[Variable],
    aliases: Mapping[Variable, Variable],
) -> Callable[..., tuple[Any, ...]]:
    """A function from the arrays of `params` to those of `results`. Its text holds no data."""
    names = {param: f"p{index}" for index, param in enumerate(params)}
    header = f"def run({', '.join(names.values())}):"
    names |= {alias: names[variable] for alias, variable in aliases.items()}
    scope: dict[str, Any] = {"asarray": np.asarray}
    steps: list[tuple[str, list[str]]] = []
    for index, op in enumerate(needed_ops(ops, results)):
        operands = [names[value] for value in op.inputs]
        if op.primitive.is_identity:
            names.update(zip(op.outputs, operands, strict=False))
        elif op.primitive is constant:
            names[op.outputs[0]] = name = f"c{index}"
            scope[name] = op.attrs["value"].view()
            scope[name].flags.writeable = False  # all calls share it
        else:
            scope[f"k{index}"] = numpy_kernel(op.primitive, [x.type for x in op.inputs], op.attrs)
            names.update((output, f"v{index}_{output.index}") for output in op.outputs)
            steps.append((_assignment(op, names, f"k{index}({', '.join(operands)})"), operands))
    returned = [names[result] for result in results]
    lines = [*_freeing(steps, returned), f"return ({''.join(name + ', ' for name in returned)})"]
    exec(compile("\n    ".join([header, *lines]), "<kernels>", "exec"), scope)
    return scope.pop("run")  # type: ignore[no-any-return]


def _assignment(op: Op, names: Mapping[Variable, str], call: str) -> str:
    targets = ", ".join(names[output] for output in op.outputs)
    if op.primitive.multiple:
        return f"{targets}, = map(asarray, {call})"
    # NumPy gives a scalar for a result with no dims.
    return f"{targets} = {call if op.outputs[0].ndim else f'asarray({call})'}"


def _freeing(steps: Sequence[tuple[str, list[str]]], returned: Sequence[str]) -> list[str]:
    """The statements, with each temporary deleted after its last use."""
    read_later, lines = set(returned), []
    for statement, operands in reversed(steps):
        dead = sorted({name for name in operands if name[0] == "v"} - read_later)
        read_later.update(dead)
        lines += [f"del {', '.join(dead)}", statement] if dead else [statement]
    return lines[::-1]
