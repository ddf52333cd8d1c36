"""`py_func`: Python code on run-time values, as one op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from dy2st._nested import listed
from dy2st.autograd import PyLayer
from dy2st.jit.input_spec import InputSpec
from dy2st.jit.semantics.host_calls import HostFunction
from dy2st.jit.semantics.host_layers import gradient_array, without_gradient
from dy2st.jit.semantics.tensor_hooks import TensorHooks
from dy2st.tensor import Tensor
from dy2st.tensor.engine.device_dispatch import beside
from dy2st.tensor.engine.journal_hooks import staging
from dy2st.tensor.engine.promotion import as_tensor, constant
from dy2st.tensor.functions.arguments import require, same_sizes
from dy2st_core.ir import Layout, TensorType, Type, fits, grad_mode
from dy2st_core.ir.dtypes import is_differentiable, kind_of
from dy2st_core.ops.layout import move

_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def py_func(
    func: Callable[..., Any],
    x: Tensor | Sequence[Tensor] | None,
    out: Any,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: Tensor | Sequence[Tensor] | None = None,
) -> Any:
    """Call `func(*x)` on real tensors, also in the middle of compiled code, and return `out`.

    `out` is None, one item or a list, and gives the dtype and shape of each array that `func`
    returns. A tensor there gets that result. For an array, or an `InputSpec` whose sizes of None
    the run decides, a new tensor is returned.

    `backward_func(*x, *out, *gradients of out)` returns a gradient or None, which is zeros, for
    each of `x`. It is not given the tensors in `skip_vars_in_backward_input`. Without it the
    results have no gradient.
    """
    if not callable(func) or not (backward_func is None or callable(backward_func)):
        raise TypeError("py_func takes a function as `func`, and one or None as `backward_func`.")
    inputs, outs, skipped = (
        [] if each is None else listed(each) for each in (x, out, skip_vars_in_backward_input)
    )
    if not all(isinstance(each, Tensor) for each in inputs):
        raise TypeError("py_func takes a tensor, a list of tensors or None as `x`.")
    if {*map(id, skipped)} - {*map(id, (*inputs, *outs))}:
        raise ValueError("What py_func is to skip in backward must be among `x` and `out`.")
    shown = [all(each is not other for other in skipped) for each in (*inputs, *outs)]
    call = _Call(func, backward_func, tuple(map(_type_of, outs)), shown)
    if backward_func is None:
        results = call.forward(inputs)
    else:
        results = _WithGradient.apply(call, *inputs)
    found = [_delivered(result, each) for result, each in zip(results, outs, strict=True)]
    return type(out)(found) if isinstance(out, (list, tuple)) else found[0] if found else None


def _type_of(out: Any) -> Type:
    if not isinstance(out, (Tensor, InputSpec, np.ndarray)):
        raise TypeError(f"py_func's `out` holds tensors, arrays or InputSpecs, not {out!r:.40}.")
    return (as_tensor(out) if isinstance(out, np.ndarray) else out)._type


def _delivered(result: Tensor, out: Any) -> Tensor:
    if not isinstance(out, Tensor):
        return result
    message = "py_func's function gave a result whose shape is not that of `out`."
    require(same_sizes(result.shape, out.shape), ValueError, message)
    out._assign(result._read())
    return out


def _on_host(
    role: str,
    user: Callable[..., Any],
    function: Callable[..., Sequence[Any]],
    tensors: Sequence[Tensor | None],
    types: Sequence[Type],
) -> list[Tensor]:
    """`function(*tensors)`, which calls `user` and gives arrays of `types`."""
    if staging.session is not None:
        session = cast(TensorHooks, staging.session).session
        name = f"{role}({getattr(user, '__name__', type(user).__name__)})"
        return HostFunction(session, name, function, tensors, [user]).stage(types)
    with grad_mode(False):
        given = [x if x is None else constant(x.numpy(), x.dtype) for x in tensors]
        values = [constant(array, array.dtype)._read() for array in function(*given)]
        # The results lie where the first operand does, and are whole on each rank of its mesh.
        for like in [x._read() for x in tensors if x is not None][:1]:
            layout = like.layout and Layout.replicated(like.layout.mesh)
            values = [move(v, layout) if layout else beside(v, like) for v in values]
    return [Tensor._wrap(value) for value in values]


class _Call:
    def __init__(
        self, func: Any, backward_func: Any, types: tuple[Type, ...], shown: list[bool]
    ) -> None:
        self._func, self._backward_func = func, backward_func
        self._types, self._shown = types, shown

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return _on_host("py_func", self._func, self._results, inputs, self._types)

    def _results(self, *inputs: Tensor) -> list[Any]:
        returned = self._func(*inputs)
        found = [] if not self._types else listed(returned)
        if len(found) != len(self._types):
            counts = f"{len(found)} results, but `out` has {len(self._types)}"
            raise ValueError(f"py_func's function gave {counts}.")
        return [*map(_fitted, found, self._types)]

    def backward(self, saved: Sequence[Tensor], grads: Sequence[Tensor]) -> list[Any]:
        inputs = saved[: len(saved) - len(grads)]
        wanted = [is_differentiable(each.dtype) for each in inputs]
        given = [*saved, *(grad if is_differentiable(grad.dtype) else None for grad in grads)]
        types = [each._type for each, wants in zip(inputs, wanted, strict=True) if wants]
        function = functools.partial(self._gradients, wanted)
        found = iter(_on_host("py_func", self._backward_func, function, given, types))
        gradients = [next(found) if wants else None for wants in wanted]
        return without_gradient(gradients, given, "py_func's backward_func")

    def _gradients(self, wanted: Sequence[bool], *given: Any) -> list[Any]:
        shown = (*self._shown, *[True] * len(self._types))
        returned = self._backward_func(*(x for x, show in zip(given, shown, strict=True) if show))
        if len(found := listed(returned)) != len(wanted):
            counts = f"{len(found)} gradients, but `x` has {len(wanted)} tensors"
            raise ValueError(f"py_func's backward_func gave {counts}.")
        triples = zip(found, given, wanted, strict=False)
        return [gradient_array(g, x._type, "backward_func") for g, x, wants in triples if wants]


class _WithGradient(PyLayer):
    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Tensor) -> Any:
        ctx.call, results = call, call.forward(inputs)
        ctx.save_for_backward(*(Tensor._wrap(each._read()) for each in inputs), *results)
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return ctx.call.backward(ctx.saved_tensor(), grads)


def _fitted(result: Any, wanted: Type) -> Any:
    """A result may be rounded to the dtype of `out`, but not cast to a narrower kind."""
    array = np.asarray(result)
    if array.size == 1 and set(wanted.shape) <= {1}:
        array = array.reshape([1] * len(wanted.shape))
    narrows = _KINDS.get(kind_of(array.dtype), len(_KINDS)) > _KINDS[kind_of(wanted.dtype)]
    if narrows or not fits(TensorType(wanted.dtype, array.shape), wanted):
        found = TensorType(array.dtype, array.shape)
        raise ValueError(f"py_func's function gave {found}, but `out` is {wanted}.")
    return array.astype(wanted.dtype, order="C")
