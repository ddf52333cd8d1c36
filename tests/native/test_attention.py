"""The attention routine against the composed body that eager mode runs, and against NumPy."""

import math

import numpy as np
import pytest

import dy2st
import dy2st.nn.functional as F
from dy2st.static import InputSpec

RANDOM = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return RANDOM.standard_normal(shape).astype(dtype)


def operands(batch, queries, keys, heads, key_heads, width, value_width, dtype="float32"):
    """Queries, keys, values, and the gradient of the result."""
    sizes = [(queries, heads, width), (keys, key_heads, width), (keys, key_heads, value_width)]
    return [normal(batch, *size, dtype=dtype) for size in [*sizes, (queries, heads, value_width)]]


def with_gradients(**options):
    def function(q, k, v, grad, mask=None):
        inputs = [x.detach().requires_grad_() for x in (q, k, v)]
        out = F.scaled_dot_product_attention(*inputs, mask, **options)
        return out, *dy2st.grad(out, inputs, grad)

    return function


def open_sizes(function, *mask, dtype="float32"):
    specs = [InputSpec([None] * 4, each) for each in (*[dtype] * 4, *mask)]
    return dy2st.to_static(function, input_spec=specs, full_graph=True)


def assert_as_eager(compiled, function, arrays, tolerance=2e-5):
    tensors, results = [*map(dy2st.to_tensor, arrays)], []
    for run in (compiled, function):
        dy2st.seed(3)
        results.append([*run(*tensors), dy2st.rand([])])
    for actual, wanted in zip(*results, strict=True):
        np.testing.assert_allclose(actual, wanted, tolerance, tolerance)


# batch, queries, keys, heads, key heads, width, value width
SIZES = [
    (2, 5, 7, 4, 2, 8, 16),
    (1, 1, 300, 6, 2, 64, 64),
    (1, 3, 9, 2, 2, 19, 21),
    (1, 300, 300, 1, 1, 64, 32),
    (2, 70, 131, 3, 1, 20, 3),
    (1, 513, 40, 2, 2, 3, 70),
    (1, 4, 0, 2, 2, 8, 8),
    (1, 2, 0, 2, 2, 16, 16),
    (1, 0, 4, 2, 2, 8, 8),
    (0, 4, 4, 2, 2, 8, 8),
]


def masks(batch, queries, keys, heads):
    """Scattered, padded on either side, a sliding window, and with rows that see nothing."""
    distance = np.arange(queries)[:, None] - np.arange(keys)
    padded = np.arange(keys) < RANDOM.integers(0, keys + 1, (batch, 1, 1, 1))
    window = (abs(distance) < 20)[None, None]
    rows = RANDOM.random((1, heads, queries, 1)) < 0.5
    return (
        RANDOM.random((batch, heads, queries, keys)) < 0.3,
        padded,
        padded[..., ::-1],
        window,
        rows,
    )


def test_eager_mode_is_the_formula():
    q, k, v, _ = operands(2, 5, 7, 4, 2, 8, 3, "float64")
    bias = normal(4, 5, 7, dtype="float64")
    scores = np.einsum("bqhd,bkhd->bhqk", q, k.repeat(2, 2)) / math.sqrt(8) + bias
    weights = np.exp(scores) * np.tri(5, 7)
    dy2st.seed(1)
    weights = F.dropout(dy2st.to_tensor(weights / weights.sum(-1, keepdims=True)), 0.3).numpy()
    dy2st.seed(1)
    out = F.scaled_dot_product_attention(*map(dy2st.to_tensor, (q, k, v, bias)), 0.3, True)
    np.testing.assert_allclose(out, np.einsum("bhqk,bkhd->bqhd", weights, v.repeat(2, 2)))


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("float32", {"is_causal": True}),
        pytest.param("float32", {"dropout_p": 0.3}, marks=pytest.mark.slow),
        pytest.param("float64", {"dropout_p": 0.5, "is_causal": True}, marks=pytest.mark.slow),
    ],
)
def test_every_size_gives_eagers_results(dtype, options):
    function = with_gradients(**options)
    compiled = open_sizes(function, dtype=dtype)
    for sizes in SIZES:
        arrays = operands(*sizes, dtype)
        assert_as_eager(compiled, function, arrays, 2e-5 if dtype == "float32" else 1e-12)


@pytest.mark.parametrize("hidden", [False, pytest.param(-math.inf, marks=pytest.mark.slow)])
def test_masks_give_eagers_results_even_beside_values_that_are_not_finite(hidden):
    function = with_gradients(scale=0.2)
    compiled = open_sizes(function, "bool" if hidden is False else "float32")
    for sizes in SIZES[:6]:
        for turn, mask in enumerate(masks(*sizes[:4])):
            if hidden is not False:
                mask = np.where(mask, normal(*mask.shape), hidden).astype("float32")
            arrays = operands(*sizes)
            assert_as_eager(compiled, function, [*arrays, mask])
            arrays[turn % 4][0, -1, 0, 0] = np.nan
            assert_as_eager(compiled, function, [*arrays, mask])


def test_a_mask_of_large_numbers_keeps_its_gradients():
    def function(q, k, v, grad):
        mask = dy2st.where(dy2st.arange(40).unsqueeze(1) % 2 == 0, 0.0, -1e9)
        return with_gradients()(q, k, v, grad, mask)

    assert_as_eager(dy2st.to_static(function), function, operands(1, 40, 40, 2, 2, 16, 16))


def test_memory_grows_with_the_length_and_not_its_square():
    def temporaries(length):
        function = dy2st.to_static(with_gradients(is_causal=True, dropout_p=0.1))
        report = function.explain(*map(dy2st.to_tensor, operands(1, length, length, 4, 2, 16, 16)))
        assert report.python_ops == []
        return report.peak_bytes

    assert temporaries(8192) < 4.1 * temporaries(2048)
