"""The manifest of a sharded checkpoint: a node for each entry, and where each block lies."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dy2st._nested import leaves
from dy2st.formats.archive import read_document, write_document
from dy2st.formats.tensor_file import FormatError
from dy2st.formats.tree import is_storable, plain_node
from dy2st.tensor import Tensor
from dy2st_core.ir.dtypes import named
from dy2st_core.ir.layout import Region

NAME = "manifest.json"
FORMAT, VERSION = "dy2st.checkpoint", 2
# The folder of one save's shards. Nothing else in a checkpoint's folder is ever read or deleted.
GENERATION = re.compile(r"shards-[0-9a-f]{16}")
SHARD = re.compile(GENERATION.pattern + r"/rank-\d{1,9}\.safetensors")

_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|bfloat16|float(16|32|64)|complex(64|128)")


# One key, which says what is there: "tensor" or "array" and the name of its data; "value" and a
# state file's node; "dict" and the nodes of its keys; or "list" or "tuple" and its length.
Node: TypeAlias = dict[str, Any]
Data: TypeAlias = Tensor | NDArray[Any]

ROOT = ""


def path_of(parent: str, name: object) -> str:
    """Escaped, so that two entries never share a path."""
    return f"{parent}/{str(name).replace('%', '%25').replace('/', '%2F')}"


def key_of(path: str) -> str:
    """The path as errors and shards give it."""
    return path.removeprefix("/")


def names_in(value: Any) -> Iterable[Any] | None:
    """The keys or indices of a container that is saved item by item; None for anything else."""
    if isinstance(value, Mapping):
        return list(value)
    holds_data = isinstance(value, (list, tuple)) and any(
        isinstance(leaf, (Tensor, np.ndarray)) for leaf in leaves(value)
    )
    return range(len(value)) if holds_data else None


def describe(state: Mapping[Any, Any]) -> tuple[dict[str, Node], dict[str, Data]]:
    """The nodes of all but the tensors and arrays, and those themselves, by path."""
    nodes: dict[str, Node] = {}
    data: dict[str, Data] = {}

    def visit(value: Any, path: str) -> None:
        if path in nodes or path in data:
            raise ValueError(f"Two entries of the state dict are both called {key_of(path)!r}.")
        if isinstance(value, np.ndarray) and not is_storable(value.dtype):
            raise TypeError(f"Cannot save {key_of(path)!r}: it is an array of {value.dtype}.")
        if isinstance(value, (Tensor, np.ndarray)):
            data[path] = value
        elif (names := names_in(value)) is None:
            nodes[path] = {"value": plain_node(value, repr(key_of(path)))}
        else:
            if isinstance(value, Mapping):
                nodes[path] = {"dict": [_key_node(name) for name in names]}
            else:
                nodes[path] = {"list" if isinstance(value, list) else "tuple": len(value)}
            for name in names:
                visit(value[name], path_of(path, name))

    visit(state, ROOT)
    return nodes, data


def _key_node(name: object) -> Any:
    """A key that would not come back with the same text is stored as that text."""
    if type(name) is tuple and all(type(part) in (int, str) for part in name):
        return plain_node(name, "a key")
    if isinstance(name, np.integer):
        return int(name)
    is_plain = type(name) in (str, int, float, bool, bytes, type(None))
    return plain_node(name, "a key") if is_plain else str(name)


@dataclass(frozen=True)
class Piece:
    """A region of a tensor, stored in `file` under `name`."""

    file: str
    name: str
    region: Region
    checksum: int


@dataclass(frozen=True)
class SavedTensor:
    """One saved tensor."""

    dtype: str
    shape: tuple[int, ...]
    pieces: list[Piece]


@dataclass(frozen=True)
class ShardFile:
    """One rank's file: its size, and the size and checksum of its safetensors header."""

    size: int
    header_size: int
    header_checksum: int


