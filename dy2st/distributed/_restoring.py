"""Reading a checkpoint into a state dict, in two steps: what can fail, then what changes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from pathlib import Path
from typing import Any

import numpy as np

from dy2st.distributed import _manifest
from dy2st.distributed._manifest import ROOT, Node, key_of, names_in, path_of
from dy2st.distributed._shards import ShardReader, whole
from dy2st.formats.tensor_file import FormatError
from dy2st.formats.tree import plain_value
from dy2st.optimizer._identities import is_identity, matched_keys
from dy2st.tensor import Tensor
from dy2st.tensor.engine.device_dispatch import loaded, where_is
from dy2st.tensor.engine.stored_casts import array_for
from dy2st_core.ir import Array
from dy2st_core.ir.dtypes import is_supported
from dy2st_core.ops.layout import move
from dy2st_core.runtime import mpi
from dy2st_core.runtime.cuda.devices import transfer

# Makes the changes to one entry, and gives what its container must then hold.
Commit = Callable[[], Any]


def prepare_restore(state: MutableMapping[Any, Any], folder: Path) -> Commit:
    """Read and check all that this rank needs. `state` is unchanged until the result is called."""
    file = folder / _manifest.NAME
    if not file.is_file():
        raise FileNotFoundError(f"Cannot load {file}: it is missing, so there is no checkpoint.")
    try:
        manifest = _manifest.read_manifest(folder)
        with contextlib.closing(ShardReader(folder, manifest)) as reader:
            return _Restorer(manifest, reader).restore_root(state)
    except FormatError as error:
        raise ValueError(f"Cannot load {file}: {error}.") from None


def _content(node: Node) -> object:
    """Equal for two nodes that hold the same. The order of a dict's keys does not count."""
    return frozenset(map(repr, node["dict"])) if "dict" in node else repr(node)


def _filled(holder: Any, items: Mapping[Any, Any]) -> Any:
    for name, item in items.items():
        holder[name] = item
    return holder


class _Restorer:
    def __init__(self, manifest: _manifest.Manifest, reader: ShardReader) -> None:
        self._manifest, self._reader = manifest, reader

    def restore_root(self, state: MutableMapping[Any, Any]) -> Commit:
        entries = self._manifest.entries
        if state and not any(path_of(ROOT, name) in entries for name in state):
            own = [key_of(path) for path in entries if path.count("/") == 1]
            raise FormatError(f"it has no entry {next(iter(state))!r}, but keys such as {own[:3]}")
        return self._restore(state, ROOT)

    def _restore(self, target: Any, path: str) -> Commit:
        if isinstance(target, Tensor):
            return self._restore_tensor(target, path)
        if names := names_in(target):
            return self._restore_items(target, path, names)
        if names is not None and path not in self._manifest.entries and not self._manifest.ranks:
            return lambda: target  # Version 1 kept no trace of an empty dict.
        node = self._node(path)
        value = self._build({"array": node["tensor"]} if "tensor" in node else node, path)
        if not (isinstance(target, MutableMapping) and isinstance(value, dict)):
            return lambda: value

        return lambda: _filled(target, value)

    def _restore_items(self, holder: Any, path: str, names: Iterable[Any]) -> Commit:
        # In one order on every rank, since a tensor that changes its layout may talk.
        paths = self._saved_paths(holder, path, sorted(names, key=str))
        commits = {name: self._restore(holder[name], at) for name, at in paths.items()}
        if not isinstance(holder, (MutableMapping, list, tuple)):
            for name in commits:
                if not isinstance(holder[name], (Tensor, MutableMapping)):
                    key = key_of(path_of(path, name))
                    raise TypeError(f"Cannot load {key!r} into a {type(holder).__name__}.")

        def commit() -> Any:
            new = {n: item for n, make in commits.items() if (item := make()) is not holder[n]}
            if new and isinstance(holder, tuple):
                items = [new.get(index, item) for index, item in enumerate(holder)]
                return getattr(holder, "_make", tuple)(items)
            return _filled(holder, new)

        return commit

    def _saved_paths(self, holder: Any, path: str, names: list[Any]) -> dict[Any, str]:
        """An optimizer's entries go to their own parameters, in whatever order those are listed."""
        paths = {name: path_of(path, name) for name in names}
        identities = {paths.pop(name): holder[name] for name in names if is_identity(name)}
        if not identities:
            return paths
        beside = (at for at in self._manifest.entries if at.rpartition("/")[0] == path)
        saved = {at: self._build(self._node(at), at) for at in beside if is_identity(at)}
        matched = matched_keys(list(paths.values()), identities, saved)
        return {name: matched[at] for name, at in paths.items()}

    def _restore_tensor(self, target: Tensor, path: str) -> Commit:
        key, node = key_of(path), self._node(path, is_shared=target.is_dist())
        if (name := node.get("tensor", node.get("array"))) is None:
            raise FormatError(f"it has no entry {key!r} of that kind")
        entry = self._manifest.tensors[name]
        if entry.shape != target._type.shape:
            saved = list(entry.shape)
            raise FormatError(f"{key!r} has shape {saved} there, and {target.shape} here")
        layout = target._layout
        reduced = layout and layout.reduced()
        if reduced is None:
            block = self._reader.read(name, whole(entry.shape))
        elif reduced.mesh.contains(mpi.rank()):
            block = self._reader.read(name, reduced.region(entry.shape, mpi.rank()))
        else:
            block = np.empty(0, entry.dtype)
        block = transfer(array_for(target, key, block), where_is(target._peek()))
        value = Array(block, target._type, reduced)

        def commit() -> Tensor:
            target._assign(value if reduced == layout else move(value, layout))
            return target

        return commit

    def _build(self, node: Node, path: str) -> Any:
        """A new copy of all that was saved at `path`."""
        ((kind, body),) = node.items()
        if kind == "value":
            return plain_value(body)
        if kind in ("tensor", "array"):
            array = self._reader.read(body, whole(self._manifest.tensors[body].shape))
            is_tensor = kind == "tensor" and is_supported(array.dtype)
            return Tensor._wrap(loaded(Array(array))) if is_tensor else array
        names = map(plain_value, body) if kind == "dict" else range(body)
        paths = ((name, path_of(path, name)) for name in names)
        items: Mapping[Any, Any] = {n: self._build(self._node(at), at) for n, at in paths}
        return items if kind == "dict" else (list if kind == "list" else tuple)(items.values())

    def _node(self, path: str, is_shared: bool = False) -> Node:
        """What this rank saved at `path`; or else what all ranks agreed on."""
        nodes = self._manifest.entries.get(path, [])
        if len(nodes) == mpi.world_size() and not is_shared and (own := nodes[mpi.rank()]):
            return own
        saved = [node for node in nodes if node is not None]
        if not saved:
            raise FormatError(f"it has no entry {key_of(path)!r}")
        if len({_content(node) for node in saved}) > 1:
            what = repr(key_of(path)) if path else "the list of keys"
            reader = "a distributed tensor" if is_shared else f"a job of {mpi.world_size()}"
            raise FormatError(
                f"{what} differs among the {len(nodes)} ranks that saved it, so {reader} has no "
                f"right value for it. Ask for other entries only, or load it on {len(nodes)} ranks "
                "into a plain value"
            )
        return saved[0]
