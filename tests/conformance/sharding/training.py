"""Parallel training gives one process's losses and parameters, step for step."""

from harness import F, f32, fw, grad_of, i64, nn, rand, scenario, snapshot
from sharded import (
    S0,
    S1,
    R,
    dist,
    expect_layout,
    expect_local,
    expect_sharded_grad,
    grid,
    lay_out,
    line,
    put,
    same,
    train,
)  # fmt: skip

MEGATRON = {"up.weight": S1, "up.bias": S0, "down.weight": S0}


class MLP(nn.Layer):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(4, 6), nn.Linear(6, 4)

    def forward(self, x):
        return self.down(F.gelu(self.up(x)))


class Attention(nn.Layer):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(4, 4, bias_attr=False) for _ in range(3))
        self.out = nn.Linear(4, 4)

    def heads(self, x):
        return x.reshape([x.shape[0], x.shape[1], 2, 2]).transpose([0, 2, 1, 3])

    def forward(self, x):
        q, k, v = self.heads(self.q(x)), self.heads(self.k(x)), self.heads(self.v(x))
        future = fw.triu(fw.full([x.shape[1], x.shape[1]], -1e4), 1)
        weights = F.softmax(3 * fw.matmul(q, k, transpose_y=True) + future, axis=-1)
        return self.out(fw.matmul(weights, v).transpose([0, 2, 1, 3]).reshape(x.shape))


class SequenceParallel(MLP):
    def __init__(self, mesh):
        super().__init__()
        self.mesh, self.norm = mesh, nn.LayerNorm(4)

    def forward(self, x):
        whole = dist.reshard(self.norm(x), self.mesh, [R])
        return x + dist.reshard(self.down(F.gelu(self.up(whole))), self.mesh, [S1])


