"""Which element of a tensor each point of a loop nest means. A view is a map of these indices."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from dy2st_core.ir.extents import Size, Sizes

# (cut, count, step): a loop of `count` trips, each `cut` points long, that adds `step` a trip.
Term: TypeAlias = tuple[Size, Size, Size]


class Affine(NamedTuple):
    """The index along one dimension. `indirect` has computed indices, each with its step."""

    offset: Size = 0
    terms: tuple[Term, ...] = ()
    indirect: tuple[tuple[Any, Size], ...] = ()

    def scaled(self, factor: Size, shift: Size = 0) -> Affine:
        """`self * factor + shift`"""
        return Affine(
            self.offset * factor + shift,
            tuple((cut, count, step * factor) for cut, count, step in self.terms if factor),
            tuple((index, step * factor) for index, step in self.indirect),
        )


Index: TypeAlias = tuple[Affine, ...]
ZERO = Affine()


def total(*parts: Affine) -> Affine:
    """The sum of indices. Several may follow one loop, as those of a diagonal do."""
    steps: dict[tuple[Size, Size], Size] = {}
    for part in parts:
        for cut, count, step in part.terms:
            steps[cut, count] = steps.get((cut, count), 0) + step
    return Affine(
        sum(part.offset for part in parts),
        tuple((*loop, step) for loop, step in steps.items() if step),
        tuple(pair for part in parts for pair in part.indirect),
    )


def broadcast(index: Index, shape: Sizes) -> Index:
    """The index into an operand of `shape` that was broadcast."""
    own = index[len(index) - len(shape) :]
    if 1 not in shape:
        return own
    return tuple(ZERO if size == 1 else along for along, size in zip(own, shape, strict=True))
