"""The ops that only a Program with symbolic sizes has. See passes/sizes.py."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dy2st_core.ir import SIZE, Primitive, Purity, TensorType
from dy2st_core.ir.affine import Index
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ir.extents import Sizes, maximum, minimum
from dy2st_core.ir.rule import Rule, axes_of
from dy2st_core.ops.shapes import view


class WrongGuess(Exception):
    """A guess about sizes does not hold in this call. No state has changed."""


# The value of a formula of sizes.
extent = Primitive(
    "extent",
    infer=lambda value: SIZE,
    kernel=lambda xp, value: xp.asarray(value, INT64),
    is_source=True,
    only_copies=True,
)

# Gives `symbol` the value of its operand.
define_symbol = Primitive(
    "define_symbol", infer=lambda x, symbol: x, kernel=lambda xp, x, symbol: x, only_copies=True
)


def _require(
    xp: Any, sizes: Sizes, equal: bool, shown: tuple[Any, ...], error: Callable[..., Exception]
) -> tuple[()]:
    raise error(*shown)  # Only a failure calls back.


# Raises `error(*shown)` unless the first of two `sizes` is at most the second, or is `equal` to it.
require = Primitive(
    "require", infer=lambda **attrs: (), kernel=_require, purity=Purity.EFFECT, multiple=True
)


def _stretched(index: Index, sizes: Sizes, shape: Sizes, stretched: tuple[int, ...]) -> Index:
    return tuple(
        at.scaled(minimum(maximum(size - 1, 0), 1)) if axis in stretched else at
        for axis, (at, size) in enumerate(zip(index, sizes, strict=True))
    )


# Its operand, whose sizes a `require` found equal to `shape`, or maybe 1 where `stretched`.
resized = view(
    "resized",
    infer=lambda x, shape, stretched: TensorType(x.dtype, shape),
    kernel=lambda xp, x, shape, stretched: xp.broadcast_to(x, shape),
    sharding=lambda x, shape, stretched: Rule(
        [axes_of(x, stretched)], [axes_of(x, stretched)], linear=[[0]], renames=True
    ),
    index=_stretched,
)
