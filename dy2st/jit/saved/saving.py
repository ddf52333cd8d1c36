"""`jit.save`: stages a layer or a function, and stores its Programs with their weights."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

from dy2st.formats.state import write_whole
from dy2st.jit.saved.describing import described
from dy2st.jit.saved.files import ProgramFiles
from dy2st.jit.saved.loading import TranslatedLayer
from dy2st.jit.saved.methods import methods_of


def save(
    layer: Any,
    path: str | os.PathLike[str],
    input_spec: Sequence[Any] | None = None,
    *,
    output_spec: Sequence[Any] | None = None,
    input_names_after_prune: Sequence[str] | None = None,
    skip_forward: bool = False,
    with_hook: bool = False,
    combine_params: bool = False,
    separate_parameters: bool = False,
    clip_extra: bool = True,
    skip_prune_program: bool = False,
) -> None:
    """Store a layer or a function as `path.json` and `path.safetensors`, for `jit.load`.

    `input_spec` has an `InputSpec` or an example tensor for each tensor argument, and the value of
    any other. It defaults to that of `to_static`, or else to the arguments of the last staged call.
    A layer is stored with its other compiled methods, in both its training and its evaluation mode.
    A function may be a whole training step. A sharded one is stored whole, as one process runs it,
    and all ranks must call this.

    `output_spec` has the positions of the tensors to return, and `input_names_after_prune` the
    inputs to keep. `skip_forward` stores only the other methods. Paddle's remaining options change
    nothing: a layer's hooks are always staged, and there is always one file of weights.
    """
    files = ProgramFiles(path)
    options = input_spec, output_spec, input_names_after_prune, skip_forward or None
    if isinstance(layer, TranslatedLayer) and all(option is None for option in options):
        contents, tensors = layer._saved.described()
    else:
        methods = methods_of(layer, input_spec, output_spec, input_names_after_prune, skip_forward)
        contents, tensors = described(methods)
    write_whole("jit.save", os.fspath(path), tensors, functools.partial(files.write, contents))
