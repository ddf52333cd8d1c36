"""A PyLayer that hands tensors to NumPy. Its two methods are called as they are, on each run.

Before:  y = Bessel.apply(x); ...; y.backward(dy)
After:   y, token = host_call(x); ...; dx = host_call(token, dy)

The token finds the `ctx` of that run's forward. Staging rehearses the layer, to learn its results.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2st._nested import listed, map_leaves
from dy2st.autograd.py_layer import PyLayer, PyLayerContext, tensors_among
from dy2st.jit.semantics.host_calls import HostFunction
from dy2st.jit.state.kinds import same
from dy2st.jit.state.session import Session
from dy2st.tensor import ones_like
from dy2st.tensor.engine.custom import custom_vjp
from dy2st.tensor.engine.journal_hooks import depend_on, replaced
from dy2st.tensor.engine.number import NeedsPythonValueError
from dy2st.tensor.engine.promotion import as_tensor
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import SIZE, StagingError, TensorType, Type, context, fits, join, show_shape
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ir.location import is_own_module

_tokens = itertools.count()
_contexts = weakref.WeakValueDictionary[int, PyLayerContext]()
# For a layer, by the types of its tensors: those of its results, if a run has had other sizes.
_widened = weakref.WeakKeyDictionary[type, dict[Any, Any]]()


class _Running(threading.local):
    contexts: list[PyLayerContext] | None = None


running = _Running()  # What the compiled call holds on to, and after it its node of the tape.


def keeping_contexts(run: Callable[..., Any], *arguments: Any) -> Any:
    with replaced((running, "contexts", [])):
        return run(*arguments)


def before_numpy(session: Session) -> None:
    """If this is in a PyLayer, have the call staged again, with that layer left to Python."""
    if session.py_layer is not None:
        session.host_layers.add(session.py_layer)
        raise StagingError("A PyLayer hands a tensor to NumPy.")


@contextlib.contextmanager
def within(session: Session, layer: type) -> Iterator[None]:
    """Stage a method of a PyLayer."""
    is_users = not is_own_module(layer.__module__)
    with replaced((session, "py_layer", layer if is_users else session.py_layer)):
        try:
            yield
        except NeedsPythonValueError:
            # If it is a size or an outside number that Python needs, that can stay fixed.
            if session.inputs.opening is None and not session.inputs.varying:
                before_numpy(session)
            raise


class _Rehearsal(NamedTuple):
    inputs: list[Type]
    outputs: list[Type]
    result: Any  # with `Tensor` for each tensor
    constant: list[bool]  # for each output
    materializes: bool
    has_gradient: list[bool]  # for each input


class _Call:
    """One staged call of a layer."""

    def __init__(self, layer: type[PyLayer], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.layer, inputs = layer, tensors_among([*args, *kwargs.values()])
        self.inputs = tuple(x._type for x in inputs)
        self.has_backward = context.grad_enabled and any(x.requires_grad for x in inputs)
        self._widened = _widened.setdefault(layer, {})
        self.types: list[Type] = []  # of its outputs, once forward is staged

    def stage_forward(self, session: Session, args: Any, kwargs: Any) -> list[Tensor]:
        name, users = f"{self.layer.__name__}.forward", [self.layer.forward, self.layer.backward]
        host = HostFunction(session, name, self._forward, [args, kwargs], users, True)
        self.found: _Rehearsal = host.rehearse(session, self._rehearse)
        depend_on(self._widened, self.inputs)
        self.types = [*map(self._likely, self.found.outputs)]
        if len(wider := self._widened.get(self.inputs, ())) == len(self.types):
            self.types = [join(a, b) or a for a, b in zip(self.types, wider, strict=True)]
        return host.stage([*self.types, SIZE])

    def _likely(self, output: Type) -> Type:
        """If an input has open dims, a size of an output is fixed only if an input's is so."""
        pairs = zip(self.inputs, self.found.inputs, strict=True)
        sizes = [pair for a, b in pairs for pair in zip(a.shape, b.shape, strict=True)]
        varying = {size for staged, size in sizes if staged is None}
        fixed = {staged for staged, _ in sizes} - varying if varying else output.shape
        return TensorType(output.dtype, tuple(n if n in fixed else None for n in output.shape))

    def _rehearse(self, args: Any, kwargs: Any) -> _Rehearsal:
        inputs, ctx = tensors_among([*args, *kwargs.values()]), PyLayerContext()
        outputs = tensors_among(listed(result := self.layer.forward(ctx, *args, **kwargs)))
        has_gradient = [True] * len(inputs)
        # Ones need not be a gradient that it accepts, and backward may never be called at all.
        with contextlib.suppress(Exception):
            if self.has_backward:
                found = self._gradients(ctx, [*map(ones_like, outputs)])
                has_gradient = [gradient is not None for gradient in found]
        constant = [any(x is each for each in ctx._constant) for x in outputs]
        types = [x._type for x in inputs], [x._type for x in outputs]
        return _Rehearsal(*types, _outline(result), constant, ctx._materialize, has_gradient)

    def _forward(self, args: Any, kwargs: Any) -> list[Any]:
        result = self.layer.forward(ctx := PyLayerContext(), *args, **kwargs)
        outputs, name = tensors_among(listed(result)), f"{self.layer.__name__}.forward"
        if not same(_outline(result), self.found.result):
            raise TypeError(f"besides tensors, {name} gave other results than when it was staged")
        types = [x._type for x in outputs]
        if not all(map(fits, types, self.types)):
            self._widened[self.inputs] = tuple(
                join(*pair) or pair[0] for pair in zip(types, self.types, strict=True)
            )
            raise ValueError(f"{name} gave {', '.join(map(str, types))}, unlike when it was staged")
        token = next(_tokens)
        if self.has_backward and running.contexts is not None:
            ctx._inputs = [x._type for x in tensors_among([*args, *kwargs.values()])]
            running.contexts.append(ctx)
            _contexts[token] = ctx
        return [*(x.numpy() for x in outputs), np.asarray(token, INT64)]

    def _gradients(self, ctx: PyLayerContext, grads: Sequence[Tensor | None]) -> list[Any]:
        found = [x for group in listed(self.layer.backward(ctx, *grads)) for x in listed(group)]
        if len(found) != len(self.inputs):
            raise ValueError(
                f"{self.layer.__name__}.backward returned {len(found)} gradients, but forward got "
                f"{len(self.inputs)} tensors."
            )
        return found

    def _backward(self, token: Tensor, grads: Sequence[Tensor | None]) -> list[Any]:
        ctx, name = _contexts[int(token)], f"{self.layer.__name__}.backward"
        found = zip(self._gradients(ctx, grads), ctx._inputs, self.found.has_gradient, strict=True)
        arrays = []
        for gradient, type, expected in found:
            if expected:
                arrays.append(gradient_array(gradient, type, name))
            elif gradient is not None:
                raise RuntimeError(f"{name} gave a gradient where, when staged, it gave None.")
        return arrays

    def stage_backward(self, session: Session, token: Tensor, grads: Sequence[Any]) -> list[Any]:
        name, users = f"{self.layer.__name__}.backward", [self.layer.backward]
        host = HostFunction(session, name, self._backward, [token, [*grads]], users)
        found = iter(host.stage([*itertools.compress(self.inputs, self.found.has_gradient)]))
        return [next(found) if has else None for has in self.found.has_gradient]


