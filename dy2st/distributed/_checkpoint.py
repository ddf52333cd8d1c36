"""Sharded checkpoints: each rank writes its own blocks, and reads the ones that it needs.

A save puts its shards in a new subfolder, and then replaces the manifest in one rename. Until then
the old manifest names the old shards, so a crash at any moment leaves one whole checkpoint.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dy2st.distributed import _manifest
from dy2st.distributed._manifest import Data, Manifest, Node, SavedTensor, describe, key_of
from dy2st.distributed._restoring import Commit, prepare_restore
from dy2st.distributed._shards import whole, write_shard
from dy2st.formats.archive import check_replaceable
from dy2st.formats.atomic import SCRATCH_PREFIX, sync
from dy2st.optimizer._identities import is_identity, matched_keys
from dy2st.tensor import Tensor
from dy2st.tensor.engine.dist_tensor import laid_out
from dy2st_core.ir import Array, StagingError, context, grad_mode
from dy2st_core.ir.layout import Region
from dy2st_core.runtime import mpi
from dy2st_core.runtime.cuda.devices import to_host
from dy2st_core.sharding.fingerprints import checksum


class _Held(NamedTuple):
    """A rank's tensor or array. Ranks whose plain ones are equal need only one copy stored."""

    kind: str
    dtype: str
    shape: tuple[Any, ...]
    checksum: int | None


def save_state_dict(
    state_dict: Mapping[Any, Any],
    path: str | os.PathLike[str],
    process_group: None = None,
    coordinator_rank: int = 0,
    unique_id: None = None,
    async_save: bool = False,
) -> None:
    """Save nested dicts and lists of tensors and plain values in the folder `path`.

    All ranks call it, and share the folder. Each block is written once; a plain value or tensor
    that differs among ranks is kept for each. On return the checkpoint is complete and on the disk,
    with `async_save` too. If the save fails on any rank, it raises on all, and what `path` held is
    still whole.
    """
    _check_call("save_state_dict", state_dict, process_group, coordinator_rank, unique_id)
    folder, leads = Path(path), mpi.rank() == coordinator_rank
    nodes, data = describe(state_dict)
    # Ranks may list an optimizer's parameters in other orders. The coordinator's is stored.
    identities = {at: int(item) for at, item in data.items() if is_identity(at)}
    leading = mpi.share("save_state_dict", identities)[coordinator_rank]
    data = {to: data[at] for at, to in matched_keys(list(data), identities, leading).items()}
    data = dict(sorted(data.items()))  # Reducing a Partial talks, so all must go in one order.
    sharded = {at: x for at, x in data.items() if isinstance(x, Tensor) and x.is_dist()}
    outline = [(at, *_outline(tensor)) for at, tensor in sharded.items()]
    mpi.meet("save_state_dict", repr((outline, coordinator_rank)))
    blocks = {at: _own_block(item) for at, item in data.items()}

    def report() -> tuple[dict[str, Node], dict[str, _Held]]:
        plain = {at: block[1] for at, block in blocks.items() if block and at not in sharded}
        return nodes, {at: _held(item, plain.get(at)) for at, item in data.items()}

    reports = mpi.together("save_state_dict", report)
    writers = _choose_writers([held for _, held in reports], coordinator_rank)
    owned = {
        name: block
        for at, block in blocks.items()
        for name, writer in [writers[at, reports[mpi.rank()][1][at]]]
        if block is not None and (at in sharded or writer == mpi.rank())
    }
    begun = mpi.together("save_state_dict", lambda: _begin(folder) if leads else "")
    generation = begun[coordinator_rank]
    file = f"{generation}/rank-{mpi.rank()}.safetensors"
    try:
        written = mpi.together("save_state_dict", lambda: (file, *write_shard(folder, file, owned)))
    except Exception:
        if leads:
            shutil.rmtree(folder / generation, ignore_errors=True)
        raise

    def commit() -> None:
        tensors = {}
        for (_, held), (name, _) in writers.items():
            pieces = [piece for *_, own in written for piece in own.get(name, ())]
            tensors[name] = SavedTensor(held.dtype, held.shape, pieces)
        by_rank = [
            others | {at: {item.kind: writers[at, item][0]} for at, item in held.items()}
            for others, held in reports
        ]
        files = {name: shard for name, shard, _ in written}
        _manifest.write_manifest(folder, Manifest(tensors, files, len(reports), _merged(by_rank)))
        _remove_other_shards(folder, generation)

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

    An empty dict gets all that was saved in its place. All ranks call it. Any mesh and any number
    of ranks may have saved the checkpoint, but what differed among them needs as many again.
    Nothing is changed unless every rank has read and checked all that it needs. Blocks are read
    into host memory, with or without `offload`.
    """
    _check_call("load_state_dict", state_dict, process_group, coordinator_rank, unique_id)
    prepared: list[Commit] = []

    def prepare() -> None:
        prepared.append(prepare_restore(state_dict, Path(path)))

    if mpi.current() is None:  # Alone, or planned as one rank of a job, which `explain` does.
        prepare()
    else:
        mpi.together("load_state_dict", prepare)
    with grad_mode(False):
        prepared[0]()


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


def _outline(tensor: Tensor) -> tuple[Any, ...]:
    layout = tensor._layout
    assert layout is not None
    mesh = layout.mesh
    return tensor.dtype.name, tensor._type.shape, mesh.shape, mesh.process_ids, layout.placements


def _own_block(item: Data) -> tuple[Region, NDArray[Any]] | None:
    """All of a plain one. Of a distributed one, this rank's block if it is the first replica."""
    if isinstance(item, np.ndarray):
        return whole(item.shape), np.asarray(item, item.dtype.newbyteorder("="))
    layout = item._layout and item._layout.reduced()
    with grad_mode(False):
        value = laid_out(item, layout)._read()
    assert isinstance(value, Array)
    if layout is None:
        return whole(value.shape), to_host(value.data)
    if not layout.mesh.contains(mpi.rank()) or not value.data.size:
        return None
    position = zip(layout.placements, layout.mesh._coordinates(mpi.rank()), strict=True)
    if any(placement.is_replicated() and index for placement, index in position):
        return None
    return layout.region(item.shape, mpi.rank()), to_host(value.data)


