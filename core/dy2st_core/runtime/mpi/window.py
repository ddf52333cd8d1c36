"""Sums among a few ranks of one host, through an MPI shared-memory window.

A message-passing all-reduce copies each byte several times between ranks that share memory. Here a
rank copies a piece into its slot, and after a barrier every rank adds up all the slots, in the same
order, so the sums are equal to the bit.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dy2st_core.runtime.mpi.watch import Group, Watch

if TYPE_CHECKING:
    from mpi4py import MPI

# Each rank reads every slot, which a ring beats once there are more of them.
MAX_RANKS = 4
# Below this, the latency of the barrier outweighs the copies.
MIN_BYTES = 1 << 15

_SLOT_BYTES = 1 << 19


class SharedWindow:
    """Two slots for each rank of a group: one is filled while the other may still be read."""

    def __init__(self, comm: MPI.Intracomm, group: Group, watch: Watch) -> None:
        from mpi4py import MPI

        self._comm, self._group, self._watch = comm, group, watch
        self._barrier()  # Allocating blocks, so first make sure that everyone has come.
        self._window = MPI.Win.Allocate_shared(2 * _SLOT_BYTES, 1, comm=comm)
        self._window.Lock_all(MPI.MODE_NOCHECK)
        buffers: list[Any] = [self._window.Shared_query(i)[0] for i in range(len(group))]
        self._slots = [np.frombuffer(buffer, np.uint8, 2 * _SLOT_BYTES) for buffer in buffers]
        self._own, self._turn = comm.rank, 0

    def add(self, terms: NDArray[Any], total: NDArray[Any]) -> None:
        """Fill `total` with the sum of the ranks' `terms`. Both are flat, and may be one array."""
        step = _SLOT_BYTES // terms.itemsize
        for start in range(0, terms.size, step):
            piece, out = terms[start : start + step], total[start : start + step]
            self._turn = _SLOT_BYTES - self._turn
            span = slice(self._turn, self._turn + piece.nbytes)
            parts = [slot[span].view(terms.dtype) for slot in self._slots]
            parts[self._own][...] = piece
            self._window.Sync()
            self._barrier()
            self._window.Sync()
            with np.errstate(all="ignore"):
                np.add(parts[0], parts[1], out=out)
                for part in parts[2:]:
                    out += part

    def close(self) -> None:
        """Free the memory. All members must call it."""
        self._slots = []
        self._window.Unlock_all()
        self._window.Free()

    def _barrier(self) -> None:
        self._watch.enter(self._group)
        self._watch.wait(self._comm.Ibarrier(), self._group, "all_reduce", barrier=True)
