"""What the tests of this folder share."""

import zlib

import numpy as np

import dy2st
from dy2st import nn

MODES = ["eager", "compiled"]


def in_mode(mode, function):
    return dy2st.to_static(function) if mode == "compiled" else function


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def unit(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.1, 0.9, shape)


def rand(*shape, seed=0):
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype("float32")


def seeded(layer):
    for name, parameter in layer.named_parameters():
        if not parameter.stop_gradient:
            parameter.set_value(rand(*parameter.shape, seed=zlib.crc32(name.encode())) / 2)
    return layer


def check(function, expected, *arrays):
    """In both modes, `function` gives `expected`, and gradients that match finite differences."""
    factors = unit(*np.shape(expected), seed=9)
    moves = [normal(*array.shape, seed=10 + i) for i, array in enumerate(arrays)]

    def total(i, step):
        moved = [array + step * moves[j] * (i == j) for j, array in enumerate(arrays)]
        return (function(*map(dy2st.to_tensor, moved)).numpy() * factors).sum()

    slopes = [(total(i, 1e-6) - total(i, -1e-6)) / 2e-6 for i in range(len(arrays))]
    for mode in MODES:
        leaves = [dy2st.to_tensor(array, stop_gradient=False) for array in arrays]
        out = in_mode(mode, function)(*leaves)
        np.testing.assert_allclose(out.numpy(), expected, rtol=1e-9, atol=1e-12, strict=True)
        (out * factors).sum().backward()
        for leaf, move, slope in zip(leaves, moves, slopes, strict=True):
            found = 0 if leaf.grad is None else (leaf.grad.numpy() * move).sum()
            np.testing.assert_allclose(found, slope, rtol=1e-5, atol=1e-7)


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


def weights(layer):
    return {name: tensor.numpy().tolist() for name, tensor in layer.state_dict().items()}


def assorted():
    truncated = nn.initializer.TruncatedNormal(std=0.5)
    layers = [nn.Embedding(5, 3, padding_idx=1), nn.Linear(3, 2, truncated), nn.Conv2D(1, 2, 2)]
    return nn.LayerList([*layers, nn.BatchNorm1D(2), nn.LSTM(2, 2), nn.Linear(1, 1).double()])
