"""Loss functions as layers."""

from __future__ import annotations

from collections.abc import Callable

from dy2st.nn import functional as F
from dy2st.nn.layer.base import Layer
from dy2st.tensor import Tensor


class CrossEntropyLoss(Layer):
    """`functional.cross_entropy` as a layer."""

    _nn_shown = (
        "_ignore_index",
        "_reduction",
        "_soft_label",
        "_axis",
        "_use_softmax",
        "_label_smoothing",
    )

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._weight = weight
        self._ignore_index = ignore_index
        self._reduction = reduction
        self._soft_label = soft_label
        self._axis = axis
        self._use_softmax = use_softmax
        self._label_smoothing = label_smoothing

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return F.cross_entropy(
            input,
            label,
            weight=self._weight,
            ignore_index=self._ignore_index,
            reduction=self._reduction,
            soft_label=self._soft_label,
            axis=self._axis,
            use_softmax=self._use_softmax,
            label_smoothing=self._label_smoothing,
        )


class NLLLoss(Layer):
    """`functional.nll_loss` as a layer."""

    _nn_shown = ("_ignore_index", "_reduction")

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._weight = weight
        self._ignore_index = ignore_index
        self._reduction = reduction

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return F.nll_loss(
            input,
            label,
            weight=self._weight,
            ignore_index=self._ignore_index,
            reduction=self._reduction,
        )


class MSELoss(Layer):
    """`functional.mse_loss` as a layer."""

    _nn_shown = ("_reduction",)

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self._reduction = reduction

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return F.mse_loss(input, label, reduction=self._reduction)


class L1Loss(Layer):
    """`functional.l1_loss` as a layer."""

    _nn_shown = ("_reduction",)

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__()
        self._reduction = reduction

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return F.l1_loss(input, label, reduction=self._reduction)


