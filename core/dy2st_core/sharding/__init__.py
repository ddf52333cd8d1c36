"""From a Program on global values to one rank's Program: propagate, complete, partition."""

from dy2st_core.sharding.completion import GatherWarning, complete
from dy2st_core.sharding.partitioner import partition
from dy2st_core.sharding.propagation import is_sharded, propagate

__all__ = ["GatherWarning", "complete", "is_sharded", "partition", "propagate"]
