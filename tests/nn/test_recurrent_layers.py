"""Recurrent layers: their loops, padded sequences, and cells of one's own."""

import numpy as np
import pytest
from nn_checks import rand

import dy2st
from dy2st import nn


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_stages_as_a_loop_over_a_run_time_length(kind, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    layer = kind(2, 3, direction="bidirect")

    def outputs(x):
        return layer(x)[0]

    def observe(function, steps):
        layer.zero_grad()
        out = function(dy2st.to_tensor(rand(2, steps, 2)))
        out.square().sum().backward()
        return np.append(out.numpy(), layer.weight_hh_l0_reverse.grad.numpy())

    compiled = dy2st.to_static(outputs, input_spec=[dy2st.static.InputSpec([None, None, 2])])
    for steps in (2, 5):
        np.testing.assert_allclose(observe(compiled, steps), observe(outputs, steps), atol=1e-6)
    assert compiled.get_traced_count() == 1
    assert "while" in [op.type for op in compiled.main_program.blocks[0].ops]


@pytest.mark.parametrize("kind", [nn.SimpleRNN, nn.LSTM, nn.GRU])
@pytest.mark.parametrize("time_major", [False, True])
def test_a_long_sequence_stages_as_a_loop_with_known_shapes(kind, time_major, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "native" if time_major else "interpreter")
    layer = kind(2, 3, direction="bidirect", time_major=time_major)
    x = dy2st.to_tensor(rand(*((40, 2) if time_major else (2, 40)), 2), stop_gradient=False)

    def gradients(x, lengths):
        out, states = layer(x, None, lengths)
        assert [type(size) for size in out.shape] == [int] * 3
        loss = out.square().sum() + states[0].sum()
        return [out.detach(), *dy2st.grad(loss, [x, *layer.parameters()])]

    compiled, lengths = dy2st.to_static(gradients), dy2st.to_tensor([40, 23])
    for actual, wanted in zip(compiled(x, lengths), gradients(x, lengths), strict=True):
        np.testing.assert_allclose(actual.numpy(), wanted.numpy(), rtol=1e-4, atol=1e-5)
    assert [op.type for op in compiled.main_program.blocks[0].ops].count("while") == 2


def test_a_padded_sequence_gets_the_results_and_gradients_that_it_gets_alone():
    layer = nn.GRU(2, 3, num_layers=2, direction="bidirect")

    def observe(steps, lengths):
        x = dy2st.to_tensor(rand(1, 4, 2)[:, :steps], stop_gradient=False)
        out, state = layer(x, sequence_length=lengths)
        (out.sum() + state.sum()).backward()
        return np.concatenate([part.numpy().ravel() for part in (out[:, :2], state, x.grad[:, :2])])

    np.testing.assert_allclose(observe(4, dy2st.to_tensor([2])), observe(2, None), atol=1e-6)


def test_a_cell_of_ones_own_starts_from_zeros_of_its_state_shape():
    class Summing(nn.RNNCellBase):
        state_shape = (1,)

        def forward(self, x, total):
            return total + x, total + x

    outputs, last = nn.RNN(Summing())(dy2st.to_tensor([[[1.0], [2.0], [4.0]]]))

    assert (outputs.flatten().tolist(), last.tolist()) == ([1, 3, 7], [[7]])
