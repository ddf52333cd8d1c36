"""What the walk over the API leaves out: derivatives' loops, NumPy on sizes, and messages."""

import numpy as np
import pytest

import dy2st
import dy2st.nn.functional as F
from dy2st import nn
from dy2st.autograd import hessian, jacobian
from dy2st.jit import FallbackWarning
from dy2st.static import InputSpec

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


def leaf(*shape):
    return dy2st.to_tensor(np.random.default_rng(0).normal(size=shape), stop_gradient=False)


def opened(function, *shape):
    return dy2st.to_static(function, input_spec=[InputSpec(shape, "float64")])


def curvature(x):
    return hessian(dy2st.tanh(x * x.sum()).sum(), x)


def third_derivatives(x):
    return jacobian(curvature(x).flatten(), x)


def through_control_flow(x):
    y = x.sin() if x.sum() > 0 else x.cos()
    while y.abs().sum() < 9:
        y = y * (2 + x * x)
    y.register_hook(lambda gradient: gradient * 3)
    return jacobian(y, x)


@pytest.mark.parametrize("function", [curvature, third_derivatives, through_control_flow])
def test_the_program_of_a_jacobian_does_not_grow_with_its_rows(function):
    def observed(call, n):
        result = call(x := leaf(n))
        result.square().sum().backward()
        return np.append(result.numpy(), x.grad.numpy())

    lengths, general = [], opened(function, None)
    for n in (2, 5):
        fixed, expected = dy2st.to_static(function), observed(function, n)
        np.testing.assert_allclose(observed(fixed, n), expected, rtol=1e-9)
        np.testing.assert_allclose(observed(general, n), expected, rtol=1e-9)
        lengths.append(str(fixed.main_program).count("\n"))

    assert lengths[0] == lengths[1]
    assert general.get_traced_count() == 1


def test_a_program_built_by_hand_takes_jacobians_and_distances():
    program = dy2st.static.Program()
    with dy2st.static.program_guard(program):
        x, rows = dy2st.static.data("x", [2]), dy2st.static.data("rows", [None, 2])
        x.stop_gradient = False
        wanted = [jacobian(x * x, x), dy2st.cdist(rows, x[None])]
    feed = {"x": np.float32([3, 4]), "rows": np.zeros((1, 2), "float32")}
    found = dy2st.static.Executor().run(program, feed=feed, fetch_list=wanted)

    assert [each.tolist() for each in found] == [[[6, 0], [0, 8]], [[5]]]


def with_numpy(x):
    n, m = x.shape
    folded = [
        np.prod(x.shape),
        np.sum(x.shape),
        np.max(x.shape),
        np.min([n, 2.5]),
        np.mean(x.shape),
    ]
    rounded = [np.ceil(n / 2), np.floor(-n / 2), np.round(n / 2), np.ceil(n), np.int64(-n / 2)]
    paired = [np.minimum(n, m), np.maximum(n, 2.5), np.power(n, m), np.mod(-n, 3), np.gcd(n, m)]
    paired += [np.floor_divide(n, 2), np.divide(n, m), np.clip(n, 2, None), np.clip(n, 2, 4.5)]
    cast = [np.ceil(n / 2).astype(int), np.log2(n).item(), np.prod(x.shape, dtype=float)]
    return [*folded, *rounded, *paired, *cast, np.less(n, m), np.any([n > 4, m > 4]), np.abs(m - n)]


def test_numpy_computes_with_open_sizes():
    compiled = opened(with_numpy, None, None)
    for shape in ([1, 3], [5, 2], [6, 4]):
        found, expected = (
            [(np.result_type(each), each) for each in call(leaf(*shape))]
            for call in (compiled, with_numpy)
        )
        assert found == expected


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.cumsum(x.shape),
        lambda x: np.add(x.shape[0], np.ones(2)),
        lambda x: np.multiply(x.shape[0], np.float32(0.1)),
        lambda x: np.prod(x.shape, keepdims=True),
    ],
)
def test_numpy_is_refused_where_it_gives_no_python_number(function):
    with pytest.raises(dy2st.StagingError, match="decided at run time"):
        opened(function, None, 2)(leaf(3, 2))


def refuse_shape(x):
    raise ValueError(f"bad shape {x.shape}")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (refuse_shape, r"bad shape \[\?, 2\]"),
        (lambda x: F.avg_pool1d(x[None], x.shape), r"not \[\?, 2\]"),
        (lambda x: F.layer_norm(x, [x.shape[0], 3]), r"does not end in \[\?, 3\]"),
    ],
)
def test_an_error_shows_an_open_size_as_a_question_mark(function, message):
    with pytest.raises(ValueError, match=message):
        opened(function, None, 2)(leaf(3, 2))


def test_a_saved_check_shows_an_open_size_as_a_question_mark(tmp_path):
    spec = [InputSpec([1, 1, None], "float64")]
    dy2st.jit.save(nn.AvgPool1D(3), str(tmp_path / "pool"), spec)

    with pytest.raises(ValueError, match=r"spatial sizes \[\?\]"):
        dy2st.jit.load(str(tmp_path / "pool"))(leaf(1, 1, 2))


@pytest.mark.parametrize("function", [F.softmax, F.log_softmax, dy2st.softmax])
def test_the_softmax_of_no_elements_is_empty(function):
    for call in (function, opened(function, 2, None)):
        result = call(x := leaf(2, 0))
        result.sum().backward()
        assert result.shape == x.grad.shape == [2, 0]


def test_cross_takes_an_open_batch_of_three_for_its_dim_as_eager_does():
    def function(x):
        return dy2st.cross(x, x.exp())

    compiled = opened(function, None, 3)
    for rows in (2, 3):
        np.testing.assert_allclose(compiled(leaf(rows, 3)).numpy(), function(leaf(rows, 3)).numpy())


def test_experts_take_the_pieces_that_bincount_cuts():
    experts = nn.LayerList([nn.Linear(2, 2).double() for _ in range(3)])

    def route(x, choices):
        pieces = x.split(dy2st.bincount(choices).tolist())
        return dy2st.concat([expert(piece) for expert, piece in zip(experts, pieces, strict=False)])

    def check(choices):
        operands = leaf(4, 2), dy2st.to_tensor(choices)
        np.testing.assert_allclose(compiled(*operands).numpy(), route(*operands).numpy())

    compiled = dy2st.to_static(route)
    for choices in ([0, 0, 1, 2], [0, 2, 2, 2], [0, 1, 2, 3]):
        check(choices)
    with pytest.warns(FallbackWarning, match="staged for 3 items"):
        check([0, 0, 1, 1])


def test_a_recurring_eager_call_follows_a_stride_that_is_a_tensor():
    x, weight = leaf(1, 2, 9), leaf(3, 2, 2)
    for stride in [1, 2, 3] * 14:
        found = F.conv1d(x, weight, stride=dy2st.to_tensor(stride))
        np.testing.assert_allclose(found.numpy(), F.conv1d(x, weight, stride=stride).numpy())
