"""A layer as a node of a tree: its parameters, buffers and sublayers, and their state dict."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import (
    Callable,
    ItemsView,
    Iterator,
    KeysView,
    Mapping,
    MutableMapping,
    ValuesView,
)
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from dy2st.autograd import no_grad
from dy2st.nn._checks import refuse
from dy2st.nn._holders import note_layer, note_replacement
from dy2st.nn._lazy import install
from dy2st.tensor import Parameter, Tensor
from dy2st.tensor.engine.agreeing import check_loads
from dy2st.tensor.engine.journal_hooks import outside_staging
from dy2st.tensor.engine.stored_casts import seen_as, stored_for
from dy2st_core.ir.dtypes import DType

if TYPE_CHECKING:
    from dy2st.nn.layer.base import Layer

_Member = TypeVar("_Member")


class Members(MutableMapping[str, _Member]):
    """A layer's members of one kind, as the dict that Paddle keeps them in.

    It has what `owner` held when asked. Setting or deleting an entry does so to its attribute.
    """

    def __init__(self, owner: object, found: dict[str, _Member]) -> None:
        self._owner, self._found = owner, found

    def __getitem__(self, name: str) -> _Member:
        return self._found[name]

    def __setitem__(self, name: str, member: _Member) -> None:
        setattr(self._owner, name, member)
        self._found[name] = member

    def __delitem__(self, name: str) -> None:
        del self._found[name]
        delattr(self._owner, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    def __repr__(self) -> str:
        return repr(self._found)

    # A dict's own views, which unlike the inherited ones can be reversed.
    def keys(self) -> KeysView[str]:
        return self._found.keys()

    def values(self) -> ValuesView[_Member]:
        return self._found.values()

    def items(self) -> ItemsView[str, _Member]:
        return self._found.items()


class Unmatched(NamedTuple):
    """The names that `load_state_dict` did not load, and those that it did not expect."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


@outside_staging  # or a compiled function that rebinds a buffer would depend on its old value
def _check_replacement(layer: object, name: str, value: object) -> None:
    is_computed = isinstance(value, Tensor) and not isinstance(value, Parameter)
    if is_computed and isinstance(vars(layer).get(name), Parameter):
        raise TypeError(
            f"{type(layer).__name__}.{name} is a parameter, and a plain tensor in its place would "
            f"be neither trained nor saved. Call {name}.set_value(...), or `del` it first."
        )
    note_replacement(vars(layer).get(name), value)


def _check_some_key_matches(layer: object, own: Mapping[str, Any], given: object) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(f"A state dict maps names to tensors, and is not a {type(given).__name__}.")
    if (own or given) and not any(name in given for name in own):
        inner = [key for key, x in given.items() if isinstance(x, Mapping) and own.keys() & x]
        raise ValueError(
            f"No key of the state dict matches, so nothing would be loaded. {type(layer).__name__} "
            f"has keys such as {list(own)[:3]}, and the state dict such as {list(given)[:3]}. "
            + (f"Pass its entry {inner[0]!r}." if inner else "Rename the keys to match.")
        )


