"""Named arrays and a JSON description in one safetensors file, versioned and checksummed."""

from __future__ import annotations

import json
import os
import re
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2st.formats.atomic import replacing
from dy2st.tensor.engine.dtypes import from_bfloat16

VERSION = 1

# Three keys mark a file as ours, so that damage to one cannot pass it off as a plain file.
_VERSION_KEY, _CONTENTS_KEY, _CHECKSUMS_KEY = "dy2st.version", "dy2st.contents", "dy2st.checksums"

_DTYPES = {"BOOL": "?", "BF16": "<u2", "C64": "<c8"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind in "uif"
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
}


class FormatError(ValueError):
    """A file's contents cannot be loaded. The caller adds the file's name."""


def write_archive(
    path: str | os.PathLike[str], arrays: Mapping[str, NDArray[Any]], contents: Any
) -> None:
    """Store `arrays` and the JSON data `contents` at `path`, atomically."""
    import safetensors.numpy

    # safetensors copies memory as it lies, whatever the strides say.
    packed = {
        name: np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        for name, array in arrays.items()
    }
    text = json.dumps(contents, allow_nan=False, separators=(",", ":"))
    metadata = {
        _VERSION_KEY: str(VERSION),
        _CONTENTS_KEY: text,
        _CHECKSUMS_KEY: json.dumps(_checksums(packed, text), separators=(",", ":")),
    }
    with replacing(path) as scratch:
        try:
            safetensors.numpy.save_file(packed, scratch, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"Cannot save to {path}, which is unchanged: {error}") from None


def read_archive(data: bytes) -> tuple[dict[str, NDArray[Any]], Any]:
    """Return a file's arrays, and its contents, which are None for a plain safetensors file."""
    import safetensors

    try:
        entries = dict(safetensors.deserialize(data))  # type: ignore[no-untyped-call]
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    except (safetensors.SafetensorError, ValueError) as error:
        raise FormatError(f"it is truncated or damaged ({error})") from None
    metadata = header.pop("__metadata__", None) or {}
    arrays = {name: _array(name, entries[name]) for name in header}
    if not metadata.keys() & {_VERSION_KEY, _CONTENTS_KEY, _CHECKSUMS_KEY}:
        return arrays, None
    version = metadata.get(_VERSION_KEY, "")
    check_version(int(version) if re.fullmatch("[1-9][0-9]{0,7}", version) else None, VERSION)
    try:
        text, recorded = metadata[_CONTENTS_KEY], json.loads(metadata[_CHECKSUMS_KEY])
        _compare(_checksums(arrays, text), recorded["contents"], dict(recorded["arrays"]))
        return arrays, json.loads(text)
    except FormatError:
        raise
    except (KeyError, TypeError, ValueError, RecursionError):
        raise FormatError("its header is damaged") from None


def _array(name: str, entry: Mapping[str, Any]) -> NDArray[Any]:
    code = entry["dtype"]
    if code not in _DTYPES:
        raise FormatError(f"the dtype {code} of {name!r} is not supported")
    array = np.frombuffer(entry["data"], _DTYPES[code])
    if code == "BF16":
        array = from_bfloat16(array)
    elif code == "BOOL":  # Kernels take a bool for 0 or 1.
        if array.size and array.view(np.uint8).max() > 1:
            raise FormatError(f"the booleans of {name!r} are damaged")
    try:
        return array.reshape(entry["shape"])
    except (ValueError, OverflowError):
        raise FormatError(f"the shape of {name!r} is damaged") from None


def check_version(version: object, newest: int) -> None:
    if type(version) is not int or version < 1:
        raise FormatError("its format version is damaged")
    if version > newest:
        raise FormatError(
            f"it has format version {version}, and this dy2st reads up to {newest}. Upgrade dy2st"
        )


def _checksums(arrays: Mapping[str, NDArray[Any]], text: str) -> dict[str, Any]:
    return {
        "contents": zlib.crc32(text.encode()),
        "arrays": {name: _checksum(array) for name, array in arrays.items()},
    }


def _checksum(array: NDArray[Any]) -> int:
    description = f"{array.dtype.name}{list(array.shape)}"
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, zlib.crc32(description.encode()))


def _compare(found: Mapping[str, Any], contents: object, arrays: Mapping[str, object]) -> None:
    if found["contents"] != contents:
        raise FormatError("its header was altered: the checksum does not match")
    for name in sorted(found["arrays"].keys() | arrays.keys()):
        if found["arrays"].get(name) != arrays.get(name):
            raise FormatError(f"the entry {name!r} was altered: its checksum does not match")
