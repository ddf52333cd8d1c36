"""`recompute` changes what a compiled step keeps, and nothing that it computes."""

import tracemalloc

import numpy as np
import pytest
from against_eager import BACKENDS, approximately, leaf, spelt_out

import dy2st
from dy2st import nn
from dy2st.autograd import PyLayer
from dy2st.distributed.fleet.utils import recompute
from dy2st.static import InputSpec


def plainly(function, *args, **kwargs):
    return function(*args, **kwargs)


class Doubled(PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.slope = x.cos() * 2
        return x.sin() * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.slope


class Tangle(nn.Layer):
    """State, draws, control flow, effects and side results, in segments that nest."""

    def __init__(self, wrap):
        super().__init__()
        self.wrap = wrap
        self.first, self.rare, self.repeated = (nn.Linear(3, 3) for _ in range(3))
        self.norm, self.dropout = nn.BatchNorm1D(3), nn.Dropout(0.3)

    def inner(self, x):
        return self.dropout(self.repeated(x).tanh())

    def outer(self, x, trips):
        h = self.wrap(self.inner, self.norm(self.first(x)))
        self.penalty = h[h > 0].square().sum()
        if x.sum() > 0:
            assert trips >= 0
            print("rare")
            h = Doubled.apply(self.rare(h))
        rows = [h]
        for _ in range(trips):
            rows.append(self.wrap(self.inner, rows[-1]))
        h = dy2st.stack(rows).sum(0)
        h.register_hook(lambda gradient: gradient * gradient.abs())
        return h * h

    def forward(self, x, trips):
        if trips != 1:
            x = self.wrap(self.outer, x, trips=trips)
            x = x + self.penalty
        return x.mean()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("backward_inside", [True, False])
def test_a_step_gives_what_it_would_without(backend, backward_inside, monkeypatch, capsys):
    monkeypatch.setenv("DY2ST_BACKEND", backend)

    def observed(wrap, compile):
        dy2st.seed(0)
        model, seen = Tangle(wrap), []
        model.penalty = dy2st.zeros([])

        def step(x, trips):
            loss = model(x, trips)
            if backward_inside:
                loss.backward()
            return loss

        step = compile(step)
        for rows, shift, trips in [(4, 3.0, 2), (6, -3.0, 0), (5, 3.0, 1), (3, -3.0, 3)]:
            x = leaf(dy2st.randn([rows, 3]).numpy() + shift)
            loss = step(x, dy2st.to_tensor(trips))
            if not backward_inside:
                loss.backward()
            gradients = [p.grad for p in (x, model.repeated.weight, model.rare.weight)]
            seen += spelt_out([loss, gradients, model.norm._mean, capsys.readouterr().out])
            model.clear_gradients(set_to_zero=False)
        return seen

    spec = [InputSpec([None, 3], stop_gradient=False), InputSpec([], "int64")]
    found = observed(recompute, lambda step: dy2st.to_static(step, input_spec=spec))
    assert found == approximately(observed(plainly, lambda step: step), rel=2e-4)


def test_second_derivatives_pass_through():
    @dy2st.to_static
    def curvature(x):
        (slope,) = dy2st.grad(recompute(lambda x: x.exp().sin(), x), x, create_graph=True)
        return dy2st.grad(slope, x)[0]

    expected = np.e * np.cos(np.e) - np.e**2 * np.sin(np.e)
    assert float(curvature(leaf(1.0))) == pytest.approx(expected)


def test_a_compiled_function_that_is_recomputed_eagerly_draws_and_writes_once(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")

    def observed(wrap):
        dy2st.seed(0)
        block, x = nn.Sequential(nn.BatchNorm1D(4), nn.Dropout(0.5)), leaf(np.eye(4, dtype="f"))
        wrap(dy2st.to_static(lambda x: block(x)), x).exp().sum().backward()
        return spelt_out([x.grad, block[0]._mean, dy2st.rand([1])])

    assert observed(recompute) == approximately(observed(plainly), rel=1e-5)


class Deep(nn.Layer):
    def __init__(self, wrap, shape):
        super().__init__()
        self.wrap, self.shape = wrap, shape
        self.blocks = nn.LayerList(
            nn.Sequential(nn.Linear(8, 128), nn.Tanh(), nn.Dropout(0.1), nn.Linear(128, 8))
            for _ in range(1 if shape == "loop" else 8)
        )

    def forward(self, x):
        if self.shape == "loop":
            for _ in range((x.abs().sum() > 0).astype("int64") * 8):
                x = x + self.wrap(self.blocks[0], x)
            return x.mean()
        for block in self.blocks:
            if self.shape != "branches" or x.abs().sum() > 0:
                x = x + self.wrap(block, x)
        return x.mean()


def allocated_by_a_step(wrap, shape, folder):
    """The most bytes that a step holds at once, with the arenas that its first call makes."""
    model = Deep(wrap, shape)
    spec = [InputSpec([None if shape == "open" else 8192, 8])]
    if shape == "saved":
        dy2st.jit.save(model, folder / "model", input_spec=spec)
        model = dy2st.jit.load(folder / "model")
        model.train()
    forward = dy2st.to_static(lambda x: model(x)) if shape == "later" else model

    def step(x):
        forward(x).backward()

    step = step if shape == "later" else dy2st.to_static(step, input_spec=spec)
    if shape == "open":
        step(dy2st.randn([16, 8]))
    x = dy2st.randn([8192, 8])
    tracemalloc.start()
    try:
        step(x)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["branches", "loop", "open", "later", "saved"])
def test_a_step_allocates_far_less(shape, tmp_path):
    activations = 8 * 2 * 8192 * 128 * 4  # of each block, before and after its dropout
    assert allocated_by_a_step(recompute, shape, tmp_path) < activations / 2.5


def test_only_the_inputs_of_segments_are_kept_for_a_later_backward():
    def kept(wrap):
        model = Deep(wrap, "straight")
        report = dy2st.to_static(lambda x: model(x)).explain(dy2st.ones([8192, 8]))
        return report.peak_bytes, report.flops + report.backward.flops

    (plain, plain_flops), (saving, flops) = kept(plainly), kept(recompute)
    assert saving < plain / 8 and flops < 1.34 * plain_flops
