"""YOLOv3's boxes and loss (Redmon and Farhadi)."""

from __future__ import annotations

from collections.abc import Sequence

import dy2st.tensor as ops
from dy2st.nn._checks import check_positive
from dy2st.nn.functional._primitives import in_range
from dy2st.nn.functional.loss import binary_cross_entropy_with_logits
from dy2st.tensor import Tensor
from dy2st.tensor.engine.promotion import as_tensor
from dy2st.tensor.functions.arguments import require
from dy2st.vision.ops._common import Boxes, check_shape, detection_op, picked
from dy2st.vision.ops.priors import cells


def _anchors(owner: str, anchors: Sequence[float], like: Tensor) -> Tensor:
    if not len(anchors) or len(anchors) % 2:
        raise ValueError(f"{owner} needs anchors as a flat list of widths and heights.")
    return as_tensor(list(anchors), like.dtype).reshape([-1, 2])


def _by_anchor(x: Tensor, anchors: int, fields: int) -> Tensor:
    """`x` as `[images, anchors, rows, columns, fields]`."""
    return x.reshape([x.shape[0], anchors, fields, *x.shape[2:]]).transpose([0, 1, 3, 4, 2])


def _decoded(fields: Tensor, anchors: Tensor, stride: int, scale: float) -> Boxes:
    """The boxes, as fractions of the image, each edge `[images, anchors, rows, columns, 1]`."""
    rows, columns = fields.shape[2:4]
    x, y = cells(rows, columns, fields)
    inside = fields[..., :2].sigmoid() * scale - (scale - 1) / 2
    extent = fields[..., 2:4].exp() * anchors[:, None, None] / stride
    x, y = (x + inside[..., :1]) / columns, (y + inside[..., 1:]) / rows
    return Boxes.around(x, y, extent[..., :1] / columns, extent[..., 1:] / rows)


@detection_op
def yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Sequence[float],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """Return a YOLO head's boxes, `[images, boxes, 4]` in pixels, and their scores by class.

    `x` has `5 + class_num` channels for each anchor, after one for each if `iou_aware`. `img_size`
    has rows of (height, width). A box whose confidence is below `conf_thresh` is all zeros.
    """
    check_positive(class_num=class_num, downsample_ratio=downsample_ratio)
    count = len(anchors) // 2
    check_shape("yolo_box", "x", x, ["images", count * (5 + class_num + iou_aware), "H", "W"])
    sizes, priors = img_size.astype(x.dtype), _anchors("yolo_box", anchors, x)
    check_shape("yolo_box", "img_size", sizes, [x.shape[0], 2])
    fields = _by_anchor(x[:, count:] if iou_aware else x, count, 5 + class_num)
    confidence = fields[..., 4:5].sigmoid()
    if iou_aware:
        fit = x[:, :count].sigmoid().unsqueeze(-1)
        confidence = confidence ** (1 - iou_aware_factor) * fit**iou_aware_factor
    edges, sizes = _decoded(fields, priors, downsample_ratio, scale_x_y), sizes.flip(1)
    sizes = sizes[:, None, None, None]
    first, last = ops.concat(edges[:2], -1) * sizes, ops.concat(edges[2:], -1) * sizes
    if clip_bbox:
        first, last = first.clip(min=0), last.minimum(sizes - 1)
    found = ops.concat([first, last], -1), fields[..., 5:].sigmoid() * confidence
    boxes, scores = (ops.where(confidence < conf_thresh, 0.0, x).flatten(1, 3) for x in found)
    return boxes, scores


def _entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, targets, reduction="none")


