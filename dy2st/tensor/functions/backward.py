"""The methods through which a tensor takes part in backward."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from dy2st.tensor.engine import gradients
from dy2st.tensor.engine.handle import GradSlot
from dy2st.tensor.engine.journal_hooks import converted, in_backward, staging
from dy2st.tensor.engine.promotion import as_tensor
from dy2st.tensor.functions.arguments import known_shape, shown
from dy2st.tensor.tensor import Tensor
from dy2st_core.backward import Cotangent, UserCode
from dy2st_core.ir import Value
from dy2st_core.ir.types import agree
from dy2st_core.ops.shapes import full, sizes_of

METHODS = """
    backward clear_grad=clear_gradient clear_gradient detach_ gradient register_hook requires_grad_
    retain_grads
"""


def gradient_for(x: Value, given: Any, source: str) -> Value:
    """Check that `given` can be the gradient of `x`, and return it in the dtype of `x`."""
    gradient = as_tensor(given, x.dtype)
    if not agree(known_shape(gradient), x.shape):
        raise ValueError(f"{source} has the shape {shown(gradient)}, but its tensor is {x.type}.")
    return gradient._read()


def roots_and_seeds(
    tensors: Sequence[Tensor], seeds: Sequence[Tensor | None] | None
) -> tuple[list[Value], list[Value]]:
    """Pair tensors with the gradients from which backward starts, by default ones."""
    if seeds is not None and len(seeds) != len(tensors):
        raise ValueError(f"Got {len(seeds)} gradients for {len(tensors)} tensors.")
    roots = [as_tensor(tensor)._read() for tensor in tensors]
    return roots, [
        full(sizes_of(root), 1, root.dtype)
        if seed is None
        else gradient_for(root, seed, "The gradient given")
        for root, seed in zip(roots, seeds or [None] * len(roots), strict=True)
    ]


def backward(x: Tensor, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
    """Add the gradient of this tensor, weighted by `grad_tensor` or by ones, to each leaf's."""
    gradients.run_backward(*roots_and_seeds([x], [grad_tensor]), retain_graph)


def clear_gradient(x: Tensor, set_to_zero: bool = True) -> None:
    """Set the gradient to zero, or without `set_to_zero` to None."""
    gradients.clear_grad(x, set_to_zero)


def gradient(x: Tensor) -> NDArray[Any] | None:
    """Return the gradient as an array, or None."""
    return None if x.grad is None else as_tensor(x.grad).numpy()


class TensorHookRemoveHelper:
    """What `register_hook` returns."""

    def __init__(self, remove: Callable[[], bool]) -> None:
        self._remove = remove

    def remove(self) -> bool:
        """Take the hook away, and return whether it was still there."""
        return self._remove()


def _remove(hooks: list[Any], hook: Any) -> bool:
    present = hook in hooks
    if present:
        hooks.remove(hook)
    return present


def _hooks(x: Tensor) -> list[Any]:
    if x.stop_gradient:
        raise RuntimeError("A tensor with stop_gradient=True gets no gradient, and takes no hook.")
    return gradients.hooks_of(x)


def register_hook(x: Tensor, hook: Callable[[Tensor], Tensor | None]) -> TensorHookRemoveHelper:
    """Call `hook(gradient)` in backward. If it returns a tensor, that becomes the gradient."""
    if staging.session is not None:
        staging.session.before_gradient(x, None)
        if not x.stop_gradient and (remove := staging.session.hook_later(x, hook)) is not None:
            return TensorHookRemoveHelper(remove)
    (hooks := _hooks(x)).append(added := _Hook(hook))
    return TensorHookRemoveHelper(functools.partial(_remove, hooks, added))


class _Hook(UserCode):
    def __init__(self, hook: Callable[[Tensor], Tensor | None]) -> None:
        self._hook = hook

    def __call__(self, gradient: Value) -> Any:
        def run() -> Value:
            given = Tensor._wrap(gradient)
            result = converted(self._hook)(given)
            return gradient_for(gradient, given if result is None else result, "A hook's result")

        return in_backward(self.present, run, lambda: gradient)


class Retain(UserCode):
    """The hook that fills in the `grad` of a tensor that is not a leaf."""

    def __init__(self, slot: GradSlot) -> None:
        self.slot = slot

    def __call__(self, gradient: Value) -> None:
        add = functools.partial(gradients.add_to_slot, self.slot, Cotangent(gradient, self.present))
        in_backward(None, add, add)


def retain_grads(x: Tensor) -> None:
    """Have backward fill in the `grad` of this tensor, although it is not a leaf."""
    if x.is_leaf:
        return
    slot, hooks = x._grad_slot(), _hooks(x)
    if not any(isinstance(hook, Retain) for hook in hooks):
        hooks.append(Retain(slot))


def detach_(x: Tensor) -> Tensor:
    """Cut the tensor from its history."""
    x.stop_gradient = True
    return x


def requires_grad_(x: Tensor, requires_grad: bool = True) -> Tensor:
    """Set `stop_gradient` to the opposite of `requires_grad`, and return the tensor."""
    x.stop_gradient = not requires_grad
    return x
