"""What a sharding case imports: `dist`, ways to lay values out, and layout assertions.

Expected values come from one process that shards nothing: while recording, `dist` passes every
value and gradient through unchanged and the `expect_*` functions do nothing.

Wherever this module takes `placements`, a lone placement stands for a list of one.
"""

from __future__ import annotations

import contextlib
import importlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from comparison import difference
from harness import FRAMEWORK, RECORDING, Compile, F, fw, grad_of, rand, seeded, snapshot

SHARDED = not RECORDING

_distributed = importlib.import_module(f"{FRAMEWORK}.distributed")


class _Unsharded:
    """Stands in for `distributed`. Meshes and placements hold no data, so they are real."""

    ProcessMesh, DistAttr = _distributed.ProcessMesh, _distributed.DistAttr
    Placement, ReduceType = _distributed.Placement, _distributed.ReduceType
    Shard, Replicate, Partial = _distributed.Shard, _distributed.Replicate, _distributed.Partial

    def __init__(self):
        self._checkpoints = {}

    def shard_tensor(self, data, mesh, placements, dtype=None, place=None, stop_gradient=None):
        if isinstance(data, fw.Tensor):
            return data if dtype is None else data.astype(dtype)
        return fw.to_tensor(data, dtype=dtype, stop_gradient=stop_gradient is not False)

    def reshard(self, dist_tensor, mesh, placements):
        return dist_tensor.clone()

    def dtensor_from_fn(self, fn, mesh, placements, *args, **kwargs):
        return fn(*args, **kwargs)

    def shard_layer(self, layer, process_mesh, shard_fn=None, input_fn=None, output_fn=None):
        if shard_fn is not None:
            for name, sublayer in layer.named_sublayers(include_self=True):
                shard_fn(name, sublayer, process_mesh)
        if input_fn is not None:
            layer.register_forward_pre_hook(lambda _, inputs: input_fn(inputs, process_mesh))
        if output_fn is not None:
            layer.register_forward_post_hook(lambda _, __, out: output_fn(out, process_mesh))
        return layer

    def to_static(self, layer, loader=None, loss=None, optimizer=None, strategy=None):
        return _EagerModel(layer, loss, optimizer)

    def save_state_dict(self, state_dict, path):
        self._checkpoints[path] = {key: np.array(t.numpy()) for key, t in state_dict.items()}

    def load_state_dict(self, state_dict, path):
        for key, tensor in state_dict.items():
            tensor.set_value(self._checkpoints[path][key])

    def _unchanged(self, value, *args, **kwargs):
        return value

    dtensor_from_local = unshard_dtensor = shard_optimizer = shard_dataloader = _unchanged
    ShardingStage1 = ShardingStage2 = ShardingStage3 = _unchanged


class _EagerModel:
    """Stands in for `DistModel`."""

    def __init__(self, layer, loss, optimizer):
        self.layer, self.loss, self.optimizer = layer, loss, optimizer
        self.train, self.eval = layer.train, layer.eval

    def __call__(self, x, label):
        loss = self.loss(self.layer(x), label)
        if self.layer.training:
            loss.backward()
            self.optimizer.step()
            self.optimizer.clear_grad()
        return loss.numpy()


dist: Any = _distributed if SHARDED else _Unsharded()

R, S0, S1, S2 = dist.Replicate(), dist.Shard(0), dist.Shard(1), dist.Shard(2)
SUM = dist.Partial(dist.ReduceType.kRedSum)
AVG = dist.Partial(dist.ReduceType.kRedAvg)
MAX = dist.Partial(dist.ReduceType.kRedMax)


def line(ranks: int = 2) -> Any:
    return dist.ProcessMesh(list(range(ranks)), dim_names=["x"])


def grid() -> Any:
    return dist.ProcessMesh([[0, 1], [2, 3]], dim_names=["x", "y"])


