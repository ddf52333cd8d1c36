"""Layer, the containers, initializers and LazyGuard."""

import copy
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from nn_checks import rand

import dy2st
from dy2st import nn


def weights(layer):
    return {name: tensor.numpy().tolist() for name, tensor in layer.state_dict().items()}


def assorted():
    truncated = nn.initializer.TruncatedNormal(std=0.5)
    layers = [nn.Embedding(5, 3, padding_idx=1), nn.Linear(3, 2, truncated), nn.Conv2D(1, 2, 2)]
    return nn.LayerList([*layers, nn.BatchNorm1D(2), nn.LSTM(2, 2), nn.Linear(1, 1).double()])


def test_lazy_parameters_get_the_values_that_they_would_have_had():
    dy2st.seed(3)
    expected, drawn_after = weights(assorted()), dy2st.rand([2]).tolist()
    dy2st.seed(3)
    with dy2st.LazyGuard():
        lazy = assorted()

    assert dy2st.rand([2]).tolist() == drawn_after
    assert weights(lazy) == expected


def test_lazy_parameters_and_their_optimizer_state_take_no_memory():
    tracemalloc.start()
    with dy2st.LazyGuard():
        model = nn.Sequential(nn.Embedding(4000, 4000, padding_idx=0), nn.Linear(4000, 4000))
    state = dy2st.optimizer.AdamW(parameters=model.double().parameters()).state_dict()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert state["param_0.moment1"].shape == [4000, 4000]
    assert peak < 4000 * 4000 // 4


def test_set_state_dict_names_what_is_missing_extra_or_misshapen():
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))
    before = weights(model)
    given = {"0.weight": np.ones((3, 2)), "0.bias": np.ones(3), "1.bias": [2.0], "stray": [0.0]}

    with pytest.warns(match=r"0.weight has shape \[3, 2\], not \[2, 3\]; 1.weight is missing"):
        report = model.set_state_dict(given)

    assert report == (["0.weight", "1.weight"], ["stray"])
    assert weights(model) == before | {"0.bias": [1, 1, 1], "1.bias": [2]}


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_has_equal_weights_of_its_own(clone):
    model = assorted().append(nn.TransformerEncoderLayer(2, 1, 2))
    twin, before = clone(model), weights(model)
    assert weights(twin) == before

    twin[1](dy2st.ones([3])).sum().backward()
    dy2st.optimizer.SGD(1.0, twin.parameters()).step()

    assert weights(model) == before != weights(twin)


def test_repr_shows_the_tree():
    model = nn.Sequential(("fc", nn.Linear(2, 3)), ("rest", nn.Sequential(nn.Softmax(1))))

    assert repr(model).splitlines() == [
        "Sequential(",
        "  (fc): Linear(in_features=2, out_features=3, dtype=float32)",
        "  (rest): Sequential(",
        "    (0): Softmax(axis=1)",
        "  )",
        ")",
    ]


def test_every_way_to_edit_a_sequential_changes_what_it_runs():
    model, x = nn.Sequential(nn.Tanh(), nn.Tanh()), dy2st.to_tensor([-1.0, 9.0])
    setattr(model, "0", nn.Identity())
    model[-1] = nn.ReLU()
    assert model(x).tolist() == [0, 9]

    model.add_sublayer("cap", nn.ReLU6())
    assert model(x).tolist() == [0, 6]

    del model[1:]
    model.insert(0, nn.Hardtanh())
    assert model(x).tolist() == [-1, 1]


def test_dict_keys_may_be_the_names_of_methods():
    heads = nn.LayerDict({"keys": nn.Linear(1, 1), "training": nn.Linear(1, 1)})
    heads.eval().pop("keys")

    assert list(heads.keys()) == ["training"]
    assert list(heads.state_dict()) == ["training.weight", "training.bias"]


def test_a_reference_to_the_parent_is_no_endless_loop():
    model = nn.Sequential(nn.Linear(1, 1))
    model[0].owner = model

    assert list(model.eval().state_dict()) == ["0.weight", "0.bias"]


def test_hooks_take_keywords_keep_their_order_and_can_always_run():
    layer, seen = nn.ReLU(), []
    layer.register_forward_pre_hook(lambda _, args, kw: ((kw["x"] * 2,), {}), with_kwargs=True)
    layer.register_forward_post_hook(lambda _, args, out: out + 1)
    layer.register_forward_post_hook(
        lambda _, args, out: seen.append(out), always_call=True, prepend=True
    )

    assert float(layer(x=dy2st.to_tensor(3.0))) == 7
    with pytest.raises(KeyError):
        layer(dy2st.to_tensor(3.0))
    assert [out and float(out) for out in seen] == [6, None]


def test_a_cast_layer_goes_on_training():
    layer = nn.Linear(2, 1)
    layer(dy2st.ones([2])).backward()
    layer.to(dtype="float64")(dy2st.ones([2], "float64")).backward()

    assert layer.weight.grad.numpy().dtype == np.float64
    assert layer.weight.grad.tolist() == [[2], [2]]


