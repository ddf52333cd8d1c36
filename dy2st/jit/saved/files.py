"""A saved program's two files, replaced such that a crash leaves the old pair or the new one.

The new weights wait under another name until the JSON file, which holds their checksum, has been
replaced. So whichever JSON file is there, one of the two names has its weights.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dy2st.formats.archive import (
    check_replaceable,
    read_archive,
    read_document,
    write_archive,
    write_document,
)
from dy2st.formats.atomic import make_folders, sync
from dy2st.formats.tensor_file import FormatError

FORMAT, VERSION = "dy2st.program", 3


class ProgramFiles:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        prefix = os.fspath(path)
        if os.path.basename(prefix) in ("", ".", ".."):
            raise ValueError(f"The path {prefix!r} needs a file name, as in 'folder/model'.")
        self.program, self.weights = Path(f"{prefix}.json"), Path(f"{prefix}.safetensors")
        self._waiting = Path(f"{prefix}.safetensors.new")

    def write(self, contents: dict[str, Any], arrays: dict[str, Any]) -> None:
        make_folders(self.program.parent)
        with self._turn(fcntl.LOCK_EX):
            check_replaceable(self.program, FORMAT, "a program")
            self._finish_interrupted_save()
            if self._has_other_weights():
                raise FileExistsError(
                    f"Cannot save a program there: it would replace {self.weights}, which is not "
                    "part of one. Choose another path, or move that file."
                )
            names = [[name, {"tensor": name}] for name in arrays]
            write_archive(self._waiting, arrays, {"object": {"dict": names}})
            contents = {**contents, "weights_checksum": _file_checksum(self._waiting)}
            try:
                write_document(self.program, FORMAT, VERSION, contents)
            finally:
                self._finish_interrupted_save()

    @contextlib.contextmanager
    def _turn(self, lock: int) -> Iterator[None]:
        """Lock the folder, since every rank of a job may save or load one path at once."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # Some network file systems have no locks.
                folder = os.open(self.program.parent, os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, lock)
            yield

    def _has_other_weights(self) -> bool:
        """Whether the weights' name holds what the JSON file does not claim, and is not damaged."""
        if not (self.weights.exists() and self.program.exists()):
            return self.weights.exists()
        try:
            if self._contents()["weights_checksum"] == _file_checksum(self.weights):
                return False
            _arrays_in(self.weights)
        except FormatError:
            return False
        return True

    def _finish_interrupted_save(self) -> None:
        if not self._waiting.exists():
            return
        with contextlib.suppress(OSError, FormatError):
            if self._contents()["weights_checksum"] == _file_checksum(self._waiting):
                os.replace(self._waiting, self.weights)
                sync(self.weights.parent)
            else:
                self._waiting.unlink()

    def read(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The JSON file's contents, and the arrays. Errors name the file at fault."""
        with self._turn(fcntl.LOCK_SH):
            return self._read()

    def _read(self) -> tuple[dict[str, Any], dict[str, Any]]:
        if not self.program.is_file():
            raise FileNotFoundError(f"Cannot load {self.program}: there is no such file.")
        file = self.program
        try:
            contents = self._contents()
            for file in filter(Path.is_file, (self._waiting, self.weights)):
                if _file_checksum(file) == contents["weights_checksum"]:
                    return contents, _arrays_in(file)
            if not self.weights.is_file():
                raise FileNotFoundError(f"Cannot load {self.weights}: there is no such file.")
            name = self.program.name
            raise FormatError(f"it is truncated or altered, or does not belong to {name}")
        except FormatError as error:
            raise ValueError(f"Cannot load {file}: {error}.") from None

    def _contents(self) -> dict[str, Any]:
        foreign = "it was not written by dy2st.jit.save"
        contents = read_document(self.program, FORMAT, VERSION, foreign)
        if "weights_checksum" not in contents:
            raise FormatError("it was altered: it has no checksum of its weights")
        return contents


def _arrays_in(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return read_archive(file)[0]


def _file_checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 24):
            total = zlib.crc32(chunk, total)
    return total
