"""Saving and loading state dicts, and which ranks write a file of sharded tensors."""

from __future__ import annotations

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from string import digits
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dy2st.formats.archive import read_archive, write_archive
from dy2st.formats.indexes import is_json_object, read_indexed
from dy2st.formats.tensor_file import FormatError
from dy2st.formats.tree import flatten, unflatten
from dy2st.tensor.engine.device_dispatch import loaded
from dy2st.tensor.engine.dist_tensor import laid_out
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import Array, Layout, StagingError, context, grad_mode
from dy2st_core.ir.dtypes import INT32, INT64, is_supported
from dy2st_core.ir.mesh import ProcessMesh
from dy2st_core.runtime import mpi

_WIDER: dict[Any, Any] = {np.dtype(np.uint16): INT32, np.dtype(np.uint32): INT64}
_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_FOREIGN = {
    b"PK\x03\x04": "it is a zip archive, as PyTorch writes. Convert it to safetensors",
    b"\x1f\x8b": "it is compressed. Pass gzip.open(path)",
    b"version https://git-lfs": "it only points to a file in Git LFS. Run `git lfs pull`",
}

_File = str | os.PathLike[str] | IO[bytes]


def _check_not_staging(name: str) -> None:
    if context.builder is not None:
        raise StagingError(
            f"dy2st.{name} would run once, while the function is staged, and not on each call.",
            "Call it outside the compiled function.",
        )


def save(obj: Any, path: _File, protocol: int = 4) -> None:
    """Store tensors, arrays and plain values, nested in dicts, lists and tuples, as safetensors.

    The file at `path` is replaced at once and whole; a binary file object is written where it
    stands. `protocol` must be one that Paddle takes; since no pickle is written, they all give the
    same file.
    """
    _check_not_staging("save")
    if protocol not in (2, 3, 4, 5):
        raise ValueError(f"protocol must be from 2 to 5, not {protocol!r}.")
    description, leaves = flatten(obj, Tensor)
    target, contents = _path_or_stream(path, "write"), {"object": description}
    name = target if isinstance(target, str) else f"\0the stream of rank {mpi.rank()}"
    write_whole("dy2st.save", name, leaves, lambda arrays: write_archive(target, arrays, contents))


def load(path: _File, *, return_numpy: bool = False, keep_name_table: bool = False) -> Any:
    """Read what `save` or `paddle.save` wrote, any safetensors file, or the `index.json` of many.

    `path` may be a binary file object. No code from the file runs. Tensors come back with
    `stop_gradient=True`, or as NumPy arrays, and do not depend on the file.
    """
    _check_not_staging("load")
    reader = _Reader(_supported if return_numpy else _tensor, keep_name_table)
    source = _path_or_stream(path, "read")
    return reader.from_path(Path(source)) if isinstance(source, str) else reader.from_stream(source)


def _path_or_stream(given: Any, method: str) -> str | IO[bytes]:
    if isinstance(given, (str, os.PathLike)):
        return os.fsdecode(given)
    if isinstance(given, io.TextIOBase):
        raise TypeError(f"The file is open for text. Open it with the mode '{method[0]}b'.")
    if not hasattr(given, method):
        raise TypeError(f"Give a path or a binary file object, not a {type(given).__name__}.")
    return given  # type: ignore[no-any-return]


