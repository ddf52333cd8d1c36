"""What exporters take: one function of a model as a plain Program, with its names and weights.

A layer goes through the same description as a saved one, so both export alike.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dy2st.jit.saved.attributes import read_type
from dy2st.jit.saved.files import ProgramFiles
from dy2st.jit.saved.loading import load
from dy2st.jit.saved.reading import BlockReader
from dy2st.jit.saved.saving import described
from dy2st.tensor import Tensor
from dy2st.tensor.engine.journal_hooks import not_staging
from dy2st.tensor.functions.random import _state as generator_state
from dy2st_core.ir import Block, Builder, Location, Program, Type, grad_mode, needed_ops


class Port(NamedTuple):
    """An input or a result. Its name is the user's text, and no other port of the entry has it."""

    name: str
    type: Type  # with None for a size that varies; a result may be a ListType


class Weight(NamedTuple):
    name: str  # its key in the state dict
    data: np.ndarray[Any, Any]
    is_updated: bool  # by each run
    is_generator: bool  # the int64 counter of `tensor/functions/random.py`


@dataclass(frozen=True)
class Entry:
    """The Program takes `inputs` and then `weights`, and gives `results` and then its updates.

    It is as staged, on global shapes and with no layouts: `Compilation(program, len(inputs))`
    takes it from there. Each op has the user's line as its location.
    """

    name: str
    program: Program
    inputs: list[Port]
    results: list[Port]  # the leaves of what is returned; one that may be None follows its flag
    weights: list[Weight]


def entry_of(layer: Any, input_spec: Sequence[Any] | None = None) -> Entry:
    """The entry that `jit.save` would store for a layer, a method or a function."""
    contents, tensors = described(layer, input_spec, whole_paths=True)
    arrays = {name: x.numpy() if isinstance(x, Tensor) else x for name, x in tensors.items()}
    return _entry(contents, arrays, "forward", has_source=True)


def saved_entry(path: str | os.PathLike[str], method: str = "forward") -> Entry:
    """An entry of what `jit.save` stored at `path`. It raises as `jit.load` does."""
    load(path)
    return _entry(*ProgramFiles(path).read(), method, has_source=False)


def source_line(location: Location | None) -> str:
    """`model.py:12`, whether or not the op has been through a file."""
    if location is None:
        return "an unknown line"
    is_saved = location.file.startswith("<saved ")
    return str(location._replace(file=location.file[7:-1]) if is_saved else location)


def _entry(contents: Any, arrays: dict[str, Any], name: str, has_source: bool) -> Entry:
    stored = contents["programs"]["eval"]
    tensors = [item for item in contents["inputs"] if "value" not in item]
    inputs = [Port(x.get("name") or f"x{i}", read_type(x)) for i, x in enumerate(tensors)]
    updates = dict(map(tuple, stored["updates"]))
    weights = [
        Weight(
            key or "generator",
            arrays[key] if key else generator_state.numpy(),
            key in updates,
            key is None,
        )
        for key in stored["reads"]
    ]
    with not_staging(), grad_mode(False), Builder() as builder:
        params = [builder.param(read_type(type)) for type in stored["block"]["params"]]
        values = BlockReader(arrays, has_source).stage(stored["block"], params)
        positions = list(_leaves(stored["result"]))
        results = [builder.lift(values[at]) for at in (*positions, *updates.values())]
    written = [len(inputs) + stored["reads"].index(key) for key in updates]
    block = Block(params, needed_ops(builder.block.ops, results), results)  # with its identities
    program = Program(block, dict(enumerate(written, len(positions))))
    ports = [Port(f"out{i}", results[i].type) for i in range(len(positions))]
    return Entry(name, program, inputs, ports, weights)


def _leaves(tree: Any) -> Iterator[int]:
    kind, held = next(iter(tree.items()))
    if kind == "optional":
        yield tree["present"]
        yield from _leaves(held)
    elif kind in ("list", "tuple", "dict"):
        for item in held:
            yield from _leaves(item[1] if kind == "dict" else item)
    elif kind != "value":
        yield held
