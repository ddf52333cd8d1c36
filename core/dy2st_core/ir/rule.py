"""A primitive's sharding rule, as data: its dims named as einsum names them, and its linearity."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from dy2st_core.ir.layout import Region
from dy2st_core.ir.mesh import ReduceType
from dy2st_core.ir.types import Shape, Type

# One name for each dim of a tensor. None marks a dim that each rank needs whole.
Factors = Sequence[Hashable | None]


@dataclass(frozen=True, slots=True)
class Site:
    """Which part of an op one rank computes: the global indices of each of its blocks."""

    operands: tuple[Region, ...]
    results: tuple[Region, ...]
    operand_shapes: tuple[tuple[int, ...], ...]
    result_shapes: tuple[tuple[int, ...], ...]


@dataclass(frozen=True, slots=True)
class Rule:
    """The ways in which an op can run on blocks with no communication.

    A matmul is `Rule(["mk", "kn"], ["mn"], linear=[[0], [1]])`. Splitting a factor splits each dim
    that bears its name. If no result bears it, the results are Partial, with the type `reduce`.
    Dims of unlike sizes may share a name, as the leading dims of a reshape's group do; that factor
    is split only where the ranks divide all of them.

    `linear` lists the groups of operands in which the op is jointly linear: if a group is Partial
    and the other operands are replicated, the results are Partial.

    `addends` lists the operands that are simply added to the result. Where that is Partial, they
    are given as Partial too, so that they count once and need no reduction of their own.

    `local(site, *blocks, **attrs)` computes one rank's results from Values, for an op that must
    know where its blocks lie. By default the op itself runs, with a `shape` attribute made local.
    """

    operands: Sequence[Factors]
    results: Sequence[Factors]
    linear: Sequence[Sequence[int]] = ()
    reduce: ReduceType = ReduceType.kRedSum
    local: Callable[..., Any] | None = None
    addends: Collection[int] = ()
    renames: bool = False  # Dims that share a factor are equal, however their sizes are spelt.


def axes_of(x: Type, whole: Collection[int] = ()) -> list[Hashable | None]:
    """Each dim of `x` named by its position, except those that must stay `whole`."""
    return [None if axis in whole else axis for axis in range(len(x.shape))]


def broadcast_into(narrow: Shape, wide: Shape) -> list[Hashable | None]:
    """Each dim of `narrow` named by its position in `wide`, except those that are stretched."""
    positions = enumerate(narrow, len(wide) - len(narrow))
    return [None if size == 1 and wide[axis] != 1 else axis for axis, size in positions]


def along(axes: Collection[int], *operands: Type, linear: bool = True) -> Rule:
    """The rule of an op that works along `axes` and leaves the other dims of its operands alone."""
    factors = axes_of(operands[0], whole=axes)
    return Rule([factors] * len(operands), [factors], [range(len(operands))] if linear else ())
