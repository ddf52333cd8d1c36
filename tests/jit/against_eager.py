"""Runs a scenario twice, eagerly and compiled, and compares all that shows of the results."""

import dataclasses
import inspect

import numpy as np
import pytest

import dy2st

BACKENDS = ["interpreter", pytest.param("native", marks=pytest.mark.slow)]


def leaf(values):
    return dy2st.to_tensor(values, stop_gradient=False)


def spelt_out(value, tensors=None):
    """A flat list, in which classes, dtypes, shapes and the order of keys all show.

    The tensors that it meets are added to `tensors`.
    """
    if isinstance(value, dy2st.Tensor):
        if tensors is not None:
            tensors.append(value)
        return [str(value.dtype), str(value.shape), *np.ravel(value.numpy()).tolist()]
    if dataclasses.is_dataclass(value):
        return spelt_out(vars(value), tensors)
    if isinstance(value, dict):
        return ["dict", *spelt_out(list(value.items()), tensors)]
    if isinstance(value, (list, tuple)):
        leaves = [each for item in value for each in spelt_out(item, tensors)]
        return [type(value).__name__, len(value), *leaves]
    return [type(value).__name__, value if isinstance(value, float) else repr(value)]


def observe(function, inputs, look=lambda: None):
    """For each input: the result, the gradient that comes back from it, and then `look()`."""
    seen = []
    for values in inputs:
        x, tensors = leaf(values), []
        seen += spelt_out(function(x), tensors)
        loss = x.sum()
        for flat in (tensor.flatten() for tensor in tensors if not tensor.stop_gradient):
            loss = loss + (flat * (flat + dy2st.arange(1, len(flat) + 1, dtype=flat.dtype))).sum()
        loss.backward()
        seen += spelt_out([x.grad, look()])
    return seen


def approximately(expected, rel):
    return [pytest.approx(each, rel) if isinstance(each, float) else each for each in expected]


def assert_same_as_eager(scenario):
    """`scenario(compile)` gets `to_static`, or a function that changes nothing."""
    dy2st.seed(0)
    expected = spelt_out(scenario(lambda function: function))
    dy2st.seed(0)
    assert spelt_out(scenario(dy2st.to_static)) == approximately(expected, rel=1e-5)


def marked_line(function):
    """The number of the line of `function` that ends in `# here`."""
    lines, first = inspect.getsourcelines(function)
    return first + next(i for i, line in enumerate(lines) if line.rstrip().endswith("# here"))


class Scenarios(list):
    """A decorator that collects scenarios."""

    def __call__(self, scenario):
        self.append(pytest.param(scenario, id=scenario.__name__))
        return scenario


def trainer(compile):
    dy2st.seed(0)
    net = dy2st.nn.Linear(2, 2)
    optimizer = dy2st.optimizer.Momentum(0.1, parameters=net.parameters())

    def step(x):
        loss = net(x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return net, optimizer, compile(step)
