"""What MNIST and CIFAR share: small images in memory, from files that are already here."""

from __future__ import annotations

import contextlib
import gzip
import lzma
import os
import tarfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2st.formats.tensor_file import FormatError
from dy2st.io import Dataset
from dy2st.tensor import Tensor, get_default_dtype, to_tensor
from dy2st.tensor.functions.arguments import check_choice
from dy2st.vision.image import backend_or_default, pillow

File = str | os.PathLike[str] | None
Transform = Callable[[Any], Any] | None

_PADDLES_CACHE = "~/.cache/paddle/dataset"
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, tarfile.TarError)
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive. Unpack it first",
    b"<": "a web page, as a failed download leaves",
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}


def located(path: File, argument: str, *default: str) -> str:
    """`path`, or else the file that Paddle would have downloaded."""
    if path is not None:
        return os.path.expanduser(path)
    if not os.path.exists(cached := os.path.expanduser(os.path.join(_PADDLES_CACHE, *default))):
        raise FileNotFoundError(
            f"dy2st downloads no data. Pass {argument}, or put the file at {cached!r}."
        )
    return cached


def not_a(what: str, start: bytes) -> FormatError:
    """The error for a file that begins with `start`."""
    found = [kind for sign, kind in _OTHER_FILES.items() if start.lstrip().startswith(sign)]
    return FormatError(f"it is {found[0] if found else f'not {what}' if start else 'empty'}")


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Put the file's name in errors about its contents."""
    try:
        yield
    except FormatError as error:
        raise ValueError(f"Cannot read {path!r}: {error}.") from None
    except _DAMAGE as error:
        raise ValueError(f"Cannot read {path!r}: it is truncated or damaged ({error}).") from None


class Packed(Dataset[tuple[Any, NDArray[Any]]]):
    images: NDArray[Any]
    labels: NDArray[Any]

    def __init__(self, mode: str, transform: Transform, backend: str | None) -> None:
        self.mode = check_choice("mode", mode.lower(), ("train", "test"))
        self.transform, self.backend = transform, backend_or_default(backend)
        self.dtype = get_default_dtype()

    def _array(self, index: int) -> NDArray[Any]:
        return np.array(self.images[index])

    def __getitem__(self, index: int) -> tuple[Any, NDArray[Any]]:
        image: Any = self._array(index)
        if self.backend == "pil":
            image = pillow().fromarray(image.astype(np.uint8))
        elif self.backend == "tensor":
            image = to_tensor(image)
        if self.transform is not None:
            image = self.transform(image)
        if self.backend != "pil" and isinstance(image, (np.ndarray, Tensor)):
            image = image.astype(self.dtype)
        return image, np.array(self.labels[index], np.int64)

    def __len__(self) -> int:
        return len(self.labels)
