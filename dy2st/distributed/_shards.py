"""The shard files of a checkpoint: each holds the blocks that one rank wrote."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2st.distributed._manifest import Manifest, Piece, SavedTensor, ShardFile
from dy2st.formats.archive import from_pairs, write_archive
from dy2st.formats.tensor_file import FormatError, TensorFile
from dy2st_core.ir.layout import Region
from dy2st_core.sharding.fingerprints import checksum
from dy2st_core.sharding.plan import index_of, overlap, relative

# Blocks are stored in pieces of about this size, so that a reader can check just what it needs.
_PIECE_BYTES = 4 << 20


def write_shard(
    folder: Path, file: str, blocks: Mapping[str, tuple[Region, NDArray[Any]]]
) -> tuple[ShardFile, dict[str, list[Piece]]]:
    """Write one rank's blocks. Returns what the manifest must say of them."""
    arrays: dict[str, NDArray[Any]] = {}
    pieces: dict[str, list[Piece]] = {}
    for key, (region, block) in blocks.items():
        for part, rows in _in_pieces(region, np.asarray(block, order="C")):
            name = f"{key}@{len(pieces.setdefault(key, []))}"
            arrays[name] = rows
            pieces[key].append(Piece(file, name, part, checksum(rows)))
    write_archive(folder / file, arrays, None)
    with open(folder / file, "rb") as stream:
        length = stream.read(8)
        header = length + stream.read(int.from_bytes(length, "little"))
    return ShardFile((folder / file).stat().st_size, len(header), zlib.crc32(header)), pieces


def _in_pieces(region: Region, block: NDArray[Any]) -> Iterator[tuple[Region, NDArray[Any]]]:
    if block.nbytes <= _PIECE_BYTES:
        yield region, block
        return
    step = max(1, _PIECE_BYTES * len(block) // block.nbytes)
    for start in range(0, len(block), step):
        rows, first = block[start : start + step], region[0][0] + start
        yield ((first, first + len(rows)), *region[1:]), rows


class ShardReader:
    """Reads regions of a checkpoint's tensors, and checks every byte that it reads."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._files, self._tensors = folder, manifest.files, manifest.tensors
        self._opened: dict[str, TensorFile] = {}
        self._streams = contextlib.ExitStack()
        for name, file in manifest.files.items():
            if not (folder / name).is_file():
                raise FileNotFoundError(f"Cannot load {folder / name}: this shard is missing.")
            if (size := (folder / name).stat().st_size) != file.size:
                cause = "truncated" if size < file.size else "altered"
                raise self._damaged(name, f"it was {cause}: it has {size} bytes, not {file.size}")

    def read(self, key: str, region: Region) -> NDArray[Any]:
        """One region of a tensor."""
        entry = self._tensors[key]
        block = np.empty([stop - start for start, stop in region], entry.dtype)
        filled = np.zeros(block.shape, bool)
        for piece in entry.pieces:
            if (common := overlap(piece.region, region)) is not None:
                source = self._piece(key, entry, piece)[index_of(relative(common, piece.region))]
                target = index_of(relative(common, region))
                block[target], filled[target] = source, True
        if not filled.all():
            raise self._damaged("manifest.json", f"it lists no data for a part of {key!r}")
        return block

    def _piece(self, key: str, entry: SavedTensor, piece: Piece) -> NDArray[Any]:
        try:
            array = self._open(piece.file).read(piece.name)
            array = from_pairs(array) if entry.dtype == "complex128" else array
        except KeyError:
            raise self._damaged(piece.file, f"it is damaged: it lacks {key!r}") from None
        except FormatError as error:
            raise self._damaged(piece.file, str(error)) from None
        shape = tuple(stop - start for start, stop in piece.region)
        found = array.dtype.name, array.shape, checksum(array)
        if found != (entry.dtype, shape, piece.checksum):
            raise self._damaged(piece.file, f"{key!r} was altered: its checksum does not match")
        return array

    def _open(self, name: str) -> TensorFile:
        if name not in self._opened:
            stream = self._streams.enter_context((self._folder / name).open("rb"))
            file = self._files[name]
            if zlib.crc32(stream.read(file.header_size)) != file.header_checksum:
                raise self._damaged(name, "its header was altered: the checksum does not match")
            stream.seek(0)
            self._opened[name] = TensorFile(stream)
        return self._opened[name]

    def close(self) -> None:
        self._streams.close()

    def _damaged(self, name: str, cause: str) -> ValueError:
        return ValueError(f"Cannot load {self._folder / name}: {cause}.")


def whole(shape: Sequence[Any]) -> Region:
    """The region that covers a tensor."""
    return tuple((0, size) for size in shape)
