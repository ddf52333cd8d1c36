"""Transforms that move pixels off their rows: rotations, affine maps and perspectives.

Each is a 3 x 3 matrix from a point of the result to the point that it shows. A pixel's centre is at
a half, as in Pillow, so that all three kinds of image get the same picture.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dy2st.tensor as ops
from dy2st.nn._checks import check_positive
from dy2st.nn.functional.sampling import read_at
from dy2st.tensor import Tensor
from dy2st.tensor.functions.arguments import check_choice
from dy2st.vision.image import pillow
from dy2st.vision.transforms._pictures import (
    Picture,
    colour,
    is_pil,
    on_floats,
    pair,
    pil_colour,
    size_of,
)

Point = Sequence[float]
WARP_FILTERS = ("nearest", "bilinear", "bicubic")


def _warped(
    img: Picture, matrix: NDArray[Any], size: Sequence[int], interpolation: str, fill: Any
) -> Picture:
    kind = check_choice("interpolation", interpolation, WARP_FILTERS)
    if is_pil(img):
        ways, terms = pillow().Transform, matrix.ravel().tolist()
        way = (ways.PERSPECTIVE, terms[:8]) if matrix[2, :2].any() else (ways.AFFINE, terms[:6])
        how = pillow().Resampling[kind.upper()]
        return img.transform(tuple(size[::-1]), *way, how, fillcolor=pil_colour(fill, img))
    x, y = np.meshgrid(np.arange(size[1]) + 0.5, np.arange(size[0]) + 0.5)
    x, y, depth = np.tensordot(matrix, [x, y, np.ones_like(x)], 1)
    with np.errstate(all="ignore"):
        points = np.nan_to_num([y / depth - 0.5, x / depth - 0.5]).clip(-3, max(size_of(img)) + 2)

    def warp(planes: Tensor) -> Tensor:
        def beside(values: Any) -> Tensor:
            return ops.to_tensor(values, planes.dtype, planes.place)

        # With a plane of ones, which then tells how much of each pixel is image.
        images = planes.shape[0]
        pixels = np.floor(points + 0.5) if kind == "nearest" else points
        at = [beside(axis).expand([images, *size]) for axis in pixels]
        read = read_at(ops.concat([planes, ops.ones_like(planes[:, :1])], 1), at, kind)
        outside = (1 - read[..., -1:]) * beside(colour(fill, planes.shape[1]))
        return (read[..., :-1] + outside).transpose([0, 3, 1, 2])

    return on_floats(img, warp)


def _known_size(img: Picture) -> tuple[int, int]:
    height, width = size_of(img)
    return operator.index(height), operator.index(width)


def _shift(x: float, y: float) -> NDArray[Any]:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])


def _about(
    img: Picture, center: Point | None, linear: Sequence[Point], shift: Point = (0, 0)
) -> NDArray[Any]:
    """Undo `linear` about the centre, and a `shift` after it."""
    height, width = _known_size(img)
    x, y = (width / 2, height / 2) if center is None else pair("center", center)
    inverse = np.eye(3)
    inverse[:2, :2] = np.linalg.inv(linear).round(15)
    return np.asarray(_shift(x, y) @ inverse @ _shift(-x - shift[0], -y - shift[1]))


def affine(
    img: Picture,
    angle: float,
    translate: Point,
    scale: float,
    shear: Point | float,
    interpolation: str = "nearest",
    fill: Any = 0,
    center: Point | None = None,
) -> Picture:
    """Shear, scale and turn clockwise about `center`, in degrees; then shift by (x, y) pixels."""
    check_positive(scale=scale)
    shears = np.radians(
        [*np.ravel(shear), 0.0][:2] if np.size(shear) == 1 else pair("shear", shear)
    )
    (along_x, along_y), turn = np.tan(shears), math.radians(angle)
    rotation = np.array([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]])
    linear = scale * rotation @ [[1, 0], [-along_y, 1]] @ [[1, -along_x], [0, 1]]
    matrix = _about(img, center, linear, pair("translate", translate))
    return _warped(img, matrix, _known_size(img), interpolation, fill)


def rotate(
    img: Picture,
    angle: float,
    interpolation: str = "nearest",
    expand: bool = False,
    center: Point | None = None,
    fill: Any = 0,
) -> Picture:
    """Turn counterclockwise about `center`, in degrees. With `expand` the result holds it all."""
    if is_pil(img):
        how = pillow().Resampling[
            check_choice("interpolation", interpolation, WARP_FILTERS).upper()
        ]
        return img.rotate(angle, how, expand, center, fillcolor=pil_colour(fill, img))
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    matrix, size = _about(img, center, [[cos, sin], [-sin, cos]]), _known_size(img)
    if expand:
        height, width = size
        corners = (matrix @ [[0, width, width, 0], [0, 0, height, height], [1] * 4])[:2].round(9)
        columns, rows = np.ceil(corners.max(1)) - np.floor(corners.min(1))
        if angle % 90 == 0:
            rows, columns = size[:: -1 if angle % 180 else 1]
        matrix = matrix @ _shift((width - columns) / 2, (height - rows) / 2)
        size = int(rows), int(columns)
    return _warped(img, matrix, size, interpolation, fill)


def perspective(
    img: Picture,
    startpoints: Sequence[Point],
    endpoints: Sequence[Point],
    interpolation: str = "nearest",
    fill: Any = 0,
) -> Picture:
    """Warp so that the four (x, y) of `startpoints` land on those of `endpoints`."""
    if not np.shape(startpoints) == np.shape(endpoints) == (4, 2):
        raise ValueError("perspective needs four startpoints and four endpoints, each (x, y).")
    equations = []
    for (u, v), (x, y) in zip(startpoints, endpoints, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    terms = np.linalg.lstsq(np.array(equations, float), np.ravel(startpoints))[0].round(12)
    return _warped(img, np.append(terms, 1).reshape(3, 3), _known_size(img), interpolation, fill)
