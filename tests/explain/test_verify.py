"""`dy2st.jit.verify`. `in_dynamic_mode` makes a function differ on purpose."""

import numpy as np
import pytest

import dy2st
from dy2st import nn
from dy2st.jit import VerificationError, verify

calls = 0


def differences(function, *args, **kwargs):
    with pytest.raises(VerificationError) as caught:
        verify(function, *args, **kwargs)
    return caught.value.differences


def skew():
    return 0 if dy2st.in_dynamic_mode() else 1


def train(verifying):
    dy2st.seed(1)
    # The gradient of a bias before a batch norm is only rounding noise, which Adam scales up.
    model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1D(8), nn.Dropout(0.3), nn.Linear(8, 1))
    optimizer, history = dy2st.optimizer.Adam(1e-2, parameters=model.parameters()), []

    @dy2st.to_static
    def step(x):
        loss = (model(x) ** 2).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        history.append(loss.detach())
        return loss

    for _ in range(3):
        x = dy2st.randn([16, 6])
        if verifying:
            verify(step, x)
        step(x)
    state = [*history, *model.state_dict().values(), *optimizer.state_dict().values()]
    return [tensor.tolist() for tensor in state]


def test_training_goes_on_exactly_as_if_it_had_not_been_verified():
    assert train(verifying=True) == train(verifying=False)


def test_python_state_and_gradients_are_put_back_even_after_an_exception():
    class Counter:
        def __init__(self):
            self.seen, self.table = 0, {"old": 1}

    def f(counter, x, limit):
        global calls
        calls += 1
        counter.seen += 1
        counter.fresh = counter.table.pop("old")
        (x * x).sum().backward()
        assert x.sum() < limit, "too large"

    counter, x = Counter(), dy2st.to_tensor([1.0, 2.0], stop_gradient=False)
    verify(f, counter, x, 10)
    with pytest.raises(AssertionError, match="too large"):
        verify(f, counter, x, 0)

    assert (calls, vars(counter), x.grad) == (0, {"seen": 0, "table": {"old": 1}}, None)


def test_a_differing_result_is_named_with_its_worst_element():
    def f(x):
        return x, {"sum": x.sum(), "scaled": x * (1 + skew()), "tag": "ab"[skew()]}

    assert differences(f, np.array([0, 1, 4], "float32")) == [
        "the result[1]['scaled']: 2 of 3 elements differ; "
        "[2] is 4.0 in eager mode, but 8.0 compiled",
        "the result[1]['tag']: 'a' in eager mode, but 'b' compiled",
    ]


def test_a_differing_gradient_is_named_when_the_values_agree():
    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(2, 2), nn.Linear(2, 2)

        def forward(self, x):
            hidden = self.first(x)
            return self.second(hidden.detach() if skew() else hidden)

    for net in (Net(), dy2st.to_static(Net())):
        names = [line.partition(":")[0] for line in differences(net, dy2st.ones([1, 2]))]
        assert names == ["the gradient of self.first.weight", "the gradient of self.first.bias"]
        assert all(parameter.grad is None for parameter in net.parameters())


def test_differing_state_is_named():
    total, log, notes = dy2st.zeros([]), [], {}

    def f(x):
        total.add_(x.sum() + skew())
        log.append(skew())
        if skew():
            notes["compiled"] = True

    assert sorted(differences(f, dy2st.ones([2]))) == [
        "log[0]: 0 in eager mode, but 1 compiled",
        "notes['compiled']: absent in eager mode, but True compiled",
        "total: 2.0 in eager mode, but 3.0 compiled",
    ]
    assert (float(total), log, notes) == (0, [], {})


def test_tolerances_nan_and_huge_neighbours():
    def f(x):
        return x + 1e-3 * skew()

    x = dy2st.to_tensor([1, 1, 1, -1e9, np.nan, np.inf], "float32")
    assert differences(f, x)[0].startswith("the result: 3 of 6 elements differ")
    verify(f, x, atol=1e-2)
    with pytest.raises(ValueError, match="at least 0"):
        verify(f, x, rtol=-1)


def test_a_write_through_a_view_is_put_back():
    base = dy2st.arange(4.0)
    view = base[1:3]

    verify(lambda x: x.add_(dy2st.ones([2])), view)

    assert (base.tolist(), view.tolist()) == ([0, 1, 2, 3], [1, 2])
    view.add_(dy2st.ones([2]))
    assert base.tolist() == [0, 2, 3, 3]


def test_a_function_that_would_fall_back_to_eager_does_not_pass():
    with pytest.raises(dy2st.StagingError):
        verify(
            dy2st.to_static(lambda x: "a" * x.argmax().item(), full_graph=False), dy2st.ones([1])
        )
