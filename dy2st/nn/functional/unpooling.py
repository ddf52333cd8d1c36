"""Undoing max pooling, as far as it can be undone."""

from __future__ import annotations

import math
from collections.abc import Sequence

import dy2st.tensor as ops
from dy2st.nn._checks import DEFAULT_FORMAT, Sizes, per_axis, sizes_differ
from dy2st.nn.functional._arguments import spatial
from dy2st.nn.functional._axes import first_spatial_axis
from dy2st.nn.functional._primitives import in_range
from dy2st.tensor import Tensor
from dy2st.tensor.functions.arguments import as_size, check_choice, shown
from dy2st_core.ir.dtypes import is_int

__all__ = ["max_unpool1d", "max_unpool2d", "max_unpool3d"]


def _max_unpool(
    axes: int,
    x: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    data_format: str = "NCHW",
    output_size: Sequence[int] | None = None,
    name: str | None = None,
) -> Tensor:
    """Zeros, with `x` at the `indices` that `max_pool{n}d(..., return_mask=True)` gave."""
    owner = f"max_unpool{axes}d"
    check_choice("data_format", data_format, [DEFAULT_FORMAT[axes]])
    first_spatial_axis(owner, x, axes, data_format)
    if not is_int(indices.dtype) or sizes_differ(indices.shape, x.shape):
        raise ValueError(
            f"{owner} needs integer indices of shape {shown(x)}, "
            f"not {indices.dtype} {shown(indices)}."
        )
    windows = per_axis("kernel_size", kernel_size, axes)
    steps = windows if stride is None else per_axis("stride", stride, axes)
    margins = per_axis("padding", padding, axes, minimum=0)
    if output_size is None:
        space = [(x.shape[2 + i] - 1) * steps[i] - 2 * margins[i] + windows[i] for i in range(axes)]
    elif len(output_size) in (axes, axes + 2):
        space = [as_size(size) for size in output_size][-axes:]
    else:
        raise ValueError(f"{owner} needs {axes} or {axes + 2} sizes in output_size.")
    positions = in_range(indices.astype("int64").flatten(2), math.prod(space))
    blank = ops.zeros([*x.shape[:2], math.prod(space)], x.dtype)
    return ops.put_along_axis(blank, positions, x.flatten(2), 2).reshape([*x.shape[:2], *space])


max_unpool1d = spatial(_max_unpool, 1, "max_unpool1d")
max_unpool2d = spatial(_max_unpool, 2, "max_unpool2d")
max_unpool3d = spatial(_max_unpool, 3, "max_unpool3d")
