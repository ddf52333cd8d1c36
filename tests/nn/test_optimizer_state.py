"""An optimizer's state reaches its own parameter, however the parameters are listed."""

import copy

import numpy as np
import pytest

import dy2st
import dy2st.distributed as dist
from dy2st import nn
from dy2st.optimizer import Momentum

NAMES = ("a", "b", "c")


def model(order=NAMES):
    return nn.LayerDict({name: nn.Linear(2, 2) for name in order})


def parameters(layers, order=NAMES):
    return [parameter for name in order for parameter in layers[name].parameters()]


def stepped(tensors, listed=None):
    """An optimizer in which the velocity of `tensors[i]` is i + 1."""
    optimizer = Momentum(1.0, 0.5, parameters=listed or tensors)
    sum((i + 1) * tensor.sum() for i, tensor in enumerate(tensors)).backward()
    optimizer.step()
    optimizer.clear_grad()
    return optimizer


def velocities(optimizer, tensors):
    before = [tensor.numpy() for tensor in tensors]
    for tensor in tensors:
        tensor.grad = dy2st.zeros_like(tensor)
    optimizer.step()
    return [round(2 * float((a - b.numpy()).mean())) for a, b in zip(before, tensors, strict=True)]


def through_file(state, optimizer, folder):
    dy2st.save(state, folder / "state")
    optimizer.set_state_dict(dy2st.load(folder / "state"))


def through_checkpoint(state, optimizer, folder):
    dist.save_state_dict({"optimizer": state}, folder)
    dist.load_state_dict({"optimizer": optimizer.state_dict()}, folder)


def through_checkpoint_and_back(state, optimizer, folder):
    dist.save_state_dict(state, folder)
    dist.load_state_dict(own := optimizer.state_dict(), folder)
    optimizer.set_state_dict(own)


ROUTES = pytest.mark.parametrize(
    "route", [through_file, through_checkpoint, through_checkpoint_and_back]
)


@ROUTES
@pytest.mark.parametrize("built", ["abc", "cab"])
@pytest.mark.parametrize("listed", ["abc", "bca"])
def test_state_follows_names_in_another_model(route, built, listed, tmp_path):
    saved, loaded = model(), model(built)
    groups = [{"params": parameters(loaded, part)} for part in (listed[:1], listed[1:])]
    optimizer = Momentum(1.0, 0.5, parameters=groups)

    route(stepped(parameters(saved)).state_dict(), optimizer, tmp_path)

    assert velocities(optimizer, parameters(loaded)) == [1, 2, 3, 4, 5, 6]


@ROUTES
def test_state_follows_tensors_that_no_model_holds(route, tmp_path):
    tensors = [dy2st.to_tensor([1.0, 2.0], stop_gradient=False) for _ in range(3)]
    state, optimizer = stepped(tensors).state_dict(), Momentum(1.0, 0.5, parameters=tensors[::-1])

    route(state, optimizer, tmp_path)

    assert velocities(optimizer, tensors) == [1, 2, 3]


def test_state_follows_a_copy_that_has_been_wrapped():
    saved = model()
    loaded = copy.deepcopy(saved)
    wrapper = nn.Sequential(loaded)
    optimizer = Momentum(1.0, 0.5, parameters=wrapper.parameters()[::-1])

    optimizer.set_state_dict(stepped(parameters(saved)).state_dict())

    assert velocities(optimizer, parameters(loaded)) == [1, 2, 3, 4, 5, 6]


@ROUTES
def test_state_without_identities_goes_by_position(route, tmp_path):
    state = {f"param_{i}.velocity": dy2st.full([2, 2], i + 1.0) for i in range(3)}
    weights = parameters(model(), "cab")[::2]
    optimizer = Momentum(1.0, 0.5, parameters=weights)

    route(state, optimizer, tmp_path)

    assert velocities(optimizer, weights) == [1, 2, 3]


@pytest.mark.parametrize("kind", [Momentum, dy2st.optimizer.SGD])
def test_state_of_which_no_key_matches_is_refused(kind):
    optimizer = kind(0.1, parameters=model().parameters())

    with pytest.raises(ValueError, match=r"weight.velocity is not expected"):
        optimizer.set_state_dict({"weight.velocity": np.ones((2, 2))})
    with pytest.raises(ValueError, match=r"for parameters such as"):
        optimizer.set_state_dict({"other_0.w_0_velocity_0": np.ones((2, 2))})
