"""Loss functions. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from typing import Any

import dy2st.tensor as ops
from dy2st.nn._checks import check_positive, sizes_differ
from dy2st.nn.functional._arguments import takes_arrays
from dy2st.nn.functional._axes import along, check_float
from dy2st.nn.functional._primitives import in_range, take
from dy2st.nn.functional.activation import log_sigmoid, relu, shifted_and_log_total, softmax
from dy2st.nn.functional.common import cosine_similarity, pairwise_distance
from dy2st.tensor import Tensor
from dy2st.tensor.engine.composites import composite
from dy2st.tensor.engine.halves import in_float32, in_float32_like_input
from dy2st.tensor.engine.promotion import as_tensor
from dy2st.tensor.functions.arguments import api, check_choice, shown
from dy2st_core.ir.dtypes import is_float, is_int

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cosine_embedding_loss",
    "cross_entropy", "hinge_embedding_loss", "kl_div", "l1_loss", "margin_ranking_loss", "mse_loss",
    "nll_loss", "sigmoid_focal_loss", "smooth_l1_loss", "soft_margin_loss",
    "softmax_with_cross_entropy", "square_error_cost", "triplet_margin_loss",
]  # fmt: skip

_REDUCTIONS = ("mean", "sum", "none")


def _reduced(losses: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
    """With `weights`, the mean is over their sum; it is zero if nothing has any weight."""
    if check_choice("reduction", reduction, _REDUCTIONS) == "none":
        return losses
    if reduction == "sum":
        return losses.sum()
    if weights is None:
        return losses.mean()
    total = weights.sum()
    return as_tensor(losses.sum() / ops.where(total == 0, 1.0, total), losses.dtype)


def _check_same_shape(owner: str, input: Tensor, label: Tensor) -> None:
    if sizes_differ(input.shape, label.shape):
        raise ValueError(
            f"{owner} needs an input and a label of one shape, "
            f"not {shown(input)} and {shown(label)}."
        )


def _class_axis(owner: str, input: Tensor, axis: int, weight: Tensor | None) -> int:
    check_float(owner, input)
    if not -input.ndim <= axis < input.ndim:
        raise ValueError(f"{owner}: an input of shape {shown(input)} has no axis {axis}.")
    if weight is not None and sizes_differ(weight.shape, [input.shape[axis]]):
        raise ValueError(
            f"{owner} needs a weight for each class on axis {axis} of the shape {shown(input)}, "
            f"not a weight of shape {shown(weight)}."
        )
    return axis % input.ndim


def _class_ids(
    owner: str, input: Tensor, label: Tensor, axis: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """The labels, with size 1 on `axis` and 0 for an ignored one; and which ones count."""
    if not is_int(label.dtype):
        raise TypeError(
            f"{owner} needs integer class labels, not {label.dtype}. "
            "cross_entropy takes probabilities with soft_label=True."
        )
    ids = (label.unsqueeze(axis) if label.ndim == input.ndim - 1 else label).astype("int64")
    if sizes_differ(ids.shape, [*input.shape[:axis], 1, *input.shape[axis + 1 :]]):
        raise ValueError(
            f"{owner}: labels of shape {shown(label)} do not fit an input of shape "
            f"{shown(input)} whose classes are on axis {axis}."
        )
    counted = ids != ignore_index
    return in_range(ops.where(counted, ids, 0), input.shape[axis]), counted


def _at_label(x: Tensor, ids: Tensor, axis: int) -> Tensor:
    # A masked sum and not a gather, so that sharded classes leave only a row's worth to reduce.
    is_label = along(ops.arange(x.shape[axis]), x, axis) == ids
    return ops.where(is_label, x, 0.0).sum(axis, keepdim=True)


def _weighted(losses: Tensor, weights: Tensor | None, counted: Tensor, reduction: str) -> Tensor:
    if weights is None:
        weights = counted.astype(losses.dtype)
    else:
        losses, weights = losses * weights, ops.where(counted, weights, 0.0)
    return _reduced(ops.where(counted, losses, 0.0), reduction, weights)


@composite
@api
@takes_arrays
@in_float32_like_input
def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """The negative log-likelihood of `label` under the logits `input`, with classes on `axis`.

    `label` holds class ids, with or without an axis of size 1 for the classes, or probabilities if
    `soft_label`. An id out of range raises. The mean is over the rows that are not ignored, each
    counted by the `weight` of its class. Without `use_softmax`, `input` holds probabilities.
    """
    axis = _class_axis("cross_entropy", input, axis, weight)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must be between 0 and 1, not {label_smoothing}.")
    scores, log_total = shifted_and_log_total(input, axis) if use_softmax else (input, None)
    if soft_label or (label_smoothing and is_float(label.dtype)):
        if ignore_index != -100:
            raise ValueError("cross_entropy cannot use ignore_index with soft labels.")
        _check_same_shape("cross_entropy with soft labels", input, label)
        target = label.astype(input.dtype)
        if label_smoothing:
            target = target * (1 - label_smoothing) + label_smoothing / input.shape[axis]
        return _soft_cross_entropy(scores, log_total, target, weight, axis, reduction)

    ids, counted = _class_ids("cross_entropy", input, label, axis, ignore_index)
    chosen = _at_label(scores, ids, axis)
    if log_total is None:
        chosen = ops.log(ops.where(counted, chosen, 1.0))
    weights = None if weight is None else take(weight.astype(input.dtype), ids, 0)
    if label_smoothing:
        average = (ops.log(scores) if log_total is None else scores).mean(axis, keepdim=True)
        chosen = chosen * (1 - label_smoothing) + average * label_smoothing
        if weight is not None and weights is not None:
            weights = weights * (1 - label_smoothing) + weight.mean() * label_smoothing
    losses = _weighted(
        -chosen if log_total is None else log_total - chosen, weights, counted, reduction
    )
    # Smoothed labels are soft ones, whose losses keep the class axis.
    drops_axis = reduction == "none" and label.ndim < input.ndim and not label_smoothing
    return losses.squeeze(axis) if drops_axis else losses


def _soft_cross_entropy(
    scores: Tensor,
    log_total: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    axis: int,
    reduction: str,
) -> Tensor:
    # A class that the target rules out adds nothing, even if the input rules it out too.
    if log_total is None:
        log_p = ops.log(ops.where((target == 0) & (scores == 0), 1.0, scores))
    else:
        log_p = ops.where((target == 0) & ops.isinf(scores), 0.0, scores - log_total)
    losses = -(target * log_p).sum(axis, keepdim=True)
    if weight is None:
        return _reduced(losses, reduction)
    weights = (target * along(weight, target, axis)).sum(axis, keepdim=True)
    return _reduced(losses * weights, reduction, weights)


def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """The `cross_entropy` of each row, which is always stable; and the softmax, if asked for."""
    if label.ndim < logits.ndim:
        label = label.unsqueeze(axis)
    losses = cross_entropy(logits, label, None, ignore_index, "none", soft_label, axis)
    return (losses, softmax(logits, axis)) if return_softmax else losses


@composite
@takes_arrays
@in_float32_like_input
def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Minus the log-probability of each label, where `input` has its classes on axis 1."""
    axis = _class_axis("nll_loss", input, 1, weight)
    ids, counted = _class_ids("nll_loss", input, label, axis, ignore_index)
    weights = None if weight is None else take(weight.astype(input.dtype), ids, 0)
    losses = _weighted(-_at_label(input, ids, axis), weights, counted, reduction)
    return losses.squeeze(axis) if reduction == "none" else losses