class LanguageModel(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed, self.attention, self.mlp = nn.Embedding(6, 4), Attention(), MLP()

    def forward(self, ids):
        x = self.embed(ids)
        x = x + self.attention(x)
        x = x + self.mlp(x)
        return fw.matmul(x, self.embed.weight, transpose_y=True).reshape([-1, 6])


def batches(mesh, placements, *shape, steps=3):
    return [
        tuple(put(rand(*shape, seed=2 * step + i), mesh, placements, grad=False) for i in (0, 1))
        for step in range(steps)
    ]


def adamw(model, **options):
    # A large epsilon keeps the update sensitive to the gradient's scale.
    return fw.optimizer.AdamW(0.05, epsilon=1e-2, parameters=model.parameters(), **options)


def data_parallel_run(compile, whole_step):
    mesh = line()
    model = lay_out(MLP(), mesh)
    optimizer = fw.optimizer.Momentum(0.3, 0.9, parameters=model.parameters(), weight_decay=0.01)
    result = train(compile, model, optimizer, batches(mesh, S0, 5, 4), whole_step)
    for parameter in model.parameters():
        expect_local(parameter, parameter.numpy(), mesh, R)
    return result


def tensor_parallel_run(compile, whole_step):
    mesh = line()
    model = lay_out(MLP(), mesh, MEGATRON)
    optimizer = dist.shard_optimizer(adamw(model))
    result = train(compile, model, optimizer, batches(mesh, R, 3, 4), whole_step)
    expect_layout(model.up.weight, S1, [[4, 3]] * 2)
    expect_layout(model.down.weight, S0, [[3, 4]] * 2)
    model(put(rand(3, 4), mesh, R, grad=False)).sum().backward()
    for parameter in model.parameters():
        expect_sharded_grad(parameter)
    return result


def hybrid_run(compile, whole_step):
    mesh = grid()
    plan = {f"attention.{name}.weight": S1 for name in "qkv"}
    plan |= {"attention.out.weight": S0, "embed.weight": S0}
    plan |= {f"mlp.{name}": placement for name, placement in MEGATRON.items()}
    model = lay_out(LanguageModel(), mesh, {name: [R, p] for name, p in plan.items()})
    optimizer = dist.shard_optimizer(adamw(model, grad_clip=nn.ClipGradByGlobalNorm(0.1)))
    texts = [i64(3 + 3 * rand(2, 4, seed=step)) for step in range(3)]
    data = [(put(t[:, :-1], mesh, [S0, R]), put(t[:, 1:].ravel(), mesh, [S0, R])) for t in texts]
    result = train(compile, model, optimizer, data, whole_step, F.cross_entropy)
    expect_layout(model.embed.weight, [R, S0], [[3, 4]] * 4)
    return result


def zero_run(compile, whole_step):
    mesh, results = line(), {}
    for number, stage in enumerate(
        [dist.ShardingStage1, dist.ShardingStage2, dist.ShardingStage3], 1
    ):
        model = lay_out(MLP(), mesh)
        optimizer = dist.shard_optimizer(adamw(model), stage("x", mesh))
        data = batches(mesh, S0, 4, 4)
        results[f"stage {number}"] = train(compile, model, optimizer, data, whole_step)
        expect_layout(model.up.weight, S0 if number == 3 else R)
        state = [t for t in optimizer.state_dict().values() if isinstance(t, fw.Tensor)]
        moments = [t for t in state if list(t.shape) == [4, 6]]
        assert len(moments) == 2, f"{len(moments)} moments for one weight"
        for moment in moments:
            expect_layout(moment, S0, [[2, 6]] * 2)
        if number > 1 and not whole_step:
            F.mse_loss(model(put(rand(4, 4), mesh, S0, grad=False)), data[0][1]).backward()
            expect_layout(model.up.weight.grad, S0, [[2, 6]] * 2)
    return same(results)


@scenario(ranks=2)
def data_parallel_with_an_uneven_batch(compile):
    return data_parallel_run(compile, whole_step=False)


@scenario(ranks=2)
def tensor_parallel_mlp(compile):
    return tensor_parallel_run(compile, whole_step=False)


@scenario(ranks=2)
def tensor_parallel_attention(compile):
    mesh = line()
    model = lay_out(
        Attention(), mesh, {"q.weight": S1, "k.weight": S1, "v.weight": S1, "out.weight": S0}
    )
    optimizer = fw.optimizer.SGD(1.0, parameters=model.parameters())
    return train(compile, model, optimizer, batches(mesh, R, 2, 3, 4))


@scenario(ranks=2)
def sequence_parallel_block(compile):
    mesh = line()
    model = lay_out(SequenceParallel(mesh), mesh, MEGATRON)
    optimizer = fw.optimizer.SGD(0.5, parameters=model.parameters())
    return train(compile, model, optimizer, batches(mesh, S1, 2, 4, 4))


@scenario(ranks=4)
def data_and_tensor_parallel_language_model(compile):
    return hybrid_run(compile, whole_step=False)


@scenario(ranks=2)
def zero_stages_shard_state_gradients_and_parameters(compile):
    return zero_run(compile, whole_step=False)


@scenario(ranks=2)
def global_norm_clip_counts_each_element_once(compile):
    mesh, results = line(), {}
    for plan, placement in [(MEGATRON, R), ({}, S0), (MEGATRON, S0)]:
        model = lay_out(MLP(), mesh, plan)
        clip = nn.ClipGradByGlobalNorm(0.1)
        optimizer = fw.optimizer.SGD(1.0, parameters=model.parameters(), grad_clip=clip)
        data = batches(mesh, placement, 4, 4)
        results[f"{len(plan)} sharded, batch {placement}"] = train(compile, model, optimizer, data)
    return same(results)


@scenario(ranks=2)
def gradients_accumulate_while_being_read(compile):
    mesh, seen = line(), []
    model = compile(lay_out(MLP(), mesh))
    optimizer = fw.optimizer.SGD(0.5, parameters=model.parameters())
    for step, (x, label) in enumerate(batches(mesh, S0, 4, 4, steps=4)):
        F.mse_loss(model(x), label).backward()
        seen.append(grad_of(model.up.bias))
        if step % 2:
            optimizer.step()
            optimizer.clear_grad()
    return seen, dict(model.named_parameters())


@scenario(ranks=2, traces=2)
def whole_step_data_and_tensor_parallel(compile):
    return data_parallel_run(compile, whole_step=True), tensor_parallel_run(
        compile, whole_step=True
    )


@scenario(ranks=4, traces=2)
def whole_step_language_model(compile):
    return hybrid_run(compile, whole_step=True)


@scenario(ranks=2, traces=2)
def whole_step_zero_stages(compile):
    return zero_run(compile, whole_step=True)


@scenario(ranks=2, traces=2)
def whole_step_accumulates_under_a_tensor_if(compile):
    mesh, results = line(), {}
    for plan, placement in [({}, S0), (MEGATRON, R)]:
        model = lay_out(MLP(), mesh, plan)
        optimizer = fw.optimizer.SGD(0.5, parameters=model.parameters())

        def step(x, label, votes):
            loss = F.mse_loss(model(x), label)
            loss.backward()
            if votes.sum() > 0.5:
                optimizer.step()
                optimizer.clear_grad()
            return loss

        step = compile(step)
        ballots = [
            put(f32(v), mesh, S0, grad=False) for v in ([0, 0], [0, 1], [1, -1], [0, 0], [1, 0])
        ]
        data = batches(mesh, placement, 4, 4, steps=5)
        losses = [snapshot(step(x, label, votes)) for (x, label), votes in zip(data, ballots)]
        results[str(placement)] = [losses, dict(model.named_parameters())]
    return same(results)
