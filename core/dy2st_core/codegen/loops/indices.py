"""Between the indices of a tensor, positions in its memory, and the runs of a loop nest."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from dy2st_core.codegen.loops.nests import Runs, collapse, nestable
from dy2st_core.ir.affine import ZERO, Affine, Index, Sizes, Term, total


@functools.lru_cache(1024)
def contiguous(shape: Sizes) -> Sizes:
    """Row-major strides."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@functools.lru_cache(1024)
def every(shape: Sizes) -> Index:
    """The index that visits a tensor in row-major order."""
    pairs = zip(contiguous(shape), shape, strict=True)
    return tuple(Affine(0, ((cut, count, 1),)) if count > 1 else ZERO for cut, count in pairs)


@functools.lru_cache(4096)
def flatten(index: Index, shape: Sizes) -> Affine:
    """The row-major position."""
    return total(*map(Affine.scaled, index, contiguous(shape)))


def unflatten(position: Affine, shape: Sizes, cuts: set[int]) -> Index | None:
    """The inverse of `flatten`, if that needs no division. It may cut loops, and adds to `cuts`.

    Before:  for i in range(12): position i, in a tensor of shape [3, 4]
    After:   for j in range(3): for k in range(4): index (j, k)
    """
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
