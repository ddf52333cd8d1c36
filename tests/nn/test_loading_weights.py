"""Weights load as the numbers that were meant, or nothing loads, whichever way they come."""

import copy
import pickle

import numpy as np
import pytest
import safetensors.numpy

import dy2st
import dy2st.distributed as dist
from dy2st import nn

WEIGHT = np.array([[1, -2], [0.5, 3]], "float32")
BITS = (WEIGHT.view("uint32") >> 16).astype("uint16")


def directly(layer, state, folder):
    layer.set_state_dict(state)


def by_pytorchs_name(layer, state, folder):
    layer.load_state_dict(state, strict=False)


def by_pickle(layer, state, folder):
    (folder / "w.pdparams").write_bytes(pickle.dumps(state))
    dy2st.Model(layer).load(folder / "w", skip_mismatch=True)


def by_checkpoint(layer, state, folder):
    dist.save_state_dict(state, folder)
    dist.load_state_dict(layer.state_dict(), folder)


WAYS = [directly, by_pytorchs_name, by_pickle, by_checkpoint]


@pytest.fixture
def layer():
    layer = nn.Linear(2, 2, nn.initializer.Constant(7))
    layer.register_buffer("count", dy2st.zeros([], "int32"))
    layer.register_buffer("mask", dy2st.zeros([2]))
    return layer


def state_with(**entries):
    usual = {"weight": WEIGHT, "bias": np.ones(2), "count": np.array(3.0)}
    return usual | {"mask": np.array([1, 0], "uint8")} | entries


def contents(layer):
    return {name: tensor.tolist() for name, tensor in layer.state_dict().items()}


@pytest.mark.parametrize("way", WAYS)
def test_bfloat16_bits_and_exact_casts_load(way, layer, tmp_path):
    way(layer, state_with(weight=BITS, bias=np.array([4, 5])), tmp_path)

    expected = {"weight": WEIGHT.tolist(), "bias": [4, 5], "count": 3, "mask": [1, 0]}
    assert contents(layer) == expected


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("weight", BITS.view("int16")),
        ("weight", np.ones([2, 2], "int8")),
        ("weight", np.full([2, 2], 1j)),
        ("count", np.array(0.5)),
        ("count", np.array(np.nan)),
        ("count", np.array(2**40)),
    ],
)
def test_a_cast_that_would_give_other_numbers_loads_nothing(way, name, value, layer, tmp_path):
    before = contents(layer)

    with pytest.raises((TypeError, ValueError), match=f"'{name}'.*{value.dtype}"):
        way(layer, state_with(**{name: value}), tmp_path)

    assert contents(layer) == before


def test_u16_in_a_safetensors_file_is_integers_until_the_user_says_otherwise(layer, tmp_path):
    safetensors.numpy.save_file(state_with(weight=BITS), tmp_path / "model")
    state = dy2st.load(tmp_path / "model")

    assert state["weight"].tolist() == BITS.tolist()
    with pytest.raises(TypeError, match="bits of bfloat16"):
        layer.set_state_dict(state)
    layer.set_state_dict(state | {"weight": state["weight"].numpy().astype("uint16")})
    assert layer.weight.tolist() == WEIGHT.tolist()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("state", [{}, {"module.weight": WEIGHT}, {"model": {"weight": WEIGHT}}])
def test_a_state_dict_of_which_no_key_matches_is_an_error(way, state, layer, tmp_path):
    with pytest.raises(ValueError, match="keys such as"):
        way(layer, state, tmp_path)


def test_a_layer_without_state_takes_only_an_empty_state_dict():
    assert nn.ReLU().set_state_dict({}) == ([], [])
    with pytest.raises(ValueError, match="No key"):
        nn.ReLU().set_state_dict({"weight": WEIGHT})


@pytest.mark.parametrize(
    "use",
    [
        lambda layer: layer,
        copy.deepcopy,
        dy2st.jit.to_static,
        lambda layer: layer.to(dtype="float64"),
        lambda layer: dist.shard_layer(layer, dist.ProcessMesh([0])),
    ],
)
def test_a_lazy_layer_holds_what_it_was_given_however_it_is_first_used(use):
    with dy2st.LazyGuard():
        layer = nn.Linear(2, 2, bias_attr=False)
    stored = dy2st.to_tensor(WEIGHT, "bfloat16")
    layer.set_state_dict({"weight": stored})
    stored.zero_()

    layer = use(layer)
    out = layer(dy2st.eye(2))
    out.sum().backward()

    assert (out.tolist(), layer.weight.grad.tolist()) == (WEIGHT.tolist(), [[1, 1], [1, 1]])


def test_a_sharded_checkpoint_keeps_bfloat16_and_complex_numbers(tmp_path):
    wave = WEIGHT.astype("float64") * (1 / 3 + 2j)
    half = dist.shard_tensor(WEIGHT, dist.ProcessMesh([0]), [dist.Shard(0)]).astype("bfloat16")
    saved = {"half": half, "c64": wave.astype("complex64"), "c128": wave}
    dist.save_state_dict(saved, tmp_path)
    dist.load_state_dict(found := {}, tmp_path)

    for name, value in saved.items():
        assert (found[name].dtype, found[name].tolist()) == (value.dtype, value.tolist())


@pytest.mark.parametrize("way", WAYS)
def test_complex_numbers_are_cast_for_a_complex_tensor(way, tmp_path):
    layer = nn.Layer()
    layer.register_buffer("wave", dy2st.zeros([1], "complex64"))
    way(layer, {"wave": np.array([1j / 3])}, tmp_path)
    assert layer.wave.tolist() == [np.complex64(1j / 3)]


def test_a_layers_own_tensors_can_change_places(layer):
    layer.mask.set_value([1.0, 2.0])

    layer.set_state_dict(layer.state_dict() | {"bias": layer.mask, "mask": layer.bias})

    assert (layer.bias.tolist(), layer.mask.tolist()) == ([1, 2], [0, 0])


def test_set_value_reads_uint16_as_the_bits_of_bfloat16():
    weight = nn.Linear(1, 1).weight
    weight.set_value(np.array([[0x3F80]], "uint16"))
    with pytest.raises(TypeError, match="int32"):
        weight.set_value(dy2st.to_tensor([[0x3F80]], "int32"))

    assert weight.tolist() == [[1.0]]
