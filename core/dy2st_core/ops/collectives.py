"""The ops by which the ranks of a partitioned Program talk to each other.

They act on blocks. `ranks` lists the group in mesh order. Each is an effect, so that no pass drops,
merges or moves one on some ranks and not on others. The runtime supplies the transport.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from dy2st_core.ir import Primitive, Purity, Shape, TensorType

Ranks = tuple[int, ...]

_transport: dict[str, Callable[..., Any]] = {}


def set_transport(**functions: Callable[..., Any]) -> None:
    """Say what carries out each collective; that needs a layer above this one."""
    _transport.update(functions)


def digest_of(schedule: str) -> int:
    """A hash for `check_schedule`, which is the same in every process."""
    return int.from_bytes(hashlib.blake2b(schedule.encode(), digest_size=7).digest())


def _collective(name: str, infer: Callable[..., Any], multiple: bool = False) -> Primitive:
    return Primitive(
        name,
        infer=infer,
        kernel=lambda xp, *blocks, **attrs: _transport[name](*blocks, **attrs),
        purity=Purity.EFFECT,
        multiple=multiple,
        is_collective=True,
    )


def _resized(x: TensorType, axis: int, size: int) -> TensorType:
    return TensorType(x.dtype, (*x.shape[:axis], size, *x.shape[axis + 1 :]))


def _all_to_all_type(
    x: TensorType,
    ranks: Ranks,
    own: int,
    split_axis: int,
    split_sizes: Sequence[int],
    join_axis: int,
    join_sizes: Sequence[int],
) -> TensorType:
    return _resized(_resized(x, split_axis, split_sizes[own]), join_axis, sum(join_sizes))


def _shaped(x: TensorType, shape: Shape, **route: Any) -> TensorType:
    return TensorType(x.dtype, shape)


# Several operands of one dtype form a bucket.
all_reduce = _collective("all_reduce", lambda *terms, ranks, reduce: terms, multiple=True)

# `sizes` has each member's length along `axis`, and `own` is this rank's position in `ranks`.
all_gather = _collective("all_gather", lambda x, ranks, axis, sizes: _resized(x, axis, sum(sizes)))
reduce_scatter = _collective(
    "reduce_scatter", lambda x, ranks, own, axis, sizes, reduce: _resized(x, axis, sizes[own])
)
all_to_all = _collective("all_to_all", _all_to_all_type)

# Attributes `ranks`, `root` and `shape`. Only the root's operand is read.
broadcast = _collective("broadcast", _shaped)

# The integer of the rank `root`, if all `ranks` come here; a rank that comes alone keeps its own.
# Unless `checked` says that they are known to run one Program, they must come from the same line.
offer = _collective("offer", lambda x, ranks, root, checked: x)

# Attributes `sends` and `receives`, each of (rank, region) pairs, and the new block's `shape`.
exchange = _collective("exchange", _shaped)

# Ends the job unless all `ranks` are about to run collectives with the same `digest`, and have the
# same operands, if any.
check_schedule = _collective(
    "check_schedule", lambda *state, ranks, digest, what: (), multiple=True
)
