"""Where each rank's own copy of a tensor becomes its block of a distributed one."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from dy2st.tensor import Tensor
from dy2st.tensor.fingerprints import ADVICE, fingerprint_of
from dy2st.tensor.layouts import relocated
from dy2st.tensor.placing import beside
from dy2st.tensor.random import get_rng_state
from dy2st_core.ir import Array, Deferred, Layout, Value, Zero, bind, context
from dy2st_core.ir.mesh import Shard
from dy2st_core.ops.layout import from_local, move
from dy2st_core.passes import remove_dead_code
from dy2st_core.runtime import mpi
from dy2st_core.runtime.gpu.devices import to_host
from dy2st_core.sharding.fingerprints import MODULUS, is_cut_apart, of_contents

# Enough to tell one tensor from another, where nothing has to be equal.
_SAMPLED_ELEMENTS = 4096


def distributed_data(tensor: Tensor, layout: Layout, function: str) -> Value:
    """`tensor` in `layout`. Raises on all ranks if those that keep one block differ in it."""
    waits = isinstance(tensor._peek(), (Deferred, Zero)) and tensor.stop_gradient
    value = relocated(tensor, layout) if waits else move(tensor._read(), layout)
    if _is_compared(tensor, layout):
        what = f"{function} of a {tensor._type}"
        whole = _fingerprint(tensor._peek(), sampled=is_cut_apart(layout))
        _settle(value, whole, _compare(value, whole, what), what)
    return value


def distributed_state(
    tensor: Tensor, layout: Layout, path: str = "", name: str | None = None
) -> Value:
    """A parameter or a buffer in `layout`, with no history.

    Where the ranks have drawn it from generators that differ, all take the first rank's.
    """
    value, name = relocated(tensor, layout), name or tensor._name
    if not _is_compared(tensor, layout):
        return value
    what = " ".join(filter(None, ["the parameter", path, name, f"({tensor._type})"]))
    whole = _fingerprint(tensor._peek())
    brought = _compare(value, whole, what, int(get_rng_state()[0]))
    if brought and _differ(brought, 3):  # Some rank has already run the initialiser.
        tensor._read()
        return distributed_state(tensor, layout, path, name)
    if brought and _differ(brought, 0) and _differ(brought, 2):
        first = Tensor._wrap(_first_ranks(tensor._peek(), layout, what))
        value = relocated(first, layout)
        _mark(value, _fingerprint(first._peek()))
    else:
        _settle(value, whole, brought, what)
    return value


def joined(block: Tensor, layout: Layout) -> Value:
    """The tensor of which each rank has its own `block`. Raises on all if replicas differ."""
    value = bind(from_local, block._read(), layout=layout)
    if _is_compared(block, layout) and any(len(group) > 1 for group in _replicas(layout, True)):
        what = f"dtensor_from_local of a {block._type}"
        if brought := mpi.invite(layout.mesh.process_ids, what, [0, _fingerprint(block._peek())]):
            _check_replicas(_replicas(layout, True), brought, what)
    return value


def _is_compared(tensor: Tensor, layout: Layout) -> bool:
    """A compiled call compares its inputs by itself, and zeros are zeros."""
    value = tensor._peek()
    among = layout.mesh.size > 1 and layout.mesh.contains(mpi.rank())
    return among and context.builder is None and not value.layout and not isinstance(value, Zero)


def _fingerprint(value: Value, sampled: bool = False) -> int:
    if not isinstance(value, Array):
        return fingerprint_of(value)
    data = to_host(value.data)
    # An odd step, so that it does not keep to one column.
    return of_contents(data.flat[:: data.size // _SAMPLED_ELEMENTS | 1] if sampled else data)


def _compare(
    value: Value, whole: int, what: str, generator: int = 0
) -> Mapping[int, list[int]] | None:
    """If all make this call: each one's whole, its block, its generator, and whether it waits."""
    layout, block = value.layout, whole
    assert layout is not None
    if isinstance(value, Array) and not layout.is_partial and not layout.is_replicated:
        block = 0 if is_cut_apart(layout) else of_contents(to_host(value.data))
    return mpi.invite(
        layout.mesh.process_ids, what, [whole, block, generator, isinstance(value, Deferred)]
    )


def _settle(value: Value, whole: int, brought: Mapping[int, list[int]] | None, what: str) -> None:
    """Check the replicas, and give `value` a fingerprint on which they agree."""
    assert value.layout is not None
    if brought:
        _check_replicas(_replicas(value.layout, False), brought, what)
    # Blocks of unlike copies are one tensor all the same, as when each rank augments its rows.
    unlike = _differ(brought, 0) if brought else is_cut_apart(value.layout)
    _mark(value, 0 if unlike else whole)


def _mark(value: Value, fingerprint: int) -> None:
    if isinstance(value, Array):
        value.fingerprint = fingerprint % MODULUS


def _differ(brought: Mapping[int, list[int]], index: int) -> bool:
    return len({numbers[index] for numbers in brought.values()}) > 1


def _replicas(layout: Layout, own_terms: bool) -> set[tuple[int, ...]]:
    """The groups of ranks that must have equal blocks."""
    dims = [
        dim
        for dim, placement in enumerate(layout.placements)
        if not (isinstance(placement, Shard) or (own_terms and placement.is_partial()))
    ]
    return {layout.mesh._group(dims, rank) for rank in layout.mesh.process_ids}


def _check_replicas(
    groups: set[tuple[int, ...]], brought: Mapping[int, list[int]], what: str
) -> None:
    for first, *others in sorted(groups):
        for other in others:
            if brought[other][1] != brought[first][1]:
                raise ValueError(
                    f"Ranks {first} and {other} are to hold replicas in {what}, but their values "
                    f"differ. {ADVICE}"
                )


def _first_ranks(value: Value, layout: Layout, what: str) -> Value:
    """The first rank's copy of a plain value. An initialiser that waits goes on waiting."""
    ranks = tuple(layout.mesh.process_ids)
    if isinstance(value, Deferred):
        program = remove_dead_code(value.program)
        steps = [(op.type, op.attrs.get("value")) for op in program.block.ops]
    else:
        steps = []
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
