"""Batches that vary in size and length are sharded, and share a few builds."""

import collections
import contextlib

import numpy as np
import pytest
from ranked import on_ranks

import dy2st
import dy2st.distributed as dist
import dy2st.nn.functional as F
from dy2st import nn
from dy2st.static import InputSpec
from dy2st_core.ops import collectives
from dy2st_core.pipeline import Compilation

RANKS = dist.get_world_size()
LINE = dist.ProcessMesh(list(range(RANKS)), ["x"])
R, S0, S1 = dist.Replicate(), dist.Shard(0), dist.Shard(1)
WIDTH, HEADS, VOCABULARY = 24, 12, 18
# Even and uneven, with empty blocks, and with sizes of 1.
SIZES = [(6, 6), (5, 7), (12, 3), (1, 4), (3, 2), (2, 9), (6, 11), (7, 5)]
MEGATRON = {"out.weight": S0, "down.weight": S0, "embed.weight": S0}
for name in ("q", "k", "v", "up", "head"):
    MEGATRON |= {f"{name}.weight": S1, f"{name}.bias": S0}


@contextlib.contextmanager
def counting():
    """Counts builds, and each kind of collective with its bytes."""
    counts, transport = collections.Counter(), dict(collectives._transport)

    def counted(name):
        def collective(*blocks, **attrs):
            counts[name] += 1
            counts["bytes"] += sum(block.nbytes for block in blocks)
            return transport[name](*blocks, **attrs)

        return collective

    def build(compilation, for_cpu=Compilation._for_cpu):
        counts["builds"] += 1
        return for_cpu(compilation)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Compilation, "_for_cpu", build)
        for name in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "exchange"):
            patch.setitem(collectives._transport, name, counted(name))
        yield counts


def assert_close(got, want):
    assert got.shape == want.shape
    got = dist.unshard_dtensor(got) if got.is_dist() else got
    np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=2e-4, atol=2e-5)


class Transformer(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed, self.place = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(16, WIDTH)
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, tokens):
        ids, labels = tokens[:, :-1], tokens[:, 1:]
        batch, length = ids.shape
        x = F.dropout(self.embed(ids) + self.place(dy2st.arange(length)), 0.1)
        h = self.norm(x)
        q, k, v = (f(h).reshape([batch, length, HEADS, -1]) for f in (self.q, self.k, self.v))
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
        logits = self.head(x + self.down(F.gelu(self.up(x))))
        return F.cross_entropy(logits.reshape([-1, VOCABULARY]), labels.reshape([-1]))


