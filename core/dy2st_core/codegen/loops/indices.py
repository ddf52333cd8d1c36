"""Which element of a tensor each point of a loop nest means, and how views change that."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from dy2st_core.codegen.loops.nests import Indirect, Runs, collapse, nestable

# (cut, count, step): a loop of `count` trips, each `cut` points long, that adds `step` a trip.
Term: TypeAlias = tuple[int, int, int]
Sizes: TypeAlias = tuple[int, ...]


class Affine(NamedTuple):
    """The index along one dimension."""

    offset: int = 0
    terms: tuple[Term, ...] = ()
    indirect: Indirect = ()

    def scaled(self, factor: int, shift: int = 0) -> Affine:
        return Affine(
            self.offset * factor + shift,
            tuple((cut, count, step * factor) for cut, count, step in self.terms),
            tuple((index, step * factor) for index, step in self.indirect),
        )


Index: TypeAlias = tuple[Affine, ...]
ZERO = Affine()


@functools.lru_cache(1024)
def contiguous(shape: Sizes) -> Sizes:
    """Row-major strides."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@functools.lru_cache(1024)
def every(shape: Sizes) -> Index:
    """The index that visits a tensor in row-major order."""
    pairs = zip(contiguous(shape), shape, strict=True)
    return tuple(Affine(0, ((cut, count, 1),)) if count > 1 else ZERO for cut, count in pairs)


def broadcast(index: Index, shape: Sizes) -> Index:
    """The index into an operand of `shape` that was broadcast."""
    own = index[len(index) - len(shape) :]
    if 1 not in shape:
        return own
    return tuple(ZERO if size == 1 else along for along, size in zip(own, shape, strict=True))


@functools.lru_cache(4096)
def flatten(index: Index, shape: Sizes) -> Affine:
    """The row-major position."""
    parts = [along.scaled(stride) for along, stride in zip(index, contiguous(shape), strict=True)]
    return Affine(
        sum(part.offset for part in parts),
        tuple(term for part in parts for term in part.terms),
        tuple(pair for part in parts for pair in part.indirect),
    )


def unflatten(position: Affine, shape: Sizes, cuts: set[int]) -> Index | None:
    """The inverse of `flatten`, if that needs no division. It may cut loops, and adds to `cuts`."""
    if position.indirect:
        return None
    strides = contiguous(shape)
    terms: list[list[Term]] = [[] for _ in shape]
    pending, added = list(position.terms), set()
    while pending:
        cut, count, step = pending.pop()
        axis = next(axis for axis, stride in enumerate(strides) if stride <= abs(step))
        if step % strides[axis]:
            return None
        along = step // strides[axis]
        if abs(along) * (count - 1) >= shape[axis]:  # the loop runs on into the next dimension
            inner, left = divmod(shape[axis], abs(along))
            if left or count % inner or inner == 1 or axis == 0:
                return None
            pending.append((cut * inner, count // inner, step * inner))
            added.add(cut * inner)
            count = inner
        terms[axis].append((cut, count, along))
    index = tuple(
        Affine(position.offset // stride % size, tuple(own))
        for stride, size, own in zip(strides, shape, terms, strict=True)
    )
    if not all(map(_stays_within, index, shape)) or not nestable(cuts | added):
        return None
    cuts |= added
    return index


def _stays_within(along: Affine, size: int) -> bool:
    reaches = [step * (count - 1) for _, count, step in along.terms]
    low, high = sum(min(n, 0) for n in reaches), sum(max(n, 0) for n in reaches)
    return 0 <= along.offset + low and along.offset + high < size


@functools.lru_cache(4096)
def runs_of(terms: Sequence[Term], size: int) -> Runs:
    """The terms as runs over all `size` points of a nest."""
    dimensions, remaining = [], size
    for cut, count, step in sorted(terms, reverse=True):
        dimensions += [(remaining // (cut * count), 0), (count, step)]
        remaining = cut
    dimensions.append((remaining, 0))
    return collapse(dimensions)
