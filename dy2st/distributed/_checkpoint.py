"""Sharded checkpoints: each rank writes its own blocks, and reads the ones that it needs.

A save puts its shards in a new subfolder, and then replaces the manifest in one rename. Until then
the old manifest names the old shards, so a crash at any moment leaves one whole checkpoint.
"""

from __future__ import annotations

import json
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping, MutableMapping, MutableSequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2st.distributed import _manifest
from dy2st.distributed._manifest import Entry, Manifest
from dy2st.distributed._shards import ShardReader, write_shard
from dy2st.tensor import Tensor
from dy2st.tensor.files.archive import FormatError
from dy2st.tensor.files.atomic import sync
from dy2st.tensor.layouts import laid_out
from dy2st.tensor.placing import where_is
from dy2st_core.ir import Array, Layout, StagingError, context, grad_mode
from dy2st_core.ir.layout import Region
from dy2st_core.ops.layout import move
from dy2st_core.runtime import mpi
from dy2st_core.runtime.gpu.devices import to_host, transfer


def save_state_dict(
    state_dict: Mapping[Any, Any],
    path: str | os.PathLike[str],
    process_group: None = None,
    coordinator_rank: int = 0,
    unique_id: None = None,
    async_save: bool = False,
) -> None:
    """Save nested dicts and lists of tensors and plain values in the folder `path`.

    All ranks call it, and share the folder. Each block is written once; a plain tensor is the
    coordinator's. On return the checkpoint is complete and on the disk, with `async_save` too. If
    the save fails on any rank, it raises on all, and what `path` held is still whole.
    """
    _check_call("save_state_dict", state_dict, process_group, coordinator_rank, unique_id)
    folder, leads = Path(path), mpi.rank() == coordinator_rank
    leaves = {key: holder[name] for key, holder, name in _leaves(state_dict)}
    tensors = {key: leaf for key, leaf in leaves.items() if isinstance(leaf, (Tensor, np.ndarray))}
    values = {key: _plain(key, leaf) for key, leaf in leaves.items() if key not in tensors}
    outline = [(key, *_describe(tensor)) for key, tensor in tensors.items()]
    mpi.meet("save_state_dict", repr((outline, coordinator_rank)))
    blocks = {key: _own_block(tensor, leads) for key, tensor in tensors.items()}
    owned = {key: block for key, block in blocks.items() if block is not None}

    generation = mpi.together("save_state_dict", lambda: _begin(folder) if leads else "")[
        coordinator_rank
    ]
    file = f"{generation}/rank-{mpi.rank()}.safetensors"
    try:
        written = mpi.together("save_state_dict", lambda: (file, *write_shard(folder, file, owned)))
    except Exception:
        if leads:
            shutil.rmtree(folder / generation, ignore_errors=True)
        raise

    def commit() -> None:
        entries = {
            key: Entry(dtype, shape, [p for _, _, pieces in written for p in pieces.get(key, ())])
            for key, dtype, shape, _ in outline
        }
        files = {name: shard for name, shard, _ in written}
        _manifest.write_manifest(folder, Manifest(entries, files, values))
        for other in folder.iterdir():
            if _manifest.GENERATION.fullmatch(other.name) and other.name != generation:
                shutil.rmtree(other, ignore_errors=True)

    mpi.together("save_state_dict", lambda: commit() if leads else None)


def load_state_dict(
    state_dict: MutableMapping[Any, Any],
    path: str | os.PathLike[str],
    process_group: None = None,
    coordinator_rank: int = 0,
    unique_id: None = None,
    offload: bool = False,
) -> None:
    """Fill the tensors of `state_dict` in place, in their own layouts, and replace its values.

    All ranks call it. Any mesh and any number of ranks may have saved the checkpoint. Nothing is
    changed unless every rank has read and checked all that it needs. Blocks are read into host
    memory, with or without `offload`.
    """
    _check_call("load_state_dict", state_dict, process_group, coordinator_rank, unique_id)
    leaves = list(_leaves(state_dict))
    loaded: list[Any] = []
    if mpi.current() is None:  # Alone, or planned as one rank of a job, which `explain` does.
        loaded = _read(Path(path), leaves)
    else:
        mpi.together("load_state_dict", lambda: loaded.extend(_read(Path(path), leaves)))
    with grad_mode(False):
        for (_, holder, name), value in zip(leaves, loaded, strict=True):
            if isinstance(tensor := holder[name], Tensor):
                layout = tensor._layout
                tensor._assign(value if value.layout == layout else move(value, layout))
            else:
                holder[name] = value


def _check_call(
    function: str, state: object, group: object, leader: int, unique_id: object
) -> None:
    if context.builder is not None:
        raise StagingError(
            f"{function} cannot be staged.", "Call it outside the compiled function."
        )
    if not isinstance(state, Mapping):
        raise TypeError(f"{function} takes a dict, not {type(state).__name__}.")
    if group is not None or unique_id is not None:
        raise NotImplementedError(f"{function} does not support `process_group` or `unique_id`.")
    if leader not in range(mpi.world_size()):
        raise ValueError(f"`coordinator_rank` is {leader}, which is not a rank of this job.")


