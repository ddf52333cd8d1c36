"""The weights file: plain safetensors, laid out so that C reads it with no parser."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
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

    def write(self, path: Path) -> None:
        with replacing(path) as scratch, scratch.open("wb") as file:
            file.write(self.header)
            crc = 0
            for array in self.arrays.values():
                data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
                file.write(data)
                crc = zlib.crc32(data, crc)
            file.seek(self.crc_at)
            file.write(b"%08x" % crc)
