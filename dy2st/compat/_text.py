"""`paddle.text`'s decoder of the best sequence of tags."""

from __future__ import annotations

import dy2st.tensor as ops
from dy2st.nn import Layer
from dy2st.tensor import Tensor
from dy2st.tensor.functions.arguments import require

__all__ = ["ViterbiDecoder", "viterbi_decode"]


def viterbi_decode(
    potentials: Tensor,
    transition_params: Tensor,
    lengths: Tensor,
    include_bos_eos_tag: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Each row's best score, and its tags, with zeros up to the longest of `lengths`.

    With `include_bos_eos_tag`, the transitions' last row scores a first tag, and the row before
    it a last tag.
    """
    potentials, moves = potentials.detach(), transition_params.detach()
    fits = ((lengths > 0) & (lengths <= potentials.shape[1])).all()
    require(fits, ValueError, "viterbi_decode takes lengths from 1 to that of the potentials.")
    best = potentials[:, 0] + (moves[-1] if include_bos_eos_tag else 0)
    origins = ops.zeros(potentials.shape, "int64")
    for step in range(1, lengths.max().item()):
        options, goes_on = best.unsqueeze(2) + moves, (step < lengths).unsqueeze(1)
        best = ops.where(goes_on, options.max(1) + potentials[:, step], best)
        origins[:, step] = ops.where(goes_on, options.argmax(1), ops.arange(best.shape[1]))
    best = best + (moves[-2] if include_bos_eos_tag else 0)
    tag, path = best.argmax(1), ops.zeros(potentials.shape[:2], "int64")
    for step in range(lengths.max().item() - 1, -1, -1):
        path[:, step] = ops.where(step < lengths, tag, 0)
        tag = ops.take_along_axis(origins[:, step], tag.unsqueeze(1), 1).squeeze(1)
    return best.max(1), path[:, : lengths.max().item()]


class ViterbiDecoder(Layer):
    def __init__(
        self, transitions: Tensor, include_bos_eos_tag: bool = True, name: str | None = None
    ) -> None:
        super().__init__()
        self.transitions, self.include_bos_eos_tag = transitions, include_bos_eos_tag

    def forward(self, potentials: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return viterbi_decode(potentials, self.transitions, lengths, self.include_bos_eos_tag)
