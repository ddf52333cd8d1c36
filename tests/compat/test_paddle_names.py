"""What code that was written for Paddle uses, and dy2st itself has."""

import sys

import numpy as np
import pytest
import resumed_training as resumed

import dy2st
from dy2st import nn


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


@pytest.mark.parametrize("same_names", [True, False])
def test_training_goes_on_from_paddles_files_as_it_does_in_paddle(same_names):
    recorded = dy2st.load(resumed.RECORDING)
    with dy2st.utils.unique_name.guard():
        if not same_names:
            nn.Linear(1, 1), nn.Linear(1, 1), nn.Linear(1, 1)
        for name in resumed.OPTIMIZERS:
            (weights, state, expected), (model, optimizer) = (
                recorded[name],
                resumed.made(dy2st, name),
            )
            model.set_state_dict(weights)
            optimizer.set_state_dict(state)
            found = resumed.train(dy2st, model, optimizer, 3)
            np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=name)


def test_paddles_state_of_another_model_or_optimizer_is_refused():
    state = dy2st.load(resumed.RECORDING)["Adam"][1]
    with pytest.raises(ValueError, match="for parameters such as"):
        dy2st.optimizer.Adam(parameters=nn.LayerNorm(3).parameters()).set_state_dict(state)
    with pytest.raises(ValueError, match="velocity is missing"):
        resumed.made(dy2st, "Momentum")[1].set_state_dict(state)


def test_a_sparse_embedding_trains_as_a_dense_one():
    table = nn.Embedding(3, 1, sparse=True)
    nn.initializer.Constant(1.0)(table.weight, table.weight.block)
    table(dy2st.to_tensor([0, 2, 2])).sum().backward()
    dy2st.optimizer.SGD(0.25, parameters=table.parameters()).step()

    assert table.weight.flatten().tolist() == [0.75, 1.0, 0.5]


def test_a_layer_can_be_rebuilt_from_its_attributes():
    first = nn.Conv2D(2, 3, 1, weight_attr=nn.initializer.Constant(2.0), bias_attr=False)
    second = nn.Conv2D(2, 3, 1, weight_attr=first._param_attr, bias_attr=first._bias_attr)

    assert second.bias is None and second.weight.sum() == 12
    assert nn.AdaptiveAvgPool2D(1, name="pool")._name == "pool"


def test_an_assigned_matrix_replaces_the_shape_of_a_vector():
    value = nn.initializer.Assign(np.eye(2, 3))
    made = dy2st.create_parameter([2], "float64", default_initializer=value)

    assert made.tolist() == np.eye(2, 3).tolist()


def test_flops_counts_multiply_adds_and_leaves_the_network_as_it_was():
    net = nn.Sequential(
        nn.Conv2D(4, 6, 3, groups=2), nn.BatchNorm2D(6), nn.Tanh(), nn.Flatten(), nn.Linear(24, 5)
    )

    def count_tanh(layer, inputs, output):
        layer.total_ops += 1000

    assert dy2st.flops(net, [1, 4, 4, 4], {nn.Tanh: count_tanh}) == 24 * 19 + 48 + 1000 + 120
    assert net.training and not net[1]._mean.any() and not net.buffers()


def test_structures_are_mapped_by_key_also_when_compiled():
    def added(x):
        first, second = {"b": [x, x + 1], "a": x * 5}, {"a": 10, "b": [20, 30]}
        return dy2st.utils.map_structure(lambda p, q: p + q if p > 0 else p, first, second)

    for function in (added, dy2st.to_static(added)):
        result = function(dy2st.to_tensor(1))
        assert list(result) == ["b", "a"]
        assert [int(leaf) for leaf in dy2st.utils.flatten(result)] == [15, 21, 32]


def test_an_ignored_module_is_not_converted(tmp_path, monkeypatch):
    (tmp_path / "ignored_helpers.py").write_text("def size(x):\n    return x if x > 0 else -x\n")
    monkeypatch.syspath_prepend(tmp_path)
    size, x = __import__("ignored_helpers").size, dy2st.to_tensor(-2.0)
    assert dy2st.to_static(lambda x: size(x))(x) == 2

    dy2st.jit.ignore_module([sys.modules.pop("ignored_helpers")])
    with pytest.raises(dy2st.StagingError):
        dy2st.to_static(lambda x: size(x) + 1)(x)
