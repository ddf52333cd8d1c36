"""Each kind of parallelism uses an expert's collectives, as read from the partitioned Program."""

import math
import tracemalloc
import warnings

import numpy as np
import pytest
from ranked import on_ranks

import dy2st
import dy2st.distributed as dist
import dy2st.nn.functional as F
from dy2st import nn
from dy2st_core.ops import collectives
from dy2st_core.runtime.mpi import transport

LINE = dist.ProcessMesh([0, 1], ["x"])
R, S0, S1 = dist.Replicate(), dist.Shard(0), dist.Shard(1)
MOVES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "exchange")
BATCH, TOKENS, WIDTH, VOCABULARY = 4, 6, 16, 40
MEGATRON = {"out.weight": S0, "down.weight": S0}
for name in ("q", "k", "v", "up"):
    MEGATRON |= {f"{name}.weight": S1, f"{name}.bias": S0}


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        h = self.first(x)
        q, k, v = (f(h).reshape([BATCH, TOKENS, 4, -1]) for f in (self.q, self.k, self.v))
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
        return x + self.down(F.gelu(self.up(self.second(x))))


class Model(nn.Layer):
    def __init__(self, layers=2, dropout=0.0):
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
        self.blocks = nn.Sequential(nn.Dropout(dropout), *(Block() for _ in range(layers)))

    def forward(self, ids):
        logits = self.head(self.blocks(self.embed(ids)))
        return F.cross_entropy(logits.reshape([-1, VOCABULARY]), ids.reshape([-1]))


def lay_out(model, plan):
    def shard_fn(path, layer, mesh):
        for key, parameter in list(layer.named_parameters(include_sublayers=False)):
            if placement := plan.get(f"{path.rpartition('.')[2]}.{key}"):
                setattr(layer, key, dist.shard_tensor(parameter, mesh, [placement]))

    return dist.shard_layer(model, LINE, shard_fn)


def ids(placement):
    values = np.arange(BATCH * TOKENS).reshape(BATCH, TOKENS) * 7 % VOCABULARY
    return dist.shard_tensor(values, LINE, [placement])


def trained(model, x, stage=None):
    optimizer = dy2st.optimizer.AdamW(parameters=model.parameters())
    optimizer = dist.shard_optimizer(optimizer, stage and stage("x", LINE))

    @dy2st.to_static
    def step(x):
        loss = model(x)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    step(x)
    return step.partitioned_program, optimizer


def moves(*blocks):
    return [op for block in blocks for op in block.ops if op.type in MOVES]


def size(variables):
    """The elements of those that are more than a single number, such as a loss or a count."""
    return sum(count for v in variables if (count := math.prod(v.shape)) > 1)


def on_the_wire(program):
    """The elements that a rank sends round a ring, in units of (ranks - 1) / ranks."""
    weights = {"all_reduce": 2, "all_gather": 1, "reduce_scatter": 1}
    ops = moves(*program.blocks)
    return sum(weights[op.type] * max(size(op.inputs), size(op.outputs)) for op in ops)


def check_tensor_parallel_layer_reduces_twice_each_way():
    ops = moves(*trained(lay_out(Model(layers=3), MEGATRON), ids(R))[0].blocks)

    assert [op.type for op in ops] == ["all_reduce"] * 12
    assert {size(op.inputs) for op in ops} == {BATCH * TOKENS * WIDTH}


def check_data_parallel_reduces_each_gradient_once_in_one_bucket():
    model = lay_out(Model(), {})
    ops = moves(*trained(model, ids(S0))[0].blocks)

    assert {op.type for op in ops} == {"all_reduce"}
    assert [size(op.inputs) for op in ops if size(op.inputs)] == [size(model.parameters())]
    assert len(ops) <= 3


