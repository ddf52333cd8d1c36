"""Limits on gradients, for an optimizer's `grad_clip`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2st.nn._checks import check_positive, refuse
from dy2st.tensor import Tensor, sqrt, zeros
from dy2st.tensor.engine.halves import widened
from dy2st.tensor.functions.complexes import paired, squared_size, unpaired
from dy2st_core.ir.dtypes import computed_in

__all__ = ["ClipGradByGlobalNorm", "ClipGradByNorm", "ClipGradByValue"]

# Parameters, each with its gradient or None.
Gradients = Sequence[tuple[Tensor, Any]]


def _squares(grad: Tensor) -> Tensor:
    return squared_size(widened(grad)).sum()


class ClipGradBase:
    """Clipping takes two passes: one over all gradients together, and one that changes each."""

    def _survey(self, gradients: Gradients) -> Any:
        """What `_clipped` must know: of all gradients, and of this object."""
        raise NotImplementedError

    @staticmethod
    def _clipped(grad: Tensor, survey: Any) -> Tensor:
        raise NotImplementedError

    def __call__(self, params_grads: Gradients) -> list[tuple[Tensor, Tensor]]:
        """Return the `(parameter, gradient)` pairs that have a gradient, clipped."""
        survey = self._survey(params_grads)
        return [
            (p, self._clipped(grad, survey) if getattr(p, "need_clip", True) else grad)
            for p, grad in params_grads
            if grad is not None
        ]


class ClipGradByValue(ClipGradBase):
    """Limit each element to `[min, max]`. `min` is `-max` by default."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = float(max), float(-max if min is None else min)
        if self.min > self.max:
            raise ValueError(f"min cannot be above max, but they are {self.min} and {self.max}.")

    def _survey(self, gradients: Gradients) -> Any:
        return self.min, self.max

    @staticmethod
    def _clipped(grad: Tensor, survey: tuple[float, float]) -> Tensor:
        return unpaired(paired(grad).clip(*survey), grad)


class ClipGradByNorm(ClipGradBase):
    """Scale each gradient down until its L2 norm is at most `clip_norm`."""

    def __init__(self, clip_norm: float) -> None:
        check_positive(clip_norm=clip_norm)
        self.clip_norm = float(clip_norm)

    def _survey(self, gradients: Gradients) -> Any:
        return self.clip_norm

    @staticmethod
    def _clipped(grad: Tensor, survey: float) -> Tensor:
        return grad * (survey / sqrt(_squares(grad)).clip(min=survey))


class ClipGradByGlobalNorm(ClipGradBase):
    """Scale all gradients alike until their joint L2 norm is at most `clip_norm`.

    Each element counts once, however it is sharded or replicated, and on whichever mesh.
    """

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False
    ) -> None:
        # Skipping a factor of 1 changes nothing, so `auto_skip_clip` may be either.
        refuse("ClipGradByGlobalNorm", group_name=group_name != "default_group")
        check_positive(clip_norm=clip_norm)
        self.clip_norm = float(clip_norm)

    def _survey(self, gradients: Gradients) -> Any:
        total = zeros([], "float64")
        for parameter, grad in gradients:
            if grad is not None and getattr(parameter, "need_clip", True):
                total = total + _squares(grad).astype("float64")
        return self.clip_norm / sqrt(total).clip(min=self.clip_norm)

    @staticmethod
    def _clipped(grad: Tensor, survey: Tensor) -> Tensor:
        return grad * survey.astype(computed_in(grad.dtype))
