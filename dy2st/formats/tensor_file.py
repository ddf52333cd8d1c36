"""A safetensors file, read one array at a time into memory that the array owns.

The library's readers copy a whole file twice over, or map it. A map counts towards the peak as the
copies do, takes no file object, and kills the process if the file is cut short meanwhile.
"""

from __future__ import annotations

import json
import math
import os
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dy2st_core.ir.dtypes import BOOL, DType, is_bfloat16, named

_DTYPES = {"BOOL": "bool", "BF16": "bfloat16", "C64": "<c8"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}"
    for kind in "uif"
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
}
_LONGEST_HEADER = 100_000_000  # as the format has it
_CHUNK_BYTES = 1 << 22  # A stream that unpacks makes a copy of all that it is asked for.


class FormatError(ValueError):
    """A file's contents cannot be loaded. The caller adds the file's name."""


def code_of(dtype: DType) -> str:
    """What a header calls a dtype."""
    name = "bfloat16" if is_bfloat16(dtype) else "bool" if dtype == BOOL else dtype.str
    return next(code for code, each in _DTYPES.items() if each == name.replace("|", "<"))


def _damaged(cause: str) -> FormatError:
    return FormatError(f"it is truncated or damaged ({cause})")


def bytes_left(stream: IO[bytes]) -> int:
    start = stream.tell()
    stream.seek(0, os.SEEK_END)
    end = stream.tell()
    stream.seek(start)
    return end - start


class _Entry(NamedTuple):
    start: int
    stop: int
    dtype: DType
    shape: list[int]


class TensorFile:
    """The file that begins where `stream` stands. If `alone`, nothing may come after it."""

    def __init__(self, stream: IO[bytes], alone: bool = True) -> None:
        left, length = bytes_left(stream) - 8, int.from_bytes(stream.read(8), "little")
        if length > min(left, _LONGEST_HEADER):
            raise _damaged("its header is longer than it")
        try:
            header = json.loads(stream.read(length))
            self.metadata: dict[str, str] = header.pop("__metadata__", None) or {}
            if not all(isinstance(text, str) for text in self.metadata.values()):
                raise TypeError
            self._entries = {name: _entry(name, fields) for name, fields in header.items()}
        except FormatError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
            raise _damaged("its header is not that of a safetensors file") from None
        self._stream, self._origin, size = stream, stream.tell(), 0
        self.names = list(self._entries)
        self._stored = sorted(self.names, key=lambda name: self._entries[name][:2])
        for name in self._stored:
            if self._entries[name].start != size:
                raise _damaged(f"the place of {name!r} is wrong")
            size = self._entries[name].stop
        if size > left - length or (alone and size < left - length):
            raise _damaged(f"it has {left - length} bytes of data, not {size}")

    def read(self, name: str) -> NDArray[Any]:
        start, _, dtype, shape = self._entries[name]
        try:
            array = np.empty(shape, dtype)
        except ValueError:
            raise FormatError(f"the shape of {name!r} is damaged") from None
        octets = array.reshape(-1).view(np.uint8)
        self._stream.seek(self._origin + start)
        rest = octets.data
        while rest:
            if not (count := self._stream.readinto(rest[:_CHUNK_BYTES])):  # type: ignore[attr-defined]
                raise _damaged("it has become shorter since it was opened")
            rest = rest[count:]
        if dtype == BOOL and octets.max(initial=0) > 1:  # Kernels take a bool for 0 or 1.
            raise FormatError(f"the booleans of {name!r} are damaged")
        return array

    def read_all(self) -> dict[str, NDArray[Any]]:
        """In the header's order. The stream moves only forward, and stops at the file's end."""
        arrays = {name: self.read(name) for name in self._stored}
        return {name: arrays[name] for name in self.names}


def _entry(name: str, fields: dict[str, Any]) -> _Entry:
    code, shape, (start, stop) = fields["dtype"], fields["shape"], fields["data_offsets"]
    if code not in _DTYPES:
        raise FormatError(f"the dtype {code} of {name!r} is not supported")
    dtype = named(_DTYPES[code])
    is_sound = type(shape) is list and len(shape) <= 64
    is_sound = is_sound and all(type(n) is int and n >= 0 for n in (start, stop, *shape))
    if not is_sound or math.prod(shape) * dtype.itemsize != stop - start:
        raise FormatError(f"the shape of {name!r} is damaged")
    return _Entry(start, stop, dtype, shape)
