"""Functions on the parameters of a model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from dy2st.autograd import no_grad
from dy2st.nn._reparametrized import remove_weight_norm, spectral_norm, weight_norm
from dy2st.nn.functional._primitives import placed_grad
from dy2st.tensor import Tensor, concat, isfinite, maximum, zeros
from dy2st.tensor.engine.agreeing import in_common_order
from dy2st.tensor.engine.halves import widened
from dy2st.tensor.functions.arguments import check_choice
from dy2st.tensor.functions.complexes import paired, squared_size, unpaired
from dy2st_core.ir.dtypes import computed_in, real_of

__all__ = [
    "clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "remove_weight_norm",
    "spectral_norm", "vector_to_parameters", "weight_norm",
]  # fmt: skip


def _listed(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    given = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    return list(in_common_order([given])[0][1])


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale gradients in place until their joint norm is at most `max_norm`; return that norm."""
    check_choice("norm_type", norm_type, (1, 2, math.inf))
    tensors = _listed(parameters)
    with no_grad():
        gradients = [(tensor, placed_grad(tensor)) for tensor in tensors]
        norm = zeros([], "float64")
        for _, (_, grad) in gradients:
            if grad is not None:
                wide = widened(grad)
                sizes = squared_size(wide) if norm_type == 2 else abs(wide)
                own = sizes.max() if norm_type == math.inf else sizes.sum()
                own = own.astype("float64")
                norm = maximum(norm, own) if norm_type == math.inf else norm + own
        if norm_type == 2:
            norm = norm.sqrt()
        if error_if_nonfinite and not isfinite(norm):
            raise RuntimeError("The gradients' norm is not finite, so they cannot be clipped.")
        factor = (max_norm / (norm + 1e-6)).clip(max=1.0)
        for tensor, (grad, _) in gradients:
            if grad is not None:
                tensor.grad = grad * factor.astype(computed_in(grad.dtype))
    return norm.astype(real_of(computed_in(tensors[0].dtype)) if tensors else "float32")


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit the elements of the gradients to `[-clip_value, clip_value]`, in place."""
    with no_grad():
        for tensor in _listed(parameters):
            grad, _ = placed_grad(tensor)
            if grad is not None:
                tensor.grad = unpaired(paired(grad).clip(-clip_value, clip_value), grad)


def parameters_to_vector(parameters: Sequence[Tensor], name: str | None = None) -> Tensor:
    """All elements of `parameters`, in one vector."""
    return concat([parameter.reshape([-1]) for parameter in parameters])


def vector_to_parameters(
    vec: Tensor, parameters: Sequence[Tensor], name: str | None = None
) -> None:
    """Copy the result of `parameters_to_vector` back."""
    sizes = [math.prod(parameter.shape) for parameter in parameters]
    if list(vec.shape) != [sum(sizes)]:
        raise ValueError(f"The shape {list(vec.shape)} is not that of {sum(sizes)} elements.")
    for parameter, part in zip(parameters, vec.detach().split(sizes), strict=True):
        parameter.set_value(part.reshape(parameter.shape).astype(parameter.dtype))