def local_part(values: np.ndarray, mesh: Any, placements: Any) -> np.ndarray:
    """What this rank holds of `values`. Under Partial, no rank holds the value or plain zeros."""
    if RECORDING:
        return values
    position = np.argwhere(mesh.mesh == dist.get_rank())[0]
    for seed, (placement, index, count) in enumerate(
        zip(_list(placements), position, mesh.shape, strict=False)
    ):
        if placement.is_shard():
            dim = placement.get_dim()
            step = -(-values.shape[dim] // count)
            values = values[(slice(None),) * dim + (slice(index * step, (index + 1) * step),)]
        elif placement.is_partial():
            noise = 2 * rand(count, *values.shape, seed=90 + seed, dtype="float64")
            if placement == MAX:
                term = values - (noise.max(0) - noise[index])
            else:
                term = values / (count if placement == SUM else 1) + noise[index] - noise.mean(0)
            values = np.asarray(term, values.dtype)
    return values


def put(values: np.ndarray, mesh: Any, placements: Any, grad: bool = True) -> Any:
    """A leaf whose global value is `values`; a plain tensor if `placements` is None."""
    stop_gradient = not (grad and values.dtype.kind == "f")
    if placements is None:
        return fw.to_tensor(values, stop_gradient=stop_gradient)
    placements = _list(placements)
    if not any(placement.is_partial() for placement in placements):
        return dist.shard_tensor(values, mesh, placements, stop_gradient=stop_gradient)
    whole = [R if placement.is_shard() else placement for placement in placements]
    tensor = dist.dtensor_from_local(fw.to_tensor(local_part(values, mesh, whole)), mesh, whole)
    if whole != placements:
        tensor = dist.reshard(tensor, mesh, placements)
    tensor.stop_gradient = stop_gradient
    return tensor


def lay_out(layer: Any, mesh: Any, plan: dict[str, Any] | None = None) -> Any:
    """Seed a layer, shard the parameters that `plan` names, and replicate the others."""
    plan = dict(plan or {})

    def shard_fn(prefix: str, sublayer: Any, mesh: Any) -> None:
        for key, parameter in list(sublayer.named_parameters(include_sublayers=False)):
            placements = _list(plan.pop(f"{prefix}.{key}".lstrip("."), [R] * mesh.ndim))
            setattr(sublayer, key, dist.shard_tensor(parameter, mesh, placements))

    layer = dist.shard_layer(seeded(layer), mesh, shard_fn)
    assert not plan, f"no such parameters: {list(plan)}"
    return layer


def expect_layout(
    tensor: Any, placements: Any, local_shapes_by_rank: Any = None, mesh: Any = None
) -> None:
    if RECORDING:
        return
    assert tensor.is_dist(), "not a distributed tensor"
    got, want = list(tensor.placements), _list(placements)
    assert got == want, f"placements {got}, expected {want}"
    assert mesh is None or tensor.process_mesh == mesh, f"mesh {tensor.process_mesh}, not {mesh}"
    if local_shapes_by_rank is not None:
        want = list(local_shapes_by_rank[dist.get_rank()])
        for got in (list(tensor._local_shape), list(tensor._local_value().shape)):
            assert got == want, f"local shape {got}, expected {want}"


def expect_local(tensor: Any, values: np.ndarray, mesh: Any, placements: Any) -> None:
    """The tensor has this layout, and this rank holds its own block of `values` and no more."""
    expect_layout(tensor, placements, mesh=mesh)
    if RECORDING or dist.get_rank() not in mesh.process_ids:
        return
    got, want = tensor._local_value().numpy(), local_part(values, mesh, placements)
    assert got.shape == want.shape, f"{placements}: local shape {got.shape}, expected {want.shape}"
    if not any(placement.is_partial() for placement in _list(placements)):
        assert np.allclose(got, want, rtol=2e-4, atol=2e-5), f"{placements}: wrong local block"


def expect_sharded_grad(parameter: Any) -> None:
    """The gradient has the parameter's shape, and is split wherever the parameter is split."""
    if RECORDING or parameter.grad is None:
        return
    grad = parameter.grad
    assert list(grad.shape) == list(parameter.shape), f"gradient of shape {grad.shape}"
    for own, its in zip(parameter.placements, grad.placements, strict=False):
        assert not own.is_shard() or its == own, f"gradient is {its}, parameter is {own}"


def weighted_sum(tensor: Any, seed: int = 1) -> Any:
    """A loss that gives each element a gradient of its own."""
    return (tensor * fw.to_tensor(rand(*tensor.shape, seed=seed))).sum()


def observe(function: Any, *inputs: Any, layer: Any = None) -> dict[str, Any]:
    """Call `function`; return its outputs and the gradients of the inputs and of `layer`."""
    out = function(*inputs)
    outs = list(out) if isinstance(out, (list, tuple)) else [out]
    terms = [
        weighted_sum(t, seed=i + 1)
        for i, t in enumerate(outs)
        if t.dtype == fw.float32 and not t.stop_gradient
    ]
    if terms:
        sum(terms[1:], terms[0]).backward()
    leaves = {f"input{i}": t for i, t in enumerate(inputs) if not t.stop_gradient}
    if layer is not None:
        leaves |= {name: p for name, p in layer.named_parameters() if not p.stop_gradient}
    seen = snapshot({"out": outs, "grads": {name: grad_of(t) for name, t in leaves.items()}})
    if layer is not None:
        layer.clear_gradients()
    return seen


def same(results: dict[str, Any]) -> Any:
    """The one result that differently laid out runs must share."""
    (first, want), *others = ((label, snapshot(result)) for label, result in results.items())
    for label, got in others:
        problem = difference(got, want)
        assert problem is None, f"{label} against {first}: {problem}"
    return want


def sweep(compile: Compile, function: Any, mesh: Any, layouts: Any, *calls: Any) -> Any:
    """Compile `function` once for each layout and observe it on each of `calls`.

    A call is one array or a tuple of them, and a layout has placements for each, in the same form.
    """
    results = {}
    for layout in layouts:
        compiled = compile(function)
        results[str(layout)] = [
            observe(
                compiled,
                *(put(a, mesh, p) for a, p in zip(_tuple(call), _tuple(layout), strict=False)),
            )
            for call in calls
        ]
    return same(results)


def train(
    compile: Compile,
    model: Any,
    optimizer: Any,
    batches: Sequence[tuple[Any, Any]],
    whole_step: bool = False,
    criterion: Any = F.mse_loss,
) -> dict[str, Any]:
    """Take one step on each batch, compiling the model alone or the whole step."""
    forward = model if whole_step else compile(model)

    def step(x: Any, label: Any) -> Any:
        loss = criterion(forward(x), label)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    run_step = compile(step) if whole_step else step
    losses = [snapshot(run_step(x, label)) for x, label in batches]
    return {"losses": losses, "parameters": snapshot(dict(model.named_parameters()))}


@contextlib.contextmanager
def shared_folder() -> Iterator[str]:
    """One temporary folder for all ranks."""
    if RECORDING:
        yield "checkpoint"
        return
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    folder = world.bcast(tempfile.mkdtemp() if world.rank == 0 else None)
    yield folder
    world.Barrier()
    if world.rank == 0:
        shutil.rmtree(folder)


def _list(placements: Any) -> list[Any]:
    return placements if isinstance(placements, list) else [placements]


def _tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)
