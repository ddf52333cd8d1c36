"""`onnx.export`, and the same for what `jit.save` stored."""

from __future__ import annotations

import importlib
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from dy2st.jit.saved.entries import Entry, entry_of, saved_entries
from dy2st.onnx._graph import LEAST_OPSET
from dy2st.onnx._model import model_of


def export(
    layer: Any,
    path: str | os.PathLike[str],
    input_spec: Sequence[Any] | None = None,
    opset_version: int | None = None,
    **configs: Any,
) -> None:
    """Write a layer in eval mode, a function, or what `jit.load` gave, as `path.onnx`.

    `input_spec`, and `output_spec` among the `configs`, are as for `jit.save`. `opset_version` is
    at least 18, and by default the lowest that has all the standard ops that the model uses.
    Weights of over 2 GB go into `path.onnx.data`. It needs the `onnx` package.
    """
    if unknown := sorted(configs.keys() - {"output_spec"}):
        raise TypeError(
            f"onnx.export takes only output_spec as a config, not {', '.join(unknown)}."
        )
    _write(lambda: entry_of(layer, input_spec, **configs), path, opset_version)


def export_saved(saved: str, path: str, method: str | None) -> None:
    _write(lambda: _first(saved_entries(saved, method)), path, None)


def _first(entries: Sequence[Entry]) -> Entry:
    first, *others = entries
    if others:
        warnings.warn(
            f"An ONNX file holds one method, so this has only {first.name}. Export each of "
            f"{', '.join(other.name for other in others)} with --method.",
            stacklevel=2,
        )
    return first


def _write(entry: Callable[[], Entry], path: str | os.PathLike[str], opset: int | None) -> None:
    """The entry is made once all else is found in order."""
    if os.path.basename(prefix := os.fspath(path)) in ("", ".", ".."):
        raise ValueError(
            f"The path must end in a file's name, as in dirname/model, not {prefix!r}."
        )
    try:
        writing = importlib.import_module("dy2st.onnx._writing")
    except ModuleNotFoundError as error:
        advice = "pip install 'dy2st[onnx]'"
        raise ModuleNotFoundError(
            f"Exporting to ONNX needs `{advice}`.", name=error.name
        ) from error
    if opset is not None:
        if type(opset) is not int or not 0 < opset <= writing.newest_opset():
            raise ValueError(
                f"opset_version must be from {LEAST_OPSET} to {writing.newest_opset()}, "
                f"not {opset!r}."
            )
        if opset < LEAST_OPSET:
            message = f"The model gets opset {LEAST_OPSET}, the lowest that dy2st writes."
            warnings.warn(message, stacklevel=3)
            opset = LEAST_OPSET
    file = Path(prefix.removesuffix(".onnx") + ".onnx")
    writing.write(model_of(entry(), opset), file)