class ConvNet(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2D(1, 3, 3, padding=1), nn.BatchNorm2D(3)
        self.head = nn.Linear(3, 2)

    def forward(self, images):
        x = F.max_pool2d(F.relu(self.norm(self.conv(images))), 2)
        return (self.head(x.mean(axis=[2, 3])) ** 2).mean()


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(VOCABULARY, 4), nn.LSTM(4, VOCABULARY)

    def forward(self, tokens):
        return F.cross_entropy(self.lstm(self.embed(tokens))[0], tokens)


def tokens(batch, length):
    return np.random.default_rng(batch * length).integers(0, VOCABULARY, (batch, length))


def images(batch, length):
    return np.random.default_rng(length).normal(size=(batch, 1, 4, length + 2)).astype("float32")


def trainer(kind, plan=None, stage=None):
    def shard_fn(path, layer, mesh):
        for key, parameter in list(layer.named_parameters(include_sublayers=False)):
            if placement := plan.get(f"{path}.{key}"):
                setattr(layer, key, dist.shard_tensor(parameter, mesh, [placement]))

    dy2st.seed(0)
    model = kind() if plan is None else dist.shard_layer(kind(), LINE, shard_fn)
    optimizer = dy2st.optimizer.Momentum(0.05, parameters=model.parameters())
    optimizer = dist.shard_optimizer(optimizer, stage("x", LINE)) if stage else optimizer

    def step(x):
        loss = model(x)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return model, step


def trains_as_one_process(kind, data, spec, placement, plan, stage=None, builds=2):
    alone, step = trainer(kind)
    losses = [step(dy2st.to_tensor(data(*sizes))) for sizes in SIZES]
    model, step = trainer(kind, plan, stage)
    step = dy2st.to_static(step, input_spec=spec and [spec])
    with counting() as counts:
        for sizes, loss in zip(SIZES, losses, strict=True):
            assert_close(step(dist.shard_tensor(data(*sizes), LINE, [placement])), loss)
    assert counts["builds"] <= builds, counts
    for got, want in zip(model.state_dict().values(), alone.state_dict().values(), strict=True):
        assert_close(got, want)
    return step


def sends_what_fixed_sizes_do(step, fixed, x):
    step(x), fixed(x)
    with counting() as general:
        step(x)
    with counting() as exact:
        fixed(x)
    assert general == exact, (general, exact)


IDS = InputSpec([None, None], "int64")


def check_data_parallel_transformer():
    step = trains_as_one_process(Transformer, tokens, IDS, S0, {})
    for batch in (12, 5):
        fixed = dy2st.to_static(trainer(Transformer, {})[1])
        sends_what_fixed_sizes_do(step, fixed, dist.shard_tensor(tokens(batch, 4), LINE, [S0]))


def check_tensor_parallel_transformer():
    step = trains_as_one_process(Transformer, tokens, IDS, R, MEGATRON, builds=1)
    fixed = dy2st.to_static(trainer(Transformer, MEGATRON)[1])
    sends_what_fixed_sizes_do(step, fixed, dist.shard_tensor(tokens(4, 9), LINE, [R]))


def check_a_loop_over_the_length_gathers_nothing():
    with counting() as counts:
        trains_as_one_process(Recurrent, tokens, IDS, S0, {}, builds=1)
    assert counts["all_reduce"] and not counts["all_gather"], counts


def check_zero_transformer():
    trains_as_one_process(Transformer, tokens, IDS, S0, {}, dist.ShardingStage3)


def check_data_parallel_convolutions():
    spec = InputSpec([None, 1, 4, None])
    step = trains_as_one_process(ConvNet, images, spec, S0, {})
    fixed = dy2st.to_static(trainer(ConvNet, {})[1])
    sends_what_fixed_sizes_do(step, fixed, dist.shard_tensor(images(6, 4), LINE, [S0]))


def check_sizes_open_by_themselves():
    trains_as_one_process(Transformer, tokens, None, S0, {}, builds=3)


def check_a_loader_feeds_a_dist_model():
    class Sentences(dy2st.io.Dataset):
        def __len__(self):
            return 21

        def __getitem__(self, index):
            row = tokens(1, 3 + index // 6)[0] * index % VOCABULARY
            return row, row.astype("float32")

    def net():
        dy2st.seed(0)
        layers = nn.Sequential(nn.Embedding(VOCABULARY, 4), nn.Linear(4, 1), nn.Flatten())
        return layers, dy2st.optimizer.SGD(0.01, parameters=layers.parameters())

    loader = dy2st.io.DataLoader(Sentences(), batch_size=6)
    (alone, optimizer), losses = net(), []
    for x, y in loader:
        losses.append(F.mse_loss(alone(x), y))
        losses[-1].backward(), optimizer.step(), optimizer.clear_grad()
    layers, optimizer = net()
    batches = dist.shard_dataloader(loader, LINE, shard_dims="x")
    model = dist.to_static(dist.shard_layer(layers, LINE), batches, nn.MSELoss(), optimizer)
    model.train()
    with counting() as counts:
        for (x, y), loss in zip(batches, losses, strict=True):
            assert_close(model(x, y), loss)
    assert counts["builds"] <= 3, counts


def check_sharding_inside_and_backward_outside():
    def function(x, weight, lay_out):
        rows, h = lay_out(x, S0), dy2st.zeros([x.shape[0], 3])
        for step in range(x.shape[1]):
            h = dy2st.tanh(h @ weight + rows[:, step])
        return h * h.mean(), lay_out(rows, S1).cumsum(0).sum(1)

    def lay_out(x, placement):
        return dist.shard_tensor(x, LINE, [placement])

    specs = [InputSpec([None, None, 3]), InputSpec([3, 3])]
    compiled = dy2st.to_static(lambda x, w: function(x, w, lay_out), input_spec=specs)
    with counting() as counts:
        for sizes in SIZES:
            seen = []
            for run in (lambda x, w: function(x, w, lambda x, _: x), compiled):
                dy2st.seed(1)
                inputs = dy2st.randn([*sizes, 3]), dy2st.randn([3, 3])
                for x in inputs:
                    x.stop_gradient = False
                h, sums = run(*inputs)
                (h * sums).sum().backward()
                seen.append([h, sums, *(x.grad for x in inputs)])
            assert h.placements == [S0]
            for want, got in zip(*seen, strict=True):
                assert_close(got, want)
    assert counts["builds"] == 2, counts


def check_stages_on_other_meshes_and_sizes_of_zero():
    backwards = dist.ProcessMesh(LINE.process_ids[::-1])

    @dy2st.to_static(input_spec=[InputSpec([None, None])])
    def hand_on(x):
        y = dist.reshard(x + 1, backwards, [S1])
        return dist.reshard(y * y.shape[0], dist.ProcessMesh([RANKS - 1]), [R]), y[y > 3].sum()

    with counting() as counts:
        for sizes in [*SIZES, (0, 3), (4, 0)]:
            x = dy2st.arange(float(np.prod(sizes))).reshape(sizes)
            y, total = hand_on(dist.shard_tensor(x, LINE, [S0]))
            assert_close(y, (x + 1) * sizes[0])
            assert_close(total, (x + 1)[x > 2].sum())
    assert counts["builds"] <= 2, counts  # the second, when a mask first meets no elements


def check_a_broadcast_that_comes_late():
    add = dy2st.to_static(lambda x, y: x + y, input_spec=[InputSpec([None, 2])] * 2)
    with counting() as counts:
        for rows, others in [(5, 5), (4, 4), (5, 1), (7, 1), (3, 3), (1, 1)]:
            x, y = dy2st.ones([rows, 2]), dy2st.arange(others * 2.0).reshape([others, 2])
            assert_close(add(*(dist.shard_tensor(v, LINE, [S0]) for v in (x, y))), x + y)
    assert counts["builds"] == 2, counts
    with pytest.raises(ValueError, match="broadcast"):
        add(*(dist.shard_tensor(dy2st.ones([rows, 2]), LINE, [S0]) for rows in (4, 3)))


def check_a_branch_on_sizes_gathers_nothing():
    @dy2st.to_static(input_spec=[InputSpec([None, None, 16])])
    def cropped_mean(x):
        if x.shape[1] > 5:
            x = x[:, -5:]
        return x.reshape([-1, 16]).mean(0).sum()

    with counting() as counts:
        for length in (3, 9, 4, 7, 5):
            x = dy2st.arange(RANKS * length * 32.0).reshape([2 * RANKS, length, 16])
            assert_close(cropped_mean(dist.shard_tensor(x, LINE, [S0])), x[:, -5:].mean() * 16)
    assert counts["builds"] <= 2 and not counts["all_gather"], counts


def check_a_batch_that_outgrows_a_weight_is_not_what_moves():
    weight = dist.shard_tensor(dy2st.ones([24, 240]), LINE, [S1])
    step = dy2st.to_static(lambda x: x @ weight, input_spec=[InputSpec([None, 24])])
    for rows in (12, 24, 2400):
        x, fixed = dy2st.ones([rows, 24]), dy2st.to_static(lambda x: x @ weight)
        sends_what_fixed_sizes_do(step, fixed, dist.shard_tensor(x, LINE, [S0]))


def check_programs_with_open_dims_can_be_shown():
    layer = dist.shard_layer(nn.Linear(2, 2), LINE)
    loss = dy2st.to_static(lambda x: layer(x).mean())
    for rows in (4, 5, 7):
        loss(x := dist.shard_tensor(dy2st.ones([rows, 2]), LINE, [S0])).backward()
    assert "all_reduce" in str(loss.partitioned_program)
    assert "all_reduce" in str(loss.explain(x))


def check_one_rank_evaluates_and_is_staged_again_alone():
    dy2st.seed(0)
    layer, settings = dist.shard_layer(nn.Linear(2, 2), LINE), {"title": "first"}

    @dy2st.to_static
    def total(x):
        return layer(x).sum(), settings["title"]

    with dy2st.no_grad():
        for index, (rows, length) in enumerate([(4, 3), (5, 3), (7, 3), (2, 3)]):
            x = dy2st.ones([rows, length, 2])
            assert_close(total(dist.shard_tensor(x, LINE, [S0]))[0], layer(x).sum())
            if dist.get_rank() == 0:
                total(dy2st.ones([1, index + 4, 2]))
                settings["title"] = "second" if index else "first"


def check_one_rank_builds_again_alone():
    @dy2st.to_static(input_spec=[InputSpec([None, 2]), InputSpec([None]), InputSpec([None])])
    def last_row(x, own, other):
        return dist.reshard(x[-1], LINE, [R]), own + other

    with counting() as counts:
        for rows in (12, 1, 5):
            x, own = dy2st.arange(rows * 2.0).reshape([rows, 2]), dy2st.ones([3])
            other = own[:1] if rows == 5 and dist.get_rank() == 1 else own
            row, total = last_row(dist.shard_tensor(x, LINE, [S0]), own, other)
            assert row.tolist() == x[-1].tolist() and total.tolist() == [2, 2, 2]
    # Generated code is also built again where a block has first been empty.
    assert counts["builds"] in {0: [1], 1: [2, 3]}.get(dist.get_rank(), [1, 2]), counts


def check_ranks_whose_sizes_differ_all_raise():
    @dy2st.to_static(input_spec=[InputSpec([None, 2])])
    def column_sums(x):
        return dist.reshard(dist.shard_tensor(x, LINE, [S0]).sum(0), LINE, [R])

    assert column_sums(dy2st.ones([5, 2])).tolist() == [5, 5]
    with pytest.raises(RuntimeError, match=r"differ in `x.shape\[0\]`"):
        column_sums(dy2st.ones([5 + dist.get_rank(), 2]))


def check_each_ranks_own_rows():
    @dy2st.to_static(input_spec=[InputSpec([None, 2])])
    def mean(rows):
        return dist.dtensor_from_local(rows, LINE, [S0]).mean()

    with counting() as counts:
        for count in (3, 1, 4):
            assert float(mean(dy2st.full([count, 2], 2.0 * dist.get_rank()))) == RANKS - 1
    assert counts["builds"] == 1, counts
    with pytest.raises(RuntimeError, match=r"differ in `rows.shape\[0\]`"):
        mean(dy2st.ones([1 + dist.get_rank(), 2]))


INTERPRETED = {"DY2ST_BACKEND": "interpreter"}
QUICK = [
    check_sizes_open_by_themselves,
    check_stages_on_other_meshes_and_sizes_of_zero,
    check_one_rank_evaluates_and_is_staged_again_alone,
    check_ranks_whose_sizes_differ_all_raise,
]
test_on_two_ranks = on_ranks(2, globals(), INTERPRETED, only=QUICK)
if __name__ != "__main__":
    test_generated_code_on_three_ranks = pytest.mark.slow(on_ranks(3, globals(), seconds=600))
    test_on_four_ranks = pytest.mark.wide(on_ranks(4, globals(), INTERPRETED, seconds=600))


UNLIKE_SIZES = """
import dy2st, dy2st.distributed as dist
from dy2st.static import InputSpec

@dy2st.to_static(input_spec=[InputSpec([None, 2])] * 2)
def total(x, y):
    return (dist.shard_tensor(x, dist.ProcessMesh([0, 1]), [dist.Shard(0)]) + y).flatten().sum()

own = dy2st.ones([4 + dist.get_rank(), 2])
total(dy2st.ones([4, 2]), dy2st.ones([4, 2]))
total({}, own)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("x", "message"),
    [("own", "ranks entered different collectives"), ("own[:4]", "rank 1 ends the job: it raised")],
)
def test_sizes_that_suit_one_rank_alone_end_the_job(launch, tmp_path, x, message):
    (script := tmp_path / "unlike.py").write_text(UNLIKE_SIZES.format(x))
    job = launch(2, script, check=False)

    assert job.returncode != 0 and message in job.stderr
