"""Each family of ops gives the unsharded values and gradients, whatever its inputs' layouts."""

from itertools import product

import numpy as np
from harness import F, f32, fw, i64, rand, scenario
from sharded import (
    AVG,
    MAX,
    S0,
    S1,
    S2,
    SUM,
    R,
    expect_layout,
    expect_local,
    grid,
    line,
    put,
    sweep,
)  # fmt: skip


def spread(*shape):
    """Distinct values in a shuffled order, none near zero or near another."""
    steps = np.random.RandomState(3).permutation(int(np.prod(shape))).reshape(shape)
    return f32((steps - steps.size // 2 + 0.5) * 0.13)


@scenario(ranks=2)
def matmul_in_every_layout(compile):
    def multiply(x, w):
        return fw.matmul(x, w)

    mesh, x, w = line(), rand(4, 6), rand(6, 2, seed=1)
    expect_layout(compile(multiply)(put(x, mesh, S0), put(w, mesh, R)), S0, [[2, 2]] * 2)
    expect_layout(compile(multiply)(put(x, mesh, R), put(w, mesh, S1)), S1, [[4, 1]] * 2)
    return sweep(compile, multiply, mesh, product([R, S0, S1, SUM], repeat=2), (x, w))


@scenario(ranks=4)
def batched_and_transposed_matmul_on_a_grid(compile):
    def multiply(x, w, v):
        return fw.matmul(x, w, transpose_y=True), fw.matmul(x, x, transpose_x=True), x @ v

    layouts = [
        ([S0, R], [R, S0], [R, R]),
        ([S0, S2], [R, S1], [R, S0]),
        ([S1, S2], [S0, S1], [S0, R]),
        ([S2, SUM], [S1, S0], [SUM, S0]),
    ]
    return sweep(compile, multiply, grid(), layouts, (rand(2, 3, 4), rand(2, 4, seed=1), rand(4)))


@scenario(ranks=2)
def broadcasting_against_a_sharded_axis(compile):
    def combine(x, row, column):
        return x * row - column, column / (row + 3), fw.where(x > 0, row, column)

    layouts = product([S0, S1, R], [S0, R], [S0, R])
    return sweep(compile, combine, line(), layouts, (spread(4, 4), rand(4), rand(4, 1, seed=2)))


@scenario(ranks=2)
def partial_is_reduced_before_a_nonlinear_op(compile):
    def bend(p):
        whole = (p * 7).astype("int64")
        return F.relu(p), fw.exp(p), p * p, 1 / (p + 3), p.abs().sum(), p.max(), p > 0, whole

    return sweep(compile, bend, line(), [SUM, AVG, MAX], spread(2, 3))


@scenario(ranks=2)
def bias_and_scalars_join_a_partial_once(compile):
    def shift(p, bias):
        return p + 1, 2 - p, p + bias, bias - p, p * -2, p * bias, fw.scale(p, 2, 1), p.sum() + 5

    def row_parallel(x, w, bias):
        return F.linear(x, w, bias)

    mesh, linear = line(), (rand(2, 4), rand(4, 2, seed=1), rand(2, seed=2))
    layouts = product([SUM, AVG, MAX], [R, S0, SUM, MAX])
    return (
        sweep(compile, shift, mesh, layouts, (rand(2, 2), rand(2, seed=1))),
        sweep(compile, row_parallel, mesh, [(S1, S0, R), (S1, S0, S0)], linear),
    )


@scenario(ranks=3)
def reductions_over_uneven_and_empty_shards(compile):
    def reduce(x):
        means = x.mean(), x.mean(axis=0), x.mean(axis=-1, keepdim=True)
        return *means, x.sum(axis=1), x.var(axis=0), fw.logsumexp(x, axis=1), fw.linalg.norm(x)

    return sweep(compile, reduce, line(3), [S0, S1, SUM], rand(5, 4))


@scenario(ranks=3)
def max_and_argmax_across_shards(compile):
    def extremes(x):
        values = x.max(), x.max(axis=0), (-x).min(axis=1)
        places = x.argmax(), x.argmax(axis=0), x.argmin(axis=1)
        return *values, *places, (x > -1).any(axis=0), (x > -3).all(axis=1)

    return sweep(compile, extremes, line(3), [S0, S1], spread(5, 4) - 2)


@scenario(ranks=2)
def softmax_and_layer_norm_on_a_sharded_axis(compile):
    def normalise(x, gain, bias):
        normed = F.layer_norm(x, [5], gain, bias)
        return F.softmax(x, axis=-1), F.log_softmax(x, axis=0), normed

    layouts = [(S1, S0, S0), (S1, R, R), (S0, R, R), (SUM, R, S0)]
    return sweep(compile, normalise, line(), layouts, (3 * rand(3, 5), rand(5), rand(5, seed=2)))


@scenario(ranks=2)
def cross_entropy_on_sharded_classes_or_rows(compile):
    def losses(logits, label):
        mean = F.cross_entropy(logits, label, ignore_index=1)
        return mean, F.cross_entropy(logits, label, ignore_index=1, reduction="sum")

    layouts = [(S0, S0), (S1, R), (S1, S0), (SUM, R)]
    calls = [(2 * rand(4, 5), i64(label)) for label in ([4, 0, 2, 3], [3, 2, 1, 0])]
    return sweep(compile, losses, line(), layouts, *calls)


@scenario(ranks=3)
def embedding_sharded_on_the_vocabulary(compile):
    def look_up(ids, table):
        return F.embedding(ids, table), F.embedding(ids, table, padding_idx=4)

    layouts = [(R, S0), (S0, S0), (S1, R), (R, S1)]
    return sweep(compile, look_up, line(3), layouts, (i64([[6, 0], [4, 6], [3, 1]]), rand(7, 3)))


@scenario(ranks=2)
def reshape_merges_and_splits_sharded_dims(compile):
    def regroup(x):
        merged = x.reshape([6, 2]), x.reshape([x.shape[0], -1]), x.flatten()
        return *merged, x.reshape([3, 4]), x.reshape([0, 3, 1, 2]), x.reshape([-1]).reshape([4, 3])

    return sweep(compile, regroup, line(), [S0, S1, S2, SUM], rand(2, 3, 2))


@scenario(ranks=4)
def axes_move_with_their_shards_on_a_grid(compile):
    def rearrange(x):
        turned = x.transpose([2, 0, 1])
        lifted = x.unsqueeze(1).sum(axis=0).squeeze(0)
        return turned, turned.reshape([4, 6]), lifted, fw.stack([lifted, -lifted], axis=1)

    layouts = [[S0, S2], [S2, S1], [S2, S2], [SUM, S1]]
    return sweep(compile, rearrange, grid(), layouts, rand(2, 3, 4))


@scenario(ranks=2)
def shape_attributes_are_global(compile):
    def widen(column):
        wide = fw.expand(column, [4, 3])
        grown = column.expand([2, -1, 2]), fw.broadcast_to(column, [column.shape[0], 2])
        tiled = fw.tile(column, [2, 1]), fw.tile(column, [1, 2])
        made = fw.full_like(wide, 2.0), fw.ones_like(column), fw.zeros(column.shape) + column
        return wide, *grown, *tiled, *made, column.sum().expand_as(wide)

    def expand(column):
        return fw.expand(column, [4, 3])

    mesh = line()
    expect_layout(compile(expand)(put(rand(4, 1), mesh, S0)), S0, [[2, 3]] * 2)
    return sweep(compile, widen, mesh, [S0, SUM, R], rand(4, 1))


@scenario(ranks=3)
def slice_concat_and_split_on_the_sharded_axis(compile):
    def cut(x, y):
        slices = x[1:4], x[-1], x[::2], x[::-1], x[:, 1:]
        return *slices, fw.concat([x, y]), *fw.split(x, [1, 4]), *fw.chunk(y, 2, axis=1)

    layouts = [(S0, S0), (S0, R), (S1, S0), (SUM, S1), (SUM, R)]
    return sweep(compile, cut, line(3), layouts, (rand(5, 2), rand(3, 2, seed=1)))


@scenario(ranks=2)
def gather_cumsum_and_topk_on_the_sharded_axis(compile):
    def pick(x, index):
        best, where = fw.topk(x, 4, axis=0)
        return fw.gather(x, index), x[index], fw.cumsum(x, axis=0), fw.cumsum(x), best, where

    layouts = product([S0, S1, SUM], [R, S0])
    return sweep(compile, pick, line(), layouts, (spread(6, 2), i64([5, 0, 5, 2])))


@scenario(ranks=2)
def setitem_writes_at_global_positions(compile):
    def overwrite(x, rows):
        y = x * 2
        y[1:3] = rows
        y[-1, 0] = 7.0
        y[:, 2] = 0.5
        return y

    layouts = product([S0, S1, SUM], [R, S0])
    return sweep(compile, overwrite, line(), layouts, (rand(4, 3), rand(2, 3, seed=1)))


@scenario(ranks=2)
def plain_tensors_count_as_replicated(compile):
    def mix(x, w, scale):
        position = fw.arange(4).astype("float32").unsqueeze(1)
        return scale * fw.matmul(x + position, w), fw.concat([w, x], axis=0)

    layouts = [(S0, None, None), (S1, None, None), (None, S0, None), (None, None, SUM)]
    return sweep(compile, mix, line(), layouts, (rand(4, 2), rand(2, 2, seed=1), f32(1.5)))


@scenario(ranks=2)
def in_place_ops_update_every_name(compile):
    def update(x, other):
        y = x * 2
        alias = y
        y.add_(other)
        y.scale_(0.5, 1.0)
        y.subtract_(other * other)
        return alias

    layouts = product([S0, S1, SUM, R], [R, S0, SUM])
    return sweep(compile, update, line(), layouts, (rand(2, 4), rand(2, 4, seed=1)))


@scenario(ranks=2)
def dropout_masks_match_on_replicas_and_differ_on_shards(compile):
    def half(x):
        return F.dropout(x, 0.5)

    mesh, facts = line(), []
    fw.seed(5)
    for placement in (R, S0):
        drop = compile(half)
        x = put(np.ones((2, 64), "float32"), mesh, placement)
        y = drop(x)
        y.sum().backward()
        out = y.numpy()
        expect_local(y, out, mesh, placement)
        facts.append({
            "values": sorted(set(out.ravel().tolist())),
            "rows differ": not np.array_equal(out[0], out[1]),
            "calls differ": not np.array_equal(drop(x).numpy(), out),
            "backward has the same mask": np.array_equal(x.grad.numpy(), out),
        })  # fmt: skip
    return facts
