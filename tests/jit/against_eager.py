"""Runs a scenario twice, eagerly and compiled, and compares all that shows of the results."""

import numpy as np
import pytest

import dy2st

BACKENDS = ["interpreter", pytest.param("native", marks=pytest.mark.slow)]


def leaf(values):
    return dy2st.to_tensor(values, stop_gradient=False)


def spelt_out(value):
    """A flat list, in which classes, dtypes, shapes and the order of keys all show."""
    if isinstance(value, dy2st.Tensor):
        return [str(value.dtype), str(value.shape), *np.ravel(value.numpy()).tolist()]
    if isinstance(value, dict):
        return ["dict", *spelt_out(list(value.items()))]
    if isinstance(value, (list, tuple)):
        return [type(value).__name__, len(value), *(x for item in value for x in spelt_out(item))]
    return [type(value).__name__, value if isinstance(value, float) else repr(value)]


def assert_same_as_eager(scenario):
    """`scenario(compile)` gets `to_static`, or a function that changes nothing."""
    dy2st.seed(0)
    expected = spelt_out(scenario(lambda function: function))
    dy2st.seed(0)
    close = [pytest.approx(e, rel=1e-5) if isinstance(e, float) else e for e in expected]
    assert spelt_out(scenario(dy2st.to_static)) == close


class Scenarios(list):
    """A decorator that collects scenarios."""

    def __call__(self, scenario):
        self.append(pytest.param(scenario, id=scenario.__name__))
        return scenario
