"""Layers that only keep their constructor's arguments, and pass them on to a function.

    @forwards_to(F.leaky_relu, prefix="_")
    class LeakyReLU(Unary):                def forward(self, x):
        negative_slope: float = 0.01           return F.leaky_relu(
        name: str | None = None                    x, negative_slope=self._negative_slope)

Each setting is in the attribute that Paddle keeps it in, since users read and assign those.
`forward` is written out, because a loop over the settings would be slow to stage.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, dataclass_transform

from dy2st.nn._fields import declared, generate, with_aliases
from dy2st.nn.layer.base import Layer
from dy2st.tensor import Tensor

_Class = TypeVar("_Class", bound=type["Forwarding"])


class Forwarding(Layer):
    """A subclass of it gives `forward` a signature, and `forwards_to` gives that its body."""

    _nn_kept: ClassVar[dict[str, str]]  # each setting, and its attribute

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._nn_hooks = ()  # or each call would be guarded against every base class gaining some

    def extra_repr(self) -> str:
        shown = [(name, getattr(self, at)) for name, at in self._nn_kept.items()]
        return ", ".join(f"{n}={v!r}" for n, v in shown if not n.endswith(("weight", "function")))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for name, attribute in self._nn_kept.items():
            if attribute not in state and f"_{name}" in state:  # where earlier releases kept it
                vars(self)[attribute] = vars(self).pop(f"_{name}")


class Unary(Forwarding):
    def forward(self, x: Tensor) -> Tensor: ...


class OfInput(Forwarding):
    def forward(self, input: Tensor) -> Tensor: ...


@dataclass_transform(eq_default=False)
def forwards_to(
    function: Callable[..., Any], prefix: str = "", **renamed: str
) -> Callable[[_Class], _Class]:
    """Declare a layer's fields, unless it inherits them, and give them to `function`."""

    def declare(kind: Any) -> Any:
        if inspect.get_annotations(kind):
            declared(prefix, "__init__", **renamed)(kind)
            kind.__init__ = with_aliases(kind.__init__, frozenset(kind._nn_kept))
        stub, callee = kind.forward, inspect.unwrap(function).__code__
        inputs = stub.__code__.co_varnames[1 : stub.__code__.co_argcount]
        required = len(inputs) - len(stub.__defaults__ or ())
        arguments = [*inputs[:required], *(f"{name}={name}" for name in inputs[required:])]
        arguments += [f"{name}=self.{attribute}" for name, attribute in kind._nn_kept.items()]
        if "training" in callee.co_varnames:
            arguments.append("training=self.training")
            kind.training = True  # here, like `_nn_hooks`, to save guards
        call = f"return F.{function.__name__}({', '.join(arguments)})"
        kind.forward = generate(kind, "forward", inputs, [call])
        kind.forward.__defaults__ = stub.__defaults__
        kind.forward.__annotations__ = stub.__annotations__
        kind.__doc__ = kind.__doc__ or f"`functional.{function.__name__}` as a layer."
        return kind

    return declare
