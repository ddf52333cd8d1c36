"""Scores of a classifier. Counts are tensors, so that a compiled step can update them."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

import dy2st.tensor as ops
from dy2st.nn._checks import check_positive, refuse, sizes_differ
from dy2st.tensor import Tensor
from dy2st.tensor.engine.promotion import as_tensor
from dy2st.tensor.functions.arguments import check_choice, require, shown

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall", "accuracy"]


class Metric(abc.ABC):
    """A score over batches: call `update` on what `compute` gives, and `accumulate` at the end."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Forget the batches so far."""

    @abc.abstractmethod
    def update(self, *args: Any, **kwargs: Any) -> Any:
        """Count one batch."""

    @abc.abstractmethod
    def accumulate(self) -> Any:
        """The score of all batches since the last `reset`."""

    @abc.abstractmethod
    def name(self) -> Any:
        """What to call the score."""

    def compute(self, *args: Any, **kwargs: Any) -> Any:
        """Turn a model's outputs and labels into the arguments of `update`."""
        return args


class _Counting(Metric):
    def __init__(self, shape: list[int], name: Any) -> None:
        self._counts, self._name = ops.zeros(shape, "int64"), name

    def _count(self, more: Tensor) -> None:
        self._counts.set_value(self._counts + more)

    def reset(self) -> None:
        self._counts.zero_()

    def name(self) -> Any:
        return self._name


def _share(part: Tensor, whole: Tensor) -> float:
    """`part / whole`, or 0 when nothing has been counted."""
    return float(part.astype("float64") / whole.astype("float64").clip(min=1))


def _hits(scores: Tensor, label: Tensor, k: int) -> Tensor:
    """Whether each of the `k` best classes, in order, is the label: an id or a one-hot row."""
    ids = label.unsqueeze(-1) if label.ndim == scores.ndim - 1 else label
    if scores.ndim == 0 or sizes_differ(ids.shape[:-1], scores.shape[:-1]):
        raise ValueError(
            f"Labels of shape {shown(label)} do not fit scores of shape {shown(scores)}."
        )
    if ids._type.shape[-1] != 1:
        if sizes_differ(ids.shape, scores.shape):
            raise ValueError(f"One-hot labels need the shape {shown(scores)}, not {shown(label)}.")
        ids = ids.argmax(-1, keepdim=True)
    return ops.topk(scores.detach(), k).indices == ids


def accuracy(
    input: Tensor,
    label: Tensor,
    k: int = 1,
    correct: None = None,
    total: None = None,
    name: str | None = None,
) -> Tensor:
    """The share of the rows of `input` that have their label among the `k` highest scores."""
    refuse("accuracy", correct=correct is not None, total=total is not None)
    return _hits(as_tensor(input), as_tensor(label), k).any(-1).astype("float32").mean()


class Accuracy(_Counting):
    """`accuracy` for each `k` in `topk`: a float if there is one, and else a list."""

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None) -> None:
        self.topk, self.maxk = tuple(topk), max(topk)
        check_positive(topk=min(topk))
        stem = name or "acc"
        names = [stem] if self.maxk == 1 else [f"{stem}_top{k}" for k in topk]
        super().__init__([len(topk) + 1], names)  # the hits for each k, and then the rows

    def compute(self, pred: Tensor, label: Tensor, *args: Any) -> Tensor:
        """For each row, 1 or 0 for whether each of the `max(topk)` best classes is its label."""
        scores = as_tensor(pred)
        classes = scores._type.shape[-1] if scores.ndim else None
        k = min(self.maxk, classes or self.maxk)
        return _hits(scores, as_tensor(label), k).astype("float32")

    def update(self, correct: Tensor, *args: Any) -> Any:
        """Count the result of `compute`, and return the accuracy of that batch alone."""
        hits = as_tensor(correct) != 0
        rows = ops.ones(hits.shape[:-1], "int64").sum()
        counts = ops.stack([*[hits[..., :k].sum() for k in self.topk], rows])
        self._count(counts)
        return self._scores(counts)

    def _scores(self, counts: Tensor) -> Any:
        scores = [_share(counts[i], counts[-1]) for i in range(len(self.topk))]
        return scores[0] if len(scores) == 1 else scores

    def accumulate(self) -> Any:
        return self._scores(self._counts)


def _paired(scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """One score and one truth for each sample, as vectors."""
    flat, truths = scores.detach().reshape([-1]), labels.reshape([-1])
    if sizes_differ(flat.shape, truths.shape):
        raise ValueError(
            f"Labels of shape {shown(labels)} do not fit scores of shape {shown(scores)}."
        )
    return flat, truths == 1


class _Share(_Counting):
    def accumulate(self) -> float:
        return _share(self._counts[0], self._counts[1])


class Precision(_Share):
    """The share of true positives among the samples whose probability is at least 0.5."""

    def __init__(self, name: str = "precision") -> None:
        super().__init__([2], name)

    def update(self, preds: Tensor, labels: Tensor) -> None:
        scores, positive = _paired(as_tensor(preds), as_tensor(labels))
        chosen = scores >= 0.5
        self._count(ops.stack([(chosen & positive).sum(), chosen.sum()]))


class Recall(_Share):
    """The share of the positive samples whose probability is above 0.5."""

    def __init__(self, name: str = "recall") -> None:
        super().__init__([2], name)

    def update(self, preds: Tensor, labels: Tensor) -> None:
        scores, positive = _paired(as_tensor(preds), as_tensor(labels))
        self._count(ops.stack([((scores > 0.5) & positive).sum(), positive.sum()]))


class Auc(_Counting):
    """The area under the ROC curve, with probabilities rounded down to `1 / num_thresholds`."""

    def __init__(self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc") -> None:
        check_choice("curve", curve, ("ROC",))
        check_positive(num_thresholds=num_thresholds)
        self._top = num_thresholds
        super().__init__([num_thresholds + 1, 2], name)  # each bin's negatives and positives

    def update(self, preds: Tensor, labels: Tensor) -> None:
        """Count a batch, in which `preds[i, 1]` is the probability that `labels[i]` is 1."""
        both = as_tensor(preds)
        if both.ndim != 2 or sizes_differ(both.shape[1:], [2]):
            raise ValueError(f"Auc needs two probabilities a row, not the shape {shown(both)}.")
        scores, positive = _paired(both[:, 1], as_tensor(labels))
        require(((scores >= 0) & (scores <= 1)).all(), ValueError, "A probability lies in [0, 1].")
        cells = ops.stack([(scores * self._top).astype("int64"), positive.astype("int64")], 1)
        self._count(ops.scatter_nd(cells, ops.ones_like(cells[:, 0]), self._counts.shape))

    def accumulate(self) -> float:
        negatives, positives = self._counts.astype("float64").unbind(1)
        # The pairs in which the positive scores higher, with a tie counted as half.
        ordered = (positives * (negatives.cumsum() - negatives / 2)).sum()
        return _share(ordered, positives.sum() * negatives.sum())
