"""Losses for particular kinds of label: masks, counts, measurements, sets and neighbours."""

from __future__ import annotations

import math
from collections.abc import Callable

import dy2st.tensor as ops
from dy2st.nn._checks import check_positive, sizes_differ
from dy2st.nn.functional._arguments import takes_arrays
from dy2st.nn.functional._axes import along
from dy2st.nn.functional.activation import log_sigmoid, relu
from dy2st.nn.functional.common import one_hot, pairwise_distance
from dy2st.nn.functional.loss import _check_same_shape, _reduced
from dy2st.tensor import Tensor
from dy2st.tensor.engine.halves import in_float32
from dy2st.tensor.engine.journal_hooks import converted
from dy2st.tensor.functions.arguments import check_choice, require, shown

__all__ = [
    "dice_loss", "gaussian_nll_loss", "log_loss", "multi_label_soft_margin_loss",
    "multi_margin_loss", "poisson_nll_loss", "triplet_margin_with_distance_loss",
]  # fmt: skip


@takes_arrays
@in_float32
def dice_loss(
    input: Tensor, label: Tensor, epsilon: float = 1e-05, name: str | None = None
) -> Tensor:
    """One minus the overlap of each sample's probabilities with its labels, averaged.

    Classes are on the last axis, which has size 1 in `label`.
    """
    if input.ndim < 2 or sizes_differ(label.shape, [*input.shape[:-1], 1]):
        raise ValueError(f"dice_loss: labels {shown(label)} do not fit an input {shown(input)}.")
    truth = one_hot(label.squeeze(-1), input.shape[-1]).astype(input.dtype)
    axes = list(range(1, input.ndim))
    return (1 - 2 * (input * truth).sum(axes) / ((input + truth).sum(axes) + epsilon)).mean()


@takes_arrays
@in_float32
def log_loss(
    input: Tensor, label: Tensor, epsilon: float = 0.0001, name: str | None = None
) -> Tensor:
    """The binary cross entropy of each probability, with `epsilon` added inside the logarithms."""
    _check_same_shape("log_loss", input, label)
    return -label * (input + epsilon).log() - (1 - label) * (1 - input + epsilon).log()


@takes_arrays
@in_float32
def poisson_nll_loss(
    input: Tensor,
    label: Tensor,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-08,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Minus the log-likelihood of counts, given rates or their logarithms.

    `full` adds Stirling's estimate of `log(label!)`, which does not depend on `input`.
    """
    _check_same_shape("poisson_nll_loss", input, label)
    check_positive(epsilon=epsilon)
    losses = input.exp() - label * input if log_input else input - label * (input + epsilon).log()
    if full:
        n = label.astype(losses.dtype).clip(min=1)
        losses = losses + ops.where(n > 1, n * n.log() - n + (math.tau * n).log() / 2, 0.0)
    return _reduced(losses, reduction)


@takes_arrays
@in_float32
def gaussian_nll_loss(
    input: Tensor,
    label: Tensor,
    variance: Tensor,
    full: bool = False,
    epsilon: float = 1e-06,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Minus the log-likelihood of `label` under normal distributions; `full` adds the constant.

    `variance` may lack the last axis, or have size 1 there. It counts as at least `epsilon`.
    """
    spread = variance.unsqueeze(-1) if variance.ndim == input.ndim - 1 else variance
    if spread.ndim != input.ndim or sizes_differ(spread.shape[:-1], input.shape[:-1]):
        raise ValueError(
            f"gaussian_nll_loss: a variance {shown(variance)} does not fit an input {shown(input)}."
        )
    require((spread >= 0).all(), ValueError, "A variance cannot be negative.")
    # The floor is hidden from backward, so that a variance below it can still grow.
    spread = spread.detach().clip(min=epsilon) + (spread - spread.detach())
    losses = (spread.log() + (input - label).square() / spread) / 2
    return _reduced(losses + math.log(math.tau) / 2 if full else losses, reduction)


@takes_arrays
@in_float32
def multi_label_soft_margin_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """The binary cross entropy of logits, averaged over the classes on the last axis."""
    _check_same_shape("multi_label_soft_margin_loss", input, label)
    losses = -label * log_sigmoid(input) - (1 - label) * log_sigmoid(-input)
    return _reduced((losses if weight is None else losses * weight).mean(-1), reduction)


@takes_arrays
@in_float32
def multi_margin_loss(
    input: Tensor,
    label: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """By how much, to the power `p`, the label's score fails to beat each other one by `margin`."""
    check_choice("p", p, (1, 2))
    if input.ndim != 2 or sizes_differ(label.shape, input.shape[:1]):
        raise ValueError(
            f"multi_margin_loss: labels {shown(label)} do not fit an input {shown(input)}."
        )
    chosen = one_hot(label, input.shape[1]) == 1
    own = ops.where(chosen, input, 0.0).sum(1, keepdim=True)
    losses = ops.where(chosen, 0.0, relu(margin - own + input) ** p).mean(1)
    if weight is not None:
        losses = losses * ops.where(chosen, along(weight, input, 1), 0.0).sum(1)
    return _reduced(losses, reduction)


def triplet_margin_with_distance_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """`triplet_margin_loss` with a distance of your own, which is Euclidean by default."""
    _check_same_shape("triplet_margin_with_distance_loss", input, positive)
    _check_same_shape("triplet_margin_with_distance_loss", input, negative)
    distance = converted(distance_function or pairwise_distance)
    near, far = distance(input, positive), distance(input, negative)
    if swap:
        far = ops.minimum(far, distance(positive, negative))
    return _reduced(relu(near - far + margin), reduction)
