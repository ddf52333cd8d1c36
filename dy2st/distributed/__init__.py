"""Distributed tensors: one global value, laid out on a mesh of MPI ranks."""

import importlib as _importlib
import typing as _typing

from dy2st.distributed._checkpoint import load_state_dict as load_state_dict
from dy2st.distributed._checkpoint import save_state_dict as save_state_dict
from dy2st.distributed._communication import ReduceOp as ReduceOp
from dy2st.distributed._communication import all_gather as all_gather
from dy2st.distributed._communication import all_reduce as all_reduce
from dy2st.distributed._communication import barrier as barrier
from dy2st.distributed._communication import broadcast as broadcast
from dy2st.distributed._communication import get_rank as get_rank
from dy2st.distributed._communication import get_world_size as get_world_size
from dy2st.distributed._communication import init_parallel_env as init_parallel_env
from dy2st.distributed._communication import new_group as new_group
from dy2st.distributed._data import shard_dataloader as shard_dataloader
from dy2st.distributed._layers import ShardingStage1 as ShardingStage1
from dy2st.distributed._layers import ShardingStage2 as ShardingStage2
from dy2st.distributed._layers import ShardingStage3 as ShardingStage3
from dy2st.distributed._layers import shard_layer as shard_layer
from dy2st.distributed._layers import shard_optimizer as shard_optimizer
from dy2st.distributed._layers import shard_scaler as shard_scaler
from dy2st.distributed._tensors import dtensor_from_fn as dtensor_from_fn
from dy2st.distributed._tensors import dtensor_from_local as dtensor_from_local
from dy2st.distributed._tensors import reshard as reshard
from dy2st.distributed._tensors import shard_tensor as shard_tensor
from dy2st.distributed._tensors import unshard_dtensor as unshard_dtensor
from dy2st_core.ir.layout import DistAttr as DistAttr
from dy2st_core.ir.mesh import Partial as Partial
from dy2st_core.ir.mesh import Placement as Placement
from dy2st_core.ir.mesh import ProcessMesh as ProcessMesh
from dy2st_core.ir.mesh import ReduceType as ReduceType
from dy2st_core.ir.mesh import Replicate as Replicate
from dy2st_core.ir.mesh import Shard as Shard
from dy2st_core.sharding import GatherWarning as GatherWarning

if _typing.TYPE_CHECKING:
    from dy2st.jit.dist_model import DistModel as DistModel
    from dy2st.jit.dist_model import Strategy as Strategy
    from dy2st.jit.dist_model import to_static as to_static

else:
    # These need the compiler, which lies above this package, so they come on first use.
    _LATE = ("DistModel", "Strategy", "to_static")
    __all__ = sorted([*_LATE, *(name for name, member in globals().items() if callable(member))])

    def __getattr__(name):
        if name not in _LATE:
            raise AttributeError(f"module 'dy2st.distributed' has no attribute {name!r}")
        return getattr(_importlib.import_module("dy2st.jit.dist_model"), name)
