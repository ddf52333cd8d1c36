"""Pooling over regions of interest: Fast R-CNN's, R-FCN's and Mask R-CNN's.

Each cuts a box into bins, and a bin reads a grid of pixels. So each is two lists of taps, one down
and one across, and a loop over their pairs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import dy2st.tensor as ops
from dy2st.nn._checks import Sizes, per_axis
from dy2st.nn.functional._primitives import add_at, take
from dy2st.tensor import Tensor
from dy2st.tensor.engine.custom import custom_vjp
from dy2st.tensor.engine.journal_hooks import converted
from dy2st.tensor.functions.arguments import Size, as_size, require
from dy2st.tensor.tensor import apply
from dy2st.vision.ops._common import check_shape, detection_op, images_of, rounded
from dy2st.vision.ops._loops import Tap, rows_of_peaks, weighted_sum
from dy2st_core.ir import context
from dy2st_core.ops.indexing import scatter


class _Taps(NamedTuple):
    """What each bin reads along one axis, as `[boxes, bins, taps]`. Padding has no weight."""

    pixels: Tensor
    weights: Tensor


def _most(counts: Tensor) -> Size:
    """The greatest of `counts`, and at least 1."""
    return as_size(ops.concat([counts.flatten().astype("int64"), ops.ones([1], "int64")]).max())


def _whole_pixels(start: Tensor, stop: Tensor, size: Size) -> _Taps:
    """The mean of the pixels from `start` to before `stop` that are in the image."""
    start, stop = (edge.clip(0, size).unsqueeze(-1) for edge in (start, stop))
    pixels = start.astype("int64") + ops.arange(_most(stop - start))
    return _Taps(pixels, ops.where(pixels < stop, 1 / (stop - start), 0.0))


def _samples(start: Tensor, extent: Tensor, bins: int, ratio: int, size: Size) -> _Taps:
    """The mean of evenly spread points, each of which is read between its two pixels."""
    step = (extent / bins)[:, None, None]
    count: Any = ratio if ratio > 0 else step.ceil()
    which = ops.arange(ratio if ratio > 0 else _most(count)).astype(start.dtype)
    corner = start[:, None, None] + ops.arange(bins).astype(start.dtype)[:, None] * step
    points = corner + (which + 0.5) * step / count
    counts = (which < count) & (points >= -1) & (points <= size)
    points = points.nan_to_num().clip(0, size - 1)
    below = points.floor()
    shares = [ops.where(counts, w / count, 0.0) for w in (below + 1 - points, points - below)]
    pixels = ops.concat([below, below + 1], -1).astype("int64")
    weights = ops.concat(shares, -1)
    if ratio > 0:
        return _Taps(pixels, weights)
    # These points are at most a pixel apart, so it halves the taps to read each pixel once.
    first = pixels[..., :1]
    slots = ops.where(weights > 0, pixels - first, 0)
    length = _most(slots + 1)
    merged = ops.zeros([*pixels.shape[:2], length], weights.dtype)
    merged = apply(scatter, merged, slots, weights, axis=2, batch=2, mode="add")
    return _Taps(first + ops.arange(length), merged)


class _Pooling:
    """The images as a table with a row for each pixel, and a last one of zeros."""

    def __init__(
        self, owner: str, x: Tensor, boxes: Tensor, counts: Tensor, output_size: Sizes
    ) -> None:
        check_shape(owner, "x", x, ["images", "channels", "H", "W"])
        check_shape(owner, "boxes", boxes, ["boxes", 4])
        check_shape(owner, "boxes_num", counts, x.shape[:1], integers=True)
        boxes = boxes.detach().astype(x.dtype)
        require(boxes.isfinite().all(), ValueError, f"{owner}: a box is infinite or NaN.")
        self.boxes, self.bins = boxes, per_axis("output_size", output_size, 2)
        self.image = images_of(owner, "boxes_num", counts, boxes.shape[0])[:, None, None]
        self.space = x.shape[2:]

    def fill(self, rows: Tensor) -> None:
        self.table = ops.concat([rows, ops.zeros([1, rows.shape[1]], rows.dtype)])
        self.shape = [self.boxes.shape[0], *self.bins, rows.shape[1]]

    def taps(
        self, down: _Taps, across: _Taps, row_of: Callable[[Tensor], Tensor] = Tensor.clone
    ) -> tuple[Tensor, Tap]:
        (height, width), columns = self.space, across.pixels.shape[2]

        def tap(number: int) -> tuple[Tensor, Tensor]:
            at = ops.full([], number, "int64")
            y, vertical = (take(part, at // columns, 2).unsqueeze(2) for part in down)
            x, horizontal = (take(part, at % columns, 2).unsqueeze(1) for part in across)
            rows, weights = row_of((self.image * height + y) * width + x), vertical * horizontal
            # A stray pixel might be infinite, which no weight would cancel.
            return ops.where(weights > 0, rows, self.table.shape[0] - 1), weights

        return ops.full([], down.pixels.shape[2] * columns, "int64"), tap

    def summed(self, count: Tensor, tap: Tap) -> Tensor:
        def forward(table: Tensor) -> Tensor:
            start = ops.zeros(self.shape, table.dtype)
            return converted(weighted_sum)(start, count, tap, lambda at: take(table, at, 0))

        def backward(grads: Any, outputs: Any, inputs: Any, wanted: Any) -> list[Tensor]:
            total = ops.zeros_like(inputs[0])
            for rows, weights in map(tap, range(count)):
                total = add_at(total, rows, grads[0] * weights.unsqueeze(-1), 0)
            return [total]

        # The eager tape would keep what every tap read. A staged loop keeps only the taps.
        is_eager = context.builder is None
        total: Tensor = (
            custom_vjp(forward, backward, self.table) if is_eager else forward(self.table)
        )
        return total.transpose([0, 3, 1, 2]).clone()

    def axes(self, first: Tensor, last: Tensor) -> list[tuple[Tensor, Tensor, int, Size]]:
        """Down and then across: where boxes start and end, the bins, and the image's size."""
        return [(first[:, 1 - i], last[:, 1 - i], self.bins[i], self.space[i]) for i in range(2)]


