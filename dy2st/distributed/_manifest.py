"""The manifest of a sharded checkpoint: what it holds, and where each block lies."""

from __future__ import annotations

import math
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dy2st.tensor.files.archive import FormatError
from dy2st.tensor.files.document import read_document, write_document
from dy2st_core.ir.layout import Region

NAME = "manifest.json"
FORMAT, VERSION = "dy2st.checkpoint", 1
# The folder of one save's shards. Nothing else in a checkpoint's folder is ever read or deleted.
GENERATION = re.compile(r"shards-[0-9a-f]{16}")

_SHARD = re.compile(GENERATION.pattern + r"/rank-\d{1,9}\.safetensors")
_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")


@dataclass(frozen=True)
class Piece:
    """A region of a tensor, stored in `file` under `name`."""

    file: str
    name: str
    region: Region
    checksum: int


@dataclass(frozen=True)
class Entry:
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
    """`values` holds what is not a tensor."""

    tensors: dict[str, Entry]
    files: dict[str, ShardFile]
    values: dict[str, Any]


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Put the manifest in place, which is what commits a save."""
    write_document(folder / NAME, FORMAT, VERSION, asdict(manifest))


def read_manifest(folder: Path) -> Manifest:
    """The manifest, checked. Raises FormatError with the cause."""
    foreign = "it is not the manifest of a dy2st checkpoint"
    document = read_document(folder / NAME, FORMAT, VERSION, foreign)
    try:
        files = {name: ShardFile(**fields) for name, fields in document["files"].items()}
        tensors = {key: _entry(**fields) for key, fields in document["tensors"].items()}
        manifest = Manifest(tensors, files, dict(document["values"]))
        _validate(manifest)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise FormatError("it is damaged: its entries make no sense") from None
    return manifest


def _entry(dtype: str, shape: list[int], pieces: list[dict[str, Any]]) -> Entry:
    return Entry(dtype, tuple(shape), [_piece(**fields) for fields in pieces])


def _piece(file: str, name: str, region: list[list[int]], checksum: int) -> Piece:
    return Piece(file, name, tuple((start, stop) for start, stop in region), checksum)


def _validate(manifest: Manifest) -> None:
    for name, file in manifest.files.items():
        sizes = (file.header_size, file.size)
        if not _SHARD.fullmatch(name) or not _ascending(0, *sizes):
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


def _ascending(*numbers: int) -> bool:
    return all(type(number) is int for number in numbers) and list(numbers) == sorted(numbers)
