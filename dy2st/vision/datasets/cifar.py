"""CIFAR-10 and CIFAR-100, from their "python version"."""

from __future__ import annotations

import io
import os
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2st.formats.pickles import read_pickle
from dy2st.formats.tensor_file import FormatError
from dy2st.vision.datasets._packed import File, Packed, Transform, located, not_a, reading

_PIXELS = 3 * 32 * 32


def _members(path: str, pattern: str) -> Iterator[tuple[str, bytes]]:
    """The files so named in an archive, which is never unpacked, or in a folder."""
    if os.path.isdir(path):
        for file in (*Path(path).glob("*"), *Path(path).glob("*/*")):
            if re.fullmatch(pattern, file.name) and file.is_file():
                yield file.name, file.read_bytes()
        return
    with open(path, "rb") as stream:
        if not tarfile.is_tarfile(stream):
            start = stream.read(64)
            if start.startswith(b"\x1f\x8b"):
                raise FormatError("it is a gzip file that is damaged, or holds no tar archive")
            raise not_a("a tar archive. Pass the archive, or the folder that it unpacks to", start)
        with tarfile.open(fileobj=stream) as archive:
            for member in archive:
                name = member.name.rpartition("/")[2]
                if re.fullmatch(pattern, name) and member.isfile() and not member.issparse():
                    yield name, archive.extractfile(member).read()  # type: ignore[union-attr]
            while archive.fileobj.read(1 << 20):  # gzip's checksum is at its end
                pass


def _batch(name: str, data: bytes, key: str, classes: int) -> tuple[NDArray[Any], NDArray[Any]]:
    try:
        fields = read_pickle(io.BytesIO(data), True, lambda array: array, True)
    except FormatError as error:
        raise FormatError(f"{name} cannot be loaded, since {error}") from None
    if not isinstance(fields, dict):
        raise FormatError(f"{name} is not a dict of images and labels")
    images, labels = (fields.get(k, fields.get(k.encode())) for k in ("data", key))
    if not isinstance(images, np.ndarray) or (images.dtype, images.shape[1:]) != ("u1", (_PIXELS,)):
        raise FormatError(f"the 'data' of {name} is not rows of {_PIXELS} bytes")
    labels = labels.tolist() if isinstance(labels, np.ndarray) else labels
    if not isinstance(labels, list) or len(labels) != len(images):
        raise FormatError(f"{name} does not have {key!r} for its {len(images)} images")
    if not all(isinstance(label, (int, np.integer)) and 0 <= label < classes for label in labels):
        raise FormatError(f"the {key!r} of {name} are not all integers below {classes}")
    return images, np.array(labels, np.int64)


class Cifar10(Packed):
    """Colour images of 32 x 32 pixels in 10 classes, from the archive or its unpacked folder.

    Nothing is downloaded: with no path, the archive must be in Paddle's cache. Its pickles are read
    as data, and run no code.
    """

    _classes, _labels = 10, "labels"
    _batches = {"train": r"data_batch_\d+", "test": "test_batch"}

    def __init__(
        self,
        data_file: File = None,
        mode: str = "train",
        transform: Transform = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        super().__init__(mode, transform, backend)
        archive, pattern = f"cifar-{self._classes}-python.tar.gz", self._batches[self.mode]
        self.data_file = located(data_file, "data_file", "cifar", archive)
        batches = {}
        with reading(self.data_file):
            for name, data in _members(self.data_file, pattern):
                if name in batches:
                    raise FormatError(f"it has {name} twice")
                batches[name] = _batch(name, data, self._labels, self._classes)
            if not batches:
                raise FormatError(f"it lacks the {self.mode} batches that {archive} has")
        images, labels = zip(*map(batches.__getitem__, sorted(batches)), strict=True)
        self.images = np.concatenate(images).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        self.labels = np.concatenate(labels)


class Cifar100(Cifar10):
    """Colour images of 32 x 32 pixels in 100 classes."""

    _classes, _labels = 100, "fine_labels"
    _batches = {"train": "train", "test": "test"}
