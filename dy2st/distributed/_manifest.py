"""The manifest of a sharded checkpoint: what it holds, and where each block lies."""

from __future__ import annotations

import math
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dy2st.distributed._entries import ROOT, Node
from dy2st.formats.archive import FormatError
from dy2st.formats.document import read_document, write_document
from dy2st.formats.tree import plain_node
from dy2st_core.ir.layout import Region

NAME = "manifest.json"
FORMAT, VERSION = "dy2st.checkpoint", 2
# The folder of one save's shards. Nothing else in a checkpoint's folder is ever read or deleted.
GENERATION = re.compile(r"shards-[0-9a-f]{16}")
SHARD = re.compile(GENERATION.pattern + r"/rank-\d{1,9}\.safetensors")

_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")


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
        sizes = (file.header_size, file.size)
        if not SHARD.fullmatch(name) or not _ascending(0, *sizes):
            raise ValueError(name)
    stored = sum(file.size for file in manifest.files.values())
    for key, entry in manifest.tensors.items():
        if not _DTYPE.fullmatch(entry.dtype) or not all(_ascending(0, n) for n in entry.shape):
            raise ValueError(key)
        for piece in entry.pieces:
            spans = zip(piece.region, entry.shape, strict=True)
            if not all(_ascending(0, *span, size) for span, size in spans):
                raise ValueError(key)
            if piece.file not in manifest.files or not isinstance(piece.name, str):
                raise ValueError(key)
        covered = sum(math.prod(stop - start for start, stop in p.region) for p in entry.pieces)
        if covered != math.prod(entry.shape) or covered * np.dtype(entry.dtype).itemsize > stored:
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
