"""Models as folders of C, which run without Python."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from dy2st.jit.saved.entries import entries_of, saved_entries
from dy2st.standalone._folder import check_name, write_folder
from dy2st.standalone._model import render_model
from dy2st.standalone._plans import Tuning

__all__ = ["export"]


def export(
    layer: Any,
    folder: str | os.PathLike[str],
    input_spec: Sequence[Any] | None = None,
    *,
    name: str = "model",
    method: str | None = None,
    example: Sequence[Any] | None = None,
    threads: Sequence[int] | None = None,
    prints: bool = True,
) -> None:
    """Write a folder that `make` builds with only a C compiler.

    `layer` and `input_spec` are as for `jit.save`; or `layer` is the path that was given to it.
    `name` starts the names of the header, the libraries and their functions. Every method is
    exported, unless `method` names one. `example` has a tensor or an array for each input of the
    first: the code is tuned for their shapes, and still takes others. `threads` has the thread
    counts that a build may choose from. Without `prints`, what the model prints is left out.
    """
    check_name(name)
    tuning = Tuning.of(example, threads)
    is_saved = isinstance(layer, (str, os.PathLike))
    if is_saved and input_spec is not None:
        raise ValueError("A saved Program has its input_spec already.")
    entries = saved_entries(layer, method) if is_saved else entries_of(layer, input_spec)
    chosen = [entry for entry in entries if method in (None, entry.name)]
    if not chosen:
        known = ", ".join(entry.name for entry in entries)
        raise ValueError(f"The model has no method {method!r}. It has {known}.")
    write_folder(folder, *render_model(chosen, name, tuning, prints))
