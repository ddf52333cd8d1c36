"""Factorisations that the host computes, and recurrences in phases, on a GPU."""

import numpy as np
import pytest

import dy2st
from dy2st import linalg, nn


def factored(x):
    x = x.detach().requires_grad_()
    solution = linalg.lu_solve(x * x, *linalg.lu(x))
    loss = solution.square().sum() + linalg.eigvals(x).abs().max()
    return dy2st.grad(loss, x)[0]


def recurrent(x):
    layer = nn.SimpleRNN(24, 24)
    for parameter in layer.parameters():
        parameter.set_value(np.random.default_rng(0).normal(0, 0.1, parameter.shape).astype("f"))
    return dy2st.to_static(lambda x: dy2st.grad(layer(x)[0].sum(), layer.weight_hh_l0)[0])(x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "shape"),
    [(factored, (4, 4)), (dy2st.to_static(factored), (4, 4)), (recurrent, (4, 131, 24))],
    ids=["eager", "compiled", "recurrent"],
)
def test_the_gpu_agrees_with_the_cpu(cupy, function, shape):
    x = np.random.default_rng(0).normal(size=shape).astype("float32")
    expected = function(dy2st.to_tensor(x)).numpy()
    dy2st.set_device("gpu")
    found = function(dy2st.to_tensor(x))

    assert found.place.is_gpu_place()
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-3, atol=1e-3)
