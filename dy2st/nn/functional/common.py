"""Dense products, embeddings, dropout and distances."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Real

import dy2st.tensor as ops
from dy2st.nn._checks import Sizes, refuse, sizes_differ
from dy2st.nn.functional._arguments import spatial, takes_arrays
from dy2st.nn.functional._axes import check_float, first_spatial_axis
from dy2st.nn.functional._primitives import in_range, take
from dy2st.nn.functional.activation import written_to
from dy2st.tensor import Tensor
from dy2st.tensor.engine.composites import composite
from dy2st.tensor.engine.dtypes import DTypeLike
from dy2st.tensor.engine.halves import in_float32
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.promotion import unaliased
from dy2st.tensor.functions.arguments import api, check_choice, require, shown
from dy2st.tensor.functions.random import drawn_for
from dy2st_core.ir.dtypes import is_int

__all__ = [
    "bilinear", "cosine_similarity", "dropout", "dropout2d", "dropout3d", "embedding",
    "label_smooth", "linear", "one_hot", "pairwise_distance", "sequence_mask",
]  # fmt: skip


@composite
@takes_arrays
def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None
) -> Tensor:
    """`x @ weight + bias`, with `weight` of shape `[in_features, out_features]`."""
    out = ops.matmul(x, weight)
    return out if bias is None else out + bias


def bilinear(
    x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None
) -> Tensor:
    """`x1[n] @ weight[k] @ x2[n] + bias[0, k]`, for each row `n` and output feature `k`."""
    if x1.ndim != 2 or weight.ndim != 3 or sizes_differ(x2.shape, [x1.shape[0], weight.shape[2]]):
        raise ValueError(
            f"bilinear cannot combine inputs of shapes {shown(x1)} and {shown(x2)} "
            f"with a weight of shape {shown(weight)}."
        )
    out = (ops.matmul(x1, weight) * x2).sum(-1).t()
    return out if bias is None else out + bias


def _check_ids(owner: str, x: Tensor) -> Tensor:
    if not is_int(x.dtype):
        raise TypeError(f"{owner} needs integer ids, not {x.dtype} {shown(x)}.")
    return x.astype("int64")


@composite
@api
@takes_arrays
def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
    name: str | None = None,
) -> Tensor:
    """The rows of `weight` for the ids `x`, with zeros for `padding_idx`. A bad id raises."""
    refuse(
        "embedding",
        max_norm=max_norm is not None,
        norm_type=norm_type != 2,
        scale_grad_by_freq=scale_grad_by_freq,
    )
    if weight.ndim != 2:
        raise ValueError(f"embedding needs a table with two axes, not the shape {shown(weight)}.")
    rows = weight.shape[0]
    ids = in_range(_check_ids("embedding", x), rows)
    out = take(weight, ids, 0)
    if padding_idx is None:
        return out
    require(
        (-rows <= padding_idx) & (padding_idx < rows),
        ValueError,
        lambda: f"padding_idx {padding_idx} is not one of {rows} ids.",
    )
    return ops.where((ids == padding_idx % rows).unsqueeze(-1), 0.0, out)


@api
@takes_arrays
def one_hot(x: Tensor, num_classes: int = -1, name: str | None = None) -> Tensor:
    """A float32 row for each id, with a 1 at that id. By default, as wide as the ids need."""
    ids = _check_ids("one_hot", x)
    if isinstance(num_classes, int) and num_classes == -1:
        classes = ops.arange(ids.max() + 1)
    else:
        classes = ops.arange(num_classes)
    return (in_range(ids, classes.shape[0]).unsqueeze(-1) == classes).astype("float32")


@takes_arrays
@in_float32
def label_smooth(
    label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1, name: str | None = None
) -> Tensor:
    """Mix the probabilities `label` with `epsilon` of `prior_dist`, which is uniform by default."""
    prior = 1 / label.shape[-1] if prior_dist is None else prior_dist
    return label * (1 - epsilon) + prior * epsilon


def sequence_mask(
    x: Tensor, maxlen: int | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """For each length in `x`, a row of `maxlen` elements that starts with that many ones."""
    return (ops.arange(x.max() if maxlen is None else maxlen) < x.unsqueeze(-1)).astype(dtype)


@api
@takes_arrays
def drops_any(p: float) -> bool:
    """Check a probability of dropout, and tell whether it may be above 0."""
    if isinstance(p, Number):
        require(
            (p >= 0) & (p <= 1), ValueError, "The probability of dropout must be between 0 and 1."
        )
    if not isinstance(p, (int, float, Real)):
        return True
    if not 0 <= p <= 1:
        raise ValueError(f"The probability of dropout must be between 0 and 1, not {p}.")
    return p != 0


def dropout_scale(p: float) -> float:
    """At p = 1 nothing is kept; the added term only keeps the scale finite."""
    return 1 / (1 - p + (p == 1))


def draw_for_dropout(x: Tensor, p: float, draw: Callable[[], Tensor]) -> Tensor:
    before = ops.get_rng_state()[0] if isinstance(p, Number) else None
    with drawn_for(x._layout):
        drawn = draw()
    if before is not None:  # a rate of 0 draws nothing, so it must leave the generator as it was
        ops.set_rng_state([ops.where(ops.to_tensor(p == 0), before, ops.get_rng_state()[0])])
    return drawn


def dropout(
    x: Tensor,
    p: float = 0.5,
    axis: Sizes | None = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """In training, zero each element with probability `p`, and divide the rest by `1 - p`.

    With `axis`, the mask varies only along those axes. The mode "downscale_in_infer" leaves the
    rest as they are, and multiplies by `1 - p` outside training.
    """
    check_choice("mode", mode, ("upscale_in_train", "downscale_in_infer"))
    upscale = mode == "upscale_in_train"
    if not drops_any(p) or (upscale and not training):
        return x if inplace else unaliased(x)
    check_float("dropout", x)
    if not training:
        return written_to(x if inplace else None, x * (1 - p))
    shape = list(x.shape)
    if axis is not None:
        axes = list(axis) if isinstance(axis, Sequence) else [axis]
        if not all(-x.ndim <= each < x.ndim for each in axes):
            raise ValueError(f"dropout: {axis} is not among the axes of the shape {shown(x)}.")
        varying = {each % x.ndim for each in axes}
        shape = [size if i in varying else 1 for i, size in enumerate(shape)]
    kept = x * dropout_scale(p) if upscale else x
    chance = draw_for_dropout(x, p, lambda: ops.rand(shape, "float32"))
    return written_to(x if inplace else None, ops.where(chance >= p, kept, 0.0))


def _drop_channels(
    axes: int,
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """`dropout` of whole channels of {inputs}."""
    first_spatial = first_spatial_axis(f"dropout{axes}d", x, axes, data_format)
    return dropout(x, p, [0, 1 if first_spatial == 2 else -1], training)


dropout2d = spatial(_drop_channels, 2, "dropout2d")
dropout3d = spatial(_drop_channels, 3, "dropout3d")


@composite
@api
@takes_arrays
@in_float32
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-08) -> Tensor:
    """The cosine of the angle between vectors along `axis`; `eps` bounds the divisor."""
    x1, x2 = ops.broadcast_tensors([x1, x2])
    squares = (x1 * x1).sum(axis) * (x2 * x2).sum(axis)
    return (x1 * x2).sum(axis) / ops.sqrt(squares.clip(min=eps * eps))


@api
@takes_arrays
@in_float32
def pairwise_distance(
    x: Tensor,
    y: Tensor,
    p: float = 2.0,
    epsilon: float = 1e-06,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """The `p`-norm of `x - y + epsilon` along the last axis."""
    return (x - y + epsilon).norm(p, -1, keepdim)
