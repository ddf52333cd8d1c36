"""Loss functions as layers."""

from __future__ import annotations

from collections.abc import Callable

from dy2st.nn import functional as F
from dy2st.nn.layer._forwarding import Forwarding, forwards_to
from dy2st.tensor import Tensor

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CTCLoss", "CosineEmbeddingLoss", "CrossEntropyLoss",
    "GaussianNLLLoss", "HingeEmbeddingLoss", "KLDivLoss", "L1Loss", "MSELoss", "MarginRankingLoss",
    "MultiLabelSoftMarginLoss", "MultiMarginLoss", "NLLLoss", "PoissonNLLLoss", "SmoothL1Loss",
    "SoftMarginLoss", "TripletMarginLoss", "TripletMarginWithDistanceLoss",
]  # fmt: skip


class _Loss(Forwarding):
    def forward(self, input: Tensor, label: Tensor) -> Tensor: ...


@forwards_to(F.cross_entropy)
class CrossEntropyLoss(_Loss):
    weight: Tensor | None = None
    ignore_index: int = -100
    reduction: str = "mean"
    soft_label: bool = False
    axis: int = -1
    use_softmax: bool = True
    label_smoothing: float = 0.0
    name: str | None = None


@forwards_to(F.nll_loss, prefix="_")
class NLLLoss(_Loss):
    weight: Tensor | None = None
    ignore_index: int = -100
    reduction: str = "mean"
    name: str | None = None


@forwards_to(F.mse_loss)
class MSELoss(_Loss):
    reduction: str = "mean"


@forwards_to(F.l1_loss)
class L1Loss(_Loss):
    reduction: str = "mean"
    name: str | None = None


@forwards_to(F.smooth_l1_loss)
class SmoothL1Loss(_Loss):
    reduction: str = "mean"
    delta: float = 1.0
    is_huber: bool = True
    name: str | None = None


@forwards_to(F.binary_cross_entropy)
class BCELoss(_Loss):
    weight: Tensor | None = None
    reduction: str = "mean"
    name: str | None = None


@forwards_to(F.binary_cross_entropy_with_logits)
class BCEWithLogitsLoss(Forwarding):
    weight: Tensor | None = None
    reduction: str = "mean"
    pos_weight: Tensor | None = None
    name: str | None = None

    def forward(self, logit: Tensor, label: Tensor) -> Tensor: ...


@forwards_to(F.kl_div)
class KLDivLoss(_Loss):
    reduction: str = "mean"
    log_target: bool = False


@forwards_to(F.margin_ranking_loss)
class MarginRankingLoss(Forwarding):
    margin: float = 0.0
    reduction: str = "mean"
    name: str | None = None

    def forward(self, input: Tensor, other: Tensor, label: Tensor) -> Tensor: ...


@forwards_to(F.hinge_embedding_loss)
class HingeEmbeddingLoss(_Loss):
    margin: float = 1.0
    reduction: str = "mean"
    name: str | None = None


@forwards_to(F.cosine_embedding_loss)
class CosineEmbeddingLoss(Forwarding):
    margin: float = 0
    reduction: str = "mean"
    name: str | None = None

    def forward(self, input1: Tensor, input2: Tensor, label: Tensor) -> Tensor: ...


@forwards_to(F.triplet_margin_loss)
class TripletMarginLoss(Forwarding):
    margin: float = 1.0
    p: float = 2.0
    epsilon: float = 1e-06
    swap: bool = False
    reduction: str = "mean"
    name: str | None = None

    def forward(self, input: Tensor, positive: Tensor, negative: Tensor) -> Tensor: ...


@forwards_to(F.soft_margin_loss)
class SoftMarginLoss(_Loss):
    reduction: str = "mean"
    name: str | None = None


@forwards_to(F.ctc_loss)
class CTCLoss(Forwarding):
    blank: int = 0
    reduction: str = "mean"
    zero_infinity: bool = False

    def forward(
        self,
        log_probs: Tensor,
        labels: Tensor,
        input_lengths: Tensor,
        label_lengths: Tensor,
        norm_by_times: bool = False,
    ) -> Tensor: ...


@forwards_to(F.poisson_nll_loss, prefix="_")
class PoissonNLLLoss(_Loss):
    log_input: bool = True
    full: bool = False
    epsilon: float = 1e-08
    reduction: str = "mean"
    name: str | None = None


@forwards_to(F.gaussian_nll_loss)
class GaussianNLLLoss(Forwarding):
    full: bool = False
    epsilon: float = 1e-06
    reduction: str = "mean"
    name: str | None = None

    def forward(self, input: Tensor, label: Tensor, variance: Tensor) -> Tensor: ...


@forwards_to(F.multi_label_soft_margin_loss)
class MultiLabelSoftMarginLoss(_Loss):
    weight: Tensor | None = None
    reduction: str = "mean"
    name: str | None = None


@forwards_to(F.multi_margin_loss)
class MultiMarginLoss(_Loss):
    p: int = 1
    margin: float = 1.0
    weight: Tensor | None = None
    reduction: str = "mean"
    name: str | None = None


@forwards_to(F.triplet_margin_with_distance_loss)
class TripletMarginWithDistanceLoss(Forwarding):
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None
    margin: float = 1.0
    swap: bool = False
    reduction: str = "mean"
    name: str | None = None

    def forward(self, input: Tensor, positive: Tensor, negative: Tensor) -> Tensor: ...
