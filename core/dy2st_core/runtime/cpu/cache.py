"""The kernel cache: libraries and plans on disk, named by a hash of everything that shaped them.

An entry is its content followed by a SHA-256. It is built in a scratch folder and renamed into
place, so a reader sees all of it or none, whoever else is building and whenever they are killed.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dy2st_core.runtime import settings
from dy2st_core.runtime.cpu.compiler import BuildError, Compiler

FORMAT = b"dy2st kernel cache 1"
ABANDONED_AFTER_SECONDS = 3600
_DIGEST_BYTES = hashlib.sha256().digest_size
# Only what matches these is ever deleted: the folder may hold the user's own files too.
_ENTRY = re.compile(r"[0-9a-f]{40}\.(so|plan)")
_SCRATCH_PREFIX = "dy2st-build-"

_stand_ins: dict[Path, Path] = {}


def load_library(
    compiler: Compiler,
    units: Sequence[str],
    flags: Sequence[str] = (),
    *,
    export: bool = False,
    ready: Callable[[], object] = lambda: None,
) -> ctypes.CDLL:
    """Load the library that these C sources make, and build it first if it is not cached.

    With `export`, libraries that are loaded later can call its functions. `ready` is called just
    before loading, to wait for those that this one calls.
    """
    name = name_for(compiler, repr((flags, units)), ".so")

    def load(path: Path) -> ctypes.CDLL:
        ready()
        return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL if export else ctypes.RTLD_LOCAL)

    entry = _CachedLibrary(name, load, lambda scratch: compiler.build(units, flags, scratch))
    wanted = settings.cache_directory()
    try:
        return entry.cached(wanted) or entry.built(_stand_ins.get(wanted, wanted))
    except OSError as error:
        problem = error
    try:
        return entry.built(_stand_in(wanted, problem))
    except OSError as error:
        raise BuildError(f"no folder can hold the built kernels: {error}") from error


def name_for(compiler: Compiler, key: str, suffix: str) -> str:
    parts = (FORMAT, compiler.fingerprint, key.encode(errors="surrogatepass"))
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:40] + suffix


def read(path: Path) -> bytes | None:
    """An entry, if it is there, whole, and could have been written by this user alone."""
    try:
        if not (_is_private(path.parent) and _is_private(path)):
            return None
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[:-_DIGEST_BYTES]
    if _checksum(path.name, content) != stored[-_DIGEST_BYTES:]:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return content


@contextlib.contextmanager
def publishing(path: Path, make: Callable[[Path], bytes]) -> Iterator[Path]:
    """Write what `make(scratch folder)` gives as an entry. Within this, it is still private."""
    limit = settings.cache_limit()
    prepare(path.parent)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=path.parent) as scratch:
        content, draft = make(Path(scratch)), Path(scratch, path.name)
        draft.write_bytes(content + _checksum(path.name, content))
        draft.chmod(0o700)
        yield draft
        draft.replace(path)
    _trim(path.parent, limit)


class _CachedLibrary(NamedTuple):
    name: str
    load: Callable[[Path], ctypes.CDLL]
    build: Callable[[Path], Path]

    def cached(self, folder: Path) -> ctypes.CDLL | None:
        try:
            return None if read(folder / self.name) is None else self.load(folder / self.name)
        except OSError:
            return None

    def built(self, folder: Path) -> ctypes.CDLL:
        if library := self.cached(folder):
            return library
        with publishing(folder / self.name, self._content) as draft:
            # Loaded before it is published, since another process may trim it away at once.
            return self.load(draft)

    def _content(self, scratch: Path) -> bytes:
        try:
            return self.build(scratch).read_bytes()
        except BuildError as error:
            if "No space left" in str(error) or "quota exceeded" in str(error):
                raise OSError("its disk is full") from error
            raise


def prepare(folder: Path) -> None:
    """Make a cache folder, or raise OSError if it cannot serve."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if not _is_private(folder):
        raise PermissionError("other users can write to it")


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _is_private(path: Path) -> bool:
    """Whether no other user could have put code there."""
    status = path.stat()
    # Many systems give each user a group of their own, and make new folders writable by it.
    own_group = status.st_gid == os.getegid() == os.geteuid()
    others = stat.S_IWOTH if own_group else stat.S_IWOTH | stat.S_IWGRP
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & others


def _stand_in(wanted: Path, problem: OSError) -> Path:
    """A temporary folder that serves, for this process, in place of one that cannot."""
    if wanted not in _stand_ins:
        folder = _stand_ins[wanted] = Path(tempfile.mkdtemp(prefix="dy2st-"))
        atexit.register(_remove, folder, os.getpid())
        warnings.warn(
            f"The kernel cache {wanted} cannot be used ({problem}), so kernels are built anew in "
            "each run. Set DY2ST_CACHE_DIR to a folder that only you can write to.",
            RuntimeWarning,
            stacklevel=2,
        )
    return _stand_ins[wanted]


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        shutil.rmtree(folder, ignore_errors=True)


def _trim(folder: Path, limit: int) -> None:
    """Delete what killed builds left behind, and the least recently used entries beyond `limit`."""
    entries = []
    for item in os.scandir(folder):
        with contextlib.suppress(OSError):  # another process may be trimming too
            status = item.stat()
            if _ENTRY.fullmatch(item.name):
                entries.append((status.st_mtime, status.st_size, item.path))
            elif item.name.startswith(_SCRATCH_PREFIX):
                if time.time() - status.st_mtime > ABANDONED_AFTER_SECONDS:
                    shutil.rmtree(item.path)
    for _, size, path in sorted(entries, reverse=True):
        limit -= size
        if limit < 0:
            with contextlib.suppress(OSError):
                os.unlink(path)
