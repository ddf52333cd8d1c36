"""`jit.save`: stages a layer or a function, and stores the Program with its weights."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2st.formats.state import write_whole
from dy2st.jit.cache.outcome import Outcome
from dy2st.jit.cache.tracing import staging_lock, trace
from dy2st.jit.function import StaticFunction
from dy2st.jit.input_spec import InputSpec, map_arguments
from dy2st.jit.merging import forms
from dy2st.jit.merging.facts import HISTORY, Rank
from dy2st.jit.merging.forms import Form
from dy2st.jit.saved.attributes import write_type
from dy2st.jit.saved.files import ProgramFiles
from dy2st.jit.saved.writing import BlockWriter
from dy2st.jit.state.inputs import Input
from dy2st.jit.state.kinds import Attribute
from dy2st.jit.state.mixed import EXACT, LEVEL
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import is_staged_text
from dy2st.nn import Layer
from dy2st.tensor import Parameter, Tensor
from dy2st.tensor.engine.journal_hooks import replaced
from dy2st.tensor.functions.random import _state as generator_state
from dy2st_core.ir import Array, StagingError, Value, Variable, context, grad_mode
from dy2st_core.runtime import mpi

_PLAIN = (type(None), bool, int, float, str)


def save(layer: Any, path: str | os.PathLike[str], input_spec: Sequence[Any] | None = None) -> None:
    """Store a layer or a function as `path.json` and `path.safetensors`, for `jit.load`.

    `input_spec` has an `InputSpec` or an example tensor for each tensor argument, and the value of
    any other. It defaults to that of `to_static`, or else to the arguments of the last staged call.
    A layer is stored in both its training and its evaluation mode. A sharded one is stored
    whole, as one process runs it, and all ranks must call this.
    """
    files = ProgramFiles(path)
    contents, tensors = described(layer, input_spec)
    write_whole("jit.save", os.fspath(path), tensors, functools.partial(files.write, contents))


def described(
    layer: Any, input_spec: Sequence[Any] | None, whole_paths: bool = False
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the two files are to hold."""
    if context.builder is not None:
        raise StagingError("jit.save cannot be staged.", "Call it outside the compiled function.")
    if not callable(layer):
        raise TypeError(f"jit.save takes a layer or a function, not {type(layer).__name__}.")
    owner = layer if isinstance(layer, Layer) else getattr(layer, "__self__", None)
    if isinstance(layer, StaticFunction):
        owner = getattr(layer.dygraph_function, "__self__", None)
    writer = _Writer(owner if isinstance(owner, Layer) else None, _specs(layer, input_spec))
    writer.blocks.whole_paths = whole_paths
    with staging_lock, mpi.busy(), grad_mode(True):
        programs = writer.programs(layer)
    contents = {"inputs": writer.inputs, "state": writer.state(), "programs": programs}
    return contents, writer.tensors | writer.blocks.constants


def _specs(layer: Any, input_spec: Sequence[Any] | None) -> Sequence[Any]:
    compiled = layer.forward if isinstance(layer, Layer) else layer
    if input_spec is None and isinstance(compiled, StaticFunction):
        input_spec = compiled._input_spec or compiled._cache.last_signature
    if not isinstance(input_spec, (list, tuple)):
        raise ValueError(
            "jit.save needs input_spec, a list with an InputSpec or an example for each argument, "
            "unless the compiled function has one or has been called with positional arguments."
        )
    return [map_arguments(InputSpec._of, spec) for spec in input_spec]


