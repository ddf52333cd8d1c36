"""Reparametrised weights, NAdam and RAdam, `nn.init`, and second names of `Layer` members."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from nn_checks import MODES, check, in_mode, unit

import dy2st
import dy2st.nn.functional as F
from dy2st import nn


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


def trained(mode, layer, x, steps=4, kind=dy2st.optimizer.SGD, **options):
    optimizer = kind(0.1, parameters=layer.parameters(), **options)

    def step(x):
        layer(x).sin().sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    step = in_mode(mode, step)
    for _ in range(steps):
        step(x)
    return layer


@pytest.mark.parametrize(("dim", "axes"), [(0, 1), (1, 0), (None, (0, 1))])
def test_weight_norm_keeps_the_function_and_trains_length_apart_from_direction(dim, axes):
    layer, x = nn.Linear(3, 2), dy2st.randn([4, 3])
    before, weight = layer(x), layer.weight.numpy()

    nn.utils.weight_norm(layer, dim=dim)
    layer(x).square().sum().backward()

    assert list(layer.state_dict()) == ["bias", "weight_v", "weight_g"]
    np.testing.assert_allclose(layer(x), before, atol=1e-5)
    np.testing.assert_allclose(layer.weight_g, np.sqrt((weight**2).sum(axes)), 1e-5, strict=True)
    np.testing.assert_allclose((layer.weight_v.grad.numpy() * weight).sum(axes), 0, atol=1e-4)


@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, nn.utils.spectral_norm])
def test_a_normalised_layer_trains_alike_compiled_copied_and_saved(wrap, tmp_path):
    layer, x = wrap(nn.Conv1D(2, 3, 2)), dy2st.randn([2, 2, 4])
    layer(x)
    whole, forward = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))

    trained("eager", layer, x).eval()
    trained("compiled", whole, x).eval()
    trained("eager", dy2st.to_static(forward), x).eval()
    dy2st.jit.save(layer, tmp_path / "layer", [x])

    for other in (whole, forward, dy2st.jit.load(tmp_path / "layer")):
        np.testing.assert_allclose(other(x), layer(x), atol=1e-4)


def test_removing_weight_norm_keeps_what_was_learnt():
    x = dy2st.randn([4, 3])
    layer = trained("eager", nn.utils.weight_norm(nn.Linear(3, 2)), x)
    expected = copy.deepcopy(layer)(x)

    nn.utils.remove_weight_norm(layer)

    assert list(layer.state_dict()) == ["bias", "weight"]
    np.testing.assert_allclose(layer(x), expected)
    with pytest.raises(ValueError, match="not applied"):
        nn.utils.remove_weight_norm(layer)


def test_spectral_norm_converges_in_training_and_rests_in_evaluation():
    dy2st.seed(0)
    layer = nn.utils.spectral_norm(nn.Linear(3, 2), n_power_iterations=20)
    start = layer.weight_u.tolist()

    layer.eval()(dy2st.ones([3]))
    assert layer.weight_u.tolist() == start and len(start) == 2
    layer.train()(dy2st.ones([3]))
    assert np.linalg.norm(layer.weight.numpy(), 2) == pytest.approx(1, abs=1e-4)


def test_the_spectral_norm_layer_divides_by_the_largest_singular_value():
    weight = unit(2, 3, 2)
    layer = nn.SpectralNorm([2, 3, 2], dim=1, power_iters=12, dtype="float64")
    largest = np.linalg.norm(weight.transpose(1, 0, 2).reshape(3, 4), 2)

    check(lambda w: layer(w), weight / largest, weight)


def nadam_move(t, grad, mean, square):
    mu = 0.9 * (1 - 0.5 * 0.96 ** (0.004 * np.arange(1, t + 2)))
    ahead = mu[-1] * mean / (1 - mu.prod()) + (1 - mu[-2]) * grad / (1 - mu[:-1].prod())
    return ahead / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)


def radam_move(t, grad, mean, square):
    rho, move = 1999 - 2 * t * 0.999**t / (1 - 0.999**t), mean / (1 - 0.9**t)
    if rho <= 5:
        return move
    rectifier = np.sqrt((rho - 4) * (rho - 2) * 1999 / (1995 * 1997 * rho))
    return move * rectifier * np.sqrt(1 - 0.999**t) / (np.sqrt(square) + 1e-8)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("kind", "move"), [("NAdam", nadam_move), ("RAdam", radam_move)])
def test_an_optimizer_follows_its_published_rule(mode, kind, move):
    layer = nn.Linear(1, 3, bias_attr=False).double()
    weight, mean, square = layer.weight.numpy(), 0, 0
    for t in range(1, 10):
        grad = np.cos(weight) + 0.1 * weight
        mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad**2
        weight = weight - 0.1 * move(t, grad, mean, square)

    x = dy2st.ones([1], "float64")
    trained(mode, layer, x, 9, getattr(dy2st.optimizer, kind), weight_decay=0.1)

    np.testing.assert_allclose(layer.weight, weight, rtol=1e-7)


def test_dirac_filters_copy_and_bilinear_ones_interpolate():
    x = dy2st.randn([1, 4, 5])
    copying = nn.Conv1D(4, 4, 3, padding=1, groups=2, weight_attr=nn.initializer.Dirac(2))
    doubling = nn.Conv2DTranspose(1, 1, 4, 2, 1, weight_attr=nn.initializer.Bilinear())
    smooth = F.interpolate(x[None], scale_factor=2, mode="bilinear")

    np.testing.assert_array_equal(copying(x), x)
    np.testing.assert_allclose(
        doubling(x[None])[0, 0, 1:-1, 1:-1], smooth[0, 0, 1:-1, 1:-1], atol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "arguments", "mean", "std"),
    [
        ("constant_", [3], 3, 0),
        ("zeros_", [], 0, 0),
        ("ones_", [], 1, 0),
        ("eye_", [], 1 / 200, 199**0.5 / 200),
        ("normal_", [1, 2], 1, 2),
        ("trunc_normal_", [0, 1, 0, 9], 0.798, 0.603),
        ("uniform_", [], 0.5, 12**-0.5),
        ("xavier_normal_", [2], 0, 2 * (2 / 250) ** 0.5),
        ("xavier_uniform_", [], 0, (2 / 250) ** 0.5),
        ("kaiming_normal_", [], 0, 0.2),
        ("kaiming_uniform_", [1, "fan_out"], 0, 200**-0.5),
        ("orthogonal_", [], 0, 200**-0.5),
    ],
)
def test_init_fills_a_parameter_in_place(name, arguments, mean, std):
    dy2st.seed(0)
    weight = nn.Linear(50, 200).weight

    assert getattr(nn.init, name)(weight, *arguments) is weight and not weight.stop_gradient
    assert weight.numpy().mean() == pytest.approx(mean, abs=0.04 * std)
    assert weight.numpy().std() == pytest.approx(std, rel=0.03)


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
def test_in_one_process_data_parallel_and_sync_batch_norm_change_nothing(mode):
    plain, x = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1D(2, 0.5)), dy2st.randn([4, 3])
    wrapped = dy2st.DataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain)))

    expected, found = (trained(mode, layer, x).state_dict() for layer in (plain, wrapped))

    assert isinstance(wrapped._layers[1], nn.SyncBatchNorm) and list(found) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name])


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


def test_on_two_ranks_a_sharded_batch_trains_alike_and_separate_ones_are_refused(launch):
    assert launch(2, Path(__file__).with_name("sharded_policy.py")).returncode == 0


def test_set_value_reads_uint16_as_the_bits_of_bfloat16():
    weight = nn.Linear(1, 1).weight
    weight.set_value(np.array([[0x3F80]], "uint16"))
    with pytest.raises(TypeError, match="int32"):
        weight.set_value(dy2st.to_tensor([[0x3F80]], "int32"))

    assert weight.tolist() == [[1.0]]
