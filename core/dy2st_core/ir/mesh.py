"""Meshes of ranks, and the placements that say how a tensor lies along one mesh dim."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dy2st_core.ir.dtypes import is_int


class ProcessMesh:
    """An array of distinct ranks. It is only a description: one process can build any mesh.

    `mesh` is a nested list or an array; or pass `shape` and `process_ids`. Two meshes are equal if
    they have one shape and the same ranks in the same order, whatever their dims are called.
    """

    __slots__ = ("_hash", "_ids", "_names", "_positions", "_shape")

    # Whose line `mesh["y"]` is. The runtime, which knows the job, replaces it.
    _current_rank = staticmethod(lambda: 0)

    def __init__(
        self,
        mesh: ArrayLike | None = None,
        dim_names: Sequence[str] | None = None,
        shape: Sequence[int] | None = None,
        process_ids: Sequence[int] | None = None,
    ) -> None:
        if mesh is None:
            if shape is None or process_ids is None:
                raise ValueError("ProcessMesh needs `mesh`, or both `shape` and `process_ids`.")
            mesh = np.reshape(process_ids, shape)
        elif shape is not None or process_ids is not None:
            raise ValueError("ProcessMesh takes `mesh`, or `shape` and `process_ids`, not both.")
        ranks = np.asarray(mesh)
        if ranks.ndim == 0 or ranks.size == 0 or not is_int(ranks.dtype):
            raise ValueError(f"A mesh is a non-empty nested list of integer ranks, not {mesh!r}.")
        self._shape: tuple[int, ...] = ranks.shape
        self._ids: tuple[int, ...] = tuple(ranks.ravel().tolist())
        self._positions = {rank: position for position, rank in enumerate(self._ids)}
        if min(self._ids) < 0 or len(self._positions) != len(self._ids):
            raise ValueError(
                f"A mesh's ranks must be distinct and not negative: {self.process_ids}."
            )
        names = [f"d{dim}" for dim in range(ranks.ndim)] if dim_names is None else dim_names
        if isinstance(names, str) or not len(names) == len(set(names)) == ranks.ndim:
            raise ValueError(
                f"A mesh of shape {self.shape} needs a list of {ranks.ndim} distinct "
                f"`dim_names`, not {names!r}."
            )
        self._names = tuple(names)
        self._hash = hash((self._shape, self._ids))

    @property
    def shape(self) -> list[int]:
        """The number of ranks along each dim."""
        return list(self._shape)

    @property
    def process_ids(self) -> list[int]:
        """The ranks, in row-major order."""
        return list(self._ids)

    @property
    def dim_names(self) -> list[str]:
        """The name of each dim."""
        return list(self._names)

    @property
    def ndim(self) -> int:
        """The number of dims."""
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of ranks."""
        return len(self._ids)

    @property
    def mesh(self) -> NDArray[np.int64]:
        """The ranks, as a new array."""
        return np.array(self._ids, np.int64).reshape(self._shape)

    def contains(self, rank: int) -> bool:
        """Whether `rank` is in the mesh."""
        return rank in self._positions

    def get_dim_size(self, dim: str | int) -> int:
        """The number of ranks along the dim with this name or index."""
        return self._shape[self._dim_index(dim)]

    def get_rank_by_dim_and_process_id(self, dim: str | int, process_id: int) -> int:
        """The coordinate of a rank along `dim`, or -1 if the rank is not in the mesh."""
        index = self._dim_index(dim)
        return self._coordinates(process_id)[index] if self.contains(process_id) else -1

    def get_mesh_with_dim(self, dim_name: str, index: int | None = None) -> ProcessMesh:
        """The mesh with this dim moved to the front, and then indexed along it."""
        dim = self._dim_index(dim_name)
        names = [self._names[dim], *self._names[:dim], *self._names[dim + 1 :]]
        turned = ProcessMesh(np.moveaxis(self.mesh, dim, 0), names)
        return turned if index is None else turned[index]

    def get_submesh_with_dim(self, dim_name: str) -> ProcessMesh:
        """The 1-D mesh along this dim that passes through this process's rank."""
        dim, rank = self._dim_index(dim_name), self._current_rank()
        if not self.contains(rank):
            raise ValueError(f"Rank {rank} is not in the mesh ({self}), so no line passes it.")
        return ProcessMesh(self._group((dim,), rank), [self._names[dim]])

    def __getitem__(self, index: int | slice | str | tuple[int | slice, ...]) -> ProcessMesh:
        if isinstance(index, str):
            return self.get_submesh_with_dim(index)
        items = index if isinstance(index, tuple) else (index,)
        items = tuple(item if isinstance(item, slice) else operator.index(item) for item in items)
        ranks = self.mesh[items]
        if ranks.ndim == 0:
            return ProcessMesh([int(ranks)])
        dropped = {dim for dim, item in enumerate(items) if not isinstance(item, slice)}
        return ProcessMesh(ranks, [n for dim, n in enumerate(self._names) if dim not in dropped])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ProcessMesh):
            return NotImplemented
        return self is other or (self._shape == other._shape and self._ids == other._ids)

    def __hash__(self) -> int:
        return self._hash

    def __str__(self) -> str:
        return f"shape {self.shape}, process_ids {self.process_ids}, dim_names {self.dim_names}"

    def __repr__(self) -> str:
        return f"ProcessMesh({self.mesh.tolist()}, dim_names={self.dim_names})"

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessMesh, (self.mesh.tolist(), self.dim_names)

    def _dim_index(self, dim: str | int) -> int:
        if isinstance(dim, str) and dim in self._names:
            return self._names.index(dim)
        if isinstance(dim, int) and -self.ndim <= dim < self.ndim:
            return dim % self.ndim
        raise ValueError(f"The mesh has no dim {dim!r}; its dims are {self.dim_names}.")

    def _coordinates(self, rank: int) -> tuple[int, ...]:
        position = self._positions[rank]
        return tuple(
            position // math.prod(self._shape[dim + 1 :]) % size
            for dim, size in enumerate(self._shape)
        )

    def _group(self, dims: Sequence[int], rank: int) -> tuple[int, ...]:
        """The ranks that differ from `rank` only along `dims`, in mesh order."""
        positions = [0]
        for dim, (size, own) in enumerate(zip(self._shape, self._coordinates(rank), strict=True)):
            along = range(size) if dim in dims else (own,)
            positions = [position * size + step for position in positions for step in along]
        return tuple(self._ids[position] for position in positions)


