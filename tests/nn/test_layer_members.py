"""A layer's members, names, hooks and copies, and the containers."""

import copy
import pickle

import numpy as np
import pytest
from nn_checks import MODES, assorted, in_mode, rand, weights

import dy2st
from dy2st import nn


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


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


def test_a_copied_layer_has_parameters_with_names_of_their_own():
    layer = nn.Linear(1, 1)
    layers = [layer, copy.deepcopy(layer), copy.deepcopy(layer)]

    assert len({parameter.name for each in layers for parameter in each.parameters()}) == 6


def test_a_layer_made_inside_a_compiled_function_does_not_stage_it_again(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    loss = dy2st.to_static(lambda x: nn.MSELoss()(nn.Sequential(nn.ReLU())(x), x))

    assert [float(loss(dy2st.to_tensor([x]))) for x in (-2.0, 1.0, -3.0)] == [4, 0, 9]
    assert loss.get_traced_count() == 1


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


def test_a_layer_answers_to_the_names_of_pytorch():
    model = nn.Module()
    model.add_module("inner", nn.ModuleList([nn.Linear(2, 2)]))
    model.register_buffer("count", dy2st.zeros([]))

    assert [name for name, _ in model.named_modules()] == ["", "inner", "inner.0"]
    assert model.get_parameter("inner.0.bias") is model.get_submodule("inner.0").bias
    assert model.cpu().get_buffer("count") is model.count
    with pytest.raises(RuntimeError, match="extra is not expected; inner.0.weight is missing"):
        model.load_state_dict({"count": dy2st.ones([]), "extra": 0})
    assert float(model.count) == 0
    with pytest.warns(UserWarning):
        result = model.load_state_dict({"count": dy2st.ones([]), "extra": 0}, strict=False)
    assert (float(model.count), result.unexpected_keys) == (1, ["extra"])


@pytest.mark.parametrize("mode", MODES)
def test_members_can_be_replaced_through_the_dicts_that_paddle_keeps(mode):
    model = nn.Sequential(nn.Linear(1, 1, nn.initializer.Constant(2)), nn.Tanh())

    def by_hand(x):
        for layer in model._sub_layers.values():
            x = layer(x)
        return x

    run = in_mode(mode, by_hand)
    run(dy2st.ones([1]))
    model._sub_layers["1"] = nn.ReLU()
    model[0]._parameters["bias"] = None

    assert run(dy2st.ones([1])).tolist() == [2] and list(model.state_dict()) == ["0.weight"]
    model._sub_layers.pop("0")
    model += [nn.Hardtanh(0, 0.5)]
    assert run(dy2st.ones([1])).tolist() == [0.5]


def test_a_layer_has_the_name_and_the_dtype_that_paddle_gives_it():
    assert nn.Conv2DTranspose(1, 1, 1).weight.name.startswith("conv2d_transpose_")
    assert dy2st.arange(2).astype(nn.Layer()._dtype).dtype == dy2st.float32
