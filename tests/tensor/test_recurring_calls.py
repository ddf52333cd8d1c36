"""An eager call that recurs takes a shorter way, which must not show."""

import numpy as np
import pytest

import dy2st
import dy2st.nn.functional as F

OFTEN = 40  # more calls than it takes for a signature to get a recipe
LABELS = np.array([2, 0, -100, 4])

FUNCTIONS = {
    **{
        name: lambda x, y, name=name: getattr(F, name)(x)
        for name in (
            *("relu", "hardtanh", "leaky_relu", "elu", "celu", "selu", "gelu", "silu", "softplus"),
            *("log_sigmoid", "mish", "hardsigmoid", "hardswish", "softsign", "softmax"),
            *("log_softmax", "normalize", "sigmoid", "tanh"),
        )
    },
    **{
        name: lambda x, y, name=name: getattr(F, name)(x, y)
        for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "kl_div", "cosine_similarity")
    },
    **{
        name: lambda x, y, name=name: getattr(x, name)(axis=1, keepdim=True)
        for name in ("sum", "mean", "max", "min", "logsumexp", "argmax", "argmin")
    },
    "prelu": lambda x, y: F.prelu(x, y[0]),
    "linear": lambda x, y: F.linear(x, y.t(), y[:, 0]),
    "one tensor twice": lambda x, y: dy2st.matmul(x, x, transpose_y=True),
    "vector product": lambda x, y: x @ y[0],
    "layer_norm": lambda x, y: F.layer_norm(x, [5], y[0], y[1]),
    "group_norm": lambda x, y: F.group_norm(x.reshape([2, 2, 5]), 2),
    "instance_norm": lambda x, y: F.instance_norm(x.reshape([2, 2, 5])),
    "embedding": lambda x, y: F.embedding(dy2st.to_tensor([1, 3, 1]), x, padding_idx=3),
    "cross_entropy": lambda x, y: F.cross_entropy(x, dy2st.to_tensor(LABELS), y[0].abs()),
    "soft labels": lambda x, y: F.cross_entropy(x, F.softmax(y), soft_label=True),
    "nll_loss": lambda x, y: F.nll_loss(x, dy2st.to_tensor(LABELS), reduction="none"),
    "bce": lambda x, y: F.binary_cross_entropy(x.sigmoid(), y.sigmoid()),
    "bce with logits": lambda x, y: F.binary_cross_entropy_with_logits(x, y.sigmoid()),
    "powers": lambda x, y: x**3 + x.abs() ** y + y.abs().rsqrt() + x**1,
    "clip": lambda x, y: x.clip(-0.5, y.max()) + x.clip(),
    "where": lambda x, y: dy2st.where(x > 0, x, y).masked_fill(y > 1, -0.0),
    "casts": lambda x, y: x.astype("float64").astype("float32") + y.astype("float32"),
    "made": lambda x, y: x * dy2st.arange(5) + dy2st.full([4, 1], 2) + dy2st.zeros([]),
    "tensor index": lambda x, y: x[dy2st.to_tensor([3, -1, 0]), 1:] * y[dy2st.to_tensor(2)][0],
    "mask": lambda x, y: x[y > 0],
    "tensor axis": lambda x, y: x.sum(dy2st.to_tensor(1)),
    "assignment": lambda x, y: _assigned(x * 2, y),
}


def _assigned(target, source):
    target[dy2st.to_tensor(1)] = source[0]
    target[2:, 1] = 0.5
    return target


def _operands():
    arrays = np.random.default_rng(0).standard_normal((2, 4, 5)).astype("float32")
    return [dy2st.to_tensor(array, stop_gradient=False) for array in arrays]


def _loss(function, x, y):
    out = function(x, y)
    return out, (out * out).sum() + (x * x * y).sum()  # the inputs have other uses too


def _observed(function):
    x, y = _operands()
    out, loss = _loss(function, x, y)
    loss.backward()
    with dy2st.no_grad():
        unrecorded = function(x, y)
    tensors = (out, unrecorded, x.grad, y.grad)
    return [(t.dtype, t.shape, t.stop_gradient, t.numpy().tobytes()) for t in tensors]


def _higher_order(function):
    x, y = _operands()
    (alone,) = dy2st.grad(_loss(function, x, y)[1], [y])
    (first,) = dy2st.grad(_loss(function, x, y)[1], [x], create_graph=True)
    seconds = dy2st.grad((first * first).sum(), [x, y])
    return [gradient.numpy() for gradient in (alone, first, *seconds)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_recurring_call_keeps_its_bits_and_its_derivatives(name):
    function = FUNCTIONS[name]
    higher, first = _higher_order(function), _observed(function)

    for _ in range(OFTEN):
        assert _observed(function) == first
    for again, expected in zip(_higher_order(function), higher, strict=True):
        np.testing.assert_allclose(again, expected, rtol=1e-5, atol=1e-5)


def test_options_that_compare_equal_are_told_apart():
    counts = dy2st.to_tensor([1, 2])
    for _ in range(OFTEN):
        assert (counts**2).dtype == dy2st.int64
        assert (counts**2.0).dtype == dy2st.float32
        assert dy2st.full([1], True).dtype == dy2st.bool
        assert dy2st.full([1], 1).dtype == dy2st.float32
        assert not np.signbit(dy2st.full([], 0.0).numpy())
        assert np.signbit(dy2st.full([], -0.0).numpy())


def test_a_recurring_call_follows_the_default_dtype():
    for _ in range(OFTEN):
        assert dy2st.zeros([2]).dtype == dy2st.float32
    dy2st.set_default_dtype("float64")
    try:
        assert dy2st.zeros([2]).dtype == dy2st.float64
    finally:
        dy2st.set_default_dtype("float32")


def test_a_recurring_call_still_checks_its_indices():
    table = dy2st.ones([3, 2])
    for _ in range(OFTEN):
        F.embedding(dy2st.to_tensor([2]), table)
    with pytest.raises(IndexError, match="index 3 is out of range"):
        F.embedding(dy2st.to_tensor([3]), table)


def test_a_recurring_call_still_writes_to_its_out_argument():
    out = dy2st.zeros([])
    for count in range(OFTEN):
        assert dy2st.sum(dy2st.full([2], count), out=out) is out
        assert float(out) == 2 * count


def test_results_of_recurring_calls_share_no_memory():
    for _ in range(OFTEN):
        made = dy2st.full([], 7.0)
        assert float(made) == 7
        shared = np.from_dlpack(made)
        if shared.flags.writeable:
            shared[...] = 0


@pytest.mark.parametrize("options", [{}, {"amsgrad": True, "weight_decay": 0.1}])
def test_adamw_takes_the_same_steps_once_they_recur(options):
    def trained():
        weight, _ = _operands()
        optimizer = dy2st.optimizer.AdamW(0.1, parameters=[weight], **options)
        for _ in range(OFTEN):
            (weight * weight * weight).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
        return weight.numpy().tobytes()

    assert trained() == trained()
