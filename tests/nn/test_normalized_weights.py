"""Weight norm and spectral norm."""

import copy
import pickle

import numpy as np
import pytest
from nn_checks import check, trained, unit

import dy2st
from dy2st import nn


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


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
