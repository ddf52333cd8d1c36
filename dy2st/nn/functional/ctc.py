"""Connectionist temporal classification."""

from __future__ import annotations

import math

import dy2st.tensor as ops
from dy2st.nn._checks import sizes_differ
from dy2st.nn.functional._arguments import takes_arrays
from dy2st.nn.functional._axes import check_float
from dy2st.nn.functional._ctc_forward import NEVER, reach_states
from dy2st.nn.functional._primitives import in_range
from dy2st.nn.functional.activation import log_softmax
from dy2st.tensor import Tensor
from dy2st.tensor.engine.halves import in_float32
from dy2st.tensor.engine.journal_hooks import converted
from dy2st.tensor.functions.arguments import check_choice, require, shown
from dy2st_core.ir.dtypes import is_int

__all__ = ["ctc_loss"]


def _checked_lengths(name: str, lengths: Tensor, batch: int, most: int) -> Tensor:
    if not is_int(lengths.dtype) or sizes_differ(lengths.shape, [batch]):
        raise ValueError(
            f"ctc_loss needs an integer for each sequence in {name}, "
            f"not {lengths.dtype} {shown(lengths)}."
        )
    lengths = lengths.astype("int64")
    fits = ((lengths >= 0) & (lengths <= most)).all()
    require(fits, ValueError, f"ctc_loss: one of {name} is negative, or longer than its tensor.")
    return lengths


@takes_arrays
@in_float32
def ctc_loss(
    log_probs: Tensor,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability that the steps spell `labels`, once repeats and blanks are dropped.

    `log_probs` holds logits, as `[time, batch, classes]`, and `labels` is `[batch, longest]`. The
    mean divides each loss by its label's length first. A label too long for its input costs
    infinity, or 0 with `zero_infinity`. `norm_by_times` divides only the gradient, by the steps.
    """
    check_choice("reduction", reduction, ("mean", "sum", "none"))
    check_float("ctc_loss", log_probs)
    if (
        log_probs.ndim != 3
        or labels.ndim != 2
        or sizes_differ(labels.shape[:1], log_probs.shape[1:2])
    ):
        raise ValueError(
            f"ctc_loss needs logits [time, batch, classes] and labels [batch, longest], "
            f"not {shown(log_probs)} and {shown(labels)}."
        )
    if not is_int(labels.dtype):
        raise TypeError(f"ctc_loss needs integer labels, not {labels.dtype}.")
    (times, batch, classes), longest = log_probs.shape, labels.shape[1]
    steps = _checked_lengths("input_lengths", input_lengths, batch, times)
    letters = _checked_lengths("label_lengths", label_lengths, batch, longest).unsqueeze(1)

    # The states of a path are the letters, with a blank before, between and after them.
    ids = ops.where(ops.arange(longest) < letters, labels.astype("int64"), blank)
    blanks = ops.full([batch, longest + 1], blank, "int64")
    pairs = ops.stack([blanks, ops.concat([ids, blanks[:, :1]], 1)], 2)
    states = in_range(pairs.flatten(1)[:, :-1], classes)
    may_skip = (states != blank) & (states != states.roll(2, 1))
    emitted = ops.take_along_axis(log_softmax(log_probs, -1), states.unsqueeze(0), 2)
    reached = converted(reach_states)(emitted.clip(min=NEVER), may_skip, steps)

    left = 2 * letters - ops.arange(2 * longest + 1)
    losses = -ops.where((left == 0) | (left == 1), reached, NEVER).logsumexp(1)
    if norm_by_times:
        losses = losses.detach() + (losses - losses.detach()) / steps.clip(min=1)
    losses = ops.where(losses > -NEVER / 2, 0.0 if zero_infinity else math.inf, losses)
    if reduction == "mean":
        return (losses / letters.squeeze(1).clip(min=1)).mean()
    return losses.sum() if reduction == "sum" else losses
