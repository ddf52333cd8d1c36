"""The public distributed API: meshes, placements, constructors, tensor members and checkpoints."""

import copy

import numpy as np
from harness import F, f32, fw, nn, rand, scenario, seeded, snapshot
from sharded import (
    AVG,
    MAX,
    S0,
    S1,
    SHARDED,
    SUM,
    R,
    dist,
    expect_layout,
    expect_local,
    grid,
    lay_out,
    line,
    local_part,
    observe,
    put,
    same,
    shared_folder,
    weighted_sum,
)  # fmt: skip


def raises(function, *arguments):
    try:
        function(*arguments)
    except (ValueError, TypeError, AssertionError, IndexError):
        return True
    return False


def described(mesh):
    return [list(mesh.shape), list(mesh.process_ids), list(mesh.dim_names)]


@scenario(static=False)
def placements_compare_and_print(compile):
    kinds = [dist.Shard(0), dist.Shard(dim=1), dist.Replicate(), dist.Partial(), AVG, MAX]
    names = ["kRedSum", "kRedMax", "kRedMin", "kRedProd", "kRedAvg", "kRedAny", "kRedAll"]
    reductions = [getattr(dist.ReduceType, name) for name in names]
    return {
        "repr": [repr(p) for p in kinds],
        "str": [str(dist.Partial(reduce_type=r)) for r in reductions],
        "names": [r.name for r in reductions],
        "kind": [[p.is_shard(), p.is_replicated(), p.is_partial()] for p in kinds],
        "base": all(isinstance(p, dist.Placement) for p in kinds),
        "dim": [S1.get_dim(), S1.is_shard(1), S1.is_shard(0)],
        "default": dist.Partial().reduce_type() == dist.ReduceType.kRedSum,
        "equal": [[a == b for b in copy.deepcopy(kinds)] for a in kinds],
        "unequal": [S0 != S1, S0 != dist.Shard(0), S0 == 0],
        "distinct": len({*kinds, S0, S1, R, SUM}),
    }


@scenario(static=False)
def process_mesh_members(compile):
    mesh = dist.ProcessMesh([[2, 4, 5], [0, 1, 3]], dim_names=["dp", "mp"])
    twin = dist.ProcessMesh(np.array([[2, 4, 5], [0, 1, 3]]), dim_names=["dp", "mp"])
    parts = [mesh[0], mesh[:, 1], mesh[1, 2], mesh[0:1]]
    turned = [mesh.get_mesh_with_dim("mp"), mesh.get_mesh_with_dim("mp", 2)]
    return {
        "members": [described(mesh), mesh.ndim, mesh.size, mesh.mesh.tolist(), str(mesh)],
        "default names": described(dist.ProcessMesh([[0], [1]])),
        "from shape": described(dist.ProcessMesh(shape=[2, 1], process_ids=[1, 0])),
        "sizes": [mesh.get_dim_size("mp"), mesh.get_dim_size(0)],
        "contains": [mesh.contains(4), mesh.contains(6)],
        "parts": [described(part) for part in parts + turned],
        "equal": [mesh == twin, hash(mesh) == hash(twin), mesh == copy.deepcopy(mesh)],
        "order matters": dist.ProcessMesh([0, 1]) != dist.ProcessMesh([1, 0]),
        "names do not": dist.ProcessMesh([0, 1], ["a"]) == dist.ProcessMesh([0, 1], ["b"]),
        "refused": [
            raises(dist.ProcessMesh, [0, 0]),
            raises(dist.ProcessMesh, [-1, 0]),
            raises(dist.ProcessMesh, [0, 1], ["a", "b"]),
            raises(dist.ProcessMesh, [[0], [1]], ["a", "a"]),
        ],
    }


