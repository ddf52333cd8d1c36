"""The state that is saved with the Programs, and its names."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from dy2st.jit.state.places import DictEntry, Place
from dy2st.jit.state.session import Session
from dy2st.nn import Layer
from dy2st.optimizer import Optimizer
from dy2st.tensor import Parameter, Tensor
from dy2st.tensor.engine.handle import untracked
from dy2st_core.ir import Array, Location, Zero

GRAD, HAS_GRAD = "grad", "has_grad"


class Write(NamedTuple):
    """A change to Python state, as the user would name it."""

    name: str
    line: Location | None
    owner: str  # the name of what holds it
    before: Any


class HeldNumber(NamedTuple):
    """A Python number that one call leaves for the next, such as a schedule's epoch."""

    tensor: Tensor
    write: Write


class Weights:
    def __init__(self, layer: Layer | None, taken: Collection[str]) -> None:
        """`taken` are the names of the loaded layer's methods."""
        self._layer, self._taken = (
            layer,
            {*taken, *dir(Layer()), "get_lr", "set_lr", "__metadata__"},
        )
        self._tensors: dict[str, Tensor] = {}
        self._names: dict[int, str] = {}
        self._aliases: dict[str, str] = {}  # further names of tied weights
        self._homes: set[str] = set()  # all that comes before a dot in some name
        self._suggested: dict[int, tuple[str, Tensor]] = {}
        self._listed: set[int] = set()  # the tensors that are in some layer's state dict
        self._rates: set[int] = set()
        self._optimizers: dict[int, str] = {}
        self._public = _state_of(layer) if layer is not None else {}
        for name, tensor in self._public.items():
            self._add(name, tensor)
        # The tensors whose values matter, so that putting another in their place is an update
        self.needed = set(self._names)
        self.numbers: dict[Place, HeldNumber] = {}
        self.rebound: set[Place] = set()  # where such updates are made
        # By the id of an object, the places that are known to hold it, and their names
        self.holders: defaultdict[int, dict[Place, str]] = defaultdict(dict)
        for path, each in (
            layer.named_sublayers("self", include_self=True) if layer is not None else ()
        ):
            for name, held in vars(each).items():
                self.holders[id(held)][DictEntry(vars(each), name)] = f"{path}.{name}"

    def _add(self, name: str, tensor: Tensor) -> None:
        if name == "__metadata__":
            raise ValueError(f"A safetensors file cannot have a weight named {name}. Rename it.")
        if self._names.setdefault(id(tensor), name) == name:
            self._tensors[name] = tensor
        else:
            self._aliases[name] = self._names[id(tensor)]
        self._homes.update(homes_of(name))

    def note_holders(self, session: Session) -> None:
        for place, read in session.guards.reads.items():
            self.holders[id(read.value)].setdefault(place, read.path)

    def hold_number(self, place: Place, write: Write) -> None:
        tensor = Tensor._wrap(Array(np.asarray(write.before)))
        self.numbers[place] = HeldNumber(tensor, write)
        self._suggest(_dotted(write.name), tensor)

    def learn_names(self, session: Session) -> None:
        """Name tensors after the layers and optimizers through which staging has reached them."""
        nodes = list(session.guards.nodes.values())
        layers = [node for node in nodes if isinstance(node.thing, Layer)]
        inner = {id(each) for node in layers for each in node.thing.sublayers()}
        roots = [n for n in layers if id(n.thing) not in inner and _has_tensors(n.thing)]
        for node in roots:
            is_alone = node.thing is self._layer or (self._layer is None and len(roots) == 1)
            prefix = "" if is_alone else f"{_dotted(node.path)}."
            state = _state_of(node.thing)
            self._listed.update(map(id, state.values()))
            for name, tensor in (*state.items(), *node.thing.named_buffers()):
                self._suggest(prefix + name, tensor)
        for optimizer in (node.thing for node in nodes if isinstance(node.thing, Optimizer)):
            count = len(self._optimizers)
            prefix = self._optimizers.setdefault(
                id(optimizer), "optimizer" + f"_{count}" * bool(count)
            )
            if (rate := getattr(optimizer, "_rate_tensor", None)) is not None:
                self._suggest(f"{prefix}.learning_rate", rate)
                self._rates.add(id(rate))
                for position, state_tensors in optimizer._states.items():
                    for key, tensor in zip(optimizer._keys(position), state_tensors, strict=False):
                        self._suggest(f"{prefix}.{key}", tensor)
        for node in nodes:
            if isinstance(node.thing, Tensor):
                self._suggest(_dotted(node.path), node.thing)

    def _suggest(self, name: str, tensor: Tensor) -> None:
        self._suggested.setdefault(id(tensor), (name, tensor))

    def name_of(self, tensor: Tensor) -> str:
        if id(tensor) not in self._names:
            suggested = self._suggested.get(id(tensor), ("",))[0]
            numbered = (f"tensor_{count}" for count in itertools.count(len(self._names)))
            self._add(next(filter(self._is_free, itertools.chain([suggested], numbered))), tensor)
        return self._names[id(tensor)]

    def _is_free(self, name: str) -> bool:
        steps = name.split(".")
        is_used = any(n in self._tensors or n in self._aliases for n in (name, *homes_of(name)))
        return all(steps) and self._taken.isdisjoint(steps) and not (is_used or name in self._homes)

    def stored(self, references: Collection[Any]) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The `state` of the JSON file and its arrays, for Programs that refer to these."""
        graded = {each[1] for each in references if isinstance(each, list)}
        used = {*self._public, *graded, *(each for each in references if isinstance(each, str))}
        state: dict[str, Any] = {}
        arrays: dict[str, Tensor] = {}
        for name, tensor in self._tensors.items():
            if name in used:
                is_listed = name in self._public or (
                    not self._public and id(tensor) in self._listed
                )
                kind = "buffer" if is_listed else "hidden"
                kind = "parameter" if isinstance(tensor, Parameter) else kind
                state[name] = {"kind": kind, "trainable": not tensor.stop_gradient}
                state[name] |= {"is_rate": True} if id(tensor) in self._rates else {}
                state[name] |= (
                    {GRAD: gradient_entry(name, tensor, arrays)} if name in graded else {}
                )
                arrays[name] = tensor
        state |= {name: {"same_as": first} for name, first in self._aliases.items()}
        return {name: state[name] for name in (*self._public, *state)}, arrays


def gradient_entry(name: str, tensor: Tensor, arrays: dict[str, Any]) -> dict[str, bool]:
    """What the tensor's gradient is like. Unless it is zero, it is added to `arrays`."""
    slot = tensor._grad_slot()
    if not isinstance(slot.value._peek(), Zero):
        arrays[f"{name}#{GRAD}"] = Tensor._wrap(untracked(slot.value._read()))
    return {"present": bool(Tensor._wrap(slot.present._read())), "wide": slot.is_wide}


def _state_of(layer: Layer) -> dict[str, Tensor]:
    # With a `save_dtype` the state dict has views, and the Program needs the weights.
    options: Any = {"use_hook": False} if layer._nn_saved_dtype is not None else {}
    return dict(layer.state_dict(**options))


def _has_tensors(layer: Layer) -> bool:
    return bool(layer.parameters() or layer.buffers())


def _dotted(path: str) -> str:
    return ".".join(word for word in re.findall(r"\w+", path) if word != "self")


def homes_of(name: str) -> Iterator[str]:
    return itertools.accumulate(name.split(".")[:-1], "{}.{}".format)
