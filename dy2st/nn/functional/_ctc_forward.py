"""The forward algorithm of CTC. Unlike its siblings it is converted, so its loop stays one."""

from __future__ import annotations

import dy2st.tensor as ops
from dy2st.tensor import Tensor

# The logarithm of zero, but finite: the gradient of a sum of two -inf would be NaN.
NEVER = -1e30


def _shifted(x: Tensor, places: int) -> Tensor:
    front = ops.full([x.shape[0], places], NEVER, x.dtype)
    return ops.concat([front, x], 1)[:, : x.shape[1]]


def reach_states(emitted: Tensor, may_skip: Tensor, lengths: Tensor) -> Tensor:
    """The log-probability of being in each state after each sequence's last step.

    `emitted` is `[time, batch, states]`. A path starts at state 0, and in each step stays, moves
    on by one, or moves by two into a state that `may_skip` marks.
    """
    start = ops.where(ops.arange(emitted.shape[2]) == 0, 0.0, NEVER).astype(emitted.dtype)
    reached = start + ops.zeros(emitted.shape[1:], emitted.dtype)
    for time in range(lengths.max()):
        skipped = ops.where(may_skip, _shifted(reached, 2), NEVER)
        arrived = ops.stack([reached, _shifted(reached, 1), skipped]).logsumexp(0) + emitted[time]
        reached = ops.where((lengths > time).unsqueeze(1), arrived, reached)
    return reached
