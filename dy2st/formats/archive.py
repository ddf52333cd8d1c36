"""Files that are versioned and checksummed.

An *archive* is a safetensors file of named arrays, with a JSON description. A *document* is a JSON
file that names its format.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from dy2st.formats.atomic import replacing
from dy2st.formats.tensor_file import FormatError, TensorFile

# Version 2 adds complex128. A file that holds none says 1, so that earlier releases open it.
VERSION = 2

# Three keys mark a file as ours, so that damage to one cannot pass it off as a plain file.
_VERSION_KEY, _CONTENTS_KEY, _CHECKSUMS_KEY = "dy2st.version", "dy2st.contents", "dy2st.checksums"
_PAIRS_KEY = "dy2st.complex128"


def write_archive(
    target: str | os.PathLike[str] | IO[bytes], arrays: Mapping[str, NDArray[Any]], contents: Any
) -> None:
    """Store `arrays` and the JSON data `contents` in a stream; or at a path, atomically."""
    import safetensors.numpy

    # safetensors copies memory as it lies, whatever the strides say.
    packed = {key: np.asarray(x, _little_endian(x.dtype), order="C") for key, x in arrays.items()}
    text = json.dumps(contents, allow_nan=False, separators=(",", ":"))
    metadata = {
        _VERSION_KEY: "1",
        _CONTENTS_KEY: text,
        _CHECKSUMS_KEY: json.dumps(_checksums(packed, text), separators=(",", ":")),
    }
    if paired := [name for name, array in packed.items() if array.dtype == np.complex128]:
        packed |= {name: packed[name][..., None].view(np.float64) for name in paired}
        metadata |= {_VERSION_KEY: "2", _PAIRS_KEY: json.dumps(paired)}
    if not isinstance(target, (str, os.PathLike)):
        data = safetensors.numpy.save(packed, metadata)
        # A raw stream may take only a part of what it is given.
        rest = memoryview(data)
        while rest and (count := target.write(rest)) is not None:
            rest = rest[count:]
        return
    with replacing(target) as scratch:
        try:
            safetensors.numpy.save_file(packed, scratch, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"Cannot save to {target}, which is unchanged: {error}") from None


def _little_endian(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype.newbyteorder("<") if dtype.byteorder == ">" else dtype


def from_pairs(pairs: NDArray[Any]) -> NDArray[Any]:
    """safetensors has no complex128, so it is stored as float64 with a last dim of 2."""
    if pairs.dtype != np.float64 or pairs.shape[-1:] != (2,):
        raise FormatError("its complex numbers are damaged")
    return pairs.view(np.complex128)[..., 0].copy()


def read_archive(stream: IO[bytes], alone: bool = True) -> tuple[dict[str, NDArray[Any]], Any]:
    """Return a file's arrays, and its contents, which are None for a plain safetensors file."""
    file = TensorFile(stream, alone)
    metadata = file.metadata
    if not metadata.keys() & {_VERSION_KEY, _CONTENTS_KEY, _CHECKSUMS_KEY}:
        return file.read_all(), None
    version = metadata.get(_VERSION_KEY, "")
    check_version(int(version) if re.fullmatch("[1-9][0-9]{0,7}", version) else None, VERSION)
    arrays = file.read_all()
    try:
        for name in json.loads(metadata[_PAIRS_KEY]) if version != "1" else ():
            arrays[name] = from_pairs(arrays[name])
        text, recorded = metadata[_CONTENTS_KEY], json.loads(metadata[_CHECKSUMS_KEY])
        _compare(_checksums(arrays, text), recorded["contents"], dict(recorded["arrays"]))
        return arrays, json.loads(text)
    except FormatError:
        raise
    except (KeyError, TypeError, ValueError, RecursionError):
        raise FormatError("its header is damaged") from None


def check_version(version: object, newest: int) -> None:
    if type(version) is not int or version < 1:
        raise FormatError("its format version is damaged")
    if version > newest:
        raise FormatError(
            f"it has format version {version}, and this dy2st reads up to {newest}. Upgrade dy2st"
        )


def _checksums(arrays: Mapping[str, NDArray[Any]], text: str) -> dict[str, Any]:
    by_name = {name: _checksum(array) for name, array in arrays.items()}
    return {"contents": zlib.crc32(text.encode()), "arrays": by_name}


def _checksum(array: NDArray[Any]) -> int:
    description = f"{array.dtype.name}{list(array.shape)}"
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, zlib.crc32(description.encode()))


def _compare(found: Mapping[str, Any], contents: object, arrays: Mapping[str, object]) -> None:
    if found["contents"] != contents:
        raise FormatError("its header was altered: the checksum does not match")
    for name in sorted(found["arrays"].keys() | arrays.keys()):
        if found["arrays"].get(name) != arrays.get(name):
            raise FormatError(f"the entry {name!r} was altered: its checksum does not match")


def write_document(path: Path, format: str, version: int, contents: dict[str, Any]) -> None:
    """Replace the file at `path`, atomically."""
    document = {"format": format, "version": version, "checksum": checksum(contents)} | contents
    # It names the files beside it. Through a link, it would spoil the set in another folder.
    with replacing(path, through_link=False) as scratch:
        scratch.write_text(json.dumps(document, separators=(",", ":")), "ascii")


def check_replaceable(path: Path, format: str, what: str) -> None:
    """Raise if `path` holds something else than such a document, whole or damaged.

    The user named only its folder or its prefix, and may not know that a save writes there.
    """
    text = path.read_bytes() if path.exists() else b""
    opening = f'{{"format":"{format}"'.encode()
    if opening.startswith(text[: len(opening)]):
        return
    with contextlib.suppress(ValueError, RecursionError, AttributeError):
        if json.loads(text).get("format") == format:
            return
    raise FileExistsError(
        f"Cannot save {what} there: it would replace {path}, which is not part of one. "
        "Choose another path, or move that file."
    )


def read_document(path: Path, format: str, newest: int, foreign: str) -> dict[str, Any]:
    """The contents, checked. `foreign` is the cause to give for a file of another format."""
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise FormatError("it is truncated or damaged: it is not JSON") from None
    if not isinstance(document, dict) or document.pop("format", None) != format:
        raise FormatError(foreign)
    check_version(document.pop("version", None), newest)
    if document.pop("checksum", None) != checksum(document):
        raise FormatError("it was altered: its checksum does not match")
    return document


def checksum(contents: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(contents, sort_keys=True, separators=(",", ":")).encode())
