"""Between the indices of a tensor, positions in its memory, and the runs of a loop nest."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from dy2st_core.codegen.loops.nests import Runs, collapse, is_many, nestable, stays_below
from dy2st_core.ir.affine import ZERO, Affine, Index, Term, total
from dy2st_core.ir.extents import Size, Sizes, divides, estimate, is_symbolic


@functools.lru_cache(1024)
def contiguous(shape: Sizes) -> Sizes:
    """Row-major strides."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@functools.lru_cache(1024)
def every(shape: Sizes) -> Index:
    """The index that visits a tensor in row-major order."""
    pairs = zip(contiguous(shape), shape, strict=True)
    return tuple(Affine(0, ((cut, count, 1),)) if is_many(count) else ZERO for cut, count in pairs)


@functools.lru_cache(4096)
def flatten(index: Index, shape: Sizes) -> Affine:
    """The row-major position."""
    return total(*map(Affine.scaled, index, contiguous(shape)))


def unflatten(position: Affine, shape: Sizes, cuts: set[Size]) -> Index | None:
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
        axis = next((i for i, n in enumerate(strides) if estimate(n) <= abs(estimate(step))), -1)
        if not divides(strides[axis], step):
            return None
        along = step // strides[axis]
        reach = along if estimate(along) > 0 else -along
        # The loop may run on into the next dimension.
        if estimate(reach) * (estimate(count) - 1) >= estimate(shape[axis]):
            inner = shape[axis] // reach if divides(reach, shape[axis]) else 1
            if inner == 1 or not divides(inner, count) or axis == 0:
                return None
            pending.append((cut * inner, count // inner, step * inner))
            added.add(cut * inner)
            count = inner
        terms[axis].append((cut, count, along))
    index, rest = [], position.offset
    for stride, size, own in zip(strides, shape, terms, strict=True):
        offset = rest // stride if divides(stride, rest) or not is_symbolic(rest, stride) else 0
        rest -= offset * stride
        if not stays_below(offset, (term[1:] for term in own), size):
            return None
        index.append(Affine(offset, tuple(own)))
    if not nestable(cuts | added):
        return None
    cuts |= added
    return tuple(index)


@functools.lru_cache(4096)
def runs_of(terms: Sequence[Term], size: Size) -> Runs:
    """The terms as runs over all `size` points of a nest."""
    dimensions, remaining = [], size
    for cut, count, step in sorted(terms, key=lambda term: [*map(estimate, term)], reverse=True):
        dimensions += [(remaining // (cut * count), 0), (count, step)]
        remaining = cut
    dimensions.append((remaining, 0))
    return collapse(dimensions)


def long_dims(shape: Sequence[Any]) -> list[Any]:
    return [size for size in shape if size != 1]


def squeezed_to(index: Index, shape: Sequence[Any], other: Sequence[Any]) -> Index:
    """An index into `shape` as one into the `other`, which has the same `long_dims`."""
    moved = (at for at, size in zip(index, shape, strict=True) if size != 1)
    return tuple(Affine() if size == 1 else next(moved) for size in other)