def _leaves(state: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each leaf's key in the checkpoint, its container, and its name there."""

    def walk(holder: Any, prefix: str) -> Iterator[tuple[str, Any, Any]]:
        for name in list(holder) if isinstance(holder, Mapping) else range(len(holder)):
            # Escaped, so that two paths never share a key.
            key = prefix + str(name).replace("%", "%25").replace("/", "%2F")
            if isinstance(holder[name], Mapping) or _holds_tensors(holder[name]):
                yield from walk(holder[name], key + "/")
            else:
                yield key, holder, name

    seen = set()
    for key, holder, name in walk(state, ""):
        if key in seen:
            raise ValueError(f"Two entries of the state dict are both called {key!r}.")
        seen.add(key)
        yield key, holder, name


def _holds_tensors(value: object) -> bool:
    if isinstance(value, Mapping):
        return any(map(_holds_tensors, value.values()))
    if isinstance(value, (list, tuple)):
        return any(isinstance(item, (Tensor, np.ndarray)) or _holds_tensors(item) for item in value)
    return False


def _plain(key: str, value: object) -> Any:
    def scalar(item: object) -> Any:
        if not isinstance(item, np.generic):
            raise TypeError(f"Cannot save {key!r}: a checkpoint holds no {type(item).__name__}.")
        return item.item()

    return json.loads(json.dumps(value, default=scalar))


def _describe(tensor: Tensor | NDArray[Any]) -> tuple[str, Any, Any]:
    if isinstance(tensor, np.ndarray):
        if tensor.dtype.kind not in "biuf" or tensor.dtype.itemsize > 8:
            raise TypeError(f"A checkpoint holds no arrays of {tensor.dtype}.")
        return tensor.dtype.name, tensor.shape, None
    layout = tensor._layout
    where = layout and (layout.mesh.shape, layout.mesh.process_ids, layout.placements)
    return tensor.dtype.name, tensor._type.shape, where


def _whole(shape: Any) -> Region:
    return tuple((0, size) for size in shape)


def _own_block(tensor: Tensor | NDArray[Any], leads: bool) -> tuple[Region, NDArray[Any]] | None:
    """The block that this rank must write: of replicas, the first one does."""
    if isinstance(tensor, np.ndarray):
        return (_whole(tensor.shape), tensor) if leads else None
    layout = tensor._layout and tensor._layout.reduced()
    with grad_mode(False):
        value = laid_out(tensor, layout)._read()
    assert isinstance(value, Array)
    if layout is None:
        return (_whole(value.shape), to_host(value.data)) if leads else None
    if not layout.mesh.contains(mpi.rank()) or not value.data.size:
        return None
    position = zip(layout.placements, layout.mesh._coordinates(mpi.rank()), strict=True)
    if any(placement.is_replicated() and index for placement, index in position):
        return None
    return layout.region(tensor.shape, mpi.rank()), to_host(value.data)


def _begin(folder: Path) -> str:
    generation = f"shards-{secrets.token_hex(8)}"
    (folder / generation).mkdir(parents=True)
    sync(folder)
    sync(folder.resolve().parent)
    return generation


def _read(folder: Path, leaves: list[tuple[str, Any, Any]]) -> list[Any]:
    file = folder / _manifest.NAME
    if not file.is_file():
        raise FileNotFoundError(f"Cannot load {file}: it is missing, so there is no checkpoint.")
    try:
        manifest = _manifest.read_manifest(folder)
    except FormatError as error:
        raise ValueError(f"Cannot load {file}: {error}.") from None
    reader = ShardReader(folder, manifest)
    loaded = []
    for key, holder, name in leaves:
        target, entry = holder[name], manifest.tensors.get(key)
        if entry is None and (isinstance(target, Tensor) or key not in manifest.values):
            raise ValueError(f"Cannot load {file}: it has no entry {key!r} of that kind.")
        if not isinstance(target, Tensor):
            if not isinstance(holder, (MutableMapping, MutableSequence)):
                raise TypeError(f"Cannot load {key!r} into a {type(holder).__name__}.")
            loaded.append(
                reader.read(key, entry, _whole(entry.shape)) if entry else manifest.values[key]
            )
        elif entry is not None:
            if entry.shape != target._type.shape:
                raise ValueError(
                    f"Cannot load {file}: {key!r} has shape {list(entry.shape)} there, "
                    f"and {target.shape} here."
                )
            loaded.append(_read_block(reader, key, entry, target))
    return loaded


def _read_block(reader: ShardReader, key: str, entry: Entry, target: Tensor) -> Array:
    layout: Layout | None = target._layout and target._layout.reduced()
    if layout is None:
        block = reader.read(key, entry, _whole(entry.shape))
    elif layout.mesh.contains(mpi.rank()):
        block = reader.read(key, entry, layout.region(entry.shape, mpi.rank()))
    else:
        block = np.empty(0, entry.dtype)
    block = transfer(block.astype(target.dtype, copy=False), where_is(target._peek()))
    return Array(block, target._type, layout)