@takes_arrays
@in_float32
def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """`(input - label) ** 2`."""
    error = input - label
    return error * error


@composite
@takes_arrays
@in_float32
def mse_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """The squared error."""
    return _reduced(square_error_cost(input, label), reduction)


@composite
@takes_arrays
@in_float32
def l1_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """The absolute error."""
    return _reduced(abs(input - label), reduction)


@composite
@takes_arrays
@in_float32
def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: str | None = None,
) -> Tensor:
    """Huber's loss: quadratic within `delta`, linear beyond. Unless `is_huber`, over `delta`."""
    check_positive(delta=delta)
    error = input - label
    losses = ops.where(abs(error) <= delta, 0.5 * error * error, delta * (abs(error) - 0.5 * delta))
    return _reduced(losses if is_huber else losses / delta, reduction)


def _floored_log(p: Tensor) -> Tensor:
    return ops.where(p == 0, -100.0, ops.log(ops.where(p == 0, 1.0, p)).clip(min=-100.0))


@composite
@takes_arrays
@in_float32
def binary_cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """The cross entropy of probabilities `input` against `label`; logarithms stop at -100."""
    _check_same_shape("binary_cross_entropy", input, label)
    losses = -(label * _floored_log(input) + (1 - label) * _floored_log(1 - input))
    return _reduced(losses if weight is None else losses * weight, reduction)