class SmoothL1Loss(Layer):
    """`functional.smooth_l1_loss` as a layer."""

    _nn_shown = ("_reduction", "_delta", "_is_huber")

    def __init__(
        self,
        reduction: str = "mean",
        delta: float = 1.0,
        is_huber: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._reduction = reduction
        self._delta = delta
        self._is_huber = is_huber

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return F.smooth_l1_loss(
            input, label, reduction=self._reduction, delta=self._delta, is_huber=self._is_huber
        )


class BCELoss(Layer):
    """`functional.binary_cross_entropy` as a layer."""

    _nn_shown = ("_reduction",)

    def __init__(
        self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__()
        self._weight = weight
        self._reduction = reduction

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return F.binary_cross_entropy(input, label, weight=self._weight, reduction=self._reduction)


class BCEWithLogitsLoss(Layer):
    """`functional.binary_cross_entropy_with_logits` as a layer."""

    _nn_shown = ("_reduction",)

    def __init__(
        self,
        weight: Tensor | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._weight = weight
        self._reduction = reduction
        self._pos_weight = pos_weight

    def forward(self, logit: Tensor, label: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(
            logit,
            label,
            weight=self._weight,
            reduction=self._reduction,
            pos_weight=self._pos_weight,
        )


class KLDivLoss(Layer):
    """`functional.kl_div` as a layer."""

    _nn_shown = ("_reduction", "_log_target")

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__()
        self._reduction = reduction
        self._log_target = log_target

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return F.kl_div(input, label, reduction=self._reduction, log_target=self._log_target)


class MarginRankingLoss(Layer):
    """`functional.margin_ranking_loss` as a layer."""

    _nn_shown = ("_margin", "_reduction")

    def __init__(
        self, margin: float = 0.0, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__()
        self._margin = margin
        self._reduction = reduction

    def forward(self, input: Tensor, other: Tensor, label: Tensor) -> Tensor:
        return F.margin_ranking_loss(
            input, other, label, margin=self._margin, reduction=self._reduction
        )


class HingeEmbeddingLoss(Layer):
    """`functional.hinge_embedding_loss` as a layer."""

    _nn_shown = ("_margin", "_reduction")

    def __init__(
        self, margin: float = 1.0, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__()
        self._margin = margin
        self._reduction = reduction

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return F.hinge_embedding_loss(input, label, margin=self._margin, reduction=self._reduction)


class CosineEmbeddingLoss(Layer):
    """`functional.cosine_embedding_loss` as a layer."""

    _nn_shown = ("_margin", "_reduction")

    def __init__(self, margin: float = 0, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__()
        self._margin = margin
        self._reduction = reduction

    def forward(self, input1: Tensor, input2: Tensor, label: Tensor) -> Tensor:
        return F.cosine_embedding_loss(
            input1, input2, label, margin=self._margin, reduction=self._reduction
        )


class TripletMarginLoss(Layer):
    """`functional.triplet_margin_loss` as a layer."""

    _nn_shown = ("_margin", "_p", "_epsilon", "_swap", "_reduction")

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        epsilon: float = 1e-06,
        swap: bool = False,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._margin = margin
        self._p = p
        self._epsilon = epsilon
        self._swap = swap
        self._reduction = reduction

    def forward(self, input: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return F.triplet_margin_loss(
            input,
            positive,
            negative,
            margin=self._margin,
            p=self._p,
            epsilon=self._epsilon,
            swap=self._swap,
            reduction=self._reduction,
        )


class SoftMarginLoss(Layer):
    """`functional.soft_margin_loss` as a layer."""

    _nn_shown = ("_reduction",)

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__()
        self._reduction = reduction

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return F.soft_margin_loss(input, label, reduction=self._reduction)


class CTCLoss(Layer):
    """`functional.ctc_loss` as a layer."""

    _nn_shown = ("_blank", "_reduction", "_zero_infinity")

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        super().__init__()
        self._blank = blank
        self._reduction = reduction
        self._zero_infinity = zero_infinity

    def forward(
        self,
        log_probs: Tensor,
        labels: Tensor,
        input_lengths: Tensor,
        label_lengths: Tensor,
        norm_by_times: bool = False,
    ) -> Tensor:
        return F.ctc_loss(
            log_probs,
            labels,
            input_lengths,
            label_lengths,
            blank=self._blank,
            reduction=self._reduction,
            zero_infinity=self._zero_infinity,
            norm_by_times=norm_by_times,
        )


class PoissonNLLLoss(Layer):
    """`functional.poisson_nll_loss` as a layer."""

    _nn_shown = ("_log_input", "_full", "_epsilon", "_reduction")

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        epsilon: float = 1e-08,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._log_input = log_input
        self._full = full
        self._epsilon = epsilon
        self._reduction = reduction

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return F.poisson_nll_loss(
            input,
            label,
            log_input=self._log_input,
            full=self._full,
            epsilon=self._epsilon,
            reduction=self._reduction,
        )


class GaussianNLLLoss(Layer):
    """`functional.gaussian_nll_loss` as a layer."""

    _nn_shown = ("_full", "_epsilon", "_reduction")

    def __init__(
        self,
        full: bool = False,
        epsilon: float = 1e-06,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._full = full
        self._epsilon = epsilon
        self._reduction = reduction

    def forward(self, input: Tensor, label: Tensor, variance: Tensor) -> Tensor:
        return F.gaussian_nll_loss(
            input,
            label,
            variance,
            full=self._full,
            epsilon=self._epsilon,
            reduction=self._reduction,
        )


class MultiLabelSoftMarginLoss(Layer):
    """`functional.multi_label_soft_margin_loss` as a layer."""

    _nn_shown = ("_reduction",)

    def __init__(
        self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__()
        self._weight = weight
        self._reduction = reduction

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return F.multi_label_soft_margin_loss(
            input, label, weight=self._weight, reduction=self._reduction
        )


class MultiMarginLoss(Layer):
    """`functional.multi_margin_loss` as a layer."""

    _nn_shown = ("_p", "_margin", "_reduction")

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Tensor | None = None,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._p = p
        self._margin = margin
        self._weight = weight
        self._reduction = reduction

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return F.multi_margin_loss(
            input,
            label,
            p=self._p,
            margin=self._margin,
            weight=self._weight,
            reduction=self._reduction,
        )


class TripletMarginWithDistanceLoss(Layer):
    """`functional.triplet_margin_with_distance_loss` as a layer."""

    _nn_shown = ("_margin", "_swap", "_reduction")

    def __init__(
        self,
        distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._distance_function = distance_function
        self._margin = margin
        self._swap = swap
        self._reduction = reduction

    def forward(self, input: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return F.triplet_margin_with_distance_loss(
            input,
            positive,
            negative,
            distance_function=self._distance_function,
            margin=self._margin,
            swap=self._swap,
            reduction=self._reduction,
        )
