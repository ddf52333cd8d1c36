"""reshard and shard_tensor change the layout alone: the value and its gradient pass through."""

from itertools import product

import numpy as np
from harness import f32, fw, grad_of, leaf, nn, rand, scenario, seeded
from sharded import (
    AVG,
    MAX,
    S0,
    S1,
    SUM,
    R,
    dist,
    expect_layout,
    expect_local,
    expect_sharded_grad,
    grid,
    line,
    observe,
    put,
    same,
    weighted_sum,
)  # fmt: skip

ON_A_LINE = [[R], [S0], [S1], [SUM], [AVG], [MAX]]


def moved(compile, values, mesh, source, target):
    def move(x):
        return dist.reshard(x, mesh, target)

    x = put(values, mesh, source)
    y = compile(move)(x)
    expect_local(y, values, mesh, target)
    expect_layout(x, source)
    weighted_sum(y).backward()
    expect_sharded_grad(x)
    return y.numpy(), grad_of(x)


def every_move(compile, values, mesh, pairs):
    return same({f"{a} to {b}": moved(compile, values, mesh, a, b) for a, b in pairs})


@scenario(ranks=2)
def every_pair_on_a_line(compile):
    return every_move(compile, rand(4, 6), line(), product(ON_A_LINE, ON_A_LINE))


@scenario(ranks=3)
def every_pair_with_uneven_and_empty_shards(compile):
    mesh = line(3)
    expect_layout(put(rand(7, 5), mesh, S0), S0, [[3, 5], [3, 5], [1, 5]])
    expect_layout(put(rand(7, 5), mesh, S1), S1, [[7, 2], [7, 2], [7, 1]])
    expect_layout(put(rand(4, 1), mesh, S0), S0, [[2, 1], [2, 1], [0, 1]])
    expect_layout(put(rand(4, 1), mesh, S1), S1, [[4, 1], [4, 0], [4, 0]])
    pairs = list(product(ON_A_LINE[:4], ON_A_LINE[:4]))
    return [every_move(compile, values, mesh, pairs) for values in (rand(7, 5), rand(4, 1))]


@scenario(ranks=4)
def every_pair_on_a_grid(compile):
    layouts = [
        [a, b] for a, b in product([R, S0, S1, SUM], repeat=2) if not (a == b and a.is_shard())
    ]
    return every_move(compile, rand(4, 6), grid(), product(layouts, layouts))


@scenario(ranks=4)
def avg_and_max_on_a_grid(compile):
    pending = [[AVG, R], [S0, AVG], [AVG, SUM], [AVG, AVG], [MAX, S1], [R, MAX], [MAX, MAX]]
    others = [[R, R], [S1, S0], [SUM, S0]]
    pairs = [*product(pending, others), *product(others, pending), *zip(pending, pending[::-1])]
    return every_move(compile, rand(3, 4), grid(), pairs)


@scenario(ranks=4)
def one_dim_over_two_mesh_dims(compile):
    mesh = grid()
    expect_layout(put(rand(8, 4), mesh, [S0, S0]), [S0, S0], [[2, 4]] * 4)
    expect_layout(put(rand(5, 2), mesh, [S0, S0]), [S0, S0], [[2, 2], [1, 2], [1, 2], [1, 2]])
    others = [[R, R], [S0, R], [R, S0], [S1, S0], [S1, S1], [SUM, S0]]
    pairs = [*product([[S0, S0]], others), *product(others, [[S0, S0]])]
    return [every_move(compile, values, mesh, pairs) for values in (rand(8, 4), rand(5, 2))]


@scenario(ranks=4)
def blocks_follow_permuted_process_ids(compile):
    mesh = dist.ProcessMesh([[3, 0], [2, 1]], dim_names=["x", "y"])
    expect_layout(put(rand(3, 5), mesh, [S0, S1]), [S0, S1], [[2, 2], [1, 2], [1, 3], [2, 3]])
    layouts = [[R, R], [S0, S1], [S1, R], [SUM, S0]]
    return every_move(compile, rand(3, 5), mesh, product(layouts, layouts))


@scenario(ranks=2)
def shard_tensor_to_partial_keeps_the_value(compile):
    mesh, values, results = line(), f32([[-1, 2], [-3, 4]]), {}

    def reduce(x):
        return dist.reshard(x, mesh, [R])

    for placement in (SUM, AVG, MAX):
        x = dist.shard_tensor(values, mesh, [placement], stop_gradient=False)
        expect_layout(x, placement, [[2, 2]] * 2)
        results[str(placement)] = observe(compile(reduce), x)
    return same(results)


@scenario(ranks=2)
def integers_booleans_and_scalars_move_exactly(compile):
    mesh = line()

    def move(big, flags, precise, scalar):
        turned = [dist.reshard(t, mesh, [S1]) for t in (big, flags, precise)]
        return *turned, dist.reshard(scalar, mesh, [R])

    arrays = [np.arange(6).reshape(3, 2) + 2**55 + 1, rand(3, 2) > 0.1, rand(3, 2, dtype="float64")]
    return compile(move)(*(put(a, mesh, S0, grad=False) for a in arrays), put(f32(2.5), mesh, SUM))


@scenario(ranks=2)
def shard_tensor_inside_a_compiled_function(compile):
    mesh = line()
    layer = seeded(nn.Linear(3, 2))

    def annotate(x):
        rows = dist.shard_tensor(x, mesh, [S0])
        ones = dist.dtensor_from_fn(fw.ones, mesh, [S1], [4, 2])
        return rows, dist.reshard(layer(rows) + ones, mesh, [S1])

    annotate = compile(annotate)
    rows, out = annotate(fw.to_tensor(rand(4, 3)))
    expect_local(rows, rand(4, 3), mesh, S0)
    expect_layout(out, S1, [[4, 1]] * 2)
    return [observe(annotate, fw.to_tensor(rand(4, 3, seed=s)), layer=layer) for s in (0, 5)]


@scenario(ranks=2)
def gradient_crosses_shard_tensor_and_unshard_dtensor(compile):
    mesh = line()

    def there_and_back(x):
        columns = dist.shard_tensor(fw.tanh(x), mesh, [S1])
        return dist.unshard_dtensor(columns * columns) + x

    return observe(compile(there_and_back), leaf(rand(2, 4)))


@scenario(ranks=2, traces=4)
def one_function_called_with_changing_layouts(compile):
    mesh = line()

    def fan_out(x):
        rows, pending = dist.reshard(x, mesh, [S0]), dist.reshard(x, mesh, [SUM])
        return fw.matmul(rows, x) + dist.reshard(pending, mesh, [S1]) * x

    fan_out = compile(fan_out)
    order = [S0, S1, R, SUM, S1, S0]
    return same(
        {f"{i} {p}": observe(fan_out, put(rand(4, 4), mesh, p)) for i, p in enumerate(order)}
    )
