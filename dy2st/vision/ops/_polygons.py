"""The overlap of convex quadrilaterals, such as rotated boxes. Each is `[..., 4, 2]`."""

from __future__ import annotations

import dy2st.tensor as ops
from dy2st.tensor import Tensor


def _cross(a: Tensor, b: Tensor) -> Tensor:
    return a[..., :1] * b[..., 1:] - a[..., 1:] * b[..., :1]


def _twice_area(polygon: Tensor) -> Tensor:
    """Its sign tells which way the corners go."""
    points = polygon - polygon[..., :1, :]
    return _cross(points, points.roll(-1, -2)).sum(-2, keepdim=True)


def _clipped(points: Tensor, start: Tensor, edge: Tensor) -> Tensor:
    """Sutherland and Hodgman's step, at a fixed size: each corner gives two.

    A corner beyond the edge is moved onto its line, where it encloses nothing, and is not dropped.
    """
    depth = _cross(edge, points - start)
    following, next_depth = points.roll(-1, -2), depth.roll(-1, -2)
    own = ops.where(depth < 0, start, points)
    crossing = points + (following - points) * (depth / (depth - next_depth))
    second = ops.where((depth < 0) != (next_depth < 0), crossing, own)
    return ops.stack([own, second], -2).flatten(-3, -2)


def polygon_overlap(polygons: Tensor, other: Tensor) -> Tensor:
    """Intersection over union."""
    own, others = _twice_area(polygons), _twice_area(other)
    edges, common = (other.roll(-1, -2) - other) * others.sign(), polygons
    for at in range(4):
        common = _clipped(common, other[..., at : at + 1, :], edges[..., at : at + 1, :])
    shared = _twice_area(common).abs()
    ratio = shared / (own.abs() + others.abs() - shared)
    return ops.where((own == 0) | (others == 0), 0.0, ratio)[..., 0, 0]