@scenario(static=False)
def dist_attr_maps_names_to_mesh_dims(compile):
    mesh = grid()
    attrs = [dist.DistAttr(mesh, specs) for specs in (["y", None, "x"], [None, None], [])]
    attrs.append(dist.DistAttr(mesh=mesh, sharding_specs=["x"]))
    return {
        "members": [
            [list(a.dims_mapping), a.sharding_specs, a.process_mesh == mesh] for a in attrs
        ],
        "refused": [
            raises(dist.DistAttr, mesh, ["z"]),
            raises(dist.DistAttr, mesh, "x"),
            raises(dist.DistAttr, [0, 1], ["x"]),
        ],
    }


@scenario(ranks=4, static=False)
def shard_tensor_gives_each_rank_its_block(compile):
    mesh, values = grid(), rand(4, 6)
    x = dist.shard_tensor(values, mesh, [S1, S0])
    expect_layout(x, [S1, S0], [[2, 3]] * 4, mesh)
    expect_local(x, values, mesh, [S1, S0])
    listed = dist.shard_tensor([[1, 2], [3, 4]], mesh, [R, S1], "float32", stop_gradient=False)
    expect_layout(listed, [R, S1], [[2, 1]] * 4)
    plain = fw.to_tensor(np.arange(4))
    from_plain = dist.shard_tensor(plain, mesh, [S0, R])
    made = dist.dtensor_from_fn(fw.full, mesh, [S0, S1], [2, 4], fill_value=1.5)
    expect_layout(made, [S0, S1], [[1, 2]] * 4)
    whole = dist.unshard_dtensor(x)
    if SHARDED:
        rank = dist.get_rank()
        assert dist.get_world_size() == 4
        assert mesh.get_rank_by_dim_and_process_id("y", rank) == rank % 2
        assert mesh["x"].process_ids == [rank % 2, rank % 2 + 2]
        assert not (plain.is_dist() or whole.is_dist() or x._local_value().is_dist())
        assert plain.placements is None and plain.process_mesh is None
        assert "Shard(dim=1)" in str(x)
        assert raises(dist.unshard_dtensor, plain)
    members = [list(x.shape), x.ndim, len(x), x.stop_gradient, listed.stop_gradient]
    return members, x, listed, from_plain, made, whole


@scenario(ranks=2, static=False)
def python_scalars_are_global(compile):
    mesh = line()
    x = put(f32([3, 2, -1, -2.5]), mesh, S0)
    pending = put(f32(-0.25), mesh, SUM)
    scalars = [x.sum().item(), float(x.mean()), int(x.argmin()), x[3].item(), pending.item()]
    return scalars, bool(x.sum() > 0), bool((x > 0).all()), bool(pending < 0), x.tolist()


@scenario(ranks=2, static=False)
def eager_methods_act_on_the_local_block(compile):
    mesh = line()
    layer = lay_out(nn.Linear(4, 6), mesh, {"weight": S1, "bias": S0})
    weight, x = layer.weight, put(rand(2, 4), mesh, R)
    before = weight._grad_value()
    weight._reset_grad_inplace_version()
    alias = weight._use_gpudnn(False)
    expect_layout(alias, S1, [[4, 3]] * 2, mesh)
    weighted_sum(layer(x)).backward()
    first = snapshot(weight.grad)
    returned = weight._reset_grad_inplace_version(False)
    weighted_sum(layer(x)).backward()
    if SHARDED:
        assert weight.data_ptr() == weight._local_value().data_ptr()
        assert weight.offset == weight._local_value().offset
    return {
        "grad value": [before is None, weight._grad_value() is None],
        "alias": [alias, alias.data_ptr() == weight.data_ptr(), alias.stop_gradient],
        "pointer": [isinstance(weight.data_ptr(), int), weight.data_ptr() != x.data_ptr()],
        "offset": isinstance(weight.offset, int),
        "grads": [first, returned, weight.grad],
    }


