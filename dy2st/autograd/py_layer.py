"""Functions whose gradient the user writes."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Sequence
from typing import Any

from dy2st._nested import listed
from dy2st.tensor import Tensor
from dy2st.tensor.engine.handle import untracked
from dy2st.tensor.engine.journal_hooks import converted, in_backward, passes_arguments_on, staging
from dy2st.tensor.functions.backward import gradient_for
from dy2st_core.backward import UserCode
from dy2st_core.ir import Type, Value, bind_all, context, grad_mode
from dy2st_core.ops.lists import zeros_like
from dy2st_core.ops.markers import custom


class PyLayerContext:
    """Carries what `backward` needs from `forward`. Plain values may be set on it as attributes."""

    def __init__(self) -> None:
        self._saved: tuple[Any, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materialize = True
        self._inputs: list[Type] = []  # set by a compiled call that leaves it to Python

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`."""
        self._saved = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        """Return the tensors that `save_for_backward` kept."""
        return self._saved

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """The tensors that `save_for_backward` kept."""
        return self._saved

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Say that these outputs have no gradient."""
        self._constant = args

    def mark_not_inplace(self, *args: Tensor) -> None:
        """Say that these outputs are new tensors, as every output here is."""

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether `backward` gets zeros (the default) or None for an unused output."""
        self._materialize = value


def tensors_among(items: Iterable[Any]) -> list[Tensor]:
    """Return the tensors among `items`, and in the lists and tuples among them."""
    return [x for item in items for x in listed(item) if isinstance(x, Tensor)]


def _like(items: Iterable[Any], replacements: dict[int, Any]) -> list[Any]:
    """Return `items` with each tensor that `tensors_among` finds replaced, by its id."""
    return [
        type(item)(replacements.get(id(x), x) for x in item)
        if type(item) in (list, tuple)
        else replacements.get(id(item), item)
        for item in items
    ]


def _within(layer: type) -> contextlib.AbstractContextManager[None]:
    session = staging.session
    is_staged = session is not None and not session.by_hand
    return session.within_py_layer(layer) if session and is_staged else contextlib.nullcontext()


class PyLayer:
    """Subclass with static methods `forward(ctx, ...)` and `backward(ctx, *grads)`; call `apply`.

    `backward` gets a gradient for each tensor that `forward` returned, and returns one, or None,
    for each tensor that `forward` was given. Either may use NumPy or SciPy on the tensors' values:
    compiled code then calls both in Python.
    """

    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        """Compute the outputs. Nothing here is recorded."""
        raise NotImplementedError("A PyLayer must define forward.")

    @staticmethod
    def backward(ctx: Any, *args: Any) -> Any:
        """Compute the gradients of the inputs from those of the outputs."""
        raise NotImplementedError("A PyLayer must define backward.")

    @classmethod
    @passes_arguments_on
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and have `backward` give its gradient."""
        if staging.session is not None:
            if (staged := staging.session.apply_on_host(cls, args, kwargs)) is not NotImplemented:
                return staged
        # Made as user code would make it, so that a staged loop knows it for this trip's own.
        ctx = converted(PyLayerContext)()
        inputs = [x._read() for x in tensors_among([*args, *kwargs.values()])]
        with grad_mode(False), _within(cls):
            result = converted(cls.forward)(ctx, *args, **kwargs)
        outputs = tensors_among(listed(result))
        values = [untracked(x._read()) for x in outputs]
        marked: Sequence[Value] = values
        if outputs and context.grad_enabled and any(value.requires_grad for value in inputs):
            constant = {id(x) for x in ctx._constant}
            vjp = _Backward(cls, ctx, outputs, len(inputs))
            # Saved tensors are operands, so that a branch or a loop keeps them for its gradient.
            operands = [*values, *inputs, *(x._read() for x in vjp.saved.values())]
            marked = bind_all(custom, *operands, count=len(values), vjp=vjp)
            marked = [
                plain if id(x) in constant else value
                for x, plain, value in zip(outputs, values, marked, strict=True)
            ]
        wrapped = {id(x): Tensor._wrap(v) for x, v in zip(outputs, marked, strict=True)}
        fresh = _like(listed(result), wrapped)
        if isinstance(result, tuple):
            return tuple(fresh)
        return fresh if isinstance(result, list) else fresh[0]


class _Backward(UserCode):
    """The VJP of one call of a PyLayer."""

    def __init__(
        self, layer: type[PyLayer], ctx: PyLayerContext, outputs: list[Tensor], inputs: int
    ) -> None:
        self.layer, self.ctx, self.inputs = layer, ctx, inputs
        self.saved = {id(x): x for x in tensors_among(ctx._saved)}
        # A saved output is read back from the op, so that it has a history for second derivatives.
        self.outputs = {id(x): index for index, x in enumerate(outputs)}

    def __call__(
        self,
        grads: Sequence[Value | None],
        outputs: Sequence[Value],
        others: Sequence[Value],
        wanted: Sequence[bool],
    ) -> list[Value | None]:
        found: list[Value | None] = []

        def run() -> tuple[Value, ...]:
            found[:] = self._gradients(grads, outputs, others, wanted)
            return tuple(filter(None, found))

        def skipped() -> tuple[Value, ...]:
            return tuple(zeros_like(x) for x, grad in zip(others, found, strict=False) if grad)

        merged = iter(in_backward(self.present, run, skipped))
        return [grad and next(merged) for grad in found]

    def _gradients(
        self,
        grads: Sequence[Value | None],
        outputs: Sequence[Value],
        others: Sequence[Value],
        wanted: Sequence[bool],
    ) -> list[Value | None]:
        ctx, name = copy.copy(self.ctx), f"{self.layer.__name__}.backward"
        saved = {
            key: Tensor._wrap(outputs[self.outputs[key]] if key in self.outputs else value)
            for key, value in zip(self.saved, others[self.inputs :], strict=True)
        }
        ctx._saved = tuple(_like(ctx._saved, saved))
        if ctx._materialize:
            grads = [grad or zeros_like(out) for grad, out in zip(grads, outputs, strict=True)]
        with _within(self.layer):
            returned = converted(self.layer.backward)(ctx, *(g and Tensor._wrap(g) for g in grads))
        found = [x for group in listed(returned) for x in listed(group)]
        if len(found) != self.inputs:
            raise ValueError(
                f"{name} returned {len(found)} gradients, but forward got {self.inputs} tensors."
            )
        return [
            gradient_for(value, x, f"A gradient from {name}") if want and x is not None else None
            for x, value, want in zip(found, others, wanted, strict=False)
        ]