def test_initializers_keep_their_bounds_and_the_global_one_yields_to_an_attribute():
    init = nn.initializer
    bounded = nn.Linear(40, 50, init.TruncatedNormal(1.0, 2.0, a=0.5, b=3.0)).weight.numpy()
    square = nn.Linear(3, 5, init.Orthogonal(gain=2.0)).weight.numpy()
    init.set_global_initializer(init.Constant(7.0), init.Constant(8.0))
    try:
        overridden = nn.Linear(1, 1, bias_attr=init.Constant(9.0))
    finally:
        init.set_global_initializer(None)

    assert (bounded.min(), bounded.max()) == pytest.approx((0.5, 3.0), abs=0.02)
    np.testing.assert_allclose(square @ square.T, 4 * np.eye(3), atol=1e-5)
    assert weights(overridden) == {"weight": [[7]], "bias": [9]}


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


def test_a_copied_layer_has_parameters_with_names_of_their_own():
    layer = nn.Linear(1, 1)
    layers = [layer, copy.deepcopy(layer), copy.deepcopy(layer)]

    assert len({parameter.name for each in layers for parameter in each.parameters()}) == 6


def test_a_layer_made_inside_a_compiled_function_does_not_stage_it_again(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    loss = dy2st.to_static(lambda x: nn.MSELoss()(nn.Sequential(nn.ReLU())(x), x))

    assert [float(loss(dy2st.to_tensor([x]))) for x in (-2.0, 1.0, -3.0)] == [4, 0, 9]
    assert loss.get_traced_count() == 1


def test_a_padded_sequence_gets_the_results_and_gradients_that_it_gets_alone():
    layer = nn.GRU(2, 3, num_layers=2, direction="bidirect")

    def observe(steps, lengths):
        x = dy2st.to_tensor(rand(1, 4, 2)[:, :steps], stop_gradient=False)
        out, state = layer(x, sequence_length=lengths)
        (out.sum() + state.sum()).backward()
        return np.concatenate([part.numpy().ravel() for part in (out[:, :2], state, x.grad[:, :2])])

    np.testing.assert_allclose(observe(4, dy2st.to_tensor([2])), observe(2, None), atol=1e-6)


def test_a_plain_tensor_cannot_silently_replace_a_parameter():
    layer = nn.Linear(1, 1)

    with pytest.raises(TypeError, match=r"Linear.weight is a parameter.*set_value"):
        layer.weight = layer.weight * 2


def test_a_sublayer_name_may_hold_dots():
    model = nn.Layer()
    block = model.add_sublayer("stage.0", nn.Sequential(nn.Linear(1, 1, bias_attr=False)))

    assert list(model.state_dict()) == ["stage.0.0.weight"]
    assert model.get_sublayer("stage.0.0") is block[0]


def test_listing_and_switching_layers_works_inside_a_compiled_function(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")

    def build():
        dy2st.seed(0)
        model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1D(2), nn.Dropout(0.5))
        model.register_buffer("calls", dy2st.zeros([]))

        def step(x):
            model.train()
            (model(x).sum() + sum(p.square().sum() for p in model.parameters())).backward()
            slope = model[0].weight.grad.sum()
            model.clear_gradients()
            model.calls = model.calls + 1
            return slope + model.eval()(x).sum() + model.calls

        return step

    def run(step):
        return [float(step(dy2st.to_tensor(rand(3, 2, seed=seed)))) for seed in range(5)]

    expected, compiled = run(build()), dy2st.to_static(build())

    assert run(compiled) == pytest.approx(expected, rel=1e-5)
    assert compiled.get_traced_count() <= 2


def test_layers_keep_a_sharded_batch_sharded_and_give_one_process_answer(launch):
    script = Path(__file__).with_name("sharded_layers.py")

    assert launch(2, script, env={"DY2ST_BACKEND": "interpreter"}).returncode == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.GRU(3, 2)(x, dy2st.ones([1, 1, 2])), r"is \[1, 4, 2\], not \[1, 1, 2\]"),
        (lambda x: nn.GRU(3, 2)(x, sequence_length=dy2st.to_tensor([2])), r"shape \[1\]"),
        (lambda x: nn.LSTM(3, 2)(x[:, :0]), "no time steps"),
        (lambda x: nn.MultiHeadAttention(3, 1)(x[0]), r"not the shape \[5, 3\]"),
        (lambda x: nn.BatchNorm2D(5)(x), r"4 axes, not the shape \[4, 5, 3\]"),
    ],
)
def test_a_wrong_shape_is_shown(call, message):
    with pytest.raises(ValueError, match=message):
        call(dy2st.ones([4, 5, 3]))


def test_a_parameter_dict_registers_what_it_holds():
    gains = nn.ParameterDict({"low": nn.Parameter(dy2st.ones([2]))})
    gains["high"] = nn.Parameter(dy2st.full([2], 3.0))
    (gains["low"] * gains["high"]).sum().backward()

    assert weights(gains) == {"low": [1, 1], "high": [3, 3]}
    assert [parameter.grad.tolist() for parameter in gains.parameters()] == [[3, 3], [1, 1]]


def test_a_cell_of_ones_own_starts_from_zeros_of_its_state_shape():
    class Summing(nn.RNNCellBase):
        state_shape = (1,)

        def forward(self, x, total):
            return total + x, total + x

    outputs, last = nn.RNN(Summing())(dy2st.to_tensor([[[1.0], [2.0], [4.0]]]))

    assert (outputs.flatten().tolist(), last.tolist()) == ([1, 3, 7], [[7]])
