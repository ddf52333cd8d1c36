"""Non-maximum suppression: greedy, and by a matrix of decays (Wang et al., SOLOv2)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import dy2st.tensor as ops
from dy2st.tensor import Tensor
from dy2st.tensor.engine.composites import composite
from dy2st.tensor.engine.journal_hooks import converted
from dy2st.tensor.functions.arguments import Size, as_size, known_shape, require, smaller
from dy2st.vision.ops._common import Boxes, check_shape, detection_op, images_of, picked
from dy2st.vision.ops._loops import Overlap, least_decay, suppress
from dy2st.vision.ops._polygons import polygon_overlap


def at_most(limit: int, count: Size) -> Size:
    """A negative limit is none."""
    limit = as_size(limit)  # type: ignore[assignment]
    return smaller(count, limit + (limit < 0) * 2**62)


def _has_corners(boxes: Tensor) -> bool:
    return known_shape(boxes)[-1:] == (8,)


def overlaps(boxes: Tensor, extra: int) -> Overlap:
    if _has_corners(boxes):
        polygons = boxes.unflatten(-1, [4, 2])
        return lambda index: polygon_overlap(polygons, picked(polygons, index))
    edges = [edge.clone() for edge in Boxes.of(boxes)]
    return lambda index: _overlap_at(index, extra, *edges)


@composite  # An eager loop calls it for each box that it keeps.
def _overlap_at(index: Tensor, extra: int, *edges: Tensor) -> Tensor:
    boxes = Boxes(*edges)
    return boxes.overlap(boxes.at(index), extra)


def survivors(
    alive: Tensor, overlap: Overlap, like: Tensor, threshold: float, eta: float, limit: int
) -> Tensor:
    """Which of each row's boxes greedy suppression keeps, up to `limit`."""
    start, most = ops.full([], threshold, like.dtype), at_most(limit, alive.shape[-1])
    return converted(suppress)(alive, overlap, start, eta, most)


@detection_op
def nms(
    boxes: Tensor,
    iou_threshold: float = 0.3,
    scores: Tensor | None = None,
    category_idxs: Tensor | None = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
) -> Tensor:
    """Return the indices of the boxes that no better kept one overlaps by over `iou_threshold`.

    They come best first: by `scores`, or else as given. With `scores` and `category_idxs`, boxes
    compete only within each of `categories`. As in Paddle, only then does `top_k` limit the result.
    """
    check_shape("nms", "boxes", boxes, ["boxes", 4])
    count = boxes.shape[0]
    order, alive = ops.arange(count), ops.ones([count], "bool")
    kinds, limit = None, -1
    if scores is not None:
        check_shape("nms", "scores", scores, [count])
        order = scores.detach().argsort(descending=True)
        if category_idxs is not None:
            check_shape("nms", "category_idxs", category_idxs, [count], integers=True)
            if categories is None:
                raise ValueError("nms needs the list of categories beside category_idxs.")
            kinds = picked(category_idxs, order).astype("int64")
            alive = kinds.isin(ops.to_tensor(categories, "int64"))
            require(top_k is None or top_k >= 0, ValueError, "nms: top_k must not be negative.")
            limit = -1 if top_k is None else top_k
    of_boxes = overlaps(picked(boxes.detach(), order), 0)

    def overlap(index: Tensor) -> Tensor:
        found = of_boxes(index).nan_to_num()
        return found if kinds is None else ops.where(kinds == picked(kinds, index), found, 0.0)

    return order[survivors(alive, overlap, boxes, iou_threshold, 1.0, limit)]


class _Candidates(NamedTuple):
    """Of each image and class, the boxes that score enough, best first: `[images, classes, k]`."""

    index: Tensor  # type: ignore[assignment]
    scores: Tensor
    boxes: Tensor
    alive: Tensor


