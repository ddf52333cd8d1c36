"""Branches and loops on sharded data: every rank takes the path that the global value chooses."""

from itertools import product

from harness import F, f32, fw, i64, nn, rand, scenario
from sharded import (
    MAX,
    S0,
    S1,
    SUM,
    R,
    dist,
    expect_layout,
    expect_sharded_grad,
    grid,
    lay_out,
    line,
    observe,
    put,
    same,
    sweep,
    weighted_sum,
)  # fmt: skip

# Each sums to 1.5 or -1.5. Split by rows or by columns, one half has the other sign.
UP = f32([[2.0, 0.5], [0.25, -1.25]])
DOWN = f32([[1.0, -0.25], [-0.5, -1.75]])


@scenario(ranks=2)
def if_follows_the_global_sum(compile):
    def choose(x):
        if x.sum() > 0:
            return x * x
        return fw.exp(x) - 1

    return sweep(compile, choose, line(), [S0, S1, SUM, MAX, R], UP, DOWN)


@scenario(ranks=2)
def predicates_that_one_rank_decides(compile):
    def choose(x):
        if x[3] > 1:
            y = x * 2
        elif (x < -2).any() and not (x < 0).all():
            y = x * x
        elif x.argmax() == 2:
            y = -x
        else:
            y = x + x.max()
        return y

    calls = [[0, 0, 0.5, 2], [-3, 0.5, 0.25, 0], [-3, -1, -0.5, -1], [0.5, 2, 0.25, 0]]
    return sweep(compile, choose, line(), [S0], *map(f32, calls))


@scenario(ranks=2)
def arms_end_in_different_layouts(compile):
    mesh, results = line(), {}
    for first, second in product([R, S0, S1, SUM], repeat=2):

        def choose(x):
            if x.sum() > 0:
                y = dist.reshard(x * x, mesh, [first])
            else:
                y = dist.reshard(x + 1, mesh, [second])
            return y, fw.tanh(y) * x

        if first != second:
            results[f"{first} or {second}"] = sweep(compile, choose, mesh, [S0], UP, DOWN)
    return same(results)


@scenario(ranks=2)
def only_one_arm_communicates(compile):
    def maybe_mix(x, w):
        y = x
        if x.mean() > 0:
            y = F.softmax(fw.matmul(x, w), axis=0) + x.sum()
        return y * 2

    w = rand(2, 2)
    return sweep(compile, maybe_mix, line(), [(S0, R), (S1, S0), (SUM, S1)], (UP, w), (DOWN, w))


class Experts(nn.Layer):
    def __init__(self):
        super().__init__()
        self.by_column, self.by_row, self.head = nn.Linear(2, 4), nn.Linear(2, 4), nn.Linear(4, 2)

    def forward(self, x):
        if x.sum() > 0:
            hidden = self.by_column(x)
        else:
            hidden = self.by_row(x)
        return self.head(fw.tanh(hidden))


@scenario(ranks=2)
def sharded_parameters_used_in_one_arm(compile):
    mesh, results = line(), {}
    plan = {"by_column.weight": S1, "by_column.bias": S0, "by_row.weight": S0}
    for placement in (R, S0, S1):
        model = compile(lay_out(Experts(), mesh, plan))
        calls = [put(x, mesh, placement) for x in (UP, DOWN, UP)]
        results[str(placement)] = [observe(model, x, layer=model) for x in calls]
        for x in calls[:2]:
            weighted_sum(model(x)).backward()
        for parameter in model.parameters():
            expect_sharded_grad(parameter)
    return same(results)


@scenario(ranks=2)
def expand_inside_an_arm_and_its_gradient(compile):
    def widen(column, row):
        if column.sum() > 0:
            y = fw.expand(column, [4, 6]) * row
        else:
            y = fw.expand(row, [4, 6]) + fw.tile(column * column, [1, 6])
        return y

    calls = [(UP.reshape(4, 1), rand(6)), (DOWN.reshape(4, 1), rand(6))]
    return sweep(compile, widen, line(), [(S0, R), (R, S0), (S0, S0)], *calls)


@scenario(ranks=3)
def while_runs_until_the_global_norm_is_small(compile):
    def shrink(x):
        trips = fw.zeros([], "int64")
        while (x * x).sum() > 1:
            x = 0.5 * x + 0.1 * x.mean()
            trips += 1
        return x, trips

    calls = [[0.1, 0.2, 6, -3], [0.7, 0.5, 0.6, 0.4], [0.1, 0.2, 0.3, 0.1]]
    return sweep(compile, shrink, line(3), [S0, SUM], *map(f32, calls))


@scenario(ranks=2)
def loop_carried_layout_changes_each_trip(compile):
    def churn(x, w, trips):
        total = fw.zeros([])
        for _ in range(trips):
            x = fw.matmul(x, w).transpose([1, 0]) + 0.5
            total = total + x.sum()
        return x, total

    layouts = [(S0, R, R), (R, S0, None), (S1, S0, R), (SUM, S1, R)]
    calls = [(rand(2, 2), rand(2, 2, seed=1), i64(trips)) for trips in (0, 1, 2, 3)]
    return sweep(compile, churn, line(), layouts, *calls)


class Refiner(nn.Layer):
    def __init__(self, mesh):
        super().__init__()
        self.mesh, self.up, self.down = mesh, nn.Linear(2, 4), nn.Linear(4, 2)

    def forward(self, x):
        while x.sum() < 4.6:
            whole = dist.reshard(x, self.mesh, [R])
            update = self.down(fw.tanh(self.up(whole)))
            x = x + dist.reshard(update * update, self.mesh, [S0]) + 0.5
        return dist.reshard(x, self.mesh, [S1])


@scenario(ranks=2)
def reshard_and_parameters_inside_a_loop_body(compile):
    mesh = line()
    plan = {"up.weight": S1, "up.bias": S0, "down.weight": S0}
    model = compile(lay_out(Refiner(mesh), mesh, plan))
    expect_layout(model(put(DOWN, mesh, S0)), S1, [[2, 1]] * 2)
    return [observe(model, put(x, mesh, S0), layer=model) for x in (DOWN, UP, UP + 1)]


@scenario(ranks=2)
def break_and_continue_on_sharded_rows(compile):
    def scan(x):
        total = fw.zeros([2])
        for i in range(4):
            if x[i].sum() < 0:
                continue
            total = total + x[i] * x[i]
            if total.sum() > 6:
                break
        return total

    early = f32([[1, -0.5], [0.5, -2], [3, -1], [1, 1]])
    never = f32([[-1, 0.5], [1, -0.5], [0.5, -1], [-0.5, 1.5]])
    return sweep(compile, scan, line(), [S0, S1], early, never)


@scenario(ranks=4)
def nested_loops_and_branches_on_a_grid(compile):
    mesh = grid()

    def climb(x, w):
        while x.abs().sum() < 12:
            if x.sum() > 0:
                while x.max() < 3:
                    x = x * 1.4
                x = dist.reshard(x, mesh, [S1, S0]) * 1.5
            else:
                x = 1 - fw.matmul(x, w)
        return x

    w = f32([[1, 0.25], [-0.25, 0.5]])
    layouts = [([S0, S1], [R, S0]), ([R, S0], [S1, R]), ([SUM, S1], [S0, S1])]
    return sweep(compile, climb, mesh, layouts, (UP, w), (DOWN, w), (UP * 4, w))
