"""The scaler's arithmetic on gradients. It is not converted, and so needs no branch for each."""

from __future__ import annotations

from collections.abc import Sequence

from dy2st.autograd import no_grad
from dy2st.nn.functional._primitives import placed_grad
from dy2st.tensor import Tensor, isfinite, zeros
from dy2st.tensor.engine.agreeing import in_common_order
from dy2st.tensor.engine.autocast import uncast
from dy2st_core.ir.dtypes import computed_in


def scaled(x: Tensor, factor: Tensor) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"GradScaler scales a Tensor, not a {type(x).__name__}.")
    with uncast():
        return x.astype(computed_in(x.dtype)) * factor


def unscale(parameters: Sequence[Tensor], scale: Tensor) -> Tensor:
    """Divide the gradients by `scale`. Returns whether any element, on any rank, is not finite.

    They are reduced first, as the step would have them, since a sum of finite terms may overflow.
    """
    with no_grad(), uncast():
        faults, inverse = zeros([], "float32"), 1 / scale
        trained = [parameter for parameter in parameters if not parameter.stop_gradient]
        for _, members in in_common_order([trained]):
            for parameter in members:
                if (grad := placed_grad(parameter)[1]) is not None:  # zeros, where it is absent
                    grad = scaled(grad, inverse).astype(grad.dtype)
                    parameter._grad_slot().value._write(grad._read())
                    # A sum, so that the terms of all gradients share one collective.
                    faults = faults + (~isfinite(grad)).astype("float32").sum()
        return faults > 0
