"""Laying out a whole layer, and an optimizer's state."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from dy2st.distributed._copies import distributed_state
from dy2st.nn import Layer
from dy2st.optimizer import Optimizer
from dy2st.tensor import Tensor
from dy2st.tensor.engine.agreeing import in_order_of_names
from dy2st.tensor.engine.dist_tensor import check_in_use, lay_out_in_place
from dy2st_core.ir import Layout
from dy2st_core.ir.mesh import ProcessMesh, Shard, StoredShard
from dy2st_core.ops.layout import move
from dy2st_core.runtime import mpi

_Layer = TypeVar("_Layer", bound=Layer)
_Scaler = TypeVar("_Scaler")
_Optimizer = TypeVar("_Optimizer", bound=Optimizer)


def shard_layer(
    layer: _Layer,
    process_mesh: ProcessMesh,
    shard_fn: Callable[[str, Layer, ProcessMesh], None] | None = None,
    input_fn: Callable[[Any, ProcessMesh], Any] | None = None,
    output_fn: Callable[[Any, ProcessMesh], Any] | None = None,
) -> _Layer:
    """Lay out `layer` in place, and return it.

    `shard_fn(name, sublayer, mesh)` is called on the layer and each sublayer. The parameters and
    buffers that it leaves plain are replicated. `input_fn(inputs, mesh)` and
    `output_fn(outputs, mesh)` become forward hooks.
    """
    if not isinstance(process_mesh, ProcessMesh):
        raise ValueError(f"`process_mesh` must be a ProcessMesh, not {process_mesh!r}.")
    mpi.require_ranks(process_mesh)
    if shard_fn is not None:
        for name, sublayer in list(layer.named_sublayers(include_self=True)):
            shard_fn(name, sublayer, process_mesh)
    members = dict((*layer.named_parameters(), *layer.named_buffers()))
    for name in sorted(members):  # which ranks may hold in other orders
        if not members[name].is_dist():
            _replicate(members[name], process_mesh, name)
    # The hooks are partials, so that a compiled call converts the user's functions inside them.
    if input_fn is not None:
        layer.register_forward_pre_hook(functools.partial(_before, input_fn, process_mesh))
    if output_fn is not None:
        layer.register_forward_post_hook(functools.partial(_after, output_fn, process_mesh))
    return layer


def _before(input_fn: Callable[..., Any], mesh: ProcessMesh, layer: Layer, inputs: Any) -> Any:
    changed = input_fn(inputs, mesh)
    return tuple(changed) if isinstance(changed, list) else changed


def _after(
    output_fn: Callable[..., Any], mesh: ProcessMesh, layer: Layer, inputs: Any, outputs: Any
) -> Any:
    return output_fn(outputs, mesh)


def _replicate(tensor: Tensor, mesh: ProcessMesh, path: str = "") -> None:
    layout = Layout.replicated(mesh)
    lay_out_in_place(tensor, layout, distributed_state(tensor, layout, path))


class _ShardingStage:
    _stage: int

    def __init__(self, sharding_mesh_dim: int | str, mesh: ProcessMesh | None = None) -> None:
        if not isinstance(sharding_mesh_dim, (int, str)):
            raise TypeError("`sharding_mesh_dim` is the name or the index of a mesh dim.")
        if mesh is not None:
            mpi.require_ranks(mesh)
            mesh._dim_index(sharding_mesh_dim)
        self._dim, self._mesh = sharding_mesh_dim, mesh

    def _apply(self, parameter: Tensor) -> None:
        layout = parameter._layout
        if layout is None:
            if self._mesh is None:
                raise ValueError("A parameter is plain, so the sharding stage needs a `mesh`.")
            _replicate(parameter, self._mesh)
            layout = Layout.replicated(self._mesh)
        dim = self._dim
        if self._mesh is not None and self._mesh == layout.mesh:
            dim = self._mesh._dim_index(dim)
        elif self._mesh is not None and isinstance(dim, int):
            dim = self._mesh.dim_names[dim]  # The parameter is on a part of the mesh.
        mesh_dim = layout.mesh._dim_index(dim)
        axes = range(len(parameter._type.shape))
        free = [axis for axis in axes if not any(p.is_shard(axis) for p in layout.placements)]
        if not free or not layout.placements[mesh_dim].is_replicated():
            return
        if self._stage == 3:
            lay_out_in_place(parameter, layout.with_placement(mesh_dim, StoredShard(free[0])))
            return
        parameter._split_state = split = layout.with_placement(mesh_dim, Shard(free[0]))
        if self._stage == 2:
            parameter._grad_slot().hooks.append(functools.partial(move, layout=split))


class ShardingStage1(_ShardingStage):
    """ZeRO stage 1: split the optimizer's state along a mesh dim, given by name or index."""

    _stage = 1


class ShardingStage2(_ShardingStage):
    """ZeRO stage 2: split the optimizer's state, and each gradient as soon as it is complete."""

    _stage = 2


class ShardingStage3(_ShardingStage):
    """ZeRO stage 3: split the parameters too. Each is gathered for a use, and then freed."""

    _stage = 3


def shard_optimizer(
    optimizer: _Optimizer,
    shard_fn: ShardingStage1 | ShardingStage2 | ShardingStage3 | None = None,
    gradient_accumulation_steps: int = 1,
) -> _Optimizer:
    """Return `optimizer`, with its state laid out like its parameters, or split by a ZeRO stage.

    Gradients that accumulate stay unreduced until `step()` however many backward passes come
    before it, so `gradient_accumulation_steps` has nothing to switch on.
    """
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"shard_optimizer takes an Optimizer, not {type(optimizer).__name__}.")
    if not isinstance(gradient_accumulation_steps, int) or gradient_accumulation_steps < 1:
        raise ValueError("`gradient_accumulation_steps` must be a positive integer.")
    if not isinstance(shard_fn, _ShardingStage | None):
        raise TypeError(f"`shard_fn` must be a ShardingStage1, 2 or 3, not {shard_fn!r}.")
    parameters = optimizer._parameter_list
    for parameter in parameters:
        check_in_use(parameter)
    for position in in_order_of_names(parameters):  # Ranks may list them in other orders.
        if shard_fn is not None:
            shard_fn._apply(parameters[position])
        optimizer._lay_out_state(position)
    return optimizer


def shard_scaler(scaler: _Scaler) -> _Scaler:
    """Return `scaler`: the ranks of an `amp.GradScaler` agree on each skipped step as it is."""
    return scaler
