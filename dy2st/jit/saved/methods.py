"""What `jit.save` is asked to store: which functions, on which arguments, and in which modes."""

from __future__ import annotations

import contextlib
import enum
import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2st.convert.signatures import signature_of
from dy2st.jit.cache.tracing import definition_of, parameter_names
from dy2st.jit.function import StaticFunction
from dy2st.jit.input_spec import InputSpec, map_arguments
from dy2st.jit.saved.attributes import write_type
from dy2st.jit.saved.results import PLAIN
from dy2st.nn import Layer
from dy2st_core.ir import StagingError


@dataclass(eq=False)
class Method:
    name: str
    function: Callable[..., Any]
    specs: Sequence[Any] | None
    is_required: bool = True  # or else it is stored only if it can be
    output_spec: Sequence[Any] | None = None
    pruned: Collection[int] = ()  # the positions, among its tensors, of those that are left out

    @property
    def source(self) -> Callable[..., Any]:
        function = self.function.forward if isinstance(self.function, Layer) else self.function
        return function.dygraph_function if isinstance(function, StaticFunction) else function

    def leaves(self) -> list[tuple[str, Any]]:
        """Each leaf of its arguments, with a name."""
        if self.specs is None:
            raise ValueError(
                f"jit.save needs input_spec for {self.name}, a list with an InputSpec or an "
                "example for each argument, unless the compiled function has one or has been "
                "called with positional arguments."
            )
        parameters, named = parameter_names(self.source), []
        for index, spec in enumerate(self.specs):
            parameter = parameters[index] if index < len(parameters) else f"x{index}"
            found: list[Any] = []
            map_arguments(found.append, spec)
            keys: Sequence[Any] = sorted(spec, key=repr) if type(spec) is dict else ()
            keys = keys if len(keys) == len(found) else range(len(found))
            for key, leaf in zip(keys, found, strict=True):
                usual = parameter if leaf is spec else f"{parameter}.{key}"
                named.append((str(getattr(leaf, "name", None) or usual), leaf))
        return named

    def tensor_names(self) -> list[str]:
        return [name for name, leaf in self.leaves() if isinstance(leaf, InputSpec)]

    def inputs(self) -> list[Any]:
        """What the loaded function takes, as JSON."""
        inputs, count = [], 0
        for name, leaf in self.leaves():
            if isinstance(leaf, InputSpec):
                inputs += [write_type(leaf._type) | {"name": name}] * (count not in self.pruned)
                count += 1
            elif type(value := plain_argument(leaf)) in PLAIN:
                inputs.append({"value": value})
            else:
                kind = leaf if isinstance(leaf, type) else type(leaf)
                raise TypeError(f"A saved Program cannot take an argument of type {kind.__name__}.")
        return inputs


def plain_argument(value: Any) -> Any:
    """What the file has for a fixed argument, by which a later one is known to be the same."""
    if isinstance(value, (enum.Enum, np.dtype)):
        return value.name
    return value.item() if isinstance(value, np.generic) else value


def keys_in(arguments: Any) -> list[list[str]]:
    """Those of each dict. Leaves go by their sorted keys, so other keys would mix them up."""
    if type(arguments) is dict:
        keys = sorted(arguments, key=repr)
        return [[*map(str, keys)], *keys_in([arguments[key] for key in keys])]
    items = arguments if type(arguments) in (list, tuple) else ()
    return [keys for item in items for keys in keys_in(item)]


def owner_of(function: Any) -> Layer | None:
    if isinstance(function, StaticFunction):
        function = function.dygraph_function
    owner = function if isinstance(function, Layer) else getattr(function, "__self__", None)
    return owner if isinstance(owner, Layer) else None


