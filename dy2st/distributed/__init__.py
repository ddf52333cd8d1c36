"""Distributed tensors: one global value, laid out on a mesh of MPI ranks."""

import importlib as _importlib
import typing as _typing

from dy2st.distributed._checkpoint import load_state_dict, save_state_dict
from dy2st.distributed._communication import (
    ReduceOp,
    all_gather,
    all_reduce,
    barrier,
    broadcast,
    get_rank,
    get_world_size,
    init_parallel_env,
    new_group,
)
from dy2st.distributed._data import shard_dataloader
from dy2st.distributed._layers import (
    ShardingStage1,
    ShardingStage2,
    ShardingStage3,
    shard_layer,
    shard_optimizer,
)
from dy2st.distributed._tensors import (
    dtensor_from_fn,
    dtensor_from_local,
    reshard,
    shard_tensor,
    unshard_dtensor,
)
from dy2st_core.ir.layout import DistAttr
from dy2st_core.ir.mesh import Partial, Placement, ProcessMesh, ReduceType, Replicate, Shard
from dy2st_core.sharding import GatherWarning

if _typing.TYPE_CHECKING:
    from dy2st.jit.dist_model import DistModel, Strategy, to_static

__all__ = [
    "DistAttr",
    "DistModel",
    "GatherWarning",
    "Partial",
    "Placement",
    "ProcessMesh",
    "ReduceOp",
    "ReduceType",
    "Replicate",
    "Shard",
    "ShardingStage1",
    "ShardingStage2",
    "ShardingStage3",
    "Strategy",
    "all_gather",
    "all_reduce",
    "barrier",
    "broadcast",
    "dtensor_from_fn",
    "dtensor_from_local",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
    "load_state_dict",
    "new_group",
    "reshard",
    "save_state_dict",
    "shard_dataloader",
    "shard_layer",
    "shard_optimizer",
    "shard_tensor",
    "to_static",
    "unshard_dtensor",
]

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        # These need the compiler, which lies above this package, so they come on first use.
        if name not in ("DistModel", "Strategy", "to_static"):
            raise AttributeError(f"module 'dy2st.distributed' has no attribute {name!r}")
        return getattr(_importlib.import_module("dy2st.jit.dist_model"), name)
