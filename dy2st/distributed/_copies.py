"""Where each rank's own copy of a tensor becomes its block of a distributed one."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dy2st.nn._holders import names_of
from dy2st.tensor import Tensor
from dy2st.tensor.engine.device_dispatch import beside
from dy2st.tensor.engine.dist_tensor import relocated
from dy2st.tensor.functions.random import get_rng_state
from dy2st_core.ir import Array, Deferred, Layout, Value, Zero, bind, context
from dy2st_core.ir.mesh import Shard
from dy2st_core.ops.collectives import digest_of
from dy2st_core.ops.layout import from_local, move
from dy2st_core.passes import remove_dead_code
from dy2st_core.runtime import mpi
from dy2st_core.runtime.checker import ADVICE, fingerprint_of
from dy2st_core.runtime.cuda.devices import to_host
from dy2st_core.sharding.fingerprints import MODULUS, is_cut_apart, of_contents

# Enough to tell one tensor from another, where nothing has to be equal.
_SAMPLED_ELEMENTS = 4096


class _Copy(NamedTuple):
    """What a rank tells the others of its copy."""

    whole: int
    block: int
    waits: int = 0  # for its initialiser
    generator: int = 0
    name: int = 0


def distributed_data(tensor: Tensor, layout: Layout, function: str) -> Value:
    """`tensor` in `layout`. Raises on all ranks if those that keep one block differ in it."""
    waits = isinstance(tensor._peek(), (Deferred, Zero)) and tensor.stop_gradient
    value = relocated(tensor, layout) if waits else move(tensor._read(), layout)
    if _is_compared(tensor, layout):
        what = f"{function} of a {tensor._type}"
        own = _describe(value, fingerprint_of_copy(tensor._peek(), sampled=is_cut_apart(layout)))
        _settle(value, own, _compare(layout, what, own), what)
    return value


def distributed_state(tensor: Tensor, layout: Layout, path: str = "") -> Value:
    """A parameter or a buffer in `layout`, with no history.

    Where the ranks have drawn it from generators that differ, all take the first rank's.
    """
    value = relocated(tensor, layout)
    if not _is_compared(tensor, layout):
        return value
    what = f"the {tensor._type} parameter {path}".rstrip()
    own = _describe(value, fingerprint_of_copy(tensor._peek()))
    own = own._replace(generator=int(get_rng_state()[0]), name=digest_of(str(tensor._name)))
    copies = _compare(layout, what, own)
    if _differ(copies, "waits"):
        tensor._read()
        return distributed_state(tensor, layout, path)
    if _differ(copies, "whole") and _differ(copies, "name") and not _is_renamed(tensor, copies):
        copies = {}  # The ranks go through their parameters in other orders.
    if _differ(copies, "whole") and _differ(copies, "generator"):
        first = Tensor._wrap(_first_ranks(tensor._peek(), layout, what))
        value = relocated(first, layout)
        _mark(value, fingerprint_of_copy(first._peek()))
    else:
        _settle(value, own, copies, f"{what} ({tensor._name})" if tensor._name else what)
    return value


def _is_renamed(parameter: Tensor, copies: Mapping[int, _Copy]) -> bool:
    """Whether some rank has built more layers before, which shifts both its names and its draws."""
    if not _differ(copies, "generator"):
        return False
    names = names_of(parameter)
    paths = set(mpi.confer(list(copies), "a parameter's path", names and names[1]).values())
    return len(paths) == 1 and None not in paths


def joined(block: Tensor, layout: Layout) -> Value:
    """The tensor of which each rank has its own `block`. Raises on all if replicas differ."""
    value, groups = bind(from_local, block._read(), layout=layout), _replicas(layout, True)
    if _is_compared(block, layout) and any(len(group) > 1 for group in groups):
        what = f"dtensor_from_local of a {block._type}"
        own = _Copy(0, fingerprint_of_copy(block._peek()))
        _check_replicas(groups, _compare(layout, what, own), what)
    return value


def _is_compared(tensor: Tensor, layout: Layout) -> bool:
    """A compiled call compares its inputs by itself, and zeros are zeros."""
    value = tensor._peek()
    among = layout.mesh.size > 1 and layout.mesh.contains(mpi.rank())
    return among and context.builder is None and not value.layout and not isinstance(value, Zero)


def fingerprint_of_copy(value: Value, sampled: bool = False) -> int:
    """A fingerprint of a plain value's present contents, or of a sample of them."""
    if not isinstance(value, Array):
        return fingerprint_of(value)
    data = to_host(value.data)
    # An odd step, so that it does not keep to one column.
    return of_contents(data.flat[:: data.size // _SAMPLED_ELEMENTS | 1] if sampled else data)


def _describe(value: Value, whole: int) -> _Copy:
    """This rank's copy, of which `value` keeps a block."""
    layout, block = value.layout, whole
    assert layout is not None
    if isinstance(value, Array) and not layout.is_partial and not layout.is_replicated:
        block = 0 if is_cut_apart(layout) else of_contents(to_host(value.data))
    return _Copy(whole, block, isinstance(value, Deferred))


def _compare(layout: Layout, what: str, own: _Copy) -> dict[int, _Copy]:
    """Each rank's copy; or none, unless all are making this call."""
    # Equal replicas get one fingerprint whether or not they have met, so only they need not wait.
    patient = bool(own.name) or is_cut_apart(layout)
    brought = mpi.invite(layout.mesh.process_ids, what, own, patient=patient) or {}
    return {rank: _Copy(*numbers) for rank, numbers in brought.items()}


def _settle(value: Value, own: _Copy, copies: Mapping[int, _Copy], what: str) -> None:
    """Check the replicas, and give `value` a fingerprint on which they agree."""
    assert value.layout is not None
    _check_replicas(_replicas(value.layout, False), copies, what)
    # Blocks of unlike copies are one tensor all the same, as when each rank augments its rows.
    unlike = _differ(copies, "whole") if copies else is_cut_apart(value.layout)
    _mark(value, 0 if unlike else own.whole)


def _mark(value: Value, fingerprint: int) -> None:
    if isinstance(value, Array):
        value.fingerprint = fingerprint % MODULUS


def _differ(copies: Mapping[int, _Copy], field: str) -> bool:
    return len({getattr(copy, field) for copy in copies.values()}) > 1


@functools.lru_cache(maxsize=256)
def _replicas(layout: Layout, own_terms: bool) -> set[tuple[int, ...]]:
    """The groups of ranks that must have equal blocks."""
    differ = (isinstance(p, Shard) or (own_terms and p.is_partial()) for p in layout.placements)
    dims = [dim for dim, may_differ in enumerate(differ) if not may_differ]
    return {layout.mesh._group(dims, rank) for rank in layout.mesh.process_ids}


def _check_replicas(groups: set[tuple[int, ...]], copies: Mapping[int, _Copy], what: str) -> None:
    for first, *others in sorted(groups) if copies else ():
        for other in others:
            if copies[other].block != copies[first].block:
                raise ValueError(
                    f"Ranks {first} and {other} are to hold replicas in {what}, but their values "
                    f"differ. {ADVICE}"
                )


def _first_ranks(value: Value, layout: Layout, what: str) -> Value:
    """The first rank's copy of a plain value. An initialiser that waits goes on waiting."""
    ranks = tuple(layout.mesh.process_ids)
    steps = []
    if isinstance(value, Deferred):
        program = remove_dead_code(value.program)
        steps = [(op.type, op.attrs.get("value")) for op in program.block.ops]
    everyone = mpi.confer(ranks, what, steps)
    if len({tuple(kind for kind, _ in others) for others in everyone.values()}) > 1:
        raise ValueError(f"The ranks initialise {what} in ways that differ. {ADVICE}")
    if isinstance(value, Array):
        data = mpi.transport.broadcast(to_host(value.data), ranks, ranks[0], value.shape)
        return beside(Array(np.asarray(data)), value)
    for op, (_, constant) in zip(program.block.ops, everyone[ranks[0]], strict=True):
        if constant is not None:
            op.attrs = {"value": constant}
    return Deferred(program)
