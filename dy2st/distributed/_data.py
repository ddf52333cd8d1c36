"""A data loader whose batches are distributed tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dy2st._nested import listed, map_leaves
from dy2st.distributed._batches import Readers, common_batches, count_common_batches
from dy2st.distributed._tensors import dtensor_from_local, shard_tensor
from dy2st.tensor import Tensor
from dy2st_core.ir import Layout
from dy2st_core.ir.mesh import Placement, ProcessMesh, Replicate, Shard
from dy2st_core.runtime import mpi
from dy2st_core.sharding.choice import union_mesh
from dy2st_core.sharding.fingerprints import is_cut_apart

_Dim = int | str | None


class ShardDataloader:
    """What `shard_dataloader` returns."""

    def __init__(
        self,
        loader: Any,
        meshes: Sequence[ProcessMesh],
        dims: Sequence[_Dim],
        keys: Sequence[str] | None,
        is_split: bool,
        dense: Sequence[Any],
    ) -> None:
        self._loader, self._keys, self._is_split, self._dense = loader, keys, is_split, dense
        self._layouts = [
            (mesh, _placements(mesh, dim)) for mesh, dim in zip(meshes, dims, strict=True)
        ]
        self._readers = Readers(union_mesh(meshes).process_ids, mpi.call_site())

    def __len__(self) -> int:
        return len(self._loader) if self._is_split else count_common_batches(self._loader)

    def __iter__(self) -> Iterator[Any]:
        if self._is_split:
            return map(self._distribute, self._loader)
        layouts = [Layout(mesh, tuple(placements)) for mesh, placements in self._layouts]
        replicas = not all(map(is_cut_apart, layouts))
        return map(self._distribute, common_batches(self._loader, self._readers, replicas))

    def __call__(self) -> Iterator[Any]:
        """The same as `iter(loader)`."""
        return iter(self)

    def _distribute(self, batch: Any) -> Any:
        if isinstance(batch, Mapping):
            keys = list(batch) if self._keys is None else self._keys
            if missing := [key for key in keys if key not in batch]:
                raise KeyError(f"`input_keys` names {missing}, but a batch has {list(batch)}.")
            fields = dict(zip(keys, self._fields([batch[key] for key in keys]), strict=True))
            return fields | {key: value for key, value in batch.items() if key not in fields}
        if self._keys is not None:
            raise TypeError("`input_keys` orders a dict batch, but this batch is not a dict.")
        return self._fields(batch) if isinstance(batch, (list, tuple)) else self._fields([batch])[0]

    def _fields(self, fields: Sequence[Any]) -> list[Any]:
        layouts = self._layouts * len(fields) if len(self._layouts) == 1 else self._layouts
        if len(layouts) != len(fields):
            raise ValueError(
                f"A batch has {len(fields)} fields, but there are {len(layouts)} meshes."
            )
        results = []
        for index, (field, layout) in enumerate(zip(fields, layouts, strict=True)):
            inner = self._dense[index] if index < len(self._dense) else ()
            if index in self._dense:
                results.append(field)
            elif isinstance(inner, Sequence) and inner and isinstance(field, (list, tuple)):
                parts = enumerate(field)
                results.append([x if i in inner else self._field(x, *layout) for i, x in parts])
            else:
                results.append(field if inner == [0] else self._field(field, *layout))
        return results

    def _field(self, field: Any, mesh: ProcessMesh, placements: list[Placement]) -> Any:
        place: Any = dtensor_from_local if self._is_split else shard_tensor
        return map_leaves(
            lambda x: place(x, mesh, placements) if isinstance(x, Tensor) else x, field, plain=True
        )


def _placements(mesh: ProcessMesh, dim: _Dim) -> list[Placement]:
    if not isinstance(mesh, ProcessMesh):
        raise TypeError(f"`meshes` must be a ProcessMesh or a list of them, not {mesh!r}.")
    mpi.require_ranks(mesh)
    split = None if dim is None else mesh._dim_index(dim)
    return [Shard(0) if index == split else Replicate() for index in range(mesh.ndim)]


def shard_dataloader(
    dataloader: Any,
    meshes: ProcessMesh | Sequence[ProcessMesh],
    input_keys: Sequence[str] | None = None,
    shard_dims: _Dim | Sequence[_Dim] = None,
    is_dataset_splitted: bool = False,
    dense_tensor_idx: Sequence[Any] | None = None,
) -> ShardDataloader:
    """Yield the same global batches, with their rows split along the mesh dim `shard_dims`.

    Where the ranks would shuffle differently, all follow the first. None replicates. A list of
    meshes, or of dims, gives one for each field; `input_keys` orders the fields of a dict. With
    `is_dataset_splitted`, each rank's loader yields only its own rows.
    `dense_tensor_idx` lists the fields that stay plain, or for each field a list of its parts.
    """
    all_meshes, dims = listed(meshes), listed(shard_dims)
    if len(dims) == 1:
        dims *= len(all_meshes)
    elif len(all_meshes) == 1:
        all_meshes *= len(dims)
    if not dims or len(dims) != len(all_meshes):
        raise ValueError(f"There are {len(all_meshes)} meshes, but {len(dims)} `shard_dims`.")
    dense = dense_tensor_idx or ()
    return ShardDataloader(dataloader, all_meshes, dims, input_keys, is_dataset_splitted, dense)