class LayerTree:
    """The part of `Layer` that finds its members.

    Members are ordinary attributes, told apart by type: a Parameter, any other Tensor (a buffer),
    or a Layer. With no registry and no `__getattr__`, reading one costs a compiled call one guard.
    Private names start with `_nn_`, so that a user's subclass does not take one by accident.
    """

    _nn_persistable: frozenset[str] = frozenset()
    _nn_saved_dtype: DType | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls)
        note_layer(layer)  # here, since a copy is never initialised
        return layer

    def __setattr__(self, name: str, value: Any) -> None:
        _check_replacement(self, name, value)
        object.__setattr__(self, name, value)

    def _nn_members(self) -> Mapping[str, Any]:
        return vars(self)

    def _nn_own(self, kind: type[_Member]) -> dict[str, _Member]:
        return {name: item for name, item in self._nn_members().items() if isinstance(item, kind)}

    def _nn_parameters(self) -> dict[str, Parameter]:
        return self._nn_own(Parameter)

    def _nn_buffers(self) -> dict[str, Tensor]:
        return {n: t for n, t in self._nn_own(Tensor).items() if not isinstance(t, Parameter)}

    def _nn_children(self) -> dict[str, Layer]:
        return cast("dict[str, Layer]", self._nn_own(LayerTree))

    # The same, under the names that code written for Paddle reaches for.
    @property
    def _parameters(self) -> Members[Parameter]:
        return Members(self, self._nn_parameters())

    @property
    def _buffers(self) -> Members[Tensor]:
        return Members(self, self._nn_buffers())

    @property
    def _sub_layers(self) -> Members[Layer]:
        return Members(self, self._nn_children())

    def _nn_add(self, name: str, member: object, kind: type) -> None:
        if not isinstance(name, str):
            raise TypeError(f"A member's name must be a string, not {type(name).__name__}.")
        if not name:
            raise KeyError("A member's name cannot be empty.")
        if member is not None and not isinstance(member, kind):
            wanted = "Layer" if kind is LayerTree else kind.__name__
            raise TypeError(f"{name!r} must be a {wanted} or None, not {type(member).__name__}.")
        current = getattr(self, name, None)
        if current is not None and not isinstance(current, kind):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}.")
        setattr(self, name, member)

    def add_parameter(self, name: str, parameter: _Member) -> _Member:
        """Set the attribute `name` to a parameter, and return it."""
        self._nn_add(name, parameter, Parameter)
        return parameter

    def add_sublayer(self, name: str, sublayer: _Member) -> _Member:
        """Set the attribute `name` to a layer, and return it."""
        self._nn_add(name, sublayer, LayerTree)
        return sublayer

    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Set the attribute `name` to a tensor, which `state_dict` saves if it is `persistable`."""
        self._nn_add(name, tensor, Tensor)
        others = self._nn_persistable - {name}
        self._nn_persistable = others | {name} if persistable else others

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        """Yield the direct sublayers with their names, each once."""
        seen = set()
        for name, child in self._nn_children().items():
            if id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Layer]:
        """Yield the direct sublayers, each once."""
        return (child for _, child in self.named_children())

    def _nn_walk(self, prefix: str, seen: set[int], once: bool) -> Iterator[tuple[str, Layer]]:
        """Parents first. Unless `once`, `seen` holds only ancestors, so that a cycle still ends."""
        seen.add(id(self))
        yield prefix, cast("Layer", self)
        for name, child in self._nn_children().items():
            if id(child) not in seen:
                yield from child._nn_walk(_joined(prefix, name), seen, once)
        if not once:
            seen.remove(id(self))

    def named_sublayers(
        self,
        prefix: str = "",
        include_self: bool = False,
        layers_set: set[Layer] | None = None,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Layer]]:
        """Yield the layers below this one with dotted names, skipping those in `layers_set`."""
        skipped = {id(layer) for layer in layers_set or ()}
        for name, layer in self._nn_walk(prefix, set(skipped), remove_duplicate):
            if (include_self or layer is not self) and id(layer) not in skipped:
                if layers_set is not None and remove_duplicate:
                    layers_set.add(layer)
                yield name, layer

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        """Return the layers below this one, parents before their children."""
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def _nn_named(
        self, own: Callable[[Layer], Mapping[str, _Member]], prefix: str, deep: bool, once: bool
    ) -> Iterator[tuple[str, _Member]]:
        seen = set()
        layers = self._nn_walk(prefix, set(), once) if deep else [(prefix, cast("Layer", self))]
        for path, layer in layers:
            for name, member in own(layer).items():
                if not once or id(member) not in seen:
                    seen.add(id(member))
                    yield _joined(path, name), member

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield the parameters with their dotted names; a tied one comes once."""
        return self._nn_named(
            lambda m: m._nn_parameters(), prefix, include_sublayers, remove_duplicate
        )

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        """Return the parameters, each once."""
        return [parameter for _, parameter in self.named_parameters("", include_sublayers)]

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the tensor attributes that are not parameters, with their dotted names."""
        return self._nn_named(
            lambda m: m._nn_buffers(), prefix, include_sublayers, remove_duplicate
        )

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        """Return the tensor attributes that are not parameters, each once."""
        return [buffer for _, buffer in self.named_buffers("", include_sublayers)]

    def get_sublayer(self, target: str) -> Layer:
        """Return the layer with the dotted name `target`."""
        if not target:
            return cast("Layer", self)
        # Longest first, since a sublayer's own name may hold dots.
        for name, child in sorted(self._nn_children().items(), key=lambda item: -len(item[0])):
            if f"{target}.".startswith(f"{name}."):
                return child.get_sublayer(target[len(name) + 1 :])
        raise AttributeError(f"{type(self).__name__} has no sublayer {target!r}.")

    def set_sublayer(self, target: str, layer: Layer, strict: bool = False) -> None:
        """Put `layer` at the dotted name `target`, which must exist already if `strict`."""
        if strict:
            self.get_sublayer(target)
        parent, _, name = target.rpartition(".")
        self.get_sublayer(parent).add_sublayer(name, layer)

    def _nn_found(self, target: str, own: Callable[[Layer], Mapping[str, _Member]]) -> _Member:
        parent, _, name = target.rpartition(".")
        members = own(self.get_sublayer(parent))
        if name not in members:
            raise AttributeError(f"{type(self).__name__} has no such member as {target!r}.")
        return members[name]

    def get_parameter(self, target: str) -> Parameter:
        """Return the parameter with the dotted name `target`."""
        return self._nn_found(target, lambda m: m._nn_parameters())

    def get_buffer(self, target: str) -> Tensor:
        """Return the buffer with the dotted name `target`."""
        return self._nn_found(target, lambda m: m._nn_buffers())

    def apply(self, fn: Callable[[Layer], object]) -> Self:
        """Call `fn` on every layer below this one, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(cast("Layer", self))
        return self

    def _nn_own_state(self) -> Mapping[str, Tensor]:
        saved = {name: t for name, t in self._nn_buffers().items() if name in self._nn_persistable}
        return {**self._nn_parameters(), **saved}

    def _nn_saved_state(self) -> Mapping[str, Tensor]:
        own, dtype = self._nn_own_state(), self._nn_saved_dtype
        return own if dtype is None else {name: seen_as(x, dtype) for name, x in own.items()}

    def state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> dict[str, Tensor]:
        """Return the parameters and persistable buffers by dotted name; a tied one under each.

        These are the layer's own tensors, or detached ones if `keep_vars` is false. After
        `amp.decorate` with a `save_dtype`, they are views in that dtype, unless not `use_hook`.
        """
        state = OrderedDict() if destination is None else destination
        own = LayerTree._nn_saved_state if use_hook else lambda m: m._nn_own_state()
        for name, tensor in self._nn_named(own, "", include_sublayers, False):
            state[structured_name_prefix + name] = tensor if keep_vars else tensor.detach()
        return state

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Copy values into the layer's tensors, which keep their dtypes and layouts.

        Returns the names that were not loaded, and the names in `state_dict` that the layer lacks.
        An entry that is absent or has another shape is not loaded, and a warning names it. If no
        key matches, or an entry's dtype cannot be cast, it raises and loads nothing.
        """
        own = self.state_dict()
        if not use_structured_name:
            own = {tensor.name: tensor for tensor in own.values()}
        _check_some_key_matches(self, own, state_dict)
        skipped, loads = {}, []
        for name, tensor in own.items():
            if name not in state_dict:
                skipped[name] = "is missing"
                continue
            value = state_dict[name]
            value = value if isinstance(value, Tensor) else np.asarray(value)
            if list(value.shape) == list(tensor.shape):
                loads.append((tensor, stored_for(tensor, name, value)))
            else:
                skipped[name] = f"has shape {list(value.shape)}, not {list(tensor.shape)}"
        check_loads("set_state_dict", loads)
        if skipped:
            reasons = "; ".join(f"{name} {reason}" for name, reason in skipped.items())
            warnings.warn(f"set_state_dict left these as they were: {reasons}.", stacklevel=2)
        with no_grad():
            for tensor, value in loads:
                install(tensor, value)
        return list(skipped), [name for name in state_dict if name not in own]

    set_dict = load_dict = set_state_dict

    # PyTorch's names, which Paddle has too.
    get_submodule, set_submodule = get_sublayer, set_sublayer

    def add_module(self, name: str, module: Layer | None) -> None:
        """The same as `add_sublayer`."""
        self.add_sublayer(name, module)

    register_module = add_module

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """The same as `add_parameter`."""
        self.add_parameter(name, param)

    def named_modules(
        self, memo: set[Layer] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Layer]]:
        """Yield this layer and those below it, with their dotted names."""
        return self.named_sublayers(prefix, True, memo, remove_duplicate)

    def modules(self) -> Iterator[Layer]:
        """Yield this layer and those below it."""
        return iter(self.sublayers(include_self=True))

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Unmatched:
        """`set_state_dict`, which if `strict` raises, and loads nothing, unless all entries fit."""
        refuse("load_state_dict", assign=assign)
        own = self.state_dict()
        problems = [f"{name} is not expected" for name in state_dict if name not in own]
        for name, tensor in own.items():
            if name not in state_dict:
                problems.append(f"{name} is missing")
            elif (shape := list(np.shape(state_dict[name]))) != tensor.shape:
                problems.append(f"{name} has shape {shape}, not {tensor.shape}")
        if strict and problems:
            raise RuntimeError(f"This state does not fit the layer: {'; '.join(problems)}.")
        return Unmatched(*self.set_state_dict(state_dict))