@composite
@takes_arrays
@in_float32
def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(logit)`, with positive labels weighed by `pos_weight`."""
    _check_same_shape("binary_cross_entropy_with_logits", logit, label)
    positive = label if pos_weight is None else label * pos_weight
    losses = -(positive * log_sigmoid(logit) + (1 - label) * log_sigmoid(-logit))
    return _reduced(losses if weight is None else losses * weight, reduction)


@takes_arrays
@in_float32
def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
    name: str | None = None,
) -> Tensor:
    """Binary cross entropy that counts an example less the better it is classified."""
    losses = binary_cross_entropy_with_logits(logit, label, reduction="none")
    p = ops.sigmoid(logit)
    missed = label * (1 - p) + (1 - label) * p
    losses = losses * (alpha * label + (1 - alpha) * (1 - label)) * missed**gamma
    return _reduced(losses if normalizer is None else losses / normalizer, reduction)


@composite
@takes_arrays
@in_float32
def kl_div(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    log_target: bool = False,
    name: str | None = None,
) -> Tensor:
    """`label * (log(label) - input)`. The reduction "batchmean" divides the sum by the batch."""
    check_choice("reduction", reduction, (*_REDUCTIONS, "batchmean"))
    _check_same_shape("kl_div", input, label)
    if log_target:
        losses = ops.exp(label) * (label - input)
    else:
        absent = label <= 0
        losses = label * ops.where(absent, 0.0, ops.log(ops.where(absent, 1.0, label)) - input)
    if reduction == "batchmean":
        return losses.sum() / (input.shape[0] if input.ndim else 1)
    return _reduced(losses, reduction)


@takes_arrays
@in_float32
def margin_ranking_loss(
    input: Tensor,
    other: Tensor,
    label: Tensor,
    margin: float = 0.0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """`max(0, margin - label * (input - other))`, for labels 1 and -1."""
    return _reduced(relu(margin - label * (input - other)), reduction)


@takes_arrays
@in_float32_like_input
def hinge_embedding_loss(
    input: Tensor,
    label: Tensor,
    margin: float = 1.0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """`input` where the label is 1, and `max(0, margin - input)` where it is -1."""
    apart = ops.where(label == -1, relu(margin - input), 0.0)
    return _reduced(ops.where(label == 1, input, apart), reduction)


@takes_arrays
@in_float32_like_input
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    label: Tensor,
    margin: float = 0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """`1 - cosine` where the label is 1, and `max(0, cosine - margin)` where it is -1."""
    cosine = cosine_similarity(input1, input2, axis=-1, eps=1e-12)
    apart = ops.where(label == -1, relu(cosine - margin), 0.0)
    return _reduced(ops.where(label == 1, 1 - cosine, apart), reduction)


@takes_arrays
@in_float32
def triplet_margin_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-06,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """By how much `positive` fails to be `margin` nearer to `input` than `negative` is."""
    far = pairwise_distance(input, negative, p, epsilon)
    if swap:
        far = ops.minimum(far, pairwise_distance(positive, negative, p, epsilon))
    return _reduced(relu(pairwise_distance(input, positive, p, epsilon) - far + margin), reduction)


@takes_arrays
@in_float32_like_input
def soft_margin_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """`log(1 + exp(-label * input))`, for labels 1 and -1."""
    _check_same_shape("soft_margin_loss", input, label)
    return _reduced(-log_sigmoid(as_tensor(label, input.dtype) * input), reduction)