def _outline(result: Any) -> Any:
    return map_leaves(lambda part: Tensor if isinstance(part, Tensor) else part, result)


def gradient_array(gradient: Any, like: Type, source: str) -> Any:
    if gradient is None:
        return np.zeros(like.shape, like.dtype)
    array = as_tensor(gradient, like.dtype).numpy()
    if array.shape != like.shape:
        shape = show_shape(array.shape)
        raise ValueError(
            f"A gradient from {source} has the shape {shape}, but its tensor is {like}."
        )
    return array


def without_gradient(gradients: Sequence[Any], inputs: Sequence[Any], source: str) -> list[Any]:
    """`gradients`, which Python has computed from `inputs`: to differentiate them is an error."""

    def refuse(*_: object) -> Any:
        raise StagingError(
            f"{source} runs in Python, so what it gives has no gradient of its own.",
            "Write it with tensor ops, for a second derivative.",
        )

    given = [x for x in inputs if x is not None]
    return [g if g is None else custom_vjp(lambda *_, g=g: g, refuse, *given) for g in gradients]


def apply(session: Session, layer: type[PyLayer], args: Any, kwargs: dict[str, Any]) -> Any:
    """`layer.apply(*args, **kwargs)`."""
    call, inputs = _Call(layer, args, kwargs), tensors_among([*args, *kwargs.values()])
    *outputs, token = call.stage_forward(session, args, kwargs)

    class Staged(PyLayer):
        @staticmethod
        def forward(ctx: Any, *_: Tensor) -> Any:
            ctx.save_for_backward(token, *inputs)
            ctx.mark_non_differentiable(*itertools.compress(outputs, call.found.constant))
            ctx.set_materialize_grads(call.found.materializes)
            return tuple(outputs)

        @staticmethod
        def backward(ctx: Any, *grads: Tensor | None) -> Any:
            token, *inputs = ctx.saved_tensor()
            found = call.stage_backward(session, token, grads)
            return without_gradient(found, [*inputs, *grads], f"{layer.__name__}.backward")

    marked = iter(Staged.apply(*inputs))
    return map_leaves(lambda part: next(marked) if part is Tensor else part, call.found.result)
