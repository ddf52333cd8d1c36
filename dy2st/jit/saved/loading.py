"""`jit.load`: a stored Program as a layer, with no need of its source or of gast."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from dy2st.formats.tensor_file import FormatError
from dy2st.jit.function import StaticFunction
from dy2st.jit.input_spec import InputSpec, map_arguments
from dy2st.jit.merging.facts import HISTORY, Facts, fact_type, with_facts
from dy2st.jit.saved.attributes import expect, read_type
from dy2st.jit.saved.files import ProgramFiles
from dy2st.jit.saved.reading import BlockReader
from dy2st.jit.semantics.tensor_hooks import TensorHooks
from dy2st.jit.state.histories import counted
from dy2st.jit.state.mixed import EXACT, LEVEL, TENSOR, level_of
from dy2st.jit.state.session import Session
from dy2st.nn import Layer
from dy2st.tensor import Parameter, Tensor, to_tensor
from dy2st.tensor.engine.handle import untracked
from dy2st.tensor.engine.journal_hooks import depend_on, not_staging, staging
from dy2st.tensor.engine.number import Number, python_type_of
from dy2st.tensor.engine.staged_containers import Maybe, StagedList
from dy2st.tensor.functions.random import _state as generator_state
from dy2st_core.backward import Cotangent, walk
from dy2st_core.ir import PREDICATE, Builder, ListType, Program, Value, fits, grad_mode, verify
from dy2st_core.ir.dtypes import is_differentiable
from dy2st_core.ops.lists import zeros_like

# What a type rule or a lookup raises on a Program that makes no sense
_MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RuntimeError)


class TranslatedLayer(Layer):
    """What `jit.load` gives. It has the saved layer's `state_dict`, and starts in eval mode."""

    def __init__(self, contents: dict[str, Any], arrays: dict[str, Any]) -> None:
        super().__init__()
        self._programs = expect(contents["programs"], dict, "`programs`")
        self._reader = BlockReader({n: a for n, a in arrays.items() if n not in contents["state"]})
        inputs = expect(contents["inputs"], list, "`inputs`")
        self._types = [read_type(item) for item in inputs if "value" not in item]
        self._fixed = [item["value"] for item in inputs if "value" in item]
        self._homes: dict[str, tuple[Layer, str]] = {}
        self._frozen: set[str] = set()
        for name, entry in expect(contents["state"], dict, "`state`").items():
            self._add_weight(name, entry, arrays)
        specs = [InputSpec(type.shape, type.dtype) for type in self._types]
        self._compiled = StaticFunction(self._stage, specs, eager_form=False)
        self.eval()
        for program in (self._programs["eval"], *list(self._programs.values())[1:]):
            self._verify(program)

    def _add_weight(self, name: str, entry: Any, arrays: dict[str, Any]) -> None:
        *path, leaf = name.split(".")
        home: Layer = self
        for step in path:
            if not isinstance(vars(home).get(step), Layer):
                home.add_sublayer(_unused(home, step), Layer())
            home = vars(home)[step]
        if "same_as" in entry:
            tensor = self._tensor(entry["same_as"])
        else:
            make = Parameter if entry["kind"] == "parameter" else to_tensor
            tensor = make(arrays[name])
            tensor.stop_gradient = not expect(entry["trainable"], bool, "`trainable`")
            self._frozen |= {name} if tensor.stop_gradient else set()
        if isinstance(tensor, Parameter):
            home.add_parameter(_unused(home, leaf), tensor)
        else:
            home.register_buffer(_unused(home, leaf), tensor, entry.get("kind") != "hidden")
        self._homes[name] = home, leaf

    def _tensor(self, name: str | None) -> Tensor:
        if name is None:
            return generator_state
        home, leaf = self._homes[name]
        depend_on(vars(home), leaf)
        tensor: Tensor = vars(home)[leaf]
        if name in self._frozen and not tensor.stop_gradient:
            raise ValueError(f"{name} was frozen when it was saved, so it has no stored gradient.")
        return tensor

    def _verify(self, program: Any) -> None:
        """Stage it, forward and backward, so that no fault waits for the first call."""
        with not_staging(), grad_mode(True), Builder() as builder:
            state = [self._tensor(name)._value for name in program["reads"]]
            params = [builder.param(t, None, is_differentiable(t.dtype)) for t in self._types]
            params += [builder.param(value.type, None, value.requires_grad) for value in state]
            results = self._reader.stage(program["block"], params)
            _build(program["result"], results, Session(root=builder))
            for name, index in program["updates"]:
                if results[expect(index, int, "an update")].type != self._tensor(name)._value.type:
                    raise FormatError("an update does not fit its tensor")
            with grad_mode(False):
                found = walk([(v, Cotangent(zeros_like(v))) for v in results if v.requires_grad])
            verify(Program(builder.close([*results, *(gradient.value for _, gradient in found)])))

    def forward(self, *inputs: Any) -> Any:
        """Takes the saved arguments. Those that were not tensors are fixed, and may be left out."""
        leaves: list[Any] = []
        map_arguments(leaves.append, inputs)
        leaves = [to_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        others = [leaf for leaf in leaves if not isinstance(leaf, Tensor)]
        given = [tensor._type for tensor in tensors]
        if len(given) != len(self._types) or not all(map(fits, given, self._types)):
            raise ValueError(
                f"The saved Program takes ({', '.join(map(str, self._types))}), "
                f"but was given ({', '.join(map(str, given))})."
            )
        if others and others != self._fixed:
            raise ValueError(
                f"The Program was saved for the arguments {self._fixed}, not {others}."
            )
        return self._compiled(*tensors)

    def _stage(self, *tensors: Tensor) -> Any:
        depend_on(vars(self), "training")
        program = self._programs["train" if self.training and "train" in self._programs else "eval"]
        state = [self._tensor(name) for name in program["reads"]]
        results = self._reader.stage(program["block"], [t._read() for t in (*tensors, *state)])
        with grad_mode(False):
            for name, index in program["updates"]:
                self._tensor(name)._assign(results[index])
        return _build(program["result"], results, cast(TensorHooks, staging.session).session)


def _unused(home: Layer, name: str) -> str:
    if hasattr(home, name):
        raise FormatError(f"the name {name[:40]!r} cannot be given to a weight")
    return name


def _build(tree: Any, results: Sequence[Value], session: Session) -> Any:
    built = _build_node(tree, results, session)
    is_list = isinstance(built, StagedList)

    def fact(position: Any, name: str = "") -> Value:
        value = results[expect(position, int, "a result")]
        type = fact_type(name)
        if value.type != (ListType(type) if is_list else type):
            raise FormatError("the structure of its result is damaged")
        return value

    if "ranks" in tree:
        ranks = dict(zip(built, map(fact, tree["ranks"]), strict=True))
        session.key_orders.set_ranks(built, ranks)
    facts: Facts = {key: fact(tree[key], key) for key in (LEVEL, EXACT, HISTORY) if key in tree}
    if not facts:
        return built
    value = built._read() if isinstance(built, Tensor) else built.value
    holds_numbers = built.holds_numbers if is_list else isinstance(built, Number)
    widest = level_of(python_type_of(value.dtype)) if holds_numbers else TENSOR
    kinds = (bool, int, float, Tensor) if LEVEL in facts else ()
    classes = frozenset(kind for kind in kinds if level_of(kind) <= widest)
    if not is_list:
        return with_facts(session, built, value, facts, classes)
    session.mixed.has_levels |= LEVEL in facts
    if HISTORY in facts:
        facts[HISTORY] = counted(facts[HISTORY])
    return StagedList(value, holds_numbers, facts, classes)


def _build_node(tree: Any, results: Sequence[Value], session: Session) -> Any:
    build = functools.partial(_build, results=results, session=session)
    kind, held = next(iter(expect(tree, dict, "a result").items()))
    if kind == "value":
        return held
    if kind in ("list", "tuple"):
        return (list if kind == "list" else tuple)(map(build, held))
    if kind == "dict":
        return {key: build(item) for key, item in held}
    value = results[expect(tree["present"] if kind == "optional" else held, int, "a result")]
    is_list = isinstance(value.type, ListType)
    if kind == "optional" and value.type == PREDICATE:
        return Maybe(value, build(held))
    if kind in ("tensors", "numbers") and is_list:
        return StagedList(value, kind == "numbers")
    if kind == "number" and not is_list and not value.shape:
        return Number(untracked(value))
    if kind == "tensor" and not is_list:
        return Tensor._wrap(value)
    raise FormatError("the structure of its result is damaged")


def load(path: str | os.PathLike[str]) -> TranslatedLayer:
    """Read what `jit.save` stored at `path`. The Program is verified before anything runs."""
    files = ProgramFiles(path)
    contents, arrays = files.read()
    try:
        return TranslatedLayer(contents, arrays)
    except FormatError as error:
        raise ValueError(f"Cannot load {files.program}: {error}.") from None
    except _MALFORMED as error:
        problem = f"{type(error).__name__}: {error}"[:300]
        raise ValueError(
            f"Cannot load {files.program}: its Program is not valid ({problem})."
        ) from None
