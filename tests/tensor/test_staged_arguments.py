"""Functions take sizes, scalars and lists that only the run knows."""

import numpy as np
import pytest

import dy2st
from dy2st.autograd import PyLayer

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def python_numbers(x, n):
    k, f = n.item(), x.sum().item()
    made = [dy2st.full([k], f), dy2st.arange(0, f, 0.7), dy2st.arange(k, -1, -1), dy2st.eye(k)]
    made += [dy2st.linspace(0, f, k + 1), dy2st.to_tensor([k, f]), dy2st.full([2], k > 1)]
    scaled = [x**k, k / x, x.clip(f / 99, k), x.scale(f, k), dy2st.add(x, x, alpha=k), n // k]
    cut = [x[k - 1], x[-k:], x[::k], x.narrow(1, 0, k), *x.split([k, -1], 1), x.topk(k).values]
    moved = [x.roll(k, 1), x.tile([k, 1]), x.repeat_interleave(k, 0), x.reshape([k, -1]), x.tril(k)]
    return made + scaled + cut + moved


def scalar_tensors(x, n):
    head = x[:n]
    made = [dy2st.full([n], x[0, 0]), dy2st.ones(dy2st.shape(head)), head.numel()]
    return [*made, x[n - 1], x.roll(n, 1), head.mean(0), head.var(), head @ x.T]


def growing_lists(x, n):
    tensors, numbers = [], []
    for i in range(n):
        tensors.append(x * i)
        numbers.append(i * 0.5)
    joined = [dy2st.stack(tensors, -1), dy2st.concat(tensors, 1), dy2st.add_n(tensors)]
    return [*joined, dy2st.vstack(tensors), dy2st.hstack(tensors), dy2st.to_tensor(numbers)]


def writes_through_views(x, n):
    y = x * 1
    row = y[0]
    for i in range(n):
        row[i] = row[i] * x[1, i]
        y.T[i].add_(1)
        y[1, i : i + 1] = y[0, i : i + 1]
    return [y, row]


def draws_in_a_loop(x, n):
    dy2st.seed(3)
    for _ in range(n):
        x = x * dy2st.randn([3])
    return [x, dy2st.randint(0, n + 1, [n]), dy2st.randperm(n + 4)]


class Branching(PyLayer):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.slope, ctx.strength = x * 3, strength
        return x * 2 if x.sum() > 30 else x + 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.slope if gradient.sum() > 10 else gradient * ctx.strength


def context_attributes_in_a_loop(x, n):
    for _ in range(n):
        with dy2st.no_grad():
            shift = x.mean()
        x = Branching.apply(x, 4.0) + shift
        x.register_hook(lambda gradient: gradient * 0.5)
    return [x]


@pytest.mark.parametrize(
    "function",
    [
        python_numbers,
        scalar_tensors,
        growing_lists,
        writes_through_views,
        draws_in_a_loop,
        context_attributes_in_a_loop,
    ],
)
def test_compiled_equals_eager(function, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    compiled = dy2st.to_static(function)

    def observed(call, n):
        x = dy2st.to_tensor([[1.0, 2, 3], [4, 5, 6]], stop_gradient=False)
        results = call(x, dy2st.to_tensor(n))
        dy2st.autograd.backward([result for result in results if not result.stop_gradient])
        return [result.numpy() for result in (*results, x.grad)]

    for n in (1, 2):
        for found, expected in zip(observed(compiled, n), observed(function, n), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-6, strict=True)
