"""What exporters take: one function of a model as a plain Program, with its names and weights.

A layer goes through the same description as a saved one, so both export alike.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dy2st.formats.tensor_file import FormatError
from dy2st.jit.saved.describing import described
from dy2st.jit.saved.files import ProgramFiles
from dy2st.jit.saved.loading import TranslatedLayer
from dy2st.jit.saved.methods import methods_of
from dy2st.jit.saved.results import flattened
from dy2st.jit.saved.stored import Reference, Stored, StoredMethod, blaming
from dy2st.jit.saved.weights import GRAD
from dy2st.tensor import Tensor
from dy2st.tensor.engine.journal_hooks import not_staging
from dy2st.tensor.engine.number import number_value
from dy2st.tensor.functions.random import _state as generator_state
from dy2st.tensor.functions.random import seeded_state
from dy2st_core.ir import (
    Block,
    Builder,
    Location,
    Program,
    TensorType,
    Type,
    Value,
    Variable,
    Zero,
    grad_mode,
    needed_ops,
    verify,
)
from dy2st_core.ir.dtypes import INT64, computed_in


class Port(NamedTuple):
    """An input or a result. Its name is the user's text, and no other port of the entry has it."""

    name: str
    type: Type  # with None for a size that varies; a result may be a ListType


class Weight(NamedTuple):
    name: str  # its key in the state dict, if it has one; the same in each entry of a model
    data: np.ndarray[Any, Any]
    is_updated: bool  # by each run
    is_generator: bool  # the int64 counter of `tensor/functions/random.py`


@dataclass(frozen=True)
class Entry:
    """The Program takes `inputs` and then `weights`, and gives `results` and then its updates.

    It is as staged, on global shapes and with no layouts: `Compilation(program, len(inputs))`
    takes it from there. Each op has the user's line as its location. Where the rank that `squeeze`
    gives depends on an open size, it is the usual case, and checks that.
    """

    name: str
    program: Program
    inputs: list[Port]
    results: list[Port]  # the leaves of what is returned; one that may be None follows its flag
    weights: list[Weight]
    other_cases: Sequence[Entry] = ()  # to try if that check fails


def entries_of(
    layer: Any, input_spec: Sequence[Any] | None = None, output_spec: Sequence[Any] | None = None
) -> list[Entry]:
    """An entry for each method that `jit.save` would store, `forward` first."""
    return _staged_entries(layer, input_spec, output_spec, None)


def entry_of(
    layer: Any, input_spec: Sequence[Any] | None = None, output_spec: Sequence[Any] | None = None
) -> Entry:
    """The entry of a function, of a method, or of a layer's `forward`."""
    return _staged_entries(layer, input_spec, output_spec, 1)[0]


def saved_entries(path: str | os.PathLike[str], method: str | None = None) -> list[Entry]:
    """The entries of what `jit.save` stored at `path`, or that of one method."""
    files = ProgramFiles(path)
    contents, arrays = files.read()
    with blaming(files.program):
        stored = Stored(contents, arrays, has_source=False)
    if stored.generator is None:  # so that one file always exports alike
        stored.generator = int(seeded_state(0))
    names = [each.name for each in _runnable(stored)]
    if method is not None and method not in names:
        raise ValueError(f"{files.program} has no method {method!r}, but {', '.join(names)}.")
    with blaming(files.program):
        return _Maker(stored, arrays).entries(names if method is None else [method])


def source_line(location: Location | None) -> str:
    """`model.py:12`, whether or not the op has been through a file."""
    if location is None:
        return "an unknown line"
    is_saved = location.file.startswith("<saved ")
    return str(location._replace(file=location.file[7:-1]) if is_saved else location)


def _staged_entries(layer: Any, input_spec: Any, output_spec: Any, most: int | None) -> list[Entry]:
    if is_loaded := isinstance(layer, TranslatedLayer) and input_spec is output_spec is None:
        contents, tensors = layer._saved.described()
    else:
        methods = methods_of(layer, input_spec, output_spec)[:most]
        contents, tensors = described(methods, whole_paths=True, with_training=False)
    arrays = {name: x.numpy() if isinstance(x, Tensor) else x for name, x in tensors.items()}
    stored = Stored(contents, arrays, has_source=not is_loaded)
    return _Maker(stored, arrays).entries([each.name for each in _runnable(stored)][:most])


