"""The weights file: plain safetensors, laid out so that C reads it with no parser."""

from __future__ import annotations

import functools
import json
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2st.formats.atomic import replacing
from dy2st.formats.tensor_file import code_of
from dy2st_core.ir.dtypes import COMPLEX128, FLOAT64

_UNKNOWN_CRC = "--------"


class WeightsFile:
    """Only the data and their CRC-32 differ between two files of one model."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        # The widest first, so that each is aligned for readers that map the file.
        self.arrays = dict(sorted(arrays.items(), key=lambda item: -item[1].itemsize))
        entries: dict[str, Any] = {"__metadata__": {"crc32": _UNKNOWN_CRC}}
        start = 0
        for name, array in self.arrays.items():
            is_paired = array.dtype == COMPLEX128  # which the format lacks
            entries[name] = {
                "dtype": code_of(FLOAT64 if is_paired else array.dtype),
                "shape": [*array.shape, *[2] * is_paired],
                "data_offsets": [start, start := start + array.nbytes],
            }
        text = json.dumps(entries, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        self.header = len(text).to_bytes(8, "little") + text
        self.crc_at = self.header.index(_UNKNOWN_CRC.encode())

    def _pieces(self) -> Iterator[memoryview]:
        return (
            np.ascontiguousarray(x).reshape(-1).view(np.uint8).data for x in self.arrays.values()
        )

    @functools.cached_property
    def crc(self) -> str:
        return f"{functools.reduce(lambda crc, data: zlib.crc32(data, crc), self._pieces(), 0):08x}"

    def write(self, path: Path) -> None:
        with replacing(path) as scratch, scratch.open("wb") as file:
            file.write(self.header.replace(_UNKNOWN_CRC.encode(), self.crc.encode(), 1))
            file.writelines(self._pieces())

    def crc_in(self, path: Path) -> str:
        """What another file of any exported model says of its data."""
        with path.open("rb") as file:
            file.seek(self.crc_at)
            return file.read(len(_UNKNOWN_CRC)).decode("ascii", "replace")
