"""What ranks settle before they change distributed state: its order, updates and loads."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from dy2st.tensor.fingerprints import ADVICE, disagreement, fingerprint_of, forget_history
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import Value, context
from dy2st_core.ir.mesh import ProcessMesh
from dy2st_core.ops.collectives import digest_of
from dy2st_core.runtime import mpi
from dy2st_core.sharding.choice import union_mesh
from dy2st_core.sharding.fingerprints import MODULUS, is_cut_apart, share_of

_Tensor = TypeVar("_Tensor", bound=Tensor)
_STEP = "an optimizer's step"


@functools.lru_cache(maxsize=1 << 14)
def _natural_order(name: str | None) -> tuple[Any, ...]:
    """A key by which "linear_9" comes before "linear_10"."""
    parts = re.split(r"(\d+)", name or "")
    return tuple(int(part) if index % 2 else part for index, part in enumerate(parts))


def in_order_of_names(tensors: Sequence[Tensor]) -> list[int]:
    """The positions of `tensors`, in an order that does not depend on how they are listed."""
    return sorted(range(len(tensors)), key=lambda index: _natural_order(tensors[index]._name))


def _gradient(parameter: Tensor) -> Value | None:
    return None if parameter._slot is None else parameter._slot.value._peek()


def _mesh_of(parameter: Tensor) -> ProcessMesh | None:
    """Where a parameter is trained. A plain one's gradient may be distributed."""
    gradient = _gradient(parameter)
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
    for _, parameter in members:  # Clipping leaves a plain parameter's gradient plain too.
        parameter._trained_on = _mesh_of(parameter) or parameter._trained_on
    meshes = {mesh: None for _, parameter in members if (mesh := parameter._trained_on)}
    if not meshes:
        return listed
    team = union_mesh(meshes)
    # A rank knows the fingerprints only of what it holds.
    known = all(mesh.size == team.size for mesh in meshes)
    names = [_natural_order(parameter._name) for _, parameter in members]
    keys = [
        (fingerprint_of(parameter._value) if known else 0, name, str(parameter._type))
        for (_, parameter), name in zip(members, names, strict=True)
    ]
    order = sorted(range(len(members)), key=keys.__getitem__)
    by_name = sorted(range(len(members)), key=lambda i: (names[i], keys[i]))
    brought = mpi.invite(team.process_ids, "an order", [hash(tuple(order)), hash(tuple(by_name))])
    if brought is None or any(len({n[way] for n in brought.values()}) == 1 for way in (0, 1)):
        return listed
    ordered: dict[int, list[_Tensor]] = {}
    for index, parameter in map(members.__getitem__, order):
        ordered.setdefault(index, []).append(parameter)
    return list(ordered.items())


def check_update(
    groups: Sequence[Sequence[Tensor]], settings: Callable[[int], Sequence[float]]
) -> None:
    """Before an eager step, raise on all ranks unless each would make the same update.

    `settings(index)` gives the numbers of a group. A compiled step is checked as a whole.
    """
    if context.builder is not None or mpi.world_size() == 1:
        return
    members = [
        (index, parameter, mesh)
        for index, group in enumerate(groups)
        for parameter in group
        if (mesh := _mesh_of(parameter)) and mesh.size > 1 and mesh.contains(mpi.rank())
    ]
    numbers = {index: digest_of(repr(settings(index))) for index in {m[0] for m in members}}
    for mesh in sorted({mesh for *_, mesh in members}, key=lambda mesh: mesh.process_ids):
        own = [(p, numbers[index]) for index, p, where in members if where == mesh]
        if _differences(mesh, own):
            forget_history([value for p, _ in own for value in (p._value, _gradient(p)) if value])
            if causes := _differences(mesh, own):
                raise disagreement(_STEP, causes)


def _differences(mesh: ProcessMesh, members: Sequence[tuple[Tensor, int]]) -> list[str]:
    """What the ranks of `mesh` differ in, of some parameters with the digests of their settings."""
    weights = gradients = numbers = 0
    for parameter, settings in members:
        weight, gradient = fingerprint_of(parameter._value) + 1, _gradient(parameter)
        rate = getattr(parameter, "optimize_attr", {}).get("learning_rate", 1.0)
        weights += weight
        gradients += weight * (fingerprint_of(gradient) if gradient else 0)
        numbers += weight * (settings + hash(float(rate)))
    sums = [total % MODULUS for total in (weights, gradients, numbers)]
    brought = mpi.attend(mesh.process_ids, digest_of(_STEP), _STEP, sums) or {}
    causes = ["the parameters", "the gradients", "the learning rate or another setting"]
    unlike = [cause for i, cause in enumerate(causes) if len({n[i] for n in brought.values()}) > 1]
    return unlike[:1] if causes[0] in unlike else unlike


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
