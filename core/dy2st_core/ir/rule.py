"""A primitive's sharding rule, as data: its dims named as einsum names them, and its linearity."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from dy2st_core.ir.layout import Region
from dy2st_core.ir.mesh import ReduceType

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

    `local(site, *blocks, **attrs)` computes one rank's results from Values, for an op that must
    know where its blocks lie. By default the op itself runs, with a `shape` attribute made local.
    """

    operands: Sequence[Factors]
    results: Sequence[Factors]
    linear: Sequence[Sequence[int]] = ()
    reduce: ReduceType = ReduceType.kRedSum
    local: Callable[..., Any] | None = None