def _held(item: Data, plain: NDArray[Any] | None) -> _Held:
    digest = None if plain is None or mpi.world_size() == 1 else checksum(plain)
    kind = "tensor" if isinstance(item, Tensor) else "array"
    return _Held(kind, item.dtype.name, tuple(item.shape), digest)


def _choose_writers(
    held: Sequence[Mapping[str, _Held]], leader: int
) -> dict[tuple[str, _Held], tuple[str, int]]:
    """For each distinct content at each path, its name in the shards and the rank to write it."""
    writers: dict[tuple[str, _Held], tuple[str, int]] = {}
    for rank in (leader, *range(len(held))):
        for at, item in held[rank].items():
            # No path holds a bare %, so no other entry has this name.
            name = key_of(at) if rank == leader else f"{key_of(at)}%rank{rank}"
            writers.setdefault((at, item), (name, rank))
    return writers


def _merged(by_rank: Sequence[Mapping[str, Node]]) -> dict[str, list[Node | None]]:
    """Each path's node on every rank, or just one if all ranks have the same."""
    entries = {}
    for at in dict.fromkeys(at for nodes in by_rank for at in nodes):
        found = [nodes.get(at) for nodes in by_rank]
        entries[at] = found if len(set(map(repr, found))) > 1 else found[:1]  # 1 is not 1.0
    return entries


def _begin(folder: Path) -> str:
    check_replaceable(folder / _manifest.NAME, _manifest.FORMAT, "a checkpoint")
    generation = f"shards-{secrets.token_hex(8)}"
    (folder / generation).mkdir(parents=True)
    sync(folder)
    sync(folder.resolve().parent)
    return generation


def _remove_other_shards(folder: Path, generation: str) -> None:
    """Delete what earlier saves wrote, and nothing that only lies beside it."""
    for other in folder.iterdir():
        is_old = _manifest.GENERATION.fullmatch(other.name) and other.name != generation
        if is_old and not other.is_symlink():
            with contextlib.suppress(OSError):
                for item in other.iterdir():
                    if _manifest.SHARD.fullmatch(f"{other.name}/{item.name}"):
                        item.unlink()
                    elif item.name.startswith(SCRATCH_PREFIX):
                        shutil.rmtree(item)
                other.rmdir()
