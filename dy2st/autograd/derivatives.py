"""Asking for gradients, Jacobians and Hessians."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2st._nested import listed
from dy2st.tensor import Tensor, stack, zeros_like
from dy2st.tensor.engine import gradients
from dy2st.tensor.engine.flow import rolled
from dy2st.tensor.engine.journal_hooks import replaced, staging
from dy2st.tensor.engine.promotion import as_tensor
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st.tensor.functions.arguments import product, require, shown
from dy2st.tensor.functions.backward import roots_and_seeds
from dy2st_core.backward import origin
from dy2st_core.ir import Value
from dy2st_core.ir.refusals import require_real


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool = False,
) -> None:
    """Add the gradients of `tensors`, weighted by `grad_tensors` or by ones, to each leaf's."""
    seeds = None if grad_tensors is None else listed(grad_tensors)
    gradients.run_backward(*roots_and_seeds(listed(tensors), seeds), retain_graph)


def without_history(values: Sequence[Value], requires_grad: bool) -> replaced:
    """Make backward end at `values` for a while, and run none of their hooks."""
    fields = {"op": None, "sink": None, "requires_grad": requires_grad}
    return replaced(*((value, name, new) for value in values for name, new in fields.items()))


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensor | Sequence[Tensor] | None = None,
) -> list[Any]:
    """Return the gradient of the sum of `outputs` for each of `inputs`, and change no `.grad`.

    With `create_graph` the results can be differentiated again. An input that the outputs do not
    depend on raises, or with `allow_unused` gives None. No gradient flows through `no_grad_vars`.
    """
    if not only_inputs:
        raise NotImplementedError("only_inputs=False is not supported. Call backward() instead.")
    seeds = None if grad_outputs is None else listed(grad_outputs)
    roots, weights = roots_and_seeds(listed(outputs), seeds)
    targets = [as_tensor(x)._read() for x in listed(inputs)]
    if staging.session is not None:
        for x in listed(inputs):
            staging.session.before_gradient(x, roots)
    blocked = [] if no_grad_vars is None else [origin(x._read()) for x in listed(no_grad_vars)]
    retain = create_graph if retain_graph is None else retain_graph
    with without_history(blocked, requires_grad=False):
        found = gradients.gradients_of(roots, weights, targets, retain, create_graph)
    return [_result(index, entry, allow_unused) for index, entry in enumerate(found)]


def _result(index: int, found: tuple[Value, Value | None] | None, allow_unused: bool) -> Any:
    unused = (
        f"The outputs do not depend on input {index}, or it has stop_gradient=True. "
        "Pass allow_unused=True to get None for it."
    )
    if found is None:
        if allow_unused:
            return None
        raise ValueError(unused)
    gradient, present = Tensor._wrap(found[0]), found[1]
    if present is not None:
        if allow_unused:
            return Maybe(present, gradient)
        require(Tensor._wrap(present), ValueError, unused)
    return gradient


def _gradient_or_zeros(y: Tensor, x: Tensor) -> Tensor:
    (found,) = gradients.gradients_of(*roots_and_seeds([y], None), [x._read()], True, True)
    return zeros_like(x) if found is None else Tensor._wrap(found[0])


def _rows(x: Tensor, batch_axis: int | None) -> Tensor:
    if batch_axis not in (None, 0):
        raise ValueError(f"batch_axis is None or 0, not {batch_axis}.")
    if x.ndim not in ((0, 1) if batch_axis is None else (1, 2)):
        raise ValueError(
            f"Expected a scalar or a vector for each sample, not the shape {shown(x)}."
        )
    return x.reshape([-1] if batch_axis is None else [x.shape[0], product(x.shape[1:])])


def jacobian(ys: Any, xs: Any, batch_axis: int | None = None) -> Any:
    """Return the [M, N] derivatives of a vector by a vector, or with `batch_axis=0`, [B, M, N].

    Sequences of tensors give nested tuples, `ys` outermost. It takes M backward passes, which
    a compiled function makes in one loop.
    """
    if not isinstance(ys, Tensor):
        return tuple(jacobian(y, xs, batch_axis) for y in ys)
    if not isinstance(xs, Tensor):
        return tuple(jacobian(ys, x, batch_axis) for x in xs)
    require_real("jacobian", ys.dtype)  # Backward would follow only the real parts.
    rows = _rows(ys, batch_axis)
    return rolled(
        rows.shape[-1],
        lambda i: _rows(_gradient_or_zeros(rows[..., i], xs), batch_axis),
        lambda slopes: stack(slopes, -2),
    )


def hessian(ys: Tensor, xs: Any, batch_axis: int | None = None) -> Any:
    """Return the [N, N] second derivatives of a scalar, or with `batch_axis=0`, [B, N, N]."""
    require_real("hessian", ys.dtype, *(x.dtype for x in listed(xs)))
    message = f"hessian takes one value for each sample, not the shape {shown(ys)}."
    require(_rows(ys, batch_axis).shape[-1] == 1, ValueError, message)
    if isinstance(xs, Tensor):
        return jacobian(_gradient_or_zeros(ys, xs), xs, batch_axis)
    return jacobian([_gradient_or_zeros(ys, x) for x in xs], xs, batch_axis)
