"""Reshard planning: the steps that take a tensor from one layout to another.

A plan names layouts and mesh dims, never a rank, so it is the same wherever it is made.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from dy2st_core.ir.extents import is_symbolic, maximum, minimum
from dy2st_core.ir.layout import REPLICATE, Layout, Region
from dy2st_core.ir.mesh import Partial, Placement, ReduceType, Shard

StepKind = Literal[
    "slice", "to_partial", "all_reduce", "reduce_scatter", "all_gather", "all_to_all", "exchange"
]
Transfers = tuple[tuple[int, Region], ...]

# The reductions that commute with a linear map, and with each other.
LINEAR_REDUCTIONS = frozenset({ReduceType.kRedSum, ReduceType.kRedAvg})


@dataclass(frozen=True)
class ReshardStep:
    """One collective, or one local move, along some mesh dims."""

    kind: StepKind
    source: Layout
    target: Layout
    mesh_dims: tuple[int, ...] = ()

    @property
    def communicates(self) -> bool:
        """Whether any rank needs data from another."""
        if self.kind == "exchange":
            held = all(map(self.source.mesh.contains, self.target.mesh.process_ids))
            return not (held and self.source.is_replicated)
        return self.kind not in ("slice", "to_partial")


@lru_cache(maxsize=4096)
def plan_reshard(source: Layout, target: Layout) -> tuple[ReshardStep, ...]:
    """The cheapest steps that we know from `source` to `target`."""
    source, target = _essence(source), _essence(target)
    if source.mesh != target.mesh:
        crossing = ReshardStep("exchange", source.reduced(), target.reduced())
        before = plan_reshard(source, crossing.source)
        return (*before, crossing, *plan_reshard(crossing.target, target))
    if source == target:
        return ()
    kinds = {_reduction(p) for p in (*source.placements, *target.placements)} - {None}
    commute = len(kinds) == 1 or kinds <= LINEAR_REDUCTIONS
    # What stays pending from start to end need not be touched, unless the order matters.
    goal = target.reduced()
    for dim, placement in enumerate(target.placements):
        if commute and placement.is_partial() and placement == source.placements[dim]:
            goal = goal.with_placement(dim, placement)
    steps = []
    current = source
    while current != goal:
        steps.append(_next_step(current, goal, commute))
        current = steps[-1].target
    for dim, placement in enumerate(target.placements):
        if placement != current.placements[dim]:
            steps.append(
                ReshardStep("to_partial", current, current.with_placement(dim, placement), (dim,))
            )
            current = steps[-1].target
    return tuple(steps)


def _essence(layout: Layout) -> Layout:
    """What a layout says of where data lies. Along a mesh dim of one rank it says nothing."""
    pairs = zip(layout.public().placements, layout.mesh.shape, strict=True)
    return Layout(layout.mesh, tuple(REPLICATE if count == 1 else p for p, count in pairs))


def _next_step(current: Layout, goal: Layout, commute: bool) -> ReshardStep:
    """Steps that shrink the block come first, so that those which follow move less."""

    def step(kind: StepKind, dims: list[int], placement: Placement) -> ReshardStep:
        after = current
        for dim in dims:
            after = after.with_placement(dim, placement)
        return ReshardStep(kind, current, after, tuple(dims))

    def can_cut(dim: int) -> bool:
        wanted = goal.placements[dim]
        if not isinstance(wanted, Shard):
            return False
        cuts = [*_cuts(current, wanted), dim]
        return _cuts(goal, wanted)[: len(cuts)] == cuts

    placements = current.placements
    dims = range(len(placements))
    for dim in dims:
        if placements[dim].is_replicated() and can_cut(dim):
            return step("slice", [dim], goal.placements[dim])
    if pending := [
        d for d in dims if placements[d].is_partial() and placements[d] != goal.placements[d]
    ]:
        # The last mesh dim's reduction is the innermost.
        ready = pending if commute else pending[-1:]
        for dim in ready:
            if can_cut(dim):
                return step("reduce_scatter", [dim], goal.placements[dim])
        alike = [dim for dim in ready if placements[dim] == placements[ready[-1]]]
        return step("all_reduce", alike, REPLICATE)
    # Only the last cut of a tensor dim can be undone.
    wrong = [
        dim
        for dim in dims
        if placements[dim].is_shard()
        and (cuts := _cuts(current, placements[dim]))[-1] == dim
        and _cuts(goal, placements[dim])[: len(cuts)] != cuts
    ]
    for dim in wrong:
        if can_cut(dim):
            return step("all_to_all", [dim], goal.placements[dim])
    return step("all_gather", wrong[-1:], REPLICATE)


def _cuts(layout: Layout, shard: Placement) -> list[int]:
    """The mesh dims that cut one tensor dim, outermost first."""
    return [dim for dim, placement in enumerate(layout.placements) if placement == shard]


def _reduction(placement: Placement) -> ReduceType | None:
    return placement.reduce_type() if isinstance(placement, Partial) else None


def plan_exchange(
    step: ReshardStep, shape: tuple[int, ...], rank: int
) -> tuple[Transfers, Transfers]:
    """What `rank` sends and receives in a move between meshes, as regions of its own blocks."""
    source, target = step.source, step.target
    holders: dict[Region, list[int]] = {}
    for holder in source.mesh.process_ids:
        holders.setdefault(source.region(shape, holder), []).append(holder)
    sends, receives = [], []
    own = source.region(shape, rank) if source.mesh.contains(rank) else None
    for position, receiver in enumerate(target.mesh.process_ids):
        wanted = target.region(shape, receiver)
        for held in holders if receiver == rank else [] if own is None else [own]:
            if (common := overlap(held, wanted)) is None:
                continue
            # Replicas take turns, unless the receiver is one of them.
            replicas = holders[held]
            sender = receiver if receiver in replicas else replicas[position % len(replicas)]
            if sender == rank:
                sends.append((receiver, relative(common, held)))
            if receiver == rank:
                receives.append((sender, relative(common, wanted)))
    return tuple(sends), tuple(receives)


def overlap(first: Region, second: Region) -> Region | None:
    """The elements that two regions share; None if there are none, whatever the open dims are."""
    common: list[Any] = []
    for (a, b), (c, d) in zip(first, second, strict=True):
        start, stop = maximum(a, c), minimum(b, d)
        # Sender and receiver must agree, so nothing hangs on what can be proved of formulas.
        if is_symbolic(a, b, c, d):
            stop = maximum(start, stop)
        elif start >= stop:
            return None
        common.append((start, stop))
    return tuple(common)


def index_of(region: Region) -> tuple[Any, ...]:
    """The index that takes `region` out of an array, as a view even if it has no dims."""
    return (*(slice(start, stop) for start, stop in region), ...)


def relative(region: Region, block: Region) -> Region:
    """`region` in the coordinates of the block that holds it."""
    pairs = zip(region, block, strict=True)
    return tuple((start - origin, stop - origin) for (start, stop), (origin, _) in pairs)
