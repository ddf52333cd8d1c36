"""Activation functions. Each passes NaN on."""

from __future__ import annotations

import math
from collections.abc import Callable

import dy2st.tensor as ops
from dy2st.nn._checks import check_positive, sizes_differ
from dy2st.nn.functional._arguments import takes_arrays
from dy2st.nn.functional._axes import along, channel_axis, check_float
from dy2st.nn.functional._custom import normal_cdf, rectify, stable_softmax, tanh_cdf
from dy2st.tensor import Tensor
from dy2st.tensor.engine.composites import composite
from dy2st.tensor.engine.dtypes import DTypeLike
from dy2st.tensor.engine.halves import in_float32, widened
from dy2st.tensor.engine.promotion import as_tensor
from dy2st.tensor.engine.standard import standard
from dy2st.tensor.functions.arguments import api, check_choice, shown, surely
from dy2st.tensor.functions.reductions import peak

__all__ = [
    "celu", "elu", "gelu", "glu", "gumbel_softmax", "hardshrink", "hardsigmoid", "hardswish",
    "hardtanh", "leaky_relu", "log_sigmoid", "log_softmax", "mish", "prelu", "relu", "relu6",
    "relu_", "selu", "sigmoid", "silu", "softmax", "softplus", "softshrink", "softsign", "swiglu",
    "swish", "tanh", "tanhshrink", "thresholded_relu",
]  # fmt: skip


def written_to(target: Tensor | None, result: Tensor) -> Tensor:
    """Finish an in-place or `out=` form: `target` takes the value and history of `result`."""
    if target is None:
        return result
    if target.dtype != result.dtype or sizes_differ(target.shape, result.shape):
        raise ValueError(
            f"A {result.dtype} result of shape {shown(result)} cannot be written to a "
            f"{target.dtype} tensor of shape {shown(target)}."
        )
    target._assign(result._read())
    return target


@composite
@takes_arrays
def relu(x: Tensor, name: str | None = None) -> Tensor:
    """`max(x, 0)`, whose gradient at 0 is 0."""
    return standard("relu", rectify(x), x)


def relu_(x: Tensor, name: str | None = None) -> Tensor:
    """`relu` in place."""
    return written_to(x, relu(x))


@composite
@takes_arrays
def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Tensor:
    """`x` limited to `[min, max]`, with no gradient at the limits."""
    out = ops.where(x <= min, min, ops.where(x >= max, max, x))
    return standard("clip", out, x, min, max)


def relu6(x: Tensor, name: str | None = None) -> Tensor:
    """`min(max(x, 0), 6)`."""
    return hardtanh(x, 0, 6)


@composite
@takes_arrays
def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return standard("leaky_relu", ops.where(x > 0, x, x * negative_slope), x, negative_slope)


@composite
@takes_arrays
def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """`leaky_relu` whose slope is `weight`: one value, or one for each channel."""
    if weight.ndim > 1:
        raise ValueError(f"prelu needs a weight with one axis, not the shape {shown(weight)}.")
    count = weight.size
    if surely(count == 1) or (x.ndim < 2 and not isinstance(count, int)):
        slopes = weight.reshape([])
    else:
        axis = channel_axis(data_format, x)
        slopes = weight if isinstance(count, int) else weight.expand([x.shape[axis]])
        slopes = along(slopes, x, axis)
    return standard("prelu", ops.where(x > 0, x, x * slopes), x, slopes)


def _exponential_linear(x: Tensor, height: float, width: float = 1.0) -> Tensor:
    # The inner `where` keeps the overflow of the unused side out of the gradient.
    negative = ops.where(x > 0, 0.0, x if width == 1 else x / width)
    return ops.where(x > 0, x, height * ops.expm1(negative))


@composite
@takes_arrays
@in_float32
def elu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return standard("elu", _exponential_linear(x, alpha), x, alpha)


@composite
@takes_arrays
@in_float32
def celu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    if alpha == 0:
        raise ValueError("celu needs an alpha other than 0.")
    return _exponential_linear(x, alpha, alpha)


@composite
@takes_arrays
@in_float32
def selu(
    x: Tensor,
    scale: float = 1.0507009873554805,
    alpha: float = 1.6732632423543772,
    name: str | None = None,
) -> Tensor:
    """`scale * elu(x, alpha)`."""
    return scale * _exponential_linear(x, alpha)


@composite
@takes_arrays
@in_float32
def gelu(x: Tensor, approximate: bool | str = False, name: str | None = None) -> Tensor:
    """`x` times the normal distribution function of `x`, or its approximation by tanh."""
    check_choice("approximate", approximate, (False, True, "none", "tanh"))
    check_float("gelu", x)
    by_tanh = approximate in (True, "tanh")
    return standard("gelu", x * (tanh_cdf(x) if by_tanh else normal_cdf(x)), x, approximate=by_tanh)


