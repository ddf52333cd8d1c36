"""Stages on different meshes, joined by reshard; every rank runs the same program."""

from harness import F, f32, fw, nn, rand, scenario, snapshot
from sharded import S0, S1, R, dist, expect_layout, expect_local, lay_out, line, put, weighted_sum


def on(*ranks):
    return dist.ProcessMesh(list(ranks), dim_names=["x"])


def everywhere(tensors, world):
    return [snapshot(dist.reshard(tensor, world, [R])) for tensor in tensors]


class TwoStages(nn.Layer):
    def __init__(self, first, second, world, plan=None):
        super().__init__()
        self.second, self.world = second, world
        self.early = lay_out(nn.Linear(3, 4), first)
        self.late = lay_out(nn.Linear(4, 2), second, plan)
        self.crossing = S1 if plan else R

    def forward(self, x):
        hidden = dist.reshard(fw.tanh(self.early(x)), self.second, [self.crossing])
        return dist.reshard(self.late(hidden), self.world, [R])


def forward_and_backward(model, x, world):
    out = model(x)
    expect_layout(out, R, mesh=world)
    weighted_sum(out).backward()
    return out, everywhere([x.grad, *(p.grad for p in model.parameters())], world)


@scenario(ranks=2)
def two_stages_of_one_rank(compile):
    model = compile(TwoStages(on(0), on(1), line()))
    expect_layout(model.late.weight, R, mesh=on(1))
    return forward_and_backward(model, put(rand(2, 3), on(0), R), line())


@scenario(ranks=4)
def data_parallel_stage_feeds_tensor_parallel_stage(compile):
    model = compile(TwoStages(on(0, 1), on(2, 3), line(4), {"weight": S0}))
    expect_local(
        dist.reshard(put(rand(3, 4), on(0, 1), S0), on(2, 3), [S1]), rand(3, 4), on(2, 3), S1
    )
    return forward_and_backward(model, put(rand(4, 3), on(0, 1), S0), line(4))


@scenario(ranks=2)
def micro_batches_and_a_clip_across_stages(compile):
    world, losses = line(), []
    model = compile(TwoStages(on(0), on(1), world))
    clip = nn.ClipGradByGlobalNorm(0.2)
    optimizer = fw.optimizer.Momentum(0.5, 0.9, parameters=model.parameters(), grad_clip=clip)
    for step in range(2):
        inputs = [put(rand(2, 3, seed=2 * step + i), on(0), R, grad=False) for i in range(2)]
        in_flight = [F.mse_loss(model(x), fw.ones([2, 2])) for x in inputs]
        for loss in in_flight:
            loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(snapshot(in_flight))
    return losses, everywhere(model.parameters(), world)


@scenario(ranks=3)
def a_branch_decides_whether_the_middle_stage_runs(compile):
    world, first, middle, last = line(3), on(0), on(1), on(2)
    layer = lay_out(nn.Linear(2, 2), middle)

    def route(x):
        skip = dist.reshard(x * x, last, [R])
        if dist.reshard(x.sum(), world, [R]) > 0:
            y = dist.reshard(layer(dist.reshard(x, middle, [R])), last, [R])
        else:
            y = dist.reshard(-x, last, [R])
        return dist.reshard(fw.tanh(y) + skip, world, [R])

    route = compile(route)
    seen = []
    for values in ([[1, 0.5]], [[-1, 0.25]], [[-0.5, 2]]):
        x = put(f32(values), first, R)
        out = route(x)
        weighted_sum(out).backward()
        seen.append([snapshot(out), everywhere([x.grad, layer.weight.grad], world)])
    return seen
