"""Functions whose gradient is cheaper than what their parts would give.

Each VJP is written in tensor ops on the function's own inputs and outputs, so it can be
differentiated again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import dy2st.tensor as ops
from dy2st.tensor import Tensor
from dy2st.tensor.engine.custom import custom_vjp
from dy2st.tensor.engine.halves import in_float32
from dy2st.tensor.functions.reductions import peak

_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


def rectify(x: Tensor) -> Tensor:
    """ReLU. Backward reads the result, so the input need not be kept."""

    def backward(grads: Any, outputs: Any, *_: Any) -> list[Tensor]:
        return [ops.where(outputs[0] > 0, grads[0], 0.0)]

    out: Tensor = custom_vjp(lambda x: ops.maximum(x, ops.zeros([], x.dtype)), backward, x)
    return out


def normal_cdf(x: Tensor) -> Tensor:
    """The standard normal distribution function."""

    def backward(grads: Any, outputs: Any, inputs: Any, _: Any) -> list[Tensor]:
        (x,) = inputs
        return [grads[0] * (ops.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi)))]

    out: Tensor = custom_vjp(lambda x: ops.erf(x * math.sqrt(0.5)) * 0.5 + 0.5, backward, x)
    return out


def tanh_cdf(x: Tensor) -> Tensor:
    """The approximation of `normal_cdf` by tanh."""

    def forward(x: Tensor) -> Tensor:
        return ops.tanh(x * (x * x * (_TANH_SCALE * _TANH_CUBIC) + _TANH_SCALE)) * 0.5 + 0.5

    def backward(grads: Any, outputs: Any, inputs: Any, _: Any) -> list[Tensor]:
        (cdf,), (x,) = outputs, inputs
        slope = x * x * (6 * _TANH_SCALE * _TANH_CUBIC) + 2 * _TANH_SCALE
        return [grads[0] * (cdf * (1 - cdf) * slope)]

    out: Tensor = custom_vjp(forward, backward, x)
    return out


@in_float32
def stable_softmax(x: Tensor, axis: int) -> Tensor:
    """Softmax. Backward reads only the result."""

    def forward(x: Tensor) -> Tensor:
        weights = ops.exp(x - peak(x, axis))
        return weights * (1 / weights.sum(axis, keepdim=True))

    def backward(grads: Any, outputs: Any, *_: Any) -> list[Tensor]:
        (grad,), (out,) = grads, outputs
        return [out * (grad - (grad * out).sum(axis, keepdim=True))]

    return custom_vjp(forward, backward, x)  # type: ignore[no-any-return]


def standardize(x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    """`x` less its mean over `axes`, divided by the root of its variance plus `epsilon`."""

    def forward(x: Tensor) -> tuple[Tensor, Tensor]:
        centred = x - x.mean(axes, keepdim=True)
        scale = 1 / ops.sqrt((centred * centred).mean(axes, keepdim=True) + epsilon)
        return centred * scale, scale

    def backward(grads: Any, outputs: Any, *_: Any) -> list[Tensor]:
        (grad, scale_grad), (out, scale) = grads, outputs
        grad = ops.zeros_like(out) if grad is None else grad
        along_out = (grad * out).mean(axes, keepdim=True)
        if scale_grad is not None:  # only in a second derivative
            along_out = along_out + scale_grad * scale / math.prod(out.shape[i] for i in axes)
        return [(grad - grad.mean(axes, keepdim=True) - out * along_out) * scale]

    return custom_vjp(forward, backward, x)[0]  # type: ignore[no-any-return]