def _runnable(stored: Stored) -> list[StoredMethod]:
    return [each for each in stored.methods.values() if isinstance(each.modes["eval"], list)]


class _Maker:
    def __init__(self, stored: Stored, arrays: dict[str, Any]) -> None:
        self._stored, self._arrays = stored, arrays
        programs: list[Any] = [p for method in _runnable(stored) for p in method.modes["eval"]]
        read = {tuple(to) for p in programs for to in p["reads"] if isinstance(to, list)}
        updates = [(tuple(to), at) for p in programs for to, at in p["updates"] if type(to) is list]
        # A gradient is a weight only if one call leaves it for the next. Most steps clear theirs.
        left = {reference for reference, index in updates if index is not None}
        self._lasting = read & (left | {(GRAD, name[:-5]) for name in arrays if "#" in name})
        self._lasting |= {reference for reference in read if reference[0] != GRAD}

    def entries(self, names: Iterable[str]) -> list[Entry]:
        methods = (self._stored.methods[name] for name in names)
        cases = ([self._entry(method, p) for p in method.modes["eval"]] for method in methods)
        return [replace(usual, other_cases=others) for usual, *others in cases]

    def _is_weight(self, reference: Reference | int) -> bool:
        """An edit to an argument is none: the caller of exported code keeps what it passed."""
        return (
            reference in self._lasting if type(reference) is tuple else type(reference) is not int
        )

    def _weight(self, reference: Reference) -> tuple[str, np.ndarray[Any, Any]]:
        stored = self._stored
        if reference is None:
            counter = int(generator_state) if stored.generator is None else stored.generator
            return _unique("generator", set(stored.state)), np.asarray(counter, INT64)
        if isinstance(reference, str):
            return reference, self._arrays[reference]
        part, owner = reference
        name, entry, like = f"{owner}#{part}", stored.state[owner][GRAD], self._arrays[owner]
        if part != GRAD:
            return name, np.asarray(bool(entry["present"]))
        zero = np.zeros((), computed_in(like.dtype) if entry["wide"] else like.dtype)
        return name, self._arrays.get(name, np.broadcast_to(zero, like.shape))

    def _entry(self, method: StoredMethod, program: Any) -> Entry:
        state: dict[Any, Variable] = {}

        def read(reference: Reference) -> Value:
            data = self._weight(reference)[1]
            type = TensorType(data.dtype, data.shape)
            if not self._is_weight(reference):
                return Zero(type)
            if reference not in state:
                state[reference] = builder.param(type, label=self._weight(reference)[0])
            return state[reference]

        with not_staging(), grad_mode(False), Builder() as builder:
            named = zip(method.types, method.names, strict=True)
            arguments = [builder.param(type, label=name) for type, name in named]
            values, updates = self._stored.stage(program, arguments, read)
            leaves = list(flattened(program["result"]))
            results = [builder.lift(_leaf(at, values)) for _, at in leaves]
            kept = {to: new for to, new in updates.items() if self._is_weight(to)}
            ends = [builder.lift(new or Zero(state[to].type)) for to, new in kept.items()]
        params = [*arguments, *state.values()]
        positions = {reference: index for index, reference in enumerate(state, len(arguments))}
        written = dict(enumerate(map(positions.__getitem__, kept), len(results)))
        given = [*results, *ends]
        block = Block(params, needed_ops(builder.block.ops, given), given)  # with its identities
        verify(made := Program(block, written))
        taken: set[str] = set()
        inputs = [
            Port(_unique(n, taken), t) for n, t in zip(method.names, method.types, strict=True)
        ]
        ports = [
            Port(_unique(keys or f"out{index}", taken), result.type)
            for index, ((keys, _), result) in enumerate(zip(leaves, results, strict=True))
        ]
        weights = []
        for reference in state:
            name, data = self._weight(reference)
            weights.append(
                Weight(name, np.asarray(data, order="C"), reference in kept, reference is None)
            )
        return Entry(method.name, made, inputs, ports, weights)


def _leaf(at: Any, values: list[Value]) -> Value:
    if (value := number_value(at[0]) if isinstance(at, list) else values[at]) is None:
        raise FormatError("a number that it returns needs more than 64 bits")
    return value


def _unique(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name
