"""Layers that only keep their constructor's arguments, and pass them on to a function.

    @forwards_to(F.leaky_relu)
    class LeakyReLU(Unary):
        negative_slope: float = 0.01
        name: str | None = None

The fields are the constructor's parameters, as in a dataclass. A layer keeps each in a private
attribute, here `_negative_slope`, so that a user's subclass may have a `negative_slope` of its own.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any, ClassVar, TypeVar, dataclass_transform

from dy2st.nn.functional._arguments import by_name
from dy2st.nn.layer.base import Layer
from dy2st.tensor import Tensor

_Class = TypeVar("_Class", bound=type["Forwarding"])


class Forwarding(Layer):
    """A subclass is declared with `forwards_to`, and its `forward` calls `forwarded`."""

    _nn_function: ClassVar[Callable[..., Tensor]]
    _nn_settings: ClassVar[tuple[tuple[str, str], ...]]  # each keyword, and its attribute


class Unary(Forwarding):
    """A forwarding layer with one input."""

    def forward(self, x: Tensor) -> Tensor:
        return forwarded(self, x)


def forwarded(layer: Forwarding, *inputs: Tensor, **options: Any) -> Tensor:
    """Call the layer's function with `inputs`, `options` and the settings that it has now."""
    kind = type(layer)  # what is read from the class costs no guard for each layer
    for keyword, attribute in kind._nn_settings:
        options[keyword] = getattr(layer, attribute)
    return kind._nn_function(*inputs, **options)


@dataclass_transform(eq_default=False)
def forwards_to(function: Callable[..., Any]) -> Callable[[_Class], _Class]:
    """Make a class's annotated fields the settings that it takes, shows and gives to `function`."""

    def declare(kind: _Class) -> _Class:
        fields = inspect.get_annotations(kind)
        # `name` has no effect on a result.
        kind._nn_settings = tuple((field, f"_{field}") for field in fields if field != "name")
        kind._nn_shown = tuple(
            attribute for field, attribute in kind._nn_settings if "Tensor" not in fields[field]
        )
        kind._nn_function = function
        kind.__init__ = _constructor(kind, fields)  # type: ignore[method-assign]
        kind.__doc__ = kind.__doc__ or f"`functional.{function.__name__}` as a layer."
        for field in fields.keys() & vars(kind).keys():
            delattr(kind, field)  # or the default would pass for a layer's setting
        return kind

    return declare


def _constructor(kind: Any, fields: dict[str, str]) -> Any:
    either = Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        Parameter(field, either, default=vars(kind).get(field, Parameter.empty), annotation=hint)
        for field, hint in fields.items()
    ]
    signature = Signature([Parameter("self", either), *parameters], return_annotation="None")

    def __init__(self: Forwarding, /, *args: Any, **kwargs: Any) -> None:
        given = by_name(kind.__init__, None, *args, **kwargs)
        super(kind, self).__init__()
        for keyword, attribute in kind._nn_settings:
            setattr(self, attribute, given[keyword])

    __init__.__qualname__ = f"{kind.__qualname__}.__init__"
    __init__.__signature__ = signature  # type: ignore[attr-defined]
    return __init__
