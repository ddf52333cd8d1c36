"""Products that do not wait for a recurrence's state are taken out of it, and nothing changes."""

import re

import numpy as np
import pytest

import dy2st
from dy2st import nn
from dy2st.static import InputSpec

BATCH, INPUT, WIDTH = 3, 24, 32


class GRU(nn.Layer):
    def __init__(self, inputs=INPUT):
        super().__init__()
        self.x, self.h = nn.Linear(inputs, 3 * WIDTH), nn.Linear(WIDTH, 3 * WIDTH)

    def forward(self, x, h):
        (xz, xr, xn), (hz, hr, hn) = self.x(x).chunk(3, -1), self.h(h).chunk(3, -1)
        keep = dy2st.sigmoid(xz + hz)
        return keep * h + (1 - keep) * dy2st.tanh(xn + dy2st.sigmoid(xr + hr) * hn)


class Joined(nn.Layer):
    """One weight for the input and the state, stored transposed."""

    def __init__(self):
        super().__init__()
        self.w = self.create_parameter([2 * WIDTH, INPUT + WIDTH])

    def forward(self, x, h):
        gate, new = (dy2st.concat([x, h], -1) @ self.w.T).chunk(2, -1)
        return dy2st.sigmoid(gate) * h + dy2st.tanh(new)


class Columns(nn.Layer):
    """Weights on the left, as parts of one parameter."""

    def __init__(self):
        super().__init__()
        self.w = self.create_parameter([WIDTH, INPUT + WIDTH])

    def forward(self, x, h):
        return dy2st.tanh(self.w[:, :INPUT] @ x.T + self.w[:, INPUT:] @ h.T).T


def by_index(cell, x, h):
    states = []
    for t in range(x.shape[1]):
        h = cell(x[:, t], h)
        states.append(h)
    return dy2st.stack(states)


def backwards(cell, x, h):
    for t in reversed(range(x.shape[1])):
        h = cell(x[:, t], h)
    return h


def unbound(cell, x, h):
    for row in x.unbind(1):
        h = cell(row, h)
    return h


def by_row(cell, x, h):
    for row in x.transpose([1, 0, 2]):
        h = cell(row, h)
    return h


def by_layer(layer, x, h):
    return layer(x)[0]


def two_layers(cells, x, h):
    """Tokens go in, and each trip has a read-out."""
    first, second, table, read_out = cells
    g, outputs = h, []
    for t in range(x.shape[1]):
        h = first(table((x[:, t, 0] > 0).astype("int64")) + x[:, t], h)
        g = second(h, g)
        outputs.append(read_out(g))
    return dy2st.stack(outputs)


def until_large(cell, x, h):
    for t in range(x.shape[1]):
        h = cell(x[:, t], h)
        if h.max() > 0.9:
            break
    return h


def training(run, cell):
    def step(x):
        x = x.detach().requires_grad_()
        result = run(cell, x, dy2st.zeros([x.shape[0], WIDTH]))
        return result.detach(), *dy2st.grad(result.sin().sum(), [x, *cell.parameters()])

    return step


@pytest.fixture(autouse=True)
def in_float64():
    dy2st.seed(0)
    dy2st.set_default_dtype("float64")
    yield
    dy2st.set_default_dtype("float32")


def opened(function, batch=BATCH, length=None):
    return dy2st.to_static(function, [InputSpec([batch, length, INPUT], "float64")])


def stage(compiled, name="sized", length=6, batch=BATCH):
    return compiled.explain(dy2st.ones([batch, length, INPUT])).stage(name)


def products_of_one_trip(compiled, length=6):
    """Those with an operand of a batch's rows or columns. Stacks have more."""
    text = stage(compiled, length=length)
    shapes = dict(re.findall(r"%(\d+)[\w.]*: float64\[(.*?)\]", text))
    operands = re.findall(r"matmul\(%(\d+)\S* %(\d+)", text)
    one_trip = re.compile(rf"{BATCH}, \d+|\d+, {BATCH}")
    return sum(any(one_trip.fullmatch(shapes[each]) for each in pair) for pair in operands)