@scenario(ranks=2, static=False)
def dtensor_from_local_joins_blocks_and_returns_their_gradients(compile):
    mesh, values, results = line(), rand(4, 2), {}
    for placement in (S0, S1, R, SUM):
        block = fw.to_tensor(local_part(values, mesh, placement), stop_gradient=False)
        x = dist.dtensor_from_local(block, mesh, [placement])
        expect_local(x, values, mesh, placement)
        loss = weighted_sum(x * x)
        loss.backward()
        want = local_part(
            2 * values * rand(4, 2, seed=1), mesh, R if placement == SUM else placement
        )
        results[str(placement)] = [x, loss, bool(np.allclose(block.grad.numpy(), want, atol=1e-5))]
    return same(results)


@scenario(ranks=2)
def shard_layer_runs_its_three_functions(compile):
    mesh, visited = line(), []

    def shard_fn(name, layer, process_mesh):
        visited.append(name)
        if name == "0":
            layer.weight = dist.shard_tensor(layer.weight, process_mesh, [S1])

    def input_fn(inputs, process_mesh):
        return (dist.reshard(inputs[0], process_mesh, [R]),)

    def output_fn(output, process_mesh):
        return dist.reshard(output, process_mesh, [S1])

    model = seeded(nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)))
    returned = dist.shard_layer(model, mesh, shard_fn, input_fn, output_fn)
    expect_layout(model[0].weight, S1, [[3, 2]] * 2, mesh)
    expect_layout(model[0].bias, R, [[4]] * 2, mesh)
    expect_layout(model[2].weight, R, [[4, 2]] * 2, mesh)

    def call(x):
        return model(x)

    forward = compile(call)
    expect_layout(forward(put(rand(2, 3), mesh, S0)), S1, [[2, 1]] * 2)
    return returned is model, visited, observe(forward, put(rand(2, 3), mesh, S0), layer=model)


class Pairs(fw.io.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return rand(3, seed=index), rand(2, seed=20 + index)


@scenario(ranks=2, static=False)
def shard_dataloader_splits_each_batch(compile):
    mesh, seen = line(), []
    loader = dist.shard_dataloader(fw.io.DataLoader(Pairs(), batch_size=4), mesh, shard_dims="x")
    for _ in range(2):
        for x, label in loader:
            expect_layout(x, S0, [[2, 3]] * 2, mesh)
            expect_layout(label, S0, [[2, 2]] * 2, mesh)
            seen.append(snapshot([x, label]))
    return len(loader), seen


@scenario(ranks=2, static=False)
def dist_model_trains_and_evaluates(compile):
    mesh = line()
    layer = lay_out(nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)), mesh)
    optimizer = dist.shard_optimizer(fw.optimizer.SGD(0.3, parameters=layer.parameters()))
    loader = dist.shard_dataloader(fw.io.DataLoader(Pairs(), batch_size=4), mesh, shard_dims="x")
    model = dist.to_static(layer, loader, nn.MSELoss(), optimizer)
    model.train()
    losses = [float(model(x, label)) for x, label in loader]
    model.eval()
    return losses, [float(model(x, label)) for _ in range(2) for x, label in loader]


@scenario(ranks=3, static=False)
def checkpoint_loads_into_another_layout(compile):
    mesh = line(3)
    saved = lay_out(nn.Linear(5, 4), mesh, {"weight": S0})
    loaded = lay_out(nn.Linear(5, 4), mesh, {"weight": S1, "bias": S0})
    saved.weight.set_value(rand(5, 4, seed=7))
    saved.bias.set_value(rand(4, seed=8))
    expect_local(saved.weight, rand(5, 4, seed=7), mesh, S0)
    with shared_folder() as folder:
        dist.save_state_dict(saved.state_dict(), folder)
        dist.load_state_dict(loaded.state_dict(), folder)
    expect_local(loaded.weight, rand(5, 4, seed=7), mesh, S1)
    expect_layout(loaded.bias, S0, [[2], [2], [0]])
    return dict(loaded.state_dict()), F.relu(loaded(put(rand(2, 5), mesh, R)))
