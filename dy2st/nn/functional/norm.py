"""Normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import dy2st.tensor as ops
from dy2st.autograd import no_grad
from dy2st.nn._checks import Sizes, positive, refuse, sizes_differ
from dy2st.nn.functional._arguments import takes_arrays
from dy2st.nn.functional._axes import along, channel_axis, check_float
from dy2st.nn.functional._custom import standardize
from dy2st.nn.functional.activation import written_to
from dy2st.tensor import Tensor
from dy2st.tensor.engine.composites import composite
from dy2st.tensor.engine.halves import in_float32, in_float32_like_input, widened
from dy2st.tensor.engine.standard import is_marking, standard
from dy2st.tensor.functions.arguments import api, require, shown

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "normalize"]


@composite
@api
@takes_arrays
def normalize(
    x: Tensor,
    p: float = 2,
    axis: int = 1,
    epsilon: float = 1e-12,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`x` divided by its `p`-norm along `axis`, or by `epsilon` if that is larger."""
    return written_to(out, _normalized(x, p, axis, epsilon))


@in_float32
def _normalized(x: Tensor, p: float, axis: int, epsilon: float) -> Tensor:
    return x / x.norm(p, axis, True).clip(min=epsilon)


def _last_axes(owner: str, x: Tensor, normalized_shape: Sizes) -> list[int]:
    check_float(owner, x)
    shape = (
        list(normalized_shape)
        if isinstance(normalized_shape, (list, tuple))
        else [normalized_shape]
    )
    if not shape or sizes_differ(x.shape[-len(shape) :], shape):
        raise ValueError(f"{owner}: the shape {shown(x)} does not end in {shape}.")
    return list(range(x.ndim - len(shape), x.ndim))


def _over_last_axes(owner: str, parameter: Tensor, x: Tensor, count: int) -> Tensor:
    """A gain or bias, which may be stored flat, in the shape of the last `count` axes of `x`."""
    shape = x.shape[-count:]
    if not sizes_differ(parameter.shape, shape):
        return parameter
    if sizes_differ(parameter.shape, [math.prod(shape)]):
        raise ValueError(
            f"{owner}: a weight or bias of shape {shown(parameter)} does not fit "
            f"the last {count} of the axes {shown(x)}."
        )
    return parameter.reshape(shape)


@composite
@api
@takes_arrays
@in_float32_like_input
def layer_norm(
    x: Tensor,
    normalized_shape: Sizes,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-05,
    name: str | None = None,
) -> Tensor:
    """Standardise over the last axes, whose sizes are `normalized_shape`; then scale and shift."""
    axes = _last_axes("layer_norm", x, normalized_shape)
    out = standardize(x, axes, epsilon)
    if weight is not None:
        out = out * (weight := _over_last_axes("layer_norm", weight, x, len(axes)))
    if bias is not None:
        out = out + (bias := _over_last_axes("layer_norm", bias, x, len(axes)))
    if not is_marking():
        return out
    gain = ops.ones(x.shape[axes[0] :], x.dtype) if weight is None else weight
    return standard("layer_norm", out, x, epsilon, gain, bias, axis=axes[0])


def _marked(
    kind: str, out: Tensor, x: Tensor, epsilon: float, axis: int, *vectors: Tensor | None
) -> Tensor:
    """`vectors` are the weight, the bias and any statistics. A standard op needs them all."""
    if not is_marking():
        return out
    filled = (
        ops.full([x.shape[axis]], int(position == 0), x.dtype) if vector is None else vector
        for position, vector in enumerate(vectors)
    )
    return standard(kind, out, x, epsilon, *filled, channels=axis)


