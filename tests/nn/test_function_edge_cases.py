"""Functions: exact answers where Paddle is no guide, second derivatives, and clear errors."""

import numpy as np
import pytest
from nn_checks import rand

import dy2st
import dy2st.nn.functional as F


@pytest.fixture(params=["eager", "staged"])
def compile(request, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    return dy2st.to_static if request.param == "staged" else lambda function: function


def leaf(values, dtype="float32"):
    return dy2st.to_tensor(np.asarray(values, dtype), stop_gradient=False)


def tensor(*shape, seed=0):
    return dy2st.to_tensor(rand(*shape, seed=seed))


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_mean_cross_entropy_divides_by_the_rows_kept(compile, smoothing):
    loss = compile(lambda x, labels: F.cross_entropy(x, labels, label_smoothing=smoothing))
    logits = tensor(4, 3)

    padded = loss(logits, dy2st.to_tensor([1, -100, 0, -100]))

    assert float(padded) == pytest.approx(float(loss(logits[::2], dy2st.to_tensor([1, 0]))))


def test_binary_cross_entropy_has_the_right_slope_at_logit_zero(compile):
    logit = leaf([0.0, 0.0])
    loss = compile(lambda x, y: F.binary_cross_entropy_with_logits(x, y, reduction="sum"))
    loss(logit, dy2st.to_tensor([1.0, 0.0])).backward()

    assert logit.grad.tolist() == [-0.5, 0.5]


def test_a_wide_gap_between_logits_is_not_clamped(compile):
    both = compile(lambda x, label: (F.log_softmax(x), F.cross_entropy(x, label)))
    log_p, loss = both(dy2st.to_tensor([[0.0, 500.0]]), dy2st.to_tensor([0]))

    assert (log_p.tolist(), float(loss)) == ([[-500.0, 0.0]], 500.0)


def test_a_class_that_is_ruled_out_leaves_loss_and_gradient_finite(compile):
    logits = leaf([[0.0, -np.inf, 0.0]])
    soft = dy2st.to_tensor([[1.0, 0.0, 0.0]])
    loss = compile(lambda x, y: F.cross_entropy(x, y) + F.cross_entropy(x, soft, soft_label=True))
    total = loss(logits, dy2st.to_tensor([0]))
    total.backward()

    assert float(total) == pytest.approx(2 * np.log(2))
    assert logits.grad.tolist() == [[-1.0, 0.0, 1.0]]


@pytest.mark.parametrize("name", ["silu", "gelu", "elu", "mish", "softplus", "log_sigmoid"])
def test_gradients_stay_finite_far_from_zero(compile, name):
    x, function = leaf([-200.0, 200.0]), getattr(F, name)
    compile(lambda x: function(x))(x).sum().backward()

    assert x.grad.tolist() == pytest.approx([1, 0] if name == "log_sigmoid" else [0, 1])


@pytest.mark.parametrize("name", ["relu", "relu6", "leaky_relu", "hardswish", "hardshrink", "elu"])
def test_activations_pass_nan_on(compile, name):
    function = getattr(F, name)

    assert np.isnan(float(compile(lambda x: function(x))(dy2st.to_tensor(np.nan))))


def test_layer_norm_takes_a_large_epsilon(compile):
    out = compile(lambda x: F.layer_norm(x, 2, epsilon=3.0))(dy2st.to_tensor([-1.0, 1.0]))

    assert out.tolist() == [-0.5, 0.5]


def test_max_pool_passes_on_infinities_and_nan():
    x = dy2st.to_tensor([[[-np.inf, -np.inf, 1.0, np.inf, 2.0, np.nan]]])

    np.testing.assert_equal(F.max_pool1d(x, 2).numpy(), [[[-np.inf, np.inf, np.nan]]])


SMOOTH = {
    "gelu": F.gelu,
    "gelu by tanh": lambda x: F.gelu(x, approximate=True),
    "relu squared": lambda x: F.relu(x) ** 2,
    "silu": F.silu,
    "softmax": lambda x: F.softmax(x, 1),
    "log_softmax": F.log_softmax,
    "layer_norm": lambda x: F.layer_norm(x, [4, 3]),
    "group_norm": lambda x: F.group_norm(x, 2),
    "cross_entropy": lambda x: F.cross_entropy(x, dy2st.to_tensor([[0, 1, 2, 1]] * 2)),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "conv1d": lambda x: F.conv1d(x, x[..., :2], padding=1),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_second_derivatives_match_finite_differences(compile, name):
    function, start, direction = SMOOTH[name], rand(2, 4, 3), rand(2, 4, 3, seed=1)

    @compile
    def penalty(x):
        (slope,) = dy2st.grad(dy2st.sin(function(x) + 1).sum(), [x], create_graph=True)
        value = (slope * slope).sum()
        return value, dy2st.grad(value, [x])[0]

    def at(distance):
        return penalty(leaf(start + distance * direction.astype("float64"), "float64"))

    expected = (float(at(1e-6)[0]) - float(at(-1e-6)[0])) / 2e-6
    assert (at(0)[1].numpy() * direction).sum() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("bad", [3, -1])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, ids: F.cross_entropy(x, ids),
        lambda x, ids: F.nll_loss(x, ids),
        lambda x, ids: F.embedding(ids, x),
        lambda x, ids: F.one_hot(ids, 3),
    ],
)
def test_a_label_or_id_out_of_range_raises(compile, function, bad):
    with pytest.raises(IndexError, match=f"{bad} is out of range"):
        compile(function)(tensor(3, 3), dy2st.to_tensor([0, bad, 1]))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: F.layer_norm(x, 4), r"\[2, 3, 5\] does not end in \[4\]"),
        (lambda x: F.layer_norm(x, 5, x[0]), r"\[3, 5\] does not fit"),
        (lambda x: F.conv1d(x, x[:, :2]), r"\[2, 3, 5\].*\[2, 2, 5\]"),
        (lambda x: F.conv2d(x, x), r"4 axes.*\[2, 3, 5\]"),
        (lambda x: F.max_pool1d(x, 6), r"\[6\] does not fit.*\[5\]"),
        (lambda x: F.cross_entropy(x, x[0].astype("int64")), r"\[3, 5\].*\[2, 3, 5\]"),
        (lambda x: F.cross_entropy(x, x), "integer class labels"),
        (lambda x: F.mse_loss(x, x, "average"), "reduction must be one of"),
        (lambda x: F.binary_cross_entropy_with_logits(x, x[0]), r"\[2, 3, 5\] and \[3, 5\]"),
        (lambda x: F.batch_norm(x, x[0, 0], x[0, 0]), r"\[5\] does not match axis 1"),
        (lambda x: F.scaled_dot_product_attention(x, x, x, x > 0), r"mask of shape \[2, 3, 5\]"),
        (lambda x: F.pad(x, [5, 0], "reflect"), "too short"),
        (lambda x: F.dropout(x, 1.5), "between 0 and 1"),
        (lambda x: F.interpolate(x, [4], antialias=True), "antialias is not supported"),
        (lambda x: F.embedding(x, x[0], max_norm=1), "max_norm is not supported"),
    ],
)
def test_bad_arguments_get_a_clear_error(compile, function, message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        compile(function)(tensor(2, 3, 5))


def test_dropout_shares_its_mask_along_the_other_axes_and_survives_p_of_one():
    dy2st.seed(0)
    x = dy2st.ones([6, 20, 2, 2])
    dropped = F.dropout2d(x).numpy()

    assert set(np.unique(dropped)) == {0.0, 2.0}
    assert (dropped == dropped[..., :1, :1]).all()
    assert not F.dropout(x, 1.0).numpy().any()


def test_hard_gumbel_softmax_draws_from_the_softmax():
    dy2st.seed(0)
    logits = dy2st.log(dy2st.to_tensor([[0.1, 0.2, 0.7]])).tile([4000, 1])
    drawn = F.gumbel_softmax(logits, hard=True).numpy()

    assert set(np.unique(drawn)) == {0.0, 1.0}
    assert drawn.mean(0) == pytest.approx([0.1, 0.2, 0.7], abs=0.03)


def test_a_vision_model_stages_once_for_all_batch_and_image_sizes(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    weight = tensor(2, 2, 3, 3)

    def model(x):
        x = F.group_norm(F.conv2d(x, weight, stride=2, padding="SAME"), 1)
        x = F.interpolate(F.max_pool2d(x, 2, ceil_mode=True), scale_factor=2, mode="bilinear")
        x = F.avg_pool2d(F.conv2d_transpose(F.pad(x, [1, 1, 1, 1], "reflect"), weight), 3, 2, 1)
        return F.adaptive_avg_pool2d(x * x, 1)

    compiled = dy2st.to_static(model, input_spec=[dy2st.static.InputSpec([None, 2, None, None])])
    for shape in [(1, 2, 6, 9), (3, 2, 11, 8)]:
        x = tensor(*shape)
        np.testing.assert_allclose(compiled(x).numpy(), model(x).numpy(), rtol=1e-5)
    assert compiled.get_traced_count() == 1


@pytest.mark.parametrize("additive", [False, True])
def test_a_query_with_no_key_gives_zeros_and_no_nan(compile, additive):
    x, allowed = leaf(rand(1, 2, 1, 3)), np.array([[False, False], [True, False]])
    mask = dy2st.to_tensor(np.where(allowed, 0, -np.inf) if additive else allowed)
    out = compile(lambda x, mask: F.scaled_dot_product_attention(x, x, x, mask))(x, mask)
    out.sum().backward()

    assert out[0, :, 0].tolist() == [[0, 0, 0], x[0, 0, 0].tolist()]
    assert x.grad[0, :, 0].tolist() == [[1, 1, 1], [0, 0, 0]]


def test_numpy_arrays_stand_for_tensors(compile):
    images, filters, labels = rand(2, 1, 3, 3), rand(3, 1, 3, 3), np.array([0, 2])

    def loss(filters, images=images, labels=labels):
        return F.cross_entropy(F.conv2d(F.relu(images), filters).flatten(1), label=labels)

    expected = loss(*map(dy2st.to_tensor, (filters, images, labels)))

    assert float(compile(loss)(dy2st.to_tensor(filters))) == pytest.approx(float(expected))


def test_a_result_never_aliases_its_input():
    x = dy2st.ones([1, 1, 2, 2])
    for same in (
        F.dropout(x, training=False),
        F.pad(x, [0] * 4),
        F.adaptive_avg_pool2d(x, [None] * 2),
    ):
        same.zero_()

    assert x.numpy().all()


def test_an_empty_batch_goes_through(compile):
    def model(x, filters):
        x = F.group_norm(F.avg_pool2d(F.max_pool2d(F.conv2d(x, filters, groups=2), 2), 1), 2)
        x = F.scaled_dot_product_attention(x, x, x, is_causal=True)
        return F.layer_norm(F.conv2d_transpose(x, filters), 3)

    filters = leaf(rand(2, 1, 2, 2))
    out = compile(model)(dy2st.zeros([0, 2, 5, 5]), filters)
    out.sum().backward()

    assert out.shape == [0, 1, 3, 3]
    assert not filters.grad.numpy().any()


def test_run_time_sizes_that_differ_raise_as_in_eager(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    spec = [dy2st.static.InputSpec([None, 3]), dy2st.static.InputSpec([None], "int64")]
    loss = dy2st.to_static(lambda x, labels: F.cross_entropy(x, labels), input_spec=spec)

    assert float(loss(dy2st.zeros([2, 3]), dy2st.to_tensor([0, 1]))) == pytest.approx(np.log(3))
    with pytest.raises(ValueError, match=r"labels of shape \[1\] do not fit"):
        loss(dy2st.zeros([2, 3]), dy2st.to_tensor([0]))


def test_batch_norm_passes_one_value_through_when_the_run_decides_the_batch(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    eager, staged = dy2st.nn.BatchNorm1D(3), dy2st.nn.BatchNorm1D(3)
    compiled = dy2st.to_static(staged, input_spec=[dy2st.static.InputSpec([None, 3])])
    for rows in (4, 1, 2):
        x = dy2st.to_tensor(rand(rows, 3))
        np.testing.assert_allclose(compiled(x).numpy(), eager(x).numpy(), 1e-5)
        np.testing.assert_allclose(staged._variance.numpy(), eager._variance.numpy(), 1e-6)


def test_sizes_that_the_run_decides_resize_and_pool_as_known_ones_do():
    def model(x):
        rows = F.interpolate(x, [x.shape[2] // 2, 3], mode="bilinear")
        return F.interpolate(x, [82, 46]), rows, F.avg_pool2d(x, 2, 2, "SAME", exclusive=False)

    spec = [dy2st.static.InputSpec([1, 1, None, None])]
    x = dy2st.to_tensor(rand(1, 1, 2, 14))
    for compiled, eager in zip(dy2st.to_static(model, input_spec=spec)(x), model(x), strict=True):
        np.testing.assert_allclose(compiled.numpy(), eager.numpy(), 1e-6, 1e-6)
    with pytest.raises(ValueError, match="does not fit"):
        dy2st.to_static(lambda x: F.max_pool2d(x, 3), input_spec=spec)(x)
