"""MNIST and Fashion-MNIST, from IDX files."""

from __future__ import annotations

import contextlib
import gzip
import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2st.formats.tensor_file import FormatError
from dy2st.vision.datasets._packed import File, Packed, Transform, located, not_a, reading

_KINDS = {b"\0\0\x08\x01": "labels", b"\0\0\x08\x03": "images"}  # bytes, in one dim or three
_CHUNK = 1 << 24


def _read_idx(path: str, kind: str) -> NDArray[Any]:
    with reading(path), contextlib.ExitStack() as files:
        stream: Any = files.enter_context(open(path, "rb"))
        if stream.peek(2).startswith(b"\x1f\x8b"):
            stream = files.enter_context(gzip.GzipFile(fileobj=stream))
        if (magic := stream.read(4)) not in _KINDS:
            raise not_a(f"an IDX file of {kind}", magic + stream.read(60))
        if _KINDS[magic] != kind:
            raise FormatError(f"it holds {_KINDS[magic]}, and not {kind}")
        if len(header := stream.read(4 * magic[3])) < 4 * magic[3]:
            raise EOFError("it ends in its header")
        shape = struct.unpack(f">{magic[3]}I", header)
        # By chunks, so that neither a false header nor a false body takes the memory.
        data, size = bytearray(), math.prod(shape)
        while len(data) <= size and (chunk := stream.read(_CHUNK)):
            data += chunk
        if len(data) != size or not all(shape[1:]):
            found = "more" if len(data) > size else f"only {len(data)}"
            raise EOFError(f"its header promises {list(shape)} bytes, and it has {found}")
        return np.frombuffer(data, np.uint8).reshape(shape)


class MNIST(Packed):
    """Digits of 28 x 28 pixels, each with a label of shape `[1]`, from IDX files or their gzips.

    Nothing is downloaded: with no paths, the files must be in Paddle's cache.
    """

    NAME = "mnist"

    def __init__(
        self,
        image_path: File = None,
        label_path: File = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, transform, backend)
        part = "train" if self.mode == "train" else "t10k"
        self.image_path = located(
            image_path, "image_path", self.NAME, f"{part}-images-idx3-ubyte.gz"
        )
        self.label_path = located(
            label_path, "label_path", self.NAME, f"{part}-labels-idx1-ubyte.gz"
        )
        self.images = _read_idx(self.image_path, "images")
        self.labels = _read_idx(self.label_path, "labels").astype(np.int64)[:, None]
        if len(self.images) != len(self.labels):
            raise ValueError(
                f"{self.image_path!r} has {len(self.images)} images, "
                f"but {self.label_path!r} has {len(self.labels)} labels."
            )

    def _array(self, index: int) -> NDArray[Any]:
        return np.array(self.images[index], np.float32)  # so Paddle's `ToTensor` does not scale it


class FashionMNIST(MNIST):
    """Pictures of clothes, in MNIST's format."""

    NAME = "fashion-mnist"