def _pixels(x: Tensor) -> Tensor:
    return x.transpose([0, 2, 3, 1]).flatten(0, 2)


def _cuts(extent: Tensor, bins: int) -> Tensor:
    """How far from a box's start each of its bins begins, and the last ends."""
    return ops.arange(bins + 1).astype(extent.dtype) * (extent / bins).unsqueeze(1)


@detection_op
def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    name: str | None = None,
) -> Tensor:
    """Average bilinear samples over each bin of each box: `[boxes, channels, *output_size]`.

    `boxes_num` counts each image's boxes, and `spatial_scale` turns them into pixels of `x`. A bin
    has `sampling_ratio` samples a side, by default one a pixel. `aligned` puts pixels at halves.
    """
    pooling = _Pooling("roi_align", x, boxes, boxes_num, output_size)
    pooling.fill(_pixels(x))
    edges = pooling.boxes * spatial_scale - (0.5 if aligned else 0)
    down, across = (
        _samples(a, b - a if aligned else (b - a).clip(min=1), bins, int(sampling_ratio), size)
        for a, b, bins, size in pooling.axes(edges[:, :2], edges[:, 2:])
    )
    return pooling.summed(*pooling.taps(down, across))


@detection_op
def roi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """Take the maximum over each bin of each box, rounded to pixels; 0 if it is outside `x`."""
    pooling = _Pooling("roi_pool", x, boxes, boxes_num, output_size)
    pooling.fill(_pixels(x))
    edges, taps = rounded(pooling.boxes * spatial_scale), []
    for first, last, bins, size in pooling.axes(edges[:, :2], edges[:, 2:]):
        cuts, start = _cuts((last - first + 1).clip(min=1), bins), first.unsqueeze(1)
        taps.append(_whole_pixels(cuts[:, :-1].floor() + start, cuts[:, 1:].ceil() + start, size))
    table = pooling.table.detach()
    rows = ops.full(pooling.shape, table.shape[0] - 1, "int64")
    count, tap = pooling.taps(taps[0], taps[1])
    rows = converted(rows_of_peaks)(rows, table, count, tap, lambda at: take(table, at, 0))
    places = rows * x.shape[1] + ops.arange(x.shape[1])
    return take(pooling.table.flatten(), places.transpose([0, 3, 1, 2]), 0)


@detection_op
def psroi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """Average over each bin of each box, in channels of that bin's own.

    `x` has a channel for each element of a box's result, which is `[channels, *output_size]`.
    """
    pooling = _Pooling("psroi_pool", x, boxes, boxes_num, output_size)
    count = pooling.bins[0] * pooling.bins[1]
    message = "psroi_pool needs channels that are a multiple of the number of bins."
    require(x.shape[1] % count == 0, ValueError, message)
    pixels = _pixels(x)
    pooling.fill(pixels.reshape([pixels.shape[0], x.shape[1] // count, count]).mT.flatten(0, 1))
    edges, taps = rounded(pooling.boxes), []
    ends = edges[:, :2] * spatial_scale, (edges[:, 2:] + 1) * spatial_scale
    for first, last, bins, size in pooling.axes(*ends):
        cuts = _cuts((last - first).clip(min=0.1), bins) + first.unsqueeze(1)
        taps.append(_whole_pixels(cuts[:, :-1].floor(), cuts[:, 1:].ceil(), size))
    own = ops.arange(count).reshape(pooling.bins)
    return pooling.summed(*pooling.taps(taps[0], taps[1], lambda pixel: pixel * count + own))
