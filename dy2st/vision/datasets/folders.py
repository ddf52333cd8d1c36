"""Data sets of the files under a folder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dy2st.io import Dataset
from dy2st.vision.image import get_image_backend, image_load, in_colour

_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")  # beside names that start with a dot


def _load_rgb(path: str) -> Any:
    image, backend = image_load(path), get_image_backend()
    if backend == "pil":
        return in_colour(image)
    return image.flip(-1) if backend == "tensor" else image[..., ::-1].copy()


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = [e for e in entries if not e.name.startswith(".") and e.name not in _LITTER]
    return sorted(shown, key=lambda entry: entry.name)


def _walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[tuple[str, list[str]]]:
    """Each folder with its files. Links are followed, unless they lead back up."""
    if (real := os.path.realpath(folder)) not in above:
        entries = _entries(folder)
        yield folder, [entry.path for entry in entries if not entry.is_dir()]
        for entry in filter(os.DirEntry.is_dir, entries):
            yield from _walk(entry.path, (*above, real))


class _Folder(Dataset[Any]):
    samples: list[Any]

    def __init__(
        self,
        root: str | os.PathLike[str],
        loader: Callable[[str], Any] | None = None,
        extensions: Sequence[str] | None = None,
        transform: Callable[[Any], Any] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
    ) -> None:
        if extensions is not None and is_valid_file is not None:
            raise ValueError("Give extensions or is_valid_file, not both.")
        self.root, self.transform = os.path.expanduser(root), transform
        self.loader, self._is_valid_file = loader or _load_rgb, is_valid_file
        endings = [extensions] if isinstance(extensions, str) else extensions or _EXTENSIONS
        self.extensions = tuple(ending.lower() for ending in endings)
        self._index()
        if not self.samples:
            wanted = (
                "pass is_valid_file" if is_valid_file else f"end in {', '.join(self.extensions)}"
            )
            raise RuntimeError(f"Found no files {self._where} {self.root!r} that {wanted}.")

    _where = "under"

    def _index(self) -> None:
        self.samples = self._files(self.root)

    def _files(self, folder: str, *above: str) -> list[str]:
        takes = self._is_valid_file or (lambda path: path.lower().endswith(self.extensions))
        return [path for _, paths in sorted(_walk(folder, above)) for path in paths if takes(path)]

    def _load(self, path: str) -> Any:
        sample = self.loader(path)
        return sample if self.transform is None else self.transform(sample)

    def __len__(self) -> int:
        return len(self.samples)


class ImageFolder(_Folder):
    """Each image under `root`, as `[image]` in RGB. `samples` has their paths."""

    def __getitem__(self, index: int) -> list[Any]:
        return [self._load(self.samples[index])]


class DatasetFolder(_Folder):
    """Pairs of an RGB image and its class, which is the folder in `root` that holds it.

    `classes` has the folders' names in order, `class_to_idx` their numbers, `samples` each path
    and class, and `targets` the classes alone. Hidden files and folders are left out.
    """

    _where = "in the subfolders of"

    def _index(self) -> None:
        folders = [entry for entry in _entries(self.root) if entry.is_dir()]
        self.classes = [folder.name for folder in folders]
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}
        root = os.path.realpath(self.root)
        self.samples = [
            (path, number)
            for number, folder in enumerate(folders)
            for path in self._files(folder.path, root)
        ]
        self.targets = [number for _, number in self.samples]

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, label = self.samples[index]
        return self._load(path), label
