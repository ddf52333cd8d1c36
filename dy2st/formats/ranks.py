"""Writing a file of tensors that may be sharded: which ranks gather them, and which write."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from string import digits
from typing import Any

import numpy as np

from dy2st.tensor.engine.dist_tensor import laid_out
from dy2st.tensor.engine.handle import Handle
from dy2st_core.ir import Layout, grad_mode
from dy2st_core.ir.mesh import ProcessMesh
from dy2st_core.runtime import mpi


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