def assert_equals_eager(compiled, function, *shapes):
    for batch, length in shapes:
        x = dy2st.randn([batch, length, INPUT])
        for found, expected in zip(compiled(x), function(x), strict=True):
            np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-7, atol=1e-9)


def layers():
    parts = GRU(), GRU(WIDTH), nn.Embedding(2, INPUT), nn.Linear(WIDTH, 40)
    return nn.LayerList(parts)


# How to run what, and how many products a trip then keeps, forward and backward together.
LOOPS = {
    "by_index": (by_index, GRU, 2),
    "backwards": (backwards, GRU, 2),
    "unbound": (unbound, GRU, 2),
    "joined": (by_row, Joined, 2),
    "columns": (by_index, Columns, 2),
    "two_layers": (two_layers, layers, 4),
    "lstm": (by_layer, lambda: nn.LSTM(INPUT, WIDTH, direction="bidirect"), 4),
    "may_exit": (until_large, GRU, 3),  # No input is multiplied before its trip is certain.
}


def slow_but(*quick):
    return [pytest.param(x, marks=() if x in quick else pytest.mark.slow) for x in LOOPS]


@pytest.mark.parametrize("name", slow_but("joined"))
def test_a_loop_keeps_only_the_products_of_its_state(name):
    run, cell, kept = LOOPS[name]
    step = training(run, cell())
    compiled = opened(step)

    assert products_of_one_trip(compiled) == kept
    assert_equals_eager(compiled, step, (BATCH, 6), (BATCH, 1), (BATCH, 128), (BATCH, 131))


@pytest.mark.parametrize(
    ("run", "cell", "kept"),
    [(by_index, GRU, 11), pytest.param(unbound, Joined, 12, marks=pytest.mark.slow)],
)
def test_so_does_one_that_python_has_unrolled(run, cell, kept):
    step = training(run, cell())
    compiled = dy2st.to_static(step)

    assert products_of_one_trip(compiled) == kept
    assert_equals_eager(compiled, step, (BATCH, 6))


@pytest.mark.slow
@pytest.mark.parametrize("length", [None, 6])
def test_the_batch_may_have_any_size(length):
    step = training(by_row, Joined())
    compiled = opened(step, None, length)

    assert_equals_eager(compiled, step, (BATCH, 6), (5, length or 131), (1, length or 1), (0, 6))
    assert re.search(r"\[[^]]*\*[^]]*\] = matmul", stage(compiled, length=6, batch=4))  # a stack


def test_no_trip_keeps_a_copy_of_a_part_of_a_weight():
    text = stage(opened(training(by_index, Columns())), "optimized")

    assert f"list<float64[{WIDTH}, {WIDTH}]>" not in text
    assert f"list<float64[{WIDTH}, {BATCH}]>" in text


@pytest.mark.slow
def test_nothing_is_printed_after_the_trip_that_fails(capsys):
    cell = GRU()

    def run(x):
        h = dy2st.zeros([BATCH, WIDTH])
        for t in range(x.shape[1]):
            print(t)
            h = cell(x[:, t], h)
            assert h.isfinite().all()
        return h

    x = dy2st.ones([BATCH, 9, INPUT])
    x[0, 2] = np.nan
    with pytest.raises(AssertionError):
        opened(run)(x)
    assert capsys.readouterr().out.split() == ["0", "1", "2"]


def test_micro_batches_still_take_their_turns():
    body, head = nn.Conv1D(1, 64, 1), nn.Linear(64, 64)

    def accumulate(x):
        for part in x:
            head(body(part).tanh().mean(-1)).square().sum().backward()

    text = dy2st.to_static(accumulate).explain(dy2st.ones([4, 2, 1, 4096])).stage("sized")

    assert "float64[8, 64] = matmul" not in text
    assert "float64[2, 64] = matmul" in text
