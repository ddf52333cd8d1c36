"""The outermost graph of an entry: its named inputs, weights and results."""

from __future__ import annotations

import dataclasses
import itertools
import warnings
from collections.abc import Container, Sequence
from typing import NamedTuple

from dy2st.jit.saved.entries import Entry, source_line
from dy2st.onnx._complexes import as_real
from dy2st.onnx._graph import Graph, Wire
from dy2st.onnx._preparing import prepare
from dy2st.onnx._translating import translate, typed
from dy2st_core.ir import ListType, Program, Type
from dy2st_core.ir.dtypes import real_of
from dy2st_core.ops.effects import print_

Dims = Sequence[int | str]


class Model(NamedTuple):
    name: str
    graph: Graph
    dims: dict[str, Dims]  # of each input and output, with a name for each open one


def model_of(entry: Entry, opset: int | None) -> Model:
    """What a run updates is a further output, and an input that defaults to its present value."""
    names: list[str] = []

    def named(wanted: str) -> str:
        names.append(_unused(wanted, names))
        return names[-1]

    params = [named(port.name) for port in entry.inputs]
    results = [named(port.name) for port in entry.results]
    params += [named(weight.name) for weight in entry.weights]
    updates = entry.program.updates
    results += [named(f"{params[updates[index]]}.next") for index in sorted(updates)]
    if not results:
        raise ValueError(f"{entry.name} returns no tensor, and an ONNX model needs an output.")
    g = Graph(names, opset)
    program, sources = prepare(entry.program, g)
    operands = [
        _port(g, name, p.type) for name, p in zip(params, program.block.params, strict=True)
    ]
    g.root.constants |= {
        name: as_real(weight.data)
        for name, weight in zip(params[len(entry.inputs) :], entry.weights, strict=True)
    }
    state = [operands[position] for position in sorted(updates.values())]
    g.root.inputs = [*operands[: len(entry.inputs)], *state]
    for name, result in zip(results, translate(g, program.block, operands), strict=True):
        output = dataclasses.replace(result, name=name)
        g.add("Identity", [_once_checked(g, result).name], [output], {})
        g.root.outputs.append(output)
    dims = {x.name: _dims(x) for x in (*operands, *g.root.outputs)}
    for name, row in zip(results, sources, strict=True):
        pairs = itertools.zip_longest(row, dims[name])  # Complex numbers have one more.
        dims[name] = [dims[params[at[0]]][at[1]] if at else own for at, own in pairs]
    _warn(program, [x.name for x in state])
    return Model(entry.name, g, dims)


def _unused(wanted: str, taken: Container[str]) -> str:
    name = "".join(filter(str.isprintable, wanted)) or "unnamed"
    while name in taken:
        name += "_"
    return name


def _port(g: Graph, name: str, type: Type) -> Wire:
    return typed(Wire(g, name, real_of(type.dtype), isinstance(type, ListType)), type)


def _dims(x: Wire) -> Dims:
    return [f"{x.name}_dim{axis}" if size is None else size for axis, size in enumerate(x.shape)]


def _once_checked(g: Graph, result: Wire) -> Wire:
    """The result, as something that cannot be computed before all checks have passed."""
    if (token := g.root.token) is None:
        return result
    if result.is_list:
        return g.choose(token.equals(0), lambda: result, lambda: result)
    return g.op("Reshape", result, g.op("Shape", result) + token, allowzero=1)


def _warn(program: Program, state: Sequence[str]) -> None:
    lines = dict.fromkeys(
        source_line(op.location) for op in program.all_ops() if op.primitive is print_
    )
    if lines:
        message = f"ONNX cannot print or warn, so that is left out at {', '.join(lines)}."
        warnings.warn(message, stacklevel=5)
    if state:
        listed = ", ".join(state[:3]) + ", ..." * (len(state) > 3)
        warnings.warn(
            f"This model updates {listed}, but an ONNX model keeps no state. Each run starts from "
            "the present values, unless each output NAME.next is passed on as the input NAME.",
            stacklevel=5,
        )