def check_hand_written_update_is_bucketed_too():
    model = lay_out(Model(), {})

    @dy2st.to_static
    def step(x):
        model(x).backward()
        with dy2st.no_grad():
            for parameter in model.parameters():
                parameter.subtract_(0.1 * parameter.grad)
        model.clear_gradients()

    step(ids(S0))
    ops = moves(*step.partitioned_program.blocks)

    assert [size(op.inputs) for op in ops if size(op.inputs)] == [size(model.parameters())]


class Refiner(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        while x.mean() < 3:
            x = x + 1 + 0.1 * dy2st.tanh(self.cell(x))
        return (x * x).mean()


def check_gradients_of_a_loop_are_reduced_once_after_it():
    model = lay_out(Refiner(), {})
    program, _ = trained(model, dist.shard_tensor(dy2st.zeros([BATCH, WIDTH]), LINE, [S0]))
    loops = [op for block in program.blocks for op in block.ops if op.type.startswith("while")]
    stacked = [v.shape for op in loops for v in op.outputs if str(v.type).startswith("list")]

    assert [op.type for op in loops] == ["while", "while_grad"]
    assert [size(op.inputs) for loop in loops for op in moves(*loop.blocks)] == [0]
    assert on_the_wire(program) == 2 * size(model.parameters())
    assert stacked and (BATCH, WIDTH) not in stacked


def check_zero_stages_send_no_more_than_they_must():
    baseline = on_the_wire(trained(lay_out(Model(), {}), ids(S0))[0])
    for stage, limit in [(dist.ShardingStage1, 1), (dist.ShardingStage2, 1)]:
        assert on_the_wire(trained(lay_out(Model(), {}), ids(S0), stage)[0]) <= limit * baseline
    model = lay_out(Model(), {})
    program, optimizer = trained(model, ids(S0), dist.ShardingStage3)
    state = [*model.parameters(), *(t for t in optimizer.state_dict().values() if t.ndim)]

    assert on_the_wire(program) <= 1.5 * baseline
    assert all(2 * math.prod(t._local_shape) == math.prod(t.shape) for t in state)
    ops = program.blocks[0].ops
    for gather in (op for op in ops if op.type == "all_gather"):
        users = [index for index, op in enumerate(ops) if gather.outputs[0] in op.inputs]
        assert len(users) == 1 and users[0] - ops.index(gather) <= 3, "a gathered weight is kept"


class TiedModel(Model):
    def __init__(self):
        super().__init__(layers=1)
        del self.head

    def forward(self, ids):
        return F.cross_entropy(self.blocks(self.embed(ids)) @ self.embed.weight.T, ids)


def check_tied_weight_costs_what_any_other_does():
    limits = {None: 2, dist.ShardingStage1: 2, dist.ShardingStage2: 2, dist.ShardingStage3: 3}
    weights = []
    for stage, limit in limits.items():
        dy2st.seed(0)
        model = lay_out(TiedModel(), {})
        program, optimizer = trained(model, ids(S0), stage)
        weights.append(optimizer.state_dict()["param_0.moment1"].numpy())

        assert on_the_wire(program) <= limit * size(model.parameters())
    dy2st.seed(0)
    alone = trained(TiedModel(), dist.unshard_dtensor(ids(S0)))[1].state_dict()["param_0.moment1"]
    np.testing.assert_allclose(weights, [alone.numpy()] * len(limits), atol=1e-6)


def check_zero_sends_small_tensors_in_one_bucket_each_way():
    for stage in (dist.ShardingStage1, dist.ShardingStage2):
        ops = moves(*trained(lay_out(Model(), {}), ids(S0), stage)[0].blocks)

        assert [op.type for op in ops if size(op.inputs)] == ["reduce_scatter", "all_gather"]


def check_zero_scatters_a_large_gradient_as_soon_as_it_is_made():
    layers = nn.Sequential(*(nn.Linear(256, 256, bias_attr=False) for _ in range(3)))
    layers.register_forward_post_hook(lambda layer, inputs, output: (output * output).mean())
    x = dist.shard_tensor(dy2st.ones([BATCH, 256]), LINE, [S0])
    ops = trained(lay_out(layers, {}), x, dist.ShardingStage2)[0].blocks[0].ops
    scatters = [index for index, op in enumerate(ops) if op.type == "reduce_scatter"]

    assert [ops[index].inputs[0].producer for index in scatters] == [ops[i - 1] for i in scatters]
    assert len(scatters) == 3


def check_greedy_choice_never_gathers_the_logits():
    values = np.array([[1, 7, 2, 7, 0], [3, 0, 0, 0, 4], [9, 1, 2, np.nan, np.nan], [-np.inf] * 5])

    @dy2st.to_static
    def choose(logits):
        return logits.argmax(-1), logits.argmin(-1)

    for given in (values, values[:2].astype("int32"), values[:, :1]):
        logits = dist.shard_tensor(given, LINE, [S1])
        for most, least in (choose(logits), choose.dygraph_function(logits)):
            assert most.tolist() == given.argmax(-1).tolist()
            assert least.tolist() == given.argmin(-1).tolist()
        assert "all_gather" not in {op.type for op in moves(*choose.partitioned_program.blocks)}


def check_vocabulary_parallel_loss_never_gathers_the_logits():
    plan = {"embed.weight": S0, "head.weight": S1, "head.bias": S0}
    program, _ = trained(lay_out(Model(layers=0), plan), ids(R))
    variables = [v for block in program.blocks for op in block.ops for v in op.outputs]

    assert {op.type for op in moves(*program.blocks)} == {"all_reduce"}
    assert [v for v in variables if VOCABULARY in v.shape] == []


def check_dropout_mask_is_made_a_block_at_a_time():
    program, _ = trained(lay_out(Model(layers=0, dropout=0.5), {}), ids(S0))
    variables = [v for block in program.blocks for op in block.ops for v in op.outputs]

    assert [v for v in variables if size([v]) == BATCH * TOKENS * WIDTH] == []


def check_untaken_arm_runs_none_of_its_collectives():
    block, calls = lay_out(Block(), MEGATRON), []

    @dy2st.to_static
    def maybe(x, gate):
        if gate > 0:
            x = block(x)
        x.sum().backward()
        return x

    def counted(*arrays, **attrs):
        calls.append(len(arrays))
        return transport.all_reduce(*arrays, **attrs)

    x = dist.shard_tensor(dy2st.ones([BATCH, TOKENS, WIDTH]), LINE, [R], stop_gradient=False)
    collectives.set_transport(all_reduce=counted)
    maybe(x, dy2st.to_tensor(-1.0))
    assert calls == []
    maybe(x, dy2st.to_tensor(1.0))
    assert len(calls) == 4
    collectives.set_transport(all_reduce=transport.all_reduce)


def check_fallback_on_gathering_is_reported_once_at_the_users_line():
    large = dist.shard_tensor(dy2st.ones([1024, 512]), LINE, [S0])
    small = dist.shard_tensor(dy2st.ones([8, 4]), LINE, [S0])
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        for x in (large, large, small):
            dy2st.cumsum(x, axis=0), dy2st.cumsum(x, axis=1)

    assert [(w.category, w.filename) for w in seen] == [(dist.GatherWarning, __file__)]
    assert "cumsum" in str(seen[0].message)


def check_lazy_parameter_is_made_a_block_at_a_time_with_one_processs_values():
    dy2st.seed(3)
    whole = nn.Linear(2048, 4096).weight.numpy()
    dy2st.seed(3)
    tracemalloc.start()
    with dy2st.LazyGuard():
        weight = dist.shard_tensor(nn.Linear(2048, 4096).weight, LINE, [S1])
    block = weight._local_value()
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    np.testing.assert_array_equal(block.numpy(), np.split(whole, 2, axis=1)[dist.get_rank()])
    assert most < whole.nbytes


test_collectives_are_an_experts = pytest.mark.slow(
    on_ranks(2, globals(), {"DY2ST_BACKEND": "interpreter"})
)
