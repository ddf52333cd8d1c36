"""From a Program on global values to one rank's Program: propagate, complete, partition."""

from dy2st_core.sharding.completion import GatherWarning, complete
from dy2st_core.sharding.partitioner import partition
from dy2st_core.sharding.propagation import is_joint, is_sharded, keep_plain_scalars, propagate