class _Reader(NamedTuple):
    leaf: Callable[[NDArray[Any]], Any]
    keep_name_table: bool
    is_shard: bool = False

    def from_path(self, path: Path) -> Any:
        if path.is_dir():
            inside = [*path.glob("*.index.json"), *path.glob("*.safetensors")]
            advice = f" Give a file in it, such as {inside[0].name}." if inside else ""
            raise IsADirectoryError(f"Cannot load {path}: it is a folder.{advice}")
        if not path.is_file():
            raise FileNotFoundError(f"Cannot load {path}: there is no such file.")
        with path.open("rb") as stream:
            return self._read(stream, str(path), path.parent, alone=True)

    def from_stream(self, stream: IO[bytes]) -> Any:
        """Several objects may follow each other in a stream that can seek."""
        name = getattr(stream, "name", None)
        folder = Path(name).parent if isinstance(name, str) and os.path.isfile(name) else None
        shown = name if isinstance(name, str) and name else "the file object"
        if _can_seek(stream):
            return self._read(stream, shown, folder, alone=False)
        # Its length is needed first, lest a damaged header ask for any amount of memory.
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            return self._read(copy, shown, folder, alone=True)

    def _read(self, stream: IO[bytes], name: str, folder: Path | None, alone: bool) -> Any:
        position, start = stream.tell(), stream.read(256)
        stream.seek(position)
        try:
            if not start:
                raise FormatError("it has been read to its end" if position else "it is empty")
            # A safetensors file starts with a length, whose first bytes can look like anything.
            if not (start[8:9] == b"{" and start[4:8] == bytes(4)):
                if start.startswith(_PICKLES):
                    from dy2st.formats.pickles import read_pickle

                    return read_pickle(stream, alone, self.leaf, self.keep_name_table)
                if is_json_object(start) and not self.is_shard:
                    of_shards = self._replace(is_shard=True)
                    return read_indexed(stream.read(), folder, of_shards.from_path)
                for opening, cause in _FOREIGN.items():
                    if start.startswith(opening):
                        raise FormatError(cause)
                if any(start[4:8]):
                    raise FormatError(
                        "it is truncated or damaged, or else is not a safetensors file, a pickle "
                        "or an index in plain JSON"
                    )
            return self._contents(*read_archive(stream, alone))
        except FormatError as error:
            raise ValueError(f"Cannot load {name}: {error}.") from None

    def _contents(self, arrays: dict[str, NDArray[Any]], contents: Any) -> Any:
        if contents is None:
            return {name: self.leaf(arrays.pop(name)) for name in list(arrays)}
        if not isinstance(contents, dict) or contents.keys() != {"object"}:
            raise FormatError("it was not written by dy2st.save")
        return unflatten(contents["object"], arrays, self.leaf)


def _can_seek(stream: IO[bytes]) -> bool:
    try:
        return stream.seekable() and hasattr(stream, "readinto")
    except AttributeError:
        return False


def _supported(array: NDArray[Any]) -> NDArray[Any]:
    dtype = _WIDER.get(array.dtype, array.dtype)
    if not is_supported(dtype):
        raise FormatError(f"it holds a tensor of dtype {dtype}, which is not supported")
    usable = array.flags.aligned and array.flags.writeable
    return np.array(array, dtype, order="C", copy=None if usable else True)


def _tensor(array: NDArray[Any]) -> Tensor:
    return Tensor._wrap(loaded(Array(_supported(array))))


def write_whole(
    function: str, path: str, tensors: Mapping[str, Any], write: Callable[[dict[str, Any]], None]
) -> None:
    """Call `write` with each of `tensors` as one NumPy array.

    If some are sharded, all ranks must call this, and the first that names each `path` writes it.
    """
    layouts = [x._layout for x in tensors.values() if isinstance(x, Handle) and x._layout]
    whole = dict(tensors)

    def write_arrays() -> None:
        write({name: np.asarray(tensor) for name, tensor in whole.items()})

    if all(to.is_replicated and to.mesh.size == mpi.world_size() for to in layouts):
        with mpi.busy():
            return write_arrays()
    paths = mpi.share(f"{function} of sharded tensors", path)
    writers = ProcessMesh(sorted({paths.index(other) for other in paths}))
    with grad_mode(False):
        for name in sorted(tensors, key=lambda name: _common_name(name, tensors)):
            if isinstance(tensor := tensors[name], Handle) and tensor._layout:
                whole[name] = laid_out(tensor, Layout.replicated(writers))
    mpi.together(function, lambda: write_arrays() if writers.contains(mpi.rank()) else None)


def _common_name(name: str, tensors: Mapping[str, Any]) -> str:
    """Ranks may number an optimizer's parameters differently, but agree on their identities."""
    owner, _, entry = name.rpartition(".")
    identity = tensors.get(f"{owner}.identity")
    return name if identity is None else f"{owner.rstrip(digits)}{np.asarray(identity)}.{entry}"
