"""A region proposal network's boxes (Ren et al.), and their levels in a pyramid (Lin et al.)."""

from __future__ import annotations

import math

import dy2st.tensor as ops
from dy2st.nn._checks import check_positive
from dy2st.tensor import Tensor
from dy2st.vision.ops._common import Boxes, check_shape, detection_op, images_of, picked
from dy2st.vision.ops.suppression import at_most, overlaps, survivors

_MOST_GROWTH = math.log(1000 / 16)  # of an anchor's extent, so that `exp` stays finite


@detection_op
def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    img_size: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Move the best anchors by their deltas, clip them, drop small ones and suppress the rest.

    `scores` is `[images, A, H, W]`, `bbox_deltas` `[images, 4 * A, H, W]`, and `anchors` and
    `variances` `[H, W, A, 4]`. Return the boxes, their scores as a column, and their count in each
    image. An image with none gets one of zeros.
    """
    owner, extra = "generate_proposals", int(pixel_offset)
    check_shape(owner, "scores", scores, ["images", "A", "H", "W"])
    images, kinds, height, width = scores.shape
    check_shape(owner, "bbox_deltas", bbox_deltas, [images, 4 * kinds, height, width])
    img_size, count = img_size.detach().astype(scores.dtype), height * width * kinds
    check_shape(owner, "img_size", img_size, [images, 2])
    anchors, variances = (x.detach().flatten(0, -2) for x in (anchors, variances))
    check_shape(owner, "anchors", anchors, [count, 4])
    check_shape(owner, "variances", variances, [count, 4])

    flat = scores.detach().transpose([0, 2, 3, 1]).reshape([images, count])
    best, order = flat.topk(at_most(pre_nms_top_n - (pre_nms_top_n == 0), count))
    deltas = bbox_deltas.detach().transpose([0, 2, 3, 1]).reshape([images, count, 4])
    deltas = picked(deltas, order) * variances[order]
    deltas = ops.concat([deltas[..., :2], deltas[..., 2:].clip(max=_MOST_GROWTH)], -1)
    boxes = Boxes.of(anchors[order]).moved(deltas, extra).stacked()
    boxes = boxes.minimum(img_size.flip(1).tile([1, 2]).unsqueeze(1) - extra).clip(min=0)

    alive = ops.minimum(*Boxes.of(boxes).extents(extra)) >= ops.full([], min_size).clip(min=1)
    if nms_thresh > 0:
        limit = post_nms_top_n - (post_nms_top_n == 0)
        alive = survivors(alive, overlaps(boxes, extra), boxes, nms_thresh, eta, limit)
    alive = ops.concat([alive, ~alive.any(1, keepdim=True)], 1)
    rows = ops.concat([boxes, best.unsqueeze(-1)], -1)
    rows = ops.concat([rows, ops.zeros([images, 1, 5], rows.dtype)], 1)[alive]
    counts = alive.sum(1).astype("int32") if return_rois_num else None
    return rows[:, :4].clone(), rows[:, 4:].clone(), counts


@detection_op
def distribute_fpn_proposals(
    fpn_rois: Tensor,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = False,
    rois_num: Tensor | None = None,
    name: str | None = None,
) -> tuple[list[Tensor], Tensor, list[Tensor] | None]:
    """Give each box the level `refer_level + log2(sqrt(area) / refer_scale)`, rounded down.

    Return the boxes of each level; a column of each box's place in their concatenation; and, given
    `rois_num`, each level's count in each image.
    """
    owner, boxes = "distribute_fpn_proposals", fpn_rois.detach()
    check_shape(owner, "fpn_rois", boxes, ["boxes", 4])
    check_positive(refer_scale=refer_scale)
    if not (levels := range(min_level, max_level + 1)):
        raise ValueError(f"{owner}: min_level {min_level} is above max_level {max_level}.")
    scale = Boxes.of(boxes).area(int(pixel_offset)).sqrt() / refer_scale
    level = ((scale + 1e-6).log2() + refer_level).floor().nan_to_num().clip(min_level, max_level)
    members = [level == each for each in levels]
    counts = None
    if rois_num is not None:
        image = images_of(owner, "rois_num", rois_num, boxes.shape[0])
        is_own = ops.arange(rois_num.shape[0]).unsqueeze(1) == image
        counts = [(is_own & mask).sum(1).astype("int32") for mask in members]
    places = level.argsort().argsort().astype("int32").unsqueeze(1)
    return [boxes[mask] for mask in members], places, counts