@dataclass(frozen=True)
class Manifest:
    """`entries` has each path's node: one if all `ranks` saved the same, or else each rank's."""

    tensors: dict[str, SavedTensor]
    files: dict[str, ShardFile]
    ranks: int | None  # Version 1 does not say.
    entries: dict[str, list[Node | None]]


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Put the manifest in place, which is what commits a save."""
    write_document(folder / NAME, FORMAT, VERSION, asdict(manifest))


def read_manifest(folder: Path) -> Manifest:
    """The manifest, checked. Raises FormatError with the cause."""
    foreign = "it is not the manifest of a dy2st checkpoint"
    document = read_document(folder / NAME, FORMAT, VERSION, foreign)
    try:
        files = {name: ShardFile(**fields) for name, fields in document["files"].items()}
        tensors = {key: _saved_tensor(**fields) for key, fields in document["tensors"].items()}
        if "values" in document:
            manifest = Manifest(tensors, files, None, _from_version_1(tensors, document["values"]))
        else:
            manifest = Manifest(tensors, files, document["ranks"], document["entries"])
        _validate(manifest)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise FormatError("it is damaged: its entries make no sense") from None
    return manifest


def _from_version_1(
    tensors: dict[str, SavedTensor], values: dict[str, Any]
) -> dict[str, list[Node | None]]:
    """Version 1 lists only leaves, so containers are told from their paths, whose keys are text."""
    nodes: dict[str, Node] = {f"/{key}": {"tensor": key} for key in tensors}
    nodes |= {f"/{key}": {"value": plain_node(value, key)} for key, value in values.items()}
    names: dict[str, dict[str, None]] = {ROOT: {}}
    with_tensors = set()
    for path, node in nodes.items():
        while path:
            path, _, name = path.rpartition("/")
            names.setdefault(path, {})[name.replace("%2F", "/").replace("%25", "%")] = None
            if "tensor" in node:
                with_tensors.add(path)
    for path, keys in names.items():
        is_list = path and path in with_tensors and set(keys) == set(map(str, range(len(keys))))
        nodes[path] = {"list": len(keys)} if is_list else {"dict": list(keys)}
    return {path: [node] for path, node in nodes.items()}


def _saved_tensor(dtype: str, shape: list[int], pieces: list[dict[str, Any]]) -> SavedTensor:
    return SavedTensor(dtype, tuple(shape), [_piece(**fields) for fields in pieces])


def _piece(file: str, name: str, region: list[list[int]], checksum: int) -> Piece:
    return Piece(file, name, tuple((start, stop) for start, stop in region), checksum)


def _validate(manifest: Manifest) -> None:
    for name, file in manifest.files.items():
        if not SHARD.fullmatch(name) or not _ascending(0, file.header_size, file.size):
            raise ValueError(name)
    stored = sum(file.size for file in manifest.files.values())
    for key, entry in manifest.tensors.items():
        if not _DTYPE.fullmatch(entry.dtype) or not all(_ascending(0, n) for n in entry.shape):
            raise ValueError(key)
        for piece in entry.pieces:
            spans = zip(piece.region, entry.shape, strict=True)
            is_inside = all(_ascending(0, *span, size) for span, size in spans)
            if not (is_inside and piece.file in manifest.files and isinstance(piece.name, str)):
                raise ValueError(key)
        covered = sum(math.prod(stop - start for start, stop in p.region) for p in entry.pieces)
        if covered != math.prod(entry.shape) or covered * named(entry.dtype).itemsize > stored:
            raise ValueError(key)
    for path, nodes in manifest.entries.items():
        is_whole = isinstance(nodes, list) and len(nodes) in (1, manifest.ranks)
        if not is_whole or not all(node is None or _is_sound(node, manifest) for node in nodes):
            raise ValueError(path)


def _is_sound(node: Node, manifest: Manifest) -> bool:
    ((kind, body),) = node.items()
    if kind in ("tensor", "array"):
        return body in manifest.tensors
    if kind in ("list", "tuple"):
        return _ascending(0, body, len(manifest.entries))
    if kind == "dict":
        return isinstance(body, list) and not any(isinstance(key, list) for key in body)
    return kind == "value"


def _ascending(*numbers: int) -> bool:
    return all(type(number) is int for number in numbers) and list(numbers) == sorted(numbers)
