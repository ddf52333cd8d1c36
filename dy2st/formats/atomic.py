"""Replacing a file so that a crash leaves either the old one or the new one, whole."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import stat
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

SCRATCH_PREFIX = ".dy2st-"


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], through_link: bool = True) -> Iterator[Path]:
    """Give a scratch path to write, which is then synced and renamed onto `path`.

    The scratch path lies in a folder of its own, since a writer may make temporaries beside it.
    If `path` is a link, the file that it names is replaced; or unless `through_link`, the link is.
    """
    target = Path(os.path.realpath(path) if through_link else path)
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save to {path}: it exists and is not a regular file.")
    make_folders(target.parent)
    prefix = f"{SCRATCH_PREFIX}{zlib.crc32(os.fsencode(target.name)):08x}-"
    _remove_abandoned(target.parent, prefix)
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=target.parent))
    try:
        with open(folder / "lock", "wb") as lock:
            with contextlib.suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
            # The lock file was made under the user's umask, which safetensors does not heed.
            mode = (target if target.exists() else folder / "lock").stat().st_mode
            scratch = folder / "data"
            yield scratch
            scratch.chmod(stat.S_IMODE(mode))
            sync(scratch)
            os.replace(scratch, target)
            sync(target.parent)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def sync(path: str | os.PathLike[str]) -> None:
    """Wait until a file's contents, or a folder's entries, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folders(folder: Path) -> None:
    if not folder.is_dir():
        make_folders(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def _remove_abandoned(parent: Path, prefix: str) -> None:
    """Free the space of earlier saves that were killed: they hold data, and nobody their lock."""
    for folder in parent.glob(prefix + "*"):
        with contextlib.suppress(OSError), open(folder / "lock", "r+b") as lock:
            if len(os.listdir(folder)) > 1:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