def _per_channel(x: Tensor, axis: int, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    if weight is not None:
        x = x * along(weight, x, axis)
    return x if bias is None else x + along(bias, x, axis)


def _is_one_element(sizes: Sequence[int]) -> Tensor | None:
    """Whether all the sizes are 1, which the run may decide; None if they are known not to be."""
    if any(isinstance(size, int) and size != 1 for size in sizes):
        return None
    return ops.to_tensor(math.prod(sizes) == 1)


@in_float32_like_input
def _by_statistics(
    x: Tensor, mean: Tensor, variance: Tensor, epsilon: float, axis: int, *affine: Tensor | None
) -> Tensor:
    (weight, bias), factor = affine, ops.rsqrt(variance + epsilon)
    factor = factor if weight is None else factor * along(weight, x, axis)
    return _per_channel((x - mean) * factor, axis, None, bias)


@in_float32_like_input
def _by_batch(x: Tensor, axes: Sequence[int], epsilon: float, *affine: Any) -> Tensor:
    return _per_channel(standardize(x, axes, epsilon), *affine)


def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-05,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Standardise each channel over the batch in training, and by the running statistics outside.

    Training updates those in place, to `momentum * running + (1 - momentum) * batch`, with the
    biased variance. `use_global_stats` chooses the statistics whatever the mode. A batch with one
    value a channel has none: it passes through unchanged, and updates nothing.
    """
    check_float("batch_norm", x)
    axis = channel_axis(data_format, x)
    mean, variance = along(running_mean, x, axis), along(running_var, x, axis)
    if not training if use_global_stats is None else use_global_stats:
        out = _by_statistics(x, mean, variance, epsilon, axis, weight, bias)
        return _marked("batch_norm", out, x, epsilon, axis, weight, bias, running_mean, running_var)
    others = [each for each in range(x.ndim) if each != axis]
    out = _by_batch(x, others, epsilon, axis, weight, bias)
    is_lone = _is_one_element([x.shape[each] for each in others])
    with no_grad():
        # The same ops as in `standardize`, so a compiled program computes them once.
        mean = widened(x).mean(others, keepdim=True)
        centred = x - mean
        variance = (centred * centred).mean(others, keepdim=True)
        for running, batch in ((running_mean, mean), (running_var, variance)):
            moved = widened(running) * momentum + batch.flatten() * (1 - momentum)
            moved = moved.astype(running.dtype)
            running.set_value(moved if is_lone is None else ops.where(is_lone, running, moved))
    return out if is_lone is None else ops.where(is_lone, x, out)


@composite
@takes_arrays
@in_float32_like_input
def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-05,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Standardise each channel of each sample; then scale and shift it."""
    refuse(
        "instance_norm",
        running_mean=running_mean is not None,
        running_var=running_var is not None,
        use_input_stats=not use_input_stats,
        momentum=momentum != 0.9,
    )
    check_float("instance_norm", x)
    axis = channel_axis(data_format, x)
    space = [each for each in range(1, x.ndim) if each != axis]
    if not space:
        raise ValueError(f"instance_norm needs a spatial axis, which the shape {shown(x)} lacks.")
    out = _per_channel(standardize(x, space, eps), axis, weight, bias)
    return _marked("instance_norm", out, x, eps, axis, weight, bias)


@composite
@takes_arrays
@in_float32_like_input
def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-05,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Standardise each sample over groups of channels; then scale and shift each channel."""
    check_float("group_norm", x)
    num_groups = positive("num_groups", num_groups)
    axis = channel_axis(data_format, x)
    channels = x.shape[axis]
    require(
        channels % num_groups == 0,
        ValueError,
        lambda: f"{num_groups} groups do not divide axis {axis} of the shape {shown(x)}.",
    )
    grouped = x.reshape([*x.shape[:axis], num_groups, channels // num_groups, *x.shape[axis + 1 :]])
    within = [each for each in range(1, grouped.ndim) if each != axis]
    out = standardize(grouped, within, epsilon)
    out = _marked("instance_norm", out, grouped, epsilon, axis, None, None)
    return _per_channel(out.reshape(x.shape), axis, weight, bias)