class _Writer:
    def __init__(self, layer: Layer | None, specs: Sequence[Any]) -> None:
        self.layer, self.specs = layer, specs
        self.blocks = BlockWriter()
        self.inputs: list[Any] = []
        self.tensors: dict[str, Tensor] = {}
        self._aliases: dict[str, str] = {}  # further names of tied weights
        self._names: dict[int, str] = {}
        # With a `save_dtype` the state dict has views, and the Program needs the weights.
        options: Any = {"use_hook": False} if layer and layer._nn_saved_dtype is not None else {}
        self._public = dict(layer.state_dict(**options)) if layer else {}
        for name, tensor in self._public.items():
            if self._names.setdefault(id(tensor), name) == name:
                self.tensors[name] = tensor
            else:
                self._aliases[name] = self._names[id(tensor)]
        self._examples: list[Tensor] = []
        self._arguments = [map_arguments(self._example, spec) for spec in specs]

    def _example(self, spec: Any) -> Any:
        if not isinstance(spec, InputSpec):
            if type(spec) not in _PLAIN:
                kind = spec if isinstance(spec, type) else type(spec)
                raise TypeError(f"A saved Program cannot take an argument of type {kind.__name__}.")
            self.inputs.append({"value": spec})
            return spec
        self.inputs.append(write_type(spec._type) | {"name": spec.name})
        zeros = np.broadcast_to(np.zeros((), spec.dtype), [abs(size) for size in spec.shape])
        self._examples.append(example := Tensor._wrap(Array(zeros)))
        example.stop_gradient = False  # so that the file has what backward needs for it
        return example

    def state(self) -> dict[str, Any]:
        def entry(name: str, tensor: Tensor) -> dict[str, Any]:
            kind = "parameter" if isinstance(tensor, Parameter) else "buffer"
            listed = name in self._public or kind == "parameter"
            return {"kind": kind if listed else "hidden", "trainable": not tensor.stop_gradient}

        state = {name: entry(name, tensor) for name, tensor in self.tensors.items()}
        state |= {name: {"same_as": first} for name, first in self._aliases.items()}
        return {name: state[name] for name in (*self._public, *state)}

    def programs(self, function: Any) -> dict[str, Any]:
        layers = self.layer.sublayers(include_self=True) if self.layer else []
        modes = [(layer, "training", layer.training) for layer in layers]
        frozen = [(x, "stop_gradient", x.stop_gradient) for x in self.tensors.values()]
        programs = {}
        with replaced(*modes, *frozen, (context, "marks_standard_ops", True)):
            for mode in ("eval", "train") if layers else ("eval",):
                for layer in layers:
                    layer.training = False
                if mode == "train":
                    layers[0].train()  # its own method, which may keep some layers frozen
                programs[mode] = trace(
                    function, self._arguments, {}, self.specs, (), self._program, is_watched=False
                )
        if programs.get("train") == programs["eval"]:
            del programs["train"]
        return programs

    def _program(self, session: Session, roots: Any, result: Any) -> Any:
        outcome, results = Outcome(session, result), list[Value]()
        tree = self._tree(session, outcome.result, results)
        updates = [*outcome.cells.items(), *_rebound_buffers(session, outcome)]
        writes_argument = any(self._is_argument(held) for held, _ in updates)
        if outcome.appends or outcome.reordered or writes_argument:
            raise _changes_python_state(session)
        numbered = enumerate(updates, len(results))
        updated = {self._name_of(session, held): index for index, (held, _) in numbered}
        lifted = [session.root.lift(value) for value in (*results, *(v for _, v in updates))]
        arguments = [session.inputs.held(example).key for example in self._examples]
        state = [held for held in session.inputs.cells.values() if not self._is_argument(held)]
        state = [held for held in state if isinstance(held.staged, Variable)]
        params = [session.root.lift(held.staged) for held in (*arguments, *state)]
        block = self.blocks.write(session.root.block, params, lifted)
        reads = [self._name_of(session, held) for held in state]
        return {"block": block, "reads": reads, "updates": list(updated.items()), "result": tree}

    def _is_argument(self, held: Input) -> bool:
        return any(held.cell is example for example in self._examples)

    def _name_of(self, session: Session, held: Input) -> str | None:
        """None is the random generator, which belongs to the process that loads."""
        if held.cell is generator_state:
            return None
        if not isinstance(held.cell, Tensor):
            raise StagingError(
                "A saved Program cannot read or write gradients.",
                "Save the model, and leave backward() and the optimizer out of it.",
                session.location,
            )
        name = self._names.setdefault(id(held.cell), f"tensor_{len(self._names)}")
        self.tensors.setdefault(name, held.cell)
        return name

    def _tree(self, session: Session, form: Form, results: list[Value]) -> Any:
        """The result's structure, with the positions of its leaves among the block's results."""

        def position(value: Value) -> int:
            results.append(value)
            return len(results) - 1

        node, facts = self._node(session, form, results, position), form.fact_values()
        node |= {name: position(facts[name]) for name in (LEVEL, EXACT, HISTORY) if name in facts}
        unordered = isinstance(form, forms.ContainerForm) and form.unordered
        if unordered and all(Rank(key) in facts for key in form.parts):
            node["ranks"] = [position(facts[Rank(key)]) for key, _ in node["dict"]]
        return node

    def _node(
        self, session: Session, form: Form, results: list[Value], position: Callable[[Value], int]
    ) -> Any:
        parts = {key: self._tree(session, part, results) for key, part in form.parts.items()}
        if isinstance(form, (forms.ConflictForm, forms.PrecisionForm)):
            form.thing.refuse_at_origin()
        if isinstance(form.thing, Tensor):
            return {"tensor": position(form.thing._read())}
        if isinstance(form, forms.OptionalForm) and form.absent is None:
            return {"optional": parts[0], "present": position(form.value)}
        if isinstance(form, forms.NumberForm):
            return {"number": position(form.value)}
        if isinstance(form, forms.ListForm):
            return {"numbers" if form.holds_numbers else "tensors": position(form.value)}
        if isinstance(form.thing, (list, tuple)) and isinstance(form, forms.ContainerForm):
            return {"list" if isinstance(form.thing, list) else "tuple": list(parts.values())}
        keys = [key.name if isinstance(key, Attribute) else key for key in parts]
        if isinstance(form, forms.ContainerForm) and all(type(key) in _PLAIN for key in keys):
            return {"dict": [list(pair) for pair in zip(keys, parts.values(), strict=True)]}
        if type(form.thing) in _PLAIN and not is_staged_text(form.thing):
            return {"value": form.thing}
        raise StagingError(
            f"A saved Program cannot return this {type(form.thing).__name__}.",
            "Return tensors, numbers, fixed strings and None, in tuples, lists and dicts.",
            session.location,
        )


def _rebound_buffers(session: Session, outcome: Outcome) -> list[tuple[Input, Value]]:
    """`self.level = ...` is stored as a write to the tensor that was there."""
    updates = []
    for place, form in outcome.writes.items():
        old = session.journal.before(place)
        if (
            not (isinstance(old, Tensor) and isinstance(form, forms.TensorForm))
            or form.type != old._type
        ):
            raise _changes_python_state(session)
        updates.append((session.inputs.held(old).key, form.value))
    return updates


def _changes_python_state(session: Session) -> StagingError:
    return StagingError(
        "This code changes an argument or Python state, which a saved Program does not have.",
        "Keep state in buffers of a fixed shape, or return it.",
        session.location,
    )
