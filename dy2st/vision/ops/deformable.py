"""Deformable convolution (Dai et al.; with a mask, Zhu et al.)."""

from __future__ import annotations

import dy2st.tensor as ops
from dy2st.nn._checks import Sizes, check_positive, per_axis
from dy2st.nn.functional._axes import along
from dy2st.nn.functional.sampling import read_at
from dy2st.tensor import Tensor
from dy2st.tensor.functions.arguments import both, require
from dy2st.vision.ops._common import check_shape, detection_op


@detection_op
def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """A convolution that reads each tap bilinearly at its place plus `offset`, times `mask`.

    For each output pixel, `offset` has a channel for each deformable group, tap and (y, x), in
    that order. `mask` has one for each group and tap.
    """
    owner, parts = "deform_conv2d", deformable_groups
    check_positive(deformable_groups=parts, groups=groups)
    check_shape(owner, "weight", weight, ["outputs", "inputs / groups", "height", "width"])
    filters, depth, *kernel = weight.shape
    check_shape(owner, "x", x, ["images", depth * groups, "H", "W"])
    (images, channels, *space), taps = x.shape, kernel[0] * kernel[1]
    message = f"{owner}: groups must divide the outputs, and deformable_groups the inputs."
    require(both(filters % groups == 0, channels % parts == 0), ValueError, message)
    steps, gaps = per_axis("stride", stride, 2), per_axis("dilation", dilation, 2)
    pads = per_axis("padding", padding, 2, minimum=0)
    rows, columns = out = [
        (space[i] + 2 * pads[i] - gaps[i] * (kernel[i] - 1) - 1) // steps[i] + 1 for i in range(2)
    ]
    require(both(rows > 0, columns > 0), ValueError, f"{owner}: the kernel exceeds the input.")
    check_shape(owner, "offset", offset, [images, parts * taps * 2, *out])

    # Each deformable group counts as an image, whose points are `[rows, columns, taps]`.
    shifts = offset.reshape([images * parts, taps, 2, *out]).transpose([2, 0, 3, 4, 1])
    tap = ops.arange(taps)
    y = ops.arange(rows)[:, None, None] * steps[0] + tap // kernel[1] * gaps[0] - pads[0]
    across = ops.arange(columns)[:, None] * steps[1] + tap % kernel[1] * gaps[1] - pads[1]
    points = [(shifts[i] + at).clip(-2, space[i] + 1) for i, at in enumerate((y, across))]
    # A tap on the ring of padding has no slope towards the image.
    scale = ((points[0] > -1) & (points[1] > -1)).astype(x.dtype)
    if mask is not None:
        check_shape(owner, "mask", mask, [images, parts * taps, *out])
        scale = scale * mask.reshape([images * parts, taps, *out]).transpose([0, 2, 3, 1])
    read = read_at(x.reshape([images * parts, channels // parts, *space]), points, scale=scale)

    read = read.reshape([images, parts, rows * columns, taps, channels // parts])
    read = read.transpose([0, 2, 3, 1, 4]).reshape([images * rows * columns, taps, groups, depth])
    patches = read.transpose([2, 0, 1, 3]).flatten(2)
    kernels = weight.reshape([groups, filters // groups, depth, taps]).transpose([0, 3, 2, 1])
    result = (patches @ kernels.flatten(1, 2)).reshape([groups, images, *out, filters // groups])
    result = result.transpose([1, 0, 4, 2, 3]).flatten(1, 2)
    return result.clone() if bias is None else result + along(bias, result, 1)
