"""Default boxes, and boxes coded against them (Liu et al., SSD)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import dy2st.tensor as ops
from dy2st._nested import listed
from dy2st.tensor import Tensor
from dy2st.tensor.engine.promotion import as_tensor
from dy2st.tensor.functions.arguments import check_choice
from dy2st.vision.ops._common import Boxes, check_shape, detection_op


def _extents(
    least: Sequence[float], most: Sequence[float], ratios: Sequence[float], squares_first: bool
) -> list[tuple[float, float]]:
    """The width and height of each box of a cell."""
    extents: list[tuple[float, float]] = []
    for at, size in enumerate(least):
        square, *others = ((size * math.sqrt(r), size / math.sqrt(r)) for r in ratios)
        between = [(math.sqrt(size * most[at]),) * 2] if most else []
        extents += [square, *between, *others] if squares_first else [square, *others, *between]
    return extents


@detection_op
def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: Sequence[float] | float,
    max_sizes: Sequence[float] | float | None = None,
    aspect_ratios: Sequence[float] | float = (1.0,),
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the default boxes of each cell of `input`, as fractions of `image`, and variances.

    Both are `[H, W, boxes, 4]`. Each of `min_sizes` gives a box of each ratio, and with `flip` of
    its inverse; and a square of the geometric mean of it and its `max_sizes`.
    """
    check_shape("prior_box", "input", input, ["N", "C", "H", "W"])
    check_shape("prior_box", "image", image.astype(input.dtype), ["N", "C", "H", "W"])
    least, most = listed(min_sizes), [size for size in listed(max_sizes or []) if size > 0]
    if not least or min(*least, *listed(aspect_ratios), 1) <= 0:
        raise ValueError("prior_box needs positive min_sizes and aspect_ratios.")
    if len(most) not in (0, len(least)) or len(variance) != 4 or len(steps) != 2:
        raise ValueError("prior_box needs as many max_sizes as min_sizes, 4 variances and 2 steps.")
    ratios = [1.0]
    for ratio in listed(aspect_ratios):
        if all(abs(ratio - seen) >= 1e-6 for seen in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    extents = as_tensor(_extents(least, most, ratios, min_max_aspect_ratios_order), input.dtype)

    (rows, columns), (height, width) = input.shape[2:], image.shape[2:]
    step = steps if all(steps) else (width / columns, height / rows)
    x, y = cells(rows, columns, input)
    x, y = (x + offset) * step[0], (y + offset) * step[1]
    edges = Boxes.around(x, y, extents[:, 0], extents[:, 1])
    shape = [rows, columns, extents.shape[0]]
    sizes = (width, height) * 2
    boxes = ops.stack([(e / size).expand(shape) for e, size in zip(edges, sizes, strict=True)], -1)
    variances = as_tensor(list(variance), input.dtype).expand([*shape, 4])
    return boxes.clip(0, 1) if clip else boxes, variances


def cells(rows: Any, columns: Any, like: Tensor) -> tuple[Tensor, Tensor]:
    """Each cell's column and row, to broadcast with `[rows, columns, 1]`."""
    x, y = (ops.arange(count).astype(like.dtype) for count in (columns, rows))
    return x[:, None], y[:, None, None]


@detection_op
def box_coder(
    prior_box: Tensor,
    prior_box_var: Sequence[float] | Tensor | None,
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    name: str | None = None,
) -> Tensor:
    """Code `[N, 4]` targets against `[M, 4]` priors, or decode `[N, M, 4]` codes into boxes.

    A code is the shift of the centre in units of the prior's extent and the logarithm of the
    scale, over the variances. With `axis=1`, "decode_center_size" takes `N` priors.
    """
    owner, extra = "box_coder", int(not box_normalized)
    check_choice("code_type", code_type, ("encode_center_size", "decode_center_size"))
    check_choice("axis", axis, (0, 1))
    check_shape(owner, "prior_box", prior_box, ["priors", 4])
    spread = as_tensor([1.0] * 4 if prior_box_var is None else prior_box_var, prior_box.dtype)
    check_shape(owner, "prior_box_var", spread, [4] if spread.ndim == 1 else prior_box.shape)
    if code_type == "decode_center_size":
        shape: list[Any] = ["N", "M", 4]
        shape[1 - axis] = prior_box.shape[0]
        check_shape(owner, "target_box", target_box, shape)
        if axis:
            prior_box, spread = prior_box.unsqueeze(1), spread.unsqueeze(-2)
        return Boxes.of(prior_box).moved(target_box * spread, extra).stacked()

    check_shape(owner, "target_box", target_box, ["targets", 4])
    prior, target = prior_box.unsqueeze(0), target_box.unsqueeze(1)
    unit, extent = (box[..., 2:] - box[..., :2] + extra for box in (prior, target))
    shift = (target[..., :2] + target[..., 2:]) / 2 - (prior[..., :2] + unit / 2)
    return ops.concat([shift / unit, (extent / unit).abs().log()], -1) / spread