def _best(scores: Tensor, alive: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """The places of each row's highest living scores, as many as any row has; and which live."""
    counts = ops.concat([alive.sum(-1).flatten(), ops.zeros([1], "int64")])
    count = at_most(limit, as_size(counts.max()))
    index = ops.where(alive, scores, -math.inf).topk(count).indices
    return index, picked(alive, index)


def _candidates(
    boxes: Tensor, scores: Tensor, threshold: float, background: int, limit: int
) -> _Candidates:
    """`boxes` is `[images or 1, classes or 1, boxes, 4]`."""
    images, classes, count = scores.shape
    is_object = (ops.arange(classes) != background).unsqueeze(1)
    index, alive = _best(scores, (scores > threshold) & is_object, limit)
    chosen = picked(boxes.expand([images, classes, count, boxes.shape[3]]), index)
    return _Candidates(index, picked(scores, index), chosen, alive)


def _detections(
    found: _Candidates, places: Tensor, alive: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For the living `places` in each image's flat candidates: rows, images, labels and boxes."""
    image, rank = alive.nonzero(as_tuple=True)
    place, count = places[image, rank], found.index.shape[2]
    label = place // (count + (count == 0))
    key = image, label, place - label * count
    scores = found.scores[key].unsqueeze(1)
    rows = ops.concat([label.astype(scores.dtype).unsqueeze(1), scores, found.boxes[key]], 1)
    return rows, image, label, found.index[key]


def _check_batch(owner: str, bboxes: Tensor, scores: Tensor) -> None:
    check_shape(owner, "bboxes", bboxes, ["images", "boxes", 8 if _has_corners(bboxes) else 4])
    check_shape(owner, "scores", scores, [bboxes.shape[0], "classes", bboxes.shape[1]])


@detection_op
def multiclass_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = -1,
    rois_num: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Suppress within each class, among its best `nms_top_k`, and keep `keep_top_k` an image.

    `bboxes` is `[images, boxes, 4]` and `scores` `[images, classes, boxes]`; or, with the boxes of
    each image counted in `rois_num`, `[boxes, classes, 4]` and `[boxes, classes]`. Return rows of
    (label, score, box) by image and label, their count in each image, and their flat indices.
    A threshold above 0.5 is multiplied by `nms_eta` for each box that is kept.
    A box may also be 8 numbers: the (x, y) of the corners of a convex shape, such as a rotated box.
    """
    owner, is_listed = "multiclass_nms", scores.ndim == 2
    bboxes, scores = bboxes.detach(), scores.detach()
    if is_listed:
        check_shape(owner, "bboxes", bboxes, [*scores.shape, 8 if _has_corners(bboxes) else 4])
        if rois_num is None:
            raise ValueError("multiclass_nms needs rois_num for scores of shape [boxes, classes].")
        owners = images_of(owner, "rois_num", rois_num, scores.shape[0])
        is_own = ops.arange(rois_num.shape[0])[:, None, None] == owners
        scores, bboxes = ops.where(is_own, scores.T, -math.inf), bboxes.transpose([1, 0, 2])[None]
    else:
        _check_batch(owner, bboxes, scores)
        bboxes = bboxes[:, None]
    _, classes, count = scores.shape
    found = _candidates(bboxes, scores, score_threshold, background_label, nms_top_k)
    overlap = overlaps(found.boxes, int(not normalized))
    kept = survivors(found.alive, overlap, bboxes, nms_threshold, nms_eta, keep_top_k)
    places, alive = _best(found.scores.flatten(1), kept.flatten(1), keep_top_k)
    # Within a label, listed boxes keep their order, and others go by score.
    by_box = (found.index + ops.arange(classes).unsqueeze(1) * count).flatten(1)
    order = (picked(by_box, places) if is_listed else places).argsort()
    rows, image, label, box = _detections(found, picked(places, order), picked(alive, order))
    index = box * classes + label if is_listed else image * count + box
    return rows, alive.sum(1).astype("int32"), index.astype("int32").unsqueeze(1)


@detection_op
def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    return_rois_num: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Lower each score by its box's overlap with better ones, and keep `keep_top_k` an image.

    `bboxes` is `[images, boxes, 4]` and `scores` `[images, classes, boxes]`. Return rows of
    (label, score, box), best first in each image; their count in each; and their flat indices.
    """
    _check_batch("matrix_nms", bboxes, scores)
    bboxes, scores = bboxes.detach()[:, None], scores.detach()
    found = _candidates(bboxes, scores, score_threshold, background_label, nms_top_k)

    def decay(overlap: Tensor, worst: Tensor) -> Tensor:
        if use_gaussian:
            return ((worst * worst - overlap * overlap) * gaussian_sigma).exp()
        return (1 - overlap) / (1 - worst)

    overlap = overlaps(found.boxes, int(not normalized))
    lowered = found.scores * converted(least_decay)(found.scores, overlap, decay)
    kept = found.alive & (lowered > post_threshold)
    places, alive = _best(lowered.flatten(1), kept.flatten(1), keep_top_k)
    rows, image, _, box = _detections(found._replace(scores=lowered), places, alive)
    index = (image * scores.shape[2] + box).astype("int32").unsqueeze(1)
    counts = alive.sum(1).astype("int32")
    return rows, counts if return_rois_num else None, index if return_index else None