class ReduceType(enum.IntEnum):
    """How the ranks' terms of a `Partial` tensor combine into its value."""

    kRedSum = 0
    kRedMax = 1
    kRedMin = 2
    kRedProd = 3
    kRedAvg = 4
    kRedAny = 5
    kRedAll = 6

    def __str__(self) -> str:
        return f"ReduceType.{self.name}"


_REDUCE_NAMES = ("SUM", "MAX", "MIN", "PRODUCT", "AVG", "ANY", "ALL")


class Placement:
    """How a tensor lies along one dim of a mesh."""

    __slots__ = ()

    def is_shard(self, dim: int | None = None) -> bool:
        """Whether the tensor is cut into blocks: along `dim`, if that is given."""
        return False

    def is_replicated(self) -> bool:
        """Whether each rank holds the whole value."""
        return False

    def is_partial(self) -> bool:
        """Whether the value is a reduction of the ranks' terms."""
        return False


class Shard(Placement):
    """Dim `dim` is cut into blocks of `ceil(size / ranks)`; the last may be short or empty."""

    __slots__ = ("_dim",)

    def __init__(self, dim: int) -> None:
        self._dim = operator.index(dim)

    def get_dim(self) -> int:
        """The tensor dim that is cut."""
        return self._dim

    def is_shard(self, dim: int | None = None) -> bool:
        """Whether the tensor is cut into blocks: along `dim`, if that is given."""
        return dim is None or dim == self._dim

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shard) and (type(other), other._dim) == (type(self), self._dim)

    def __hash__(self) -> int:
        return 3 * self._dim + 1

    def __repr__(self) -> str:
        return f"Shard(dim={self._dim})"


class StoredShard(Shard):
    """A Shard that is there to save memory, not to split work, as a ZeRO 3 parameter's is.

    Next to an operand that is sharded another way, it is the one that is gathered, and the gathered
    copy is not kept. Users see a plain Shard.
    """

    __slots__ = ()


class Replicate(Placement):
    """Each rank holds the whole value."""

    __slots__ = ()

    def is_replicated(self) -> bool:
        """Whether each rank holds the whole value."""
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Replicate)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "Replicate()"


class Partial(Placement):
    """Each rank holds a term, and the value is their reduction."""

    __slots__ = ("_reduce_type",)

    def __init__(self, reduce_type: ReduceType = ReduceType.kRedSum) -> None:
        self._reduce_type = ReduceType(reduce_type)

    def reduce_type(self) -> ReduceType:
        """How the terms combine."""
        return self._reduce_type

    def is_partial(self) -> bool:
        """Whether the value is a reduction of the ranks' terms."""
        return True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Partial) and other._reduce_type == self._reduce_type

    def __hash__(self) -> int:
        return 3 * self._reduce_type + 2

    def __repr__(self) -> str:
        return f"Partial(reduce_type={_REDUCE_NAMES[self._reduce_type]})"
