"""What ranks settle before they change distributed state: its order, updates and loads."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import Value, context
from dy2st_core.ir.mesh import ProcessMesh
from dy2st_core.ops.collectives import digest_of
from dy2st_core.runtime import mpi
from dy2st_core.runtime.checker import ADVICE, disagreement, fingerprint_of, forget_history
from dy2st_core.sharding.choice import union_mesh
from dy2st_core.sharding.fingerprints import MODULUS, is_cut_apart, share_of

_Tensor = TypeVar("_Tensor", bound=Tensor)
_STEP = "an optimizer's step"
_CAUSES = (
    "the parameters, or which of them have gradients",
    "the gradients",
    "the optimizer's state",
    "the learning rate or another setting",
)


@functools.lru_cache(maxsize=1 << 14)
def _natural_order(name: str | None) -> tuple[Any, ...]:
    """A key by which "linear_9" comes before "linear_10"."""
    parts = re.split(r"(\d+)", name or "")
    return tuple(int(part) if index % 2 else part for index, part in enumerate(parts))


def in_order_of_names(tensors: Sequence[Tensor]) -> list[int]:
    """The positions of `tensors`, in an order that does not depend on how they are listed."""
    return sorted(range(len(tensors)), key=lambda index: _natural_order(tensors[index]._name))


def _mesh_of(parameter: Tensor) -> ProcessMesh | None:
    """Where a parameter is trained. A plain one's gradient may be distributed."""
    gradient = None if parameter._slot is None else parameter._slot.value._peek()
    layout = parameter._layout or (gradient.layout if gradient else None)
    return layout.mesh if layout else None


def in_common_order(groups: Sequence[Sequence[_Tensor]]) -> list[tuple[int, Sequence[_Tensor]]]:
    """The index and the members of each group of parameters, in an order that all ranks share.

    That is the given order, unless the ranks list them differently, as they do the items of a set.
    """
    listed = list(enumerate(groups))
    if mpi.world_size() == 1:
        return listed
    members = [(index, parameter) for index, group in listed for parameter in group]
    turns = _turns([parameter for _, parameter in members])
    if turns is None:
        return listed
    ordered: dict[int, list[_Tensor]] = {}
    for index, parameter in sorted(members, key=lambda member: turns[id(member[1])]):
        ordered.setdefault(index, []).append(parameter)
    return list(ordered.items())


def _turns(parameters: Sequence[Tensor]) -> dict[int, int] | None:
    """Each parameter's turn, by id. It is kept, since one rank may have to stage a step again."""
    for parameter in parameters:  # Clipping leaves a plain parameter's gradient plain too.
        parameter._trained_on = _mesh_of(parameter) or parameter._trained_on
    meshes = {mesh: None for parameter in parameters if (mesh := parameter._trained_on)}
    if not meshes:
        return None
    keeper, ids = min(parameters, key=id), frozenset(map(id, parameters))
    if ids not in keeper._turns and (order := _settled_order(parameters, list(meshes))):
        turns = {id(parameters[index]): turn for turn, index in enumerate(order)}
        keeper._turns = {**keeper._turns, ids: turns}
    return keeper._turns.get(ids)


def _settled_order(
    parameters: Sequence[Tensor], meshes: Sequence[ProcessMesh]
) -> Sequence[int] | None:
    """The positions of `parameters` in a common order; None if this rank has come alone."""
    team = union_mesh(meshes)
    # A rank knows the fingerprints only of what it holds.
    known = all(mesh.size == team.size for mesh in meshes)
    names = [_natural_order(parameter._name) for parameter in parameters]
    keys = [
        (fingerprint_of(parameter._value) if known else 0, name, str(parameter._type))
        for parameter, name in zip(parameters, names, strict=True)
    ]
    given = range(len(parameters))
    order = sorted(given, key=keys.__getitem__)
    by_name = sorted(given, key=lambda index: (names[index], keys[index]))
    orders = [hash(tuple(order)), hash(tuple(by_name))]
    unlike = mpi.differences(team.process_ids, f"an order of {len(given)}", orders, expected=True)
    if not unlike:
        return None
    return order if all(unlike) else given


def check_update(
    groups: Sequence[Sequence[Tensor]],
    settings: Callable[[int], Sequence[float]],
    state_of: Callable[[Tensor], Sequence[Tensor]],
) -> None:
    """Before an eager step, raise on all ranks unless each would make the same update.

    `settings(index)` gives the numbers of a group. A compiled step is checked as a whole.
    """
    if context.builder is not None or mpi.world_size() == 1:
        return
    updates: dict[ProcessMesh, list[_Update]] = {}
    for index, group in enumerate(groups):
        numbers = digest_of(repr(settings(index)))
        for parameter in group:
            if (mesh := _mesh_of(parameter)) and mesh.size > 1 and mesh.contains(mpi.rank()):
                own = updates.setdefault(mesh, [])
                if parameter.grad is not None:
                    rate = getattr(parameter, "optimize_attr", {}).get("learning_rate", 1.0)
                    values = [x._read() for x in (parameter, *state_of(parameter))]
                    own.append(_Update(values, parameter.grad._peek(), numbers + hash(float(rate))))
    for mesh in sorted(updates, key=lambda mesh: mesh.process_ids):
        if _difference(mesh, updates[mesh]):
            forget_history([x for each in updates[mesh] for x in (*each.state, each.gradient)])
            if cause := _difference(mesh, updates[mesh]):
                raise disagreement(_STEP, [cause])


class _Update(NamedTuple):
    state: Sequence[Value]  # the parameter first
    gradient: Value
    settings: int


def _difference(mesh: ProcessMesh, updates: Sequence[_Update]) -> str | None:
    """What the ranks of `mesh` differ in, if anything. Sums keep the order of updates out of it."""
    sums = [0] * len(_CAUSES)
    for state, gradient, settings in updates:
        weight, *others = map(fingerprint_of, state)
        for index, term in enumerate((1, fingerprint_of(gradient), hash(tuple(others)), settings)):
            sums[index] += (weight + 1) * term
    unlike = mpi.differences(mesh.process_ids, _STEP, [x % MODULUS for x in sums])
    return next(itertools.compress(_CAUSES, unlike), None)


def check_loads(function: str, loads: Sequence[tuple[Tensor, Tensor]]) -> None:
    """Raise on all ranks if they would copy different values into replicas of a tensor."""
    if context.builder is not None or mpi.world_size() == 1:
        return
    replicas = [
        (layout.mesh, source._read())
        for target, source in loads
        if (layout := target._layout) and not is_cut_apart(layout) and not source.is_dist()
    ]
    if not replicas:
        return
    term = sum(fingerprint_of(value) * share_of(mesh, mpi.rank()) for mesh, value in replicas)
    team = union_mesh([mesh for mesh, _ in replicas])
    brought = mpi.invite(team.process_ids, function, [term % MODULUS])
    if brought and sum(numbers[0] for numbers in brought.values()) % MODULUS:
        raise ValueError(f"The ranks give {function} values that differ. {ADVICE}")
