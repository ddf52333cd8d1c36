"""The outermost graph of an entry: its named inputs, weights and results."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Container, Sequence
from typing import NamedTuple

from dy2st.jit.saved.entries import Entry, source_line
from dy2st.onnx._cases import Case, first_that_applies
from dy2st.onnx._complexes import as_real, real_type
from dy2st.onnx._graph import Graph, Wire
from dy2st.onnx._preparing import Prepared, prepare
from dy2st.onnx._translating import typed
from dy2st_core.ir import ListType, Program, TensorType, Type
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

    entries = [entry, *(case for case in entry.other_cases if _kinds(case) == _kinds(entry))]
    weights = {weight.name: weight.data for case in entries for weight in case.weights}
    updated = dict.fromkeys(w.name for case in entries for w in case.weights if w.is_updated)
    params = [named(port.name) for port in entry.inputs]
    results = [named(port.name) for port in entry.results]
    keys = {name: named(name) for name in weights}
    results += [named(f"{keys[name]}.next") for name in updated]
    if not results:
        raise ValueError(f"{entry.name} returns no tensor, and an ONNX model needs an output.")
    g = Graph(names, opset)
    inputs = [_port(g, name, port.type) for name, port in zip(params, entry.inputs, strict=True)]
    held = {n: _port(g, keys[n], TensorType(x.dtype, x.shape)) for n, x in weights.items()}
    g.root.constants |= {keys[name]: as_real(data) for name, data in weights.items()}
    state = {name: held[name] for name in updated}
    g.root.inputs = [*inputs, *state.values()]
    prepared = [prepare(case.program, g) for case in entries]
    cases = [
        Case(
            program.block,
            [*inputs, *(held[weight.name] for weight in case.weights)],
            functools.partial(_outputs, case, state),
        )
        for case, (program, _) in zip(entries, prepared, strict=True)
    ]
    for name, result in zip(results, first_that_applies(g, cases), strict=True):
        output = dataclasses.replace(result, name=name)
        g.add("Identity", [_once_checked(g, result).name], [output], {})
        g.root.outputs.append(output)
    dims = {x.name: _dims(x) for x in g.root.inputs}
    dims |= {
        f: dims[x.name] for f, x in zip(results[len(entry.results) :], state.values(), strict=True)
    }
    for index, name in enumerate(results[: len(entry.results)]):
        dims[name] = _result_dims(name, index, prepared, [dims[x.name] for x in inputs])
    _warn(prepared[0].program, [x.name for x in state.values()])
    return Model(entry.name, g, dims)


def _kinds(entry: Entry) -> list[object]:
    return [(port.type.dtype, type(port.type)) for port in entry.results]


def _outputs(entry: Entry, state: dict[str, Wire], results: list[Wire]) -> list[Wire]:
    """The entry's own results, and then the next value of all the model's state."""
    updates = entry.program.updates.items()
    new = {entry.weights[to - len(entry.inputs)].name: results[at] for at, to in updates}
    return [*results[: len(entry.results)], *(state | new).values()]


def _result_dims(name: str, index: int, cases: Sequence[Prepared], inputs: Sequence[Dims]) -> Dims:
    """What all cases agree on. ONNX wants one rank, so it is that of the usual case."""
    rows: list[list[int | str | None]] = []
    for program, sources in cases:
        shape = real_type(program.block.results[index].type).shape
        pairs = itertools.zip_longest(sources[index], shape)  # Complex numbers have one more.
        rows.append([inputs[at[0]][at[1]] if at else size for at, size in pairs])
    columns = zip(*(row for row in rows if len(row) == len(rows[0])), strict=True)
    return [
        first if isinstance(first, (int, str)) and {*others} <= {first} else f"{name}_dim{axis}"
        for axis, (first, *others) in enumerate(columns)
    ]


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
