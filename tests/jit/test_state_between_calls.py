"""A compiled function reads and writes outside state, call after call, as it does in eager mode.

Each sample makes its own state, and returns a function and a way to look at that state.
"""

import enum
import functools
import types

import numpy as np
import pytest
from against_eager import BACKENDS, Scenarios, approximately, observe

import dy2st
from dy2st import nn

INPUTS = [[1.0, 2.0, 0.5], [-1.0, -2.0, -0.5], [3.0, -0.25, 4.0], [-0.5, 0.25, -3.0]]
sample = Scenarios()
level = 1.0


@sample
def global_written_under_a_condition():
    global level
    level = 1.0

    def f(x):
        global level
        if x.sum() > 0:
            level = level * 2
        return x * level

    return f, lambda: float(level)


@sample
def outside_list_grows_on_every_call():
    history = []

    def f(x):
        history.append(x.sum().detach())
        return x * len(history)

    return f, lambda: [float(value) for value in history]


@sample
def outside_containers_change_between_calls():
    scales, table, seen, array = [1.0], {"a": 1.0}, set(), np.ones(3, "float32")

    def f(x):
        y = x * sum(scales) + max(table.values()) + (5 if 2 in seen else 0)
        return y * dy2st.to_tensor(array) + array[0] + sum(s for s in scales if s > 1)

    changes = iter(
        [
            lambda: scales.append(2.0),
            lambda: (table.update(b=7.0), seen.add(2)),
            lambda: array.fill(3),
            lambda: None,
        ]
    )
    return f, lambda: next(changes)()


@sample
def nested_outside_state_changes_between_calls():
    config = {"rates": [[1.0, 2.0]], "space": types.SimpleNamespace(shift=0.0)}

    def f(x):
        ((first, second),) = config["rates"]
        return x * first + second + vars(config["space"])["shift"]

    def change():
        if config["rates"][0][0] > 1:
            config["space"].shift += 1
        else:
            config["rates"][0][0] += 1

    return f, change


@sample
def class_attribute_method_and_enum_change_between_calls():
    Mode = enum.Enum("Mode", "UP DOWN")

    class Model:
        scale, mode = 1.0, Mode.UP

        def shift(self):
            return 0.0

        def __call__(self, x):
            return (x if self.mode is Mode.UP else -x) * self.scale + self.shift()

    model = Model()
    changes = iter(
        [(Model, "scale", 3.0), (model, "mode", Mode.DOWN), (Model, "shift", lambda self: 5.0)]
        + [(model, "scale", 0.0)]
    )
    return (lambda x: model(x)), lambda: setattr(*next(changes))


@sample
def attribute_made_on_the_first_call():
    state = types.SimpleNamespace()

    def f(x):
        if not hasattr(state, "mean"):
            state.mean = dy2st.zeros([3])
        state.mean = 0.5 * state.mean + 0.5 * x.detach()
        return x - state.mean

    return f, lambda: state.mean.tolist()


@sample
def property_setter_and_cached_values():
    class Meter:
        _peak = 0.0

        @property
        def peak(self):
            return self._peak

        @peak.setter
        def peak(self, value):
            if value > self._peak:
                self._peak = value

        @functools.cached_property
        def ramp(self):
            return dy2st.arange(3).astype("float32")

    meter = Meter()

    def f(x):
        meter.peak = x.max().detach()
        return x * meter.peak + meter.ramp

    return f, lambda: (float(meter.peak), meter.ramp.tolist())


@sample
def hooks_with_branches_come_and_go():
    layer = nn.Linear(3, 3)
    layer.weight.set_value(np.arange(9, dtype="float32").reshape(3, 3) / 9)
    layer.register_forward_pre_hook(lambda _, args: args if args[0].sum() > 0 else (-args[0],))
    handles = []

    def toggle():
        if handles:
            handles.pop().remove()
        else:
            handles.append(layer.register_forward_post_hook(lambda _, __, y: y * 2))
        return layer.weight.grad.tolist()

    return (lambda x: layer(x)), toggle


@sample
def layers_chosen_by_a_tensor():
    experts = nn.LayerList([nn.Linear(3, 3) for _ in range(3)])
    for number, expert in enumerate(experts):
        expert.weight.set_value(np.arange(9, dtype="float32").reshape(3, 3) / (9 + number))

    def f(x):
        chosen = dy2st.tanh
        if x[0] > 0:
            chosen = experts[1]
        if x[1] > 0:
            chosen = experts[2] if x[2] > 0 else dy2st.sin
        x = chosen(x) + experts[int(x.argmax())](x)
        for i in range((x > 0).astype("int64").sum()):
            x = experts[i](x)
        return x

    return f, lambda: [e.weight.grad.tolist() for e in experts if e.weight.grad is not None]


@sample
def a_generator_runs_no_further_than_the_break():
    taken = 0

    def limits():
        nonlocal taken
        for limit in (0.0, 1.0, 4.0, 9.0):
            taken += 1
            yield limit

    def f(x):
        for limit in limits():
            if x.sum() < limit:
                break
        return x * limit

    return f, lambda: taken


@pytest.mark.parametrize("make", sample)
@pytest.mark.parametrize("backend", BACKENDS)
def test_compiled_agrees_with_eager(make, backend, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", backend)
    function, look = make()
    expected = observe(function, INPUTS, look)

    function, look = make()
    assert observe(dy2st.to_static(function), INPUTS, look) == approximately(expected, rel=1e-4)