@detection_op
def yolo_loss(
    x: Tensor,
    gt_box: Tensor,
    gt_label: Tensor,
    anchors: Sequence[float],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    gt_score: Tensor | None = None,
    use_label_smooth: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> Tensor:
    """Return each image's loss for the square YOLO head that has the anchors in `anchor_mask`.

    `gt_box` is `[images, boxes, 4]`: centres and extents as fractions of the image, padded with
    zeros. Each trains the anchor that fits it best, weighted by `gt_score`. All other predictions
    are background, unless they overlap a true box by more than `ignore_thresh`.
    """
    owner, count = "yolo_loss", len(anchor_mask)
    check_positive(class_num=class_num, downsample_ratio=downsample_ratio)
    check_shape(owner, "x", x, ["images", count * (5 + class_num), "H", "W"])
    images, _, _, side = x.shape
    check_shape(owner, "x", x, [images, "channels", side, side])
    check_shape(owner, "gt_box", gt_box, [images, "boxes", 4])
    check_shape(owner, "gt_label", gt_label, gt_box.shape[:2], integers=True)
    weight = ops.ones(gt_box.shape[:2]) if gt_score is None else gt_score.detach()
    check_shape(owner, "gt_score", weight, gt_box.shape[:2])
    priors = _anchors(owner, anchors, x)
    if not count or not all(0 <= at < len(anchors) // 2 for at in anchor_mask):
        raise ValueError(f"{owner}: anchor_mask must hold indices of anchors, not {anchor_mask}.")
    mask, fields = as_tensor(list(anchor_mask), "int64"), _by_anchor(x, count, 5 + class_num)
    truth, weight = gt_box.detach().astype(x.dtype), weight.astype(x.dtype)
    is_real = (truth[..., 2:] >= 1e-6).all(-1)
    centre, extent = truth[..., :2], ops.where(is_real[..., None], truth[..., 2:], 1.0)
    is_inside = ((centre >= 0) & (centre <= 1)).all(-1) | ~is_real
    require(is_inside.all(), ValueError, f"{owner} needs the centres of gt_box within [0, 1].")

    # Each true box is given to a cell, and to the anchor that is most like it in shape.
    pixels = extent * (side * downsample_ratio)
    common = pixels.unsqueeze(2).minimum(priors).prod(-1)
    best = (common / (pixels.prod(-1, keepdim=True) + priors.prod(-1) - common)).argmax(-1)
    is_here = best.unsqueeze(-1) == mask
    is_trained = is_real & is_here.any(-1)
    cell = (centre * side).nan_to_num().astype("int64").clip(0, side - 1)
    place = (is_here.astype("uint8").argmax(-1) * side + cell[..., 1]) * side + cell[..., 0]

    own = picked(fields.flatten(1, 3), place)
    labels = in_range(ops.where(is_trained, gt_label.astype("int64"), 0), class_num)
    smooth = min(1 / class_num, 1 / 40) if use_label_smooth else 0.0
    is_label = (labels.unsqueeze(-1) == ops.arange(class_num)).astype(x.dtype)
    of_box = _entropy(own[..., :2], centre * side - cell)
    of_box = of_box + (own[..., 2:4] - (pixels / priors[best]).log()).abs()
    of_class = _entropy(own[..., 5:], is_label * (1 - 2 * smooth) + smooth)
    losses = (of_box.sum(-1) * (2 - extent.prod(-1)) + of_class.sum(-1)) * weight

    guesses = _decoded(fields.detach(), priors[mask], downsample_ratio, scale_x_y)
    at, size = centre.unsqueeze(1), extent.unsqueeze(1)
    targets = Boxes.around(at[..., 0], at[..., 1], size[..., 0], size[..., 1])
    overlap = Boxes(*(edge.flatten(1, 3) for edge in guesses)).overlap(targets)
    is_ignored = ((overlap > ignore_thresh) & is_real.unsqueeze(1)).any(-1)
    # Of the true boxes that share a prediction, the last counts. Number 0 stands for none.
    numbers = ops.where(is_trained, ops.arange(truth.shape[1]) + 1, 0)
    number = ops.zeros(is_ignored.shape, "int64").put_along_axis(
        place, numbers, 1, "amax", True, False
    )
    share = picked(ops.concat([ops.zeros([images, 1], x.dtype), weight], 1), number)
    is_object = share > 1e-5
    share = ops.where(is_object, share, ((number > 0) | ~is_ignored).astype(x.dtype))
    of_objects = _entropy(fields[..., 4].flatten(1), is_object.astype(x.dtype)) * share
    return ops.where(is_trained, losses, 0.0).sum(1) + of_objects.sum(1)
