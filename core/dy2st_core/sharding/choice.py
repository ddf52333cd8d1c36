"""The propagator: from an op's rule and its operands' layouts, the layouts in which it runs."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dy2st_core.ir import Layout, Op, Primitive, Type, extents
from dy2st_core.ir.dtypes import is_differentiable
from dy2st_core.ir.layout import REPLICATE
from dy2st_core.ir.mesh import Partial, Placement, ProcessMesh, ReduceType, Shard, StoredShard
from dy2st_core.ir.rule import Factors, Rule
from dy2st_core.sharding.plan import LINEAR_REDUCTIONS

# What a dimension that is known only at run time counts for, when costs are compared. It is not
# taken from a call, since ranks may build at different calls and must still make the same choices.
ASSUMED_SIZE = 64


@dataclass(frozen=True, eq=False)
class Signature:
    """An op without its values: what the propagator needs to know of it."""

    rule: Rule
    operands: Sequence[Type]
    results: Sequence[Type]

    def sizes(self, factor: Hashable) -> Collection[int | None]:
        """The distinct sizes of the dims that bear this name, in an order that all ranks share."""
        names, types = (*self.rule.operands, *self.rule.results), (*self.operands, *self.results)
        return {
            size: None
            for factors, type in zip(names, types, strict=True)
            for name, size in zip(factors, type.shape, strict=True)
            if name == factor
        }

    def can_split(self, factor: Hashable | None, blocks: int, tentative: bool = False) -> bool:
        """Whether cutting each dim with this name into `blocks` gives blocks that match."""
        if factor is None:
            return False
        sizes = self.sizes(factor)
        if None in sizes:
            return tentative  # Open dims get numbers or formulas before the Program is completed.
        if len(sizes) == 1 or self.rule.renames:
            return True
        return all(size and extents.divides(blocks, size) for size in sizes)


def signature_of(op: Op) -> Signature:
    operands, results = tuple([v.type for v in op.inputs]), tuple([v.type for v in op.outputs])
    return _signature(op.primitive, operands, results, **op.attrs if op.primitive.sharding else {})


@functools.lru_cache(4096)
def _signature(
    primitive: Primitive, operands: Sequence[Type], results: Sequence[Type], /, **attrs: Any
) -> Signature:
    """An op with no rule needs every operand whole."""
    if primitive.sharding is not None:
        return Signature(primitive.sharding(*operands, **attrs), operands, results)
    whole = [[[None] * len(type.shape) for type in types] for types in (operands, results)]
    return Signature(Rule(whole[0], whole[1]), operands, results)


@dataclass(frozen=True)
class Way:
    """How an op runs along one mesh dim. `factor` is the one that is split, if any."""

    operands: tuple[Placement, ...]
    results: tuple[Placement, ...]
    factor: Hashable | None = None


@dataclass(frozen=True)
class Choice:
    """How an op runs: its mesh, and one way for each mesh dim."""

    mesh: ProcessMesh
    ways: tuple[Way, ...]

    @functools.cached_property
    def operands(self) -> list[Layout]:
        """The layout that each operand must be given in."""
        columns = zip(*(way.operands for way in self.ways), strict=True)
        return [Layout(self.mesh, column) for column in columns]

    @functools.cached_property
    def results(self) -> list[Layout]:
        """The layout in which each result comes out."""
        columns = zip(*(way.results for way in self.ways), strict=True)
        return [Layout(self.mesh, column) for column in columns]


@functools.lru_cache(4096)
def elements(type: Type) -> int:
    """The number of elements, or a guess at it."""
    assumed = dict.fromkeys(extents.symbols_of(*type.shape), ASSUMED_SIZE)
    return math.prod(
        ASSUMED_SIZE if size is None else size if isinstance(size, int) else _guess(size, assumed)
        for size in type.shape
    )


def _guess(size: extents.Extent, assumed: dict[extents.Atom, int]) -> int:
    return max(extents.evaluate(size, assumed), 2)  # 0 and 1 would be taken at their word


def union_mesh(meshes: Collection[ProcessMesh]) -> ProcessMesh:
    """A mesh of all the ranks in `meshes`: one of them, if it has them all."""
    ranks = {rank for mesh in meshes for rank in mesh.process_ids}
    return next((m for m in meshes if m.size == len(ranks)), None) or ProcessMesh(sorted(ranks))


def common_mesh(types: Sequence[Type], layouts: Sequence[Layout | None]) -> ProcessMesh:
    """The mesh of the largest operand. Scalars from different meshes meet on their union."""
    placed = [(type, layout.mesh) for type, layout in zip(types, layouts, strict=True) if layout]
    type, mesh = max(placed, key=lambda pair: (elements(pair[0]), len(pair[0].shape)))
    return mesh if type.shape else union_mesh([mesh for _, mesh in placed])


def choose(
    signature: Signature,
    layouts: Sequence[Layout | None],
    *,
    zeros: Collection[int] = (),
    shared: Collection[int] = (),
    shrinking: Collection[int] = (),
    tentative: bool = False,
) -> Choice:
    """The cheapest way to run an op, of whose operands at least one has a layout.

    The operands in `zeros` are known to be zero, so they take any layout for free. Those in
    `shared` have other uses: if they are Partial, one reduction now serves them all. Those in
    `shrinking` are known to make nothing larger that they scale.
    """
    # Meshes that differ only in their names are equal, but a result must keep its operand's.
    names = tuple([layout.mesh._names for layout in layouts if layout])
    known = tuple(zeros), tuple(shared), tuple(shrinking)
    return _choose(signature, tuple(layouts), names, *known, tentative)


@functools.lru_cache(4096)  # A model's layers ask the same questions.
def _choose(
    signature: Signature,
    layouts: Sequence[Layout | None],
    names: Hashable,
    zeros: Collection[int],
    shared: Collection[int],
    shrinking: Collection[int],
    tentative: bool,
) -> Choice:
    mesh = common_mesh(signature.operands, layouts)
    ways: list[Way] = []
    for dim, count in enumerate(mesh.shape):
        held = [
            layout.placements[dim] if layout and layout.mesh == mesh else REPLICATE
            for layout in layouts
        ]
        options = [
            split(signature, factor, held)
            for factor in _sharded_factors(signature.rule, held)
            if signature.can_split(factor, count * _blocks(mesh, ways, factor), tentative)
        ]
        options += _pending_ways(signature, held, zeros, shared, shrinking)
        options.append(whole(signature))
        costs = [_cost(signature, way, held, zeros, count) for way in options]
        ways.append(options[costs.index(min(costs))])
    return Choice(mesh, tuple(ways))


def refine(signature: Signature, choice: Choice, wanted: Layout) -> Choice | None:
    """`choice`, changed so that each rank computes only the block that `wanted` gives it."""
    ways: list[Way] = []
    for way, placement, count in zip(
        choice.ways, wanted.placements, wanted.mesh.shape, strict=True
    ):
        if isinstance(placement, Shard) and way.results[0].is_replicated():
            way = split(signature, signature.rule.results[0][placement.get_dim()])
            if way.factor is None:
                return None
        blocks = count * _blocks(wanted.mesh, ways, way.factor)
        if way.factor is not None and not signature.can_split(way.factor, blocks):
            return None
        ways.append(way)
    return Choice(wanted.mesh, tuple(ways))


def whole(signature: Signature) -> Way:
    """The way in which every rank does all the work."""
    return Way((REPLICATE,) * len(signature.operands), (REPLICATE,) * len(signature.results))


def split(signature: Signature, factor: Hashable | None, held: Sequence[Placement] = ()) -> Way:
    """The way in which each rank takes one block of `factor`."""
    rule = signature.rule
    operands = [_cut(factors, factor, REPLICATE) for factors in rule.operands]
    results = [_cut(factors, factor, Partial(rule.reduce)) for factors in rule.results]
    for index in rule.addends:
        operands[index] = results[0]
    kept = [
        index
        for index, placement in enumerate(held)
        if isinstance(placement, Shard) and operands[index].is_shard(placement.get_dim())
    ]
    for index in kept:
        operands[index] = held[index]
    # A stored weight that is only turned or scaled is still a stored weight.
    if kept and all(isinstance(held[index], StoredShard) for index in kept):
        size = max(elements(signature.operands[index]) for index in kept)
        results = [
            StoredShard(p.get_dim()) if isinstance(p, Shard) and elements(type) == size else p
            for p, type in zip(results, signature.results, strict=True)
        ]
    return Way(tuple(operands), tuple(results), factor)


def _cut(factors: Factors, factor: Hashable | None, otherwise: Placement) -> Placement:
    return Shard(list(factors).index(factor)) if factor in factors else otherwise


def _blocks(mesh: ProcessMesh, ways: Sequence[Way], factor: Hashable | None) -> int:
    """Into how many blocks the earlier mesh dims have cut `factor`."""
    return math.prod(n for n, way in zip(mesh.shape, ways, strict=False) if way.factor == factor)


def _sharded_factors(rule: Rule, held: Sequence[Placement]) -> list[Hashable | None]:
    shards = [(f, p) for f, p in zip(rule.operands, held, strict=True) if isinstance(p, Shard)]
    working = [(f, p) for f, p in shards if not isinstance(p, StoredShard)]
    return list(dict.fromkeys(factors[p.get_dim()] for factors, p in working or shards))


def _pending_ways(
    signature: Signature,
    held: Sequence[Placement],
    zeros: Collection[int],
    shared: Collection[int],
    shrinking: Collection[int],
) -> Iterator[Way]:
    """The ways in which a pending reduction passes through the op."""
    for group in signature.rule.linear:
        terms = [index for index in group if index not in zeros]
        if all(elements(type) == 1 for type in signature.results):
            # A replicated number becomes the first rank's term, so that a running total over many
            # tensors, such as their norm, is reduced once.
            terms = [index for index in terms if not held[index].is_replicated()]
        pending = held[terms[0] if terms else group[0]]
        if not isinstance(pending, Partial) or pending.reduce_type() not in LINEAR_REDUCTIONS:
            continue
        if pending.reduce_type() == ReduceType.kRedAvg and not is_differentiable(
            signature.results[0].dtype
        ):
            continue
        if any(held[index] != pending or index in shared for index in terms):
            continue
        if any(not p.is_replicated() for index, p in enumerate(held) if index not in group):
            continue
        # Scaled one by one, terms can overflow or meet 0 * inf where their sum does not.
        floats = {i for i, type in enumerate(signature.operands) if is_differentiable(type.dtype)}
        if floats.difference(group, shrinking):
            continue
        # Reducing later must not mean reducing more.
        before = sum(elements(signature.operands[index]) for index in group)
        if sum(map(elements, signature.results)) <= before:
            operands = tuple(pending if i in group else REPLICATE for i in range(len(held)))
            yield Way(operands, (pending,) * len(signature.results))


def _cost(
    signature: Signature, way: Way, held: Sequence[Placement], zeros: Collection[int], count: int
) -> tuple[bool, float]:
    """Whether the way communicates now; if so, the bytes on a ring's wire, now and later."""
    now = sum(
        _passes(source, target, count) * elements(type) * type.dtype.itemsize
        for index, (source, target, type) in enumerate(
            zip(held, way.operands, signature.operands, strict=True)
        )
        if index not in zeros
    )
    later = sum(
        2 * elements(type) * type.dtype.itemsize
        for placement, type in zip(way.results, signature.results, strict=True)
        if placement.is_partial()
    )
    return (True, now + later) if now else (False, 0)


def _passes(source: Placement, target: Placement, count: int) -> float:
    if source == target or source.is_replicated():
        return 0
    if source.is_partial():
        return 1 if target.is_shard() else 2
    return 1 / count if target.is_shard() else 1
