"""`Layer`, the base class of every model."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

from dy2st.nn._checks import check_device
from dy2st.nn.initializer import Initializer
from dy2st.nn.layer._tree import LayerTree
from dy2st.nn.parameters import Attr, ParamAttr, cast_in_place, make_parameter, unique_name
from dy2st.tensor import Parameter, get_default_dtype
from dy2st.tensor.engine.dtypes import DTypeLike, as_dtype
from dy2st.tensor.engine.journal_hooks import outside_staging
from dy2st.tensor.engine.places import move_in_place
from dy2st_core.ir.dtypes import complex_of, is_complex, is_differentiable, is_float


@dataclass(frozen=True, eq=False)
class HookHandle:
    """A registered forward hook."""

    layer: Layer
    hook: Callable[..., Any]
    before: bool
    with_kwargs: bool
    always_call: bool = False

    def remove(self) -> None:
        """Stop calling the hook."""
        self.layer._nn_hooks = tuple(other for other in self.layer._nn_hooks if other is not self)


class Layer(LayerTree):
    """A function with parameters. A subclass sets them in `__init__`, and defines `forward`.

    Assigning a parameter, a tensor or a layer to an attribute is all it takes to register it.
    """

    training = True
    _nn_hooks: tuple[HookHandle, ...] = ()
    _full_name = "layer"
    _dtype: DTypeLike | None = None
    _nn_shown: tuple[str, ...] = ()  # the attributes that `extra_repr` lists
    _helper = SimpleNamespace(get_default_dtype=get_default_dtype)  # Paddle's subclasses ask it

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike | None = None) -> None:
        scope = name_scope or re.sub(r"(?<=.)(?=[A-Z][a-z])", "_", type(self).__name__)
        self._full_name = unique_name(scope if name_scope else scope.lower())
        self._dtype = get_default_dtype() if dtype is None else dtype

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        """Run `forward`, between the hooks."""
        if self._nn_hooks:
            return self._nn_call_with_hooks(inputs, kwargs)
        return self.forward(*inputs, **kwargs)

    if TYPE_CHECKING:
        # Subclasses choose their own signatures.
        forward: Callable[..., Any]
    else:

        def forward(self, *inputs, **kwargs):
            """Compute the layer's outputs."""
            raise NotImplementedError(f"{type(self).__name__} must define forward().")

    def _nn_call_with_hooks(self, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        hooks, outputs = self._nn_hooks, None
        try:
            for handle in hooks:
                if handle.before:
                    inputs, kwargs = self._nn_run_pre_hook(handle, inputs, kwargs)
            outputs = self.forward(*inputs, **kwargs)
        except Exception:
            for handle in hooks:
                if handle.always_call:
                    self._nn_run_post_hook(handle, inputs, kwargs, None)
            raise
        for handle in hooks:
            if not handle.before:
                outputs = self._nn_run_post_hook(handle, inputs, kwargs, outputs)
        return outputs

    def _nn_run_pre_hook(
        self, handle: HookHandle, inputs: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if handle.with_kwargs:
            changed = handle.hook(self, inputs, kwargs)
            return (inputs, kwargs) if changed is None else changed
        changed = handle.hook(self, inputs)
        if changed is None:
            return inputs, kwargs
        return changed if isinstance(changed, tuple) else (changed,), kwargs

    def _nn_run_post_hook(
        self, handle: HookHandle, inputs: tuple[Any, ...], kwargs: dict[str, Any], outputs: Any
    ) -> Any:
        given = (inputs, kwargs) if handle.with_kwargs else (inputs,)
        changed = handle.hook(self, *given, outputs)
        return outputs if changed is None else changed

    def _nn_register(self, handle: HookHandle, prepend: bool) -> HookHandle:
        self._nn_hooks = (handle, *self._nn_hooks) if prepend else (*self._nn_hooks, handle)
        return handle

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(layer, inputs)` before `forward`. What it returns replaces the inputs."""
        return self._nn_register(HookHandle(self, hook, True, with_kwargs), prepend)

    def register_forward_post_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> HookHandle:
        """Call `hook(layer, inputs, outputs)` after `forward`. What it returns replaces them."""
        return self._nn_register(HookHandle(self, hook, False, with_kwargs, always_call), prepend)

    register_forward_hook = register_forward_post_hook

    @property
    def _forward_pre_hooks(self) -> Mapping[int, Callable[..., Any]]:
        return MappingProxyType({at: x.hook for at, x in enumerate(self._nn_hooks) if x.before})

    @property
    def _forward_post_hooks(self) -> Mapping[int, Callable[..., Any]]:
        return MappingProxyType({at: x.hook for at, x in enumerate(self._nn_hooks) if not x.before})

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: Attr = None,
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
        device: object = None,
    ) -> Parameter:
        """Make a parameter: Xavier-uniform, or zero if `is_bias`. `attr=False` gives None."""
        check_device(device)
        if attr is False:
            return None  # type: ignore[return-value]
        name = unique_name(f"{self._full_name}.{'b' if is_bias else 'w'}")
        dtype = self._dtype if dtype is None else dtype
        return make_parameter(shape, dtype, name, ParamAttr._of(attr), is_bias, default_initializer)

    def full_name(self) -> str:
        """The layer's name in this process, such as `linear_0`."""
        return self._full_name

    def train(self, mode: bool = True) -> Self:
        """Put this layer and all below it in training mode."""
        for layer in self.sublayers(include_self=True):
            layer.training = mode
        return self

    def eval(self) -> Self:
        """Put this layer and all below it in evaluation mode."""
        # Paddle's `train` has long had no `mode`, so a subclass's may take none.
        return self.train(False) if _takes_mode(type(self)) else Layer.train(self, False)

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Zero the gradients of the trainable parameters, or drop them."""
        for parameter in self.parameters():
            if not parameter.stop_gradient:
                parameter.clear_grad(set_to_zero)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients of the trainable parameters, or zero them."""
        self.clear_gradients(not set_to_none)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreeze or freeze all parameters."""
        for parameter in self.parameters():
            parameter.stop_gradient = not requires_grad
        return self

    def to(
        self,
        device: object = None,
        dtype: DTypeLike | None = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
    ) -> Self:
        """Move the parameters and buffers, and cast the floating-point ones, in place."""
        if device is not None:
            move_in_place([*self.parameters(), *self.buffers()], device)
        if dtype is not None:
            target = as_dtype(dtype)
            if not is_differentiable(target):
                raise ValueError(f"A layer can be cast only to a float dtype, not to {target}.")
            for tensor in (*self.parameters(), *self.buffers()):
                if is_float(tensor.dtype):
                    cast_in_place(tensor, target)
                elif is_complex(tensor.dtype):  # It keeps both parts, in the new precision.
                    cast_in_place(tensor, complex_of(target))
            for layer in self.sublayers(include_self=True):
                layer._dtype = target
        return self

    def cpu(self) -> Self:
        """Move to the CPU."""
        return self.to("cpu")

    def cuda(self, device: object = None) -> Self:
        """Move to a GPU, which may be given by its number."""
        return self.to(f"gpu:{device}" if isinstance(device, int) else device or "gpu")

    def astype(self, dtype: DTypeLike | None = None) -> Self:
        """The same as `to(dtype=dtype)`."""
        return self.to(dtype=dtype)

    def float(self) -> Self:
        """Cast to float32."""
        return self.to(dtype="float32")

    def float16(self) -> Self:
        """Cast to float16."""
        return self.to(dtype="float16")

    half = float16

    def bfloat16(self) -> Self:
        """Cast to bfloat16."""
        return self.to(dtype="bfloat16")

    def double(self) -> Self:
        """Cast to float64."""
        return self.to(dtype="float64")

    def extra_repr(self) -> str:
        """The settings that `repr` shows between the brackets."""
        return ", ".join(f"{name.lstrip('_')}={getattr(self, name)!r}" for name in self._nn_shown)

    def __repr__(self) -> str:
        lines = [f"({name}): {child!r}" for name, child in self._sub_layers.items()]
        inside = self.extra_repr()
        if lines:
            inside = "\n" + textwrap.indent("\n".join(filter(None, [inside, *lines])), "  ") + "\n"
        return f"{type(self).__name__}({inside})"


@outside_staging
def _takes_mode(kind: type[Layer]) -> bool:
    return len(inspect.signature(kind.train).parameters) > 1
