"""Saving and loading state dicts."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2st.formats.archive import FormatError, read_archive, write_archive
from dy2st.formats.ranks import write_whole
from dy2st.formats.tree import flatten, unflatten
from dy2st.tensor.engine.device_dispatch import loaded
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import Array, StagingError, context
from dy2st_core.ir.dtypes import SUPPORTED

_WIDER: dict[Any, Any] = {
    np.dtype("uint16"): np.dtype("int32"),
    np.dtype("uint32"): np.dtype("int64"),
}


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
    return (
        data[:1] == b"\x80" and data[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05") and not plausible
    )


def _supported(array: NDArray[Any]) -> NDArray[Any]:
    dtype = _WIDER.get(array.dtype, array.dtype)
    if dtype not in SUPPORTED:
        raise FormatError(f"it holds a tensor of dtype {dtype}, which is not supported")
    usable = array.flags.aligned and array.flags.writeable
    return np.array(array, dtype, order="C", copy=None if usable else True)


def _tensor(array: NDArray[Any]) -> Tensor:
    return Tensor._wrap(loaded(Array(_supported(array))))
