"""Making distributed tensors, and moving them between layouts."""

from __future__ import annotations

import copy
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from dy2st.distributed._copies import distributed_data, distributed_state, joined
from dy2st.tensor import Parameter, Tensor, to_tensor
from dy2st.tensor.engine.gradients import add_to_slot, hooks_of
from dy2st.tensor.engine.places import to_device
from dy2st.tensor.functions.backward import Retain
from dy2st.tensor.functions.random import drawn_for
from dy2st_core.backward import Cotangent
from dy2st_core.backward.residuals import GradBuilder
from dy2st_core.ir import Layout, Value, context
from dy2st_core.ir.layout import DistAttr
from dy2st_core.ir.mesh import Placement, ProcessMesh, Shard
from dy2st_core.ops.layout import align, move
from dy2st_core.runtime import mpi


def checked_layout(mesh: object, placements: object, tensor: Tensor) -> Layout:
    """The layout that a user asks for, if `tensor` can have it in this job."""
    if not isinstance(mesh, ProcessMesh):
        raise TypeError(f"`mesh` must be a ProcessMesh, not {type(mesh).__name__}.")
    if not isinstance(placements, Sequence) or not all(
        isinstance(p, Placement) for p in placements
    ):
        raise TypeError(
            f"`placements` must be a list of Shard, Replicate or Partial, not {placements!r}."
        )
    if len(placements) != mesh.ndim:
        raise ValueError(
            f"A mesh of shape {mesh.shape} needs {mesh.ndim} placements, one for each of its "
            f"dims, not {list(placements)}."
        )
    ndim = len(tensor._type.shape)
    checked = []
    for placement in placements:
        if isinstance(placement, Shard):
            if not -ndim <= placement.get_dim() < ndim:
                raise ValueError(f"{placement} is out of range for a tensor with {ndim} dims.")
            placement = Shard(placement.get_dim() % ndim)
        elif not (placement.is_replicated() or placement.is_partial()):
            raise TypeError("A placement must be a Shard, a Replicate or a Partial.")
        checked.append(placement)
    mpi.require_ranks(mesh)
    return Layout(mesh, tuple(checked))


def checked_tensor(value: object, function: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{function} takes a Tensor, not {type(value).__name__}.")
    return value


def shard_tensor(
    data: Any,
    mesh: ProcessMesh | None = None,
    placements: Sequence[Placement] | None = None,
    dtype: Any = None,
    place: Any = None,
    stop_gradient: bool | None = None,
    *,
    dist_attr: DistAttr | None = None,
) -> Tensor:
    """Lay out `data`, the global value, on `mesh`. Each rank keeps its block of its own copy.

    Ranks that keep the same block must have the same values for it. A parameter gives a new
    parameter. Gradients flow back to any other tensor, and a leaf's result gathers them too.
    `dist_attr` may stand for `mesh` and `placements`.
    """
    if not isinstance(data, Tensor):
        tensor = to_tensor(data, dtype, place)
    else:
        tensor = data if dtype is None else data.astype(dtype)
        tensor = tensor if place is None else to_device(tensor, place)
    if dist_attr is not None:
        if mesh is not None or placements is not None or not isinstance(dist_attr, DistAttr):
            raise TypeError("Pass `mesh` and `placements`, or a DistAttr as `dist_attr`.")
        if len(dist_attr.sharding_specs) != len(tensor._type.shape):
            raise ValueError(f"A {tensor._type} tensor needs one spec a dim, not {dist_attr}.")
        mesh, placements = dist_attr.process_mesh, dist_attr.placements
    layout = checked_layout(mesh, placements, tensor)
    if isinstance(data, Parameter) and context.builder is None:
        result: Tensor = data._wrap(distributed_state(tensor, layout))
        vars(result).update(copy.deepcopy(data._attributes()))
        result.stop_gradient = data.stop_gradient
        result._copies = data._copies = data._copies or weakref.WeakValueDictionary()
        result._copies[id(result)] = result
    else:
        result = Tensor._wrap(distributed_data(tensor, layout, "shard_tensor"))
        if isinstance(data, Tensor) and data.is_leaf and not result.stop_gradient:
            _make_leaf(result, data)
    if stop_gradient is not None:
        result.stop_gradient = stop_gradient
    return result


def _make_leaf(result: Tensor, source: Tensor) -> None:
    """`result` is `source` in another layout. Have it gather gradients, and pass them on."""
    if context.builder is not None:
        is_nested = len(context.builder.visible) > 1
        return hooks_of(result).append(
            (_RetainWithin if is_nested else Retain)(result._grad_slot())
        )
    value, slot = result._peek(), result._grad_slot()
    value.sink = slot
    while value is not source._peek() and (op := value.op) is not None:
        op.outputs[0].sink, value = slot, op.inputs[0]  # so that backward never frees it
    slot.pass_on = functools.partial(_pass_on, weakref.ref(source))


class _RetainWithin(Retain):
    """For a leaf of an arm or a loop body, which only a backward() in that very block can fill."""

    def __call__(self, gradient: Value) -> None:
        if not isinstance(context.builder, GradBuilder):
            super().__call__(gradient)


def _pass_on(reference: weakref.ref[Tensor], gradient: Cotangent) -> None:
    """Stands in for the history of such a leaf where that is out of sight, as while staging."""
    if (source := reference()) is not None and not source.stop_gradient:
        moved = align(gradient.or_zeros().astype(source.dtype), source._layout)
        add_to_slot(source._grad_slot(), Cotangent(moved, gradient.present))


def reshard(dist_tensor: Tensor, mesh: ProcessMesh, placements: Sequence[Placement]) -> Tensor:
    """The same value in another layout, or on another mesh. All ranks of both must call it."""
    layout = checked_layout(mesh, placements, checked_tensor(dist_tensor, "reshard"))
    return Tensor._wrap(distributed_data(dist_tensor, layout, "reshard"))


def dtensor_from_fn(
    fn: Callable[..., Tensor],
    mesh: ProcessMesh,
    placements: Sequence[Placement],
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    """`shard_tensor(fn(*args, **kwargs), mesh, placements)`, where all ranks draw alike."""
    if isinstance(mesh, ProcessMesh):
        mpi.require_ranks(mesh)
    with drawn_for(Layout.replicated(mesh) if isinstance(mesh, ProcessMesh) else None):
        made = fn(*args, **kwargs)
    return shard_tensor(made, mesh, placements)


def dtensor_from_local(
    local_tensor: Tensor, mesh: ProcessMesh, placements: Sequence[Placement]
) -> Tensor:
    """Join each rank's own block, or Partial term, into one tensor. Blocks are of one size."""
    if checked_tensor(local_tensor, "dtensor_from_local").is_dist():
        raise ValueError("dtensor_from_local takes a plain tensor; this one is distributed.")
    layout = checked_layout(mesh, placements, local_tensor)
    return Tensor._wrap(joined(local_tensor, layout))


def unshard_dtensor(dist_tensor: Tensor) -> Tensor:
    """The global value as a plain tensor, on every rank of the job."""
    layout = checked_tensor(dist_tensor, "unshard_dtensor")._layout
    if layout is None:
        raise ValueError("unshard_dtensor takes a distributed tensor; this one is plain.")
    value = dist_tensor._read()
    if layout.mesh.size < mpi.world_size():
        value = move(value, Layout.replicated(ProcessMesh(list(range(mpi.world_size())))))
    return Tensor._wrap(move(value, None))
