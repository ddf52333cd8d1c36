"""Primitives used directly, where the public function would check what is known to hold."""

from __future__ import annotations

from typing import Any

import dy2st.tensor as ops
from dy2st.tensor import Tensor
from dy2st.tensor.engine.dist_tensor import check_in_use, laid_out, state_layout
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st.tensor.tensor import apply
from dy2st_core.ops.indexing import check_index, gather, scatter


def in_range(ids: Tensor, size: int) -> Tensor:
    """The int64 `ids`, once none is negative or reaches `size`; else an IndexError."""
    return apply(check_index, ids, ops.full([], size, "int64"), wrap=False)


def take(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """Replace `axis` by the axes of `positions`, which are clamped to it."""
    return apply(gather, x, positions, axis=axis, batch=0)


def add_at(x: Tensor, positions: Tensor, values: Tensor, axis: int) -> Tensor:
    """The transpose of `take`: add `values` to `x` at `positions`, which may repeat."""
    return apply(scatter, x, positions, values, axis=axis, batch=0, mode="add")


def placed_grad(parameter: Tensor) -> tuple[Any, Tensor | None]:
    """`parameter.grad` where its update is computed: reduced once, under ZeRO only to its owner.

    While staging, only the run may know whether there is one. So it comes twice: as `.grad` gives
    it, and as a tensor that is then zero if absent. Moves and norms use the second, and so need no
    branch, which lets all gradients share a few collectives.
    """
    check_in_use(parameter)
    grad, layout = parameter.grad, state_layout(parameter)
    if grad is None:
        return None, None
    if isinstance(grad, Maybe):
        placed = laid_out(grad.item, layout)
        return Maybe(grad.present, placed), placed
    placed = laid_out(grad, layout)
    return placed, placed