def methods_of(
    layer: Any,
    input_spec: Sequence[Any] | None,
    output_spec: Sequence[Any] | None = None,
    input_names: Collection[str] | None = None,
    skip_forward: bool = False,
) -> list[Method]:
    """A function as `forward`; or a layer's `forward`, and its other compiled methods."""
    if not callable(layer):
        raise TypeError(f"jit.save takes a layer or a function, not {type(layer).__name__}.")
    if output_spec is not None and not (isinstance(output_spec, (list, tuple)) and output_spec):
        raise TypeError("output_spec takes a list of positions among the results, such as [0].")
    others = list(_compiled_methods(layer)) if isinstance(layer, Layer) else []
    compiled = layer.forward if isinstance(layer, Layer) else layer
    if skip_forward or (others and getattr(compiled, "__func__", None) is Layer.forward):
        if not others:
            raise ValueError("Without forward, there is no compiled method left to save.")
        others[0].is_required |= not any(method.is_required for method in others)
        return others
    forward = Method("forward", layer, _specs(compiled, input_spec), output_spec=output_spec)
    if input_spec is not None and getattr(compiled, "_input_spec", None):
        whole = Method("forward", layer, _specs(compiled, None))
        named = [getattr(spec, "name", None) for spec in forward.specs or ()]
        if output_spec and set(named) < set(whole.tensor_names()):  # as Paddle prunes a label
            forward.specs, input_names = whole.specs, forward.tensor_names()
    if input_names is not None:
        names = forward.tensor_names()
        if unknown := [name for name in input_names if name not in names]:
            raise ValueError(f"There is no input named {unknown[0]!r}, but only {names}.")
        forward.pruned = [index for index, name in enumerate(names) if name not in input_names]
    return [forward, *others]


def _compiled_methods(layer: Layer) -> Iterator[Method]:
    names = dict.fromkeys(name for home in (layer, *type(layer).__mro__) for name in vars(home))
    for name in sorted(names):
        found = inspect.getattr_static(layer, name)
        if name != "forward" and isinstance(getattr(found, "__func__", found), StaticFunction):
            function = getattr(layer, name)
            yield Method(name, function, _specs(function, None), function._input_spec is not None)


def _specs(function: Any, given: Sequence[Any] | None) -> Sequence[Any] | None:
    if given is None and isinstance(function, StaticFunction):
        given = function._input_spec or function._cache.last_signature
    if given is None:
        with contextlib.suppress(TypeError, ValueError):
            given = None if signature_of(function).parameters else []
    if not isinstance(given, (list, tuple, type(None))):
        raise ValueError(f"jit.save needs input_spec as a list, not a {type(given).__name__}.")
    return given and [map_arguments(InputSpec._of, spec) for spec in given]


@contextlib.contextmanager
def in_mode(layer: Layer | None, mode: str) -> Iterator[None]:
    """Within this, `layer` is in the mode "eval" or "train"; or, for "step", stays as it is.

    Its own method has a say, since that may keep a batch norm frozen. So have the sublayers, if it
    is in that mode already. Whatever the method changes is put back.
    """
    if layer is None or mode == "step" or (mode == "eval" and not layer.training):
        yield
        return
    layers = layer.sublayers(include_self=True)
    attributes = [(vars(each), dict(vars(each))) for each in layers]
    values: list[tuple[Any, Any]] = [
        (tensor, tensor._read()) for tensor in (*layer.parameters(), *layer.buffers())
    ]
    resting = [each for each in layers if layer.training and not each.training]
    switch = getattr(layer, mode)
    try:
        switch()
        for each in resting:
            each.training = False
        if any(tensor._read().data is not value.data for tensor, value in values):
            raise StagingError(
                f"{type(layer).__name__}.{mode}() changes weights, of which one set is saved.",
                f"Call {mode}() before saving, to store the layer for that mode.",
                definition_of(switch),
            )
        yield
    finally:
        for tensor, value in values:
            if tensor._value is not value:
                tensor._write(value)
        for now, before in attributes:
            for name in now.keys() - before.keys():
                del now[name]
            now.update(before)
