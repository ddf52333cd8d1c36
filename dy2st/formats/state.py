"""Saving and loading state dicts, and which ranks write a file of sharded tensors."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from string import digits
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2st.formats.archive import FormatError, read_archive, write_archive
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


def _check_not_staging(name: str) -> None:
    if context.builder is not None:
        raise StagingError(
            f"dy2st.{name} would run once, while the function is staged, and not on each call.",
            "Call it outside the compiled function.",
        )


def save(obj: Any, path: str | os.PathLike[str], protocol: int = 4) -> None:
    """Store tensors, arrays and plain values, nested in dicts, lists and tuples, as safetensors.

    The file at `path` is replaced at once and whole. `protocol` must be one that Paddle takes;
    since no pickle is written, they all give the same file.
    """
    _check_not_staging("save")
    if protocol not in (2, 3, 4, 5):
        raise ValueError(f"protocol must be from 2 to 5, not {protocol!r}.")
    description, leaves = flatten(obj, Tensor)
    file, contents = os.fspath(path), {"object": description}
    write_whole("dy2st.save", file, leaves, lambda arrays: write_archive(file, arrays, contents))


def load(
    path: str | os.PathLike[str], *, return_numpy: bool = False, keep_name_table: bool = False
) -> Any:
    """Read a file that `save` wrote, any safetensors file, or one that `paddle.save` wrote.

    No code from the file runs. Tensors come back with `stop_gradient=True`, or as NumPy arrays.
    """
    _check_not_staging("load")
    if not Path(path).is_file():
        missing = IsADirectoryError if Path(path).is_dir() else FileNotFoundError
        raise missing(f"Cannot load {path}: there is no such file.")
    data = Path(path).read_bytes()
    leaf = _supported if return_numpy else _tensor
    try:
        if _is_pickle(data):
            from dy2st.formats.pickles import read_pickle

            return read_pickle(data, leaf, keep_name_table)
        if data.startswith(b"PK\x03\x04"):
            raise FormatError("it is a zip archive, as PyTorch writes. Convert it to safetensors")
        arrays, contents = read_archive(data)
        if contents is None:
            return {name: leaf(array) for name, array in arrays.items()}
        if not isinstance(contents, dict) or contents.keys() != {"object"}:
            raise FormatError("it was not written by dy2st.save")
        return unflatten(contents["object"], arrays, leaf)
    except FormatError as error:
        raise ValueError(f"Cannot load {path}: {error}.") from None


def _is_pickle(data: bytes) -> bool:
    """A safetensors file starts with a length, whose first bytes can look like a pickle's."""
    plausible = data[8:9] == b"{" and data[4:8] == bytes(4)
    return data.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")) and not plausible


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