def sigmoid(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return written_to(out, ops.sigmoid(x))


def tanh(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic tangent."""
    return written_to(out, ops.tanh(x))


@composite
@api
@takes_arrays
def silu(x: Tensor, inplace: bool = False, name: str | None = None) -> Tensor:
    """`x * sigmoid(x)`."""
    return written_to(x if inplace else None, _gated(x))


@in_float32
def _gated(x: Tensor) -> Tensor:
    return x * ops.sigmoid(x)


def swish(x: Tensor, name: str | None = None) -> Tensor:
    """The same as `silu`."""
    return silu(x)


@composite
@takes_arrays
@in_float32
def softplus(x: Tensor, beta: float = 1, threshold: float = 20, name: str | None = None) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or just `x` where `beta * x` is over `threshold`."""
    scaled = x * beta
    return ops.where(scaled > threshold, x, -log_sigmoid(-scaled) / beta)


@composite
@api
@takes_arrays
@in_float32
def log_sigmoid(x: Tensor, name: str | None = None) -> Tensor:
    """`log(sigmoid(x))`, which never overflows."""
    # Both `where`s take one side at 0, so the derivatives there are right. With `abs` they are not.
    positive = x > 0
    return ops.where(positive, 0.0, x) - ops.log1p(ops.exp(ops.where(positive, -x, x)))


@composite
@takes_arrays
@in_float32
def mish(x: Tensor, name: str | None = None) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return x * ops.tanh(softplus(x))


@composite
@takes_arrays
@in_float32
def hardsigmoid(
    x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None
) -> Tensor:
    """`slope * x + offset`, limited to `[0, 1]`."""
    return standard("hardsigmoid", hardtanh(x * slope + offset, 0, 1), x, slope, offset)


@composite
@takes_arrays
@in_float32
def hardswish(x: Tensor, name: str | None = None) -> Tensor:
    """`x * relu6(x + 3) / 6`."""
    return standard("hardswish", x * relu6(x + 3) / 6, x)


def hardshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """`x`, with zero where its size is at most `threshold`."""
    return ops.where(abs(x) <= threshold, 0.0, x)


@takes_arrays
@in_float32
def softshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """`x` moved towards zero by `threshold`, and no further."""
    return ops.where(abs(x) <= threshold, 0.0, x - threshold * ops.sign(x))


@takes_arrays
@in_float32
def tanhshrink(x: Tensor, name: str | None = None) -> Tensor:
    """`x - tanh(x)`."""
    return x - ops.tanh(x)


@composite
@takes_arrays
@in_float32
def softsign(x: Tensor, name: str | None = None) -> Tensor:
    """`x / (1 + abs(x))`."""
    return x / (1 + abs(x))


def thresholded_relu(
    x: Tensor, threshold: float = 1.0, value: float = 0.0, name: str | None = None
) -> Tensor:
    """`x` where it is over `threshold`, and `value` elsewhere."""
    return ops.where(x <= threshold, value, x)


@api
@takes_arrays
@in_float32
def glu(x: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """The first half of `x` along `axis`, times the sigmoid of the second."""
    value, gate = ops.split(x, 2, axis)
    return value * ops.sigmoid(gate)


@takes_arrays
@in_float32
def swiglu(x: Tensor, y: Tensor | None = None, name: str | None = None) -> Tensor:
    """`silu(x) * y`. Without `y`, the two are the halves of the last axis of `x`."""
    if y is None:
        x, y = ops.split(x, 2, -1)
    return silu(x) * y


def _along_axis(kind: str, result: Tensor, x: Tensor, axis: int) -> Tensor:
    is_axis = isinstance(axis, int) and x.ndim
    return standard(kind, result, x, axis=axis % x.ndim) if is_axis else result


@composite
@api
@takes_arrays
def softmax(
    x: Tensor,
    axis: int = -1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`exp(x)` divided by its sum along `axis`. `x` is first cast to `dtype`."""
    x = x if dtype is None else x.astype(dtype)
    check_float("softmax", x)
    return written_to(out, _along_axis("softmax", stable_softmax(x, axis), x, axis))


def shifted_and_log_total(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Two terms whose difference is `log_softmax(x)`; the second has size 1 along `axis`."""
    # The result does not depend on the shift, so with it detached the plain VJPs are lean.
    shifted = x - peak(x.detach(), axis)
    return shifted, ops.log(ops.exp(shifted).sum(axis, keepdim=True))


@composite
@api
@takes_arrays
def log_softmax(
    x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """The logarithm of `softmax`, exact however far apart the scores are."""
    x = x if dtype is None else x.astype(dtype)
    check_float("log_softmax", x)
    shifted, log_total = shifted_and_log_total(widened(x), axis)
    return _along_axis("log_softmax", as_tensor(shifted - log_total, x.dtype), x, axis)


@takes_arrays
@in_float32
def gumbel_softmax(
    x: Tensor, temperature: float = 1.0, hard: bool = False, axis: int = -1, name: str | None = None
) -> Tensor:
    """A relaxed sample from the logits `x`. If `hard`, it is one-hot with the relaxed gradient."""
    if isinstance(temperature, (int, float)):
        check_positive(temperature=temperature)
    uniform = ops.rand_like(x).clip(min=math.ldexp(1, -60))
    soft = softmax((x - ops.log(-ops.log(uniform))) / temperature, axis)
    if not hard:
        return soft
    chosen = along(ops.arange(x.shape[axis]), x, axis) == soft.argmax(axis, keepdim=True)
    return chosen.astype(x.dtype) + (soft - soft.detach())


_NAMED = """
    celu elu gelu hardsigmoid hardswish hardtanh leaky_relu mish relu relu6 selu sigmoid silu
    softmax softplus softsign swish tanh
""".split()


def activation_named(name: str) -> Callable[[Tensor], Tensor]:
    """The function that a layer's `activation` argument names."""
    return globals()[check_choice("activation", name, _NAMED)]  # type: ignore[no-any-return]
