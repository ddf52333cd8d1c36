"""Where a tensor's elements live: a mesh, and a placement for each of its dims."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from dy2st_core.ir.extents import ceil_divide, minimum
from dy2st_core.ir.mesh import Partial, Placement, ProcessMesh, Replicate, Shard

# The half-open range of global indices that a block covers, for each tensor dim.
# Along an open dim its ends are Extents, which only `minimum` and the like can compare.
Region = tuple[tuple[int, int], ...]

REPLICATE = Replicate()


@dataclass(frozen=True, slots=True)
class Layout:
    """A mesh, and one placement for each mesh dim."""

    mesh: ProcessMesh
    placements: tuple[Placement, ...]
    _hash: int = field(init=False, compare=False, repr=False)

    def __hash__(self) -> int:
        try:
            return self._hash
        except AttributeError:
            object.__setattr__(self, "_hash", hash((self.mesh, self.placements)))
            return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self.mesh, self.placements)

    @staticmethod
    def replicated(mesh: ProcessMesh) -> Layout:
        """The layout in which each rank of `mesh` holds the whole value."""
        return Layout(mesh, (REPLICATE,) * mesh.ndim)

    @property
    def is_replicated(self) -> bool:
        """Whether each rank of the mesh holds the whole value."""
        return all(
            placement.is_replicated() or size == 1
            for placement, size in zip(self.placements, self.mesh.shape, strict=True)
        )

    @property
    def is_partial(self) -> bool:
        """Whether a reduction is pending along some mesh dim."""
        return any(placement.is_partial() for placement in self.placements)

    def reduced(self) -> Layout:
        """This layout with each Partial replaced by Replicate."""
        return Layout(self.mesh, tuple(REPLICATE if p.is_partial() else p for p in self.placements))

    def public(self) -> Layout:
        """This layout as users see it: each StoredShard is a plain Shard."""
        plain = (Shard(p.get_dim()) if isinstance(p, Shard) else p for p in self.placements)
        return Layout(self.mesh, tuple(plain))

    def with_placement(self, mesh_dim: int, placement: Placement) -> Layout:
        """This layout with another placement along one mesh dim."""
        before, after = self.placements[:mesh_dim], self.placements[mesh_dim + 1 :]
        return Layout(self.mesh, (*before, placement, *after))

    def region(self, shape: Sequence[int], rank: int) -> Region:
        """The block that `rank`, which is in the mesh, holds of a tensor of this global shape."""
        bounds: list[Any] = [(0, size) for size in shape]
        cuts = zip(self.placements, self.mesh.shape, self.mesh._coordinates(rank), strict=True)
        for placement, count, index in cuts:
            if isinstance(placement, Shard):
                start, stop = bounds[placement.get_dim()]
                step = ceil_divide(stop - start, count)
                skipped = minimum(index * step, stop - start)
                length = minimum(step, stop - start - skipped)
                bounds[placement.get_dim()] = (start + skipped, start + skipped + length)
        return tuple(bounds)

    def local_shape(self, shape: Sequence[int | None], rank: int) -> tuple[int | None, ...]:
        """The shape of `rank`'s block. A rank outside the mesh holds an empty placeholder."""
        if not self.mesh.contains(rank):
            return (0,)
        region = self.region([size or 0 for size in shape], rank)
        return tuple(
            None if size is None else stop - start
            for size, (start, stop) in zip(shape, region, strict=True)
        )

    def __str__(self) -> str:
        dims = zip(self.mesh.dim_names, self.placements, strict=True)
        text = ", ".join(f"{name}: {_abbreviate(placement)}" for name, placement in dims)
        ranks = self.mesh.process_ids
        if ranks == list(range(ranks[0], ranks[0] + len(ranks))) and len(ranks) > 1:
            return f"{{{text} on {ranks[0]}..{ranks[-1]}}}"
        return f"{{{text} on {','.join(map(str, ranks))}}}"


def _abbreviate(placement: Placement) -> str:
    if isinstance(placement, Shard):
        return f"S{placement.get_dim()}"
    if isinstance(placement, Partial):
        return f"P({placement.reduce_type().name.removeprefix('kRed').lower()})"
    return "R"


class DistAttr:
    """A layout indexed by tensor dim: each spec is the name of a mesh dim, or None."""

    def __init__(self, mesh: ProcessMesh, sharding_specs: list[str | None]) -> None:
        if not isinstance(mesh, ProcessMesh):
            raise ValueError(f"`mesh` must be a ProcessMesh, not {type(mesh).__name__}.")
        if not isinstance(sharding_specs, list):
            raise ValueError(f"`sharding_specs` must be a list, not {sharding_specs!r}.")
        placements: list[Placement] = [REPLICATE] * mesh.ndim
        for dim, name in enumerate(sharding_specs):
            if name is None:
                continue
            if name not in mesh.dim_names:
                raise ValueError(f"The mesh has no dim {name!r}; its dims are {mesh.dim_names}.")
            if placements[mesh.dim_names.index(name)].is_shard():
                raise ValueError(f"The mesh dim {name!r} can split only one dim of a tensor.")
            placements[mesh.dim_names.index(name)] = Shard(dim)
        self._layout = Layout(mesh, tuple(placements))
        self._ndim = len(sharding_specs)

    @property
    def process_mesh(self) -> ProcessMesh:
        """The mesh."""
        return self._layout.mesh

    @property
    def placements(self) -> list[Placement]:
        """One placement for each mesh dim. Unlike the specs, it can say Partial."""
        return list(self._layout.placements)

    @property
    def dims_mapping(self) -> list[int]:
        """For each tensor dim, the index of the first mesh dim that splits it, or -1."""
        return [
            next((index for index, p in enumerate(self.placements) if p.is_shard(dim)), -1)
            for dim in range(self._ndim)
        ]

    @property
    def sharding_specs(self) -> list[str | None]:
        """For each tensor dim, the name of the first mesh dim that splits it, or None."""
        names = self.process_mesh.dim_names
        return [None if index < 0 else names[index] for index in self.dims_mapping]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, DistAttr):
            return NotImplemented
        return (self._layout, self._ndim) == (other._layout, other._ndim)

    def __hash__(self) -> int:
        return hash((self._layout, self._ndim))

    def __repr__(self) -> str:
        return (
            f"DistAttr(mesh={self.process_mesh!r}, sharding_specs={self.sharding_specs}, "
            f"placements={self.placements})"
        )


def dist_attr_of(layout: Layout, ndim: int) -> DistAttr:
    """The public form of the layout of a tensor with `ndim` dims."""
    attr = DistAttr(layout.mesh, [None] * ndim)
    attr._layout = layout.public()
    return attr
