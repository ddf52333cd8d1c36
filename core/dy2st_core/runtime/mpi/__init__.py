"""MPI: the job that this process belongs to, and the collectives between its ranks."""

from dy2st_core.ir import REGISTRY
from dy2st_core.ops.collectives import set_transport
from dy2st_core.runtime.mpi import transport
from dy2st_core.runtime.mpi.agreement import *  # noqa: F403
from dy2st_core.runtime.mpi.job import busy, current, planning, rank, require_ranks, world_size
from dy2st_core.runtime.mpi.meetings import call_site

_collectives = [op.name for op in REGISTRY.values() if op.is_collective]
set_transport(**{name: getattr(transport, name) for name in _collectives})
